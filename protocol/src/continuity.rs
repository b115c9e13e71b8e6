//! How a site finds out that it runs on an old copy of its store.
//!
//! A site counts its writes, and stamps each message with that count. Its peers keep the highest
//! stamp that they have had, and echo it. An echo from beyond the count at which the site began
//! proves that writes are missing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    codec::KIB,
    enveloped,
    ids::SiteId,
    record::{Batch, Counter, Key, Records, Table},
};

/// More writes than a store can have lost.
const LEAP: u64 = 1 << 36;
/// No honest count comes near this. An echo must leave room to leap below it.
const GENERATION_MAX: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Random, for each start of the node.
    pub boot: u64,
    /// The generation that this start found in the store.
    pub began: u64,
    /// The count of the site's writes.
    pub generation: u64,
}

impl Stamp {
    /// Whether `other` shows writes that this start of the site does not have.
    fn is_behind(&self, other: &Stamp) -> bool {
        other.boot != self.boot && (self.began + 1..GENERATION_MAX / 2).contains(&other.generation)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Heard(pub SiteId, pub Stamp);

enveloped!(Heard, Heard, version 1, max KIB);

pub(crate) struct Continuity {
    pub stamp: Stamp,
    heard: BTreeMap<SiteId, Stamp>,
    /// Each peer's generation, as the store had it at this start.
    pub heard_at_start: BTreeMap<SiteId, u64>,
    unsaved: BTreeSet<SiteId>,
}

fn generation_key() -> Key {
    Table::Counters.key().bytes(b"generation")
}

/// `restore` puts a [`Counter`] here, so that the site need not wait to be told by a peer.
pub fn restored_key() -> Key {
    Table::Counters.key().bytes(b"restored")
}

impl Continuity {
    pub fn restore<R: Records>(boot: u64, records: &R, batch: &mut Batch) -> Result<Self, R::Error> {
        let began = records.get::<Counter>(&generation_key())?.unwrap_or_default().0;
        // No two starts begin at the same generation.
        batch.put(generation_key(), &Counter(began));
        let heard = records.all::<Heard>(&Table::Heard.key())?;
        Ok(Self {
            stamp: Stamp { boot, began, generation: began },
            heard_at_start: heard.iter().map(|Heard(site, stamp)| (*site, stamp.generation)).collect(),
            heard: heard.into_iter().map(|Heard(site, stamp)| (site, stamp)).collect(),
            unsaved: BTreeSet::new(),
        })
    }

    pub fn is_behind(&self, echo: &Stamp) -> bool {
        self.stamp.is_behind(echo)
    }

    /// Moves past every generation that was lost. The random part keeps two restores of one backup apart.
    pub fn leap(&mut self, known: u64) {
        let stamp = &mut self.stamp;
        stamp.began = stamp.generation.max(known) + LEAP + stamp.boot % LEAP;
        stamp.generation = stamp.began;
    }

    /// Says whether to listen. A site that has lost writes is not heard until it knows so itself.
    pub fn hear(&mut self, site: SiteId, stamp: Stamp) -> bool {
        let known = self.heard.entry(site).or_default();
        if stamp.began >= GENERATION_MAX || stamp.is_behind(known) {
            return false;
        }
        if stamp.generation > known.generation {
            *known = stamp;
            self.unsaved.insert(site);
        }
        true
    }

    pub fn echo(&self, site: SiteId) -> Stamp {
        self.heard.get(&site).copied().unwrap_or_default()
    }

    pub fn count_write(&mut self, batch: &mut Batch) {
        self.stamp.generation += 1;
        batch.put(generation_key(), &Counter(self.stamp.generation));
    }

    pub fn save_heard(&mut self, batch: &mut Batch) {
        for site in std::mem::take(&mut self.unsaved) {
            batch.put(Table::Heard.key().site(site), &Heard(site, self.heard[&site]));
        }
    }
}
