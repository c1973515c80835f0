//! How a message names a setting.

/// The command's users know settings as flags. An embedder's users have no flags, so they get keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Wording {
    #[default]
    Keys,
    Flags,
}

impl Wording {
    /// The limit with this key under `[limits]`.
    pub fn limit(self, key: &str) -> String {
        match (self, key) {
            (Self::Keys, _) => format!("the `{key}` limit"),
            (Self::Flags, "timeout") => "--timeout".into(),
            (Self::Flags, _) => format!("--max-{key}"),
        }
    }

    /// A setting whose flag and key have the same name.
    pub fn setting(self, key: &str) -> String {
        match self {
            Self::Keys => format!("`{key}`"),
            Self::Flags => format!("--{key}"),
        }
    }
}
