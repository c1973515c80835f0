//! The data of a store that a test makes for itself, as an embedder would.

use lockgate::wasmtime::component::ResourceTable;
use lockgate::wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use lockgate::{LockgateCtx, LockgateCtxView, LockgateView};

pub struct OwnData(pub LockgateCtx, pub WasiCtx, pub ResourceTable);

impl LockgateView for OwnData {
    fn lockgate(&mut self) -> LockgateCtxView<'_> {
        LockgateCtxView { ctx: &mut self.0, table: &mut self.2 }
    }
}

impl WasiView for OwnData {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.1, table: &mut self.2 }
    }
}
