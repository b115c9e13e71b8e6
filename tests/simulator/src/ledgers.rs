//! The ledger's promise: whatever has happened, both sites of a pair end up with the same entries, and
//! those are for what really ran.

use std::{collections::BTreeMap, num::NonZeroU64};

use gridmoot_protocol::{
    codec,
    ids::{AttemptId, SiteId},
    ledger::{
        Balance, Book, Correction, Dispute, Entry, Filing, Period, Receipt, ReceiptId, Side, Statement,
        Totals,
    },
    message::{Body, Message, ToOrigin},
    record::{Key, Records, Table},
};

use crate::{
    World,
    visitors::{FEDERATION, VISITOR},
};

type Entries = BTreeMap<(SiteId, ReceiptId), Entry>;

impl World {
    /// What a site's balances say that it has lent to another, or borrowed from it.
    pub fn balance(&self, site: usize, side: Side, other: usize) -> Totals {
        let (mut sum, other) = (Totals::default(), self.nodes[other].member.id);
        let balances = self.all::<Balance>(site, Table::Balances).into_iter();
        balances
            .filter(|it| (it.account.side, it.account.site) == (side, other))
            .for_each(|it| sum.add(it.totals));
        sum
    }

    pub fn receipts(&self, site: usize) -> Vec<(Receipt, Option<Dispute>)> {
        let entries = self.all::<Entry>(site, Table::Entries);
        entries.iter().map(|entry| entry.peek().expect("it was encoded")).collect()
    }

    pub(crate) fn close_present_period(&mut self, site: usize) {
        let now = self.now(site);
        let Some(process) = &mut self.nodes[site].process else { return };
        process.site.close_period(Period::of(now.wall), true, now).expect("it is forced");
        self.commit_soon(site);
    }

    pub(crate) fn refund_something(&mut self, site: usize) {
        let Some((receipt, _)) = self.rng.choice(self.receipts(site)) else { return };
        let id = NonZeroU64::new(self.rng.u64(1..)).expect("it is not 0");
        let (refund, now, node) =
            ((-1, Correction { id, reason: String::new() }), self.now(site), &mut self.nodes[site]);
        let Some(process) = &mut node.process else { return };
        if process
            .site
            .correct(receipt.attempt, refund, &node.disk, now)
            .expect("the store can be read")
            .is_ok()
        {
            self.audit.totals.count("refunds");
            self.commit_soon(site);
        }
    }

    /// Has a host that lies put another receipt in its report, signed with the key of `signer`.
    pub(crate) fn falsify(&self, message: &mut Message) {
        if let Body::ToOrigin(ToOrigin::Report { receipt: Some(signed), .. }) = &mut message.body
            && let Some((lie, signer)) = self.faults.false_receipts
        {
            let mut receipt = signed.peek().expect("it was encoded");
            lie(&mut receipt);
            *signed = self.nodes[signer].key.sign(*FEDERATION, &receipt).expect("it is small");
        }
    }

    /// Entries are only ever appended, and a closed period never changes.
    pub(crate) fn check_ledger_write(&self, site: usize, key: &Key, value: Option<&[u8]>) {
        let Some(old) = self.nodes[site].disk.get(key).filter(|old| Some(old.as_slice()) != value) else {
            return;
        };
        assert!(key.0[0] != Table::Entries as u8, "an entry of the ledger of site {site} is rewritten");
        assert!(
            key.0[0] != Table::Books as u8
                || codec::decode::<Book>(old).expect("it was encoded").seal.is_none(),
            "a closed period of site {site} has changed"
        );
    }

    /// An origin has a receipt's entry from the write that holds the outcome, unless a restore or a lie is in the way.
    pub(crate) fn check_booked(&self, site: usize, host: SiteId, attempt: AttemptId) {
        let key = Filing::key(host, Side::Borrowed, ReceiptId::first(attempt));
        assert!(
            host == self.nodes[site].member.id
                || self.nodes.iter().any(|node| node.restores > 0)
                || self.faults.false_receipts.is_some()
                || self.nodes[site].disk.contains_key(&key),
            "the outcome of {attempt} is written without its receipt"
        );
    }

    pub(crate) fn is_reconciling(&self, site: usize) -> bool {
        let ledger = self.nodes[site].process.as_ref().map(|process| process.site.ledger());
        ledger.is_some_and(|ledger| self.nodes.iter().any(|other| ledger.must_reconcile(other.member.id)))
    }

    pub(crate) fn check_ledgers(&mut self) {
        let ledgers = Vec::from_iter((0..self.nodes.len()).map(|site| self.check_books(site)));
        for (site, entries) in ledgers.iter().enumerate() {
            for (key, entry) in entries {
                let (receipt, dispute) = entry.peek().expect("it was encoded");
                let (host, origin) = (self.number_of(receipt.host.id), self.number_of(receipt.origin.id));
                let attempt = receipt.attempt;
                assert!(
                    [host, origin].iter().all(|end| ledgers[*end].get(key) == Some(entry)),
                    "the ledgers differ on {attempt}"
                );
                let is_restored = self.nodes[origin].restores > 0 || self.nodes[host].restores > 0;
                assert!(
                    dispute.is_none() || is_restored,
                    "an honest receipt is disputed: {dispute:?} for {attempt}"
                );
                if site == host {
                    self.audit.totals.count("receipts");
                }
            }
            for other in (0..self.nodes.len()).filter(|other| *other != site) {
                let (lent, borrowed) =
                    (self.balance(site, Side::Lent, other), self.balance(other, Side::Borrowed, site));
                assert_eq!(lent, borrowed, "the statements of sites {site} and {other} differ");
            }
        }
        for (id, job) in self.audit.jobs.iter().filter(|(_, job)| !self.is_touched_by_restore(job)) {
            let as_guest = job
                .starts
                .iter()
                .flatten()
                .filter(|start| start.site != job.origin || job.plan.user == VISITOR)
                .count();
            let receipts = self.receipts(job.origin).into_iter().filter(|(it, _)| it.attempt.job == *id);
            let billed: u32 = receipts.map(|(it, _)| it.elements).sum();
            assert_eq!(billed as usize, as_guest, "the ledger has other elements of {id} than have run");
        }
    }

    /// Each period's statement is that of its entries, and no receipt is in two.
    fn check_books(&self, site: usize) -> Entries {
        let (node, mut all) = (&self.nodes[site], Entries::new());
        for Book { statement, .. } in self.all(site, Table::Books) {
            let (period, closed) = (statement.period, statement.closed);
            let mut summed = Statement { closed, ..Statement::empty(node.member.clone(), period, None) };
            for bytes in
                Records::values(&node.disk, Book::entry_key(period, 0)..=Book::entry_key(period, u64::MAX))
            {
                let bytes = bytes.expect("it is in memory");
                let entry: Entry = codec::decode(&bytes).expect("it was encoded");
                let (receipt, dispute) = entry.peek().expect("it was encoded");
                assert!(
                    Period::of(receipt.issued) <= period,
                    "{} is booked before its time",
                    receipt.attempt
                );
                summed.append(&bytes, &receipt, dispute);
                let twice = all.insert((receipt.host.id, receipt.id()), entry).is_some();
                assert!(!twice, "{} is booked twice at site {site}", receipt.attempt);
            }
            assert_eq!(summed, statement, "a statement is not the sum of its entries");
        }
        all
    }
}
