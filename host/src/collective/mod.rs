//! What spans all the workers of all the nodes of a job: groups, job counters, and MPI beneath them.

mod group;
mod job;
mod job_counter;
#[cfg(test)]
mod model_tests;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(not(feature = "mpi"))]
mod no_mpi;
mod node;

pub use job::MpiJob;
pub use node::Node;

pub(crate) use group::*;
pub(crate) use job_counter::JobCounter;
