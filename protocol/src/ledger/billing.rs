//! The host's side: it signs receipts, and repeats each until it has the origin's answer.

use super::{Correction, Dispute, Entry, Ledger, LedgerNote, Receipt, ReceiptId, Side, books::Draft, send};
use crate::{
    codec::KIB,
    enveloped,
    ids::{AttemptId, SiteId},
    message::RESEND_AFTER,
    record::{Key, Records, Table},
    signed::Signed,
    step::Step,
    time::{Moment, Now},
};

/// To one origin, in one round.
const REPEATED_AT_ONCE: usize = 256;

/// A receipt that its origin has yet to answer.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Unanswered(pub Signed<Receipt>);

enveloped!(Unanswered, Unanswered, version 1, max 11 * KIB);

pub(super) struct Bill {
    pub signed: Signed<Receipt>,
    pub receipt: Receipt,
    pub sent: Option<Moment>,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum BadCorrection {
    #[error(
        "this site has no answered receipt for hosting it. Only the host corrects one, and `gridmoot ledger export` lists the attempts"
    )]
    Unknown,
    #[error("its receipt is disputed, so nothing is owed for it")]
    Disputed,
    #[error("its origin has yet to answer the last correction")]
    UnderWay,
    #[error("its amount stands at {net}, and must stay between 0 and the {agreed} that were countersigned")]
    OutOfRange { net: i64, agreed: i64 },
}

fn key(origin: SiteId, id: ReceiptId) -> Key {
    id.below(Table::Unanswered.key().site(origin))
}

impl Ledger {
    pub(super) fn issue(&mut self, receipt: Receipt, step: &mut Step) {
        let signed = self.sign(&receipt);
        step.batch.put(key(receipt.origin.id, receipt.id()), &Unanswered(signed.clone()));
        self.hold(Bill { signed, receipt, sent: None });
    }

    pub(super) fn hold(&mut self, bill: Bill) {
        self.bills.entry(bill.receipt.origin.id).or_default().insert(bill.receipt.id(), bill);
    }

    /// Adds `amount`, which is negative for a refund, to what an origin owes for an attempt.
    pub(crate) fn correct<R: Records>(
        &mut self,
        (origins, attempt): (impl IntoIterator<Item = SiteId>, AttemptId),
        (amount, correction): (i64, Correction),
        records: &R,
        now: Now,
        step: &mut Step,
    ) -> Result<Result<(), BadCorrection>, R::Error> {
        let draft = Draft { records, batch: &mut step.batch };
        let find = |origin| draft.find(origin, Side::Lent, ReceiptId::first(attempt)).transpose();
        let Some((entry, net)) = origins.into_iter().find_map(find).transpose()? else {
            return Ok(Err(BadCorrection::Unknown));
        };
        let (first, None) = entry.peek()? else { return Ok(Err(BadCorrection::Disputed)) };
        if self.unanswered().any(|waiting| waiting.attempt == attempt) {
            return Ok(Err(BadCorrection::UnderWay));
        }
        if !(0..=first.amount).contains(&net.saturating_add(amount)) {
            return Ok(Err(BadCorrection::OutOfRange { net, agreed: first.amount }));
        }
        self.issue(first.corrected(amount, correction, now.wall), step);
        Ok(Ok(()))
    }

    /// Those that no report has carried of late: corrections, and the receipts of released attempts.
    pub(super) fn repeat_bills(
        &mut self,
        members: impl Iterator<Item = SiteId>,
        now: Moment,
        step: &mut Step,
    ) {
        for origin in members {
            let Some(bills) = self.bills.get_mut(&origin) else { continue };
            let due =
                bills.values_mut().filter(|bill| bill.sent.is_none_or(|at| now.since(at) > 2 * RESEND_AFTER));
            for bill in due.take(REPEATED_AT_ONCE) {
                bill.sent = Some(now);
                send(step, origin, LedgerNote::Receipt(bill.signed.clone()));
            }
        }
    }

    /// Files an entry from the other site that it names. After a restore it may hold an earlier receipt
    /// for the same attempt than the one that waits here, and then takes its place.
    pub(super) fn take_entry<R: Records>(
        &mut self,
        from: SiteId,
        entry: &Entry,
        draft: &mut Draft<R>,
    ) -> Result<(), R::Error> {
        let Ok(answer) = entry.0.peek() else { return Ok(()) };
        let Ok(receipt) = answer.receipt.peek() else { return Ok(()) };
        let ((side, other), id) = (receipt.seen_from(self.me.id), receipt.id());
        let bill = self.bills.get(&from).and_then(|bills| bills.get(&id)).filter(|_| side == Side::Lent);
        if other.id != from || bill.is_none() && draft.find(from, side, id)?.is_some() {
            return Ok(());
        }
        let is_genuine = match side {
            Side::Lent => {
                // Its own signature needs no check on what it has sent, and cannot pass one where it is disputed.
                let is_waiting = bill.is_some_and(|bill| {
                    bill.signed == answer.receipt
                        || bill.receipt == receipt && answer.dispute == Some(Dispute::Signature)
                });
                self.charter.has_signed(from, &entry.0)
                    && (is_waiting || self.charter.has_signed(self.me.id, &answer.receipt))
            }
            Side::Borrowed => self.charter.has_signed(self.me.id, &entry.0),
        };
        if !is_genuine {
            return Ok(());
        }
        if bill.is_some() {
            self.bills.get_mut(&from).and_then(|bills| bills.remove(&id));
            draft.batch.remove(key(from, id));
        }
        self.books.file(entry, draft)
    }

    /// A visitor's job that runs at its origin has no other site to answer for it.
    pub(super) fn answer_own_bills<R: Records>(&mut self, draft: &mut Draft<R>) -> Result<(), R::Error> {
        for (id, bill) in self.bills.remove(&self.me.id).unwrap_or_default() {
            draft.batch.remove(key(self.me.id, id));
            self.books.file(&self.countersign(bill.signed, None), draft)?;
        }
        Ok(())
    }
}
