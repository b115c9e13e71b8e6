//! The origin's side: it countersigns each receipt or disputes it, once, with the attempt's outcome.

use std::{collections::BTreeMap, time::Duration};

use super::{Commission, Countersignature, Dispute, Entry, Ledger, Receipt, ReceiptId, Side, books::Draft};
use crate::{
    ids::{AttemptId, SiteId},
    membership::Member,
    origin::Origin,
    record::Records,
    signed::Signed,
    time::Now,
};

/// How many corrections, and receipts for nothing that was awarded, are answered for one host in a
/// [`SPELL`]. The rest stay with the host, which repeats them.
const UNCALLED_FOR_MAX: u32 = 1024;
const SPELL: Duration = Duration::from_secs(3600);

/// An attempt that has left its origin's care.
#[derive(Debug)]
pub(crate) struct Concluded {
    pub commission: Commission,
    /// Whether a receipt may yet come, if none has.
    pub may_have_run: bool,
}

pub(crate) type Conclusions = BTreeMap<(SiteId, AttemptId), Concluded>;

impl Ledger {
    pub(super) fn hear_receipt(&mut self, host: &Member, signed: Signed<Receipt>) {
        // One with a longer signature than any could not be stored with its answer.
        let is_ours = |it: &Receipt| it.host == *host && it.origin == self.me && signed.is_well_formed();
        if let Some(receipt) = signed.peek().ok().filter(is_ours) {
            self.heard.insert((host.id, receipt.id()), (signed, receipt));
        }
    }

    pub(super) fn answer_receipts<R: Records>(
        &mut self,
        origin: &Origin,
        mut concluded: Conclusions,
        now: Now,
        draft: &mut Draft<R>,
    ) -> Result<(), R::Error> {
        if now.moment.since(self.spell_began) > SPELL {
            (self.spell_began, self.uncalled_for) = (now.moment, BTreeMap::new());
        }
        let is_due = |(host, id): &(SiteId, ReceiptId), _: &mut _| {
            id.correction.is_some() || !origin.awaits_outcome(*host, id.attempt)
        };
        for ((host, id), (signed, receipt)) in Vec::from_iter(self.heard.extract_if(.., is_due)) {
            // A restored site may have answered it already, or be about to learn of its attempt.
            if self.must_reconcile(host) || origin.may_have_forgotten(host, id.attempt.job) {
                continue;
            }
            let commission = id.correction.is_none().then(|| concluded.remove(&(host, id.attempt))).flatten();
            let entry = match draft.find(host, Side::Borrowed, id)? {
                Some((entry, _)) => Some(entry),
                None => self.answer(signed, &receipt, commission.map(|it| it.commission), now, draft)?,
            };
            self.answers.extend(entry.map(|entry| ((host, id), entry)));
        }
        for ((host, attempt), it) in concluded.into_iter().filter(|(_, it)| it.may_have_run) {
            draft.batch.put(Commission::key(host, attempt), &it.commission);
        }
        Ok(())
    }

    fn answer<R: Records>(
        &mut self,
        signed: Signed<Receipt>,
        receipt: &Receipt,
        mut commission: Option<Commission>,
        now: Now,
        draft: &mut Draft<R>,
    ) -> Result<Option<Entry>, R::Error> {
        let host = receipt.host.id;
        if commission.is_none() && receipt.correction.is_none() {
            let key = Commission::key(host, receipt.attempt);
            commission = draft.get(&key)?.inspect(|_| draft.batch.remove(key));
        }
        if commission.is_none() {
            let count = self.uncalled_for.entry(host).or_default();
            if *count == UNCALLED_FOR_MAX {
                return Ok(None);
            }
            *count += 1;
        }
        let dispute = match commission {
            _ if !self.charter.has_signed(host, &signed) => Some(Dispute::Signature),
            Some(commission) => commission.dispute(receipt, now.wall),
            None if receipt.correction.is_some() => dispute_correction(receipt, draft)?,
            None => Some(Dispute::NotAwarded),
        };
        let entry = self.countersign(signed, dispute);
        self.books.file(&entry, draft)?;
        Ok(Some(entry))
    }

    pub(super) fn countersign(&self, receipt: Signed<Receipt>, dispute: Option<Dispute>) -> Entry {
        Entry(self.sign(&Countersignature { receipt, dispute }))
    }
}

fn dispute_correction<R: Records>(receipt: &Receipt, draft: &Draft<R>) -> Result<Option<Dispute>, R::Error> {
    let Some((entry, net)) =
        draft.find(receipt.host.id, Side::Borrowed, ReceiptId::first(receipt.attempt))?
    else {
        return Ok(Some(Dispute::NotAwarded));
    };
    let (first, dispute) = entry.peek()?;
    let expected = receipt.correction.clone().map(|it| first.corrected(receipt.amount, it, receipt.issued));
    if expected.as_ref() != Some(receipt) {
        return Ok(Some(Dispute::OtherJob));
    }
    let is_within = dispute.is_none() && (0..=first.amount).contains(&net.saturating_add(receipt.amount));
    Ok((!is_within).then_some(Dispute::Correction))
}
