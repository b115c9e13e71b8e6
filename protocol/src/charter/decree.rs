//! The facts by which a federation is governed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    codec::KIB,
    enveloped,
    ids::{Digest, SiteId},
    login::UserRevocation,
    membership::Certificate,
    signed::Signed,
};

/// A fact that every member is told at once and keeps for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decree {
    /// An admin's word that a site is an admin too.
    Appoint(Office),
    /// An admin's word that another is one no longer.
    Dismiss {
        office: Office,
        /// The one that the site has by now. It is not appointed again under it.
        key: SiteId,
        upheld: Upheld,
    },
    /// An admin's word that another site is a member no longer.
    Expel {
        site: SiteId,
        /// Whether its name passes to another site that was admitted under it.
        yields_name: bool,
        upheld: Upheld,
    },
    /// The last word of a site's key. Without a successor, the site leaves.
    Retire {
        certificate: Certificate,
        successor: Option<Signed<Succession>>,
        upheld: Upheld,
    },
    /// A member's word that it found a decree in force. Of two that exclude each other, the better witnessed stands.
    Witness {
        certificate: Certificate,
        decree: Digest,
    },
    RevokeUser(UserRevocation),
}

// Room to uphold 24,000 acts.
enveloped!(Decree, Decree, version 1, max 768 * KIB);

/// The certificates and decrees that outlast their signer's right to make them. No clock could tell
/// those that came before from those that only claim to.
pub type Upheld = BTreeSet<Digest>;

/// A term as admin. It covers this key of the site, and those that follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Office {
    pub site: SiteId,
    pub key: SiteId,
}

/// A new key's word that it belongs to this site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Succession(pub SiteId);

enveloped!(Succession, Succession, version 1, max KIB);

/// A decree whose signatures have been checked.
#[derive(Debug)]
pub(super) struct Act {
    pub digest: Digest,
    pub signer: SiteId,
    pub decree: Decree,
    /// The site that it is about, or else the one that makes it.
    pub subject: SiteId,
}

impl Act {
    pub fn upholds(&self, act: Option<Digest>) -> bool {
        match &self.decree {
            Decree::Dismiss { upheld, .. } | Decree::Expel { upheld, .. } | Decree::Retire { upheld, .. } => {
                act.is_some_and(|act| upheld.contains(&act))
            }
            _ => false,
        }
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.decree, Decree::Dismiss { .. } | Decree::Expel { .. } | Decree::Retire { .. })
    }

    pub fn ends(&self, ended: Office) -> bool {
        match self.decree {
            Decree::Dismiss { office, .. } => office == ended,
            Decree::Expel { site, .. } => site == ended.site,
            _ => false,
        }
    }

    pub fn successor(&self) -> Option<SiteId> {
        match &self.decree {
            Decree::Retire { successor, .. } => successor.as_ref().map(Signed::signer),
            _ => None,
        }
    }
}
