//! What the workers and nodes of one job share.

mod blobs;
mod collectives;
mod objects;
