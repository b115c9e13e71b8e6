//! Memory that a confined job holds outside its processes: `/dev/shm` and System V objects.

use std::{fs, io, path::Path, ptr};

use nix::sys::statvfs::statvfs;

use crate::{mounts::SHM, workspace};

pub(crate) fn bytes() -> io::Result<u64> {
    let usage = statvfs(SHM)?;
    let segments: u64 = column("shm", "rss").sum();
    Ok((usage.blocks() - usage.blocks_free()) * usage.fragment_size() + segments)
}

/// Leaves nothing for the next element to find.
pub(crate) fn clear() -> io::Result<()> {
    // SAFETY: removing an object reads and writes no memory of this process.
    unsafe {
        column("shm", "shmid").for_each(|id| _ = libc::shmctl(id as i32, libc::IPC_RMID, ptr::null_mut()));
        column("msg", "msqid").for_each(|id| _ = libc::msgctl(id as i32, libc::IPC_RMID, ptr::null_mut()));
        column("sem", "semid").for_each(|id| _ = libc::semctl(id as i32, 0, libc::IPC_RMID));
    }
    workspace::empty(Path::new(SHM))
}

/// A kernel with no System V IPC has no such tables.
fn column(table: &str, name: &str) -> impl Iterator<Item = u64> {
    let text = fs::read_to_string(format!("/proc/sysvipc/{table}")).unwrap_or_default();
    let mut rows = text.lines().map(str::split_whitespace);
    let position = rows.next().and_then(|mut header| header.position(|heading| heading == name));
    Vec::from_iter(rows.filter_map(|mut row| row.nth(position?)?.parse().ok())).into_iter()
}
