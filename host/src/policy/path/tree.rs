//! Values that are filed by path, and found in a time that depends on the path and not on their number.

use std::collections::BTreeMap;
use std::path::Path;

use super::grant::bytes;

/// Paths are compared name by name, so slashes and `.` make no difference, at the start either.
#[derive(Clone, Debug)]
pub(crate) struct PathTree<T> {
    values: Vec<T>,
    children: BTreeMap<Box<[u8]>, PathTree<T>>,
}

impl<T> Default for PathTree<T> {
    fn default() -> Self {
        Self { values: Vec::new(), children: BTreeMap::new() }
    }
}

impl<T> PathTree<T> {
    pub fn insert(&mut self, path: &Path, value: T) {
        let node = names(bytes(path))
            .fold(self, |node, name| node.children.entry(name.into()).or_default());
        node.values.push(value);
    }

    /// The values at `path` and at each folder above it, from the top down. Each comes with the number
    /// of names in its own path.
    pub fn along<'a>(&'a self, path: &Path) -> impl Iterator<Item = (usize, &'a T)> {
        let nodes = self.nodes(path).enumerate();
        nodes.flat_map(|(depth, node)| node.values.iter().map(move |value| (depth, value)))
    }

    /// Whether there is a value at `path` or beneath it.
    pub fn has_within(&self, path: &Path) -> bool {
        let node = names(bytes(path)).try_fold(self, |node, name| node.children.get(name));
        node.is_some_and(|node| !node.values.is_empty() || !node.children.is_empty())
    }

    /// One of the values at `path` or beneath it.
    pub fn any_within(&self, path: &Path) -> Option<&T> {
        let top = names(bytes(path)).try_fold(self, |node, name| node.children.get(name));
        let mut downwards = std::iter::successors(top, |node| node.children.values().next());
        downwards.find_map(|node| node.values.first())
    }

    fn nodes<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a Self> {
        let mut names = names(bytes(path));
        std::iter::successors(Some(self), move |node| node.children.get(names.next()?))
    }
}

/// The parts of `path`, less any that are empty or `.`.
pub(super) fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

/// What follows the first `count` of the [`names`] in `path`.
pub(super) fn after_names(path: &[u8], count: usize) -> &[u8] {
    match names(path).take(count).last() {
        Some(last) => &path[last.as_ptr_range().end.addr() - path.as_ptr().addr()..],
        None => path,
    }
}
