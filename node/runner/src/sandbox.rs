//! Starts the supervisor, in namespaces of its own unless the job is trusted.

use std::{
    fs,
    io::{self, PipeReader, Read, Write},
    net::UdpSocket,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::{
            fs::{chown, fchown},
            net::UnixStream,
        },
    },
    path::PathBuf,
};

use anyhow::{Context, anyhow, bail};
use gridmoot_protocol::{codec, outcome::brief};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, OFlag, fcntl},
    sched::{CloneFlags, clone},
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
        signal::{SigHandler, Signal, kill, signal},
        stat::{Mode, umask},
        wait::waitpid,
    },
    unistd::{Gid, Pid, Uid, getegid, geteuid, gethostname, setgroups, setresgid, setresuid, setsid},
};

use crate::{
    AttemptDirectory, Confinement, filter,
    mounts::{self, View},
    supervisor::{News, Order, Supervisor},
};

/// The account that confined jobs run as when the node is root.
const NOBODY: u32 = 65534;
/// Stops a fork bomb, and lies far above what real jobs use.
const PROCESSES_MAX: u64 = 16_384;
const STACK_BYTES: usize = 1 << 20;

pub(crate) struct Setup<'a> {
    pub directory: &'a AttemptDirectory,
    /// `None` for a trusted job.
    pub confinement: Option<&'a Confinement>,
    pub devices: &'a [PathBuf],
    pub memory: u64,
}

/// The runner's end of a live supervisor.
pub(crate) struct Sandbox {
    pid: Pid,
    confined: bool,
    pub channel: UnixStream,
    /// The account that the job's files must belong to, if not the runner's own.
    pub owner: Option<u32>,
    /// The job's directories and its machine, by the names under which it reaches them.
    pub work: String,
    pub scratch: String,
    pub host: String,
}

impl Sandbox {
    /// Fails closed: there is a supervisor only if every part of the confinement is in place.
    /// The process must have one thread.
    pub fn start(setup: &Setup) -> anyhow::Result<(Self, [PipeReader; 2])> {
        let confined = setup.confinement.is_some();
        let owner = (confined && geteuid().is_root()).then_some(NOBODY);
        for directory in [setup.directory.work(), setup.directory.scratch()] {
            fs::create_dir(&directory)
                .and_then(|()| chown(&directory, owner, owner))
                .with_context(|| format!("cannot prepare {}", directory.display()))?;
        }
        let (channel, inner_channel) = UnixStream::pair()?;
        let ((stdout, stdout_writer), (stderr, stderr_writer)) = (io::pipe()?, io::pipe()?);
        for pipe in [&stdout, &stderr] {
            fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            // Opening /dev/stdout checks the pipe's owner.
            fchown(pipe, owner, owner)?;
        }
        let supervisor = Supervisor {
            channel: inner_channel,
            logs: [stdout_writer, stderr_writer],
            work: if confined { mounts::WORK.into() } else { setup.directory.work() },
            memory: setup.memory,
            confined,
        };
        let runner_end = channel.as_raw_fd();
        let inner = Box::new(|| {
            // SAFETY: this copy of the descriptor is never used or dropped in the child. While it
            // is open, the supervisor would not see the runner die.
            unsafe { libc::close(runner_end) };
            supervise(&supervisor, setup, owner)
        });
        let flags = if confined { namespaces() } else { CloneFlags::empty() };
        // SAFETY: with one thread and no shared memory this is a fork onto a stack that is large enough.
        let pid = unsafe { clone(inner, &mut vec![0; STACK_BYTES], flags, Some(libc::SIGCHLD)) }
            .map_err(explain_refusal)?;
        let work = supervisor.work.display().to_string();
        drop(supervisor);

        let (scratch, host) = match confined {
            true => (mounts::SCRATCH.to_owned(), "localhost".to_owned()),
            false => (
                setup.directory.scratch().display().to_string(),
                gethostname()?.to_string_lossy().into_owned(),
            ),
        };
        let sandbox = Self { pid, confined, channel, owner, work, scratch, host };
        if confined {
            map_account(pid, owner).context("cannot map an account into the sandbox")?;
        }
        (&sandbox.channel).write_all(&[0])?;
        match sandbox.news()? {
            News::Ready => Ok((sandbox, [stdout, stderr])),
            News::Unable(reason) => bail!(reason),
            News::Done { .. } => bail!("the supervisor spoke out of turn"),
        }
    }

    pub fn order(&self, order: &Order) -> io::Result<()> {
        (&self.channel).write_all(&codec::frame(order))
    }

    pub fn news(&self) -> io::Result<News> {
        codec::read_frame(&mut &self.channel)
    }

    /// Returns once the supervisor is dead, and with it the sandbox's processes.
    pub fn end(&mut self) {
        if self.channel.shutdown(std::net::Shutdown::Both).is_err() || self.pid.as_raw() == 0 {
            return;
        }
        // A trusted job has no namespace to die with, so its supervisor is left to clear up.
        if self.confined {
            let _ = kill(self.pid, Signal::SIGKILL);
        }
        let _ = waitpid(std::mem::replace(&mut self.pid, Pid::from_raw(0)), None);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
    }
}

fn namespaces() -> CloneFlags {
    CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
}

fn explain_refusal(error: Errno) -> anyhow::Error {
    match error {
        Errno::EPERM | Errno::ENOSPC | Errno::EINVAL | Errno::EUSERS => anyhow!(
            "this machine does not let the node's account create namespaces ({error}); \
             see the sysctls user.max_user_namespaces and user.max_net_namespaces"
        ),
        error => anyhow!("cannot start the supervisor: {error}"),
    }
}

/// One account exists in the sandbox, and it is never root.
fn map_account(pid: Pid, owner: Option<u32>) -> io::Result<()> {
    let (uid, gid) = owner.map_or((geteuid().as_raw(), getegid().as_raw()), |id| (id, id));
    if owner.is_none() {
        fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
    }
    fs::write(format!("/proc/{pid}/uid_map"), format!("{uid} {uid} 1"))?;
    fs::write(format!("/proc/{pid}/gid_map"), format!("{gid} {gid} 1"))
}

/// The whole life of the inner process.
fn supervise(supervisor: &Supervisor, setup: &Setup, owner: Option<u32>) -> isize {
    let mapped = (&supervisor.channel).read_exact(&mut [0]);
    let outcome = match mapped.map_err(Into::into).and_then(|()| prepare(setup, owner)) {
        Ok(()) => supervisor.serve(),
        Err(error) => supervisor.tell(&News::Unable(brief(format!("{error:#}")))),
    };
    outcome.inspect_err(|error| eprintln!("the supervisor failed: {error}")).is_err().into()
}

fn prepare(setup: &Setup, owner: Option<u32>) -> anyhow::Result<()> {
    // A session of its own keeps the job from a terminal and from the runner's process group.
    setsid()?;
    prctl::set_child_subreaper(true)?;
    shed_inheritance()?;
    // When the machine runs out of memory, the kernel should pick the job and not the node.
    fs::write("/proc/self/oom_score_adj", "500").context("cannot raise the OOM score")?;
    let Some(confinement) = setup.confinement else { return Ok(()) };

    // Opened first, because only the runner's own account can reach the spool.
    let view = View::open(setup.directory, confinement, setup.devices)?;
    if let Some(id) = owner {
        let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
        setgroups(&[])
            .and_then(|()| setresgid(gid, gid, gid))
            .and_then(|()| setresuid(uid, uid, uid))
            .context("cannot give up root")?;
    }
    view.enter(setup.memory)?;
    raise_loopback().context("cannot bring up the sandbox's loopback interface")?;
    let processes = getrlimit(Resource::RLIMIT_NPROC)?.1.min(PROCESSES_MAX);
    setrlimit(Resource::RLIMIT_NPROC, processes, processes)?;
    // The job has the supervisor's account, and must not trace it or read its descriptors.
    prctl::set_dumpable(false)?;
    filter::apply().context("cannot install the system call filter")
}

/// Drops what the node or the batch system passed down: descriptors, ignored signals and umask.
fn shed_inheritance() -> anyhow::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Ok(fd @ 3..) = entry?.file_name().to_string_lossy().parse() {
            // SAFETY: the descriptor is listed as open, and this process has one thread.
            fcntl(unsafe { BorrowedFd::borrow_raw(fd) }, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
    }
    for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGCHLD] {
        // SAFETY: the default disposition runs no handler.
        unsafe { signal(ignored, SigHandler::SigDfl) }?;
    }
    umask(Mode::from_bits_truncate(0o022));
    Ok(setrlimit(Resource::RLIMIT_CORE, 0, getrlimit(Resource::RLIMIT_CORE)?.1)?)
}

/// Lets a job's processes talk to each other. There is no other interface.
fn raise_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeroes is a valid `ifreq`, and the kernel only reads it.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    Ok(Errno::result(status).map(drop)?)
}
