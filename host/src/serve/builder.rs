//! Describes a handler, and loads it.

use std::path::Path;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::handler::{Handler, Shared};
use super::world::World;
use crate::base::quota::Quota;
use crate::plugin::Plugin;
use crate::policy::Policy;
use crate::runtime::{LoadError, Runtime, read_wasm};
use crate::scope::{Options, guest_option_methods};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_MAX_REQUESTS: u32 = 128;
const DEFAULT_MEMORY_BUDGET: u64 = 4 << 30;
/// Each instance reserves 4 GiB of address space, of which x86-64 has 128 TiB.
const MOST_REQUESTS: u32 = 16_384;

/// Sets up a [`Handler`]. By default its stdin is empty and its output is discarded.
#[must_use]
pub struct HandlerBuilder {
    runtime: Runtime,
    policy: Policy,
    options: Options,
    max_requests: u32,
    memory_budget: u64,
    reuses: bool,
}

impl Handler {
    /// A builder for a handler under `policy`, whose limits hold for each request. If the policy has no
    /// `timeout`, that is 30 seconds.
    pub fn builder(runtime: &Runtime, policy: &Policy) -> HandlerBuilder {
        HandlerBuilder {
            runtime: runtime.clone(),
            policy: policy.clone(),
            options: Options { whole_lines: true, measure_children: true, ..Options::default() },
            max_requests: DEFAULT_MAX_REQUESTS,
            memory_budget: DEFAULT_MEMORY_BUDGET,
            reuses: false,
        }
    }
}

impl HandlerBuilder {
    /// Limits the requests that run at once, to between 1 and 16,384. The default is 128. One more waits
    /// up to a second for a place, and then gets 503.
    pub fn max_requests(mut self, count: u32) -> Self {
        self.max_requests = count;
        self
    }

    /// Limits what all requests hold together: their instances' memories and tables, their team
    /// objects, and their children's memory, which is sampled. The default is 4 GiB. A request that
    /// fails for want of it gets 503.
    pub fn memory_budget(mut self, bytes: u64) -> Self {
        self.memory_budget = bytes;
        self
    }

    /// Lets an instance that has answered one request take another, for guests that are slow to start.
    /// **Clients then share state**: one can find what another left in the instance or its children.
    pub fn reuse(mut self, reuse: bool) -> Self {
        self.reuses = reuse;
        self
    }

    guest_option_methods!();

    /// Compiles a component that exports `wasi:http/incoming-handler` of WASI 0.2 or `wasi:http/handler`
    /// of 0.3, or fetches it from the cache. None of its code runs before the first request.
    pub fn load(self, path: impl AsRef<Path>) -> Result<Handler, LoadError> {
        let name = path.as_ref().file_name().unwrap_or_default().to_string_lossy();
        self.load_bytes(&name, &read_wasm(path.as_ref())?)
    }

    /// [`load`](Self::load) from memory. `name` is the handler's only argument.
    pub fn load_bytes(self, name: &str, bytes: &[u8]) -> Result<Handler, LoadError> {
        let Self { runtime, policy, options, max_requests, memory_budget, reuses } = self;
        if !(1..=MOST_REQUESTS).contains(&max_requests) {
            let cause = format!("a handler runs from 1 to {MOST_REQUESTS} requests at once");
            return Err(LoadError::Refused(cause));
        }
        let mut plugin = Plugin::builder(&runtime, &policy).async_calls();
        plugin.options = options;
        // No file can be mapped into a pooled memory, and a grant to map asks for just that.
        let pool_size = policy.mapped_roots().next().is_none().then_some(max_requests);
        let blueprint = plugin.into_blueprint(name, bytes, pool_size)?;
        Ok(Handler::new(Shared {
            world: World::of(&blueprint.linked)?,
            blueprint,
            timeout: policy.limits().timeout.unwrap_or(DEFAULT_TIMEOUT),
            max_requests,
            places: Semaphore::new(max_requests as usize).into(),
            memory_budget: Quota::new(memory_budget),
            idle: reuses.then(Default::default),
            last_id: 0.into(),
        }))
    }
}
