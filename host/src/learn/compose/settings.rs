//! Settings whose use cannot be seen, and those that only restrict. They are carried over as given.

use toml_edit::{Item, Table};

use super::Lesson;
use crate::learn::edit;
use crate::policy::{Access, PrivateView};

impl Lesson<'_> {
    pub(super) fn add_exclusions(&self, top: &mut Table) {
        for (key, denied) in [("deny-read", Access::Read), ("deny-write", Access::Write)] {
            let given = self.given.exclusions().iter();
            let given = given.filter(|it| it.is_required && it.denied == denied);
            edit::extend(top, key, given.map(|it| (self.speller.spell(&it.real).into(), None)));
        }
    }

    pub(super) fn add_settings(&self, top: &mut Table) {
        // A value from the environment may be a secret, so only its name is written.
        let is_passed_on =
            |name: &str, value: &str| std::env::var(name).is_ok_and(|it| it == value);
        for (name, value) in self.given.guest_env() {
            if is_passed_on(name, value) {
                edit::extend(top, "pass-env", [(name.as_str().into(), None)]);
            } else {
                edit::set(top, "env", toml::Table::new());
                if let Some(variables) = top.get_mut("env").and_then(Item::as_table_like_mut) {
                    edit::set(variables, name, value.as_str());
                }
            }
        }
        for (name, value) in self.given.child_env() {
            if let Some(variables) = top.get_mut("child-env").and_then(Item::as_table_like_mut) {
                if !is_passed_on(name, value) {
                    edit::set(variables, name, value.as_str());
                }
            } else if !edit::strings(top, "child-env").any(|it| it.split('=').next() == Some(name))
            {
                let entry = if is_passed_on(name, value) {
                    name.clone()
                } else {
                    format!("{name}={value}")
                };
                edit::extend(top, "child-env", [(entry.into(), None)]);
            }
        }
        match self.given.private_view() {
            PrivateView::Auto => {}
            PrivateView::Require => edit::set(top, "private-view", "require"),
            PrivateView::Off => edit::set(top, "private-view", "off"),
        }
        if !self.given.confines_children() {
            edit::set(top, "unconfined-children", true);
            let comment = "Children can reach all that you can. Nothing that they did was seen.";
            edit::explain(top, "unconfined-children", comment);
        }
    }

    pub(super) fn add_limits(&self, top: &mut Table) {
        for (key, value) in self.given.limits().changed() {
            if let Some(limits) =
                top.entry("limits").or_insert(toml_edit::table()).as_table_like_mut()
            {
                edit::set(limits, key, value);
            }
        }
    }
}
