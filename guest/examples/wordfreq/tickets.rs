//! Hands out work by speed: whoever is free draws the next ticket.

use lockgate_guest::Result;
use lockgate_guest::collective::JobCounter;
use lockgate_guest::sync::Counter;

enum Source {
    Node(Counter),
    Job(JobCounter),
}

/// Every worker goes through the same tasks in the same order, and does those that it draws.
pub struct Tickets {
    source: Source,
    tasks_seen: i64,
    held: Option<i64>,
}

impl Tickets {
    /// Tickets for the workers of all nodes, or else of this one.
    pub fn open(spans_nodes: bool) -> Result<Self> {
        let source = if spans_nodes {
            Source::Job(JobCounter::open("tickets")?)
        } else {
            Source::Node(Counter::open("tickets")?)
        };
        Ok(Self { source, tasks_seen: 0, held: None })
    }

    pub fn next_is_mine(&mut self) -> Result<bool> {
        if self.held.is_none() {
            self.held = Some(match &self.source {
                Source::Node(counter) => counter.add(1),
                Source::Job(counter) => counter.add(1)?,
            });
        }
        self.tasks_seen += 1;
        Ok(self.held.take_if(|ticket| *ticket < self.tasks_seen).is_some())
    }
}
