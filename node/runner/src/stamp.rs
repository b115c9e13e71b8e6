//! Tells, without reading an input, whether a job has touched it.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, Instant},
};

/// Some file systems keep times in whole seconds.
const TICK_WITHIN: Duration = Duration::from_millis(1100);
const TICK_LOOK_EVERY: Duration = Duration::from_millis(1);

#[derive(PartialEq)]
pub(crate) enum Stamp {
    /// Or a link. Any change to it moves its change time, which no job can set.
    File { inode: u64, size: u64, modified: (i64, i64), changed: (i64, i64) },
    /// Its times move with what is made in it, and that is looked at entry by entry.
    Directory { inode: u64, mode: u32, owner: (u32, u32), attribute_bytes: usize },
}

impl Stamp {
    pub fn of(path: &Path) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        if !found.is_dir() {
            return Ok(Self::of_file(&found));
        }
        Ok(Self::Directory {
            inode: found.ino(),
            mode: found.mode(),
            owner: (found.uid(), found.gid()),
            attribute_bytes: rustix::fs::llistxattr(path, &mut [0u8; 0]).unwrap_or(0),
        })
    }

    pub fn of_file(file: &Metadata) -> Self {
        let modified = (file.mtime(), file.mtime_nsec());
        Self::File { inode: file.ino(), size: file.len(), modified, changed: changed(file) }
    }
}

fn changed(file: &Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

/// On tmpfs, a write through a mapping moves no time.
pub(crate) fn shows_writes(directory: &Path) -> bool {
    nix::sys::statfs::statfs(directory)
        .is_ok_and(|disk| disk.filesystem_type() != nix::sys::statfs::TMPFS_MAGIC)
}

/// Waits for the file system's clock to move, and says whether it did. A change within the tick in
/// which a file was stamped would not show.
pub(crate) fn await_next_tick(directory: &Path) -> io::Result<bool> {
    let read_clock = || {
        fs::set_permissions(directory, directory.metadata()?.permissions())?;
        directory.metadata().map(|found| changed(&found))
    };
    let (first, began) = (read_clock()?, Instant::now());
    while read_clock()? <= first {
        if began.elapsed() > TICK_WITHIN {
            return Ok(false);
        }
        std::thread::sleep(TICK_LOOK_EVERY);
    }
    Ok(true)
}
