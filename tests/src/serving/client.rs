//! A blocking HTTP/1.1 client that sends whatever it is told to, and reads a response in parts.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::PATIENCE;

pub struct Client(BufReader<TcpStream>);

#[derive(Debug, Default)]
pub struct Answer {
    /// Zero if the connection was closed without one.
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
    /// False if the body broke off.
    pub is_whole: bool,
}

impl Answer {
    /// Asserts that it is a whole response with the status 200, and returns the body.
    #[track_caller]
    pub fn ok(&self) -> String {
        let text = String::from_utf8_lossy(&self.body);
        assert!(self.status == 200 && self.is_whole, "{}{text:.200}", self.head);
        text.into()
    }
}

impl Client {
    pub fn connect(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(BufReader::new(socket))
    }

    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn ask(&mut self, path: &str) -> &mut Self {
        self.send(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    /// Sends only the head of a request whose body has this length.
    pub fn begin_upload(&mut self, path: &str, length: usize) -> &mut Self {
        self.send(format!("POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n"))
    }

    /// Sends `body` while it reads the answer.
    pub fn post(&mut self, path: &str, body: &[u8]) -> Answer {
        let mut socket = self.begin_upload(path, body.len()).socket().try_clone().unwrap();
        std::thread::scope(|scope| {
            // A server may answer without reading it all.
            scope.spawn(move || drop(socket.write_all(body)));
            self.answer()
        })
    }

    /// Reads up to the body.
    pub fn head(&mut self) -> Answer {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && self.0.read_line(&mut head).unwrap_or(0) > 0 {}
        let status = head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap());
        Answer { status, head: head.to_lowercase(), ..Answer::default() }
    }

    /// The next chunk of a chunked body. The last is empty.
    pub fn chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let length = usize::from_str_radix(line.trim_end(), 16).map_err(io::Error::other)?;
        let mut chunk = vec![0; length + 2];
        self.0.read_exact(&mut chunk)?;
        chunk.truncate(length);
        Ok(chunk)
    }

    pub fn answer(&mut self) -> Answer {
        let head = self.head();
        self.rest_of(head)
    }

    pub fn rest_of(&mut self, mut answer: Answer) -> Answer {
        if let Some(length) = answer.head.lines().find_map(|it| it.strip_prefix("content-length: "))
        {
            let length = length.parse().unwrap();
            let read = self.0.by_ref().take(length).read_to_end(&mut answer.body);
            answer.is_whole = read.is_ok_and(|count| count as u64 == length);
        } else if answer.head.contains("transfer-encoding: chunked") {
            while !answer.is_whole
                && let Ok(chunk) = self.chunk()
            {
                answer.is_whole = chunk.is_empty();
                answer.body.extend(chunk);
            }
        } else {
            answer.is_whole = self.0.read_to_end(&mut answer.body).is_ok();
        }
        answer
    }
}
