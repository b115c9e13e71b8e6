//! The inner process: it starts an element's steps, watches their memory and kills what is left.

use std::{
    io::{self, ErrorKind, PipeWriter, Write},
    os::{
        fd::AsFd,
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    time::{Duration, Instant},
};

use gridmoot_protocol::{
    codec::{self, KIB, MIB},
    enveloped,
    outcome::{Ending, brief},
};
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, poll},
    sys::{
        resource::{UsageWho, getrusage},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        stat::{Mode, umask},
        time::TimeValLike,
    },
};
use serde::{Deserialize, Serialize};

use crate::{ipc, launch::Launch, processes, streams::Echoes};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Run(Vec<Launch>),
    Terminate,
    Kill,
}

enveloped!(Order, SandboxOrder, version 1, max 2 * MIB);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum News {
    Ready,
    Unable(String),
    /// Every process of the element is dead.
    Done {
        ending: Ending,
        cpu: Duration,
    },
}

enveloped!(News, SandboxNews, version 1, max 4 * KIB);

pub(crate) struct Supervisor {
    pub channel: UnixStream,
    pub logs: [PipeWriter; 2],
    pub work: PathBuf,
    /// Zero means no limit.
    pub memory: u64,
    pub confined: bool,
}

impl Supervisor {
    pub fn tell(&self, news: &News) -> io::Result<()> {
        (&self.channel).write_all(&codec::frame(news))
    }

    /// Serves until the runner hangs up or dies. The job does not outlive either.
    pub fn serve(&self) -> io::Result<()> {
        let outcome = self.take_orders();
        processes::kill_all()?;
        outcome.or_else(|error| if error.kind() == ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) })
    }

    fn take_orders(&self) -> io::Result<()> {
        let deaths =
            SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        self.tell(&News::Ready)?;
        loop {
            // An order to stop can cross the news that the element has ended.
            let Order::Run(steps) = codec::read_frame(&mut &self.channel)? else { continue };
            let cpu_before = cpu_used()?;
            let mut ending = Ending::Exited(0);
            for step in &steps {
                let (pid, mut echoes) = match self.spawn(step)? {
                    Ok(started) => started,
                    Err(reason) => {
                        ending = Ending::NotStarted(brief(reason));
                        break;
                    }
                };
                let stopped;
                (ending, stopped) = self.watch(pid, step, &mut echoes, &deaths)?;
                processes::kill_all()?;
                while echoes.copy() {}
                if stopped || !ending.is_success() {
                    break;
                }
            }
            self.tell(&News::Done { ending, cpu: cpu_used()?.saturating_sub(cpu_before) })?;
            if self.confined {
                ipc::clear()?;
            }
        }
    }

    /// Returns how the step ended, and whether the runner asked for that.
    fn watch(
        &self,
        pid: u32,
        step: &Launch,
        echoes: &mut Echoes,
        deaths: &SignalFd,
    ) -> io::Result<(Ending, bool)> {
        let mut warning = step.warning;
        let started = Instant::now();
        let mut next_weighing = Duration::from_millis(20);
        let mut stopped = false;
        loop {
            if let Some(ending) = reap(pid) {
                return Ok((ending, stopped));
            }
            if started.elapsed() >= next_weighing {
                echoes.copy();
                if let Some((signal, _)) = warning.take_if(|(_, due)| started.elapsed() >= *due) {
                    processes::warn(pid, signal)?;
                }
                let in_ipc = if self.confined { ipc::bytes()? } else { 0 };
                if self.memory > 0 && processes::exceed(self.memory, in_ipc)? {
                    return Ok((Ending::OutOfMemory { limit: self.memory }, stopped));
                }
                // Often at first, when a job takes its memory, and seldom once it has settled.
                let elapsed = started.elapsed();
                next_weighing =
                    elapsed + (elapsed / 20).clamp(Duration::from_millis(20), Duration::from_millis(250));
            }
            let mut watched =
                [self.channel.as_fd(), deaths.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            poll(&mut watched, next_weighing.saturating_sub(started.elapsed()).as_millis() as u16 + 1)?;
            while deaths.read_signal()?.is_some() {}
            if watched[0].any() == Some(true) {
                stopped = true;
                processes::signal_all(match codec::read_frame(&mut &self.channel)? {
                    Order::Terminate => Signal::SIGTERM,
                    Order::Kill | Order::Run(_) => Signal::SIGKILL,
                })?;
            }
        }
    }

    fn spawn(&self, step: &Launch) -> io::Result<Result<(u32, Echoes<'_>), String>> {
        let Launch { command: words, env, .. } = step;
        // An earlier element may have changed the flags of the pipes that they all share.
        self.logs.iter().try_for_each(|pipe| fcntl(pipe, FcntlArg::F_SETFL(OFlag::empty())).map(drop))?;
        let mut work = self.work.as_path();
        if let Some((directory, mask)) = &step.place {
            work = directory.as_ref();
            if let Err(error) = std::env::set_current_dir(work) {
                return Ok(Err(format!("its directory {directory} cannot be entered: {error}")));
            }
            umask(Mode::from_bits_truncate(*mask));
        }
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_clear().envs(env).current_dir(work).process_group(0);
        let echoes = match Echoes::connect(&mut command, step, work, &self.logs) {
            Ok(echoes) => echoes,
            Err(error) => return Ok(Err(format!("{error:#}"))),
        };
        // A child inherits the signal mask.
        let blocked = SigSet::all().thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_UNBLOCK)?;
        let child = command.spawn();
        (blocked | Signal::SIGCHLD).thread_block()?;
        Ok(child.map(|child| (child.id(), echoes)).map_err(|error| explain(&words[0], work, &error)))
    }
}

/// Collects every child that has ended, and returns how `main` did if it is among them.
fn reap(main: u32) -> Option<Ending> {
    loop {
        let mut status = 0;
        // SAFETY: `status` outlives the call. nix's wrapper drops a death by a real-time signal.
        let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
        if pid <= 0 {
            return None;
        }
        if pid as u32 == main {
            let status = ExitStatus::from_raw(status);
            let signalled = || Ending::Signalled(status.signal().unwrap_or(0) as u8);
            return Some(status.code().map_or_else(signalled, |code| Ending::Exited(code as u8)));
        }
    }
}

fn cpu_used() -> io::Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64))
}

fn explain(program: &str, work: &Path, error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound if !work.join(program).exists() => {
            format!("{program} was not found at the host. A program of your own travels with --input")
        }
        ErrorKind::NotFound if !program.contains('/') => {
            format!("{program} is not on the PATH: write ./{program}")
        }
        ErrorKind::NotFound => format!(
            "the interpreter or loader that {program} names is not at the host, or its #! line has a Windows line end"
        ),
        ErrorKind::PermissionDenied => format!("{program} is not executable: run chmod +x on it"),
        _ if error.raw_os_error() == Some(libc::ENOEXEC) => {
            format!("{program} is not a program for the host's machine, or is a script with no #! line")
        }
        _ => format!("{program}: {error}"),
    }
}
