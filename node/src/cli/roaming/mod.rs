//! Using the federation from one's own machine, with a login.

mod jobs;
mod lines;
mod wallet;

use std::{
    io::{IsTerminal, Read},
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use gridmoot_protocol::{
    codec,
    ids::{Digest, SiteName},
    login::{Instruction, Login, Mandate, to_text},
    spec::Spec,
    time::Timestamp,
};
use reqwest::{Method, RequestBuilder, Response};

pub use self::wallet::Wallet;
use self::{jobs::Whereabouts, lines::Lines};
use super::{
    client::{Client, NodeAway},
    outputs::Terms,
    show,
    terminal::{self, say},
};
use crate::api::{
    draft, json_time,
    tokens::TOKEN_LIFE_DEFAULT,
    types::{JobRequest, JobStatus, Revoked, TokenRequest, TokenResponse},
};

const LOGIN_BYTES_MAX: u64 = 64 << 10;

pub struct Roamer {
    lines: Lines,
    whereabouts: Whereabouts,
}

impl Roamer {
    pub fn new(wallet: Wallet, at: Option<SiteName>) -> Self {
        Self { lines: Lines::new(wallet, at), whereabouts: Whereabouts::default() }
    }

    /// A request about a job goes to its origin, and any other to the chosen member.
    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let request = request.build()?;
        let path = Vec::from_iter(request.url().path().split('/').skip(2));
        let site = match path.as_slice() {
            ["jobs", job, ..] if *job != "check" => {
                self.origin_of(job, request.method() == Method::GET).await?
            }
            // While home is down only this machine knows where the job is, and the answer may never come.
            ["jobs"] if request.method() == Method::POST => {
                self.lines.to(self.lines.chosen()).await?;
                self.lines.wallet.remember_origins([self.lines.chosen()]);
                self.lines.chosen().clone()
            }
            ["tokens"] => self.lines.home().clone(),
            ["sites" | "glue"] if self.lines.at.is_none() => {
                self.lines.any_member().await?.identity.site.clone()
            }
            // A user's files go to no site that they have not chosen.
            _ => return self.lines.send(self.lines.chosen(), request).await.map_err(suggest_another),
        };
        self.lines.send(&site, request).await
    }

    /// Signs a job for a member other than home.
    pub fn authorise(&self, request: &mut JobRequest) -> anyhow::Result<()> {
        let (origin, wallet) = (self.lines.chosen(), &self.lines.wallet);
        if origin == self.lines.home() {
            return Ok(());
        }
        let names = |names: &[String]| names.iter().map(|name| name.parse()).collect::<Result<_, _>>();
        let instruction = Instruction {
            origin: origin.clone(),
            job: draft::as_asked(wallet.grant.user.clone(), request.clone())?,
            only: names(&request.sites)?,
            except: names(&request.exclude_sites)?,
            at: SystemTime::now().into(),
            directory: request.directory.as_ref().map(|path| Digest::of(path.as_bytes())),
        };
        let mandate = wallet.login.mandate(&instruction).context("the job names too many sites")?;
        request.mandate = Some(to_text(&mandate));
        Ok(())
    }

    pub fn chosen(&self) -> &SiteName {
        self.lines.chosen()
    }

    pub async fn note_submission(&self, job: &JobStatus) -> anyhow::Result<()> {
        self.check_origin(self.chosen(), "", job).await?;
        self.note_whereabouts(self.chosen(), [job.id.as_str()]);
        Ok(())
    }

    /// By home's word for a job of home, and otherwise by the user's signature. `None` if that cannot be shown.
    pub async fn terms(&self, client: &Client, job: &str) -> anyhow::Result<Option<Terms>> {
        let (origin, wallet) = (self.origin_of(job, true).await?, &self.lines.wallet);
        if origin == *self.lines.home() {
            return Terms::stated(&client.status(job).await?).map(Some);
        }
        let body = client.body(client.request(Method::GET, &format!("jobs/{job}/spec"))).await?;
        let id = self.lines.entrance(&origin).await?.id;
        let is_the_one = |spec: &Spec| spec.owner == wallet.grant.user && spec.id(id).to_string() == job;
        let Some(spec) = codec::decode(&body).ok().filter(is_the_one) else { return Ok(None) };
        let mut home_keys = vec![wallet.login.pass.grant.signer()];
        home_keys.extend(self.lines.member(self.lines.home()).await?.map(|home| home.key));
        let signed = Mandate::recall(&spec, &home_keys, wallet.login.federation);
        Ok(signed.filter(|signed| signed.origin == origin).map(|signed| Terms {
            outputs: spec.outputs,
            submitted: signed.at.into(),
            directory: signed.directory,
        }))
    }

    /// A bearer token for the chosen member. It is made here, and ends with the login at the latest.
    pub async fn token(&self, request: &TokenRequest) -> anyhow::Result<TokenResponse> {
        ensure!(
            !request.login && request.user.is_none(),
            "a login cannot renew itself: run this at your own site, with --dir if you are there now"
        );
        let wallet = &self.lines.wallet;
        let life = request.seconds.map_or(TOKEN_LIFE_DEFAULT, Duration::from_secs);
        let expires = wallet.grant.expires.min(Timestamp::from(SystemTime::now()) + life);
        let key = self.lines.entrance(self.lines.chosen()).await?.key;
        Ok(TokenResponse { token: to_text(&wallet.login.token(key, expires)), expires: json_time(expires) })
    }
}

pub fn suggest_another(mut error: anyhow::Error) -> anyhow::Error {
    if let Some(away) = error.downcast_mut::<NodeAway>().filter(|away| away.unsent) {
        away.message += ". `gridmoot sites` lists the members, and --at SITE chooses another";
    }
    error
}

/// Keeps the login only once a member has accepted it.
pub async fn login(text: Option<String>, at: Option<SiteName>, json: bool) -> anyhow::Result<()> {
    let text = text.filter(|text| text != "-").map_or_else(read_login, Ok)?;
    let newcomer = Lines::new(Wallet::unsaved(text.parse::<Login>()?)?, at.clone());
    let members = newcomer.learn_members().await?;
    let wallet = newcomer.wallet.save(&members)?;
    let (user, expires) = (wallet.grant.user.to_string(), json_time(wallet.grant.expires));
    // So that their jobs can be found even if home is down by the next command.
    let _ = Roamer::new(wallet, at).origins_by_home().await;
    if std::env::var_os("GRIDMOOT_DIR").is_some() {
        terminal::warn("GRIDMOOT_DIR is set, and commands use the login only once it is unset");
    }
    if json {
        return terminal::json(&serde_json::json!({ "user": user, "expires": expires }));
    }
    say!("Logged in as {user} until {}.", show::when(expires));
    Ok(())
}

fn read_login() -> anyhow::Result<String> {
    let (input, mut text) = (std::io::stdin(), String::new());
    let read = if input.is_terminal() {
        terminal::warn("paste what `gridmoot token --login` printed at your site, and press Enter");
        input.read_line(&mut text)
    } else {
        input.take(LOGIN_BYTES_MAX).read_to_string(&mut text)
    };
    read.context("cannot read the login from standard input").map(|_| text)
}

pub fn logout() -> anyhow::Result<()> {
    match Wallet::remove()? {
        true => say!("Logged out on this machine. Your jobs run on."),
        false => say!("You were not logged in."),
    }
    Ok(())
}

pub async fn logout_everywhere(client: &Client) -> anyhow::Result<()> {
    let revoked = client.json(client.request(Method::DELETE, "tokens")).await;
    let Revoked { user } = revoked.context("nothing is revoked")?;
    if client.roamer().is_some() {
        Wallet::remove()?;
    }
    say!("Every token and login of {user} is revoked.");
    Ok(())
}
