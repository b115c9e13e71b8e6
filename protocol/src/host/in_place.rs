//! The terms of a script that runs among its owner's files, whatever its share's isolation.

use std::sync::Arc;

use super::{Hosted, HostedPhase};
use crate::outcome::Report;

impl Hosted {
    /// Only this site's own signature says whose account a job may have, so a guest gets none.
    pub(super) fn settle_in_place(&mut self) {
        let Some(place) = self.assignment.spec.peek().ok().and_then(|spec| spec.in_place().cloned()) else {
            return;
        };
        if self.assignment.guest {
            let reason = "a script runs in place only at its own site".to_owned();
            self.phase = HostedPhase::Ended(Report::unstarted(Some(reason)));
        } else if !matches!(self.phase, HostedPhase::Ended(_)) {
            let terms = Arc::make_mut(&mut self.assignment);
            (terms.confined, terms.tenancy) = (false, None);
            terms.account = (!place.as_node).then(|| self.owner.name.clone());
        }
    }
}
