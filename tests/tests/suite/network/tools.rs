//! Real package managers fetch by name, over TLS, with no setting of their own.

use std::path::Path;

use lockgate_tests::installed;
use serde_json::json;

use super::{API, Site};

/// `script` has `$URL`, and must print `fetched` with the granted port and fail with its neighbour.
/// It runs under a `net` grant, and then under an `[[http]]` table.
fn assert_fetches(site: &Site, flags: &str, script: &str) {
    let table = "version = 1\nnet = ['127.0.0.1:$GRANTED']\n\
        [[http]]\nurl = 'https://api.test:$GRANTED'\nallow = ['GET /**', 'HEAD /**']";
    site.dir.file("p.toml", site.expand(table));
    let settings = [("auto", API), ("off", API), ("auto", "--policy p.toml")];
    for (attempt, (view, grant)) in settings.into_iter().enumerate() {
        let flags = format!("--private-view {view} --allow-write . {grant} {flags}");
        let run = |port: &str| {
            let start = format!("set -e; mkdir {attempt}-{port}; cd {attempt}-{port}");
            site.shell(&flags, &format!("{start}; URL=https://api.test:{port}; {script}"))
        };
        assert_eq!(run("$GRANTED").ok().lines().last(), Some("fetched"));
        let refused = run("$NEIGHBOUR");
        assert_ne!(refused.code, 0);
        assert_eq!(site.denials(&refused), ["api.test:$NEIGHBOUR"]);
    }
    assert_eq!(site.neighbour.connections(), 0);
}

#[test]
fn git_clones() {
    if !installed(&["git"]) {
        return;
    }
    let site = Site::new();
    site.dir.file("source/a", "fetched\n");
    site.dir
        .bash(
            "git -C source init -q; git -C source add a; \
            git -C source -c user.name=a -c user.email=a@a.test commit -qm a; \
            git clone -q --bare source www/a.git; git -C www/a.git update-server-info",
        )
        .ok();
    assert_fetches(&site, "", "git clone -q $URL/a.git; cat a/a");
}

#[test]
fn pip_installs() {
    if !installed(&["/usr/bin/pip3"]) {
        return;
    }
    let site = Site::new();
    let wheel = "sample-1.0-py3-none-any.whl";
    site.dir
        .file("sample.py", "fetched\n")
        .file(
            "sample-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n",
        )
        .file("sample-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        .file("sample-1.0.dist-info/RECORD", "")
        .file("www/links.html", format!("<!DOCTYPE html><a href='{wheel}'>{wheel}</a>"));
    let pack = format!("python3 -m zipfile -c www/{wheel} sample.py sample-1.0.dist-info");
    site.dir.bash(&pack).ok();
    let script = "/usr/bin/pip3 -q install --retries 0 --no-index -f $URL/links.html \
        -t . sample; cat sample.py";
    assert_fetches(&site, "", script);
}

#[test]
fn npm_installs() {
    if !installed(&["npm"]) {
        return;
    }
    let site = Site::new();
    let manifest = json!({ "name": "sample", "version": "1.0.0" }).to_string();
    site.dir.file("package/package.json", manifest).file("package/a", "fetched\n").folder("www");
    site.dir.bash("tar czf www/sample.tgz package").ok();
    let script = "npm install --prefix . --registry $URL --fetch-retries 0 --no-audit \
        $URL/sample.tgz; cat node_modules/sample/a";
    assert_fetches(&site, "", script);
}

#[test]
fn cargo_fetches() {
    let site = Site::new();
    let manifest = |name: &str| format!("[package]\nname = '{name}'\nversion = '1.0.0'\n");
    site.dir
        .file("sample-1.0.0/Cargo.toml", manifest("sample"))
        .file("sample-1.0.0/src/lib.rs", "fetched\n")
        .file(
            "user/Cargo.toml",
            manifest("user") + "[dependencies]\nsample = { version = '1', registry = 'own' }",
        )
        .file("user/src/lib.rs", "")
        .file(
            "www/config.json",
            site.expand(r#"{"dl": "https://api.test:$GRANTED/{crate}.crate"}"#),
        );
    let sum =
        site.dir.bash("tar czf www/sample.crate sample-1.0.0; sha256sum www/sample.crate").ok();
    let entry = json!({ "name": "sample", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64] });
    site.dir.file("www/sa/mp/sample", entry.to_string());
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap().display();
    let script = format!(
        "cp -r ../user/* .; PATH={toolchain}/bin:$PATH CARGO_HOME=$PWD/home \
        CARGO_NET_RETRY=0 CARGO_REGISTRIES_OWN_INDEX=sparse+$URL/ cargo fetch -q; \
        cat home/registry/src/*/sample-1.0.0/src/lib.rs"
    );
    assert_fetches(&site, &format!("--allow-exec {toolchain}"), &script);
}
