//! The order in which a host serves requests, and when it keeps room for a wide job.

use std::time::Duration;

use super::{outlook::Plan, room::Held};
use crate::{
    ids::{SiteId, User},
    placement::Standing,
    time::Moment,
};

/// Waiting this long makes up for being e times as large.
const AGEING_SECONDS: f64 = 24.0 * 3600.0;
/// A request this old goes before all others, so that none starves under a lending cap.
const OVERDUE: Duration = Duration::from_hours(32);
/// Shorter runs are not told apart.
const BRIEF_SECONDS: f64 = 10.0;
/// What a request counts as if its size is not to count: neither small nor large.
const MIDDLING_CPU_SECONDS: f64 = 16.0 * 3600.0;
/// What holding the whole site adds to the rank of a user, and to that of a guest's site.
const USER_SHARE_WEIGHT: f64 = 4.0;
const ORIGIN_SHARE_WEIGHT: f64 = 1.0;
const OWN_USER_BONUS: f64 = 0.5;

/// One request, as the line sees it.
#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub origin: SiteId,
    pub owner: &'a User,
    pub guest: bool,
    pub cpus: u64,
    pub lanes: u32,
    /// With `waited` as of now.
    pub standing: Standing,
}

/// Lowest first.
pub(super) type Rank = [f64; 4];

impl Claimant<'_> {
    /// In front of a batch system: small jobs first, tempered by age and by what each user and site
    /// holds. The site's own users have a head start here, and priority in the batch system's queue.
    pub fn rank_by_size(&self, held: &Held, site_cpus: u64) -> Rank {
        let Standing { expected, waited, by_arrival, .. } = self.standing;
        let size = expected.as_secs_f64().max(BRIEF_SECONDS) * self.cpus as f64;
        let size = if by_arrival { MIDDLING_CPU_SECONDS } else { size };
        let part = |cpus: u64| (cpus as f64 / site_cpus.max(1) as f64).min(1.0);
        let site = match self.guest {
            true => ORIGIN_SHARE_WEIGHT * part(held.cpus_of_origin(self.origin)),
            false => -OWN_USER_BONUS,
        };
        let shares = site + USER_SHARE_WEIGHT * part(held.cpus_of_user(self.owner));
        let rank = size.ln() + shares - waited.as_secs_f64() / AGEING_SECONDS;
        [-waited.saturating_sub(OVERDUE).as_secs_f64(), rank, 0.0, 0.0]
    }

    /// Where this line is the only queue: own users first, then whoever holds least, and then in turn.
    pub fn rank_in_turn(&self, held: &Held, last_served: Moment) -> Rank {
        let (origin, user) = (held.cpus_of_origin(self.origin), held.cpus_of_user(self.owner));
        [f64::from(self.guest), origin as f64, user as f64, last_served.0.as_secs_f64()]
    }

    /// A second of its wait, against one of a new job's.
    fn urgency(&self) -> f64 {
        (self.standing.waited.min(4 * OVERDUE).as_secs_f64() / AGEING_SECONDS).exp()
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
            let [without, with] =
                [0, self.cpus].map(|taken| plan.likely_free(idle, wide.cpus.saturating_add(taken), now));
            if with > without && without < AGEING_SECONDS {
                let delay = run * (still_running(without) - still_running(with));
                // Any of the hosts that it has asked may be the one.
                let odds = f64::from(wide.lanes) / f64::from(wide.standing.hosts_asked.max(1));
                harm += delay * wide.urgency() * odds;
                longest = longest.max(without);
            }
        }
        (harm > longest * self.urgency()).then(|| Duration::from_secs_f64(longest))
    }
}
