//! The network in an embedder's own store.

use lockgate::wasmtime::component::{Component, Linker, ResourceTable};
use lockgate::wasmtime::{Engine, Store};
use lockgate::wasmtime_wasi::p2::bindings::{Command, sync};
use lockgate::wasmtime_wasi::{self, WasiCtx};
use lockgate::{LockgateCtx, Output, Policy};
use lockgate_tests::{OwnData, guest_path};

use super::Site;

#[test]
fn one_call_puts_either_kind_of_linker_under_the_policy() -> anyhow::Result<()> {
    let (site, engine) = (Site::new(), Engine::default());
    let component = Component::from_file(&engine, guest_path("network"))?;
    let policy = Policy::builder().net(site.expand("127.0.0.1:$GRANTED")).build()?;
    for (line, refusal) in [
        ("network tcp 127.0.0.1:$GRANTED 127.0.0.1:$NEIGHBOUR", "PermissionDenied"),
        (
            "network get http://127.0.0.1:$GRANTED/ http://127.0.0.1:$NEIGHBOUR/",
            "HttpRequestDenied",
        ),
    ] {
        for is_async in [false, true] {
            let stdout = Output::capture(1000);
            let lockgate = LockgateCtx::builder(&policy).stdout(&stdout).build()?;
            let mut wasi = WasiCtx::builder();
            // WASI's own setting must no longer matter.
            wasi.inherit_network()
                .allow_tcp(true)
                .args(&Vec::from_iter(site.expand(line).split(' ')));
            lockgate.configure_wasi(&mut wasi)?;
            let store =
                &mut Store::new(&engine, OwnData(lockgate, wasi.build(), ResourceTable::new()));
            let linker = &mut Linker::new(&engine);
            let result = if is_async {
                wasmtime_wasi::p2::add_to_linker_async(linker)?;
                lockgate::add_network_to_linker(linker)?;
                tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(
                    async {
                        let command =
                            Command::instantiate_async(&mut *store, &component, linker).await?;
                        command.wasi_cli_run().call_run(&mut *store).await
                    },
                )?
            } else {
                wasmtime_wasi::p2::add_to_linker_sync(linker)?;
                lockgate::add_network_to_linker(linker)?;
                let command = sync::Command::instantiate(&mut *store, &component, linker)?;
                command.wasi_cli_run().call_run(&mut *store)?
            };
            let printed = String::from_utf8(stdout.take())?;
            assert!(
                result.is_ok() && printed.starts_with("hello\n") && printed.contains(refusal),
                "{printed}"
            );
        }
    }
    assert_eq!(site.neighbour.connections(), 0);
    Ok(())
}
