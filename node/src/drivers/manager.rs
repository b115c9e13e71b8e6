//! One batch system as the node uses it: one loop that submits, and one that polls for all.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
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
    time::{timeout, timeout_at},
};

use super::{
    Driver, Followed, Traits,
    line::{Line, Next},
    submission::{Submission, Tag, Terms},
    watched::Watched,
};
use crate::{daemon::Node, files::places::Places, lock, site_dir::SiteDir};

const SUBMISSIONS_AT_ONCE: usize = 4;
/// While none of our jobs changes, capacity is asked for once in so many polls.
const QUIET_POLLS: u32 = 10;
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
    attempts: Mutex<Attempts>,
    line_changed: Notify,
    has_work: Notify,
}

/// Under one lock, so that a cancellation finds an attempt in one or the other.
struct Attempts {
    line: Line,
    watched: Watched,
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
        let line = Line::new(traits.max_array, traits.poll.unwrap_or_default());
        Ok(Self {
            policy,
            grace: traits.grace,
            traits,
            settings: settings.clone(),
            hidden,
            driver,
            attempts: Mutex::new(Attempts { line, watched: Watched::default() }),
            line_changed: Notify::new(),
            has_work: Notify::new(),
        })
    }

    /// Also tells the other attempts of its array that this one is coming.
    pub fn plan(&self, assignment: Assignment, site: SiteName, cache: PathBuf) -> Plan {
        lock(&self.attempts).line.expect(assignment.attempt, Instant::now());
        let expose = self.settings.share(&assignment.share.queue).expose.clone();
        let confinement = Confinement { expose, hide: self.hidden.clone() };
        let gpu_locks = self.traits.gpu_locks.clone();
        Plan { assignment, site, cache, confinement, gpu_locks, limits: LIMITS }
    }

    pub fn submit(self: &Arc<Self>, _node: &Arc<Node>, assignment: Assignment) {
        let spec = assignment.spec.peek().ok();
        let of_array = spec.as_ref().is_some_and(|spec| spec.indices().len() > 1);
        let terms = Terms::of(&assignment, spec.map(|spec| spec.owner));
        lock(&self.attempts).line.join(assignment.attempt, terms, of_array, Instant::now());
        self.line_changed.notify_one();
    }

    /// Follows an attempt from before a restart.
    pub fn adopt(&self, attempt: AttemptId) {
        lock(&self.attempts).watched.adopt(attempt);
        self.has_work.notify_one();
    }

    pub fn cancel(&self, attempt: AttemptId) {
        let Attempts { line, watched } = &mut *lock(&self.attempts);
        // One that was never handed over ends like any other: the next query lacks it.
        if line.leave(attempt) {
            watched.adopt(attempt);
            self.has_work.notify_one();
        }
        watched.cancel(attempt);
    }

    /// Starts the loops, and returns once the batch system has been looked at.
    pub async fn watch(self: Arc<Self>, node: Arc<Node>) {
        let (looked, first_look) = tokio::sync::oneshot::channel();
        tokio::spawn(self.clone().keep_submitting(node.clone()));
        tokio::spawn(async move {
            let capacity = self.look_at_capacity(&node, None).await;
            let _ = looked.send(());
            self.keep_polling(&node, capacity).await;
        });
        let _ = timeout(FIRST_LOOK_WITHIN, first_look).await;
    }

    async fn keep_submitting(self: Arc<Self>, node: Arc<Node>) {
        let turns = Arc::new(Semaphore::new(SUBMISSIONS_AT_ONCE));
        while let Ok(turn) = turns.clone().acquire_owned().await {
            let (tag, terms) = self.next_in_line(&node).await;
            let (manager, node) = (self.clone(), node.clone());
            tokio::spawn(async move {
                manager.hand_over(&node, tag, terms).await;
                drop(turn);
            });
        }
    }

    async fn next_in_line(&self, node: &Node) -> (Tag, Terms) {
        loop {
            let held = lock(&self.attempts).line.newly_held(Instant::now());
            for (attempt, reason) in held {
                let state = BatchState::Queued { reason: Some(reason) };
                node.engine.send(Event::Host(attempt, HostEvent::Observed(state))).await;
            }
            let until = {
                let Attempts { line, watched } = &mut *lock(&self.attempts);
                match line.next(Instant::now()) {
                    Next::Submit(tag, terms) => {
                        tag.attempts().for_each(|attempt| watched.submitting(attempt));
                        return (tag, terms);
                    }
                    Next::Wait(until) => until,
                }
            };
            woken_or_at(&self.line_changed, until).await;
        }
    }

    async fn hand_over(&self, node: &Node, tag: Tag, terms: Terms) {
        let directories = tag.attempts().map(|attempt| node.places.attempt(attempt)).collect();
        let submission = Submission { tag, terms, directories };
        let answer = self.driver.submit(&submission).await;
        match &answer {
            Ok(state) => {
                for attempt in tag.attempts() {
                    node.engine.send(Event::Host(attempt, HostEvent::Observed(state.clone()))).await;
                }
            }
            Err(error) if error.at_limit => tracing::debug!(%tag, "at a submit limit: {}", error.complaint),
            Err(error) => tracing::warn!(%tag, "the submission may have failed: {}", error.complaint),
        }
        let refusal =
            answer.as_ref().err().filter(|error| error.at_limit).map(|error| error.complaint.clone());
        let Attempts { line, watched } = &mut *lock(&self.attempts);
        line.answered(tag, &submission.terms, refusal, Instant::now());
        tag.attempts().for_each(|attempt| watched.submitted(attempt, &submission.terms, &answer));
        self.line_changed.notify_one();
        self.has_work.notify_one();
    }

    /// Every query is made from here, so none overlaps another and no client causes one.
    async fn keep_polling(&self, node: &Node, mut capacity: Capacity) {
        let next_look = || self.traits.poll.map(|poll| Instant::now() + poll * QUIET_POLLS);
        let has_work = || lock(&self.attempts).watched.due().next().is_some();
        let mut capacity_due = next_look();
        loop {
            if !has_work() {
                woken_or_at(&self.has_work, capacity_due).await;
            }
            let mut changed = false;
            if has_work() {
                self.driver.pause().await;
                changed = self.look_at_attempts(node).await;
            }
            if capacity_due.is_some_and(|due| changed || due <= Instant::now()) {
                capacity = self.look_at_capacity(node, Some(capacity)).await;
                capacity_due = next_look();
            }
        }
    }

    async fn look_at_capacity(&self, node: &Node, last: Option<Capacity>) -> Capacity {
        let manager = &self.policy.name;
        let capacity = match self.driver.inventory().await {
            Ok(found) => found.capacity(manager.clone()),
            Err(error) => {
                let known = last.clone().unwrap_or_else(|| Capacity::unknown(manager.clone()));
                Capacity { health: Health::Stale(brief(format!("{error:#}"))), ..known }
            }
        };
        if last.is_none_or(|last| last.health != capacity.health) {
            match capacity.health.problem() {
                None => tracing::info!(%manager, "the batch system answers"),
                Some(reason) => tracing::warn!(%manager, "taking no jobs: {reason}"),
            }
        }
        node.engine.send(Event::Capacity(capacity.clone())).await;
        capacity
    }

    /// Returns whether anything has changed.
    async fn look_at_attempts(&self, node: &Node) -> bool {
        let follow =
            |(attempt, cancelled)| (attempt, Followed { directory: node.places.attempt(attempt), cancelled });
        let asked: BTreeMap<AttemptId, Followed> = lock(&self.attempts).watched.due().map(follow).collect();
        let states = self.driver.look(&asked).await.map_err(|error| format!("{error:#}"));
        let news = {
            let Attempts { line, watched } = &mut *lock(&self.attempts);
            let changes = watched.take_answer(asked.into_keys(), &states);
            changes.refused.into_iter().for_each(|(attempt, terms)| line.rejoin(attempt, terms));
            line.make_room(changes.ended, Instant::now());
            changes.news
        };
        self.line_changed.notify_one();
        let changed = !news.is_empty();
        for (attempt, event) in news {
            node.engine.send(Event::Host(attempt, event)).await;
        }
        changed
    }
}

async fn woken_or_at(notify: &Notify, deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => drop(timeout_at(deadline.into(), notify.notified()).await),
        None => notify.notified().await,
    }
}
