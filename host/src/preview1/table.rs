//! A module's numbered descriptors.

use std::path::PathBuf;

use rustix::io::{Errno, Result};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream};

use super::listing::Cursor;
use crate::capability::files::Descriptor;
use crate::policy::{PathGrant, Policy};
use crate::stdio::Stdio;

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
    Input { stream: DynInputStream, is_terminal: bool },
    Output { stream: DynOutputStream, is_terminal: bool },
    Opened(Opened),
}

pub(super) struct Opened {
    pub descriptor: Descriptor,
    pub position: u64,
    pub preopen_name: Option<String>,
    pub listing: Option<Box<Cursor>>,
}

impl Opened {
    pub fn new(descriptor: Descriptor) -> Self {
        Self { descriptor, position: 0, preopen_name: None, listing: None }
    }
}

impl Table {
    /// `may_be_approved` gives a module with no grants somewhere to ask from.
    pub fn new(policy: &Policy, stdio: &Stdio, may_be_approved: bool) -> Self {
        let ((stream, is_terminal), outputs) = stdio.wasi_streams();
        let mut objects = vec![Object::Input { stream, is_terminal }];
        objects.extend(outputs.map(|(stream, is_terminal)| Object::Output { stream, is_terminal }));

        let preopen = |descriptor, name| {
            Object::Opened(Opened { preopen_name: Some(name), ..Opened::new(descriptor) })
        };
        // Go, Zig and AssemblyScript take the first preopen for their working directory. Go matches
        // names as text, so without the slash /job would also match /jobs.
        let has_host_names = policy.guest_paths().any(|grant| !grant.is_renamed);
        if let Some(cwd) = policy.cwd().to_str().filter(|&cwd| has_host_names && cwd != "/") {
            objects.push(preopen(Descriptor::working_directory(), format!("{cwd}/")));
        }
        // Some programs look for a folder by its name. Go would misread an absolute one that is not
        // new, and the root serves those anyway.
        let folders = policy.guest_paths().filter(|it| it.is_dir);
        let (new_names, others): (Vec<_>, Vec<_>) =
            folders.partition(|it| it.is_renamed && it.name.has_root());
        let name_of = |grant: &PathGrant| grant.name.components().collect::<PathBuf>();
        let has_root = may_be_approved || policy.guest_paths().next().is_some();
        let mut names = Vec::from_iter(new_names.into_iter().map(name_of));
        names.extend(has_root.then(|| PathBuf::from("/")).filter(|root| !names.contains(root)));
        names.extend(others.into_iter().map(name_of).filter(|name| !name.has_root()));
        objects.extend(
            names
                .iter()
                .filter_map(|name| Some(preopen(Descriptor::preopen(name), name.to_str()?.into()))),
        );
        let entries = objects.into_iter().map(|object| Some(Entry { object, flags: 0 }));
        Self { entries: entries.collect(), limit: policy.limits().handles as usize }
    }

    /// The lowest number that is not in use.
    pub fn vacancy(&self) -> Result<usize> {
        let lowest = self.entries.iter().position(Option::is_none).unwrap_or(self.entries.len());
        if lowest < self.limit { Ok(lowest) } else { Err(Errno::MFILE) }
    }

    /// `fd` is a vacancy, or in use.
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

    /// With their numbers.
    pub fn objects(&mut self) -> impl Iterator<Item = (u32, &mut Object)> {
        (0..)
            .zip(&mut self.entries)
            .filter_map(|(fd, entry)| Some((fd, &mut entry.as_mut()?.object)))
    }
}
