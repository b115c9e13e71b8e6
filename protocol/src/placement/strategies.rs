//! The strategies. Each is a few answers, from which [`super::decide`] makes its moves.

use std::time::Duration;

use super::{Bid, Prospect, Situation, Strategy};

pub trait Policy {
    /// The host with the lowest is preferred.
    fn cost(&self, jobs: &Situation, bid: &Bid) -> f64;

    /// How many other sites hear of a job.
    fn reach(&self, fan_out: usize) -> usize {
        fan_out
    }

    /// Whether an offer is so good that the other hosts need not be heard.
    fn takes_at_once(&self, _jobs: &Situation, bid: &Bid) -> bool {
        bid.is_home
    }

    /// How long a job waits at its origin before it joins a queue, when this is its best prospect.
    fn joins_queue_after(&self, _best: &Prospect) -> Duration {
        Duration::ZERO
    }

    /// Whether a job in one queue goes to a site that frees up.
    fn moves_queued(&self) -> bool {
        false
    }

    /// Whether hosts serve it by its age alone, and not small jobs first.
    fn by_arrival(&self) -> bool {
        true
    }
}

impl Strategy {
    pub fn policy(self) -> Box<dyn Policy> {
        match self {
            Self::LateBinding => Box::new(LateBinding),
            Self::Isolated => Box::new(Isolated),
            Self::EarliestStart => Box::new(EarliestStart),
            Self::BestRank => Box::new(BestRank),
            Self::QueuedAt(sites) => Box::new(QueuedAt(sites.into())),
        }
    }
}

const UNKNOWN_START: Duration = Duration::from_hours(24 * 366);

/// When the results would be home, less the run itself.
fn delay(bid: &Bid) -> f64 {
    let start =
        if bid.lanes > 0 { Duration::ZERO } else { bid.prospect.start_within.unwrap_or(UNKNOWN_START) };
    start.saturating_add(bid.transfer).as_secs_f64()
}

/// A job waits at its origin until some host can start it, and joins a queue only to be safe from starving.
struct LateBinding;

impl LateBinding {
    /// A job of fewer CPU-seconds does too little harm at home to be worth sending away.
    const STAYS_BELOW: f64 = 7200.0;
    /// A job joins a queue when that would start it no sooner than so many horizons after its submission.
    const DEADLINE: f64 = 1.8;
    /// Time limits are far too long, so a start beyond so many horizons is not believed.
    const START_BELIEVED: f64 = 1.1;
    /// Between these shares of work that bypasses gridmoot, patience falls to none: such a batch
    /// system's room goes to those in its queue.
    const BYPASS_PERCENT: (f64, f64) = (64.0, 76.0);
    /// This much more transfer time outweighs a fit that is tighter by a factor of e.
    const TRANSFER_SECONDS: f64 = 10.0;
    /// Above the cost of any offer.
    const BUSY: f64 = 1e9;
}

impl Policy for LateBinding {
    /// The tightest fit in the smallest share, which leaves large gaps for wide jobs.
    fn cost(&self, jobs: &Situation, bid: &Bid) -> f64 {
        let Prospect { free_cpus, total_cpus, .. } = bid.prospect;
        match bid.lanes {
            0 => Self::BUSY + delay(bid),
            _ if self.takes_at_once(jobs, bid) => -2.0,
            _ if bid.prospect.fills_a_gap => -1.0 + delay(bid) / Self::TRANSFER_SECONDS,
            _ => {
                (free_cpus as f64).ln_1p() + (total_cpus as f64).ln_1p() + delay(bid) / Self::TRANSFER_SECONDS
            }
        }
    }

    fn takes_at_once(&self, jobs: &Situation, bid: &Bid) -> bool {
        let is_small = jobs.expected.as_secs_f64() * (jobs.cpus as f64) < Self::STAYS_BELOW;
        bid.is_home && (is_small || !bid.prospect.has_queue)
    }

    fn joins_queue_after(&self, best: &Prospect) -> Duration {
        let Some(start) = best.start_within else { return Duration::ZERO };
        let horizon = best.horizon.min(UNKNOWN_START);
        let start = start.min(horizon.mul_f64(Self::START_BELIEVED)).saturating_add(best.rivals);
        let (low, high) = Self::BYPASS_PERCENT;
        let patience = ((high - f64::from(best.bypass_percent)) / (high - low)).clamp(0.0, 1.0);
        horizon.mul_f64(Self::DEADLINE).saturating_sub(start).mul_f64(patience)
    }

    fn moves_queued(&self) -> bool {
        true
    }

    fn by_arrival(&self) -> bool {
        false
    }
}

/// Jobs go straight to home's queue.
struct Isolated;

impl Policy for Isolated {
    fn cost(&self, _: &Situation, bid: &Bid) -> f64 {
        delay(bid)
    }

    fn reach(&self, _: usize) -> usize {
        0
    }
}

/// Once and for all, the queue that promises the earliest start.
struct EarliestStart;

impl Policy for EarliestStart {
    fn cost(&self, _: &Situation, bid: &Bid) -> f64 {
        delay(bid)
    }
}

/// Once and for all, the host with the best score for surplus and for its record.
struct BestRank;

impl BestRank {
    const SURPLUS_WEIGHT: f64 = 1.0;
    const SLOWDOWN_WEIGHT: f64 = 0.1;
    const HOME_BONUS: f64 = 0.1;
    /// A wait this long counts as a shortfall of the whole share.
    const LONG_WAIT_SECONDS: f64 = 6.0 * 3600.0;
}

impl Policy for BestRank {
    fn cost(&self, jobs: &Situation, bid: &Bid) -> f64 {
        let Prospect { free_cpus, total_cpus, .. } = bid.prospect;
        let spare =
            if bid.lanes > 0 { free_cpus.saturating_sub(jobs.cpus) as f64 } else { -(jobs.cpus as f64) };
        let surplus = spare / total_cpus.max(1) as f64 - delay(bid) / Self::LONG_WAIT_SECONDS;
        let slowdown = (f64::from(bid.slowdown_percent.unwrap_or(0)) / 100.0).ln_1p();
        let bonus = if bid.is_home { Self::HOME_BONUS } else { 0.0 };
        Self::SLOWDOWN_WEIGHT * slowdown - Self::SURPLUS_WEIGHT * surplus - bonus
    }

    fn takes_at_once(&self, _: &Situation, _: &Bid) -> bool {
        false
    }
}

/// The request stands in line at so many sites, and the first that can start it gets the job.
struct QueuedAt(usize);

impl Policy for QueuedAt {
    fn cost(&self, _: &Situation, bid: &Bid) -> f64 {
        delay(bid)
    }

    fn reach(&self, _: usize) -> usize {
        self.0.saturating_sub(1).min(super::FAN_OUT_MAX)
    }

    fn takes_at_once(&self, _: &Situation, _: &Bid) -> bool {
        true
    }

    fn joins_queue_after(&self, best: &Prospect) -> Duration {
        LateBinding.joins_queue_after(best)
    }

    fn moves_queued(&self) -> bool {
        true
    }
}
