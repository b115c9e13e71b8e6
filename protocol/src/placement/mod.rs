//! Choosing a host: what an origin knows of a job and of each host, and what it makes of that.

mod strategies;

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

pub use self::strategies::Policy;
use crate::{
    codec,
    ids::{ShapeId, SiteId, SiteName},
};

pub const FAN_OUT_DEFAULT: usize = 8;
pub const FAN_OUT_MAX: usize = 64;
/// The most places in a busy batch system's queue that are asked for at a time.
pub const QUEUE_LANES_MAX: u32 = 64;
/// How many of a shape's oldest jobs a decision looks at.
pub const JOBS_IN_VIEW: usize = 64;
/// Wide jobs queue together, so that clearing room once serves them all.
const QUEUED_AT_LEAST: u64 = 8;
pub(crate) const BIDS_MAX: usize = FAN_OUT_MAX + 1;

/// How a site places its users' jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub strategy: Strategy,
    /// How many other sites hear of a job at once, whatever the size of the federation.
    pub fan_out: usize,
    /// The site that decides instead, for as long as it answers.
    pub broker: Option<SiteName>,
    /// Whether, as a host, it favours the sites that have lent to it.
    pub reciprocity: bool,
}

impl Default for Placement {
    fn default() -> Self {
        Self { strategy: Strategy::default(), fan_out: FAN_OUT_DEFAULT, broker: None, reciprocity: false }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Strategy {
    #[default]
    LateBinding,
    Isolated,
    EarliestStart,
    BestRank,
    /// At so many sites, home among them.
    QueuedAt(u8),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a strategy: use late-binding, isolated, earliest-start, best-rank, or queued-at-K with K from 1 to {FAN_OUT_MAX}"
)]
pub struct UnknownStrategy(String);

impl FromStr for Strategy {
    type Err = UnknownStrategy;

    fn from_str(text: &str) -> Result<Self, UnknownStrategy> {
        let name = text.trim().to_lowercase().replace(['_', ' '], "-");
        let sites = name.strip_prefix("queued-at-").and_then(|count| count.parse::<u8>().ok());
        match (name.as_str(), sites) {
            ("late-binding" | "default", _) => Ok(Self::LateBinding),
            ("isolated", _) => Ok(Self::Isolated),
            ("earliest-start", _) => Ok(Self::EarliestStart),
            ("best-rank", _) => Ok(Self::BestRank),
            (_, Some(sites @ 1..)) if usize::from(sites) <= FAN_OUT_MAX => Ok(Self::QueuedAt(sites)),
            _ => Err(UnknownStrategy(text.chars().take(80).collect())),
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LateBinding => f.write_str("late-binding"),
            Self::Isolated => f.write_str("isolated"),
            Self::EarliestStart => f.write_str("earliest-start"),
            Self::BestRank => f.write_str("best-rank"),
            Self::QueuedAt(sites) => write!(f, "queued-at-{sites}"),
        }
    }
}

/// What decides a request's place in a host's line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// How long an element is expected to run.
    pub expected: Duration,
    /// Of its oldest job.
    pub waited: Duration,
    /// Whether its size is not to count.
    pub by_arrival: bool,
    /// The hosts that have this request, any of which may be the one to run it.
    pub hosts_asked: u8,
    /// Whether all of it has a place in some batch system's queue already.
    pub is_queued: bool,
}

/// How things stand at a host, for one shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prospect {
    /// `None` if it could start now.
    pub obstacle: Option<Obstacle>,
    /// How many could, which may be more than were asked for.
    pub lanes: u32,
    /// Whether it would run on CPUs that must otherwise idle until a wide job starts.
    pub fills_a_gap: bool,
    /// If every job ahead of it ran to its time limit. `None` if the host cannot tell.
    pub start_within: Option<Duration>,
    /// For a job that needs most of the share: how long the others like it that wait would run.
    pub rivals: Duration,
    /// About how long the batch system takes to empty.
    pub horizon: Duration,
    pub free_cpus: u64,
    pub total_cpus: u64,
    /// Whether the share is a batch system's, which others may use too.
    pub has_queue: bool,
    /// How many places in that queue it could have.
    pub queue_lanes: u32,
    /// How much of that batch system's recent work did not come through gridmoot.
    pub bypass_percent: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    Busy,
    /// The batch system keeps the free CPUs for the first job in its queue.
    Reserved,
    /// The host keeps them for a wider job that is ahead in its line.
    HeldBack,
    /// Guests hold all that is lent.
    Lent,
    /// No share is open to it just now, or no account is free.
    Unavailable,
}

/// The jobs of one shape that want a host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Situation {
    /// For each element.
    pub cpus: u64,
    pub expected: Duration,
    /// Those that wait at the origin.
    pub elements: u64,
    /// The oldest jobs among them: how long each has waited, and its elements.
    #[serde(deserialize_with = "codec::at_most::<JOBS_IN_VIEW, _, _>")]
    pub jobs: Vec<(Duration, u64)>,
    /// Attempts in a batch system's queue that could move.
    pub claimable: u64,
    /// Whether a host that has not answered may yet do so.
    pub expects_more: bool,
}

/// A host's answer, with the origin's experience of that host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bid {
    pub host: SiteId,
    pub is_home: bool,
    /// How many elements it could start at once, if it has made an offer.
    pub lanes: u32,
    pub prospect: Prospect,
    /// The shape's attempts that are in its queue already.
    pub queued: u64,
    /// For the inputs to get there and the outputs back.
    pub transfer: Duration,
    /// How much longer than their run the jobs sent there have lately taken, if any were.
    pub slowdown_percent: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Move {
    /// Use this host's offer.
    Take(SiteId),
    /// Ask this host for so many places in its batch system's queue.
    Queue(SiteId, u32),
}

/// The one decision, whether an origin or its broker makes it.
pub fn decide(policy: &dyn Policy, jobs: &Situation, bids: &[Bid]) -> Vec<Move> {
    let mut ranked = Vec::from_iter(bids.iter().map(|bid| (policy.cost(jobs, bid), bid)));
    ranked.sort_by(|(a, one), (b, other)| a.total_cmp(b).then(other.is_home.cmp(&one.is_home)));
    let best_busy = ranked.iter().find(|(_, bid)| bid.lanes == 0);
    let patience = best_busy.map_or(Duration::MAX, |(_, bid)| policy.joins_queue_after(&bid.prospect));
    let due = jobs.jobs.iter().filter(|(waited, _)| *waited >= patience && !jobs.expects_more);
    let mut due = due.fold(0, |sum: u64, (_, elements)| sum.saturating_add(*elements));
    let (mut waiting, mut claimable, mut moves) = (jobs.elements, jobs.claimable, Vec::new());
    for (_, bid) in ranked {
        let lanes = if bid.lanes > 0 {
            let lanes = u64::from(bid.lanes).min(waiting.saturating_add(claimable));
            moves.extend((lanes > 0).then_some(Move::Take(bid.host)));
            claimable -= lanes.saturating_sub(waiting);
            lanes
        } else {
            let lanes = due.min(waiting).min(queue_room(policy, jobs, bid));
            moves.extend((lanes > 0).then_some(Move::Queue(bid.host, lanes as u32)));
            lanes
        };
        (waiting, due) = (waiting.saturating_sub(lanes), due.saturating_sub(lanes));
    }
    moves
}

/// No more of a shape is queued at a host than it could run at once, so that a large array neither
/// floods a batch system nor is tied to it. Where jobs never move, plain ones go as they come.
fn queue_room(policy: &dyn Policy, jobs: &Situation, bid: &Bid) -> u64 {
    let are_plain = jobs.jobs.iter().all(|(_, elements)| *elements == 1);
    let at_once = (bid.prospect.total_cpus / jobs.cpus.max(1)).max(QUEUED_AT_LEAST);
    let room =
        if are_plain && !policy.moves_queued() { u64::MAX } else { at_once.saturating_sub(bid.queued) };
    room.min(bid.prospect.queue_lanes.min(QUEUE_LANES_MAX).into())
}

/// An origin's question to its broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consultation {
    pub shape: ShapeId,
    pub number: u64,
    pub jobs: Situation,
    #[serde(deserialize_with = "codec::at_most::<BIDS_MAX, _, _>")]
    pub bids: Vec<Bid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub shape: ShapeId,
    pub number: u64,
    /// The broker's, which the origin follows in all else too.
    pub strategy: Strategy,
    #[serde(deserialize_with = "codec::at_most::<BIDS_MAX, _, _>")]
    pub moves: Vec<Move>,
}
