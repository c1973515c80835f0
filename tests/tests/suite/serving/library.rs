//! A handler inside an application's own server.

use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use lockgate::serve::{Handler, HandlerBuilder};
use lockgate::{Output, Policy, RunRule};
use lockgate_tests::processes::{sleepers, unique_seconds};
use lockgate_tests::serving::Client;
use lockgate_tests::{Dir, PATIENCE, guest_path, runtime};
use tokio::net::TcpListener;

fn builder() -> HandlerBuilder {
    let policy = Policy::builder().run(RunRule::new("sleep"));
    let policy = policy.limits(|limits| limits.timeout = Some(PATIENCE)).build().unwrap();
    Handler::builder(runtime(), &policy)
}

fn get(path: &str) -> Request<Full<Bytes>> {
    Request::get(format!("https://site.test{path}")).body(Full::default()).unwrap()
}

async fn text(handler: &Handler, path: &str) -> Bytes {
    handler.handle(get(path)).await.into_body().collect().await.unwrap().to_bytes()
}

#[tokio::test]
async fn a_handler_is_a_hyper_service() {
    let handler = builder().load(guest_path("handler_p3")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = Client::connect(&listener.local_addr().unwrap().to_string());
    let socket = TokioIo::new(listener.accept().await.unwrap().0);
    tokio::spawn(http1::Builder::new().serve_connection(socket, handler));
    let answer = tokio::task::spawn_blocking(move || client.post("/echo", b"text"));
    assert_eq!(answer.await.unwrap().ok(), "text");
}

#[tokio::test]
async fn hooks_apply_to_each_request() {
    let dir = Dir::new();
    let paths = Arc::new(Mutex::new(Vec::new()));
    let heard = paths.clone();
    let policy = Policy::builder().dir_ro(dir.file("a", "text").path(""), "/").build().unwrap();
    let handler =
        Handler::builder(runtime(), &policy).approve(async |_| true).audit(move |event| {
            heard.lock().unwrap().push(event.serving.as_ref().unwrap().path.clone());
            Ok(())
        });
    let handler = handler.load(guest_path("handler")).unwrap();
    assert_eq!(text(&handler, "/read:a").await, "text");
    assert_eq!(text(&handler, "/child:0/say:approved").await, "approved");
    let mut paths = paths.lock().unwrap();
    paths.dedup();
    assert_eq!(*paths, ["/read:a", "/child:0/say:approved"]);
}

#[tokio::test]
async fn shutting_down_ends_abandoned_and_idle_instances() {
    let seconds = unique_seconds();
    let handler = builder().reuse(true).load(guest_path("handler")).unwrap();
    let abandoned = handler.handle(get(&format!("/child:{seconds}/flood"))).await;
    assert_eq!(text(&handler, &format!("/child:{seconds}/say:a")).await, "a");
    lockgate_tests::eventually("both children run", || sleepers(&seconds) == 2);
    drop(abandoned);
    handler.shut_down().await;
    assert_eq!(sleepers(&seconds), 0);
    assert_eq!(handler.handle(get("/say:a")).await.status(), 503);
}

#[tokio::test]
async fn requests_are_refused_while_nobody_reads_the_output() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut stdout = Output::fd(writer).unwrap();
    let handler = builder().stdout(&stdout).load(guest_path("handler")).unwrap();
    std::io::Write::write_all(&mut stdout, &vec![b'\n'; 17 << 20]).unwrap();
    assert_eq!(handler.handle(get("/say:a")).await.status(), 503);
    std::thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
    stdout.drain(PATIENCE).unwrap();
    assert_eq!(text(&handler, "/say:a").await, "a");
}
