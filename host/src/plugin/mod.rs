//! Long-lived components with a world of their own.
