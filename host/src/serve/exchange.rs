//! The task that runs a guest for one request, and lasts until its instance has gone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::{Request, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use wasmtime_wasi_http::WasiBody;

use super::body::Remainder;
use super::handler::Shared;
use super::instance::{Failure, Instance};
use super::world::Reply;
use crate::base::lock::lock;
use crate::gate::ServedRequest;
use crate::plugin::CallError;
use crate::wait::{self, CancelToken};

/// How long a guest may go on writing a body that no client wants, as after a HEAD request.
const UNWANTED_WRITING: Duration = Duration::from_secs(1);

/// A request, and the channels between its guest and its client.
pub(super) struct Exchange {
    pub served: ServedRequest,
    pub request: Request<WasiBody>,
    pub reply: Reply,
    /// Takes the status that the client gets if the guest has not replied.
    pub failure: oneshot::Sender<StatusCode>,
    /// Yields once the client has all of the response, and is closed if the client leaves before that.
    pub delivery: oneshot::Receiver<Remainder>,
}

impl Exchange {
    pub async fn run(self, shared: Arc<Shared>, _place: OwnedSemaphorePermit) {
        let Self { served, request, reply, failure, delivery } = self;
        let report = |cause: &Failure| {
            let (status, text) = explain(cause, &shared);
            tracing::warn!("{served} {text}");
            // Nobody listens once the response has begun.
            let _ = failure.send(status);
        };
        let mut instance = match Instance::for_request(&shared, &served) {
            Ok(instance) => instance,
            Err(error) => return report(&Failure::Call(error)),
        };

        let delivered = CancelToken::new();
        let call = instance.call(&shared, request, reply, &delivered);
        let outcome = wait::unless(client_leaves(delivery, &delivered), call).await;
        match (&outcome, &shared.idle) {
            (Some(Ok(())), Some(idle)) => return lock(idle).push(instance),
            (Some(Ok(())), None) => {}
            (Some(Err(cause)), _) => report(cause),
            (None, _) => tracing::debug!("{served} lost its client"),
        }
        instance.end().await;
        if matches!(outcome, Some(Err(Failure::OverBudget))) {
            shared.end_idle_instances().await;
        }
    }
}

/// Returns if the client leaves. If it gets its whole response instead, this cancels `delivered`.
async fn client_leaves(delivery: oneshot::Receiver<Remainder>, delivered: &CancelToken) {
    let Ok(Remainder(rest)) = delivery.await else { return };
    // Writes that nobody wants must not fail, but an endless stream must not keep its place either.
    if let Some(mut rest) = rest {
        let mut first_write = None;
        while let Some(Ok(frame)) = rest.frame().await {
            if frame.is_data()
                && first_write.get_or_insert_with(Instant::now).elapsed() > UNWANTED_WRITING
            {
                return;
            }
        }
    }
    delivered.cancel();
    std::future::pending().await
}

/// The status for the client, and what the operator is told.
fn explain(failure: &Failure, shared: &Shared) -> (StatusCode, String) {
    let text = match failure {
        Failure::Call(CallError::TimedOut) => {
            let limit = humantime::format_duration(shared.timeout);
            return (StatusCode::GATEWAY_TIMEOUT, format!("timed out after {limit}"));
        }
        Failure::Call(CallError::Cancelled) => {
            return (StatusCode::SERVICE_UNAVAILABLE, "was cancelled".into());
        }
        Failure::OverBudget => {
            let budget = bytesize::ByteSize(shared.memory_budget.limit());
            let text = format!("needed more than was left of the memory budget of {budget}");
            return (StatusCode::SERVICE_UNAVAILABLE, text);
        }
        Failure::Unanswered => "failed: the handler returned without a response".into(),
        Failure::UnfinishedBody => "failed: the handler did not finish a body".into(),
        Failure::Call(CallError::Exited(code)) => format!("exited with code {code}"),
        Failure::Call(CallError::OverLimit(limit)) => {
            format!("failed: its children passed their {limit}")
        }
        Failure::Call(
            CallError::Trapped(cause)
            | CallError::OutOfMemory(cause)
            | CallError::NotStarted(cause)
            | CallError::Invalid(cause),
        ) => format!("failed: {cause}"),
    };
    (StatusCode::INTERNAL_SERVER_ERROR, text)
}
