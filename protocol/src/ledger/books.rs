//! How entries are kept: appended to a period, indexed, and summed as they come.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Dispute, Entry, Period, Receipt, ReceiptId, Side};
use crate::{
    codec::{self, Enveloped, KIB},
    enveloped,
    ids::{Digest, Label, SiteId, User},
    membership::Member,
    record::{Batch, Key, Records, Table},
    resources::{CPUS, GPUS},
    signed::Signed,
    time::Timestamp,
};

/// What is disputed counts in the last two alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub receipts: u64,
    pub cpu_seconds: u64,
    pub gpu_seconds: u64,
    pub amount: i64,
    pub disputed_receipts: u64,
    pub disputed_amount: i64,
}

impl Totals {
    pub fn of(receipt: &Receipt, dispute: Option<Dispute>) -> Self {
        let (cpu_seconds, gpu_seconds, amount) = (receipt.used(CPUS), receipt.used(GPUS), receipt.amount);
        match dispute {
            None => Self { receipts: 1, cpu_seconds, gpu_seconds, amount, ..Self::default() },
            Some(_) => Self { disputed_receipts: 1, disputed_amount: amount, ..Self::default() },
        }
    }

    pub fn add(&mut self, other: Self) {
        self.receipts += other.receipts;
        self.cpu_seconds = self.cpu_seconds.saturating_add(other.cpu_seconds);
        self.gpu_seconds = self.gpu_seconds.saturating_add(other.gpu_seconds);
        self.amount = self.amount.saturating_add(other.amount);
        self.disputed_receipts += other.disputed_receipts;
        self.disputed_amount = self.disputed_amount.saturating_add(other.disputed_amount);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    pub side: Side,
    /// The one on the other side.
    pub site: SiteId,
    pub user: User,
    pub project: Option<Label>,
}

impl Account {
    pub fn of(receipt: &Receipt, me: SiteId) -> Self {
        let ((side, other), job) = (receipt.seen_from(me), &receipt.job);
        Self { side, site: other.id, user: job.owner.clone(), project: job.project.clone() }
    }
}

/// One account in one period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Balance {
    pub account: Account,
    pub totals: Totals,
}

enveloped!(Balance, Balance, version 1, max KIB);

impl Balance {
    pub fn prefix(period: Period) -> Key {
        Table::Balances.key().index(period.0)
    }
}

/// A site's summary of a run of entries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub site: Member,
    pub period: Period,
    /// Set if it covers one user's entries alone.
    pub user: Option<User>,
    pub entries: u64,
    /// Of each entry and the hash before it, so it covers their order too.
    pub hash: Digest,
    pub lent: Totals,
    pub borrowed: Totals,
    pub closed: Option<Timestamp>,
}

enveloped!(Statement, Statement, version 1, max KIB);

impl Statement {
    pub fn empty(site: Member, period: Period, user: Option<User>) -> Self {
        let (lent, borrowed) = Default::default();
        Self { site, period, user, entries: 0, hash: Digest([0; 32]), lent, borrowed, closed: None }
    }

    /// `entry` is the encoded [`Entry`] that holds the other two.
    pub fn append(&mut self, entry: &[u8], receipt: &Receipt, dispute: Option<Dispute>) {
        self.entries += 1;
        self.hash = blake3::Hasher::new().update(&self.hash.0).update(entry).finalize().into();
        match receipt.seen_from(self.site.id).0 {
            Side::Lent => self.lent.add(Totals::of(receipt, dispute)),
            Side::Borrowed => self.borrowed.add(Totals::of(receipt, dispute)),
        }
    }
}

/// One period at one site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Book {
    pub statement: Statement,
    /// The same, as it was signed at the closing.
    pub seal: Option<Signed<Statement>>,
}

enveloped!(Book, Book, version 1, max 4 * KIB);

impl Book {
    pub fn entry_key(period: Period, number: u64) -> Key {
        Table::Entries.key().index(period.0).number(number)
    }
}

/// Where a receipt's entry is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filing {
    pub side: Side,
    pub id: ReceiptId,
    pub period: Period,
    pub number: u64,
    /// What is agreed for the attempt after its corrections. Kept with its first receipt.
    pub net: i64,
}

enveloped!(Filing, Filing, version 1, max KIB);

impl Filing {
    pub(super) fn prefix(other: SiteId) -> Key {
        Table::Filings.key().site(other)
    }

    pub fn key(other: SiteId, side: Side, id: ReceiptId) -> Key {
        id.below(Self::prefix(other).bytes(&[side as u8]))
    }
}

/// The store as it will be once this step is written.
pub(super) struct Draft<'a, R> {
    pub records: &'a R,
    pub batch: &'a mut Batch,
}

impl<R: Records> Draft<'_, R> {
    pub fn get<T: Enveloped>(&self, key: &Key) -> Result<Option<T>, R::Error> {
        match self.batch.0.get(key) {
            Some(unflushed) => Ok(unflushed.as_deref().map(codec::decode).transpose()?),
            None => self.records.get(key),
        }
    }

    pub fn entry(&self, filing: &Filing) -> Result<Option<Entry>, R::Error> {
        self.get(&Book::entry_key(filing.period, filing.number))
    }

    /// An entry, and what is agreed for its attempt if it is the first.
    pub fn find(&self, other: SiteId, side: Side, id: ReceiptId) -> Result<Option<(Entry, i64)>, R::Error> {
        let Some(filing) = self.get(&Filing::key(other, side, id))? else { return Ok(None) };
        Ok(self.entry(&filing)?.map(|entry| (entry, filing.net)))
    }
}

pub(super) struct Books {
    me: Member,
    pub periods: BTreeMap<Period, Book>,
    /// The agreed amounts of all periods, by the other site.
    amounts: BTreeMap<(SiteId, Side), i64>,
}

impl Books {
    pub fn restore<R: Records>(me: Member, records: &R) -> Result<Self, R::Error> {
        let books = records.all::<Book>(&Table::Books.key())?;
        let periods = books.into_iter().map(|book| (book.statement.period, book)).collect();
        let mut books = Self { me, periods, amounts: BTreeMap::new() };
        for Balance { account, totals } in records.all(&Table::Balances.key())? {
            books.count(&account, totals);
        }
        Ok(books)
    }

    fn count(&mut self, account: &Account, added: Totals) {
        let amount = self.amounts.entry((account.site, account.side)).or_default();
        *amount = amount.saturating_add(added.amount);
    }

    pub fn amount(&self, other: SiteId, side: Side) -> i64 {
        self.amounts.get(&(other, side)).copied().unwrap_or(0)
    }

    pub fn is_closed(&self, period: Period) -> bool {
        self.periods.get(&period).is_some_and(|book| book.seal.is_some())
    }

    pub fn change<T>(&mut self, period: Period, batch: &mut Batch, change: impl FnOnce(&mut Book) -> T) -> T {
        let empty = || Book { statement: Statement::empty(self.me.clone(), period, None), seal: None };
        let book = self.periods.entry(period).or_insert_with(empty);
        let outcome = change(book);
        batch.put(Table::Books.key().index(period.0), book);
        outcome
    }

    /// Appends an entry to the first open period from its own on, unless its receipt has one already.
    pub fn file<R: Records>(&mut self, entry: &Entry, draft: &mut Draft<R>) -> Result<(), R::Error> {
        let (receipt, dispute) = entry.peek()?;
        let (account, added, id) =
            (Account::of(&receipt, self.me.id), Totals::of(&receipt, dispute), receipt.id());
        let key = |id| Filing::key(account.site, account.side, id);
        if draft.get::<Filing>(&key(id))?.is_some() {
            return Ok(());
        }
        let mut period = Period::of(receipt.issued);
        while self.is_closed(period) {
            period = period.next();
        }
        let bytes = codec::encode(entry);
        let number = self.change(period, draft.batch, |book| {
            book.statement.append(&bytes, &receipt, dispute);
            book.statement.entries
        });
        draft.batch.0.insert(Book::entry_key(period, number), Some(bytes));

        let first = key(ReceiptId::first(id.attempt));
        if id.correction.is_some()
            && let Some(filing) = draft.get::<Filing>(&first)?
        {
            draft.batch.put(first, &Filing { net: filing.net.saturating_add(added.amount), ..filing });
        }
        draft.batch.put(key(id), &Filing { side: account.side, id, period, number, net: added.amount });

        self.count(&account, added);
        let key = Balance::prefix(period).bytes(&Digest::of(&codec::fingerprint(&account)).0);
        let mut balance = draft.get(&key)?.unwrap_or(Balance { account, totals: Totals::default() });
        balance.totals.add(added);
        draft.batch.put(key, &balance);
        Ok(())
    }
}
