//! Standard streams, given as `subprocess` takes them.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use lockgate::{Input, Output};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

pub enum Stream {
    Inherit,
    Pipe,
    /// Wherever stdout goes.
    Stdout,
    Null,
    Descriptor(OwnedFd),
    Bytes(Input),
}

impl FromPyObject<'_, '_> for Stream {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(bytes) = value.cast::<PyBytes>() {
            return Ok(Self::Bytes(Input::bytes(bytes.as_bytes())?));
        }
        Ok(match value.extract::<Option<i32>>()? {
            None => Self::Inherit,
            Some(-1) => Self::Pipe,
            Some(-2) => Self::Stdout,
            Some(-3) => Self::Null,
            Some(..0) => return Err(PyValueError::new_err("a descriptor cannot be negative")),
            #[expect(unsafe_code)]
            Some(fd) => {
                // SAFETY: the number is not -1, and is only duplicated, which fails if it is not open.
                Self::Descriptor(unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()?)
            }
        })
    }
}

pub fn misplaced(name: &str) -> PyErr {
    PyValueError::new_err(format!("{name} cannot be connected to that"))
}

impl Stream {
    pub fn guest_input(&self) -> PyResult<Input> {
        Ok(match self {
            Self::Inherit => Input::stdin()?,
            Self::Null => Input::default(),
            Self::Descriptor(fd) => Input::fd(fd.try_clone()?)?,
            Self::Bytes(input) => input.clone(),
            Self::Pipe | Self::Stdout => return Err(misplaced("stdin")),
        })
    }
}

/// A guest's stdout and stderr. A pipe captures, if there is a `capture_limit`.
pub fn guest_outputs(
    stdout: &Stream,
    stderr: &Stream,
    capture_limit: Option<usize>,
) -> PyResult<(Output, Output)> {
    let connect = |stream: &Stream, name, own: fn() -> io::Result<Output>| match stream {
        Stream::Inherit => Ok(own()?),
        Stream::Null => Ok(Output::default()),
        Stream::Descriptor(fd) => Ok(Output::fd(fd.try_clone()?)?),
        Stream::Pipe => capture_limit.map(Output::capture).ok_or_else(|| misplaced(name)),
        Stream::Stdout | Stream::Bytes(_) => Err(misplaced(name)),
    };
    let stdout = connect(stdout, "stdout", Output::stdout)?;
    let stderr = match stderr {
        Stream::Stdout => stdout.clone(),
        _ => connect(stderr, "stderr", Output::stderr)?,
    };
    Ok((stdout, stderr))
}
