//! An HTTP handler that pipes each upload through a confined `gzip`, and streams the result back. At the
//! path `/decompress` it runs `gzip -d`. It holds one chunk in each direction, whatever the upload's size.

use std::error::Error;
use std::io::{Read, Write};

use lockgate_guest::process::{Child, Command, Stdio};
use wasip2::exports::http::incoming_handler::Guest;
use wasip2::http::types::{
    Fields, IncomingRequest, OutgoingBody, OutgoingResponse, ResponseOutparam,
};
use wasip2::io::poll::poll;
use wasip2::io::streams::{InputStream, StreamError};

const CHUNK: usize = 64 << 10;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Compress;

wasip2::http::proxy::export!(Compress);

impl Guest for Compress {
    fn handle(request: IncomingRequest, outparam: ResponseOutparam) {
        // The client gets 500 if there is no response yet, and otherwise sees the body fail.
        if let Err(error) = respond(&request, outparam) {
            eprintln!("compress: {error}");
        }
    }
}

fn respond(request: &IncomingRequest, outparam: ResponseOutparam) -> Result<()> {
    let decompresses = request.path_with_query().as_deref() == Some("/decompress");
    let mut gzip = Command::new("gzip");
    gzip.args(decompresses.then_some("-d")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut gzip = gzip.spawn()?;

    let upload = request.consume().expect("the body is taken once");
    let response = OutgoingResponse::new(Fields::new());
    let body = response.body().expect("the body is taken once");
    let mut download = body.write().expect("the stream is taken once");
    // The head waits for gzip's first output, so a client that expects `100 Continue` gets that first.
    let mut head = Some((outparam, response));
    let mut send = |bytes: &[u8]| {
        if let Some((outparam, response)) = head.take() {
            ResponseOutparam::set(outparam, Ok(response));
        }
        download.write_all(bytes)
    };
    pump(&upload.stream().expect("the stream is taken once"), &mut gzip, &mut send)?;
    gzip.wait()?;
    send(b"")?;
    drop(download);
    Ok(OutgoingBody::finish(body, None)?)
}

/// Feeds `child` and drains it at the same time, since either pipe can fill up.
fn pump(
    upload: &InputStream,
    child: &mut Child,
    mut send: impl FnMut(&[u8]) -> std::io::Result<()>,
) -> Result<()> {
    let mut stdout = child.stdout.take().expect("it is piped");
    let mut unwritten = Vec::new();
    let mut chunk = vec![0; CHUNK];
    loop {
        let mut events = vec![stdout.subscribe()];
        if let Some(stdin) = &child.stdin {
            events.push(if unwritten.is_empty() { upload.subscribe() } else { stdin.subscribe() });
        }
        let ready = poll(&Vec::from_iter(&events));
        drop(events);

        if ready.contains(&0) {
            match stdout.read(&mut chunk)? {
                0 => return Ok(()),
                count => send(&chunk[..count])?,
            }
        }
        let Some(stdin) = child.stdin.as_mut().filter(|_| ready.contains(&1)) else { continue };
        if unwritten.is_empty() {
            match upload.read(CHUNK as u64) {
                Ok(bytes) => unwritten = bytes,
                Err(StreamError::Closed) => child.stdin = None,
                Err(error) => return Err(error.into()),
            }
        } else {
            let count = stdin.write(&unwritten)?;
            unwritten.drain(..count);
        }
    }
}
