//! Finds a way to a member: straight to its API, or through another's. Either way the TLS ends at that member.

use std::{
    collections::{BTreeMap, VecDeque},
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use futures::{StreamExt, stream::FuturesUnordered};
use gridmoot_protocol::{
    codec::{self, Enveloped},
    ids::SiteName,
    login::{Entrance, to_text},
};
use reqwest::{Method, Proxy, Request, Response, Url, header};

use super::wallet::Wallet;
use crate::{
    api::{members::Members, types::Identity},
    cli::{
        client::{NodeAway, refusal},
        remote,
    },
    lock,
    login::tls::{self, Expected},
    net::private,
};

/// How long one way has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(700);
const ANSWER_WITHIN: Duration = Duration::from_secs(8);
const MEMBERS_WITHIN: Duration = Duration::from_secs(120);
const MEMBERS_FRESH_FOR: Duration = Duration::from_hours(1);
const GATEWAYS_MAX: usize = 6;

pub struct Lines {
    pub wallet: Wallet,
    /// The member that the user has chosen.
    pub at: Option<SiteName>,
    members: Mutex<Arc<BTreeMap<SiteName, Entrance>>>,
    are_stale: bool,
    /// A command asks for the members once at most.
    learned: tokio::sync::OnceCell<()>,
    open: Mutex<BTreeMap<SiteName, Arc<Line>>>,
}

pub struct Line {
    http: reqwest::Client,
    host: String,
    authorization: header::HeaderValue,
    pub identity: Identity,
}

fn by_name(members: Vec<Entrance>) -> Arc<BTreeMap<SiteName, Entrance>> {
    Arc::new(members.into_iter().map(|member| (member.name.clone(), member)).collect())
}

fn away(message: String, unsent: bool) -> anyhow::Error {
    NodeAway { message, unsent }.into()
}

impl Lines {
    pub fn new(wallet: Wallet, at: Option<SiteName>) -> Self {
        let (members, age) = wallet.members();
        let (members, are_stale) = (Mutex::new(by_name(members)), age > MEMBERS_FRESH_FOR);
        Self { wallet, at, members, are_stale, learned: Default::default(), open: Default::default() }
    }

    pub fn home(&self) -> &SiteName {
        &self.wallet.grant.user.site
    }

    pub fn chosen(&self) -> &SiteName {
        self.at.as_ref().unwrap_or(self.home())
    }

    pub async fn send(&self, site: &SiteName, request: Request) -> anyhow::Result<Response> {
        self.to(site).await?.send(request).await.map_err(|error| {
            lock(&self.open).remove(site);
            match error.is_connect() {
                true => away(format!("{site} does not answer"), true),
                false => away(format!("{site} stopped before it had answered"), false),
            }
        })
    }

    pub async fn to(&self, site: &SiteName) -> anyhow::Result<Arc<Line>> {
        let known = self.entrance(site).await?;
        let outcome = self.reach(&known).await;
        if !outcome.as_ref().is_err_and(|error| error.is::<NodeAway>()) {
            return outcome;
        }
        // It may have moved, or a member on the way may have refused the login.
        self.refresh().await?;
        let latest = self.entrance(site).await?;
        if latest == known { outcome } else { self.reach(&latest).await }
    }

    pub async fn entrance(&self, site: &SiteName) -> anyhow::Result<Entrance> {
        self.member(site).await?.with_context(|| {
            format!("the federation has no site named {site}: `gridmoot sites` lists its members")
        })
    }

    pub async fn member(&self, site: &SiteName) -> anyhow::Result<Option<Entrance>> {
        if self.are_stale || !lock(&self.members).contains_key(site) {
            self.refresh().await?;
        }
        Ok(lock(&self.members).get(site).cloned())
    }

    /// If no member answers, what was known still serves.
    async fn refresh(&self) -> anyhow::Result<()> {
        let learn = async || match self.learn_members().await {
            Err(error) if !error.is::<NodeAway>() => Err(error),
            _ => Ok(()),
        };
        self.learned.get_or_try_init(learn).await.copied()
    }

    pub async fn learn_members(&self) -> anyhow::Result<Vec<Entrance>> {
        let line = self.any_member().await?;
        let site = &line.identity.site;
        let fetch = async {
            let mut request = get("members");
            *request.timeout_mut() = Some(MEMBERS_WITHIN);
            let (mut response, mut body) = (line.send(request).await?.error_for_status()?, Vec::new());
            while let Some(chunk) = response.chunk().await?.filter(|_| body.len() <= Members::MAX_BYTES) {
                body.extend(chunk);
            }
            codec::decode::<Members>(&body)?.check(self.wallet.login.federation).context("they are not yours")
        };
        let members = fetch
            .await
            .map_err(|error| away(format!("{site} did not list the members: {error:#}"), false))?;
        self.wallet.remember_members(&members);
        *lock(&self.members) = by_name(members.clone());
        Ok(members)
    }

    pub async fn any_member(&self) -> anyhow::Result<Arc<Line>> {
        let gateways = self.gateways();
        first_to_answer(gateways.iter().map(|member| self.dial(member, None)).collect()).await.map_err(
            |failures| {
                let tried = Vec::from_iter(gateways.iter().map(described)).join(", ");
                explain(failures, format!("no member of the federation answers; tried {tried}"))
            },
        )
    }

    /// Members with an open API, those that the user has to do with first.
    fn gateways(&self) -> Vec<Entrance> {
        let (members, origins) = (lock(&self.members).clone(), self.wallet.origins());
        let mut open = Vec::from_iter(members.values().filter(|member| !member.addresses.is_empty()));
        fastrand::shuffle(&mut open);
        open.sort_by_key(|Entrance { name, .. }| {
            (name != self.chosen(), name != self.home(), !origins.contains(name))
        });
        open.into_iter().take(GATEWAYS_MAX).cloned().collect()
    }

    async fn reach(&self, site: &Entrance) -> anyhow::Result<Arc<Line>> {
        if let Some(line) = lock(&self.open).get(&site.name) {
            return Ok(line.clone());
        }
        let gateways = self.gateways();
        let mut ways = Vec::from_iter(gateways.iter().filter(|it| it.name != site.name).map(Some));
        if !site.addresses.is_empty() {
            let chosen_is_first =
                ways.first().copied().flatten().is_some_and(|it| self.at.as_ref() == Some(&it.name));
            ways.insert(chosen_is_first.into(), None);
        }
        first_to_answer(ways.into_iter().map(|through| self.dial(site, through)).collect()).await.map_err(
            |failures| {
                explain(
                    failures,
                    format!("{} does not answer, nor does another member reach it", described(site)),
                )
            },
        )
    }

    async fn dial(&self, site: &Entrance, through: Option<&Entrance>) -> Result<Arc<Line>, Failure> {
        let door = through.unwrap_or(site);
        let probe = async {
            let addresses = match self.addresses_of(door).await {
                Ok(addresses) => addresses,
                Err(failure) => return Ok(Err(failure)),
            };
            let mut http =
                remote::http(Expected::NamedKey)?.resolve_to_addrs(&tls::name_of(door.key), &addresses);
            if through.is_some() {
                let proxy = Proxy::all(format!("https://{}", tls::name_of(door.key)))?;
                http = http.proxy(proxy.custom_http_auth(self.authorization(door)));
            }
            let (http, host, authorization) =
                (http.build()?, tls::name_of(site.key), self.authorization(site));
            let response = http.execute(address(get("identity"), &host, &authorization)).await?;
            if !response.status().is_success() {
                return Ok(Err(Failure::Refused(
                    refusal(response).await.context(format!("{} says", site.name)),
                )));
            }
            let identity = Identity { site: site.name.clone(), ..response.json().await? };
            anyhow::Ok(Ok(Arc::new(Line { http, host, authorization, identity })))
        };
        let line = match tokio::time::timeout(ANSWER_WITHIN, probe).await {
            Ok(Ok(answer)) => answer?,
            Ok(Err(error)) if through.is_none() && tls::is_wrong_certificate(error.as_ref()) => {
                return Err(Failure::Impostor(site.name.clone()));
            }
            _ => return Err(Failure::Silent),
        };
        lock(&self.open).insert(site.name.clone(), line.clone());
        Ok(line)
    }

    /// A member must not make this machine knock on doors inside the user's own network.
    async fn addresses_of(&self, door: &Entrance) -> Result<Vec<SocketAddr>, Failure> {
        let mut addresses = resolve(&door.addresses).await;
        if addresses.iter().all(|address| private::client_may_dial(address.ip(), &[])) {
            return Ok(addresses);
        }
        let home = self.wallet.login.entrances.iter().find(|it| it.name == *self.home());
        let given = resolve(home.map_or(&[], |home| &home.addresses)).await;
        let latest = lock(&self.members).get(self.home()).map(|home| home.addresses.clone());
        let latest = resolve(&latest.unwrap_or_default()).await;
        let homes = Vec::from_iter(given.iter().chain(&latest).map(SocketAddr::ip));
        addresses.retain(|address| given.contains(address) || private::client_may_dial(address.ip(), &homes));
        if addresses.is_empty() { Err(Failure::Private(door.name.clone())) } else { Ok(addresses) }
    }

    fn authorization(&self, site: &Entrance) -> header::HeaderValue {
        let token = self.wallet.login.token(site.key, self.wallet.grant.expires);
        format!("Bearer {}", to_text(&token)).try_into().expect("base 64 fits a header")
    }
}

impl Line {
    async fn send(&self, request: Request) -> reqwest::Result<Response> {
        self.http.execute(address(request, &self.host, &self.authorization)).await
    }
}

async fn resolve(names: &[String]) -> Vec<SocketAddr> {
    let mut addresses = Vec::new();
    for name in names {
        addresses.extend(tokio::net::lookup_host(name).await.into_iter().flatten());
    }
    addresses
}

fn address(mut request: Request, host: &str, authorization: &header::HeaderValue) -> Request {
    request.url_mut().set_host(Some(host)).expect("base 32 is a host's name");
    request.headers_mut().insert(header::AUTHORIZATION, authorization.clone());
    request
}

pub fn get(path: &str) -> Request {
    Request::new(Method::GET, Url::parse(&format!("{}/{path}", remote::BASE_URL)).expect("any path will do"))
}

fn described(Entrance { name, addresses, .. }: &Entrance) -> String {
    if addresses.is_empty() { name.to_string() } else { format!("{name} ({})", addresses.join(" or ")) }
}

enum Failure {
    Silent,
    /// What answered at this member's address does not have its key.
    Impostor(SiteName),
    Private(SiteName),
    Refused(anyhow::Error),
}

fn explain(failures: Vec<Failure>, mut silence: String) -> anyhow::Error {
    for failure in failures {
        match failure {
            Failure::Silent => {}
            Failure::Impostor(site) => {
                silence +=
                    &format!(". The server at {site}'s address does not have its key, so nothing was sent")
            }
            Failure::Private(site) => {
                silence += &format!(
                    ". {site}'s address is private and your own site's API is not, so it was not dialled"
                )
            }
            Failure::Refused(refusal) => return refusal,
        }
    }
    away(silence, true)
}

/// Starts each when the one before has failed or had its head start.
async fn first_to_answer<T>(
    mut waiting: VecDeque<impl Future<Output = Result<T, Failure>>>,
) -> Result<T, Vec<Failure>> {
    let (mut running, mut failures) = (FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(waiting.pop_front());
        match tokio::time::timeout(HEAD_START, running.next()).await {
            Ok(Some(Ok(answer))) => return Ok(answer),
            Ok(Some(Err(failure))) => failures.push(failure),
            Ok(None) => return Err(failures),
            Err(_) => {}
        }
    }
}
