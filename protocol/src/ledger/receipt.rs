//! What a host signs, and what its origin signs in answer.

use std::{fmt, num::NonZeroU64, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    charter::Charter,
    codec::{CodecError, KIB},
    enveloped,
    host::Hosted,
    ids::{AttemptId, Label, SiteId, User},
    membership::Member,
    outcome::{Ending, Report},
    record::Key,
    resources::{CPUS, GPUS, Quantities},
    signed::Signed,
    time::Timestamp,
};

/// What members pay each other for a second of each. The rest is metered, and free.
pub const CREDITS_PER_SECOND: [(&str, u64); 2] = [(CPUS, 1), (GPUS, 20)];

/// A host's word on what one attempt has used, or a correction of its amount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub host: Member,
    pub origin: Member,
    pub attempt: AttemptId,
    /// By the host's clock. It names the period at both ends.
    pub issued: Timestamp,
    pub job: Purpose,
    pub outcome: Outcome,
    pub elements: u32,
    /// What each element held while it ran. A host's rounding up is not in it.
    pub grant: Quantities,
    /// What the elements ran for in all, rounded up.
    pub seconds: u64,
    /// What the origin owes the host.
    pub amount: i64,
    pub unit: Unit,
    pub correction: Option<Correction>,
}

enveloped!(Receipt, Receipt, version 1, max 10 * KIB);

/// Whose job it was, and what for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purpose {
    pub owner: User,
    pub project: Option<Label>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Correction {
    /// Random, so that a restored host cannot use one twice.
    pub id: NonZeroU64,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Credits,
}

/// An attempt has the last of these that any of its elements has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded,
    Cancelled,
    Failed,
    HostFailed,
}

/// Tells a host's receipts apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReceiptId {
    pub attempt: AttemptId,
    pub correction: Option<NonZeroU64>,
}

impl ReceiptId {
    pub fn first(attempt: AttemptId) -> Self {
        Self { attempt, correction: None }
    }

    pub(super) fn below(self, prefix: Key) -> Key {
        prefix.attempt(self.attempt).number(self.correction.map_or(0, NonZeroU64::get))
    }
}

impl Receipt {
    /// `None` if nothing has started.
    pub(crate) fn of(hosted: &Hosted, report: &Report, host: &Member, now: Timestamp) -> Option<Self> {
        let (assignment, results) = (&hosted.assignment, || report.results.iter());
        let outcome = results().map(|result| Outcome::of(&result.ending)).max()?;
        let spec = assignment.spec.peek().ok()?;
        let mut grant = assignment.grant.clone();
        for (name, _) in CREDITS_PER_SECOND {
            grant.set(name, grant.get(name).min(spec.part().resources.quantities.get(name)));
        }
        let wall = results().fold(Duration::ZERO, |sum, result| sum.saturating_add(result.usage.wall));
        let receipt = Self {
            host: host.clone(),
            origin: Member { id: assignment.origin, name: hosted.origin_name.clone() },
            attempt: assignment.attempt,
            issued: now,
            job: Purpose { owner: hosted.owner.clone(), project: spec.project, name: spec.name },
            outcome,
            elements: report.results.len() as u32,
            grant,
            seconds: wall.as_secs().saturating_add((wall.subsec_nanos() > 0).into()),
            amount: 0,
            unit: Unit::Credits,
            correction: None,
        };
        Some(Self { amount: receipt.price(), ..receipt })
    }

    pub fn id(&self) -> ReceiptId {
        ReceiptId { attempt: self.attempt, correction: self.correction.as_ref().map(|it| it.id) }
    }

    /// In seconds of one unit of that resource.
    pub fn used(&self, resource: &str) -> u64 {
        self.grant.get(resource).saturating_mul(self.seconds)
    }

    pub fn price(&self) -> i64 {
        let each = CREDITS_PER_SECOND.map(|(name, rate)| self.used(name).saturating_mul(rate));
        each.into_iter().fold(0, i64::saturating_add_unsigned)
    }

    /// A correction of this receipt. It meters nothing.
    pub(super) fn corrected(&self, amount: i64, correction: Correction, issued: Timestamp) -> Self {
        Self { issued, elements: 0, seconds: 0, amount, correction: Some(correction), ..self.clone() }
    }

    /// Which side of it a site is on, and the site on the other.
    pub fn seen_from(&self, site: SiteId) -> (Side, &Member) {
        if self.host.id == site { (Side::Lent, &self.origin) } else { (Side::Borrowed, &self.host) }
    }
}

impl Outcome {
    fn of(ending: &Ending) -> Self {
        match ending {
            Ending::Cancelled => Self::Cancelled,
            _ if ending.is_success() => Self::Succeeded,
            _ if ending.is_mishap() => Self::HostFailed,
            _ => Self::Failed,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Succeeded => "succeeded",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
            Self::HostFailed => "host-failed",
        })
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("credits")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Side {
    Lent,
    Borrowed,
}

/// An origin's answer to a receipt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Countersignature {
    pub receipt: Signed<Receipt>,
    pub dispute: Option<Dispute>,
}

enveloped!(Countersignature, Countersignature, version 1, max 11 * KIB);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dispute {
    Signature,
    NotAwarded,
    OtherJob,
    Grant,
    Time,
    Price,
    Correction,
}

impl fmt::Display for Dispute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Signature => "the signature is not the host's",
            Self::NotAwarded => "the origin has no record of awarding this attempt to this host",
            Self::OtherJob => "the job has another owner, project or name",
            Self::Grant => "it charges for more than the job asked for",
            Self::Time => "it charges for more time than has passed since the award",
            Self::Price => "the amount does not follow from the use",
            Self::Correction => "it takes the attempt's amount below zero, or above what was agreed",
        })
    }
}

/// A receipt with its answer. Both sites keep the same bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry(pub Signed<Countersignature>);

enveloped!(Entry, LedgerEntry, version 1, max 12 * KIB);

impl Entry {
    /// Without a check, for what this site verified before storing it.
    pub fn peek(&self) -> Result<(Receipt, Option<Dispute>), CodecError> {
        let Countersignature { receipt, dispute } = self.0.peek()?;
        Ok((receipt.peek()?, dispute))
    }

    /// If the origin has signed it, and so has the host unless that is what is disputed.
    pub fn verify(&self, charter: &Charter) -> Option<(Receipt, Option<Dispute>)> {
        let Countersignature { receipt: signed, dispute } = self.0.peek().ok()?;
        let receipt = signed.peek().ok()?;
        let holds = charter.has_signed(receipt.origin.id, &self.0)
            && (dispute == Some(Dispute::Signature) || charter.has_signed(receipt.host.id, &signed));
        holds.then_some((receipt, dispute))
    }
}
