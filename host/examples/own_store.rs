//! An application with its own engine, stores and plugin world adds Lockgate's interfaces to them.
//! Nothing is granted beforehand: it approves each request on first use.
//!
//!     cargo run --release --example own_store -- target/guests/plugin.wasm README.md Makefile

use std::time::Duration;

use lockgate::wasmtime::component::{Component, Linker, ResourceTable, bindgen};
use lockgate::wasmtime::{self, Config, Engine, PoolingAllocationConfig, Store};
use lockgate::wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use lockgate::{LockgateCtx, LockgateCtxView, LockgateView, Policy, Request, Team};

bindgen!({
    inline: "package example:app;
        world plugin { export count-lines: func(path: string) -> result<list<string>, string>; }",
    exports: { default: async },
});

struct State {
    lockgate: LockgateCtx,
    wasi: WasiCtx,
    table: ResourceTable,
}

impl LockgateView for State {
    fn lockgate(&mut self) -> LockgateCtxView<'_> {
        LockgateCtxView { ctx: &mut self.lockgate, table: &mut self.table }
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let [_, component, first, second] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: own_store PLUGIN.wasm FILE FILE");
    };
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(2);
    let engine = Engine::new(Config::new().allocation_strategy(pool))?;
    let mut linker = Linker::new(&engine);
    lockgate::linker::add_all_async(&mut linker)?;
    let plugin =
        PluginPre::new(linker.instantiate_pre(&Component::from_file(&engine, component)?)?)?;

    // The first plugin waits for the second at a barrier, and this one thread stays free meanwhile.
    let team = Team::new(2);
    let (early, late) = tokio::join!(call(&plugin, &team, 0, first), async {
        for tick in 1..=3 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            println!("tick {tick}");
        }
        call(&plugin, &team, 1, second).await
    });
    println!("plugin 0: {:?}\nplugin 1: {:?}", early?, late?);
    Ok(())
}

async fn call(
    plugin: &PluginPre<State>,
    team: &Team,
    index: u32,
    path: &str,
) -> anyhow::Result<Result<Vec<String>, String>> {
    let lockgate = LockgateCtx::builder(&Policy::builder().build()?)
        .team(team, index)
        .approve(ask_the_user)
        .audit(|event| {
            println!("{}", event.to_json());
            Ok(())
        })
        .build()?;
    let mut wasi = WasiCtx::builder();
    lockgate.configure_wasi(&mut wasi)?;
    let state = State { lockgate, wasi: wasi.build(), table: ResourceTable::new() };

    let mut store = Store::new(plugin.engine(), state);
    let instance = plugin.instantiate_async(&mut store).await?;
    let result = instance.call_count_lines(&mut store, path).await;
    store.data_mut().lockgate.finish(matches!(result, Ok(Ok(_))));
    Ok(result?)
}

/// Where a real application would show a prompt, this one allows any read, and `wc`.
async fn ask_the_user(request: Request) -> bool {
    let approved = matches!(request.words()[..], ["read", _] | ["run", "wc", "-l"]);
    println!("may a plugin {request}? {approved}");
    approved
}
