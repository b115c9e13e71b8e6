//! What origins and hosts say to each other. Any message may be lost, repeated or overtaken.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    codec::{self, MIB},
    continuity::Stamp,
    enveloped,
    ids::{AttemptId, ShapeId, ShareName},
    index_set::IndexSet,
    ledger::{Entry, LedgerNote, Receipt},
    outcome::Report,
    placement::{Consultation, Prospect, Standing, Verdict},
    signed::Signed,
    spec::{Needs, Spec},
};

/// How long a sender waits for an answer before it says the same again.
pub const RESEND_AFTER: Duration = Duration::from_secs(2);
/// How often standing requests and the progress of attempts are repeated.
pub const REFRESH_AFTER: Duration = Duration::from_secs(10);
/// How long a host holds what it has offered.
pub const HOLD_FOR: Duration = RESEND_AFTER;
/// Long enough for another host to take a job out of its queue.
pub const KEEP_FOR: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub stamp: Stamp,
    /// The highest stamp that the sender has had from the receiver.
    pub echo: Stamp,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// Nothing but the stamps.
    Hello,
    ToHost(ToHost),
    ToOrigin(ToOrigin),
    /// Answered by [`ToOrigin::Verdict`].
    ToBroker(Consultation),
    ToLedger(LedgerNote),
}

enveloped!(Message, Message, version 1, max 2 * MIB);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToHost {
    Request(Box<Request>),
    Award(Award),
    /// Start nothing more of this attempt, and kill the running element if it is in `cancel`.
    /// With an empty set this is a withdrawal.
    Stop {
        attempt: AttemptId,
        cancel: IndexSet,
    },
    /// The report is safe at the origin, so the host may forget the attempt.
    Release {
        attempt: AttemptId,
        /// To its receipt. The ledger puts it in.
        answer: Option<Entry>,
    },
    /// From a restored origin: what became of its awards, from this one on?
    Recall {
        from: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToOrigin {
    Offer(Offer),
    /// The host has journalled the award. Repeated as the attempt moves on.
    Accept {
        attempt: AttemptId,
        progress: Progress,
        note: Option<String>,
    },
    /// Also how an award is turned down: with no element started.
    Report {
        attempt: AttemptId,
        report: Report,
        /// The ledger puts it in, until it has an answer.
        receipt: Option<Signed<Receipt>>,
    },
    /// The host turns down a request for a reason that its advert does not show.
    Refusal {
        shape: ShapeId,
        reason: String,
    },
    /// The host answered this award once, and no longer has the attempt.
    Forgotten {
        attempt: AttemptId,
    },
    Recalled(Recalled),
    /// The answer to a request that asked for one, and cannot be offered anything yet.
    Prospect {
        shape: ShapeId,
        prospect: Prospect,
    },
    Verdict(Verdict),
}

/// The most recollections in one message.
pub const RECALLED_MAX: usize = 2048;

/// One page of the answer to [`ToHost::Recall`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recalled {
    pub from: u64,
    #[serde(deserialize_with = "codec::at_most::<RECALLED_MAX, _, _>")]
    pub attempts: Vec<Recollection>,
    pub next: Option<u64>,
    /// The highest award that the host has answered.
    pub highest: u64,
    /// `false` if the host has since dropped its audit records for some.
    pub whole: bool,
    /// The generation that the host's own last restore leapt to, or 0.
    pub restored_at: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recollection {
    pub sequence: u64,
    pub attempt: AttemptId,
    pub share: ShareName,
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// The host still has it, running or ended.
    Held {
        indices: IndexSet,
        spec: Signed<Spec>,
    },
    Released {
        ran: IndexSet,
        succeeded: IndexSet,
    },
}

/// An origin's standing demand for one shape. Each replaces the last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub shape: ShapeId,
    pub needs: Needs,
    /// How many elements could start. Zero ends the request.
    pub lanes: u32,
    /// How many of them would take a place in a busy batch system's queue.
    pub queue_lanes: u32,
    pub standing: Standing,
    /// Whether to answer even with nothing to offer.
    pub wants_prospect: bool,
    /// The last offer that the origin has used or declined, whose hold may now end.
    pub answered: Option<u64>,
    /// An offer for a job that is being withdrawn from another host, to be held for [`KEEP_FOR`].
    pub keeps: Option<u64>,
}

/// Capacity that a host holds for a moment. A lane runs one attempt, an element at a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub number: u64,
    pub shape: ShapeId,
    pub share: ShareName,
    pub lanes: u32,
    pub start: Start,
    /// How long a lane goes on starting elements. Zero means one element for each lane.
    pub pack_for: Duration,
    pub prospect: Prospect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    Now,
    /// Behind other work in the batch system's queue.
    Queued,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Award {
    /// Counts this origin's awards to this host, so that a host remembers them all as one range.
    pub sequence: u64,
    /// The host's generation when the award was made. A host restored since cannot say that it never ran it.
    pub host_generation: u64,
    pub attempt: AttemptId,
    pub shape: ShapeId,
    pub share: ShareName,
    pub indices: IndexSet,
    pub spec: Signed<Spec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Progress {
    Staging,
    Queued,
    Running,
}
