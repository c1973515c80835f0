//! A plain `std` program that does what its arguments say, and hides every error.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;

fn main() {
    let args = Vec::from_iter(std::env::args().skip(1));
    for [verb, object] in args.as_chunks().0 {
        if perform(verb, object).is_ok() {
            println!("{verb} {object}");
        }
    }
}

fn perform(verb: &str, object: &str) -> io::Result<()> {
    match verb {
        "read" => fs::read(object).map(drop),
        "read-all" => fs::read_dir(object)?.try_for_each(|it| fs::read(it?.path()).map(drop)),
        "list" => fs::read_dir(object).map(drop),
        "stat" => fs::metadata(object).map(drop),
        "mkdir" => fs::create_dir_all(object),
        "write" => fs::write(object, "result"),
        "remove" => fs::remove_file(object),
        "connect" => TcpStream::connect(object)?.write_all(b"GET / HTTP/1.0\r\n\r\n"),
        _ => panic!("there is no verb {verb}"),
    }
}
