//! One instance, on one thread.

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use wasmtime::component::{ResourceTable, ResourceTableError};
use wasmtime::{Store, Trap, UpdateDeadline, WasmBacktrace};
use wasmtime_wasi::{I32Exit, WasiCtx, WasiCtxView, WasiView};

use super::Outcome;
use super::control::Control;
use super::limiter::Limiter;
use super::plan::Group;
use crate::base::text;
use crate::bind::{Cancelled, cancelled};
use crate::embed::{LockgateCtx, LockgateCtxView, LockgateView};
use crate::memory::{Alarm, Mappings};
use crate::wait;

pub(super) struct WorkerData {
    lockgate: LockgateCtx,
    wasi: WasiCtx,
    table: ResourceTable,
    limiter: Limiter,
}

impl WasiView for WorkerData {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl LockgateView for WorkerData {
    fn lockgate(&mut self) -> LockgateCtxView<'_> {
        LockgateCtxView { ctx: &mut self.lockgate, table: &mut self.table }
    }
}

pub(super) struct Worker<'a> {
    pub group: &'a Group,
    pub ctx: LockgateCtx,
    pub cpu: Option<u32>,
}

/// Forgets the mappings before their memory is unmapped, even in a panic.
struct Instance(Store<WorkerData>);

impl Drop for Instance {
    fn drop(&mut self) {
        self.0.data_mut().lockgate.common.mappings = None;
    }
}

impl Worker<'_> {
    pub fn run(self, control: &Control) -> Outcome {
        let _tokio = control.tokio.enter();
        let _span = tracing::debug_span!("worker", index = self.ctx.worker).entered();
        let (group, member) = (self.group, self.ctx.member.clone());
        let mut instance = self.prepare(control);
        let outcome = match &mut instance {
            Ok(Instance(store)) => execute(group, store, control),
            Err(cause) => Outcome::NotStarted(cause.clone()),
        };
        // The others hear of it before the store goes, and with it any lock that they wait for.
        if !outcome.success() && outcome != Outcome::Cancelled {
            control.note_failure(&outcome);
        }
        member.finish(outcome.success());
        outcome
    }

    fn prepare(self, control: &Control) -> Result<Instance, String> {
        let Self { group, mut ctx, cpu } = self;
        if let Some(cpu) = cpu {
            pin_to(cpu).map_err(|errno| format!("cannot pin it to CPU {cpu}: {}", errno.desc()))?;
        }
        let mut wasi = WasiCtx::builder();
        wasi.args(&group.args).allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        ctx.configure_wasi(&mut wasi).map_err(|error| error.to_string())?;

        let engine = group.guest.runtime.engine();
        let ticker = engine.clone();
        let alarm = Alarm::new(move || ticker.increment_epoch());
        #[expect(unsafe_code)]
        // SAFETY: `Runtime` configured this engine so that memories neither move nor are reused, and
        // `Instance` drops the mappings first.
        let mappings = unsafe { Mappings::new(alarm.clone(), control.team_can_write) };
        ctx.common.mappings = Some(mappings);

        let limits = group.policy.limits();
        let mut table = ResourceTable::new();
        table.set_max_capacity(limits.handles as usize);
        let mut store = Store::new(
            engine,
            WorkerData {
                lockgate: ctx,
                wasi: wasi.build(),
                table,
                limiter: Limiter::new(limits.memory),
            },
        );
        store.limiter(|data| &mut data.limiter);
        store
            .set_max_component_handles(store.max_component_handles() + 2 * limits.handles as usize);
        store.set_epoch_deadline(1);
        // Other runs share the engine, and so its epoch.
        store.epoch_deadline_callback(move |store| {
            if store.data().lockgate.common.cancel.is_cancelled() || alarm.is_raised() {
                return Err(cancelled());
            }
            Ok(UpdateDeadline::Continue(1))
        });
        Ok(Instance(store))
    }
}

fn pin_to(cpu: u32) -> nix::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu as usize)?;
    sched_setaffinity(Pid::from_raw(0), &only)
}

fn execute(group: &Group, store: &mut Store<WorkerData>, control: &Control) -> Outcome {
    let mut started = false;
    let result = wait::block_on(wait::unless(control.stop.cancelled(), async {
        let command = group.guest.command.instantiate_async(&mut *store).await?;
        started = true;
        command.wasi_cli_run().call_run(&mut *store).await
    }));
    let data = store.data_mut();
    if let Some(Err(change)) = data.lockgate.common.mappings.take().map(Mappings::verify) {
        return Outcome::Trapped(change);
    }
    let error = match result {
        Some(Ok(status)) => return Outcome::Exited(status.is_err().into()),
        Some(Err(error)) if !error.is::<Cancelled>() => error,
        _ => return Outcome::Cancelled,
    };
    if let Some(I32Exit(code)) = error.downcast_ref() {
        return Outcome::Exited(*code as u8);
    }
    let mut cause = text::escaped(&error.root_cause().to_string());
    if data.limiter.has_refused {
        cause += &format!(
            " (it had reached its limit of {}: see {})",
            bytesize::ByteSize(group.policy.limits().memory),
            group.policy.wording().limit("memory")
        );
    }
    if let Some(ResourceTableError::Full) = error.downcast_ref() {
        cause += &format!(" (see {})", group.policy.wording().limit("handles"));
    }
    match error.downcast_ref::<WasmBacktrace>() {
        Some(backtrace) => Outcome::Trapped(format!("{cause}\n{}", describe(backtrace))),
        None if started || error.is::<Trap>() => Outcome::Trapped(cause),
        None => Outcome::NotStarted(cause),
    }
}

/// A guest names its own functions, so a name could hold anything.
fn describe(backtrace: &WasmBacktrace) -> String {
    const MAX_LINE_CHARS: usize = 400;
    let text = backtrace.to_string();
    let frames = text.lines().skip(1).take(4 * backtrace.frames().len());
    let frames =
        frames.map(|line| text::escaped(&line.chars().take(MAX_LINE_CHARS).collect::<String>()));
    std::iter::once("guest backtrace:".into()).chain(frames).collect::<Vec<String>>().join("\n")
}
