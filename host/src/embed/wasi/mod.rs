//! All that a component can import: WASI under the policy, and `lockgate:sys`.

mod io;
mod random;
mod timers;
#[cfg(feature = "wasi3")]
mod wasi3;

use wasmtime::component::{Component, Linker};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::cli::{WasiCli, WasiCliView};
use wasmtime_wasi::p2::bindings::cli;

use super::capabilities::{self, Interface};
use super::context::LockgateView;
use crate::bind::Waiting;
use crate::capability;

const NETWORK: &[&str] = &["wasi:sockets/", "wasi:http/"];

type Link<T> = fn(&mut Linker<T>, Waiting) -> wasmtime::Result<()>;

/// Defines each package that `component` imports from. Defining the others would only slow its start.
pub(crate) fn link_imports<T: LockgateView + WasiView>(
    linker: &mut Linker<T>,
    component: &Component,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    link_packages(linker, waiting, |prefixes| imports_any(component, prefixes))
}

/// Defines each package for whose prefixes `is_wanted` holds, and leaves shadowing on.
pub(super) fn link_packages<T: LockgateView + WasiView>(
    linker: &mut Linker<T>,
    waiting: Waiting,
    is_wanted: impl Fn(&[&str]) -> bool,
) -> wasmtime::Result<()> {
    // A later package may replace functions of an earlier one.
    let packages: [(&[&str], Link<T>); _] = [
        (&["wasi:io/"], io::link),
        (&["wasi:filesystem/"], capability::files::link),
        (&["wasi:cli/"], link_cli),
        (&["wasi:clocks/"], timers::link),
        (&["wasi:random/"], random::link),
        (NETWORK, |linker, _| capability::net::link(linker)),
        (&["lockgate:sys/"], |linker, waiting| capabilities::link(linker, Interface::ALL, waiting)),
    ];
    linker.allow_shadowing(true);
    for (prefixes, link) in packages {
        if is_wanted(prefixes) {
            link(linker, waiting)?;
        }
    }
    #[cfg(feature = "wasi3")]
    if linker.engine().get_concurrency_support() {
        wasi3::link(linker)?;
    }
    Ok(())
}

pub(crate) fn imports_network(component: &Component) -> bool {
    imports_any(component, NETWORK)
}

fn imports_any(component: &Component, prefixes: &[&str]) -> bool {
    let ty = component.component_type();
    let mut names = ty.imports(component.engine()).map(|(name, _)| name);
    names.any(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

fn link_cli<T: WasiView + 'static>(linker: &mut Linker<T>, _: Waiting) -> wasmtime::Result<()> {
    [
        cli::environment::add_to_linker::<_, WasiCli>,
        cli::exit::add_to_linker::<_, WasiCli>,
        cli::stdin::add_to_linker::<_, WasiCli>,
        cli::stdout::add_to_linker::<_, WasiCli>,
        cli::stderr::add_to_linker::<_, WasiCli>,
        cli::terminal_input::add_to_linker::<_, WasiCli>,
        cli::terminal_output::add_to_linker::<_, WasiCli>,
        cli::terminal_stdin::add_to_linker::<_, WasiCli>,
        cli::terminal_stdout::add_to_linker::<_, WasiCli>,
        cli::terminal_stderr::add_to_linker::<_, WasiCli>,
    ]
    .into_iter()
    .try_for_each(|add| add(linker, T::cli))
}
