//! `fetch PROG ARG... -- URL...`: a WASI 0.3 command that fetches all the URLs at once. As each
//! arrives, it pipes the body through a confined program and prints what comes out.

use std::error::Error;

use futures::future::join_all;
use lockgate_guest::process::Command;
use wasip3::http::client;
use wasip3::http::types::{Fields, Request, Response, Scheme};
use wasip3::wit_future;

const USAGE: &str = "usage: fetch PROG ARG... -- URL...";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Fetch;

wasip3::cli::command::export!(Fetch);

impl wasip3::exports::cli::run::Guest for Fetch {
    async fn run() -> std::result::Result<(), ()> {
        let args = Vec::from_iter(std::env::args().skip(1));
        let Some(split @ 1..) = args.iter().rposition(|arg| arg == "--") else {
            eprintln!("{USAGE}");
            return Err(());
        };
        let (filter, urls) = (&args[..split], &args[split + 1..]);
        let jobs = urls.iter().map(async |url| {
            filter_one(url, filter).await.map_err(|error| eprintln!("{url}: {error}"))
        });
        join_all(jobs).await.into_iter().collect()
    }
}

async fn filter_one(url: &str, filter: &[String]) -> Result<()> {
    let body = download(url).await?;
    // A call of `lockgate:sys` is not async, so the other downloads pause while the program runs.
    let output = Command::new(&filter[0]).args(&filter[1..]).output_with_input(&body)?;
    println!("{url}: {}", String::from_utf8_lossy(&output.stdout).trim_end());
    Ok(())
}

async fn download(url: &str) -> Result<Vec<u8>> {
    let response = client::send(request(url).ok_or("this is not an HTTP URL")?).await?;
    if response.get_status_code() != 200 {
        return Err(format!("the status is {}", response.get_status_code()).into());
    }
    let (_, no_complaint) = wit_future::new(|| Ok(()));
    let (body, trailers) = Response::consume_body(response, no_complaint);
    let bytes = body.collect().await;
    // Only this tells a whole body from one that was cut short.
    trailers.await?;
    Ok(bytes)
}

fn request(url: &str) -> Option<Request> {
    let (scheme, rest) = match url.split_once("://")? {
        ("http", rest) => (Scheme::Http, rest),
        ("https", rest) => (Scheme::Https, rest),
        _ => return None,
    };
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (_, no_trailers) = wit_future::new(|| Ok(None));
    let (request, _) = Request::new(Fields::new(), None, no_trailers, None);
    request.set_scheme(Some(&scheme)).ok()?;
    request.set_authority(Some(authority)).ok()?;
    request.set_path_with_query(Some(&format!("/{path}"))).ok()?;
    Some(request)
}
