//! The package's exceptions, which are defined in Python.

use std::fmt::Display;

use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(lockgate._errors, Denied);
import_exception!(lockgate._errors, Error);
import_exception!(lockgate._errors, GuestError);
import_exception!(lockgate._errors, LimitExceeded);
import_exception!(lockgate._errors, LoadError);
import_exception!(lockgate._errors, PluginError);
import_exception!(lockgate._errors, PolicyError);
import_exception!(lockgate._errors, ProgramNotFound);
import_exception!(lockgate._errors, TimeoutExpired);

/// A failure that has no class of its own.
pub fn failure(cause: impl Display) -> PyErr {
    Error::new_err(cause.to_string())
}

/// Reads a struct from an object's attributes. PyO3 would wrap every failure in a `TypeError`.
pub fn from_attributes<T>(object: &Bound<'_, PyAny>) -> PyResult<T>
where
    T: for<'a, 'py> FromPyObject<'a, 'py, Error = PyErr>,
{
    object.extract().map_err(|mut error: PyErr| {
        while let Some(cause) = error.cause(object.py()) {
            error = cause;
        }
        error
    })
}
