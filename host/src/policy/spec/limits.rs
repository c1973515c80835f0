//! The limits in force, and those that a policy file states.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::limit_table::{Count, Optional, Size, Time, UNLIMITED, Unit};
use super::origin::{PolicyError, Sources, Stated};

macro_rules! define_limits {
    ($(
        $(#[$doc:meta])*
        $field:ident: $type:ty = $default:expr, $unit:ty, $key:literal, $flag:literal, $help:literal;
    )*) => {
        /// How much a guest may use. Change them with
        /// [`PolicyBuilder::limits`](crate::policy::PolicyBuilder::limits).
        ///
        /// The `child_` limits are rlimits, so each process that a guest starts has its own. Where
        /// one is none, a child inherits the host's. The type's largest value means unlimited.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Limits {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        /// A policy file's `[limits]`.
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct LimitsSpec {
            $(#[serde(rename = $key)] $field: Option<Stated<toml::Value>>,)*
        }

        impl LimitsSpec {
            /// States each of `limits` that differs from its default, unless it is stated already.
            pub fn fill_from(&mut self, limits: &Limits) {
                let defaults = Limits::default();
                $(if limits.$field != defaults.$field {
                    self.$field.get_or_insert_with(|| write::<$unit>(&limits.$field).into());
                })*
            }

            pub(crate) fn apply(
                &self,
                limits: &mut Limits,
                sources: &Sources,
            ) -> Result<(), PolicyError> {
                $(if let Some(stated) = &self.$field {
                    limits.$field = parse::<$unit>(&stated.value)
                        .map_err(|cause| sources.origin(stated, $key, "").error(cause))?;
                })*
                Ok(())
            }
        }
    };
}
with_limit_table!(define_limits);

fn parse<U: Unit>(value: &toml::Value) -> Result<U::Value, &'static str> {
    match value {
        toml::Value::String(text) => U::parse(text),
        toml::Value::Integer(count) if U::NAME == "N" => U::parse(&count.to_string()),
        // A bare number has no unit. Nothing parses as empty text, so this gives the unit's advice.
        _ => U::parse(""),
    }
}

/// The value as people write it, unless that would round it.
fn write<U: Unit>(value: &U::Value) -> toml::Value {
    let Some((number, text)) = U::describe(value) else { return UNLIMITED.into() };
    match number.as_i64() {
        Some(count) if U::NAME == "N" => count.into(),
        _ if U::parse(&text).as_ref() == Ok(value) => text.into(),
        // Only the readable form of a size is rounded.
        _ => format!("{number}B").into(),
    }
}
