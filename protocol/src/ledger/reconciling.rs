//! A restored site gets back the entries that it has lost from the sites that hold the other copy.
//! Its own signature is on each, so it takes nothing on trust.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Entry, Filing, Ledger, LedgerNote, ReceiptId, Side, books::Draft, send};
use crate::{
    codec::{self, KIB},
    enveloped,
    ids::SiteId,
    record::{Batch, Counter, Key, Records, Table},
    step::Step,
};

/// That many of the largest entries fit in a message.
const PAGE: usize = 128;
/// Each takes a link, so a large federation is asked in turns.
const ASKED_AT_ONCE_MAX: usize = 32;

/// A place in another site's index of the entries that it shares with this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The generation that the restore leapt to, so that an answer to an earlier restore does not count.
    pub restore: u64,
    pub from: Option<(Side, ReceiptId)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub at: Bookmark,
    #[serde(deserialize_with = "codec::at_most::<PAGE, _, _>")]
    pub entries: Vec<Entry>,
    pub next: Option<(Side, ReceiptId)>,
}

/// How far a site has come with another. With no bookmark it is through.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reconciled {
    pub site: SiteId,
    pub next: Option<Bookmark>,
}

enveloped!(Reconciled, Reconciled, version 1, max KIB);

pub(super) struct Reconciliation {
    restore: u64,
    reached: BTreeMap<SiteId, Option<Bookmark>>,
    asked_last: Option<SiteId>,
}

fn restore_key() -> Key {
    Table::Counters.key().bytes(b"ledger restored at")
}

impl Reconciliation {
    /// `None` for a site that has never been restored.
    pub fn restore<R: Records>(records: &R) -> Result<Option<Self>, R::Error> {
        let Some(Counter(restore)) = records.get(&restore_key())? else { return Ok(None) };
        let reached = records.all::<Reconciled>(&Table::Reconciled.key())?;
        let reached = reached.into_iter().map(|it| (it.site, it.next)).collect();
        Ok(Some(Self { restore, reached, asked_last: None }))
    }
}

impl Ledger {
    pub(crate) fn recover(&mut self, restore: u64, batch: &mut Batch) {
        let fresh = Reconciliation { restore, reached: BTreeMap::new(), asked_last: None };
        for site in self.reconciliation.replace(fresh).into_iter().flat_map(|it| it.reached.into_keys()) {
            batch.remove(Table::Reconciled.key().site(site));
        }
        batch.put(restore_key(), &Counter(restore));
    }

    fn bookmark(&self, site: SiteId) -> Option<Bookmark> {
        let Reconciliation { restore, reached, .. } =
            self.reconciliation.as_ref().filter(|_| site != self.me.id)?;
        reached.get(&site).copied().unwrap_or(Some(Bookmark { restore: *restore, from: None }))
    }

    /// Whether a site may hold entries that a restore has cost this one.
    pub fn must_reconcile(&self, site: SiteId) -> bool {
        self.bookmark(site).is_some()
    }

    pub(super) fn ask_for_pages(&mut self, members: impl Iterator<Item = SiteId>, step: &mut Step) {
        let Some(asked_last) = self.reconciliation.as_ref().map(|it| it.asked_last) else { return };
        let mut turn = Vec::from_iter(members.filter_map(|site| Some((site, self.bookmark(site)?))));
        turn.sort_by_key(|(site, _)| Some(*site) <= asked_last);
        turn.truncate(ASKED_AT_ONCE_MAX);
        self.reconciliation.iter_mut().for_each(|it| it.asked_last = turn.last().map(|(site, _)| *site));
        turn.into_iter().for_each(|(site, bookmark)| send(step, site, LedgerNote::Recall(bookmark)));
    }

    pub(super) fn take_page<R: Records>(
        &mut self,
        site: SiteId,
        page: Page,
        records: &R,
        step: &mut Step,
    ) -> Result<(), R::Error> {
        if self.bookmark(site) != Some(page.at) {
            return Ok(());
        }
        for entry in &page.entries {
            self.take_entry(site, entry, &mut Draft { records, batch: &mut step.batch })?;
        }
        let next = page.next.filter(|next| Some(*next) > page.at.from);
        let next = next.map(|from| Bookmark { from: Some(from), ..page.at });
        self.reconciliation.iter_mut().for_each(|it| _ = it.reached.insert(site, next));
        step.batch.put(Table::Reconciled.key().site(site), &Reconciled { site, next });
        next.into_iter().for_each(|next| send(step, site, LedgerNote::Recall(next)));
        Ok(())
    }
}

pub(super) fn page<R: Records>(site: SiteId, at: Bookmark, draft: &Draft<R>) -> Result<Page, R::Error> {
    let (first, last) = Filing::prefix(site).and_below().into_inner();
    let keys = at.from.map_or(first, |(side, id)| Filing::key(site, side, id))..=last;
    let unflushed = draft.batch.0.range(keys.clone()).filter_map(|(_, value)| value.clone()).map(Ok);
    let mut filings = BTreeMap::new();
    for value in draft.records.values(keys).take(PAGE + 1).chain(unflushed) {
        let filing: Filing = codec::decode(&value?)?;
        filings.insert((filing.side, filing.id), filing);
    }
    let entries = filings.values().take(PAGE).filter_map(|filing| draft.entry(filing).transpose());
    Ok(Page { at, entries: entries.collect::<Result<_, _>>()?, next: filings.keys().nth(PAGE).copied() })
}
