//! What an admin has ordered on a running site. It lasts until it is undone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    codec::MIB,
    enveloped,
    ids::{ShareChoice, ShareName, SiteName, User, Users},
    outcome::brief,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Controls {
    /// With the reason that users are shown.
    pub drained: BTreeMap<ShareChoice, String>,
    pub banned: BTreeSet<Users>,
}

enveloped!(Controls, Controls, version 1, max 64 * MIB);

#[derive(Clone, Debug)]
pub enum Control {
    /// Take no more jobs, and give back those that have not started.
    Drain {
        shares: ShareChoice,
        reason: Option<String>,
    },
    /// With no queue and no manager, it ends every drain.
    Resume(ShareChoice),
    /// Stop their jobs here and take no more. A site that is banned whole is sent none either.
    Ban(Users),
    Unban(Users),
}

impl Controls {
    pub(crate) fn apply(&mut self, control: Control) {
        match control {
            Control::Drain { shares, reason } => {
                let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
                self.drained.insert(shares, brief(format!("its admin has drained it{reason}")));
            }
            Control::Resume(shares) => self.drained.retain(|drained, _| !shares.covers(drained)),
            Control::Ban(users) => drop(self.banned.insert(users)),
            Control::Unban(users) => drop(self.banned.remove(&users)),
        }
    }

    pub fn drain_of(&self, share: &ShareName) -> Option<&String> {
        self.drained.iter().find(|(drained, _)| drained.allows(share)).map(|(_, reason)| reason)
    }

    pub fn bans(&self, user: &User) -> bool {
        self.bans_site(&user.site)
            || self.banned.contains(&Users { site: user.site.clone(), name: Some(user.name.clone()) })
    }

    pub fn bans_site(&self, site: &SiteName) -> bool {
        self.banned.contains(&Users { site: site.clone(), name: None })
    }
}
