//! An HTTP handler of WASI 0.2 that performs the steps in a request's path.

#[path = "../steps.rs"]
mod steps;

use std::io::{self, Write};

use wasip2::http::types::{
    ErrorCode, Fields, IncomingRequest, OutgoingBody, OutgoingResponse, ResponseOutparam,
};
use wasip2::io::streams::OutputStream;

struct Handler;

wasip2::http::proxy::export!(Handler);

/// A response whose head is sent at its first use.
struct Response {
    outparam: Option<ResponseOutparam>,
    head: OutgoingResponse,
    body: Option<(OutputStream, OutgoingBody)>,
}

impl Response {
    fn stream(&mut self) -> &mut OutputStream {
        if let Some(outparam) = self.outparam.take() {
            let head = std::mem::replace(&mut self.head, OutgoingResponse::new(Fields::new()));
            let body = head.body().unwrap();
            ResponseOutparam::set(outparam, Ok(head));
            self.body = Some((body.write().unwrap(), body));
        }
        &mut self.body.as_mut().unwrap().0
    }

    fn end(&mut self) {
        if self.outparam.is_some() {
            self.stream();
        }
        if let Some((stream, body)) = self.body.take() {
            drop(stream);
            OutgoingBody::finish(body, None).unwrap();
        }
    }
}

impl wasip2::exports::http::incoming_handler::Guest for Handler {
    fn handle(request: IncomingRequest, outparam: ResponseOutparam) {
        let path = request.path_with_query().unwrap();
        let head = OutgoingResponse::new(Fields::new());
        let mut response = Response { outparam: Some(outparam), head, body: None };
        for (name, argument) in steps::parse(&path) {
            match &*name {
                "length" => {
                    let headers = Fields::from_list(&[("content-length".into(), argument.into())]);
                    response.head = OutgoingResponse::new(headers.unwrap());
                }
                "status" => response.head.set_status_code(argument.parse().unwrap()).unwrap(),
                "error" => {
                    let error = ErrorCode::InternalError(Some("as\x1basked".into()));
                    return ResponseOutparam::set(response.outparam.unwrap(), Err(error));
                }
                "forget" => return std::mem::forget(response),
                "end" => response.end(),
                "describe" => {
                    let (authority, note) = (request.authority(), request.headers().get("note"));
                    let note = String::from_utf8(note.concat()).unwrap();
                    write!(response.stream(), "{} {path} {note}", authority.unwrap()).unwrap();
                }
                "echo" => {
                    let upload = request.consume().unwrap();
                    io::copy(&mut upload.stream().unwrap(), response.stream()).unwrap();
                }
                "flood" => drop(io::copy(&mut io::repeat(0), response.stream())),
                _ => match &steps::perform(&name, &argument)[..] {
                    [] => {}
                    bytes => response.stream().write_all(bytes).unwrap(),
                },
            }
        }
        response.end();
    }
}

fn main() {}
