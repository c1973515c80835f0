//! Policies and traces.

use std::path::PathBuf;

use lockgate::{PolicyBuilder, Request, Verdict};
use pyo3::prelude::*;

use crate::errors::PolicyError;
use crate::hooks::{Words, words_of};

#[pyclass(frozen, module = "lockgate._native")]
pub struct Policy(pub lockgate::Policy);

pub fn mistake(error: lockgate::PolicyError) -> PyErr {
    PolicyError::new_err(error.to_string())
}

#[pymethods]
impl Policy {
    #[new]
    fn new(py: Python<'_>, keys: &str, file: Option<PathBuf>) -> PyResult<Self> {
        let build =
            || file.iter().fold(PolicyBuilder::from_toml(keys)?, PolicyBuilder::file).build();
        py.detach(build).map(Self).map_err(mistake)
    }

    /// Whether it is allowed, the rule, the reason and the remedy.
    fn check(
        &self,
        words: Vec<String>,
    ) -> PyResult<(bool, String, Option<String>, Option<String>)> {
        let decision = self.0.check(&Request::parse(&words).map_err(mistake)?);
        Ok((decision.verdict == Verdict::Allow, decision.rule, decision.reason, decision.remedy))
    }

    fn failed_expectations(&self) -> Vec<Words> {
        let cases = self.0.expectations().iter();
        let failed = cases.filter(|case| self.0.check(&case.request).verdict != case.verdict);
        failed.map(|case| words_of(&case.request)).collect()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }
}

#[pyclass(frozen, module = "lockgate._native")]
pub struct Trace(pub lockgate::Trace);

#[pymethods]
impl Trace {
    #[new]
    fn new(policy: &Policy) -> Self {
        Self(lockgate::Trace::new(&policy.0))
    }

    fn touched(&self) -> Vec<Words> {
        self.0.touched().iter().map(words_of).collect()
    }

    fn denials(&self) -> Vec<String> {
        self.0.denials().iter().map(lockgate::AuditEvent::to_json).collect()
    }

    fn is_complete(&self) -> bool {
        self.0.is_complete()
    }
}
