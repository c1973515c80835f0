//! Resolves names and makes the connections that the gate allows.
