//! Files that the host writes for a jail to read, such as the certificates that it is to trust.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{Mode, OFlags, openat};

use super::landlock::{Area, Basis};
use super::scratch::Scratch;
use crate::base::fd;
use crate::policy::Access;

pub(crate) struct ProvidedFile {
    pub name: &'static str,
    pub contents: String,
    /// Each of these is set to the file's path.
    pub variables: &'static [&'static str],
    /// The system's file in whose place a view with a gateway shows it.
    pub replaces: Option<&'static str>,
}

/// Dropping it removes the files.
#[derive(Default)]
pub(crate) struct ProvidedFiles {
    /// One for each file, which lets the jail read it.
    pub areas: Vec<Area>,
    pub variables: Vec<(String, String)>,
    /// What each of the areas replaces.
    replaced: Vec<Option<&'static str>>,
    _folder: Option<Scratch>,
}

impl ProvidedFiles {
    pub fn write(scratch: &Scratch, files: Vec<ProvidedFile>) -> io::Result<Self> {
        if files.is_empty() {
            return Ok(Self::default());
        }
        let folder = scratch.subfolder()?;
        let replaced = files.iter().map(|file| file.replaces).collect();
        let (mut areas, mut variables) = (Vec::new(), Vec::new());
        for ProvidedFile { name, contents, variables: names, .. } in files {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(openat(&folder.folder, name, flags, Mode::RUSR)?);
            file.write_all(contents.as_bytes())?;
            let path = folder.location()?.join(name);
            variables.extend(names.iter().map(|&name| (name.into(), path.display().to_string())));
            let held = Some(fd::pin(&fd::proc_path(&file))?.into());
            areas.push(Area {
                access: Access::Read,
                basis: Basis::System,
                path,
                held,
                is_dir: false,
            });
        }
        Ok(Self { areas, variables, replaced, _folder: Some(folder) })
    }

    pub fn replacements(&self) -> impl Iterator<Item = (&Area, &Path)> {
        self.areas
            .iter()
            .zip(&self.replaced)
            .filter_map(|(area, it)| Some((area, Path::new((*it)?))))
    }
}
