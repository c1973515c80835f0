//! Waits that end at a deadline, a cancellation or Ctrl-C.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use lockgate::CancelToken;
use lockgate::blocking::{block_on, sleep_until};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::{TimeoutExpired, failure};

/// How often the main thread takes the GIL to run Python's signal handlers.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(25);

/// Ends one operation from another thread.
#[pyclass(frozen, module = "lockgate._native")]
pub struct Cancel(CancelToken);

#[pymethods]
impl Cancel {
    #[new]
    fn new() -> Self {
        Self(CancelToken::new())
    }

    fn set(&self) {
        self.0.cancel();
    }

    fn is_set(&self) -> bool {
        self.0.is_cancelled()
    }
}

/// What may end one wait.
pub struct Waiting {
    pub timeout: Option<Duration>,
    pub deadline: Option<Instant>,
    cancel: Option<CancelToken>,
}

/// Why a wait ended before its work had.
pub enum Interruption {
    TimedOut(Option<Duration>),
    Raised(PyErr),
}

impl From<Interruption> for PyErr {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::TimedOut(timeout) => timed_out(timeout, Vec::new(), Vec::new()),
            Interruption::Raised(error) => error,
        }
    }
}

/// The Python half fills in what it was that timed out.
pub fn timed_out(timeout: Option<Duration>, stdout: Vec<u8>, stderr: Vec<u8>) -> PyErr {
    TimeoutExpired::new_err(("", timeout.unwrap_or_default().as_secs_f64(), stdout, stderr))
}

impl Waiting {
    /// As in `subprocess`, a negative timeout has passed already.
    pub fn new(seconds: Option<f64>, cancel: Option<&Cancel>) -> PyResult<Self> {
        if seconds.is_some_and(f64::is_nan) {
            return Err(PyValueError::new_err("the timeout is not a number"));
        }
        let timeout = seconds.and_then(|it| Duration::try_from_secs_f64(it.max(0.0)).ok());
        let deadline = timeout.and_then(|it| Instant::now().checked_add(it));
        Ok(Self { timeout, deadline, cancel: cancel.map(|it| it.0.clone()) })
    }

    /// Runs `work` on this thread, which must have released the GIL. An interruption drops it.
    pub fn finish<T>(&self, work: impl Future<Output = T>) -> Result<T, Interruption> {
        let (mut work, mut interruption) = (pin!(work), pin!(self.interruption()));
        block_on(poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(value) => Poll::Ready(Ok(value)),
            Poll::Pending => interruption.as_mut().poll(cx).map(Err),
        }))
    }

    /// The same wait with no deadline, for work that keeps its own.
    pub fn without_deadline(self) -> Self {
        Self { deadline: None, ..self }
    }

    async fn interruption(&self) -> Interruption {
        let cancelled = async {
            match &self.cancel {
                Some(token) => token.cancelled().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = cancelled => Interruption::Raised(failure("it was cancelled")),
            () = sleep_until(self.deadline) => Interruption::TimedOut(self.timeout),
            error = raised_by_signal() => Interruption::Raised(error),
        }
    }
}

async fn raised_by_signal() -> PyErr {
    if rustix::thread::gettid() != rustix::process::getpid() {
        // Python runs handlers only on the main thread.
        return pending().await;
    }
    loop {
        sleep_until(Some(Instant::now() + SIGNAL_INTERVAL)).await;
        if let Err(error) = Python::attach(|py| py.check_signals()) {
            return error;
        }
        // A handler may have used Lockgate, and so have displaced what this thread was waiting for.
        poll_fn(|cx| {
            cx.waker().wake_by_ref();
            Poll::Ready(())
        })
        .await;
    }
}
