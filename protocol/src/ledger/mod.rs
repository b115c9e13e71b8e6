//! The ledger: who has lent what to whom, in entries that both sites have signed and both keep.
//!
//! A host signs a receipt in the write that ends an attempt, and it travels with the report. The origin
//! answers it in the write that holds the outcome, and the answer travels with the release.

mod answering;
mod billing;
mod books;
mod commission;
mod period;
mod receipt;
mod reconciling;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

pub(crate) use self::answering::{Concluded, Conclusions};
use self::{
    billing::Bill,
    books::{Books, Draft},
    reconciling::Reconciliation,
};
pub use self::{
    billing::{BadCorrection, Unanswered},
    books::{Account, Balance, Book, Filing, Statement, Totals},
    commission::Commission,
    period::{BadPeriod, Period},
    receipt::{
        CREDITS_PER_SECOND, Correction, Countersignature, Dispute, Entry, Outcome, Purpose, Receipt,
        ReceiptId, Side, Unit,
    },
    reconciling::{Bookmark, Page, Reconciled},
};
use crate::{
    charter::Charter,
    codec::Enveloped,
    ids::SiteId,
    membership::Member,
    message::{Body, RESEND_AFTER, ToHost, ToOrigin},
    origin::Origin,
    record::{Records, Table},
    signed::{Signed, SiteKey},
    step::Step,
    time::{Moment, Now},
};

/// What ledgers say to each other when there is no report or release to carry it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LedgerNote {
    Receipt(Signed<Receipt>),
    Answer(Entry),
    /// From a restored site.
    Recall(Bookmark),
    Recalled(Page),
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Unclosable {
    #[error("it has not begun")]
    NotBegun,
    #[error("it has not ended. With --force, the rest of it goes into the next period")]
    NotEnded,
    #[error(
        "{0} of its receipts are still to be answered by their origins. With --force, they go into the next period"
    )]
    Unanswered(usize),
}

pub struct Ledger {
    me: Member,
    key: SiteKey,
    pub(crate) charter: Arc<Charter>,
    books: Books,
    /// By origin.
    bills: BTreeMap<SiteId, BTreeMap<ReceiptId, Bill>>,
    /// Hosts' receipts, each until its attempt's results are home.
    heard: BTreeMap<(SiteId, ReceiptId), (Signed<Receipt>, Receipt)>,
    /// What is to go out with this step.
    answers: BTreeMap<(SiteId, ReceiptId), Entry>,
    /// What has come in this step, and needs the store.
    notes: Vec<(SiteId, LedgerNote)>,
    uncalled_for: BTreeMap<SiteId, u32>,
    spell_began: Moment,
    reconciliation: Option<Reconciliation>,
    repeat_at: Moment,
}

fn send(step: &mut Step, to: SiteId, note: LedgerNote) {
    step.outbox.push((to, Body::ToLedger(note)));
}

impl Ledger {
    pub fn restore<R: Records>(
        me: Member,
        key: SiteKey,
        charter: Arc<Charter>,
        records: &R,
    ) -> Result<Self, R::Error> {
        let mut ledger = Self {
            books: Books::restore(me.clone(), records)?,
            me,
            key,
            charter,
            bills: BTreeMap::new(),
            heard: BTreeMap::new(),
            answers: BTreeMap::new(),
            notes: Vec::new(),
            uncalled_for: BTreeMap::new(),
            spell_began: Moment::default(),
            reconciliation: Reconciliation::restore(records)?,
            repeat_at: Moment::default(),
        };
        for Unanswered(signed) in records.all(&Table::Unanswered.key())? {
            ledger.hold(Bill { receipt: signed.peek()?, signed, sent: None });
        }
        Ok(ledger)
    }

    /// Takes from a message what is the ledger's.
    pub(crate) fn hear(&mut self, from: &Member, body: &Body) {
        match body {
            Body::ToOrigin(ToOrigin::Report { receipt: Some(signed), .. })
            | Body::ToLedger(LedgerNote::Receipt(signed)) => self.hear_receipt(from, signed.clone()),
            Body::ToHost(ToHost::Release { answer: Some(entry), .. }) => {
                self.notes.push((from.id, LedgerNote::Answer(entry.clone())))
            }
            Body::ToLedger(note) => {
                // It may have forgotten these, and would then never ask for an answer that was lost.
                if matches!(note, LedgerNote::Recall(_)) {
                    self.heard.retain(|(host, _), _| *host != from.id);
                }
                self.notes.push((from.id, note.clone()));
            }
            _ => {}
        }
    }

    /// Adds to a step what follows from it, and to its `outward` messages what they carry.
    pub(crate) fn commit<R: Records>(
        &mut self,
        origin: &Origin,
        outward: &mut Vec<(SiteId, Body)>,
        records: &R,
        now: Now,
        step: &mut Step,
    ) -> Result<(), R::Error> {
        for (hosted, report) in std::mem::take(&mut step.ended) {
            Receipt::of(&hosted, &report, &self.me, now.wall).into_iter().for_each(|it| self.issue(it, step));
        }
        let concluded = std::mem::take(&mut step.concluded);
        let mut draft = Draft { records, batch: &mut step.batch };
        self.answer_own_bills(&mut draft)?;
        self.answer_receipts(origin, concluded, now, &mut draft)?;
        self.read_notes(records, step)?;

        outward.iter_mut().for_each(|(to, body)| self.enclose(*to, body, now.moment));
        for ((host, _), entry) in std::mem::take(&mut self.answers) {
            send(step, host, LedgerNote::Answer(entry));
        }
        if self.repeat_at <= now.moment {
            self.repeat_at = now.moment + RESEND_AFTER;
            self.repeat_bills(origin.members(), now.moment, step);
            self.ask_for_pages(origin.members(), step);
        }
        outward.append(&mut step.outbox);
        Ok(())
    }

    fn read_notes<R: Records>(&mut self, records: &R, step: &mut Step) -> Result<(), R::Error> {
        let mut recalls = BTreeMap::new();
        for (from, note) in std::mem::take(&mut self.notes) {
            match note {
                LedgerNote::Answer(entry) => {
                    self.take_entry(from, &entry, &mut Draft { records, batch: &mut step.batch })?
                }
                LedgerNote::Recalled(page) => self.take_page(from, page, records, step)?,
                LedgerNote::Recall(bookmark) => _ = recalls.insert(from, bookmark),
                LedgerNote::Receipt(_) => unreachable!("receipts wait for their outcomes"),
            }
        }
        // Last, so that each page has all that this step has filed.
        for (site, bookmark) in recalls {
            let page = reconciling::page(site, bookmark, &Draft { records, batch: &mut step.batch })?;
            send(step, site, LedgerNote::Recalled(page));
        }
        Ok(())
    }

    fn enclose(&mut self, to: SiteId, body: &mut Body, now: Moment) {
        match body {
            Body::ToOrigin(ToOrigin::Report { attempt, receipt, .. }) => {
                if let Some(bill) =
                    self.bills.get_mut(&to).and_then(|it| it.get_mut(&ReceiptId::first(*attempt)))
                {
                    (*receipt, bill.sent) = (Some(bill.signed.clone()), Some(now));
                }
            }
            Body::ToHost(ToHost::Release { attempt, answer }) => {
                *answer = self.answers.remove(&(to, ReceiptId::first(*attempt)));
            }
            _ => {}
        }
    }

    /// Fixes a period's totals and hash. Closing it again changes nothing.
    pub(crate) fn close(
        &mut self,
        period: Period,
        force: bool,
        now: Now,
        step: &mut Step,
    ) -> Result<Statement, Unclosable> {
        let unanswered = self.unanswered().filter(|it| Period::of(it.issued) == period).count();
        match Period::of(now.wall) {
            _ if self.books.is_closed(period) => return Ok(self.books.periods[&period].statement.clone()),
            present if present < period => return Err(Unclosable::NotBegun),
            present if present == period && !force => return Err(Unclosable::NotEnded),
            _ if unanswered > 0 && !force => return Err(Unclosable::Unanswered(unanswered)),
            _ => {}
        }
        let statement = self.books.change(period, &mut step.batch, |book| {
            book.statement.closed = Some(now.wall);
            book.statement.clone()
        });
        let seal = self.sign(&statement);
        self.books.change(period, &mut step.batch, |book| book.seal = Some(seal));
        Ok(statement)
    }

    /// This site's receipts that are in no period yet.
    pub fn unanswered(&self) -> impl Iterator<Item = &Receipt> {
        self.bills.values().flat_map(BTreeMap::values).map(|bill| &bill.receipt)
    }

    /// How much of the trade with a site has gone its way: 1 if it has never lent to this one, and near 0
    /// if it has only lent.
    pub(crate) fn indebtedness(&self, site: SiteId) -> f64 {
        let [taken, given] =
            [Side::Lent, Side::Borrowed].map(|side| self.books.amount(site, side).max(0) as f64);
        (taken + 1.0) / (taken + given + 1.0)
    }

    pub fn books(&self) -> &BTreeMap<Period, Book> {
        &self.books.periods
    }

    fn sign<T: Enveloped>(&self, value: &T) -> Signed<T> {
        self.key.sign(self.charter.federation(), value).expect("its parts are bounded")
    }
}
