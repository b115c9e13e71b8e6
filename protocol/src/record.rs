//! The layout of the store: which record stands under which key.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::{
    codec::{self, Enveloped, KIB},
    enveloped,
    ids::{AttemptId, JobId, SiteId, User, UserName},
};

/// The first byte of a key. The values are stored, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Table {
    /// name → [`Counter`]
    Counters = b'c',
    /// job → `Submitted`
    Specs = b's',
    /// job → `JobRecord`, while unfinished
    LiveJobs = b'l',
    /// job → `JobRecord`
    FinishedJobs = b'f',
    /// job number → job
    JobOrder = b'o',
    /// owner, job number → job
    JobsByOwner = b'u',
    /// attempt → `Placed`
    Placed = b'p',
    /// job, index → `Element`
    Elements = b'e',
    /// host → `AwardsMade`
    AwardsMade = b'a',
    /// attempt → `Hosted`
    Hosted = b'h',
    /// origin → `SeenAwards`
    AwardsSeen = b't',
    /// origin, award sequence → `AuditRecord`
    Audit = b'r',
    /// another site's user → `Visitor`
    Visitors = b'v',
    /// user, another site that has jobs of theirs → `Visited`
    Visited = b'V',
    /// pool account → `Tenancy`
    Tenancies = b'y',
    /// site → `Heard`
    Heard = b'g',
    /// nothing → `Unsettled`, until every member has reported after a restore
    Recovery = b'R',
    /// nothing → `Controls`
    Controls = b'C',
    /// site → its card
    Sites = b'm',
    /// count → a decree, in the order in which they were enacted here
    Decrees = b'D',
    /// site → its last advert, in a federation small enough to link to all
    Adverts = b'A',
    /// invitation → the site that used it
    Redemptions = b'i',
    /// origin, receipt → `Unanswered`
    Unanswered = b'U',
    /// host, attempt → `Commission`
    Commissions = b'O',
    /// period → `Book`
    Books = b'B',
    /// period, count → the ledger's `Entry`
    Entries = b'E',
    /// the other site, side, receipt → `Filing`
    Filings = b'F',
    /// period, the hash of an account → `Balance`
    Balances = b'b',
    /// site → `Reconciled`, since the last restore
    Reconciled = b'L',
}

/// Numbers are big-endian, so keys sort as their parts do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub Vec<u8>);

impl Table {
    /// The prefix of all this table's keys.
    pub fn key(self) -> Key {
        Key(vec![self as u8])
    }
}

/// Longer than any key.
const KEY_BYTES_MAX: usize = 160;

impl Key {
    /// Every key that begins with this one.
    pub fn and_below(&self) -> RangeInclusive<Key> {
        self.clone()..=self.clone().bytes(&[u8::MAX; KEY_BYTES_MAX])
    }

    pub fn bytes(mut self, part: &[u8]) -> Self {
        self.0.extend(part);
        self
    }

    pub fn job(self, job: JobId) -> Self {
        self.bytes(&job.0)
    }

    pub fn site(self, site: SiteId) -> Self {
        self.bytes(&site.0)
    }

    pub fn index(self, index: u32) -> Self {
        self.bytes(&index.to_be_bytes())
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    pub fn attempt(self, attempt: AttemptId) -> Self {
        self.job(attempt.job).index(attempt.number)
    }

    pub fn account(self, account: &UserName) -> Self {
        self.bytes(account.as_str().as_bytes()).bytes(&[0])
    }

    pub fn user(self, user: &User) -> Self {
        self.account(&user.name).bytes(user.site.as_str().as_bytes()).bytes(&[0])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter(pub u64);

enveloped!(Counter, Counter, version 1, max KIB);
enveloped!(JobId, JobId, version 1, max KIB);

/// Changes that reach the disk together or not at all. `None` removes a key.
#[derive(Clone, Debug, Default)]
pub struct Batch(pub BTreeMap<Key, Option<Vec<u8>>>);

impl Batch {
    pub fn put<T: Enveloped>(&mut self, key: Key, record: &T) {
        self.0.insert(key, Some(codec::encode(record)));
    }

    pub fn remove(&mut self, key: Key) {
        self.0.insert(key, None);
    }
}

/// Stored records, as the state machines read them when they start.
pub trait Records {
    type Error: From<codec::CodecError>;

    /// The values whose keys lie in this range, in key order.
    fn values(&self, keys: RangeInclusive<Key>) -> impl Iterator<Item = Result<Vec<u8>, Self::Error>>;

    /// The records whose keys begin with `prefix`.
    fn all<T: Enveloped>(&self, prefix: &Key) -> Result<Vec<T>, Self::Error> {
        self.values(prefix.and_below()).map(|value| Ok(codec::decode(&value?)?)).collect()
    }

    fn get<T: Enveloped>(&self, key: &Key) -> Result<Option<T>, Self::Error> {
        self.values(key.clone()..=key.clone()).next().map(|value| Ok(codec::decode(&value?)?)).transpose()
    }
}

/// A store in memory, for simulations.
impl Records for BTreeMap<Key, Vec<u8>> {
    type Error = codec::CodecError;

    fn values(&self, keys: RangeInclusive<Key>) -> impl Iterator<Item = Result<Vec<u8>, Self::Error>> {
        self.range(keys).map(|(_, value)| Ok(value.clone()))
    }
}
