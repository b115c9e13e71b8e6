//! How much guests may hold of machines that several queues have in common.

use std::collections::{BTreeMap, BTreeSet};

use super::Capacity;
use crate::{
    ids::{Label, SiteName},
    resources::Quantities,
    share::{self, Share},
};

/// The most that guests may hold in these queues together.
pub(super) type Caps = BTreeMap<BTreeSet<Label>, Quantities>;

/// Each machine lends as much as the most generous share that has it and admits guests. That caps the
/// whole manager, and each queue together with those that lie within it.
pub(super) fn caps(capacity: &Capacity, shares: &[Share], home: &SiteName) -> Caps {
    let admits_guests =
        |share: &&Share| share.users.is_empty() || share.users.iter().any(|users| users.site != *home);
    let percent = |queues: &BTreeSet<Label>| {
        let serving = shares.iter().filter(admits_guests).filter(|share| queues.contains(&share.name.queue));
        serving.map(|share| share.lend_percent).max().unwrap_or(0)
    };
    let all = || shares.iter().map(|share| &share.name.queue);
    let lies_within = |inner: &&Label, outer: &Label| {
        capacity.machines.keys().all(|queues| !queues.contains(*inner) || queues.contains(outer))
    };
    let nests = all().map(|outer| all().filter(|inner| lies_within(inner, outer)).cloned().collect());
    let cap = |queues: BTreeSet<Label>| {
        let mut cap = Quantities::default();
        let theirs = capacity.machines.iter().filter(|(serving, _)| !serving.is_disjoint(&queues));
        // Summed before it is rounded down, as a share's own cap is.
        let mut by_percent: BTreeMap<u8, Quantities> = BTreeMap::new();
        theirs.for_each(|(serving, total)| by_percent.entry(percent(serving)).or_default().add(total, 1));
        by_percent.into_iter().for_each(|(percent, total)| cap.add(&share::lent(total, percent), 1));
        for lent in shares
            .iter()
            .filter(admits_guests)
            .filter(|share| queues.contains(&share.name.queue))
            .map(Share::lent)
        {
            lent.iter().for_each(|(name, amount)| cap.set(name, amount.max(cap.get(name))));
        }
        (queues, cap)
    };
    nests.chain([all().cloned().collect()]).map(cap).collect()
}
