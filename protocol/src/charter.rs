//! Who belongs to a federation, under which name and key, and who governs it.
//!
//! All of that is worked out afresh from the set of certificates and decrees, so their order does not
//! matter. A decree that is void is kept too, since a later one may bring it into force.

mod decree;
mod government;
mod keys;
mod orders;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use self::{
    decree::Act,
    government::{Evidence, Government},
    keys::{KEYS_MAX, Keys},
};
pub use self::{
    decree::{Decree, Office, Succession, Upheld},
    orders::Objection,
};
use crate::{
    codec::Enveloped,
    ids::{Digest, FederationId, SiteId, SiteName, User},
    login::UserRevocation,
    membership::{Certificate, Founding, Member},
    signed::Signed,
};

/// More add no weight to a decree, so members stop bearing witness.
const WITNESSES_ENOUGH: usize = 5;
/// How many void decrees are kept of each key that has held office, and of all others together.
const VOID_MAX: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Member,
    /// Another site was admitted under its name. It is shut out until an admin has expelled one of them.
    Disputed,
    Left,
    Expelled,
    /// Its certificate is unknown, or was not upheld when its signer ceased to be an admin.
    Unvouched,
}

impl Status {
    /// Whether its jobs are given up.
    pub fn is_gone(self) -> bool {
        !matches!(self, Self::Member | Self::Disputed)
    }
}

#[derive(Clone, Debug)]
pub struct Charter {
    founding: Founding,
    federation: FederationId,
    admissions: BTreeMap<SiteId, Admission>,
    names: BTreeSet<(SiteName, SiteId)>,
    acts: Vec<Arc<Act>>,
    /// The sites that have witnessed each decree.
    witnesses: BTreeMap<Digest, BTreeSet<SiteId>>,
    keys: Keys,
    government: Government,
    /// With whether each has yielded its name.
    expelled: BTreeMap<SiteId, bool>,
    in_force: BTreeSet<Digest>,
    revoked_users: BTreeMap<User, UserRevocation>,
}

/// A certificate whose signature has been checked.
#[derive(Clone, Debug)]
struct Admission {
    name: SiteName,
    signer: SiteId,
    digest: Digest,
}

impl Charter {
    /// With decrees that were enacted before, in any order.
    pub fn new<'a>(founding: Founding, enacted: impl IntoIterator<Item = &'a Signed<Decree>>) -> Self {
        let mut charter = Self {
            federation: founding.id(),
            founding,
            admissions: BTreeMap::new(),
            names: BTreeSet::new(),
            acts: Vec::new(),
            witnesses: BTreeMap::new(),
            keys: Keys::default(),
            government: Government::default(),
            expelled: BTreeMap::new(),
            in_force: BTreeSet::new(),
            revoked_users: BTreeMap::new(),
        };
        charter.acts = enacted.into_iter().filter_map(|signed| charter.read(signed)).collect();
        charter.judge();
        charter
    }

    /// Takes a new decree, in force or not. `None` if nothing known here could give its signer a right to it.
    pub fn enact(&mut self, signed: &Signed<Decree>) -> Option<Decree> {
        let act = self.read(signed).filter(|act| self.is_admissible(act))?;
        self.acts.push(act.clone());
        self.judge();
        let account = |act: &Act| self.has_governed(act.signer).then_some(act.signer);
        let void = self.acts.iter().filter(|held| !self.in_force.contains(&held.digest));
        if !self.in_force.contains(&act.digest)
            && void.filter(|held| account(held) == account(&act)).count() > VOID_MAX
        {
            self.acts.pop();
            self.judge();
            return None;
        }
        Some(act.decree.clone())
    }

    fn read(&self, signed: &Signed<Decree>) -> Option<Arc<Act>> {
        let decree = signed.verify(self.federation).ok()?;
        let subject = match &decree {
            Decree::Appoint(office) | Decree::Dismiss { office, .. } => office.site,
            Decree::Expel { site, .. } => *site,
            Decree::Retire { certificate, .. }
            | Decree::Witness { certificate, .. }
            | Decree::RevokeUser(UserRevocation { certificate, .. }) => {
                certificate.verify(self.federation).ok()?.id
            }
        };
        if let Decree::Retire { successor: Some(successor), .. } = &decree {
            successor.verify(self.federation).ok().filter(|Succession(site)| *site == subject)?;
        }
        Some(Arc::new(Act { digest: signed.digest(), signer: signed.signer(), decree, subject }))
    }

    fn is_admissible(&self, act: &Act) -> bool {
        let may_have_had = |site, key| {
            site == key || self.acts.iter().any(|held| held.subject == site && held.successor() == Some(key))
        };
        let may_have_governed = |key| self.appointees().into_iter().any(|site| may_have_had(site, key));
        let is_own = |certificate: &Certificate| {
            may_have_had(act.subject, act.signer) && may_have_governed(certificate.signer())
        };
        match &act.decree {
            Decree::Appoint(_) | Decree::Dismiss { .. } | Decree::Expel { .. } => {
                may_have_governed(act.signer)
            }
            Decree::Retire { certificate, .. } => {
                is_own(certificate) && self.keys.retirements(act.subject).len() < KEYS_MAX
            }
            Decree::RevokeUser(revocation) => is_own(&revocation.certificate),
            // A former admin can certify any number of witnesses, and those must overturn nothing.
            Decree::Witness { certificate, decree } => {
                let witnessed = self.acts.iter().find(|held| held.digest == *decree);
                is_own(certificate)
                    && witnessed.is_some_and(|held| held.is_ending())
                    && self.witnesses.get(decree).is_none_or(|sites| !sites.contains(&act.subject))
                    && (self.in_force.contains(decree) || self.vouches(certificate))
            }
        }
    }

    /// Rightly or not.
    fn appointees(&self) -> BTreeSet<SiteId> {
        let appointed = self.acts.iter().filter(|act| matches!(act.decree, Decree::Appoint(_)));
        appointed.map(|act| act.subject).chain(self.founding.admins.iter().copied()).collect()
    }

    fn judge(&mut self) {
        let mut borne: BTreeMap<Digest, BTreeSet<SiteId>> = BTreeMap::new();
        let mut appointments = Vec::new();
        for act in &self.acts {
            match act.decree {
                Decree::Witness { decree, .. } => _ = borne.entry(decree).or_default().insert(act.subject),
                Decree::Appoint(office) => appointments.push((&**act, office)),
                _ => {}
            }
        }
        let count = |act: &Act, is_bystander: &dyn Fn(SiteId) -> bool| {
            let sites = borne.get(&act.digest).into_iter().flatten();
            sites.filter(|site| is_bystander(**site)).count().min(WITNESSES_ENOUGH)
        };
        self.keys = Keys::of(&self.acts, |act| count(act, &|site| site != act.subject));

        let appointees = self.appointees();
        let removals = self
            .acts
            .iter()
            .filter(|act| matches!(act.decree, Decree::Dismiss { .. } | Decree::Expel { .. }));
        let endings =
            removals.chain(self.keys.all_retirements()).filter(|act| appointees.contains(&act.subject));
        let evidence = Evidence { founders: &self.founding.admins, keys: &self.keys, appointments };
        self.government = evidence
            .weigh(endings.cloned().collect(), |act| count(act, &|site| self.is_bystander(site, act)));

        let is_in_force = |act: &&Arc<Act>| match &act.decree {
            Decree::Dismiss { .. } | Decree::Expel { .. } if appointees.contains(&act.subject) => {
                self.government.endings.iter().any(|ending| ending.digest == act.digest)
            }
            Decree::Appoint(_) | Decree::Dismiss { .. } | Decree::Expel { .. } => {
                self.government.right_to(&self.keys, act).is_some()
            }
            Decree::Retire { certificate, .. } => {
                self.vouches(certificate)
                    && self.keys.retirements(act.subject).iter().any(|it| it.digest == act.digest)
            }
            Decree::Witness { certificate, .. } => self.vouches(certificate),
            Decree::RevokeUser(revocation) => {
                let retirement = self.keys.retirements(act.subject).iter().find(|it| it.signer == act.signer);
                self.vouches(&revocation.certificate)
                    && self.has_had(act.subject, act.signer)
                    && retirement.is_none_or(|it| it.successor().is_none() || it.upholds(Some(act.digest)))
            }
        };
        let (mut in_force, mut expelled) = (BTreeSet::new(), BTreeMap::new());
        for act in self.acts.iter().filter(is_in_force) {
            in_force.insert(act.digest);
            if let Decree::Expel { site, yields_name, .. } = act.decree {
                *expelled.entry(site).or_default() |= yields_name;
            }
        }
        (self.witnesses, self.in_force, self.expelled) = (borne, in_force, expelled);
        self.revoked_users = self.gather_revocations();
    }

    fn gather_revocations(&self) -> BTreeMap<User, UserRevocation> {
        let mut revoked: BTreeMap<User, UserRevocation> = BTreeMap::new();
        for act in self
            .acts
            .iter()
            .filter(|act| self.in_force.contains(&act.digest) && !self.has_yielded(act.subject))
        {
            if let Decree::RevokeUser(revocation) = &act.decree
                && let Ok(site) = revocation.certificate.peek()
            {
                let user = User { name: revocation.name.clone(), site: site.name };
                revoked.entry(user).or_insert_with(|| revocation.clone()).absorb(revocation);
            }
        }
        revoked
    }

    fn has_yielded(&self, site: SiteId) -> bool {
        self.expelled.get(&site) == Some(&true)
    }

    fn is_bystander(&self, site: SiteId, act: &Act) -> bool {
        site != act.subject && !self.has_had(site, act.signer)
    }

    /// Notes a site's certificate, which [`Self::certified`] has passed, in place of any other.
    pub fn admit(&mut self, member: &Member, certificate: &Certificate) {
        let admission = Admission {
            name: member.name.clone(),
            signer: certificate.signer(),
            digest: certificate.digest(),
        };
        if let Some(old) = self.admissions.insert(member.id, admission) {
            self.names.remove(&(old.name, member.id));
        }
        self.names.insert((member.name.clone(), member.id));
    }

    pub fn founding(&self) -> &Founding {
        &self.founding
    }

    pub fn federation(&self) -> FederationId {
        self.federation
    }

    /// The site that a certificate names, if an admin's signature on it stands.
    pub fn certified(&self, certificate: &Certificate) -> Option<Member> {
        self.vouches(certificate).then(|| certificate.verify(self.federation).ok())?
    }

    /// As [`Self::certified`], if that site is a member and the name is its alone.
    pub fn check(&self, certificate: &Certificate) -> Option<Member> {
        self.certified(certificate).filter(|member| self.status_as(member.id, &member.name) == Status::Member)
    }

    /// As [`Self::certified`], if that site is shut out only because another claims its name.
    pub fn disputed(&self, certificate: &Certificate) -> Option<Member> {
        self.certified(certificate)
            .filter(|member| self.status_as(member.id, &member.name) == Status::Disputed)
    }

    fn vouches(&self, certificate: &Certificate) -> bool {
        self.stands(certificate.signer(), certificate.digest())
    }

    fn stands(&self, signer: SiteId, act: Digest) -> bool {
        self.government.covering(&self.keys, signer, Some(act)).next().is_some()
    }

    pub fn is_vouched(&self, site: SiteId) -> bool {
        self.admissions.get(&site).is_some_and(|admission| self.stands(admission.signer, admission.digest))
    }

    pub fn status(&self, site: SiteId) -> Status {
        match self.admissions.get(&site) {
            Some(admission) if self.is_vouched(site) => self.status_as(site, &admission.name),
            _ => self.end_of(site).unwrap_or(Status::Unvouched),
        }
    }

    fn status_as(&self, site: SiteId, name: &SiteName) -> Status {
        let is_disputed = self.claimants(name).any(|other| other != site);
        self.end_of(site).unwrap_or(if is_disputed { Status::Disputed } else { Status::Member })
    }

    fn end_of(&self, site: SiteId) -> Option<Status> {
        match self.keys.departure(site) {
            Some(_) => Some(Status::Left),
            None => self.expelled.contains_key(&site).then_some(Status::Expelled),
        }
    }

    /// Every site that was ever admitted under a name.
    pub fn named(&self, name: &SiteName) -> impl Iterator<Item = SiteId> {
        let all = (name.clone(), SiteId([0; 32]))..=(name.clone(), SiteId([u8::MAX; 32]));
        self.names.range(all).map(|(_, site)| *site)
    }

    /// A site that is gone keeps its claim, so that no other inherits its users' accounts and files.
    pub fn claimants(&self, name: &SiteName) -> impl Iterator<Item = SiteId> {
        self.named(name).filter(|site| self.is_vouched(*site) && !self.has_yielded(*site))
    }

    /// Whether a site that is still in the federation claims it, alone or not.
    pub fn is_in_use(&self, name: &SiteName) -> bool {
        self.claimants(name).any(|site| !self.status(site).is_gone())
    }

    /// Whether `me` is gone, or every site that was admitted under this name is.
    pub fn is_parted_from(&self, me: SiteId, name: &SiteName) -> bool {
        self.status(me).is_gone() || (self.named(name).next().is_some() && !self.is_in_use(name))
    }

    /// The other sites that claim this one's name.
    pub fn rivals(&self, site: SiteId) -> impl Iterator<Item = SiteId> {
        let name = self.admissions.get(&site).map(|admission| &admission.name);
        name.into_iter().flat_map(|name| self.claimants(name)).filter(move |other| *other != site)
    }

    pub fn key_of(&self, site: SiteId) -> SiteId {
        self.keys.latest(site)
    }

    /// Oldest first.
    pub fn keys_of(&self, site: SiteId) -> impl Iterator<Item = SiteId> {
        self.keys.all(site)
    }

    pub fn has_had(&self, site: SiteId, key: SiteId) -> bool {
        self.keys_of(site).any(|held| held == key)
    }

    /// With any key that it has had, and whatever has become of it since.
    pub fn has_signed<T: Enveloped>(&self, site: SiteId, signed: &Signed<T>) -> bool {
        self.has_had(site, signed.signer()) && signed.verify(self.federation).is_ok()
    }

    /// Whether it is, or once was, an admin's.
    pub fn has_governed(&self, key: SiteId) -> bool {
        self.government.offices_of(&self.keys, key).next().is_some()
    }

    /// The words of witnesses whose certificates do not stand, which other members may refuse.
    pub fn unsound_witness(&self) -> BTreeSet<Digest> {
        let witnesses = self.acts.iter().filter(|act| matches!(act.decree, Decree::Witness { .. }));
        witnesses.map(|act| act.digest).filter(|digest| !self.in_force.contains(digest)).collect()
    }

    pub fn revocation_of(&self, user: &User) -> Option<&UserRevocation> {
        self.revoked_users.get(user)
    }

    /// The digests of the decrees on which a site's status and key depend, with no more witnesses than count.
    pub fn bearing_on(&self, site: SiteId) -> BTreeSet<Digest> {
        let sites = BTreeSet::from_iter(self.appointees().into_iter().chain(self.rivals(site)).chain([site]));
        let bears = |act: &&Arc<Act>| {
            sites.contains(&act.subject)
                && !matches!(act.decree, Decree::Witness { .. } | Decree::RevokeUser(_))
        };
        let mut bearing =
            BTreeMap::from_iter(self.acts.iter().filter(bears).map(|act| (act.digest, (act, 0))));
        // Those first that a stranger can check with nothing more.
        let mut acts = Vec::from_iter(&self.acts);
        acts.sort_by_key(|act| (!self.in_force.contains(&act.digest), act.signer != act.subject));
        let mut witnesses = Vec::new();
        for act in acts {
            if let Decree::Witness { decree, .. } = &act.decree
                && let Some((witnessed, count)) = bearing.get_mut(decree)
                && *count < WITNESSES_ENOUGH
                && self.is_bystander(act.subject, witnessed)
            {
                *count += 1;
                witnesses.push(act.digest);
            }
        }
        bearing.into_keys().chain(witnesses).collect()
    }

    /// What was signed, if this site signed it with the key that it has now.
    pub fn word_of<T: Enveloped>(&self, site: SiteId, signed: &Signed<T>) -> Option<T> {
        (signed.signer() == self.key_of(site)).then(|| signed.verify(self.federation).ok())?
    }

    pub fn is_admin(&self, site: SiteId) -> bool {
        self.government.covering(&self.keys, self.key_of(site), None).any(|office| office.site == site)
    }

    pub fn admins(&self) -> BTreeSet<SiteId> {
        self.government.offices().map(|office| office.site).filter(|site| self.is_admin(*site)).collect()
    }

    /// The sites that are known to have heard that this one has left.
    pub fn heard_departure(&self, site: SiteId) -> impl Iterator<Item = SiteId> {
        self.keys
            .departure(site)
            .and_then(|act| self.witnesses.get(&act.digest))
            .into_iter()
            .flatten()
            .copied()
    }
}
