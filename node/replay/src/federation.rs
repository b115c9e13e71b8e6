//! The clock, the network and the drivers around the nodes' state machines.
//!
//! Nothing is lost here, so the nodes get no ticks, whose work is to repeat messages. They review
//! what waits every few minutes instead.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use gridmoot_protocol::{
    ids::{AttemptId, JobId, SiteId},
    message::Message,
    origin::{BYTES_PER_SECOND_ASSUMED, MOVE_AFTER, Peer},
    outcome::{ElementResult, Ending, Report},
    placement::{FAN_OUT_DEFAULT, Placement, Strategy},
    site::QUIET_POLLS,
    step::{Assignment, BatchState, Effect, Event, HostEvent},
};

use crate::{
    Schedule, Workload,
    cluster::{Cluster, Submission},
    node::{Node, clock},
};

const REVIEW_EVERY: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Conditions {
    pub strategy: Strategy,
    pub fan_out: usize,
    /// The site that decides for all the others.
    pub broker: Option<usize>,
    /// Of a message, one way.
    pub delay: Duration,
    /// Between a driver's queries.
    pub poll: Duration,
    /// For a job's inputs to reach another site, before it is submitted there.
    pub staging: Duration,
}

impl Default for Conditions {
    fn default() -> Self {
        Self {
            strategy: Strategy::default(),
            fan_out: FAN_OUT_DEFAULT,
            broker: None,
            delay: Duration::from_millis(50),
            poll: Duration::from_secs(1),
            staging: Duration::ZERO,
        }
    }
}

pub fn replay(workload: &Workload, conditions: &Conditions) -> Schedule {
    let mut federation = Federation::found(workload, conditions);
    for (number, job) in workload.jobs.iter().enumerate() {
        federation.run_until(job.submit);
        federation.now = job.submit;
        federation.arrive(number);
    }
    federation.run_until(Duration::MAX);
    assert!(federation.sites.iter().all(|site| site.unstarted == 0), "a job was never started");
    federation.schedule
}

struct Federation<'a> {
    workload: &'a Workload,
    conditions: &'a Conditions,
    sites: Vec<Site>,
    numbers: HashMap<SiteId, usize>,
    /// Each unfinished, brokered job's place in the workload.
    jobs: HashMap<JobId, usize>,
    now: Duration,
    /// At one instant, ends come first, and the rest in the order of their causes.
    agenda: BTreeMap<(Duration, bool, u64), (usize, Happening)>,
    happenings: u64,
    to_schedule: BTreeSet<usize>,
    to_commit: BTreeSet<usize>,
    schedule: Schedule,
}

struct Site {
    node: Node,
    cluster: Cluster,
    /// The jobs that gridmoot has in the cluster, and whether they have started.
    handed: HashMap<usize, (AttemptId, bool)>,
    /// What the driver's next query will show of them.
    news: Vec<(AttemptId, BatchState)>,
    /// The attempts that have run, until they are sealed.
    ran: BTreeSet<AttemptId>,
    next_look: Option<Duration>,
    review_is_due: bool,
    /// Its own users' jobs.
    unstarted: usize,
}

enum Happening {
    End(usize),
    Message(usize, Box<Message>),
    Advert(Box<Peer>),
    Staged(AttemptId),
    Look,
    Review { is_regular: bool },
}

impl<'a> Federation<'a> {
    fn found(workload: &'a Workload, conditions: &'a Conditions) -> Self {
        let sites = workload.sites.iter().enumerate().map(|(number, (_, cpus))| Site {
            node: Node::new(number, *cpus),
            cluster: Cluster::new(*cpus),
            handed: HashMap::new(),
            news: Vec::new(),
            ran: BTreeSet::new(),
            next_look: None,
            review_is_due: false,
            unstarted: 0,
        });
        let mut sites = Vec::from_iter(sites);
        let broker = conditions.broker.map(|broker| sites[broker].node.member.name.clone());
        let placement = Placement {
            strategy: conditions.strategy,
            fan_out: conditions.fan_out,
            broker,
            reciprocity: false,
        };
        let start = clock(Duration::ZERO);
        for Site { node, cluster, .. } in &mut sites {
            node.site.handle(Event::Placement(placement.clone()), start);
            node.site.handle(Event::Capacity(node.look_at(cluster, Duration::ZERO)), start);
            // With no peers yet, it has nobody to wait for.
            node.commit(Duration::ZERO);
        }
        for advert in Vec::from_iter(sites.iter().map(|site| site.node.advert())) {
            sites.iter_mut().for_each(|site| site.node.site.handle(Event::Peer(advert.clone()), start));
        }
        Self {
            workload,
            conditions,
            numbers: sites.iter().enumerate().map(|(number, site)| (site.node.member.id, number)).collect(),
            sites,
            jobs: HashMap::new(),
            now: Duration::ZERO,
            agenda: BTreeMap::new(),
            happenings: 0,
            to_schedule: BTreeSet::new(),
            to_commit: BTreeSet::new(),
            schedule: Schedule::new(workload),
        }
    }

    fn plan(&mut self, after: Duration, site: usize, happening: Happening) {
        self.happenings += 1;
        let key = (self.now + after, !matches!(happening, Happening::End(_)), self.happenings);
        self.agenda.insert(key, (site, happening));
    }

    fn run_until(&mut self, until: Duration) {
        self.settle();
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= until) {
            let ((time, follows_ends, _), (site, happening)) = next.remove_entry();
            self.now = time;
            self.happen(site, happening);
            // Whatever reaches a node at one instant shares a step, as it does in the daemon.
            if self.agenda.first_key_value().is_none_or(|(next, _)| (next.0, next.1) != (time, follows_ends))
            {
                self.settle();
            }
        }
    }

    fn settle(&mut self) {
        loop {
            if let Some(site) = self.to_schedule.pop_first() {
                self.run_scheduler(site);
            } else if let Some(site) = self.to_commit.pop_first() {
                self.sites[site]
                    .node
                    .commit(self.now)
                    .effects
                    .into_iter()
                    .for_each(|effect| self.perform(site, effect));
            } else {
                return;
            }
        }
    }

    fn tell(&mut self, site: usize, event: Event) {
        self.sites[site].node.site.handle(event, clock(self.now));
        self.to_commit.insert(site);
    }

    fn arrive(&mut self, number: usize) {
        let job = &self.workload.jobs[number];
        self.sites[job.home].unstarted += 1;
        if job.bypasses {
            return self.submit(job.home, number, job.limit);
        }
        let input_bytes = (self.conditions.staging.as_secs_f64() * BYTES_PER_SECOND_ASSUMED as f64) as u64;
        self.jobs.insert(self.sites[job.home].node.submit(number, job, input_bytes), number);
        self.to_commit.insert(job.home);
        self.review_later(job.home);
    }

    fn review_later(&mut self, site: usize) {
        if !std::mem::replace(&mut self.sites[site].review_is_due, true) {
            self.plan(REVIEW_EVERY, site, Happening::Review { is_regular: true });
        }
    }

    fn happen(&mut self, site: usize, happening: Happening) {
        match happening {
            Happening::End(job) => {
                let Site { cluster, handed, news, .. } = &mut self.sites[site];
                cluster.finish(job);
                news.extend(handed.remove(&job).map(|(attempt, _)| (attempt, BatchState::Gone)));
                self.to_schedule.insert(site);
            }
            Happening::Message(from, message) => {
                self.tell(
                    site,
                    Event::Received { from: self.sites[from].node.member.clone(), message: *message },
                );
            }
            // A change of load calls for no step.
            Happening::Advert(advert) => {
                for (_, other) in self.sites.iter_mut().enumerate().filter(|(other, _)| *other != site) {
                    other.node.site.handle(Event::Peer(Peer::clone(&advert)), clock(self.now));
                }
            }
            Happening::Staged(attempt) => {
                self.tell(site, Event::Host(attempt, HostEvent::Staged(Ok(Default::default()))))
            }
            Happening::Look => self.look(site),
            Happening::Review { is_regular } => {
                self.sites[site].review_is_due &= !is_regular;
                if self.sites[site].unstarted > 0 {
                    self.tell(site, Event::Review);
                    self.review_later(site);
                }
            }
        }
    }

    fn perform(&mut self, site: usize, effect: Effect) {
        match effect {
            Effect::Send { to, message } => {
                self.schedule.messages += 1;
                self.plan(self.conditions.delay, self.numbers[&to], Happening::Message(site, message.into()));
            }
            Effect::Stage(ours) if ours.guest => {
                self.plan(self.conditions.staging, site, Happening::Staged(ours.attempt))
            }
            Effect::Stage(ours) => self.happen(site, Happening::Staged(ours.attempt)),
            Effect::Submit(ours) => self.hand_over(site, &ours),
            Effect::Stop { assignment, .. } => self.withdraw(site, assignment.attempt),
            Effect::Seal(ours) => self.seal(site, ours.attempt),
            Effect::Clean(ours) => self.tell(site, Event::Host(ours.attempt, HostEvent::Cleaned)),
            Effect::Changed(_) => {}
            other => unreachable!("no file moves and no node restarts in a replay: {other:?}"),
        }
    }

    fn submit(&mut self, site: usize, job: usize, limit: Duration) {
        self.sites[site].cluster.submit(Submission { job, cpus: self.workload.jobs[job].cpus, limit });
        self.schedule.starts[job].submissions += 1;
        self.to_schedule.insert(site);
    }

    fn hand_over(&mut self, site: usize, ours: &Assignment) {
        let job = self.jobs[&ours.attempt.job];
        self.sites[site].handed.insert(job, (ours.attempt, false));
        self.submit(site, job, Duration::from_secs(ours.allocation_seconds.expect("every job has a limit")));
        self.tell(site, Event::Host(ours.attempt, HostEvent::Observed(BatchState::Queued { reason: None })));
        self.run_scheduler(site);
        if self.sites[site].handed[&job] == (ours.attempt, false) {
            let noticed = MOVE_AFTER + self.conditions.delay;
            self.plan(noticed, self.workload.jobs[job].home, Happening::Review { is_regular: false });
        }
    }

    /// A withdrawal wins if the job has not started.
    fn withdraw(&mut self, site: usize, attempt: AttemptId) {
        let Site { cluster, handed, news, .. } = &mut self.sites[site];
        if let Some(job) =
            self.jobs.get(&attempt.job).filter(|job| handed.get(job) == Some(&(attempt, false)))
        {
            handed.remove(job);
            cluster.withdraw(*job);
            news.push((attempt, BatchState::Gone));
            self.to_schedule.insert(site);
        }
    }

    fn seal(&mut self, site: usize, attempt: AttemptId) {
        let mut report = Report::default();
        if self.sites[site].ran.remove(&attempt) {
            let mut result = ElementResult::bare(0, Ending::Exited(0));
            result.usage.wall = self.workload.jobs[self.jobs.remove(&attempt.job).expect("it ran once")].run;
            report.results.push(result);
        }
        self.tell(site, Event::Host(attempt, HostEvent::Sealed(report)));
    }

    fn run_scheduler(&mut self, site: usize) {
        self.to_schedule.remove(&site);
        for job in self.sites[site].cluster.schedule(self.now) {
            (self.schedule.starts[job].site, self.schedule.starts[job].at) = (site, self.now);
            self.plan(self.workload.jobs[job].run, site, Happening::End(job));
            self.sites[self.workload.jobs[job].home].unstarted -= 1;
            let Site { handed, news, ran, .. } = &mut self.sites[site];
            if let Some((attempt, has_started)) = handed.get_mut(&job) {
                *has_started = true;
                ran.insert(*attempt);
                news.push((*attempt, BatchState::Running));
            }
        }
        self.look_later(site);
    }

    /// A driver sees a change to its own jobs at its next query, and any other some queries later.
    /// Queries that would show nothing new are left out.
    fn look_later(&mut self, site: usize) {
        let Site { news, next_look, .. } = &mut self.sites[site];
        let period = (self.conditions.poll * if news.is_empty() { QUIET_POLLS } else { 1 }).as_nanos().max(1);
        // Logs are in whole seconds, and queries are not in step with them.
        let phase = self.conditions.poll.as_nanos() / 2;
        let after = Duration::from_nanos_u128(period - (self.now.as_nanos() + phase) % period);
        if next_look.is_none_or(|planned| self.now + after < planned) {
            *next_look = Some(self.now + after);
            self.plan(after, site, Happening::Look);
        }
    }

    fn look(&mut self, site: usize) {
        if self.sites[site].next_look.take_if(|planned| *planned == self.now).is_none() {
            return;
        }
        for (attempt, state) in std::mem::take(&mut self.sites[site].news) {
            self.tell(site, Event::Host(attempt, HostEvent::Observed(state)));
        }
        let Site { node, cluster, .. } = &self.sites[site];
        self.tell(site, Event::Capacity(node.look_at(cluster, self.now)));
        // Adverts only shortlist, so they change nothing where every site is asked.
        if self.sites.len() > 1 + self.conditions.strategy.policy().reach(self.conditions.fan_out) {
            self.settle();
            self.plan(self.conditions.delay, site, Happening::Advert(self.sites[site].node.advert().into()));
        }
    }
}
