//! An HTTP handler of WASI 0.3 that performs the steps in a request's path.

#[path = "../steps.rs"]
mod steps;

use futures::channel::oneshot;
use wasip3::http::types::{ErrorCode, Fields, Request, Response};
use wasip3::wit_bindgen::{FutureWriter, StreamResult, StreamWriter};
use wasip3::{wit_future, wit_stream};

type Trailers = FutureWriter<Result<Option<Fields>, ErrorCode>>;

struct Handler;

wasip3::http::service::export!(Handler);

/// A response whose head is sent at its first use.
struct Draft {
    reply: Option<oneshot::Sender<Response>>,
    headers: Fields,
    status: u16,
    body: Option<(StreamWriter<u8>, Trailers)>,
}

impl Draft {
    fn begin(&mut self) {
        let Some(reply) = self.reply.take() else { return };
        let (writer, contents) = wit_stream::new();
        let (ending, trailers) = wit_future::new(|| Ok(None));
        let (response, _) = Response::new(self.headers.clone(), Some(contents), trailers);
        response.set_status_code(self.status).unwrap();
        reply.send(response).unwrap();
        self.body = Some((writer, ending));
    }

    /// Returns whether the host took all of it.
    async fn write(&mut self, bytes: Vec<u8>) -> bool {
        self.begin();
        self.body.as_mut().unwrap().0.write_all(bytes).await.is_empty()
    }

    async fn end(&mut self) {
        self.begin();
        if let Some((writer, ending)) = self.body.take() {
            drop(writer);
            ending.write(Ok(None)).await.unwrap();
        }
    }
}

impl wasip3::exports::http::handler::Guest for Handler {
    async fn handle(request: Request) -> Result<Response, ErrorCode> {
        let (reply, response) = oneshot::channel();
        let draft = Draft { reply: Some(reply), headers: Fields::new(), status: 200, body: None };
        wasip3::spawn_local(perform(request, draft));
        response.await.or(Err(ErrorCode::InternalError(Some("as\x1basked".into()))))
    }
}

async fn perform(request: Request, mut response: Draft) {
    let path = request.get_path_with_query().unwrap();
    let note = String::from_utf8(request.get_headers().get("note").concat()).unwrap();
    let description = format!("{} {path} {note}", request.get_authority().unwrap());
    let (mut upload, _trailers) = Request::consume_body(request, wit_future::new(|| Ok(())).1);
    for (name, argument) in steps::parse(&path) {
        match &*name {
            "length" => response.headers.append("content-length", argument.as_bytes()).unwrap(),
            "status" => response.status = argument.parse().unwrap(),
            "error" => return,
            "end" => response.end().await,
            "describe" => assert!(response.write(description.clone().into()).await),
            "echo" => loop {
                let (result, bytes) = upload.read(Vec::with_capacity(64 << 10)).await;
                assert!(response.write(bytes).await);
                if result == StreamResult::Dropped {
                    break;
                }
            },
            "flood" => while response.write(vec![0; 64 << 10]).await {},
            _ => match steps::perform(&name, &argument) {
                bytes if bytes.is_empty() => {}
                bytes => assert!(response.write(bytes).await),
            },
        }
    }
    response.end().await;
}

fn main() {}
