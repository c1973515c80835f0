//! The parts of a policy that learning narrows, or carries over unchanged.

use std::sync::Arc;

use super::limit_table::{Count, Optional, Size, Time, Unit};
use super::uri::Location;
use super::{Limits, Policy, Request, Rule};

pub(crate) use super::descendant::{bare_name, find_as_child, relative, with_slash};
pub(crate) use super::pattern::Pattern;

impl Policy {
    /// The number in a request for `fd:///N`.
    pub(crate) fn descriptor_of(request: &Request) -> Option<u32> {
        let (Request::Read(uri) | Request::Write(uri) | Request::Map(uri)) = request else {
            return None;
        };
        let Ok(Location::Descriptor(number)) = Location::parse(uri) else { return None };
        Some(number)
    }

    pub(crate) fn run_rules(&self) -> &[Arc<Rule>] {
        &self.0.rules
    }

    pub(crate) fn shell_rule(&self) -> Option<&Arc<Rule>> {
        self.0.shell.as_ref()
    }
}

macro_rules! define_changed {
    ($(
        $(#[$doc:meta])*
        $field:ident: $type:ty = $default:expr, $unit:ty, $key:literal, $flag:literal, $help:literal;
    )*) => {
        impl Limits {
            /// Those that differ from their defaults, as a policy file states them.
            pub(crate) fn changed(&self) -> Vec<(&'static str, toml::Value)> {
                let default = Self::default();
                let all = [$(
                    (self.$field != default.$field)
                        .then(|| Some(($key, exact_value::<$unit>(&self.$field)?))),
                )*];
                all.into_iter().flatten().flatten().collect()
            }
        }
    };
}
with_limit_table!(define_changed);

fn exact_value<U: Unit>(value: &U::Value) -> Option<toml::Value> {
    let (number, text) = U::describe(value)?;
    Some(match number.as_i64() {
        Some(count) if U::NAME == "N" => count.into(),
        _ if U::parse(&text).as_ref() == Ok(value) => text.into(),
        // The readable form of this size is rounded.
        _ => format!("{number}B").into(),
    })
}
