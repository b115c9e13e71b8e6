//! One batch system as the node uses it: one loop that submits, and one that polls for all.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use gridmoot_protocol::{
    host::Capacity,
    ids::{AttemptId, SiteName, UserName},
    origin::Tracked,
    outcome::brief,
    share::Health,
    site::QUIET_POLLS,
    step::{Assignment, BatchState, Event, HostEvent},
};
use gridmoot_runner::{Confinement, Limits, Plan};
use tokio::{
    sync::{Notify, Semaphore},
    time::{timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    Followed, Setup,
    line::{Line, Next},
    submission::{Submission, Tag, Terms},
    tracking::Tracker,
    watched::Watched,
};
use crate::{daemon::Node, lock};

const SUBMISSIONS_AT_ONCE: usize = 4;
/// The node starts without a batch system that takes longer than this to answer.
const FIRST_LOOK_WITHIN: Duration = Duration::from_secs(3);

pub struct Manager {
    /// A reload replaces it, and the attempts stay.
    setup: Mutex<Arc<Setup>>,
    attempts: Mutex<Attempts>,
    tracker: Tracker,
    line_changed: Notify,
    has_work: Notify,
    setup_changed: AtomicBool,
    retired: CancellationToken,
}

/// Under one lock, so that a cancellation finds an attempt in one or the other.
struct Attempts {
    line: Line,
    watched: Watched,
}

impl Manager {
    pub fn new(setup: Setup) -> Self {
        let line = Line::new(setup.traits.max_array, setup.traits.poll.unwrap_or_default());
        Self {
            setup: Mutex::new(setup.into()),
            attempts: Mutex::new(Attempts { line, watched: Watched::default() }),
            tracker: Tracker::default(),
            line_changed: Notify::new(),
            has_work: Notify::new(),
            setup_changed: AtomicBool::new(false),
            retired: CancellationToken::new(),
        }
    }

    fn setup(&self) -> Arc<Setup> {
        lock(&self.setup).clone()
    }

    pub fn change_setup(&self, setup: Setup) {
        lock(&self.attempts).line.configure(setup.traits.max_array, setup.traits.poll.unwrap_or_default());
        *lock(&self.setup) = setup.into();
        self.setup_changed.store(true, Ordering::Relaxed);
        self.has_work.notify_one();
    }

    /// Ends its loops. It has no attempts left.
    pub fn retire(&self) {
        self.retired.cancel();
    }

    /// How long a runner's files may lag behind the batch system's word that it has ended.
    pub fn grace(&self) -> Duration {
        self.setup().traits.grace
    }

    /// Also tells the other attempts of its array that this one is coming.
    pub fn plan(&self, assignment: Assignment, site: SiteName, cache: PathBuf, limits: Limits) -> Plan {
        lock(&self.attempts).line.expect(assignment.attempt, Instant::now());
        let setup = self.setup();
        let expose = setup.settings.share(&assignment.share.queue).expose.clone();
        let mut confinement = Confinement { expose, hide: setup.hidden.clone() };
        let spec = assignment.spec.peek().ok();
        let wanted = spec.as_ref().map(|spec| spec.needs().requirements).unwrap_or_default();
        // In place it may load modules that its text does not show, and a missing `module` stops no script.
        let place = spec.as_ref().and_then(|spec| spec.in_place());
        let lacks_modules = place.is_some_and(|place| !place.environment.contains_key("MODULESHOME"));
        let software = setup.stock(&assignment.share.queue).supply(&wanted, lacks_modules, &mut confinement);
        Plan {
            assignment,
            site,
            cache,
            confinement,
            software,
            gpu_locks: setup.traits.gpu_locks.clone(),
            limits,
        }
    }

    pub fn submit(&self, assignment: &Assignment) {
        let spec = assignment.spec.peek().ok();
        let of_array = spec.as_ref().is_some_and(|spec| spec.indices().len() > 1);
        let terms = Terms::of(assignment, spec.as_ref());
        lock(&self.attempts).line.join(assignment.attempt, terms, of_array, Instant::now());
        self.line_changed.notify_one();
    }

    /// Follows an attempt from before a restart.
    pub fn adopt(&self, assignment: &Assignment) {
        lock(&self.attempts).watched.adopt(assignment.attempt, assignment.account.clone());
        self.has_work.notify_one();
    }

    /// Follows the jobs that their owners have submitted themselves, until none is left.
    pub fn track(&self) {
        self.tracker.expect_jobs();
        self.has_work.notify_one();
    }

    /// Whether such a job, or an earlier one of its owner's, shows in the polls.
    pub async fn can_see(&self, job: Tracked) -> Result<bool, String> {
        let proof = self.tracker.inquire(job);
        self.has_work.notify_one();
        let proof = self.retired.run_until_cancelled(proof).await.and_then(Result::ok);
        proof.unwrap_or_else(|| Err("it has been removed".to_owned()))
    }

    /// Only where the account is in a pool: it may have no rights in another batch system.
    pub async fn purge(&self, account: &UserName) -> anyhow::Result<()> {
        let setup = self.setup();
        let pooled = setup.settings.all_shares().any(|share| share.policy.pool.contains(account));
        if pooled { setup.driver.purge(account).await } else { Ok(()) }
    }

    pub fn cancel(&self, attempt: AttemptId) {
        let Attempts { line, watched } = &mut *lock(&self.attempts);
        // One that was never handed over ends like any other: the next query lacks it.
        if line.leave(attempt) {
            watched.adopt(attempt, None);
            self.has_work.notify_one();
        }
        watched.cancel(attempt);
    }

    /// Starts the loops, and returns once the batch system has been looked at.
    pub async fn watch(self: Arc<Self>, node: Arc<Node>) {
        let (looked, first_look) = tokio::sync::oneshot::channel();
        let retired = self.retired.clone();
        tokio::spawn(retired.clone().run_until_cancelled_owned(self.clone().keep_submitting(node.clone())));
        tokio::spawn(retired.run_until_cancelled_owned(async move {
            let capacity = self.look_at_capacity(&node, None).await;
            let _ = looked.send(());
            self.keep_polling(&node, capacity).await;
        }));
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
        let directories = tag
            .attempts()
            .map(|attempt| node.places.spot(attempt, terms.account.as_ref()).directory)
            .collect();
        let submission = Submission { tag, terms, directories };
        let answer = self.setup().driver.submit(&submission).await;
        match &answer {
            Ok((state, id)) => {
                for (attempt, position) in tag.attempts().zip(1..) {
                    let name = if tag.is_array() { format!("{id}[{position}]") } else { id.clone() };
                    for event in [HostEvent::Named(name), HostEvent::Observed(state.clone())] {
                        node.engine.send(Event::Host(attempt, event)).await;
                    }
                }
            }
            Err(error) if error.at_limit => tracing::debug!(%tag, "at a submit limit: {}", error.complaint),
            Err(error) => tracing::warn!(%tag, "the submission may have failed: {}", error.complaint),
        }
        let answer = answer.map(|(state, _)| state);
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
        let next_look = || self.setup().traits.poll.map(|poll| Instant::now() + poll * QUIET_POLLS);
        let has_attempts = || lock(&self.attempts).watched.due().next().is_some();
        let has_work = || has_attempts() || self.tracker.has_work();
        let mut capacity_due = next_look();
        loop {
            if !has_work() {
                woken_or_at(&self.has_work, capacity_due).await;
            }
            let mut changed = false;
            if has_work() {
                self.setup().driver.pause().await;
                changed = has_attempts() && self.look_at_attempts(node).await;
                let setup = self.setup();
                if let Some(native) = setup.native.as_ref().filter(|_| self.tracker.has_work()) {
                    self.tracker.look(node, &setup.policy.name, native).await;
                }
            }
            if self.setup_changed.swap(false, Ordering::Relaxed)
                || capacity_due.is_some_and(|due| changed || due <= Instant::now())
            {
                capacity = self.look_at_capacity(node, Some(capacity)).await;
                capacity_due = next_look();
            }
        }
    }

    async fn look_at_capacity(&self, node: &Node, last: Option<Capacity>) -> Capacity {
        let manager = &self.setup().policy.name.clone();
        let capacity = match self.setup().driver.inventory().await {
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
        let follow = |(attempt, account, cancelled): (_, Option<&UserName>, _)| {
            (attempt, Followed { spot: node.places.spot(attempt, account), cancelled })
        };
        let asked: BTreeMap<AttemptId, Followed> = lock(&self.attempts).watched.due().map(follow).collect();
        let states = self.setup().driver.look(&asked).await;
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
