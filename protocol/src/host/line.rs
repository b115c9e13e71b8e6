//! The order in which a host serves requests, and when it keeps room for a wide job.

use std::time::Duration;

use super::{outlook::Plan, room::Held};
use crate::{
    ids::{SiteId, User},
    placement::Standing,
    time::Moment,
};

/// After this many of the site's horizons, a job's further wait counts e times as much.
const AGEING: f64 = 4.0 / 3.0;
/// A request this many horizons old goes before all others, so that none starves under a lending cap.
const OVERDUE: f64 = 3.0;
/// A job that needs more than this part of a share cannot run beside much else.
const VERY_WIDE: f64 = 0.7;
/// Shorter runs are not told apart.
const BRIEF_SECONDS: f64 = 10.0;
/// What a request counts as if its size is not to count: neither small nor large.
const MIDDLING_CPU_SECONDS: f64 = 16.0 * 3600.0;
/// What holding the whole site adds to the rank of a user, and to that of a guest's site.
const USER_SHARE_WEIGHT: f64 = 4.0;
const ORIGIN_SHARE_WEIGHT: f64 = 0.5;
const OWN_USER_BONUS: f64 = 0.25;
/// A site that only takes counts as this many times as large, or as full, as one that only lends.
const TAKER_FACTOR: f64 = 4.0;
/// Where turns are taken, a request that has had none for this long is no longer passed over for its debts.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);
/// Harm to a wide job is only expected, and the wait that avoids it is sure.
const HARM_WEIGHT: f64 = 0.75;

/// One request, as the line sees it.
#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub origin: SiteId,
    pub owner: &'a User,
    pub guest: bool,
    /// Of its origin, from 0 to 1. It is 0 unless the site reciprocates.
    pub indebtedness: f64,
    pub cpus: u64,
    pub lanes: u32,
    /// With `waited` as of now.
    pub standing: Standing,
    pub horizon: Duration,
}

/// Lowest first.
pub(super) type Rank = [f64; 4];

pub(super) const FIRST: Rank = [f64::MIN, 0.0, 0.0, 0.0];

impl Claimant<'_> {
    /// An own user's job that no other site could take. It has nothing to gain by giving way.
    pub fn has_only_home(&self) -> bool {
        !self.guest && self.standing.hosts_asked <= 1
    }

    /// In front of a batch system: small jobs first, tempered by what each user and site holds. A horizon
    /// of waiting makes up for being e times as large. The site's own users have a head start here, and
    /// priority in the batch system's queue.
    pub fn rank_by_size(&self, held: &Held, site_cpus: u64) -> Rank {
        let Standing { expected, by_arrival, .. } = self.standing;
        let size = expected.as_secs_f64().max(BRIEF_SECONDS) * self.cpus as f64;
        let size = if by_arrival { MIDDLING_CPU_SECONDS } else { size };
        let part = |cpus: u64| (cpus as f64 / site_cpus.max(1) as f64).min(1.0);
        let site = match self.guest {
            true => ORIGIN_SHARE_WEIGHT * part(held.cpus_of_origin(self.origin)) + self.handicap().ln(),
            false => -OWN_USER_BONUS,
        };
        let shares = site + USER_SHARE_WEIGHT * part(held.cpus_of_user(self.owner));
        [(OVERDUE - self.age()).min(0.0), size.ln() + shares - self.age(), 0.0, 0.0]
    }

    /// Where this line is the only queue: own users first, then whoever holds least, and then in turn.
    pub fn rank_in_turn(&self, held: &Held, last_served: Moment, now: Moment) -> Rank {
        let (origin, user) = (held.cpus_of_origin(self.origin), held.cpus_of_user(self.owner));
        let handicap = if now.since(last_served) < FORGIVEN_AFTER { self.handicap() } else { 1.0 };
        [f64::from(self.guest), (origin + 1) as f64 * handicap, user as f64, last_served.0.as_secs_f64()]
    }

    fn handicap(&self) -> f64 {
        1.0 + (TAKER_FACTOR - 1.0) * self.indebtedness
    }

    /// In horizons.
    fn age(&self) -> f64 {
        self.standing.waited.div_duration_f64(self.horizon)
    }

    /// A second of its wait, against one of a new job's.
    fn urgency(&self) -> f64 {
        (self.age().min(4.0 * OVERDUE) / AGEING).exp()
    }

    /// How many of its jobs this host can expect, when any of the hosts that it has asked may be the one.
    fn likely_lanes(&self) -> f64 {
        f64::from(self.lanes) / f64::from(self.standing.hosts_asked.max(1))
    }

    /// For a very wide job, how long the others like it would run, one after another. `line` includes it.
    pub fn turns_of_rivals<'a>(
        &self,
        line: impl Iterator<Item = &'a Claimant<'a>>,
        total_cpus: u64,
    ) -> Duration {
        let is_rival =
            |it: &&Claimant| it.cpus as f64 > VERY_WIDE * total_cpus as f64 && !it.standing.is_queued;
        if !is_rival(&self) {
            return Duration::ZERO;
        }
        let turns = |it: &Claimant| it.standing.expected.as_secs_f64() * it.likely_lanes();
        let seconds =
            line.filter(is_rival).map(turns).sum::<f64>() - turns(self) / f64::from(self.lanes.max(1));
        Duration::from_secs_f64(seconds.clamp(0.0, OVERDUE * self.horizon.as_secs_f64()))
    }

    /// Whether starting it would cost the wider jobs ahead more waiting than holding back costs itself.
    ///
    /// Unlike a reservation this goes by expected times and not by limits, so jobs that are likely to be
    /// short still pass. Returns how long it would stand back for.
    pub fn should_yield_to(
        &self,
        ahead: &[Claimant],
        plan: &Plan,
        idle: u64,
        now: Moment,
    ) -> Option<Duration> {
        let run = self.standing.expected.as_secs_f64().max(1.0);
        let still_running = |after: f64| (-after / run).exp();
        let (mut harm, mut longest) = (0.0, 0.0_f64);
        for wide in ahead.iter().filter(|wide| wide.cpus > idle) {
            // What has been offered since the plan was made may soon be back, and is no reason to give up.
            let without = plan.likely_free(plan.free, wide.cpus, now);
            let with = plan.likely_free(idle, wide.cpus.saturating_add(self.cpus), now);
            if with > without && without < AGEING * self.horizon.as_secs_f64() {
                let delay = run * (still_running(without) - still_running(with));
                harm += delay * wide.urgency() * (wide.likely_lanes() * f64::from(wide.lanes)).sqrt();
                longest = longest.max(without);
            }
        }
        (harm * HARM_WEIGHT > longest * self.urgency()).then(|| Duration::from_secs_f64(longest))
    }
}
