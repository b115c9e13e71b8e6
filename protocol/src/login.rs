//! How a user proves who they are to a member that cannot ask their home.
//!
//! Home signs a [`Pass`] for a key of the user's own. With that key the user signs a [`Token`] for each
//! member that they talk to, and a [`Mandate`] for each job that another site is to place in their name.

use std::{collections::BTreeSet, fmt, str::FromStr, time::Duration};

use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, Serialize};

use crate::{
    charter::Charter,
    codec::{self, CodecError, Enveloped, KIB},
    enveloped,
    ids::{BASE32, Digest, FederationId, SiteId, SiteName, User, UserName},
    membership::Certificate,
    signed::{Signed, SiteKey},
    spec::Spec,
    time::Timestamp,
};

pub const LIFE_MAX: Duration = Duration::from_hours(30 * 24);
/// How long a job may still start after the login that it was submitted with has expired.
pub const MANDATE_GRACE: Duration = Duration::from_hours(90 * 24);
const LOGIN_PREFIX: &str = "mootlogin1";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub user: User,
    /// The user's public key.
    pub key: SiteId,
    /// How often the user's tokens had been revoked before this one.
    pub revocations: u64,
    pub expires: Timestamp,
    /// Whether it is good at other members too.
    pub roams: bool,
}

enveloped!(Grant, Pass, version 1, max KIB);

/// A site's word for one of its own users.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    /// The site's own, so that a member that has yet to hear of it can check this.
    pub certificate: Certificate,
    pub grant: Signed<Grant>,
}

/// A site's word that all it has so far issued to one of its users is void. The highest count stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserRevocation {
    pub certificate: Certificate,
    pub name: UserName,
    pub count: u64,
    /// For the tokens of an identity provider, which carry a time and no count.
    pub at: Timestamp,
}

impl UserRevocation {
    /// The order in which they are heard must not matter.
    pub(crate) fn absorb(&mut self, other: &Self) {
        (self.count, self.at) = (self.count.max(other.count), self.at.max(other.at));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this is not a token of this site")]
    NotForHere,
    #[error("no member of the federation vouches for this user")]
    Unvouched,
    #[error("two sites claim the name {0}, and an admin of the federation has yet to choose between them")]
    Disputed(SiteName),
    #[error("the admin of {home} lets {0} use no other site", home = .0.site)]
    HomeOnly(User),
    #[error("this token or login has expired")]
    Expired,
    #[error("the tokens and logins of {0} have been revoked")]
    Revoked(User),
    #[error("{0} has not signed this job")]
    Unsigned(User),
    #[error("the login that it was submitted with expired over 90 days ago")]
    Lapsed,
}

impl Pass {
    /// What the user's own site has granted, whether or not that still holds.
    pub fn vouched(&self, charter: &Charter) -> Result<Grant, Refusal> {
        let site = charter.check(&self.certificate);
        let grant = site.and_then(|site| {
            charter.word_of(site.id, &self.grant).filter(|grant| grant.user.site == site.name)
        });
        grant.ok_or_else(|| {
            charter
                .disputed(&self.certificate)
                .map_or(Refusal::Unvouched, |site| Refusal::Disputed(site.name))
        })
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::of(&codec::fingerprint(self))
    }

    /// As [`Self::vouched`], unless it has been taken back.
    pub fn standing(&self, charter: &Charter) -> Result<Grant, Refusal> {
        Self::unless_revoked(self.vouched(charter)?, charter)
    }

    /// As [`Self::standing`], at the site with this key, which takes its own word even when no other does.
    pub fn standing_at(&self, key: SiteId, charter: &Charter) -> Result<Grant, Refusal> {
        let home = self
            .certificate
            .peek()
            .ok()
            .filter(|site| self.grant.signer() == key && charter.has_had(site.id, key));
        match home.map(|home| (self.grant.verify(charter.federation()), home)) {
            Some((Ok(grant), home)) if grant.user.site == home.name => Self::unless_revoked(grant, charter),
            _ => self.standing(charter),
        }
    }

    fn unless_revoked(grant: Grant, charter: &Charter) -> Result<Grant, Refusal> {
        match charter.revocation_of(&grant.user) {
            Some(revocation) if revocation.count > grant.revocations => Err(Refusal::Revoked(grant.user)),
            _ => Ok(grant),
        }
    }

    /// Whether the jobs that were submitted with it may still start.
    pub fn backs_jobs(&self, charter: &Charter, now: Timestamp) -> Result<(), Refusal> {
        match self.standing(charter)? {
            grant if !grant.roams => Err(Refusal::HomeOnly(grant.user)),
            grant if now > grant.expires + MANDATE_GRACE => Err(Refusal::Lapsed),
            _ => Ok(()),
        }
    }
}

impl Grant {
    fn word<T: Enveloped>(&self, signed: &Signed<T>, federation: FederationId) -> Option<T> {
        (signed.signer() == self.key).then(|| signed.verify(federation).ok())?
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Audience {
    /// The key of the one site that may accept it.
    site: SiteId,
    expires: Timestamp,
}

enveloped!(Audience, Audience, version 1, max KIB);

/// A bearer token. It does not hold the user's key, so whoever sees it can make none for another site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub pass: Pass,
    audience: Signed<Audience>,
}

enveloped!(Token, Token, version 1, max 4 * KIB);

impl Token {
    /// The user, as the site with this key and name is to judge it.
    pub fn check(
        &self,
        (key, name): (SiteId, &SiteName),
        charter: &Charter,
        now: Timestamp,
    ) -> Result<User, Refusal> {
        let grant = self.pass.standing_at(key, charter)?;
        let audience =
            grant.word(&self.audience, charter.federation()).filter(|audience| audience.site == key);
        if now > audience.ok_or(Refusal::NotForHere)?.expires.min(grant.expires) {
            return Err(Refusal::Expired);
        }
        if !grant.roams && grant.user.site != *name {
            return Err(Refusal::HomeOnly(grant.user));
        }
        Ok(grant.user)
    }
}

/// An envelope as text, for a header or a JSON field.
pub fn to_text(value: &impl Enveloped) -> String {
    BASE64URL_NOPAD.encode(&codec::encode(value))
}

pub fn from_text<T: Enveloped>(text: &str) -> Option<T> {
    codec::decode(&BASE64URL_NOPAD.decode(text.as_bytes()).ok()?).ok()
}

/// What a user signs of a job. It names sites as the user did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instruction {
    pub origin: SiteName,
    /// [`Spec::as_asked`].
    pub job: Digest,
    /// Empty means any member.
    pub only: BTreeSet<SiteName>,
    pub except: BTreeSet<SiteName>,
    /// When and in which directory, by the user's machine. Only the client that writes the outputs reads these.
    pub at: Timestamp,
    pub directory: Option<Digest>,
}

enveloped!(Instruction, Instruction, version 1, max 64 * KIB);

/// Shows a host that the owner asked for this job, since the origin's word is good only for its own users.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mandate {
    pub pass: Pass,
    instruction: Signed<Instruction>,
}

enveloped!(Mandate, Mandate, version 1, max 67 * KIB);

impl Mandate {
    /// The user, and what they told `origin` to do, whether or not their login still stands.
    pub fn given_to(&self, origin: &SiteName, charter: &Charter) -> Option<(User, Instruction)> {
        let grant = self.pass.vouched(charter).ok()?;
        let instruction = grant.word(&self.instruction, charter.federation())?;
        (instruction.origin == *origin).then_some((grant.user, instruction))
    }

    /// For a client, which has no charter: what the owner signed of this job, if one of `home_keys` vouches.
    pub fn recall(spec: &Spec, home_keys: &[SiteId], federation: FederationId) -> Option<Instruction> {
        let Self { pass, instruction } = spec.mandate.as_ref()?;
        let grant =
            pass.grant.verify(federation).ok().filter(|_| home_keys.contains(&pass.grant.signer()))?;
        let instruction = grant.word(instruction, federation)?;
        (grant.user == spec.owner && instruction.job == spec.as_asked()).then_some(instruction)
    }

    /// Checks the mandate of a job whose owner does not belong to its origin.
    pub fn check(
        spec: &Spec,
        origin: &SiteName,
        charter: &Charter,
        now: Timestamp,
    ) -> Result<Instruction, Refusal> {
        let unsigned = || Refusal::Unsigned(spec.owner.clone());
        let mandate = spec.mandate.as_ref().ok_or_else(unsigned)?;
        mandate.pass.backs_jobs(charter, now)?;
        let (_, instruction) = mandate
            .given_to(origin, charter)
            .filter(|(user, instruction)| *user == spec.owner && instruction.job == spec.as_asked())
            .ok_or_else(unsigned)?;
        Ok(instruction)
    }
}

impl Instruction {
    pub fn allows(&self, host: &SiteName) -> bool {
        (self.only.is_empty() || self.only.contains(host)) && !self.except.contains(host)
    }
}

/// A member as a client reaches it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entrance {
    pub name: SiteName,
    pub id: SiteId,
    /// What its TLS must prove that it holds.
    pub key: SiteId,
    /// Of its API over TLS, as `HOST:PORT`. With none, it is reached through another member.
    pub addresses: Vec<String>,
}

/// The one string that a user takes to their own machine. It is a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub federation: FederationId,
    pub seed: [u8; 32],
    pub pass: Pass,
    /// Home, and a few members to turn to if it does not answer.
    pub entrances: Vec<Entrance>,
}

enveloped!(Login, Login, version 1, max 16 * KIB);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error(
    "this is not a whole login: paste all that `gridmoot token --login` printed at your site, from `{LOGIN_PREFIX}` on"
)]
pub struct BadLogin;

impl Login {
    pub fn grant(&self) -> Result<Grant, BadLogin> {
        self.pass
            .grant
            .verify(self.federation)
            .ok()
            .filter(|grant| grant.key == self.key().id())
            .ok_or(BadLogin)
    }

    /// A token for the site with this key alone. It ends with the login, if not before.
    pub fn token(&self, site: SiteId, expires: Timestamp) -> Token {
        let audience = self.key().sign(self.federation, &Audience { site, expires });
        Token { pass: self.pass.clone(), audience: audience.expect("a key and a time are small") }
    }

    pub fn mandate(&self, instruction: &Instruction) -> Result<Mandate, CodecError> {
        Ok(Mandate { pass: self.pass.clone(), instruction: self.key().sign(self.federation, instruction)? })
    }

    fn key(&self) -> SiteKey {
        SiteKey::from_seed(self.seed)
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{LOGIN_PREFIX}{}", BASE32.encode(&codec::encode(self)))
    }
}

impl FromStr for Login {
    type Err = BadLogin;

    fn from_str(text: &str) -> Result<Self, BadLogin> {
        let unfolded = text.split_whitespace().collect::<String>().to_ascii_lowercase();
        let bytes = unfolded.strip_prefix(LOGIN_PREFIX).and_then(|body| BASE32.decode(body.as_bytes()).ok());
        let login: Self = bytes.and_then(|bytes| codec::decode(&bytes).ok()).ok_or(BadLogin)?;
        login.grant().map(|_| login)
    }
}
