//! curl fetches 1 GiB over HTTPS from a server on loopback: as a child, and by itself.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use lockgate_tests::pattern;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::inputs::Inputs;
use crate::measure::{Finding, Sample, compare};

const MEBIBYTES: usize = 1024;
/// The host's memory for a download of this size shows whether it grows with the body.
const FEW_MEBIBYTES: usize = 16;
/// curl times itself, which leaves out starting the host.
const CURL: &str = "curl -sSf -o /dev/null -w '%{time_total} %{size_download}'";

pub fn tunnel_vs_direct(inputs: &Inputs) -> Finding {
    download(inputs, "net = ['127.0.0.1:PORT']", "--noproxy ''")
}

pub fn http_table_vs_direct(inputs: &Inputs) -> Finding {
    let table = "[[http]]\nurl = 'https://127.0.0.1:PORT'\nallow = ['GET /*']\nheaders.Key = 'a'";
    download(inputs, table, "--noproxy ''")
}

/// A program that ignores the proxy variables.
pub fn socket_vs_direct(inputs: &Inputs) -> Finding {
    download(inputs, "net = ['127.0.0.1:PORT']", "--noproxy '*'")
}

fn download(Inputs { dir }: &Inputs, grant: &str, options: &str) -> Finding {
    let (port, certificate) = start_server();
    dir.file("trusted.pem", certificate);
    dir.file("download.toml", format!("version = 1\n{}", grant.replace("PORT", &port.to_string())));
    let url = |size: usize| format!("https://127.0.0.1:{port}/{size}");
    let confined = |size: usize| {
        let mut host = dir.command("run --policy download.toml --allow-shell @pipe -c");
        host.arg(format!("{CURL} {options} {}", url(size)));
        measure(host.env("SSL_CERT_FILE", dir.path("trusted.pem")).env_remove("SSL_CERT_DIR"))
    };
    let direct = || {
        let line = format!("{CURL} --noproxy '*' --cacert trusted.pem {}", url(MEBIBYTES));
        measure(dir.program("bash").args(["-c", &line])).0
    };
    let peak = Cell::new(0);
    let ours = || {
        let (sample, memory) = confined(MEBIBYTES);
        peak.set(memory);
        sample
    };
    let mut finding = compare(5, ours, direct).finding("MiB/s", |it| MEBIBYTES as f64 / it);
    let (large, small) = (peak.get() >> 10, confined(FEW_MEBIBYTES).1 >> 10);
    finding.detail +=
        &format!("; the host peaks at {large} MiB, and at {small} for {FEW_MEBIBYTES} MiB");
    finding
}

/// What curl reports, and the process's peak resident memory in KiB.
fn measure(command: &mut Command) -> (Sample, u64) {
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
    let mut peak = 0;
    while process.try_wait().unwrap().is_none() {
        let status =
            fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak = line.map_or(peak, |it| it.trim().parse().unwrap());
        thread::sleep(Duration::from_millis(5));
    }
    let output = process.wait_with_output().unwrap();
    assert!(output.status.success());
    let printed = String::from_utf8(output.stdout).unwrap();
    let (seconds, bytes) = printed.split_once(' ').unwrap();
    (Sample { seconds: seconds.parse().unwrap(), checksum: bytes.parse().unwrap() }, peak)
}

/// Returns its port and its certificate.
fn start_server() -> (u16, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "a test server needs no post-quantum key exchange")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config =
        Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        listener.incoming().for_each(|stream| serve(stream.unwrap(), &config).unwrap());
    });
    (port, made.cert.pem())
}

/// The path is the number of mebibytes to send.
fn serve(stream: TcpStream, config: &Arc<ServerConfig>) -> io::Result<()> {
    let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let size: usize = head[0].split([' ', '/']).nth(2).unwrap().parse().unwrap();
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", size << 20)?;
    let block = pattern(0, 1 << 20);
    (0..size).try_for_each(|_| stream.write_all(&block))?;
    stream.flush()
}
