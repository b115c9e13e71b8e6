//! The processes below this one: how much memory they hold, and how to end them all.

use std::{collections::BTreeMap, fs, io, os::unix::fs::MetadataExt};

use nix::{
    errno::Errno,
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, waitpid},
    },
    unistd::{Pid, getpid},
};

struct Process {
    pid: Pid,
    /// In bytes. Pages of files are left out, because the kernel can drop them.
    private: u64,
    shared: u64,
}

/// The number after `name` in a `/proc` file of `Name: value` lines.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

fn read(pid: Pid, file: &str) -> Option<String> {
    // A process chooses its own name, which need not be UTF-8.
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}

/// The supervisor adopts orphans, so no process of the job leaves this tree.
fn descendants() -> io::Result<Vec<Process>> {
    let mut children: BTreeMap<Pid, Vec<Process>> = BTreeMap::new();
    for entry in fs::read_dir("/proc")? {
        let Ok(pid) = entry?.file_name().to_string_lossy().parse().map(Pid::from_raw) else { continue };
        let Some(status) = read(pid, "status") else { continue };
        let bytes = |name| field(&status, name).unwrap_or(0) * 1024;
        let parent = Pid::from_raw(field(&status, "PPid:").unwrap_or(0) as i32);
        let process =
            Process { pid, private: bytes("RssAnon:") + bytes("VmSwap:"), shared: bytes("RssShmem:") };
        children.entry(parent).or_default().push(process);
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    Ok(found)
}

/// Whether the job holds more than `limit` bytes, counting `in_ipc` for its shared memory objects.
pub(crate) fn exceed(limit: u64, in_ipc: u64) -> io::Result<bool> {
    let processes = descendants()?;
    let in_shm = in_ipc + in_memory_files(&processes);
    let over = |private: u64, shared: u64| private + shared.max(in_shm) > limit;
    if !over(processes.iter().map(|p| p.private).sum(), processes.iter().map(|p| p.shared).sum()) {
        return Ok(false);
    }
    // That sum counts a page once for each forked worker. Proportional shares are exact, but slow.
    let (mut private, mut shared) = (0, 0);
    for process in processes {
        let rollup = read(process.pid, "smaps_rollup").unwrap_or_default();
        let bytes = |name| field(&rollup, name).map(|kib| kib * 1024);
        private += bytes("Pss_Anon:")
            .map_or(process.private, |anonymous| anonymous + bytes("SwapPss:").unwrap_or(0));
        shared += bytes("Pss_Shmem:").unwrap_or(process.shared);
    }
    Ok(over(private, shared))
}

/// What `memfd_create` holds, which shows in no process's size until it is mapped.
fn in_memory_files(processes: &[Process]) -> u64 {
    let open = processes.iter().filter_map(|process| fs::read_dir(format!("/proc/{}/fd", process.pid)).ok());
    let paths = open.flatten().flatten().map(|descriptor| descriptor.path());
    let in_memory =
        paths.filter(|path| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:")));
    let files =
        in_memory.filter_map(|path| path.metadata().ok()).map(|file| (file.ino(), file.blocks() * 512));
    BTreeMap::from_iter(files).into_values().sum()
}

/// Tells the script, or else the tasks that its `srun` started, that the time limit is near.
pub(crate) fn warn(script: u32, signal: gridmoot_protocol::script::Signal) -> io::Result<()> {
    let is_task = |pid| {
        read(pid, "environ").is_some_and(|all| all.split('\0').any(|one| one.starts_with("SLURM_STEP_ID=")))
    };
    for Process { pid, .. } in descendants()? {
        if if signal.to_script { pid.as_raw() as u32 == script } else { is_task(pid) } {
            // SAFETY: it takes no pointer. nix has no name for a real-time signal.
            unsafe { libc::kill(pid.as_raw(), signal.number.into()) };
        }
    }
    Ok(())
}

pub(crate) fn signal_all(signal: Signal) -> io::Result<()> {
    // In a PID namespace one call reaches everything, and no fork can outrun it.
    let targets = if getpid().as_raw() == 1 {
        vec![Pid::from_raw(-1)]
    } else {
        descendants()?.iter().map(|p| p.pid).collect()
    };
    for target in targets {
        match kill(target, signal) {
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Returns only when no descendant is left.
pub(crate) fn kill_all() -> io::Result<()> {
    let mut flags = WaitPidFlag::WNOHANG;
    loop {
        match waitpid(None, Some(flags | WaitPidFlag::__WALL)) {
            Err(Errno::ECHILD) => return Ok(()),
            // nix has no name for a real-time signal, and reports a death by one as invalid.
            Ok(_) | Err(Errno::EINTR | Errno::EINVAL) => signal_all(Signal::SIGKILL)?,
            Err(error) => return Err(error.into()),
        }
        flags = WaitPidFlag::empty();
    }
}
