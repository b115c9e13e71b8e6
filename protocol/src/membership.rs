//! Who belongs to a federation, and how a site comes to.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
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

    /// The member that a certificate names, if one of this federation's admins signed it.
    pub fn check(&self, certificate: &Certificate) -> Option<Member> {
        self.admins.contains(&certificate.signer()).then(|| certificate.verify(self.id()).ok())?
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

const INVITATION_PREFIX: &str = "moot1";

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error(
    "this is not a whole invitation: paste all that `gridmoot invite` printed, from `{INVITATION_PREFIX}` on"
)]
pub struct BadInvitation;

impl Invitation {
    pub fn terms(&self) -> Result<Terms, BadInvitation> {
        let federation = self.0.peek().map_err(|_| BadInvitation)?.federation;
        self.0.verify(federation).map_err(|_| BadInvitation)
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{INVITATION_PREFIX}{}", BASE32.encode(&codec::encode(self)))
    }
}

impl FromStr for Invitation {
    type Err = BadInvitation;

    fn from_str(text: &str) -> Result<Self, BadInvitation> {
        // Mail programs fold long lines.
        let text = text.split_whitespace().collect::<String>().to_ascii_lowercase();
        let body = text.strip_prefix(INVITATION_PREFIX).ok_or(BadInvitation)?;
        let bytes = BASE32.decode(body.as_bytes()).map_err(|_| BadInvitation)?;
        let invitation: Self = codec::decode(&bytes).map_err(|_| BadInvitation)?;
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
        "the site at that address did not issue this invitation: ask its admin for a new one (`gridmoot invite`)"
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
    #[error("this site's key has been revoked: make a new site, in a new directory and under a new name")]
    Revoked,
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
        founding: &Founding,
        issuer: &SiteKey,
        now: Timestamp,
    ) -> Result<Certificate, JoinRefusal> {
        let signed = &self.invitation.0;
        if signed.signer() != issuer.id() || !founding.admins.contains(&issuer.id()) {
            return Err(JoinRefusal::NotIssuedHere);
        }
        let terms = signed.verify(founding.id()).map_err(|_| JoinRefusal::NotIssuedHere)?;
        match &self.redeemed {
            Some(Redemption(member)) if member.id != self.applicant.id => return Err(JoinRefusal::Used),
            None if now > terms.expires => return Err(JoinRefusal::Expired),
            _ => {}
        }
        for member in self.members.iter().filter(|member| *member != self.applicant) {
            if member.id == self.applicant.id {
                return Err(JoinRefusal::AlreadyJoined(member.name.clone()));
            }
            if member.name == self.applicant.name {
                return Err(JoinRefusal::NameTaken(member.name.clone()));
            }
        }
        Ok(founding.certify(issuer, self.applicant))
    }
}
