//! What an origin holds a receipt against.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CREDITS_PER_SECOND, Dispute, Purpose, Receipt};
use crate::{
    codec::KIB,
    enveloped,
    ids::{AttemptId, SiteId},
    record::{Key, Table},
    resources::Quantities,
    spec::Spec,
    time::Timestamp,
};

/// For rounding, and with [`DRIFT`] for clocks that do not keep the same pace.
const SLACK_SECONDS: u64 = 2;
/// One part in so many.
const DRIFT: u64 = 100;

/// What was awarded. It is stored only if the origin gives an attempt up before it has a receipt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commission {
    job: Purpose,
    asked: Quantities,
    awarded: Timestamp,
    /// What had passed by the monotonic clock, which counts if the other has been set back.
    lasted: Duration,
}

enveloped!(Commission, Commission, version 1, max 8 * KIB);

impl Commission {
    pub fn new(spec: Spec, awarded: Timestamp, lasted: Duration) -> Self {
        Self {
            asked: spec.part().resources.quantities.clone(),
            job: Purpose { owner: spec.owner, project: spec.project, name: spec.name },
            awarded: awarded.max(spec.submitted),
            lasted,
        }
    }

    pub(super) fn key(host: SiteId, attempt: AttemptId) -> Key {
        Table::Commissions.key().site(host).attempt(attempt)
    }

    pub(super) fn dispute(&self, receipt: &Receipt, now: Timestamp) -> Option<Dispute> {
        // A clock that stands before the award proves nothing against the host.
        let passed =
            now.0.checked_sub(self.awarded.0).map(|micros| Duration::from_micros(micros).max(self.lasted));
        let most = passed.map_or(u64::MAX, |time| time.as_secs() + time.as_secs() / DRIFT + SLACK_SECONDS);
        if receipt.job != self.job {
            Some(Dispute::OtherJob)
        } else if CREDITS_PER_SECOND.iter().any(|(name, _)| receipt.grant.get(name) > self.asked.get(name)) {
            Some(Dispute::Grant)
        } else if receipt.seconds > most {
            Some(Dispute::Time)
        } else {
            (receipt.amount != receipt.price()).then_some(Dispute::Price)
        }
    }
}
