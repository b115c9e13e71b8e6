//! The embedded manager, for the machine that the node runs on.
//!
//! It has no queue: the host accepts only what fits. A runner holds a lock on its log for as long
//! as it lives, so it is found again after a restart with no process id to go stale.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{File, TryLockError},
    io::{self, ErrorKind, Write},
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use futures::{FutureExt, future::BoxFuture};
use gridmoot_config::site;
use gridmoot_protocol::{
    codec,
    ids::{AttemptId, UserName},
    outcome::brief,
    resources::{CPUS, GPUS, MEMORY},
    share::{Health, Isolation},
    step::BatchState,
};
use gridmoot_runner::{AttemptDirectory, Confinement, Request};
use tokio::{
    process::{Child, Command},
    sync::Notify,
};

use super::{
    Driver, Followed, Sightings, SubmitError, Traits,
    inventory::{self, Inventory, Machine, Queue},
    submission::Submission,
};
use crate::{
    blocking,
    files::{durable, places::Places, spot},
    lock,
};

/// How often to look at runners that an earlier node started, whose end brings no signal.
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Local {
    inventory: Inventory,
    places: Places,
    gpu_locks: Vec<std::path::PathBuf>,
    /// The runners that this process started and has not seen end.
    children: Arc<Mutex<BTreeSet<AttemptId>>>,
    child_ended: Arc<Notify>,
}

pub fn machine_cpus() -> u64 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u64)
}

/// The rest is left to the system and the node.
fn most_of_the_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    (machine.totalram as u64 * u64::from(machine.mem_unit) / 5 * 4) >> 20 << 20
}

/// This very program, even if its file has since been replaced.
fn own_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gridmoot").env_clear().current_dir("/").stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// Makes a sandbox below `parent`, and says why if that cannot be done.
pub async fn probe_sandbox(parent: &Path, confinement: &Confinement) -> anyhow::Result<Result<(), String>> {
    let directory = tempfile::Builder::new().prefix("probe").tempdir_in(parent)?;
    let mut command = own_program();
    command.arg("probe-sandbox").arg(directory.path());
    command.args(confinement.expose.iter().flat_map(|path| ["--expose".as_ref(), path.as_os_str()]));
    command.args(confinement.hide.iter().flat_map(|path| ["--hide".as_ref(), path.as_os_str()]));
    let output = command.output().await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    Ok(if output.status.success() {
        Ok(())
    } else {
        Err(complaint.trim().trim_start_matches("gridmoot: ").to_owned())
    })
}

impl Local {
    pub async fn start(
        manager: &site::Manager,
        settings: &site::Local,
        places: &Places,
        hidden: &[std::path::PathBuf],
    ) -> anyhow::Result<Self> {
        let mut each = settings.resources.clone();
        each.quantities.set(CPUS, settings.slots.unwrap_or_else(machine_cpus));
        each.quantities.set(MEMORY, settings.memory.unwrap_or_else(most_of_the_memory));
        let locks = places.spool.join("gpus");
        let gpu_locks: Vec<_> =
            (0..each.quantities.get(GPUS)).map(|number| locks.join(number.to_string())).collect();
        if !gpu_locks.is_empty() {
            durable::create_private_dir(&locks)?;
        }
        let names = inventory::own_queue_names(manager);
        let machine = Machine { name: "local".to_owned(), has: each, idle: None, in_service: true };
        let mut queues = Vec::new();
        for name in &names {
            let share = manager.share(name);
            let confinement = Confinement { expose: share.expose.clone(), hide: hidden.to_vec() };
            let sandbox = match share.policy.isolation {
                Isolation::Sandbox => probe_sandbox(&places.attempts(), &confinement).await?,
                Isolation::Account | Isolation::Trusted(_) => Ok(()),
            };
            let health = sandbox.map_or_else(
                |reason| Health::Closed(brief(format!("it cannot confine them: {reason}"))),
                |()| Health::Open,
            );
            queues.push(Queue { health, ..Queue::open(name.clone(), vec![machine.clone()]) });
        }
        Ok(Self {
            inventory: Inventory { queues },
            places: places.clone(),
            gpu_locks,
            children: Arc::default(),
            child_ended: Arc::default(),
        })
    }
}

impl Driver for Local {
    fn traits(&self) -> Traits {
        Traits {
            pack_for: Duration::from_secs(1),
            grace: Duration::ZERO,
            poll: None,
            max_array: 1,
            spans_machines: false,
            gpu_locks: self.gpu_locks.clone(),
        }
    }

    fn inventory(&self) -> BoxFuture<'_, anyhow::Result<Inventory>> {
        async { Ok(self.inventory.clone()) }.boxed()
    }

    fn submit<'a>(
        &'a self,
        submission: &'a Submission,
    ) -> BoxFuture<'a, Result<(BatchState, String), SubmitError>> {
        let (attempt, directory) = (submission.tag.first, submission.directories[0].clone());
        let (own, account) = (self.places.attempt(attempt), submission.terms.account.clone());
        async move {
            let mut child = blocking(move || start_runner(&own, directory, account))
                .await
                .context("the runner cannot be started")?;
            let id = child.id().unwrap_or_default().to_string();
            lock(&self.children).insert(attempt);
            let (children, child_ended) = (self.children.clone(), self.child_ended.clone());
            tokio::spawn(async move {
                let _ = child.wait().await;
                lock(&children).remove(&attempt);
                child_ended.notify_one();
            });
            Ok((BatchState::Running, id))
        }
        .boxed()
    }

    /// An account's jobs here are processes, and wiping it kills them.
    fn purge<'a>(&'a self, _: &'a UserName) -> BoxFuture<'a, anyhow::Result<()>> {
        async { Ok(()) }.boxed()
    }

    /// There is no queue to leave, and a cancelled runner sees the order to stop by itself.
    fn look<'a>(&'a self, attempts: &'a BTreeMap<AttemptId, Followed>) -> BoxFuture<'a, Sightings> {
        async move {
            let children = lock(&self.children).clone();
            let sighting = |&attempt: &AttemptId| {
                let log = self.places.attempt(attempt).runner_log();
                let runs = if children.contains(&attempt) { Ok(true) } else { is_locked(&log) };
                let state = runs.map(|runs| runs.then_some(BatchState::Running)).transpose()?;
                Some((attempt, state.map_err(|error| error.to_string())))
            };
            attempts.keys().filter_map(sighting).collect()
        }
        .boxed()
    }

    fn pause(&self) -> BoxFuture<'_, ()> {
        tokio::time::timeout(LOOK_EVERY, self.child_ended.notified()).map(drop).boxed()
    }
}

/// The log that it locks is in the node's `own` directory, which differs from an account's.
fn start_runner(
    own: &AttemptDirectory,
    directory: AttemptDirectory,
    account: Option<UserName>,
) -> io::Result<Child> {
    let (mut command, mut request) = (own_program(), None);
    command.arg("runner").arg(&directory.0);
    if let Some(account) = account {
        durable::create_private_dir(&own.0)?;
        let (reader, writer) = io::pipe()?;
        (command, request) = (spot::helper(&account).into(), Some(writer));
        command.stdin(reader).stdout(Stdio::null());
    }
    let log = File::create(own.runner_log())?;
    log.lock()?;
    request
        .iter()
        .try_for_each(|mut input| input.write_all(&codec::frame(&Request::Run(directory.clone()))))?;
    // A group of its own keeps the node's Ctrl-C from the job.
    command.stderr(log).process_group(0).spawn()
}

fn is_locked(path: &Path) -> io::Result<bool> {
    match File::open(path).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error),
    }
}
