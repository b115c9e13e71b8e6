//! The decrees that a site makes, from what it knows, and why it may not.

use super::{Charter, Decree, Office, Status, Succession, Upheld, WITNESSES_ENOUGH, keys::KEYS_MAX};
use crate::{
    ids::{SiteId, SiteName},
    membership::Certificate,
    signed::SiteKey,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("only an admin of the federation can do this: ask {}", .0.iter().map(SiteName::as_str).collect::<Vec<_>>().join(" or "))]
    NotAdmin(Vec<SiteName>),
    #[error(
        "an admin cannot remove itself, so that the federation is never left without one. Have another admin run `gridmoot admin dismiss` for this site; `gridmoot admin appoint SITE` makes one"
    )]
    OwnOffice,
    #[error("that site is not a member in good standing: see `gridmoot sites`")]
    NotMember,
    #[error("that site is not an admin: `gridmoot admin` lists them")]
    NoOffice,
    #[error(
        "that site was dismissed under the key that it still has. It must run `gridmoot rotate-key` first, so that nothing it signed meanwhile comes into force"
    )]
    KeyDismissed,
    #[error("this site has had {KEYS_MAX} keys, which is the limit")]
    TooManyKeys,
}

impl Charter {
    pub fn require_admin(&self, me: SiteId) -> Result<(), Objection> {
        let names =
            self.admins().into_iter().filter_map(|site| Some(self.admissions.get(&site)?.name.clone()));
        if self.is_admin(me) { Ok(()) } else { Err(Objection::NotAdmin(names.collect())) }
    }

    /// Nothing, if it is an admin already.
    pub fn appointment(&self, me: SiteId, site: SiteId) -> Result<Option<Decree>, Objection> {
        self.require_admin(me)?;
        let office = Office { site, key: self.key_of(site) };
        match self.status(site) {
            _ if self.is_admin(site) => Ok(None),
            Status::Member if self.has_ended(office) || self.was_dismissed_with(office) => {
                Err(Objection::KeyDismissed)
            }
            Status::Member => Ok(Some(Decree::Appoint(office))),
            _ => Err(Objection::NotMember),
        }
    }

    /// Two admins that appointed a site at once may have given it an office each.
    pub fn dismissal(&self, me: SiteId, site: SiteId) -> Result<Vec<Decree>, Objection> {
        let upheld = self.upheld_on_removing(me, site)?;
        let open = self.government.offices().filter(|office| office.site == site && !self.has_ended(*office));
        let key = self.key_of(site);
        let decrees =
            Vec::from_iter(open.map(|office| Decree::Dismiss { office, key, upheld: upheld.clone() }));
        if decrees.is_empty() { Err(Objection::NoOffice) } else { Ok(decrees) }
    }

    pub fn expulsion(&self, me: SiteId, site: SiteId) -> Result<Decree, Objection> {
        let upheld = self.upheld_on_removing(me, site)?;
        Ok(Decree::Expel { site, yields_name: self.rivals(site).next().is_some(), upheld })
    }

    pub fn rotation(
        &self,
        certificate: &Certificate,
        me: SiteId,
        next: &SiteKey,
    ) -> Result<Decree, Objection> {
        if self.keys.all(me).count() >= KEYS_MAX {
            return Err(Objection::TooManyKeys);
        }
        let successor = next.sign(self.federation, &Succession(me)).ok();
        Ok(Decree::Retire {
            certificate: certificate.clone(),
            successor,
            upheld: self.signed_by(self.key_of(me)),
        })
    }

    pub fn departure(&self, certificate: &Certificate, me: SiteId) -> Result<Decree, Objection> {
        if self.is_admin(me) {
            return Err(Objection::OwnOffice);
        }
        let upheld = self.signed_by(self.key_of(me));
        Ok(Decree::Retire { certificate: certificate.clone(), successor: None, upheld })
    }

    /// The witness that a member owes: to the removals of admins and the retirements of keys that it finds in force.
    pub fn testimony(&self, certificate: &Certificate, me: SiteId) -> Vec<Decree> {
        let is_owed = |act: &&std::sync::Arc<super::Act>| {
            let borne = self.witnesses.get(&act.digest);
            // A retirement that disowns the key's own acts could be meant to undo its site's dismissal.
            let is_whole = || {
                !matches!(act.decree, Decree::Retire { .. })
                    || self.signed_by(act.signer).into_iter().all(|own| act.upholds(Some(own)))
            };
            borne.is_none_or(|sites| sites.len() < WITNESSES_ENOUGH && !sites.contains(&me))
                && self.is_bystander(me, act)
                && is_whole()
        };
        let removals =
            self.government.endings.iter().filter(|act| !matches!(act.decree, Decree::Retire { .. }));
        let owed = removals.chain(self.keys.all_retirements()).filter(is_owed);
        owed.map(|act| Decree::Witness { certificate: certificate.clone(), decree: act.digest }).collect()
    }

    fn upheld_on_removing(&self, me: SiteId, site: SiteId) -> Result<Upheld, Objection> {
        self.require_admin(me)?;
        if site == me {
            return Err(Objection::OwnOffice);
        }
        let acts =
            self.keys.all(site).flat_map(|key| self.signed_by(key).into_iter().map(move |act| (key, act)));
        Ok(acts.filter(|(key, act)| self.stands(*key, *act)).map(|(_, act)| act).collect())
    }

    /// Of the acts that need a right, in force or not.
    fn signed_by(&self, key: SiteId) -> Upheld {
        let needs_right = |decree: &Decree| !matches!(decree, Decree::Retire { .. } | Decree::Witness { .. });
        let decrees = self.acts.iter().filter(|act| act.signer == key && needs_right(&act.decree));
        let certificates = self.admissions.values().filter(|admission| admission.signer == key);
        decrees.map(|act| act.digest).chain(certificates.map(|admission| admission.digest)).collect()
    }

    fn was_dismissed_with(&self, Office { site, key: held }: Office) -> bool {
        let mut endings = self.government.endings.iter().filter(|ending| ending.subject == site);
        endings.any(|ending| matches!(ending.decree, Decree::Dismiss { key, .. } if key == held))
    }

    fn has_ended(&self, office: Office) -> bool {
        self.government.endings.iter().any(|ending| ending.ends(office))
    }
}
