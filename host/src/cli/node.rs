//! `--node`: this process's place in a cluster job.

use anyhow::Result;
use lockgate::{ErrorKind, MpiJob, Node, Policy};

use crate::notices::{self, Notices};

#[derive(Clone, Copy)]
pub enum NodeFlag {
    At(Node),
    Mpi,
}

impl NodeFlag {
    pub fn parse(text: &str) -> Result<Self, lockgate::Error> {
        match text {
            "mpi" => Ok(Self::Mpi),
            "auto" => Node::from_env().map(Self::At),
            _ => text.parse().map(Self::At),
        }
    }
}

pub struct Place {
    pub node: Node,
    job: Option<MpiJob>,
}

impl Place {
    pub fn take(flag: Option<NodeFlag>, workers: u32, notices: &Notices) -> Result<Self> {
        let (node, job) = match flag {
            Some(NodeFlag::At(node)) => (node, None),
            Some(NodeFlag::Mpi) => MpiJob::join(workers).map(|job| (job.place(), Some(job)))?,
            None => (lone_node(notices), None),
        };
        if node.count() > 1 {
            notices::name_node(node.index());
        }
        Ok(Self { node, job })
    }

    /// The node for a run under `policy`.
    pub fn node_for(&self, policy: &Policy) -> Result<Node> {
        Ok(self.job.as_ref().map_or(Ok(self.node), |job| job.node_for(policy))?)
    }

    /// On MPI, a failure ends every node here, so all output must have been written.
    pub fn leave(self, code: u8) {
        if let Some(job) = self.job {
            job.finish(code);
        }
    }
}

fn lone_node(notices: &Notices) -> Node {
    let copies = match Node::from_env() {
        Ok(launched) if launched.count() > 1 => launched.count().to_string(),
        Err(error) if error.kind() == ErrorKind::InvalidArgument => "what may be several".into(),
        _ => return Node::default(),
    };
    notices.say(format_args!(
        "warning: a launcher started {copies} copies, and with no --node each does the whole job: add --node auto or --node mpi, or --node 0/1 if you mean it"
    ));
    Node::default()
}
