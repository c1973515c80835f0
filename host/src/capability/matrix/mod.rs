//! `lockgate:sys/matrix`

mod kernel;
mod operand;
mod tiles;

use wasmtime::component::Linker;

use crate::bind::{Binder, Has, Lent, Reply, Setup, View, Waiting};
use crate::wait;
use kernel::Float;
use operand::{Operand, Product};

pub(crate) struct State;

impl State {
    pub fn new(_: &Setup) -> Self {
        Self
    }
}

pub(crate) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "matrix", waiting)?;
    api.async_fn("multiply-f32", multiply::<f32>)?;
    api.async_fn("multiply-f64", multiply::<f64>)
}

async fn multiply<F: Float>(
    host: View<'_, State>,
    (alpha, left, right, beta, output): (F, Operand, Operand, F, Operand),
) -> Reply<Lent> {
    let product = Product::check(alpha, &left, &right, beta, &output)?;
    kernel::prepare()?;
    let mut scratch = tiles::Scratch::default();
    for (index, tile) in tiles::cut(product).enumerate() {
        if index > 0 && !wait::owns_thread().await {
            tokio::task::yield_now().await;
        }
        // The binder turns the result of a cancelled call into a trap.
        if host.cancel.is_cancelled() {
            break;
        }
        #[expect(unsafe_code)]
        // SAFETY: the tile is part of a checked product. No guest code runs before this call returns,
        // so the guest's memory stays where it is, and nothing else uses it.
        unsafe {
            scratch.compute(tile);
        }
    }
    Ok(output.numbers)
}
