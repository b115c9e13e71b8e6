//! What an origin has learnt from its finished jobs. It only guides choices, so it is not stored.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::{
    ids::{SiteId, User},
    outcome::{ElementResult, Ending},
    resources::CPUS,
    spec::Needs,
    time::Moment,
};

const RUNS_KEPT: usize = 8;
/// Each run counts for this much of the one after it.
const RECENCY: f64 = 0.6;
/// And for this much again if its time limit differs, or its CPUs.
const UNLIKE: f64 = 0.3;
/// The part of its limit that a job is taken to use, as if one run had shown so.
const USED_OF_LIMIT: f64 = 0.7;
const UNLIMITED_SECONDS: f64 = 3600.0;

/// Until a transfer has been timed.
pub const BYTES_PER_SECOND_ASSUMED: u64 = 50_000_000;
/// The time of a smaller transfer says little of the link.
const BYTES_WORTH_TIMING: u64 = 8 << 20;
/// How far each new measure moves an average.
const LEARNING: f64 = 0.2;
const BRIEF_SECONDS: f64 = 10.0;

/// A host is paused for a user after this many failures in a row, each sooner than [`BRIEF_SECONDS`].
const QUICK_FAILURES_MAX: u32 = 5;
const PAUSE_FIRST: Duration = Duration::from_secs(30);
const PAUSE_MAX: Duration = Duration::from_secs(900);

#[derive(Default)]
pub(super) struct Experience {
    users: BTreeMap<User, Habits>,
    hosts: BTreeMap<SiteId, Record>,
}

#[derive(Default)]
struct Habits {
    /// Newest first.
    runs: VecDeque<Run>,
    /// Hosts at which the user's last jobs have failed quickly. A user's own mistakes pause no host for others.
    streaks: BTreeMap<SiteId, Streak>,
}

struct Run {
    seconds: f64,
    limit: Option<u64>,
    cpus: u64,
    output_bytes: u64,
}

#[derive(Default)]
struct Streak {
    failures: u32,
    pause: Duration,
    until: Moment,
}

#[derive(Default)]
struct Record {
    bytes_per_second: Option<f64>,
    /// The logarithm, so that one bad job does not decide it.
    slowdown: Option<f64>,
}

fn learn(average: &mut Option<f64>, measure: f64) {
    *average = Some(average.map_or(measure, |known| known + LEARNING * (measure - known)));
}

impl Experience {
    /// `took` is from the award to the report.
    pub fn note_results(
        &mut self,
        needs: &Needs,
        host: SiteId,
        results: &[ElementResult],
        took: Duration,
        now: Moment,
    ) {
        let habits = self.users.entry(needs.owner.clone()).or_default();
        let ran = results.iter().filter(|result| result.ending != Ending::Cancelled);
        for ElementResult { ending, usage, outputs, .. } in ran.clone() {
            let seconds = usage.wall.as_secs_f64();
            let cpus = needs.resources.quantities.get(CPUS);
            habits.runs.truncate(RUNS_KEPT - 1);
            habits.runs.push_front(Run {
                seconds,
                limit: needs.time_seconds,
                cpus,
                output_bytes: outputs.length,
            });
            if ending.is_success() || seconds >= BRIEF_SECONDS {
                habits.streaks.remove(&host);
            } else {
                habits.streaks.entry(host).or_default().lengthen(now);
            }
        }
        if let Some(seconds) =
            ran.map(|result| result.usage.wall.as_secs_f64()).reduce(|sum, more| sum + more)
        {
            let slowdown = (took.as_secs_f64() / seconds.max(BRIEF_SECONDS)).max(1.0);
            learn(&mut self.hosts.entry(host).or_default().slowdown, slowdown.ln());
        }
    }

    pub fn note_transfer(&mut self, host: SiteId, bytes: u64, took: Duration) {
        if bytes >= BYTES_WORTH_TIMING {
            let rate = bytes as f64 / took.as_secs_f64().max(0.001);
            // Inputs that the host had already would make the link seem endless.
            let known = &mut self.hosts.entry(host).or_default().bytes_per_second;
            learn(known, rate.min(10.0 * known.unwrap_or(BYTES_PER_SECOND_ASSUMED as f64)));
        }
    }

    /// The part of its limit that the user's recent, like jobs have used. Square roots are averaged,
    /// which lies between the typical run and the mean.
    pub fn expected_run(&self, needs: &Needs) -> Duration {
        let limit = needs.time_seconds.map_or(UNLIMITED_SECONDS, |seconds| seconds as f64);
        let (mut sum, mut weights, mut recency) = ((limit * USED_OF_LIMIT).sqrt(), 1.0, 1.0);
        for run in self.runs(needs) {
            let likeness = |same| if same { 1.0 } else { UNLIKE };
            let weight = recency
                * likeness(run.limit == needs.time_seconds)
                * likeness(run.cpus == needs.resources.quantities.get(CPUS));
            let scale = run.limit.zip(needs.time_seconds).map_or(1.0, |(then, _)| limit / then as f64);
            sum += weight * (run.seconds * scale).sqrt();
            (weights, recency) = (weights + weight, recency * RECENCY);
        }
        let most = needs.time_seconds.unwrap_or(crate::spec::TIME_SECONDS_MAX) as f64;
        Duration::from_secs_f64((sum / weights).powi(2).min(most))
    }

    /// There, and back with outputs like the user's last.
    pub fn transfer(&self, needs: &Needs, host: SiteId, input_bytes: u64) -> Duration {
        let bytes = input_bytes.saturating_add(self.runs(needs).next().map_or(0, |run| run.output_bytes));
        let rate = self.hosts.get(&host).and_then(|record| record.bytes_per_second);
        Duration::from_secs_f64(bytes as f64 / rate.unwrap_or(BYTES_PER_SECOND_ASSUMED as f64).max(1000.0))
    }

    pub fn slowdown_percent(&self, host: SiteId) -> Option<u32> {
        Some((self.hosts.get(&host)?.slowdown?.exp_m1() * 100.0) as u32)
    }

    /// Whether the user's last job there failed quickly.
    pub fn suspects(&self, user: &User, host: SiteId) -> bool {
        self.streak(user, host).is_some()
    }

    /// How long the host is left alone for yet, and after how many failures.
    pub fn pause(&self, user: &User, host: SiteId, now: Moment) -> Option<(Duration, u32)> {
        let streak = self.streak(user, host).filter(|streak| now < streak.until)?;
        Some((streak.until.since(now), streak.failures))
    }

    fn streak(&self, user: &User, host: SiteId) -> Option<&Streak> {
        self.users.get(user)?.streaks.get(&host)
    }

    fn runs(&self, needs: &Needs) -> impl Iterator<Item = &Run> {
        self.users.get(&needs.owner).into_iter().flat_map(|habits| &habits.runs)
    }
}

impl Streak {
    fn lengthen(&mut self, now: Moment) {
        self.failures = self.failures.saturating_add(1);
        if self.failures >= QUICK_FAILURES_MAX && self.until <= now {
            self.pause = (2 * self.pause).clamp(PAUSE_FIRST, PAUSE_MAX);
            self.until = now + self.pause;
        }
    }
}
