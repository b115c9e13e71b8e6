//! A site's batch system, spool and runners. They outlive its node, and the batch system is not to be trusted.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use gridmoot_protocol::{
    files::Blob,
    host::{Load, Outlook},
    ids::AttemptId,
    index_set::IndexSet,
    outcome::{ElementResult, Ending, Kill, Report, Span},
    resources::CPUS,
    step::{Assignment, BatchState, Event, HostEvent},
};

use crate::{World, world::trace};

#[derive(Default)]
pub(crate) struct Cluster {
    pub spool: BTreeMap<AttemptId, Directory>,
    /// What is waiting for a CPU, oldest first.
    pub queue: Vec<Arc<Assignment>>,
    /// How it ended the jobs that it killed.
    verdicts: BTreeMap<AttemptId, Kill>,
    /// CPUs that its other users hold.
    pub busy: u64,
    /// What the node is polling for: the last state that it was told, and the complaint of a submission.
    pub watched: BTreeMap<AttemptId, (Option<BatchState>, Option<String>)>,
}

/// As in `node/runner`: positions are claimed in order, each by the runner or by a withdrawal.
pub(crate) struct Directory {
    pub assignment: Arc<Assignment>,
    claimed_by_runner: usize,
    fenced: bool,
    cancel: Option<IndexSet>,
    results: Vec<ElementResult>,
    /// The element that runs now, and when the runner began.
    pub running: Option<(u32, Duration)>,
}

impl Cluster {
    pub fn running(&self) -> impl Iterator<Item = &Assignment> {
        self.spool
            .values()
            .filter(|directory| directory.running.is_some())
            .map(|directory| &*directory.assignment)
    }

    pub fn idle_cpus(&self, cpus: u64) -> u64 {
        cpus.saturating_sub(
            self.busy + self.running().map(|assignment| assignment.grant.get(CPUS)).sum::<u64>(),
        )
    }

    /// Other users' jobs always seem to have a minute left.
    pub fn outlook(&self, now: Duration) -> Outlook {
        let load = |assignment: &Assignment, used| Load {
            cpus: assignment.grant.get(CPUS),
            time: assignment.allocation_seconds.map(|limit| Duration::from_secs(limit).saturating_sub(used)),
        };
        let ours = self.spool.values().filter_map(|it| Some(load(&it.assignment, now - it.running?.1)));
        let others = (self.busy > 0).then_some(Load { cpus: self.busy, time: Some(Duration::from_secs(60)) });
        Outlook {
            running: ours.chain(others).collect(),
            queued: self.queue.iter().map(|queued| load(queued, Duration::ZERO)).collect(),
        }
    }

    pub fn has_results(&self, attempt: AttemptId) -> bool {
        self.spool.get(&attempt).is_some_and(|directory| !directory.results.is_empty())
    }

    fn state(&self, attempt: AttemptId) -> Option<BatchState> {
        if self.spool.get(&attempt).is_some_and(|directory| directory.running.is_some()) {
            Some(BatchState::Running)
        } else if self.queue.iter().any(|queued| queued.attempt == attempt) {
            Some(BatchState::Queued { reason: None })
        } else {
            self.verdicts.get(&attempt).map(|kill| BatchState::Killed(*kill))
        }
    }
}

impl World {
    fn cluster(&mut self, site: usize) -> &mut Cluster {
        &mut self.nodes[site].cluster
    }

    pub(crate) fn stage(&mut self, site: usize, assignment: Arc<Assignment>) {
        self.later(site, 0..=400, move |world| {
            let (attempt, node) = (assignment.attempt, &world.nodes[site]);
            // Cleaning ends a staging that is still under way.
            if !node.process.iter().flat_map(|process| process.site.host().attempts()).any(|hosted| {
                hosted.assignment.attempt == attempt
                    && hosted.phase != gridmoot_protocol::host::HostedPhase::Released
            }) {
                return;
            }
            let failed = node.disk_full || !world.can_talk(site, world.number_of(assignment.origin));
            let outcome = if failed {
                Err("the inputs could not be fetched".to_owned())
            } else {
                Ok(Default::default())
            };
            if !failed {
                let fresh = Directory {
                    assignment,
                    claimed_by_runner: 0,
                    fenced: false,
                    cancel: None,
                    results: Vec::new(),
                    running: None,
                };
                world.cluster(site).spool.entry(attempt).or_insert(fresh);
            }
            world.tell(site, Event::Host(attempt, HostEvent::Staged(outcome)));
        });
    }

    pub(crate) fn hand_over(&mut self, site: usize, assignment: Arc<Assignment>) {
        let (attempt, restores) = (assignment.attempt, self.nodes[site].restores);
        let timed_out = self.strikes(self.faults.batch, "submissions that timed out");
        // One that timed out may be taken long after the node has looked for it.
        if !timed_out || self.rng.bool() {
            self.after(if timed_out { 0..=8000 } else { 0..=0 }, move |world| {
                if world.nodes[site].restores == restores
                    || world.nodes[site].cluster.spool.contains_key(&attempt)
                {
                    world.cluster(site).queue.push(assignment);
                    world.schedule_batch(site);
                }
            });
        }
        self.later(site, 1..=50, move |world| {
            world.tell(site, Event::Host(attempt, HostEvent::Named(attempt.number.to_string())));
            world.watch(site, attempt, timed_out.then(|| "it timed out".to_owned()));
        });
    }

    pub(crate) fn watch(&mut self, site: usize, attempt: AttemptId, complaint: Option<String>) {
        self.cluster(site).watched.insert(attempt, (None, complaint));
        self.later(site, 0..=20, move |world| world.poll(site));
    }

    pub(crate) fn poll(&mut self, site: usize) {
        for (attempt, (told, complaint)) in std::mem::take(&mut self.cluster(site).watched) {
            if self.strikes(self.faults.batch / 4.0, "queries that failed") {
                self.cluster(site).watched.insert(attempt, (None, complaint));
                self.tell(site, Event::Host(attempt, HostEvent::Unobserved("it did not answer".to_owned())));
                continue;
            }
            let lies = [
                BatchState::Gone,
                BatchState::Running,
                BatchState::Queued { reason: None },
                BatchState::Killed(Kill::NodeFailure),
            ];
            let state = match self.strikes(self.faults.batch / 8.0, "lies of a batch system") {
                true => self.rng.choice(lies),
                false => self.cluster(site).state(attempt).or(complaint.map(BatchState::Declined)),
            };
            let state = state.unwrap_or(BatchState::Gone);
            if matches!(state, BatchState::Running | BatchState::Queued { .. }) {
                self.cluster(site).watched.insert(attempt, (Some(state.clone()), None));
            }
            if told.as_ref() != Some(&state) {
                self.tell(site, Event::Host(attempt, HostEvent::Observed(state)));
            }
        }
    }

    /// Starts what fits. The embedded manager has no queue, and starts all that it is given.
    pub(crate) fn schedule_batch(&mut self, site: usize) {
        let plan = self.nodes[site].plan;
        for assignment in std::mem::take(&mut self.cluster(site).queue) {
            if plan.queues && self.cluster(site).idle_cpus(plan.cpus) < assignment.grant.get(CPUS) {
                self.cluster(site).queue.push(assignment);
            } else if !self.strikes(self.faults.batch / 2.0, "jobs that a batch system forgot") {
                if self.strikes(self.faults.batch, "jobs that a batch system requeued") {
                    let again = assignment.clone();
                    self.after(0..=10_000, move |world| world.cluster(site).queue.push(again));
                }
                let began = self.time;
                self.run_next(site, assignment.attempt, 0, began);
            }
        }
    }

    /// A runner claims a position and starts its element, or else ends.
    fn run_next(&mut self, site: usize, attempt: AttemptId, position: usize, began: Duration) {
        let time = self.time;
        let Some(directory) = self.cluster(site).spool.get_mut(&attempt) else { return };
        let assignment = directory.assignment.clone();
        let wanted = directory.cancel.is_none() && (position == 0 || time - began < assignment.pack_for);
        let unclaimed = !directory.fenced && directory.claimed_by_runner == position;
        let Some(index) = assignment.indices.iter().nth(position).filter(|_| wanted && unclaimed) else {
            return;
        };
        directory.claimed_by_runner += 1;
        directory.running = Some((index, began));
        trace!(self, "{site} runs element {index} in {attempt}");
        self.started(site, &assignment, index);
        let millis = self.audit.jobs[&attempt.job].plan.each_takes.as_millis() as u64;
        self.after(millis..=millis + millis / 4, move |world| {
            if world.strikes(world.faults.batch / 2.0, "runners killed") {
                let verdict = world.rng.choice([
                    Some(Kill::NodeFailure),
                    Some(Kill::Preempted),
                    Some(Kill::OutOfMemory),
                    None,
                ]);
                world.cluster(site).verdicts.extend(verdict.flatten().map(|kill| (attempt, kill)));
                world.end_element(site, attempt, index, None);
            } else {
                let code = (world.rng.u8(..10) == 0 && world.faults.failing_jobs).into();
                world.end_element(site, attempt, index, Some(Ending::Exited(code)));
            }
        });
    }

    /// With no ending, the runner dies with it.
    fn end_element(&mut self, site: usize, attempt: AttemptId, index: u32, ending: Option<Ending>) {
        let (time, has_outputs) = (self.time, self.rng.bool());
        let Some(directory) = self.cluster(site).spool.get_mut(&attempt) else { return };
        let Some((_, began)) = directory.running.take_if(|(running, _)| *running == index) else { return };
        if let Some(ending) = ending {
            let mut result = ElementResult::bare(index, ending.clone());
            (result.outputs, result.usage.wall) = (
                Span { offset: 0, length: has_outputs.into() },
                (time - began) / directory.claimed_by_runner as u32,
            );
            directory.results.push(result);
            let position = directory.claimed_by_runner;
            self.audit.ended(attempt, index, ending.is_success());
            self.run_next(site, attempt, position, began);
        }
        self.schedule_batch(site);
        if !self.nodes[site].plan.queues {
            self.later(site, 0..=2, move |world| world.poll(site));
        }
    }

    pub(crate) fn stop(&mut self, site: usize, assignment: Arc<Assignment>, cancel: IndexSet) {
        self.later(site, 0..=30, move |world| {
            let attempt = assignment.attempt;
            if world.strikes(world.faults.batch, "orders to stop that failed") {
                return;
            }
            let Some(directory) = world.cluster(site).spool.get_mut(&attempt) else { return };
            directory.cancel.get_or_insert_default().add(&cancel);
            directory.fenced |= directory.claimed_by_runner == 0;
            if let Some((index, _)) = directory.running.filter(|(index, _)| cancel.contains(*index)) {
                world.after(0..=3000, move |world| {
                    world.end_element(site, attempt, index, Some(Ending::Cancelled))
                });
            }
            world.cluster(site).queue.retain(|queued| queued.attempt != attempt);
        });
    }

    /// Waits while the runner shows signs of life, whatever the batch system has said.
    pub(crate) fn seal(&mut self, site: usize, assignment: Arc<Assignment>) {
        self.later(site, 1..=250, move |world| {
            let report = match world.cluster(site).spool.get_mut(&assignment.attempt) {
                None => Report::lost(&assignment.indices, "its directory has gone"),
                Some(directory) => {
                    directory.fenced = true;
                    if directory.running.is_some() {
                        return world.seal(site, assignment);
                    }
                    let unfinished = assignment
                        .indices
                        .iter()
                        .take(directory.claimed_by_runner)
                        .skip(directory.results.len());
                    let mut results = directory.results.clone();
                    results.extend(Report::lost(&unfinished.collect(), "its runner died").results);
                    let bundle =
                        results.iter().any(|result| result.outputs.length > 0).then(|| Blob::of(b"."));
                    Report { results, bundle, fault: None }
                }
            };
            world.tell(site, Event::Host(assignment.attempt, HostEvent::Sealed(report)));
        });
    }

    pub(crate) fn clean(&mut self, site: usize, attempt: AttemptId) {
        self.later(site, 0..=50, move |world| {
            world.cluster(site).spool.remove(&attempt);
            world.cluster(site).verdicts.remove(&attempt);
            world.tell(site, Event::Host(attempt, HostEvent::Cleaned));
        });
    }
}
