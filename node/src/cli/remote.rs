//! Reaching the node from another login node: over pinned TLS, as the account that the spool proves.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use reqwest::{RequestBuilder, Response, StatusCode, header, redirect};
use rustls::pki_types::CertificateDer;

use super::{
    client::{NodeAway, refusal},
    terminal,
    tokens::{self, TokenCache},
};
use crate::{
    api::{
        account_name,
        proofs::{NOT_YET_SEEN, ProofRequest},
        types::TokenResponse,
    },
    login::{
        contact::Contact,
        proof::Proof,
        tls::{self, Expected},
    },
};

pub const BASE_URL: &str = "https://node/v1";
const TOKEN_VARIABLE: &str = "GRIDMOOT_TOKEN";
const CONNECT_WITHIN: Duration = Duration::from_secs(20);
/// Less than the node's own limit, so that no request goes into a connection that is closing.
const IDLE_MAX: Duration = Duration::from_secs(10);
/// NFS keeps a directory's attributes for up to a minute.
const LAG_MAX: Duration = Duration::from_secs(70);
const LAG_WORTH_A_WORD: Duration = Duration::from_secs(2);

pub struct Remote {
    pub http: reqwest::Client,
    spool: PathBuf,
    contact: Contact,
    certificate: CertificateDer<'static>,
    given_token: Option<String>,
    cache: TokenCache,
}

pub fn http(server: Expected) -> anyhow::Result<reqwest::ClientBuilder> {
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls::client(server)?)
        .https_only(true)
        .no_proxy()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_WITHIN)
        .pool_idle_timeout(IDLE_MAX))
}

impl Remote {
    pub fn new(spool: &Path) -> anyhow::Result<Self> {
        let contact = Contact::read(spool)?;
        let certificate = contact.certificate()?;
        let http = http(Expected::Certificate(certificate.clone()))?
            .resolve_to_addrs("node", &contact.addresses)
            .build()?;
        let cache = TokenCache::open(&certificate);
        Ok(Self { http, spool: spool.to_owned(), contact, certificate, given_token: given_token()?, cache })
    }

    /// Sends a request with a token, getting a new one if need be.
    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        if let Some(token) = &self.given_token {
            let response = self.send_as_is(request.bearer_auth(token)).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                return Err(refusal(response).await.context(format!("{TOKEN_VARIABLE} is refused")));
            }
            return Ok(response);
        }
        let Some(token) = self.cache.get() else { return self.send_with_new_token(request).await };
        let again = request.try_clone();
        let response = self.send_as_is(request.bearer_auth(token)).await?;
        match again.filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
            Some(request) => self.send_with_new_token(request).await,
            None => Ok(response),
        }
    }

    /// Only a JSON web token has dots.
    pub fn has_oidc_token(&self) -> bool {
        self.given_token.as_ref().is_some_and(|token| token.contains('.'))
    }

    async fn send_with_new_token(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let token = self.prove(Some(tokens::LIFE.as_secs()), false).await?.token;
        self.cache.put(token.clone());
        self.send_as_is(request.bearer_auth(token)).await
    }

    /// Proves this process's account, and returns a token or a login that lasts this long.
    pub async fn prove(&self, seconds: Option<u64>, login: bool) -> anyhow::Result<TokenResponse> {
        let spool = self.spool.display();
        let proof = Proof::make(&self.spool, &self.certificate).map_err(|error| {
            anyhow!(
                "cannot prove who you are in {spool}: {error}. Set {TOKEN_VARIABLE} to what `gridmoot token` prints on the node's machine"
            )
        })?;
        let user = account_name(nix::unistd::geteuid().as_raw())?;
        let request = ProofRequest { secret: proof.secret.clone(), user, seconds, login };
        let (began, mut warned) = (Instant::now(), false);
        loop {
            // The node soon closes a connection on which no token has been shown, so it is not reused.
            let post = self.http.post(format!("{BASE_URL}/proofs")).header(header::CONNECTION, "close");
            let response = self.send_as_is(post.json(&request)).await?;
            if response.status().is_success() {
                return Ok(response.json().await.map_err(|_| self.away(false))?);
            }
            if response.status() != NOT_YET_SEEN {
                return Err(refusal(response).await);
            }
            let waited = began.elapsed();
            ensure!(
                waited < LAG_MAX,
                "{}. Is {spool} the same file system here as there? If not, set {TOKEN_VARIABLE}",
                refusal(response).await
            );
            if waited > LAG_WORTH_A_WORD && !std::mem::replace(&mut warned, true) {
                terminal::warn(format_args!("waiting for the node to see what was written in {spool}"));
            }
            tokio::time::sleep((waited / 4).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        }
    }

    async fn send_as_is(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        request.send().await.map_err(|error| match tls::is_wrong_certificate(&error) {
            true => anyhow!(
                "the server at {} does not have the certificate that {} names, so nothing was sent. If the admin has just changed it, try again",
                self.addresses(),
                self.spool.display()
            ),
            false => self.away(error.is_connect()).into(),
        })
    }

    pub fn away(&self, unsent: bool) -> NodeAway {
        let addresses = self.addresses();
        let message = match unsent {
            true => format!(
                "the node does not answer at {addresses}. Ask its admin whether it is running, and whether a firewall is in the way"
            ),
            false => format!("the node at {addresses} stopped before it had answered"),
        };
        NodeAway { message, unsent }
    }

    fn addresses(&self) -> String {
        self.contact.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
    }
}

fn given_token() -> anyhow::Result<Option<String>> {
    let given = std::env::var_os(TOKEN_VARIABLE).unwrap_or_default();
    let token = given.to_string_lossy().trim().to_owned();
    let is_plausible = token.bytes().all(|byte| byte.is_ascii_graphic());
    is_plausible
        .then(|| Some(token).filter(|token| !token.is_empty()))
        .with_context(|| format!("{TOKEN_VARIABLE} is not a token: set it to what `gridmoot token` prints"))
}
