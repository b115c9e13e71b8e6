//! Writes that survive a power cut.

use std::{
    fs::{DirBuilder, File, Permissions},
    io::{self, ErrorKind, Write},
    os::{
        fd::AsFd,
        unix::fs::{DirBuilderExt, PermissionsExt},
    },
    path::Path,
};

/// Past this many files, one sync of the file system is cheaper than one for each.
const SYNCED_SINGLY_MAX: usize = 32;

/// Replaces a small file, whole or not at all.
pub fn write(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let directory = parent(path);
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(contents)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(directory)?.sync_all()
}

/// Makes a directory and any missing parents, for their owner alone.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_private_dir(parent(path))?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => File::open(parent(path))?.sync_all(),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

/// Syncs a run of files on one file system, at a cost that does not grow with their number.
#[derive(Default)]
pub struct Syncer {
    files: usize,
}

impl Syncer {
    pub fn add(&mut self, file: impl AsFd) -> io::Result<()> {
        self.files += 1;
        if self.files <= SYNCED_SINGLY_MAX { Ok(rustix::fs::fsync(file)?) } else { Ok(()) }
    }

    /// Only now is every added file safe.
    pub fn finish(self, on_the_same_file_system: impl AsFd) -> io::Result<()> {
        if self.files > SYNCED_SINGLY_MAX { Ok(rustix::fs::syncfs(on_the_same_file_system)?) } else { Ok(()) }
    }
}
