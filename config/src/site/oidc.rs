//! The `[oidc]` table: the institution's identity provider, and which user each of its subjects is.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, str::FromStr, time::Duration};

use gridmoot_protocol::ids::UserName;
use serde::Deserialize;
use url::Url;

use super::{value, words::AbsolutePath};
use crate::{source::Parsed, units::Span};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Oidc {
    /// As written, since a token must name it letter for letter.
    pub issuer: String,
    pub audience: String,
    pub claim: String,
    /// By the claim's value.
    pub users: BTreeMap<String, UserName>,
    /// A value that ends in this is the user named by the rest.
    pub suffix: Option<String>,
    /// The longest that a login lasts which was given for one of its tokens.
    pub max_login: Duration,
    /// The authorities of the issuer's TLS, in place of the system's.
    pub ca_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, with `issuer` and `audience` in it")]
pub(super) struct WrittenOidc {
    issuer: Parsed<Issuer>,
    audience: String,
    claim: Option<String>,
    #[serde(default)]
    users: BTreeMap<String, Parsed<UserName>>,
    suffix: Option<String>,
    max_login: Option<Parsed<Span>>,
    ca_file: Option<Parsed<AbsolutePath>>,
}

impl WrittenOidc {
    pub fn check(self) -> Result<Oidc, &'static str> {
        if self.audience.is_empty() {
            return Err("`audience` is empty: give the client id that the issuer knows this site by");
        }
        if self.users.is_empty() && self.suffix.is_none() {
            return Err("no token would name a user: set `suffix`, or list the users in `[oidc.users]`");
        }
        Ok(Oidc {
            issuer: self.issuer.0.0,
            audience: self.audience,
            claim: self.claim.unwrap_or_else(|| "sub".to_owned()),
            users: self.users.into_iter().map(|(subject, user)| (subject, user.0)).collect(),
            suffix: self.suffix,
            max_login: value(&self.max_login).map_or(Duration::from_hours(24), |Span(span)| span),
            ca_file: self.ca_file.map(|path| path.0.0),
        })
    }
}

impl Oidc {
    /// The user whose name `suffix` leaves of a claim's value. No tidying may make two values one user.
    pub fn derive_user(&self, claimed: &str) -> Option<UserName> {
        let rest = claimed.strip_suffix(self.suffix.as_ref()?)?;
        rest.parse().ok().filter(|name: &UserName| name.as_str() == rest)
    }

    pub fn is_on_loopback(url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

struct Issuer(String);

impl FromStr for Issuer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_safe =
            |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && Oidc::is_on_loopback(url));
        match Url::parse(text) {
            Ok(url) if is_safe(&url) && url.query().is_none() && url.fragment().is_none() => {
                Ok(Self(text.to_owned()))
            }
            _ => Err(format!(
                "{text:?} is not an issuer: write its https:// address as its tokens give it in `iss`"
            )),
        }
    }
}
