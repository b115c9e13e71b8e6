//! One batch system as the node uses it: submissions, and a single loop that polls for them all.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use gridmoot_config::site;
use gridmoot_protocol::{
    host::{Capacity, ManagerPolicy},
    ids::{AttemptId, SiteName},
    outcome::brief,
    share::Health,
    step::{Assignment, BatchState, Event, HostEvent},
};
use gridmoot_runner::{Confinement, Limits, Plan};
use tokio::{
    sync::{Notify, Semaphore},
    time::timeout,
};

use super::{Driver, Traits};
use crate::{daemon::Node, files::places::Places, lock, site_dir::SiteDir};

const SUBMISSIONS_AT_ONCE: usize = 4;
const IDLE_LOOK_EVERY: Duration = Duration::from_secs(10);
/// The node starts without a batch system that takes longer than this to answer.
const FIRST_LOOK_WITHIN: Duration = Duration::from_secs(3);
const LIMITS: Limits = Limits { log_bytes: 4 << 30, output_bytes: 1 << 40, disk_bytes: None, min_free: 0 };

pub struct Manager {
    pub policy: ManagerPolicy,
    pub grace: Duration,
    traits: Traits,
    settings: site::Manager,
    /// What no job may see.
    hidden: Vec<PathBuf>,
    driver: Box<dyn Driver>,
    watched: Mutex<Watched>,
    has_work: Notify,
    submissions: Semaphore,
}

#[derive(Default)]
struct Watched {
    /// Those whose submission has returned, so that a later query that lacks one means something.
    attempts: BTreeMap<AttemptId, Watch>,
    submitting: BTreeSet<AttemptId>,
    to_cancel: BTreeSet<AttemptId>,
}

#[derive(Default)]
struct Watch {
    told: Option<BatchState>,
    /// What the submission said when it failed, or seemed to.
    complaint: Option<String>,
}

impl Manager {
    pub async fn start(settings: &site::Manager, dir: &SiteDir, places: &Places) -> anyhow::Result<Self> {
        let hidden = vec![dir.0.clone(), places.spool.clone()];
        let driver = super::start(settings, places, &hidden).await?;
        let traits = driver.traits();
        let policy = ManagerPolicy {
            name: settings.name.clone(),
            kind: settings.kind().to_string(),
            pack_for: traits.pack_for,
            spans_machines: traits.spans_machines,
            shares: settings
                .shares
                .iter()
                .map(|(queue, share)| (queue.clone(), share.policy.clone()))
                .collect(),
            defaults: settings.defaults.policy.clone(),
        };
        let (watched, has_work, submissions) =
            (Mutex::default(), Notify::new(), Semaphore::new(SUBMISSIONS_AT_ONCE));
        Ok(Self {
            policy,
            grace: traits.grace,
            traits,
            settings: settings.clone(),
            hidden,
            driver,
            watched,
            has_work,
            submissions,
        })
    }

    pub fn plan(&self, assignment: Assignment, site: SiteName, cache: PathBuf) -> Plan {
        let expose = self.settings.share(&assignment.share.queue).expose.clone();
        let confinement = Confinement { expose, hide: self.hidden.clone() };
        let gpu_locks = self.traits.gpu_locks.clone();
        Plan { assignment, site, cache, confinement, gpu_locks, limits: LIMITS }
    }

    pub fn submit(self: &Arc<Self>, node: &Arc<Node>, assignment: Assignment) {
        let (manager, node, attempt) = (self.clone(), node.clone(), assignment.attempt);
        lock(&self.watched).submitting.insert(attempt);
        tokio::spawn(async move {
            let turn = manager.submissions.acquire().await;
            let submitted = manager.driver.submit(&assignment, &node.places.attempt(attempt)).await;
            drop(turn);
            let watch = match submitted {
                Ok(state) => {
                    node.engine.send(Event::Host(attempt, HostEvent::Observed(state.clone()))).await;
                    Watch { told: Some(state), complaint: None }
                }
                Err(error) => {
                    tracing::warn!(%attempt, "the submission may have failed: {error:#}");
                    Watch { told: None, complaint: Some(format!("{error:#}")) }
                }
            };
            let mut watched = lock(&manager.watched);
            watched.submitting.remove(&attempt);
            watched.attempts.insert(attempt, watch);
            manager.has_work.notify_one();
        });
    }

    /// Follows an attempt from before a restart.
    pub fn adopt(&self, attempt: AttemptId) {
        lock(&self.watched).attempts.entry(attempt).or_default();
        self.has_work.notify_one();
    }

    pub fn cancel(&self, attempt: AttemptId) {
        let mut watched = lock(&self.watched);
        if watched.attempts.contains_key(&attempt) || watched.submitting.contains(&attempt) {
            watched.to_cancel.insert(attempt);
        }
    }

    /// Starts the polling loop, and returns once the batch system has been looked at.
    pub async fn watch(self: Arc<Self>, node: Arc<Node>) {
        let (looked, first_look) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let mut capacity = None;
            self.look_at_capacity(&node, &mut capacity).await;
            let _ = looked.send(());
            loop {
                if lock(&self.watched).attempts.is_empty() {
                    let _ = timeout(IDLE_LOOK_EVERY, self.has_work.notified()).await;
                }
                if !lock(&self.watched).attempts.is_empty() {
                    self.driver.pause().await;
                    self.look_at_attempts(&node).await;
                }
                if self.traits.shared {
                    self.look_at_capacity(&node, &mut capacity).await;
                }
            }
        });
        let _ = timeout(FIRST_LOOK_WITHIN, first_look).await;
    }

    async fn look_at_capacity(&self, node: &Node, last: &mut Option<Capacity>) {
        let found = self.driver.inventory().await.map(|found| found.capacity(self.policy.name.clone()));
        let capacity = found.unwrap_or_else(|error| {
            let known = last.clone().unwrap_or_else(|| Capacity::unknown(self.policy.name.clone()));
            Capacity { health: Health::Stale(brief(format!("{error:#}"))), ..known }
        });
        if last.as_ref().is_none_or(|last| last.health != capacity.health) {
            let manager = &self.policy.name;
            match capacity.health.problem() {
                None => tracing::info!(%manager, "the batch system answers"),
                Some(reason) => tracing::warn!(%manager, "taking no jobs: {reason}"),
            }
        }
        *last = Some(capacity.clone());
        node.engine.send(Event::Capacity(capacity)).await;
    }

    async fn look_at_attempts(&self, node: &Node) {
        let (asked, cancelled): (Vec<AttemptId>, Vec<AttemptId>) = {
            let watched = &mut *lock(&self.watched);
            let due = watched.to_cancel.extract_if(.., |attempt| !watched.submitting.contains(attempt));
            (watched.attempts.keys().copied().collect(), due.collect())
        };
        // The origin repeats a cancellation until the attempt has ended.
        if !cancelled.is_empty()
            && let Err(error) = self.driver.cancel(&cancelled).await
        {
            tracing::warn!(manager = %self.policy.name, "cannot cancel: {error:#}");
        }
        let states = self.driver.states(&asked).await.map_err(|error| format!("{error:#}"));
        let news: Vec<Event> = {
            let attempts = &mut lock(&self.watched).attempts;
            asked
                .into_iter()
                .filter_map(|attempt| Some(Event::Host(attempt, news_of(attempt, attempts, &states)?)))
                .collect()
        };
        for event in news {
            node.engine.send(event).await;
        }
    }
}

/// What a query changed for one attempt. A failed query ends nothing.
fn news_of(
    attempt: AttemptId,
    watched: &mut BTreeMap<AttemptId, Watch>,
    states: &Result<BTreeMap<AttemptId, BatchState>, String>,
) -> Option<HostEvent> {
    let watch = watched.get_mut(&attempt)?;
    let state = match states {
        Err(reason) => {
            watch.told = None;
            return Some(HostEvent::Unobserved(reason.clone()));
        }
        Ok(states) => match (states.get(&attempt), watch.complaint.take()) {
            (Some(state), _) => state.clone(),
            (None, Some(complaint)) => BatchState::Declined(complaint),
            (None, None) => BatchState::Gone,
        },
    };
    if watch.told.replace(state.clone()).as_ref() == Some(&state) {
        return None;
    }
    if !matches!(state, BatchState::Queued { .. } | BatchState::Running) {
        watched.remove(&attempt);
    }
    Some(HostEvent::Observed(state))
}
