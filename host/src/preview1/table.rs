//! A module's numbered descriptors.

use rustix::io::{Errno, Result};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream};

use super::listing::Cursor;
use crate::capability::files::Descriptor;
use crate::stdio::{Input, Stdio, WorkerOutput};

pub(super) struct Table {
    entries: Vec<Option<Entry>>,
    limit: usize,
}

pub(super) struct Entry {
    pub object: Object,
    /// Preview 1's `fdflags`.
    pub flags: u16,
}

pub(super) enum Object {
    Input { stream: DynInputStream, is_terminal: bool, source: Input },
    Output { stream: DynOutputStream, is_terminal: bool, target: WorkerOutput },
    Opened(Opened),
}

pub(super) struct Opened {
    pub descriptor: Descriptor,
    pub position: u64,
    pub preopen_name: Option<String>,
    pub listing: Option<Box<Cursor>>,
}

impl Object {
    /// Whether it is a stream whose other end has been closed.
    pub fn has_hung_up(&self) -> bool {
        match self {
            Self::Input { source, .. } => source.has_hung_up(),
            Self::Output { target, .. } => target.has_hung_up(),
            Self::Opened(_) => false,
        }
    }
}

impl Opened {
    pub fn new(descriptor: Descriptor) -> Self {
        Self { descriptor, position: 0, preopen_name: None, listing: None }
    }
}

impl Table {
    pub fn new(stdio: &Stdio, preopens: Vec<(String, Descriptor)>, limit: usize) -> Self {
        let ((stream, is_terminal), outputs) = stdio.wasi_streams();
        let mut objects = vec![Object::Input { stream, is_terminal, source: stdio.stdin.clone() }];
        for ((stream, is_terminal), target) in
            outputs.into_iter().zip([&stdio.stdout, &stdio.stderr])
        {
            objects.push(Object::Output { stream, is_terminal, target: target.clone() });
        }
        objects.extend(preopens.into_iter().map(|(name, descriptor)| {
            Object::Opened(Opened { preopen_name: Some(name), ..Opened::new(descriptor) })
        }));
        let entries = objects.into_iter().map(|object| Some(Entry { object, flags: 0 }));
        Self { entries: entries.collect(), limit }
    }

    /// The lowest number that is not in use.
    pub fn vacancy(&self) -> Result<usize> {
        let lowest = self.entries.iter().position(Option::is_none).unwrap_or(self.entries.len());
        if lowest < self.limit { Ok(lowest) } else { Err(Errno::MFILE) }
    }

    /// `fd` must be in use, or have come from [`vacancy`](Self::vacancy).
    pub fn put(&mut self, fd: usize, entry: Entry) {
        if fd == self.entries.len() {
            self.entries.push(None);
        }
        self.entries[fd] = Some(entry);
    }

    pub fn remove(&mut self, fd: u32) -> Result<Entry> {
        self.entries.get_mut(fd as usize).and_then(Option::take).ok_or(Errno::BADF)
    }

    pub fn entry(&mut self, fd: u32) -> Result<&mut Entry> {
        self.entries.get_mut(fd as usize).and_then(Option::as_mut).ok_or(Errno::BADF)
    }

    /// `if_stream` is the error for a standard stream.
    pub fn opened(&mut self, fd: u32, if_stream: Errno) -> Result<&mut Opened> {
        match &mut self.entry(fd)?.object {
            Object::Opened(opened) => Ok(opened),
            _ => Err(if_stream),
        }
    }

    pub fn descriptor(&mut self, fd: u32, if_stream: Errno) -> Result<Descriptor> {
        Ok(self.opened(fd, if_stream)?.descriptor.clone())
    }

    /// All that is open, each with its number.
    pub fn objects(&mut self) -> impl Iterator<Item = (u32, &mut Object)> {
        (0..)
            .zip(&mut self.entries)
            .filter_map(|(fd, entry)| Some((fd, &mut entry.as_mut()?.object)))
    }
}
