//! The command line's end of the HTTP API.

use std::{
    io,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail};
use axum::body::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use gridmoot_protocol::ids::SiteName;
use reqwest::{Method, RequestBuilder, Response};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{
    remote::{self, Remote},
    roaming::{Roamer, Wallet},
    terminal,
};
use crate::{
    api::types::{ErrorBody, JobStatus, Page, PageQuery, TokenRequest, TokenResponse},
    login::tls::Expected,
    site_dir::{SiteDir, SocketPath},
};

/// How long a command that is following a job waits for its node to come back.
const OUTAGE_MAX: Duration = Duration::from_secs(600);
const RETRY_EVERY: Duration = Duration::from_millis(200);
const PAGE: usize = 1000;

pub struct Client {
    http: reqwest::Client,
    way: Way,
}

enum Way {
    Socket { dir: SiteDir, _socket: SocketPath },
    Remote(Box<Remote>),
    Login(Box<Roamer>),
}

/// The node did not answer. What was asked may or may not have been done.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct NodeAway {
    pub(super) message: String,
    /// Whether the request cannot have reached it.
    pub unsent: bool,
}

impl Client {
    /// To the site that is named, or else with the user's login, or else to the usual site.
    pub fn choose(dir: Option<PathBuf>, at: Option<SiteName>) -> anyhow::Result<Self> {
        match (if dir.is_none() { Wallet::open()? } else { None }, at) {
            (Some(wallet), at) => {
                let http = remote::http(Expected::NamedKey)?.build()?;
                Ok(Self { http, way: Way::Login(Roamer::new(wallet, at).into()) })
            }
            (None, None) => Self::connect(&SiteDir::find(dir)?),
            (None, Some(_)) if dir.is_some() => {
                bail!(
                    "--at (GRIDMOOT_AT) goes with a login, and --dir (GRIDMOOT_DIR) names a site: leave one out"
                )
            }
            (None, Some(_)) => {
                bail!(
                    "--at needs a login: give `gridmoot login` what `gridmoot token --login` prints at your site"
                )
            }
        }
    }

    pub fn connect(dir: &SiteDir) -> anyhow::Result<Self> {
        if dir.is_spool() {
            let remote = Remote::new(&dir.0)?;
            return Ok(Self { http: remote.http.clone(), way: Way::Remote(remote.into()) });
        }
        dir.require_initialised()?;
        let socket = dir.socket().with_context(|| format!("cannot open {}", dir.0.display()))?;
        // With no authorities named, every command would load the system's.
        let http =
            reqwest::Client::builder().unix_socket(socket.path()).tls_certs_only([]).no_proxy().build()?;
        Ok(Self { http, way: Way::Socket { dir: dir.clone(), _socket: socket } })
    }

    /// Such a client is never an admin.
    pub fn is_remote(&self) -> bool {
        !matches!(self.way, Way::Socket { .. })
    }

    pub fn roamer(&self) -> Option<&Roamer> {
        if let Way::Login(roamer) = &self.way { Some(roamer) } else { None }
    }

    pub async fn token(&self, request: &TokenRequest) -> anyhow::Result<TokenResponse> {
        match &self.way {
            Way::Login(roamer) => roamer.token(request).await,
            Way::Remote(remote) if request.user.is_none() && !remote.has_oidc_token() => {
                remote.prove(request.seconds, request.login).await
            }
            _ => self.post("tokens", request).await,
        }
    }

    /// Each of the path's segments is escaped.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let base = if self.is_remote() { remote::BASE_URL } else { "http://node/v1" };
        let mut url = reqwest::Url::parse(base).expect("a fixed URL");
        url.path_segments_mut().expect("it has a path").extend(path.split('/'));
        self.http.request(method, url)
    }

    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        accepted(self.ask(request).await?).await
    }

    async fn ask(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        match &self.way {
            Way::Remote(remote) => remote.send(request).await,
            Way::Login(roamer) => roamer.send(request).await,
            Way::Socket { .. } => Ok(request.send().await.map_err(|error| self.away(error.is_connect()))?),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> anyhow::Result<T> {
        self.json(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        self.json(self.request(Method::POST, path).json(body)).await
    }

    pub async fn body(&self, request: RequestBuilder) -> anyhow::Result<Bytes> {
        Ok(self.send(request).await?.bytes().await.map_err(|_| self.away(false))?)
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        self.read_json(self.ask(request).await?).await
    }

    pub async fn read_json<T: DeserializeOwned>(&self, response: Response) -> anyhow::Result<T> {
        serde_json::from_slice(&accepted(response).await?.bytes().await.map_err(|_| self.away(false))?)
            .context("the node's answer cannot be read; is it another version of gridmoot?")
    }

    /// The user's jobs, newest first, with the failure of each of their origins that could not be asked.
    pub async fn jobs(
        &self,
        which: PageQuery,
        limit: usize,
    ) -> anyhow::Result<(Vec<JobStatus>, Vec<anyhow::Error>)> {
        match &self.way {
            Way::Login(roamer) => roamer.jobs(self, &which, limit).await,
            _ => Ok((self.pages("jobs", which, limit).await?, Vec::new())),
        }
    }

    pub async fn status(&self, job: &str) -> anyhow::Result<JobStatus> {
        let status = self.get(&Self::job_path(job)?, &()).await?;
        if let Some(roamer) = self.roamer() {
            roamer.check_status(job, &status).await?;
        }
        Ok(status)
    }

    pub fn job_path(job: &str) -> anyhow::Result<String> {
        anyhow::ensure!(
            !job.trim_matches([' ', '.']).is_empty(),
            "{job:?} is not a job id: `gridmoot jobs` lists yours"
        );
        Ok(format!("jobs/{job}"))
    }

    /// Follows the pages of a listing, up to `limit` items.
    pub async fn pages<T: DeserializeOwned>(
        &self,
        path: &str,
        which: PageQuery,
        limit: usize,
    ) -> anyhow::Result<Vec<T>> {
        follow_pages(async |query| self.get(path, &query).await, &which, limit).await
    }

    /// A response of one JSON value to a line.
    pub async fn lines<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
    ) -> anyhow::Result<BoxStream<'_, anyhow::Result<T>>> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Line<T> {
            Value(T),
            Error(ErrorBody),
        }
        let body = self
            .send(self.request(Method::GET, path).query(query))
            .await?
            .bytes_stream()
            .map_err(io::Error::other);
        let lines = FramedRead::new(StreamReader::new(body), LinesCodec::new());
        let parse =
            |line: Result<String, _>| match serde_json::from_str(&line.map_err(|_| self.away(false))?)? {
                Line::Value(value) => Ok(value),
                Line::Error(body) => Err(anyhow!(body.error)),
            };
        Ok(lines.map(parse).boxed())
    }

    fn away(&self, unsent: bool) -> NodeAway {
        let dir = match &self.way {
            Way::Remote(remote) => return remote.away(unsent),
            Way::Login(_) => return NodeAway { message: "the site broke off its answer".to_owned(), unsent },
            Way::Socket { dir, .. } => dir.0.display(),
        };
        let message = match unsent {
            true => format!(
                "the node of the site in {dir} is not running. Start it with `gridmoot --dir {dir} node`, or ask its admin to"
            ),
            false => format!("the node of the site in {dir} stopped before it had answered"),
        };
        NodeAway { message, unsent }
    }
}

pub async fn follow_pages<T>(
    get: impl AsyncFn(PageQuery) -> anyhow::Result<Page<T>>,
    which: &PageQuery,
    limit: usize,
) -> anyhow::Result<Vec<T>> {
    let (mut items, mut from) = (Vec::new(), None);
    while items.len() < limit {
        let page =
            get(PageQuery { from, limit: Some(PAGE.min(limit - items.len())), ..which.clone() }).await?;
        items.extend(page.items);
        from = page.next;
        if from.is_none() {
            break;
        }
    }
    Ok(items)
}

async fn accepted(response: Response) -> anyhow::Result<Response> {
    if response.status().is_success() { Ok(response) } else { Err(refusal(response).await) }
}

/// The node's own words for why it did not do what was asked.
pub async fn refusal(response: Response) -> anyhow::Error {
    let status = response.status();
    let body = response.json::<ErrorBody>().await;
    anyhow!(body.map_or_else(|_| format!("the node answered {status}"), |body| body.error))
}

/// Repeats a request that is safe to repeat, so that a command outlasts a restart of its node.
pub async fn patiently<T>(mut request: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let mut outage: Option<Instant> = None;
    loop {
        let error = match request().await {
            Err(error) if error.is::<NodeAway>() => error,
            outcome => return outcome,
        };
        // A request that was cut off had reached the node, so this is a new outage.
        if outage.is_none() || error.downcast_ref::<NodeAway>().is_some_and(|away| !away.unsent) {
            outage = Some(Instant::now());
            terminal::warn("the node has stopped; jobs run on, and this waits for it to come back");
        }
        if outage.is_some_and(|began| began.elapsed() > OUTAGE_MAX) {
            return Err(error);
        }
        tokio::time::sleep(RETRY_EVERY).await;
    }
}
