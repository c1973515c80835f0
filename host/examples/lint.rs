//! Hosts a linting plugin, which may read the working folder and nothing else.
//!
//!     cargo run --release --example lint -- target/guests/linter.wasm README.md Makefile

use lockgate::{Plugin, Policy, Runtime, wasmtime};

wasmtime::component::bindgen!({ path: "../guest/examples/linter" });

fn main() -> anyhow::Result<()> {
    let mut args = std::env::args().skip(1);
    let policy = Policy::builder().read(".").limits(|limits| limits.memory = 64 << 20).build()?;
    let mut plugin = Plugin::builder(&Runtime::new()?, &policy)
        .bindings(|store, instance| Linter::new(store, instance))
        .load(args.next().unwrap_or_default())?;
    for path in args {
        let call = plugin.next_call().timeout(std::time::Duration::from_secs(5));
        println!("{path}: {:?}", call.call(|linter, store| linter.call_lint(store, &path)));
    }
    Ok(())
}
