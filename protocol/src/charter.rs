//! What has been decreed in a federation since its founding, and who may decree what.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    codec::{Enveloped, KIB},
    enveloped,
    ids::{FederationId, SiteId, User},
    login::UserRevocation,
    membership::{Certificate, Founding, Member},
    signed::Signed,
};

/// A fact that every member is told at once and keeps for good. None is ever taken back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decree {
    /// An admin's word that a site is a member no longer.
    Expel(SiteId),
    RevokeUser(UserRevocation),
}

enveloped!(Decree, Decree, version 1, max KIB);

#[derive(Clone, Debug)]
pub struct Charter {
    founding: Founding,
    federation: FederationId,
    expelled: BTreeSet<SiteId>,
    revoked_users: BTreeMap<User, UserRevocation>,
}

impl Charter {
    pub fn new(founding: Founding) -> Self {
        Self {
            federation: founding.id(),
            founding,
            expelled: BTreeSet::new(),
            revoked_users: BTreeMap::new(),
        }
    }

    /// Returns the decree, unless its signer had no right to it.
    pub fn enact(&mut self, signed: &Signed<Decree>) -> Option<Decree> {
        let decree = signed.verify(self.federation).ok()?;
        match &decree {
            Decree::Expel(site) if self.founding.admins.contains(&signed.signer()) => {
                self.expelled.insert(*site);
            }
            Decree::Expel(_) => return None,
            Decree::RevokeUser(revocation) => {
                let user = revocation.subject(signed, self)?;
                self.revoked_users.entry(user).or_insert_with(|| revocation.clone()).absorb(revocation);
            }
        }
        Some(decree)
    }

    pub fn federation(&self) -> FederationId {
        self.federation
    }

    /// The member that a certificate names, if an admin signed it.
    pub fn check(&self, certificate: &Certificate) -> Option<Member> {
        self.founding.check(certificate)
    }

    /// What was signed, if this site signed it.
    pub fn word_of<T: Enveloped>(&self, site: SiteId, signed: &Signed<T>) -> Option<T> {
        (signed.signer() == site).then(|| signed.verify(self.federation).ok())?
    }

    pub fn revocation_of(&self, user: &User) -> Option<&UserRevocation> {
        self.revoked_users.get(user)
    }

    pub fn is_expelled(&self, site: SiteId) -> bool {
        self.expelled.contains(&site)
    }
}
