//! A launch request that the guest is putting together.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::error::{Result, fail};
use crate::base::quota::{Charge, Quota};
use crate::base::text;
use crate::policy::Request;

const MAX_ITEMS: usize = 4096;
const MAX_BYTES: usize = 256 << 10;
/// Charged for each string, so that empty ones are not free.
const ITEM_OVERHEAD: usize = 64;

/// A constructor cannot fail, so a bad command keeps its error until it is used.
pub(super) struct Command(Result<(Request, Charge)>);

impl Command {
    pub fn new(request: Request, quota: &Arc<Quota>) -> Self {
        Self(validate(&request, quota).map(|charge| (request, charge)))
    }

    pub fn request(&self) -> Result<&Request> {
        self.0.as_ref().map(|(request, _)| request).map_err(Clone::clone)
    }

    pub fn set_env(&mut self, name: String, value: String, quota: &Arc<Quota>) -> Result<()> {
        if name.is_empty() || name.contains('=') {
            fail!(InvalidArgument, "{} is not a variable's name", text::word(&name));
        }
        self.change(quota, |env, _| drop(env.insert(name, value)))
    }

    pub fn set_dir(&mut self, path: String, quota: &Arc<Quota>) -> Result<()> {
        if path.is_empty() {
            fail!(InvalidArgument, "the working directory's path is empty");
        }
        self.change(quota, |_, dir| *dir = Some(path))
    }

    /// A change that is refused leaves the command as it was.
    fn change(
        &mut self,
        quota: &Arc<Quota>,
        apply: impl FnOnce(&mut BTreeMap<String, String>, &mut Option<String>),
    ) -> Result<()> {
        let mut request = self.request()?.clone();
        if let Request::Run { env, dir, .. } | Request::Shell { env, dir, .. } = &mut request {
            apply(env, dir);
        }
        let charge = validate(&request, quota)?;
        self.0 = Ok((request, charge));
        Ok(())
    }
}

fn validate(request: &Request, quota: &Arc<Quota>) -> Result<Charge> {
    let Some(launch) = request.launch() else {
        fail!(InvalidArgument, "{request} starts no program")
    };
    let items = launch.args.len() + launch.env.len();
    let strings = || {
        let variables = launch.env.iter().flat_map(|(name, value)| [name, value]);
        launch
            .args
            .iter()
            .chain(variables)
            .map(String::as_str)
            .chain(launch.program)
            .chain(launch.dir)
    };
    let bytes: usize = strings().map(str::len).sum();
    if items > MAX_ITEMS || bytes > MAX_BYTES {
        fail!(
            LimitExceeded,
            "a command may have {MAX_ITEMS} arguments and variables, and 256 KiB of text"
        );
    }
    if strings().any(|string| string.contains('\0')) {
        fail!(InvalidArgument, "a command cannot contain NUL");
    }
    match quota.charge(bytes + items * ITEM_OVERHEAD) {
        Some(charge) => Ok(charge),
        None => fail!(LimitExceeded, "a worker's commands may hold 16 MiB in all: drop some"),
    }
}
