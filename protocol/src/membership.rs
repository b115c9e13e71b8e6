//! Who belongs to a federation, and how a site comes to.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    VERSION,
    charter::{Charter, Status},
    codec::{self, KIB},
    enveloped,
    ids::{BASE32, Digest, FederationId, SiteId, SiteName},
    signed::{Signed, SiteKey},
    time::Timestamp,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: SiteId,
    pub name: SiteName,
}

enveloped!(Member, Certificate, version 1, max KIB);

/// An admin's word that a site is a member.
pub type Certificate = Signed<Member>;

/// The record whose hash names a federation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Founding {
    pub founder: SiteName,
    pub admins: BTreeSet<SiteId>,
    pub founded: Timestamp,
}

enveloped!(Founding, Founding, version 1, max 16 * KIB);

impl Founding {
    pub fn id(&self) -> FederationId {
        FederationId(Digest::of(&codec::encode(self)).0)
    }

    pub fn certify(&self, admin: &SiteKey, member: &Member) -> Certificate {
        admin.sign(self.id(), member).expect("a name and a key are small")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub federation: FederationId,
    pub secret: [u8; 16],
    pub issued: Timestamp,
    pub expires: Timestamp,
    /// Where the issuer listens, as `HOST:PORT`.
    pub addresses: Vec<String>,
}

enveloped!(Terms, Invitation, version 1, max 4 * KIB);

/// One string that lets one site join. Its issuer signs it and alone redeems it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invitation(pub Signed<Terms>);

enveloped!(Invitation, Invitation, version 1, max 5 * KIB);

const INVITATION_PREFIX: &str = "moot";

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum BadInvitation {
    #[error(
        "this is not a whole invitation: paste all that `gridmoot invite` printed, from `{INVITATION_PREFIX}` on"
    )]
    Torn,
    #[error("cannot join through the inviting site: {0}")]
    OtherVersion(OtherVersion),
}

/// A site that speaks another [`VERSION`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct OtherVersion {
    pub theirs: u32,
    pub release: Option<String>,
}

impl fmt::Display for OtherVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it speaks protocol {}", self.theirs)?;
        self.release.iter().try_for_each(|release| write!(f, " (gridmoot {release})"))?;
        let behind = if self.theirs < VERSION { "that site" } else { "this site" };
        write!(
            f,
            " and this site protocol {VERSION} (gridmoot {}): upgrade {behind}",
            env!("CARGO_PKG_VERSION")
        )
    }
}

impl Invitation {
    pub fn terms(&self) -> Result<Terms, BadInvitation> {
        let federation = self.0.peek().map_err(|_| BadInvitation::Torn)?.federation;
        self.0.verify(federation).map_err(|_| BadInvitation::Torn)
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{INVITATION_PREFIX}{VERSION}_{}", BASE32.encode(&codec::encode(self)))
    }
}

impl FromStr for Invitation {
    type Err = BadInvitation;

    fn from_str(text: &str) -> Result<Self, BadInvitation> {
        // Mail programs fold long lines.
        let text = text.split_whitespace().collect::<String>().to_ascii_lowercase();
        let parts = text.strip_prefix(INVITATION_PREFIX).and_then(|rest| rest.split_once('_'));
        let (version, body) = parts.ok_or(BadInvitation::Torn)?;
        match version.parse().map_err(|_| BadInvitation::Torn)? {
            VERSION => {}
            theirs => return Err(BadInvitation::OtherVersion(OtherVersion { theirs, release: None })),
        }
        let bytes = BASE32.decode(body.as_bytes()).map_err(|_| BadInvitation::Torn)?;
        let invitation: Self = codec::decode(&bytes).map_err(|_| BadInvitation::Torn)?;
        invitation.terms()?;
        Ok(invitation)
    }
}

/// The record that an invitation has been used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redemption(pub Member);

enveloped!(Redemption, Redemption, version 1, max KIB);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum JoinRefusal {
    #[error(
        "the site at that address did not issue this invitation, or has changed its key since: ask its admin for a new one (`gridmoot invite`)"
    )]
    NotIssuedHere,
    #[error("this invitation has expired: ask for a new one (`gridmoot invite`)")]
    Expired,
    #[error(
        "this invitation has already been used, and each admits one site: ask for a new one (`gridmoot invite`)"
    )]
    Used,
    #[error(
        "the federation already has a site named {0}: choose another --site (the invitation is still good)"
    )]
    NameTaken(SiteName),
    #[error("this site's key has already joined as {0}: use --site {0}")]
    AlreadyJoined(SiteName),
    #[error(
        "this site's key has left the federation or been expelled: make a new site, in a new directory and under a new name"
    )]
    Gone,
    #[error(
        "the inviting site is not an admin of the federation: ask an admin for a new invitation (`gridmoot invite`)"
    )]
    NotAdmin,
    #[error(
        "the name {0} belonged to a site that is no longer a member, and stays taken: choose another --site (the invitation is still good)"
    )]
    NameRetired(SiteName),
    #[error(
        "the inviting site has since been restored from a backup: ask for a new invitation (`gridmoot invite`)"
    )]
    BeforeRestore,
}

/// A site's request to join, with what the issuer has on record about it.
pub struct Application<'a> {
    pub applicant: &'a Member,
    pub invitation: &'a Invitation,
    pub redeemed: Option<Redemption>,
    pub members: &'a [Member],
}

impl Application<'_> {
    /// Decides as the issuer. An applicant whose answer was lost may ask again.
    pub fn decide(
        &self,
        charter: &Charter,
        (site, issuer): (SiteId, &SiteKey),
        now: Timestamp,
    ) -> Result<Certificate, JoinRefusal> {
        let signed = &self.invitation.0;
        if signed.signer() != issuer.id() || issuer.id() != charter.key_of(site) {
            return Err(JoinRefusal::NotIssuedHere);
        }
        let terms = signed.verify(charter.federation()).map_err(|_| JoinRefusal::NotIssuedHere)?;
        charter.require_admin(site).map_err(|_| JoinRefusal::NotAdmin)?;
        if matches!(charter.status(self.applicant.id), Status::Left | Status::Expelled) {
            return Err(JoinRefusal::Gone);
        }
        match &self.redeemed {
            Some(Redemption(member)) if member.id != self.applicant.id => return Err(JoinRefusal::Used),
            None if now > terms.expires => return Err(JoinRefusal::Expired),
            _ => {}
        }
        let Member { id, name } = self.applicant;
        if let Some(member) = self.members.iter().find(|member| member.id == *id && member.name != *name) {
            return Err(JoinRefusal::AlreadyJoined(member.name.clone()));
        }
        if charter.claimants(name).any(|site| site != *id) {
            let refusal =
                if charter.is_in_use(name) { JoinRefusal::NameTaken } else { JoinRefusal::NameRetired };
            return Err(refusal(name.clone()));
        }
        Ok(charter.founding().certify(issuer, self.applicant))
    }
}
