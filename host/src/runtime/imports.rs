//! Defines what a component imports, and little else: defining everything would be a tenth of a start.

use wasmtime::component::{Component, Linker};
use wasmtime_wasi::cli::{WasiCli, WasiCliView};
use wasmtime_wasi::p2::bindings::cli;

use super::worker::WorkerData;
use crate::embed::{Interface, add_network_to_linker, add_to_linker_sync};

/// What every program imports, by the start of its name.
const BASICS: [&str; 4] = ["wasi:cli/", "wasi:clocks/", "wasi:io/", "wasi:random/random@"];

/// WASI's waits must be async to be cancellable. Lockgate's are so anyway, and since each worker has a
/// thread, they may as well park it.
pub(super) fn linker_for(component: &Component) -> wasmtime::Result<Linker<WorkerData>> {
    let (engine, ty) = (component.engine(), component.component_type());
    let mut linker = Linker::new(engine);
    let mut names = ty.imports(engine).map(|(name, _)| name);
    if names.all(|name| BASICS.iter().any(|start| name.starts_with(start))) {
        add_basics(&mut linker)?;
    } else {
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        add_to_linker_sync(&mut linker, Interface::ALL)?;
        add_network_to_linker(&mut linker)?;
    }
    Ok(linker)
}

fn add_basics(linker: &mut Linker<WorkerData>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_proxy_interfaces_async(linker)?;
    [
        cli::environment::add_to_linker::<_, WasiCli>,
        cli::exit::add_to_linker::<_, WasiCli>,
        cli::terminal_input::add_to_linker::<_, WasiCli>,
        cli::terminal_output::add_to_linker::<_, WasiCli>,
        cli::terminal_stdin::add_to_linker::<_, WasiCli>,
        cli::terminal_stdout::add_to_linker::<_, WasiCli>,
        cli::terminal_stderr::add_to_linker::<_, WasiCli>,
    ]
    .into_iter()
    .try_for_each(|add| add(linker, WorkerData::cli))
}
