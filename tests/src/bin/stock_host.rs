//! `stock_host mapped|builtin|wasi3 CACHE COMPONENT ARG...`: a minimal Wasmtime host, the benchmarks'
//! baseline. Its code cache is like Lockgate's, or else Wasmtime's own. WASI is set up as Wasmtime's CLI
//! does it for `--dir .`. Only `wasi3`, which has the first cache, runs WASI 0.3.

use std::fs;

use lockgate::wasmtime::component::{Component, Linker, ResourceTable};
use lockgate::wasmtime::{self, Cache, CacheConfig, Config, Engine, Store};
use lockgate::wasmtime_wasi::p2::bindings::Command;
use lockgate::wasmtime_wasi::{self, FsPerms, WasiCtx, WasiCtxView, WasiView, p3};
use sha2::{Digest, Sha256};

struct State(WasiCtx, ResourceTable);

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.0, table: &mut self.1 }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> wasmtime::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (mut config, wasm) = (Config::new(), fs::read(&args[2])?);
    let is_wasi3 = args[0] == "wasi3";
    config.concurrency_support(is_wasi3);
    if args[0] == "builtin" {
        config.cache(Some(Cache::new(CacheConfig::new().with_directory(&args[1]).clone())?));
    }
    let engine = Engine::new(&config)?;
    let component = match &*args[0] {
        "builtin" => Component::from_binary(&engine, &wasm)?,
        _ => mapped(&engine, &args[1], &wasm)?,
    };
    let mut linker = Linker::new(&engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;

    let mut wasi = WasiCtx::builder();
    wasi.inherit_stdio().args(&args[2..]).allow_blocking_current_thread(true);
    wasi.preopened_dir(".", ".", FsPerms::ReadWrite)?;
    let mut store = Store::new(&engine, State(wasi.build(), ResourceTable::new()));
    if is_wasi3 {
        p3::add_to_linker(&mut linker)?;
        let command =
            p3::bindings::Command::instantiate_async(&mut store, &component, &linker).await?;
        let run = store.run_concurrent(async |store| command.wasi_cli_run().call_run(store).await);
        std::process::exit(run.await??.is_err().into())
    }
    let command = Command::instantiate_async(&mut store, &component, &linker).await?;
    let status = command.wasi_cli_run().call_run(&mut store).await?;
    std::process::exit(status.is_err().into())
}

#[expect(unsafe_code)]
fn mapped(engine: &Engine, cache: &str, wasm: &[u8]) -> wasmtime::Result<Component> {
    let entry = format!("{cache}/{:x}.cwasm", Sha256::digest(wasm));
    // SAFETY: the folder is the benchmark's own, and only this program writes the entry.
    let fetch = || unsafe { Component::deserialize_file(engine, &entry) };
    fetch().or_else(|_| {
        fs::create_dir_all(cache)?;
        fs::write(&entry, engine.precompile_component(wasm)?)?;
        fetch()
    })
}
