use std::env;
use std::str::FromStr;

use super::job::Link;
use crate::base::error::{Error, Result, fail};
use crate::base::text;
use crate::collective::Remote;

/// Each launcher's variables for a process's index and the count. The one that is usually innermost
/// comes first: torchrun and mpirun are often started inside a Slurm job.
const LAUNCHERS: [(&str, &str); 4] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    // Not `SLURM_NTASKS`: an sbatch script has that too, and runs only once.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

/// This process's place among those of a cluster job. The default is 0 of 1.
///
/// It parses from `I/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    index: u32,
    count: u32,
    /// True if an [`MpiJob`](super::MpiJob) made this value, so that collectives reach the other nodes.
    is_joined: bool,
}

impl Node {
    /// Node `index` of `count`, numbered from 0.
    pub fn new(index: u32, count: u32) -> Result<Self> {
        if index >= count {
            fail!(OutOfRange, "there is no node {index} of {count}: nodes are numbered from 0");
        }
        Ok(Self { index, count, is_joined: false })
    }

    /// Reads the variables that torchrun, Open MPI, MPICH or `srun` set.
    ///
    /// It fails if `RANK` may have been set for a whole container, and another launcher disagrees.
    pub fn from_env() -> Result<Self> {
        let mut stated = LAUNCHERS.into_iter().filter_map(|(index, count)| {
            let place = format!("{}/{}", env::var(index).ok()?, env::var(count).ok()?);
            let named = |it: Error| Error::new(it.kind(), format!("{index} and {count}: {it}"));
            Some((index, place.parse::<Self>().map_err(named)))
        });
        if let Some((variable, place)) = stated.next() {
            let place = place?;
            if let ("RANK", Some((other, Ok(rival)))) = (variable, stated.next())
                && !place.overrules(rival)
            {
                let (ours, theirs) = (place.to_words(), rival.to_words());
                fail!(
                    InvalidArgument,
                    "RANK says that this is {ours}, but {other} says {theirs}: unset the one that does not come from the innermost launcher"
                );
            }
            return Ok(place);
        }
        if env::var_os("SLURM_PROCID").is_some() {
            fail!(
                NotFound,
                "no launcher started this: a Slurm batch script runs only once, so start it with srun"
            );
        }
        let pairs = LAUNCHERS.map(|(index, count)| format!("{index} and {count}")).join(", or ");
        fail!(
            NotFound,
            "no launcher has set {pairs}: start under torchrun, mpirun or srun, or give I/N"
        )
    }

    /// Whether this place, from `RANK`, can be trusted over the one that another launcher states.
    /// Job controllers set `RANK` for a whole container, but only torchrun names its run too.
    fn overrules(self, rival: Self) -> bool {
        let is_inner_torchrun =
            env::var_os("TORCHELASTIC_RUN_ID").is_some() && self.count >= rival.count;
        rival == self || rival.count == 1 || is_inner_torchrun
    }

    fn to_words(self) -> String {
        format!("node {} of {}", self.index, self.count)
    }

    /// This node's number.
    pub fn index(self) -> u32 {
        self.index
    }

    /// How many nodes there are.
    pub fn count(self) -> u32 {
        self.count
    }

    pub(super) fn joined(self) -> Self {
        Self { is_joined: true, ..self }
    }

    /// The way to the other nodes, if there are any and MPI joins them.
    pub(crate) fn remote(self) -> Option<&'static dyn Remote> {
        Link::remote().filter(|_| self.is_joined)
    }
}

impl Default for Node {
    fn default() -> Self {
        Self { index: 0, count: 1, is_joined: false }
    }
}

impl FromStr for Node {
    type Err = Error;

    fn from_str(place: &str) -> Result<Self> {
        match place.split_once('/').map(|(index, count)| (index.parse(), count.parse())) {
            Some((Ok(index), Ok(count))) => Self::new(index, count),
            _ => fail!(InvalidArgument, "{} is not I/N, as in 0/4", text::word(place)),
        }
    }
}
