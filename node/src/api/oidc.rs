//! Tokens of the institution's OpenID Connect issuer, checked against the keys that it publishes.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, ensure};
use axum::http::StatusCode;
use gridmoot_config::site::Oidc;
use gridmoot_protocol::{ids::UserName, time::Timestamp};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation, errors::ErrorKind, jwk::Jwk};
use nix::unistd::{User, geteuid};
use reqwest::{Certificate, Url, redirect};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::error::ApiError;
use crate::{blocking, lock};

const KEYS_FRESH_FOR: Duration = Duration::from_mins(15);
/// While the issuer does not answer.
const KEYS_GOOD_FOR: Duration = Duration::from_hours(24);
/// Anyone can show a token that names an unknown key.
const FETCHES_APART: Duration = Duration::from_secs(5);
/// For each of two documents, so that both come before a stranger's connection is closed.
const FETCH_WITHIN: Duration = Duration::from_secs(6);
const DOCUMENT_BYTES_MAX: usize = 1 << 20;
const KEYS_MAX: usize = 64;
const TOKEN_BYTES_MAX: usize = 16 << 10;
const CLOCK_SKEW_SECONDS: u64 = 10;
/// Below this, accounts belong to services.
const FIRST_PERSON_UID: u32 = 1000;

#[derive(Default)]
pub struct Issuer {
    keys: Mutex<Option<Arc<Keys>>>,
    last_fetch: tokio::sync::Mutex<Option<Instant>>,
}

struct Keys {
    /// Of the issuer that the site file named at the time.
    issuer: String,
    fetched: Instant,
    published: Vec<Value>,
}

impl Issuer {
    /// The user that a token names, and the span in which its life lies by this site's clock.
    pub async fn identify(&self, oidc: &Oidc, token: &str) -> Result<(UserName, Range<Timestamp>), ApiError> {
        let refuse =
            |why: &str| ApiError::new(StatusCode::UNAUTHORIZED, format!("this OIDC token is refused: {why}"));
        if token.len() > TOKEN_BYTES_MAX {
            return Err(refuse("it is over 16 KiB"));
        }
        let header = jsonwebtoken::decode_header(token).ok();
        // With a shared secret, a published key could sign too.
        let header = header.filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
        let header = header.ok_or_else(|| refuse("it is not signed with RSA, ECDSA or EdDSA"))?;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&oidc.issuer]);
        rules.set_audience(&[&oidc.audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        (rules.validate_nbf, rules.leeway) = (true, CLOCK_SKEW_SECONDS);
        let mut why = format!("no key of {} has signed it", oidc.issuer);
        for key in self.keys(oidc, &header).await?.for_token(&header) {
            why = match jsonwebtoken::decode::<Value>(token, &key, &rules).map_err(|error| error.into_kind())
            {
                Ok(decoded) => {
                    let life = life_of(oidc, &decoded.claims).map_err(|why| refuse(&why))?;
                    return Ok((user_of(oidc, &decoded.claims).await?, life));
                }
                Err(ErrorKind::ExpiredSignature) => "it has expired".to_owned(),
                Err(ErrorKind::ImmatureSignature) => "it is not valid yet".to_owned(),
                Err(ErrorKind::InvalidIssuer) => format!("its issuer is not {}", oidc.issuer),
                Err(ErrorKind::InvalidAudience) => format!("its audience is not {}", oidc.audience),
                Err(ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim)) => {
                    format!("it has no usable `{claim}`")
                }
                Err(_) => continue,
            };
        }
        Err(refuse(&why))
    }

    async fn keys(&self, oidc: &Oidc, header: &Header) -> Result<Arc<Keys>, ApiError> {
        let kept = |age: Duration| {
            lock(&self.keys).clone().filter(|keys| keys.issuer == oidc.issuer && keys.fetched.elapsed() < age)
        };
        let serving = |age| kept(age).filter(|keys| keys.for_token(header).next().is_some());
        if let Some(keys) = serving(KEYS_FRESH_FOR) {
            return Ok(keys);
        }
        // An issuer that hangs holds up one caller, and not all whose key is known.
        let mut last_fetch = match (self.last_fetch.try_lock(), serving(KEYS_GOOD_FOR)) {
            (Ok(last_fetch), _) => last_fetch,
            (Err(_), Some(keys)) => return Ok(keys),
            (Err(_), None) => self.last_fetch.lock().await,
        };
        if last_fetch.is_none_or(|last| last.elapsed() >= FETCHES_APART) {
            // Before as well as after, since a caller that hangs up ends the fetch.
            *last_fetch = Some(Instant::now());
            match Keys::fetch(oidc).await {
                Ok(keys) => *lock(&self.keys) = Some(keys.into()),
                Err(error) => tracing::warn!("cannot get the keys of {}: {error:#}", oidc.issuer),
            }
            *last_fetch = Some(Instant::now());
        }
        kept(KEYS_GOOD_FOR).ok_or_else(|| {
            let message =
                format!("the site cannot get the keys of {}: try again, or tell its admin", oidc.issuer);
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })
    }
}

impl Keys {
    async fn fetch(oidc: &Oidc) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: String,
        }
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let place = format!("{}/.well-known/openid-configuration", oidc.issuer.trim_end_matches('/'));
        let place = Url::parse(&place)?;
        let mut http = reqwest::Client::builder().timeout(FETCH_WITHIN).redirect(redirect::Policy::none());
        if Oidc::is_on_loopback(&place) {
            http = http.no_proxy();
        }
        if let Some(path) = &oidc.ca_file {
            let pem =
                tokio::fs::read(path).await.with_context(|| format!("cannot read {}", path.display()))?;
            http = http.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
        }
        let http = blocking(|| http.build()).await?;
        let discovery: Discovery = document(&http, &place).await?;
        ensure!(discovery.issuer == oidc.issuer, "it calls itself {:?}: set `issuer` so", discovery.issuer);
        let keys_at = Url::parse(&discovery.jwks_uri).context("its jwks_uri is no address")?;
        ensure!(
            keys_at.scheme() == "https" || keys_at.origin() == place.origin(),
            "its keys are at {keys_at}, which is not https"
        );
        let mut published = document::<KeySet>(&http, &keys_at).await?.keys;
        published.truncate(KEYS_MAX);
        Ok(Self { issuer: oidc.issuer.clone(), fetched: Instant::now(), published })
    }

    /// A key of a kind that is not known here spoils no other.
    fn for_token(&self, header: &Header) -> impl Iterator<Item = DecodingKey> {
        let algorithm = serde_json::to_value(header.alg).unwrap_or_default();
        let fits = move |key: &&Value| {
            header.kid.as_ref().is_none_or(|id| key["kid"] == *id)
                && key.get("use").is_none_or(|purpose| purpose == "sig")
                && key.get("alg").is_none_or(|stated| *stated == algorithm)
        };
        self.published
            .iter()
            .filter(fits)
            .filter_map(|key| DecodingKey::from_jwk(&Jwk::deserialize(key).ok()?).ok())
    }
}

async fn document<T: DeserializeOwned>(http: &reqwest::Client, url: &Url) -> anyhow::Result<T> {
    let mut response = http.get(url.clone()).send().await?;
    ensure!(response.status().is_success(), "{url} answers {}", response.status());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= DOCUMENT_BYTES_MAX, "{url} is over 1 MiB");
    }
    serde_json::from_slice(&body).with_context(|| format!("{url} cannot be read"))
}

/// Also makes the checks that the library does not.
fn life_of(oidc: &Oidc, claims: &Value) -> Result<Range<Timestamp>, String> {
    // OpenID Connect Core 3.1.3.7: it may have been issued to another of its audiences.
    if claims["aud"].as_array().is_some_and(|all| all.len() > 1) && claims["azp"] != *oidc.audience {
        return Err(format!("it has several audiences, and its `azp` is not {}", oidc.audience));
    }
    let time = |claim: &str, skew: f64| {
        Timestamp(0) + Duration::from_secs((claims[claim].as_f64().unwrap_or(0.0) + skew) as u32 as u64)
    };
    let life = time("iat", -(CLOCK_SKEW_SECONDS as f64))..time("exp", CLOCK_SKEW_SECONDS as f64 + 1.0);
    // One that is dated ahead would outlast a revocation.
    if life.start > SystemTime::now().into() {
        return Err("it is not valid yet".to_owned());
    }
    Ok(life)
}

async fn user_of(oidc: &Oidc, claims: &Value) -> Result<UserName, ApiError> {
    let claim = &oidc.claim;
    let refuse =
        |why: String| ApiError::forbidden(format!("this OIDC token names no user of this site: {why}"));
    let claimed = claims[claim].as_str().ok_or_else(|| refuse(format!("it has no `{claim}`")))?;
    if claim == "email" && claims["email_verified"] != true {
        return Err(refuse("its issuer has not verified the address".to_owned()));
    }
    if let Some(listed) = oidc.users.get(claimed) {
        return Ok(listed.clone());
    }
    let unlisted = || refuse(format!("ask the admin to list {claimed:?} in [oidc.users]"));
    let name = oidc.derive_user(claimed).ok_or_else(unlisted)?;
    let looked_up = name.clone();
    // Whoever can choose a name at the issuer must not thereby become a service here.
    match blocking(move || User::from_name(looked_up.as_str())).await.map_err(std::io::Error::from)? {
        Some(account) if account.uid.as_raw() < FIRST_PERSON_UID || account.uid == geteuid() => {
            Err(unlisted())
        }
        _ => Ok(name),
    }
}
