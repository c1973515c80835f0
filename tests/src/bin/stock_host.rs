//! `stock_host CACHE COMPONENT ARG...`: a minimal Wasmtime host, the benchmarks' baseline. WASI is
//! set up as Wasmtime's CLI does it for `--dir .`.

use lockgate::wasmtime::component::{Component, Linker, ResourceTable};
use lockgate::wasmtime::{self, Cache, CacheConfig, Config, Engine, Store};
use lockgate::wasmtime_wasi::p2::bindings::Command;
use lockgate::wasmtime_wasi::{self, FsPerms, WasiCtx, WasiCtxView, WasiView};

struct State(WasiCtx, ResourceTable);

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.0, table: &mut self.1 }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> wasmtime::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let mut cache = CacheConfig::new();
    cache.with_directory(&args[0]);
    let engine = Engine::new(Config::new().cache(Some(Cache::new(cache)?)))?;
    let component = Component::from_file(&engine, &args[1])?;
    let mut linker = Linker::new(&engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;

    let mut wasi = WasiCtx::builder();
    wasi.inherit_stdio().args(&args[1..]).allow_blocking_current_thread(true);
    wasi.preopened_dir(".", ".", FsPerms::ReadWrite)?;
    let mut store = Store::new(&engine, State(wasi.build(), ResourceTable::new()));
    let command = Command::instantiate_async(&mut store, &component, &linker).await?;
    let status = command.wasi_cli_run().call_run(&mut store).await?;
    std::process::exit(status.is_err().into())
}
