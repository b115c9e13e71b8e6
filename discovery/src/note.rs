//! What linked sites tell each other about membership and resources. Any note may be lost.

use std::{sync::Arc, time::Duration};

use gridmoot_protocol::{
    codec::{self, MIB},
    enveloped,
    filter::Filter,
    ids::SiteId,
    origin::Wish,
    signed::Signed,
};
use serde::{Deserialize, Serialize};

use crate::{
    advert::{Advert, Sequence},
    aggregate::{Aggregate, Changes, Promise},
    card::Fact,
    directory::Hearsay,
    roster::PARTS,
};

const PAGE_ITEMS_MAX: usize = 1024;
const PAGE_BYTES: usize = MIB;
pub const SUPER_PEERS_MAX: usize = 1024;
/// How many links a query may cross between two super-peers.
pub const HOPS_MAX: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// The first on a link. Whatever was sent on an earlier one is to be taken as lost.
    Greeting(Tie),
    Tie(Tie),
    Advert(Signed<Advert>),
    /// Other sites' adverts, and the receiver's own last one, which shows if it has lost writes.
    Hearsay(#[serde(deserialize_with = "codec::at_most::<PAGE_ITEMS_MAX, _, _>")] Vec<Hearsay>),
    /// Of the sender's roster. Answered by [`Self::Sums`] if the receiver's differs.
    Sum(u64),
    /// Answered by the facts in the parts that differ.
    Sums {
        #[serde(deserialize_with = "codec::at_most::<PARTS, _, _>")]
        parts: Vec<u64>,
        wants_yours: bool,
    },
    Facts(#[serde(deserialize_with = "codec::at_most::<PAGE_ITEMS_MAX, _, _>")] Vec<Fact>),
    Summary(Summary),
    /// To the sender's own aggregate. Each also renews it.
    Update {
        from: Sequence,
        to: Sequence,
        changes: Arc<Changes>,
    },
    /// The summaries that the sender has. Answered by those that it lacks.
    Holdings(#[serde(deserialize_with = "codec::at_most::<SUPER_PEERS_MAX, _, _>")] Vec<(SiteId, Sequence)>),
    /// To one's own super-peer, which searches the federation.
    Ask {
        search: u64,
        question: Arc<Question>,
    },
    Reply {
        search: u64,
        page: Page,
    },
    /// From that super-peer to another, about that one's own sites.
    Query {
        errand: Errand,
        hops_left: u8,
        question: Arc<Question>,
    },
    Answer {
        errand: Errand,
        page: Page,
    },
}

enveloped!(Note, Note, version 1, max 2 * MIB);

/// What one end wants of a link. It is closed once neither end keeps it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tie {
    pub keeps: bool,
    /// It wants the other's adverts.
    pub follows: bool,
    /// It wants every advert that the other has.
    pub sees_all: bool,
    /// The other is one of its super-peers.
    pub attached: bool,
    /// It is a super-peer.
    pub serves: bool,
}

/// A super-peer's aggregate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub of: SiteId,
    pub sequence: Sequence,
    /// The links between the sender and that super-peer.
    pub hops: u8,
    pub life_left: Duration,
    pub aggregate: Arc<Aggregate>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// The best few hosts for a job.
    Hosts(Box<Wish>),
    /// Every site that has such machines.
    Sites(Filter),
}

/// Names a query along its whole way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Errand {
    pub from: SiteId,
    pub search: u64,
    pub to: SiteId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    #[serde(deserialize_with = "codec::at_most::<PAGE_ITEMS_MAX, _, _>")]
    pub findings: Vec<Finding>,
    /// Set on the last.
    pub end: Option<End>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub hearsay: Hearsay,
    pub promise: Promise,
    /// The super-peer that holds it.
    pub holder: SiteId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    /// Every super-peer that could matter has answered.
    Whole,
    /// Some did not, or they have only just changed, so a site that fits may be missing.
    Partial,
    /// It was not put to any.
    Failed,
}

impl Note {
    /// About what it costs its receiver, in checks of a signature.
    pub fn work(&self) -> usize {
        match self {
            Self::Hearsay(all) => all.len(),
            Self::Facts(facts) => facts.len(),
            Self::Greeting(_) | Self::Sums { .. } | Self::Holdings(_) => 100,
            Self::Ask { .. } => 20,
            Self::Query { .. } => 4,
            _ => 1,
        }
    }
}

impl Finding {
    pub fn is_up(&self) -> bool {
        !self.hearsay.life_left.is_zero()
    }
}

impl Page {
    pub(crate) fn failed() -> Self {
        Self { findings: Vec::new(), end: Some(End::Failed) }
    }

    /// With an `end` there is at least one.
    pub(crate) fn all_of(findings: Vec<Finding>, end: Option<End>) -> Vec<Self> {
        let mut pages =
            Vec::from_iter(paged(findings).into_iter().map(|findings| Self { findings, end: None }));
        if end.is_some() {
            let last = pages.pop().unwrap_or_default();
            pages.push(Self { end, ..last });
        }
        pages
    }
}

/// Splits a list into pieces that each fit a note.
pub(crate) fn paged<T: Serialize>(items: Vec<T>) -> Vec<Vec<T>> {
    let (mut pages, mut bytes): (Vec<Vec<T>>, usize) = (Vec::new(), 0);
    for item in items {
        if pages.last().is_none_or(|page| page.len() == PAGE_ITEMS_MAX || bytes >= PAGE_BYTES) {
            pages.push(Vec::new());
            bytes = 0;
        }
        bytes += codec::fingerprint(&item).len();
        pages.last_mut().expect("there is one").push(item);
    }
    pages
}
