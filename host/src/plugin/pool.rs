//! Several instances of one plugin, for calls from many threads.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;
use wasmtime::component::types::ComponentFunc;
use wasmtime::component::{ComponentExportIndex, Instance};

use super::blueprint::Blueprint;
use super::call::Plugin;
use super::error::CallError;
use crate::base::lock::lock;
use crate::runtime::find_export;
use crate::wait;

/// Lends plugins to many threads or tasks, first come first served. Clones share one pool.
///
/// Each plugin has its own memory, children and limits, and keeps them from one loan to the next.
pub struct PluginPool<B = Instance, T: 'static = ()>(Arc<Pool<B, T>>);

struct Pool<B, T: 'static> {
    idle: Mutex<Vec<Plugin<B, T>>>,
    /// One permit for each plugin that is idle, or has yet to be made.
    vacancies: Semaphore,
    blueprint: Arc<Blueprint<B, T>>,
}

/// A [`Plugin`] on loan, which goes back to its pool when this is dropped.
pub struct PooledPlugin<B = Instance, T: Send + 'static = ()> {
    plugin: Plugin<B, T>,
    pool: Arc<Pool<B, T>>,
}

impl<B, T: Send> Plugin<B, T> {
    /// A pool of up to `size` plugins like this one, and at least this one. The others are made
    /// when they are first needed.
    pub fn into_pool(self, size: usize) -> PluginPool<B, T> {
        PluginPool(Arc::new(Pool {
            blueprint: self.blueprint.clone(),
            idle: vec![self].into(),
            vacancies: Semaphore::new(size.clamp(1, Semaphore::MAX_PERMITS)),
        }))
    }
}

impl<B, T: Send> PluginPool<B, T> {
    /// Finds an export as [`Plugin::invoke`] does, for a caller that makes its arguments from its type.
    /// Within a call, `Instance::get_func` takes the index.
    pub fn export(&self, name: &str) -> Result<(ComponentExportIndex, ComponentFunc), CallError> {
        let export = find_export(self.0.blueprint.linked.component(), name);
        export.map(|it| (it.index, it.ty)).map_err(CallError::Invalid)
    }

    /// Waits until a plugin is free.
    pub fn get(&self) -> PooledPlugin<B, T> {
        wait::block_on(self.get_async())
    }

    /// [`get`](Self::get), for any executor.
    pub async fn get_async(&self) -> PooledPlugin<B, T> {
        // The semaphore is never closed, and the loan gives its permit back.
        if let Ok(permit) = self.0.vacancies.acquire().await {
            permit.forget();
        }
        let idle = lock(&self.0.idle).pop();
        let plugin = idle.unwrap_or_else(|| Plugin::new(self.0.blueprint.clone()));
        PooledPlugin { plugin, pool: self.0.clone() }
    }
}

impl<B, T> Clone for PluginPool<B, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B, T: Send> Deref for PooledPlugin<B, T> {
    type Target = Plugin<B, T>;

    fn deref(&self) -> &Self::Target {
        &self.plugin
    }
}

impl<B, T: Send> DerefMut for PooledPlugin<B, T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.plugin
    }
}

impl<B, T: Send> Drop for PooledPlugin<B, T> {
    fn drop(&mut self) {
        let placeholder = Plugin::new(self.pool.blueprint.clone());
        lock(&self.pool.idle).push(std::mem::replace(&mut self.plugin, placeholder));
        self.pool.vacancies.add_permits(1);
    }
}
