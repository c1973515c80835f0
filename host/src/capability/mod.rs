//! What guests can import. Each capability has a `State`, made from a [`Setup`](crate::bind::Setup),
//! and a `link` function. None uses another.

pub(crate) mod blob;
pub(crate) mod collective;
pub(crate) mod cpu_info;
pub(crate) mod files;
pub(crate) mod loader;
pub(crate) mod matrix;
pub(crate) mod net;
pub(crate) mod pipes;
pub(crate) mod sync;
pub(crate) mod team;
