//! The outer process: it runs an attempt's elements one after another, each at most once.

use std::{
    io,
    os::fd::AsFd,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, ensure};
use gridmoot_protocol::{
    outcome::{ElementResult, Ending, Kill, LogStream, Usage, brief},
    resources::{GPUS, MEMORY},
    spec::Spec,
};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, poll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};

use crate::{
    AttemptDirectory, Confinement, Plan,
    bundle::Bundle,
    directory::Claimant,
    disk::Scales,
    gpus::Gpus,
    journal::{Entry, Journal},
    launch::{Launch, Place},
    logs::Log,
    sandbox::{Sandbox, Setup},
    supervisor::{News, Order},
    wipe,
    workspace::{self, Workspace},
};

/// How often the runner looks for an order to stop.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const BEAT_EVERY: Duration = Duration::from_secs(1);
/// How long a job has between SIGTERM and SIGKILL.
const TERMINATE_GRACE: Duration = Duration::from_secs(3);

/// Runs the attempt in a directory that the node has prepared, unless another has claimed it.
pub fn run(directory: &AttemptDirectory) -> anyhow::Result<()> {
    // Grid Engine gives notice of a suspension with SIGUSR1, and of a kill with SIGUSR2.
    SigSet::from(Signal::SIGUSR1).thread_block()?;
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGUSR2]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let claimed = directory
        .claim(0, Claimant::Runner)
        .with_context(|| format!("cannot claim {}", directory.0.display()))?;
    if !claimed {
        return Ok(());
    }
    // Read only after the claim: see `AttemptDirectory::remove`.
    let plan = directory.read_plan();
    let mut journal = Journal::create(&directory.journal())?;
    let mut bundle = Bundle::new(directory.bundle());
    let fault = match plan.context("cannot read the plan").and_then(|plan| Ok((plan.spec()?, plan))) {
        Ok((spec, plan)) => match Lane::open(directory, &plan, &spec, signals) {
            Ok(mut lane) => lane.run_elements(&mut journal, &mut bundle)?,
            Err(error) => Some(error),
        },
        Err(error) => Some(error),
    };
    bundle.finish()?;
    journal.append(&Entry::Closed { fault: fault.map(|error| brief(format!("{error:#}"))) })?;
    Ok(journal.sync()?)
}

/// Shows that this machine and account can make a sandbox, by running a command in one.
pub fn probe(directory: &AttemptDirectory, confinement: &Confinement) -> anyhow::Result<()> {
    let (sandbox, _logs) =
        Sandbox::start(&Setup { directory, confinement: Some(confinement), devices: &[], memory: 0 })?;
    let command = ["/bin/sh", "-c", ":"].map(str::to_owned).into();
    sandbox.order(&Order::Run(vec![Launch { command, ..Launch::default() }]))?;
    let news = sandbox.news()?;
    ensure!(
        matches!(news, News::Done { ending: Ending::Exited(0), .. }),
        "a shell does not run in it: {news:?}"
    );
    Ok(())
}

struct Lane<'a> {
    directory: &'a AttemptDirectory,
    plan: &'a Plan,
    spec: &'a Spec,
    signals: SignalFd,
    gpus: Gpus,
    sandbox: Sandbox,
    workspace: Workspace<'a>,
    logs: [Log; 2],
    buffer: Vec<u8>,
    /// Set once the runner has been signalled or has lost its supervisor.
    ending: bool,
}

impl<'a> Lane<'a> {
    fn open(
        directory: &'a AttemptDirectory,
        plan: &'a Plan,
        spec: &'a Spec,
        signals: SignalFd,
    ) -> anyhow::Result<Self> {
        if let Some(lost) = &plan.software.lost {
            anyhow::bail!("it no longer has {lost}");
        }
        let grant = &plan.assignment.grant;
        if let Some(tenancy) = plan.assignment.tenancy {
            wipe::files_from_before(tenancy, &directory.0)
                .context("cannot clear the pool account's old files")?;
        }
        let gpus = Gpus::take(grant.get(GPUS), &plan.gpu_locks)?;
        let confinement = plan.assignment.confined.then_some(&plan.confinement);
        let setup = Setup { directory, confinement, devices: &gpus.devices, memory: grant.get(MEMORY) };
        let (sandbox, pipes) = Sandbox::start(&setup).context("the sandbox could not be made")?;
        Ok(Self {
            directory,
            plan,
            spec,
            signals,
            gpus,
            sandbox,
            workspace: Workspace::new(directory.work(), plan, spec)?,
            logs: pipes.map(|pipe| Log::new(pipe, plan.limits.log_bytes)),
            buffer: vec![0; 64 << 10],
            ending: false,
        })
    }

    /// Returns the fault that stopped it between elements, if one did. An error means that an
    /// element started and is not on record, so the journal must stay open.
    fn run_elements(
        &mut self,
        journal: &mut Journal,
        bundle: &mut Bundle,
    ) -> anyhow::Result<Option<anyhow::Error>> {
        // From the first start, or large inputs would use up the time in which elements share them.
        let mut opened = None;
        for (position, index) in self.plan.assignment.indices.iter().enumerate() {
            if opened.is_some_and(|at: Instant| at.elapsed() >= self.plan.assignment.pack_for) {
                break;
            }
            match self.prepare(position, index) {
                Ok(true) => {}
                Ok(false) => break,
                Err(fault) => return Ok(Some(fault)),
            }
            opened.get_or_insert_with(Instant::now);
            let mut result = self.execute(index, journal)?;
            journal.append(&Entry::Ran(result.clone()))?;
            bundle.pack(self.directory, self.workspace.outputs(), &mut result);
            journal.append(&Entry::Packed(result, bundle.blob()))?;
        }
        Ok(None)
    }

    /// Makes a fresh directory, and says whether the element may start.
    fn prepare(&mut self, position: usize, index: u32) -> anyhow::Result<bool> {
        if self.must_stop()? {
            return Ok(false);
        }
        if position > 0 {
            self.workspace
                .clear()
                .and_then(|()| workspace::empty(&self.directory.scratch()))
                .context("cannot clear the job's directory")?;
        }
        self.workspace.lay_out(index, self.sandbox.owner)?;
        Ok(!self.must_stop()? && (position == 0 || self.directory.claim(position, Claimant::Runner)?))
    }

    fn must_stop(&mut self) -> io::Result<bool> {
        self.ending |= self.signals.read_signal()?.is_some();
        Ok(self.ending || self.directory.is_stopped())
    }

    fn execute(&mut self, index: u32, journal: &Journal) -> anyhow::Result<ElementResult> {
        for (log, stream) in self.logs.iter_mut().zip(LogStream::BOTH) {
            log.begin(self.directory.log(index, stream));
        }
        let (started, clock) = (SystemTime::now(), Instant::now());
        let (ending, cpu) = self.watch(index, journal).unwrap_or_else(|error| {
            self.ending = true;
            self.sandbox.end();
            (Ending::Lost(brief(format!("its supervisor at the host died: {error}"))), Duration::ZERO)
        });
        let mut result = ElementResult::bare(index, ending);
        result.usage = Usage { started: started.into(), wall: clock.elapsed(), cpu };
        for log in &mut self.logs {
            match log.end(&mut self.buffer)? {
                Some(loss) if result.ending.is_success() => result.ending = Ending::Incomplete(brief(loss)),
                loss => result.remark = result.remark.or(loss.map(brief)),
            }
        }
        Ok(result)
    }

    /// Starts an element and keeps its logs until it is dead.
    fn watch(&mut self, index: u32, journal: &Journal) -> io::Result<(Ending, Duration)> {
        self.sandbox.order(&Order::Run(self.steps(index)))?;
        let clock = Instant::now();
        let (mut next_look, mut next_beat) = (LOOK_EVERY, BEAT_EVERY);
        let mut scales = Scales::new(self.directory, self.plan.limits);
        // Why the element is being stopped, and since when.
        let mut stopping: Option<(Ending, Duration)> = None;
        loop {
            let [stdout, stderr] = &self.logs;
            let sources =
                [stdout.as_fd(), stderr.as_fd(), self.signals.as_fd(), self.sandbox.channel.as_fd()];
            let mut watched = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut watched, next_look.saturating_sub(clock.elapsed()).as_millis() as u16 + 1) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
            let [stdout, stderr, signalled, news] = watched.map(|fd| fd.any() == Some(true));
            for (log, _) in self.logs.iter_mut().zip([stdout, stderr]).filter(|(_, ready)| *ready) {
                log.pump(&mut self.buffer)?;
            }
            self.ending |= signalled && self.signals.read_signal()?.is_some();
            let elapsed = clock.elapsed();
            if news && let News::Done { ending, cpu } = self.sandbox.news()? {
                // A job that catches SIGTERM and exits 0 has still been stopped.
                let stopped =
                    stopping.map(|(why, _)| why).or(self.ending.then_some(Ending::Killed(Kill::Removed)));
                return Ok((stopped.unwrap_or(ending), cpu));
            }
            if elapsed < next_look && !signalled {
                continue;
            }
            next_look = elapsed + LOOK_EVERY;
            if elapsed >= next_beat {
                next_beat = elapsed + BEAT_EVERY;
                // A missed beat matters only if the batch system has lost the job as well.
                let _ = journal.beat();
            }
            match &stopping {
                Some((_, since)) if elapsed - *since >= TERMINATE_GRACE => {
                    self.sandbox.order(&Order::Kill)?
                }
                Some(_) => {}
                None => {
                    let why = self.reason_to_stop(index, elapsed).or_else(|| scales.overdraft(elapsed));
                    stopping = why.map(|why| (why, elapsed));
                    stopping.iter().try_for_each(|_| self.sandbox.order(&Order::Terminate))?;
                }
            }
        }
    }

    fn reason_to_stop(&self, index: u32, elapsed: Duration) -> Option<Ending> {
        if self.directory.is_cancelled(index) {
            return Some(Ending::Cancelled);
        }
        let limit = self.plan.assignment.time_seconds.filter(|seconds| elapsed.as_secs() >= *seconds);
        limit
            .map(|seconds| Ending::TimeLimit { seconds })
            .or(self.ending.then_some(Ending::Killed(Kill::Removed)))
    }

    fn steps(&self, index: u32) -> Vec<Launch> {
        let place = Place {
            plan: self.plan,
            spec: self.spec,
            index,
            host: &self.sandbox.host,
            work: &self.sandbox.work,
            scratch: &self.sandbox.scratch,
            gpu_variables: &self.gpus.variables,
        };
        self.spec.part().steps.iter().map(|step| place.launch(step)).collect()
    }
}
