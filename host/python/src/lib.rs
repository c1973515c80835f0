//! `lockgate._native`, on which the Python package `lockgate` is built.
//!
//! Every function here blocks, without the GIL, until it is done or its [`Cancel`](waiting::Cancel) is
//! set. Python code runs only on Python's own threads and stacks: the library's threads and the guests'
//! fibers pass their requests to those.

mod errors;
mod hooks;
mod imports;
mod loading;
mod owned;
mod plugin;
mod policy;
#[path = "../../src/cli/stats/json.rs"]
mod report_json;
mod run;
mod sandbox;
mod streams;
mod values;
mod waiting;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::hooks::{Inbox, Question};
    #[pymodule_export]
    use crate::plugin::Plugin;
    #[pymodule_export]
    use crate::policy::{Policy, Trace};
    #[pymodule_export]
    use crate::run::run;
    #[pymodule_export]
    use crate::sandbox::{Process, Sandbox};
    #[pymodule_export]
    use crate::waiting::Cancel;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
