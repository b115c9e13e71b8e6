//! What all the batch systems that are driven through commands have in common.

mod cached;
mod census;
mod launcher;
mod listing;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::{FutureExt, future::BoxFuture};
use gridmoot_config::site;
use gridmoot_protocol::{
    ids::{AttemptId, UserName},
    step::BatchState,
};
use gridmoot_runner::Errand;

use self::listing::Reader;
pub use self::{
    cached::Cached,
    census::Census,
    launcher::Launcher,
    listing::{Listed, positions},
};
use super::{
    Driver, Followed, Sightings, SubmitError, Traits,
    command::{Call, Commands, Failure},
    inventory::Inventory,
    submission::Submission,
};
use crate::{files::places::Places, lock};

const PACK_FOR: Duration = Duration::from_secs(20);
/// Grid Engine writes its accounting every 15 s unless it is told otherwise.
const CAUSE_WITHIN: Duration = Duration::from_secs(20);
const PURGE_WITHIN: Duration = Duration::from_secs(180);
/// Keeps a command line far below the kernel's limit.
pub const IDS_IN_A_COMMAND: usize = 2000;

/// One kind of batch system: its commands, and what they print.
pub trait Scheduler: Send + Sync + 'static {
    const SPANS_MACHINES: bool;

    /// The queues that the commands' account may use.
    fn inventory(
        &self,
        commands: &Commands,
        manager: &site::Manager,
    ) -> impl Future<Output = anyhow::Result<Inventory>> + Send;

    fn request(&self, commands: &Commands, order: Order)
    -> impl Future<Output = anyhow::Result<Call>> + Send;

    /// The batch system's id, from what the request printed.
    fn accepted(&self, printed: &str) -> Option<String>;

    fn is_at_limit(failure: &Failure) -> bool;

    /// The jobs of the commands' account that have a tag. It may leave out those not `followed`.
    fn list(
        &self,
        commands: &Commands,
        followed: &[AttemptId],
    ) -> impl Future<Output = anyhow::Result<Vec<Listed>>> + Send;

    /// How these ended, where the listing does not tell. One that is left out is not on record yet.
    fn history(
        &self,
        _commands: &Commands,
        attempts: &[AttemptId],
    ) -> impl Future<Output = anyhow::Result<BTreeMap<AttemptId, BatchState>>> + Send {
        async { Ok(no_history(attempts)) }
    }

    /// The id of each job of the commands' account that waits or still has processes, tag or no tag.
    fn all_jobs(&self, commands: &Commands) -> impl Future<Output = Result<String, Failure>> + Send;

    /// As `cancel`, but with no time to tidy up.
    fn kill(&self, commands: &Commands, ids: &[String]) -> impl Future<Output = Result<(), Failure>> + Send {
        self.cancel(commands, ids)
    }

    /// The ids come from the listing just made, because Slurm reuses them after a crash.
    fn cancel(&self, commands: &Commands, ids: &[String])
    -> impl Future<Output = Result<(), Failure>> + Send;
}

/// All that a request is made from.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub submission: &'a Submission,
    pub share: &'a site::Share,
    pub launcher: &'a Launcher,
}

#[cfg(test)]
impl Order<'_> {
    /// What `render` makes of a submission in a share that charges the account `fed`.
    pub fn rendered<T>(submission: &Submission, render: impl FnOnce(Order) -> T) -> T {
        let share = site::Share { account: "fed".parse().ok(), ..site::Share::default() };
        render(Order { submission, share: &share, launcher: &Launcher { runner: "/spool/runner".into() } })
    }
}

pub fn no_history(attempts: &[AttemptId]) -> BTreeMap<AttemptId, BatchState> {
    attempts.iter().map(|attempt| (*attempt, BatchState::Gone)).collect()
}

struct Batch<S> {
    scheduler: S,
    manager: site::Manager,
    settings: site::Batch,
    commands: Commands,
    launcher: Launcher,
    reader: Mutex<Reader>,
    /// Since when the cause of each interrupted attempt has been looked for.
    unexplained: Mutex<BTreeMap<AttemptId, Instant>>,
}

pub(super) fn start(
    scheduler: impl Scheduler,
    manager: &site::Manager,
    settings: &site::Batch,
    places: &Places,
) -> anyhow::Result<Box<dyn Driver>> {
    Ok(Box::new(Batch {
        scheduler,
        manager: manager.clone(),
        settings: settings.clone(),
        commands: Commands::new(manager.kind(), settings)?,
        launcher: Launcher::install(&places.spool)?,
        reader: Mutex::default(),
        unexplained: Mutex::default(),
    }))
}

impl<S: Scheduler> Driver for Batch<S> {
    fn traits(&self) -> Traits {
        Traits {
            pack_for: PACK_FOR,
            grace: self.settings.grace,
            poll: Some(self.settings.poll),
            max_array: self.settings.max_array,
            spans_machines: S::SPANS_MACHINES,
            gpu_locks: Vec::new(),
        }
    }

    fn inventory(&self) -> BoxFuture<'_, anyhow::Result<Inventory>> {
        async {
            let found = self.scheduler.inventory(&self.commands, &self.manager).await?;
            anyhow::ensure!(
                !found.queues.is_empty(),
                "it has no queue that {} may use",
                self.commands.user()
            );
            Ok(found)
        }
        .boxed()
    }

    fn submit<'a>(
        &'a self,
        submission: &'a Submission,
    ) -> BoxFuture<'a, Result<(BatchState, String), SubmitError>> {
        async move {
            let share = self.manager.share(&submission.terms.queue);
            let order = Order { submission, share, launcher: &self.launcher };
            let call = self.scheduler.request(&self.commands, order).await?;
            let printed = self.commands.as_account(submission.terms.account.as_ref()).call(&call).await.map_err(|failure| SubmitError {
                complaint: failure.to_string(),
                at_limit: S::is_at_limit(&failure),
            })?;
            let id = self.scheduler.accepted(&printed);
            let id = id.with_context(|| format!("{} printed no job id: {printed:?}", call.program))?;
            tracing::info!(tag = %submission.tag, manager = %self.manager.name, batch_id = %id, "handed over");
            Ok((BatchState::Queued { reason: None }, id))
        }
        .boxed()
    }

    fn purge<'a>(&'a self, account: &'a UserName) -> BoxFuture<'a, anyhow::Result<()>> {
        async {
            let (commands, began) = (self.commands.as_account(Some(account)), Instant::now());
            // A dying job can still read the account's files, and submit another.
            loop {
                let listed = self.scheduler.all_jobs(&commands).await?;
                let ids = Vec::from_iter(listed.split_whitespace().map(str::to_owned));
                let Some(first) = ids.first() else { return Ok(()) };
                anyhow::ensure!(began.elapsed() < PURGE_WITHIN, "its batch job {first} does not end");
                for ids in ids.chunks(IDS_IN_A_COMMAND) {
                    // One may have ended meanwhile. The next listing tells.
                    let _ = self.scheduler.kill(&commands, ids).await;
                }
                tokio::time::sleep(self.settings.poll).await;
            }
        }
        .boxed()
    }

    fn look<'a>(&'a self, attempts: &'a BTreeMap<AttemptId, Followed>) -> BoxFuture<'a, Sightings> {
        async move {
            let (listing, mut sightings) = self.list(attempts).await;
            let seen = || attempts.iter().filter(|(attempt, _)| !sightings.contains_key(attempt));
            let cancelled = seen().map(|(attempt, followed)| (*attempt, followed.cancelled));
            let mut reading = lock(&self.reader).read(cancelled, listing.clone());
            let to_remove = BTreeSet::from_iter(reading.to_remove.iter().filter(|id| !id.is_empty()));
            let doomed = listing
                .iter()
                .filter(|job| to_remove.contains(&job.id))
                .map(|job| (job.attempt, job.id.clone()));
            for (account, ids) in by_account(attempts, doomed) {
                for ids in ids.chunks(IDS_IN_A_COMMAND) {
                    // Whatever is still listed at the next query is tried again.
                    if let Err(error) = self.scheduler.cancel(&self.commands.as_account(account), ids).await {
                        tracing::warn!(manager = %self.manager.name, "cannot cancel: {error}");
                    }
                }
            }
            let gone = seen().filter(|(attempt, _)| !reading.states.contains_key(attempt));
            let causes = self.causes(attempts, gone.collect()).await;
            reading.states.extend(causes);
            sightings.extend(reading.states.into_iter().map(|(attempt, state)| (attempt, Ok(state))));
            sightings
        }
        .boxed()
    }

    fn pause(&self) -> BoxFuture<'_, ()> {
        tokio::time::sleep(self.settings.poll).boxed()
    }
}

fn by_account<T>(
    attempts: &BTreeMap<AttemptId, Followed>,
    items: impl Iterator<Item = (AttemptId, T)>,
) -> BTreeMap<Option<&UserName>, Vec<T>> {
    let mut groups: BTreeMap<_, Vec<T>> = BTreeMap::new();
    items.for_each(|(attempt, item)| {
        groups.entry(attempts[&attempt].spot.account.as_ref()).or_default().push(item)
    });
    groups
}

impl<S: Scheduler> Batch<S> {
    /// One query for each account in use. A user's jobs can name themselves as they please, and
    /// can hinder their own account's commands, so each account speaks only for its own attempts.
    async fn list(&self, attempts: &BTreeMap<AttemptId, Followed>) -> (Vec<Listed>, Sightings) {
        let (followed, mut listing) = (Vec::from_iter(attempts.keys().copied()), Vec::new());
        let groups = by_account(attempts, followed.iter().map(|attempt| (*attempt, *attempt)));
        let mut failures = Sightings::new();
        for (account, theirs) in groups {
            match self.scheduler.list(&self.commands.as_account(account), &followed).await {
                Ok(listed) => listing
                    .extend(listed.into_iter().filter(|job| theirs.binary_search(&job.attempt).is_ok())),
                Err(error) => {
                    failures.extend(theirs.into_iter().map(|attempt| (attempt, Err(format!("{error:#}")))))
                }
            }
        }
        (listing, failures)
    }

    /// History is slow to read and late to be written, so it is asked only about a runner that was
    /// interrupted. That one counts as running until its cause is there, or is overdue.
    async fn causes(
        &self,
        attempts: &BTreeMap<AttemptId, Followed>,
        gone: Vec<(&AttemptId, &Followed)>,
    ) -> BTreeMap<AttemptId, BatchState> {
        let (mut interrupted, mut causes) = (Vec::new(), BTreeMap::new());
        for (attempt, followed) in gone.into_iter().filter(|(_, followed)| !followed.cancelled) {
            let asked = tokio::time::timeout(
                self.settings.command_timeout,
                followed.spot.holds(Errand::WasInterrupted),
            );
            interrupted.extend(matches!(asked.await, Ok(Ok(true))).then_some(*attempt));
        }
        for (account, theirs) in by_account(attempts, interrupted.iter().map(|attempt| (*attempt, *attempt)))
        {
            match self.scheduler.history(&self.commands.as_account(account), &theirs).await {
                Ok(found) => causes
                    .extend(found.into_iter().filter(|(attempt, _)| theirs.binary_search(attempt).is_ok())),
                Err(error) => {
                    tracing::warn!(manager = %self.manager.name, "cannot read how jobs ended: {error:#}")
                }
            }
        }
        let unexplained = &mut *lock(&self.unexplained);
        let before = std::mem::take(unexplained);
        for attempt in interrupted {
            let since = before.get(&attempt).copied().unwrap_or_else(Instant::now);
            if !causes.contains_key(&attempt) && since.elapsed() < CAUSE_WITHIN.min(self.settings.grace) {
                unexplained.insert(attempt, since);
                causes.insert(attempt, BatchState::Running);
            }
        }
        causes
    }
}
