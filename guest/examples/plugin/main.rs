//! A library component: it has exports of its own, and no `main`.
#![cfg(target_family = "wasm")]
#![allow(unsafe_code, reason = "generated exports need it")]

use lockgate_guest::process::Command;
use lockgate_guest::sync::Barrier;
use lockgate_guest::{Loader, team};

wit_bindgen::generate!({ path: "examples/plugin", world: "plugin" });

struct Plugin;

export!(Plugin);

impl Guest for Plugin {
    fn count_lines(path: String) -> Result<Vec<String>, String> {
        count_together(&path).map_err(|error| error.to_string())
    }
}

fn count_together(path: &str) -> lockgate_guest::Result<Vec<String>> {
    let file = Loader::open(path, 1)?;
    let text = file.map(0, file.size() as usize)?;
    let mine = Command::new("wc").arg("-l").output_with_input(&text)?.stdout;
    let all = Barrier::open("counted", team::worker().count)?.exchange(mine.trim_ascii())?;
    Ok(all.iter().map(|count| String::from_utf8_lossy(count).into()).collect())
}
