//! Who places this site's jobs just now, and how.

use std::fmt;

use gridmoot_protocol::ids::SiteName;

use super::types::PlacementStatus;
use crate::daemon::Core;

impl PlacementStatus {
    pub(crate) fn of(core: &Core, home: &SiteName) -> Self {
        let origin = core.site.origin();
        let (placement, is_delegated) = (origin.placement(), origin.broker(core.now.moment).is_some());
        let other = placement.broker.as_ref().filter(|broker| *broker != home);
        let problem = other.filter(|_| !is_delegated).map(|broker| {
            let trouble = match core.roster().named(broker) {
                None => "is no member of the federation (`gridmoot sites` lists them)",
                Some(entry) if entry.status.is_gone() => "is no longer a member",
                Some(_)
                    if core
                        .site
                        .controls()
                        .banned
                        .iter()
                        .any(|it| it.site == *broker && it.name.is_none()) =>
                {
                    "is banned here"
                }
                Some(_) => "does not answer",
            };
            format!("the broker {broker} {trouble}, so this site places its own jobs")
        });
        Self {
            strategy: placement.strategy.to_string(),
            fan_out: placement.fan_out,
            broker: placement.broker.as_ref().map(ToString::to_string),
            decided_by: other.filter(|_| is_delegated).unwrap_or(home).to_string(),
            is_delegated,
            problem,
        }
    }
}

impl fmt::Display for PlacementStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { strategy, fan_out, decided_by, .. } = self;
        match self.is_delegated {
            true => write!(f, "by the broker {decided_by}, or {strategy} if it is silent; fan-out {fan_out}"),
            false => write!(f, "{strategy}; fan-out {fan_out}"),
        }
    }
}
