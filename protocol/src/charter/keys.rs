//! The keys that each site has had. Its first is its id.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{Decree, decree::Act};
use crate::ids::SiteId;

pub const KEYS_MAX: usize = 256;

/// For each site that has retired a key, the decrees by which it did, in order.
#[derive(Clone, Debug, Default)]
pub(super) struct Keys(BTreeMap<SiteId, Vec<Arc<Act>>>);

impl Keys {
    /// A key that was retired twice has been copied. The better witnessed of the two stands.
    pub fn of(acts: &[Arc<Act>], witnesses: impl Fn(&Act) -> usize) -> Self {
        let mut rivals: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for act in acts.iter().filter(|act| matches!(act.decree, Decree::Retire { .. })) {
            rivals.entry((act.subject, act.signer)).or_default().push(act);
        }
        let mut keys = Self::default();
        for site in Vec::from_iter(rivals.keys().filter(|(site, key)| site == key).map(|(site, _)| *site)) {
            let (line, mut key) = (keys.0.entry(site).or_default(), Some(site));
            while let Some(rivals) = key.and_then(|key| rivals.remove(&(site, key))) {
                let best = rivals.into_iter().min_by_key(|act| (Reverse(witnesses(act)), act.digest));
                key = best.and_then(|best| best.successor());
                line.extend(best.cloned());
            }
        }
        keys
    }

    pub fn retirements(&self, site: SiteId) -> &[Arc<Act>] {
        self.0.get(&site).map_or(&[], Vec::as_slice)
    }

    pub fn all_retirements(&self) -> impl Iterator<Item = &Arc<Act>> {
        self.0.values().flatten()
    }

    /// Oldest first.
    pub fn all(&self, site: SiteId) -> impl Iterator<Item = SiteId> {
        [site].into_iter().chain(self.retirements(site).iter().filter_map(|act| act.successor()))
    }

    pub fn latest(&self, site: SiteId) -> SiteId {
        self.all(site).last().unwrap_or(site)
    }

    pub fn departure(&self, site: SiteId) -> Option<&Arc<Act>> {
        self.retirements(site).last().filter(|act| act.successor().is_none())
    }
}
