//! Clears what a pool account's last user left behind.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};

use gridmoot_protocol::time::Timestamp;
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, User, geteuid},
};
use walkdir::WalkDir;

use crate::workspace::{empty, remove_tree};

const OPEN_TO_ALL: [&str; 5] = ["/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "/run/lock"];
/// A compute node's clock may be behind the node's by this much.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// On the node's machine, before the account gets its next user.
pub(crate) fn account(area: &Path, strays: &[PathBuf]) -> io::Result<()> {
    let user = User::from_uid(geteuid())?.ok_or(io::ErrorKind::NotFound)?;
    // A home could hand a key or a start-up file on to the next user. It also marks a person's account.
    if user.dir.metadata().is_ok_and(|home| home.uid() == user.uid.as_raw()) {
        return Err(io::Error::other(format!(
            "the pool account {} has a home, {}: give it none (usermod --home /nonexistent)",
            user.name,
            user.dir.display()
        )));
    }
    // Each finds nothing, as a rule.
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    for [program, option] in [["crontab", "-r"], ["ipcrm", "--all"]] {
        let _ = Command::new(program).arg(option).stdout(Stdio::null()).stderr(Stdio::null()).status();
    }
    strays.iter().filter(|path| *path != area).try_for_each(|path| remove_tree(path))?;
    empty(area)?;
    remove_own_files(|_| true, area)
}

/// On a compute node, where the present user's other jobs may be running.
pub(crate) fn files_from_before(tenancy: Timestamp, area: &Path) -> io::Result<()> {
    remove_own_files(|changed| Timestamp::from(changed) + CLOCK_SKEW < tenancy, area)
}

fn remove_own_files(is_stale: impl Fn(SystemTime) -> bool, area: &Path) -> io::Result<()> {
    let me = geteuid().as_raw();
    let entries = OPEN_TO_ALL.iter().flat_map(|root| WalkDir::new(root).min_depth(1).max_depth(1)).flatten();
    for path in entries.map(walkdir::DirEntry::into_path).filter(|path| !area.starts_with(path)) {
        let Ok(file) = path.symlink_metadata() else { continue };
        let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(file.ctime().max(0) as u64);
        if file.uid() == me && is_stale(changed) {
            remove_tree(&path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
        }
    }
    Ok(())
}
