//! A site that decides for the sites that have named it their broker. It keeps nothing on disk.

use std::collections::BTreeMap;

use crate::{
    ids::SiteId,
    placement::{self, Consultation, Strategy, Verdict},
};

/// Each new report counts for one part in so many.
const MEMORY: u64 = 8;

#[derive(Default)]
pub(crate) struct Broker {
    /// Each host's record, pooled over every origin that consults this site.
    slowdown_percent: BTreeMap<SiteId, u32>,
}

impl Broker {
    pub fn decide(
        &mut self,
        strategy: Strategy,
        Consultation { shape, number, jobs, mut bids }: Consultation,
        is_member: impl Fn(SiteId) -> bool,
    ) -> Verdict {
        for bid in bids.iter_mut().filter(|bid| is_member(bid.host)) {
            if let Some(told) = bid.slowdown_percent {
                let pooled = self.slowdown_percent.entry(bid.host).or_insert(told);
                *pooled = ((u64::from(*pooled) * (MEMORY - 1) + u64::from(told)) / MEMORY) as u32;
            }
            bid.slowdown_percent = self.slowdown_percent.get(&bid.host).copied();
        }
        Verdict { shape, number, strategy, moves: placement::decide(&*strategy.policy(), &jobs, &bids) }
    }
}
