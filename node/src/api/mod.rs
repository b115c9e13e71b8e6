//! The HTTP API, on a Unix socket and on TCP. The command line uses nothing else.

pub(crate) mod admin;
pub(crate) mod audit;
mod bodies;
mod caller;
pub(crate) mod draft;
mod error;
pub(crate) mod federation;
mod files;
pub mod glue;
mod hosts;
mod in_place;
mod jobs;
pub(crate) mod ledger;
mod logs;
pub(crate) mod members;
mod oidc;
mod placement;
pub mod proofs;
mod remote;
mod requirements;
mod seats;
mod sites;
mod status;
mod submit;
pub(crate) mod tokens;
mod tunnel;
pub mod types;
mod visitors;
mod why;
mod workflow;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::Arc,
};

use anyhow::Context;
use axum::{
    Extension, Router,
    body::{Body, Bytes},
    http::{StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use futures::StreamExt;
use gridmoot_config::site::{ApiAddress, SiteFile};
use gridmoot_protocol::signed::SiteKey;
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, UnixListener},
    sync::mpsc,
};

use self::{
    caller::Connection,
    error::ApiError,
    remote::{Porter, Remote},
};
pub(crate) use self::{caller::account_name, oidc::Issuer, remote::public_addresses, status::json_time};
use crate::{
    daemon::Node,
    login::{contact::Contact, tls},
    site_dir::SiteDir,
};

pub(crate) struct Listeners {
    socket: UnixListener,
    loopback: Option<TcpListener>,
    remote: Option<Remote>,
    tls: ServerConfig,
}

impl Listeners {
    /// The caller holds the site's lock, so a socket that is already there is stale.
    pub async fn bind(dir: &SiteDir, settings: &SiteFile, key: &SiteKey) -> anyhow::Result<Self> {
        let place = dir.socket()?;
        let _ = fs::remove_file(place.path());
        let socket = UnixListener::bind(place.path())
            .with_context(|| format!("cannot make a socket in {}", dir.0.display()))?;
        // Every user of the machine may submit. The kernel says who each one is.
        fs::set_permissions(place.path(), Permissions::from_mode(0o666))?;
        let (mut loopback, mut remote) = (None, None);
        if let Some(ApiAddress { address, tls }) = &settings.api {
            let listener = TcpListener::bind((address.host.as_str(), address.port))
                .await
                .with_context(|| format!("cannot listen on {address}: change `api` in gridmoot.toml"))?;
            match tls {
                true => remote = Some(Remote::open(listener, address, dir, settings)?),
                false => loopback = Some(listener),
            }
        }
        if remote.is_none() {
            Contact::withdraw(&dir.spool(settings))
                .context("cannot remove the old contact file from the spool")?;
        }
        let tls = tls::server(key, remote.as_ref().map(|remote| remote.certified.clone()))?;
        Ok(Self { socket, loopback, remote, tls })
    }

    pub fn serve(self, node: Arc<Node>) {
        let routes = routes()
            .layer(middleware::from_fn_with_state(node.clone(), caller::end_at_revocation))
            .layer(middleware::from_fn_with_state(bodies::memory(), bodies::apportion));
        let (router, porter) = (routes.clone().with_state(node.clone()), Porter::new(self.tls));
        porter.serve_tunnels(router.clone(), &node);
        if let Some(remote) = self.remote {
            tokio::spawn(remote.serve(porter, routes, node));
        }
        let on_socket = router.clone().into_make_service_with_connect_info::<Connection>();
        tokio::spawn(axum::serve(self.socket, on_socket).into_future());
        if let Some(loopback) = self.loopback {
            let loopback = loopback.tap_io(|stream| drop(stream.set_nodelay(true)));
            tokio::spawn(axum::serve(loopback, router).into_future());
        }
    }
}

fn routes() -> Router<Arc<Node>> {
    let large = Extension(bodies::LARGE);
    Router::new()
        .route("/v1/sites", get(sites::list))
        .route("/v1/federation", get(federation::describe).post(federation::order))
        .route("/v1/glue", get(glue::describe))
        .route("/v1/tokens", post(tokens::issue).delete(tokens::revoke_own))
        .route("/v1/identity", get(visitors::identity))
        .route("/v1/members", get(members::list))
        .route("/v1/files", post(files::upload))
        .route("/v1/files/missing", post(files::missing).layer(large))
        .route("/v1/jobs", get(jobs::list).post(submit::submit).layer(large))
        .route("/v1/jobs/check", post(submit::check).layer(large))
        .route("/v1/jobs/handover", post(in_place::handover).layer(large))
        .route("/v1/jobs/{job}", get(jobs::status).delete(jobs::remove))
        .route("/v1/jobs/{job}/abandon", post(jobs::abandon))
        .route("/v1/jobs/{job}/spec", get(jobs::spec))
        .route("/v1/jobs/{job}/watch", get(jobs::watch))
        .route("/v1/jobs/{job}/why", get(why::explain))
        .route("/v1/jobs/{job}/cancel", post(jobs::cancel))
        .route("/v1/jobs/{job}/fetched", post(jobs::fetched))
        .route("/v1/jobs/{job}/logs", get(logs::stream))
        .route("/v1/jobs/{job}/elements", get(jobs::elements))
        .route("/v1/jobs/{job}/elements/{index}/outputs", get(files::outputs))
        .route("/v1/ledger", get(ledger::balances))
        .route("/v1/ledger/periods", get(ledger::periods))
        .route("/v1/ledger/periods/{period}", get(ledger::export))
        .route("/v1/ledger/periods/{period}/close", post(ledger::close))
        .route("/v1/ledger/corrections", post(ledger::correct))
        .route("/v1/admin/orders", get(admin::orders).post(admin::order))
        .route("/v1/admin/audit", get(audit::list))
        .route("/v1/admin/backup", get(admin::backup))
        .fallback(async || no_such_path())
}

fn no_such_path() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "there is no such path in the API")
}

/// The sending end of a response that is one JSON value to a line.
struct Lines(mpsc::Sender<Bytes>);

impl Lines {
    async fn send(&self, value: &impl serde::Serialize) {
        let mut line = serde_json::to_vec(value).expect("API types are JSON");
        line.push(b'\n');
        // When the client has gone, the producer is dropped at its next await.
        let _ = self.0.send(line.into()).await;
    }
}

/// Streams what `produce` sends, for as long as the client listens. An error ends it with a last line.
fn stream_lines<F>(produce: impl FnOnce(Lines) -> F) -> Response
where
    F: Future<Output = Result<(), ApiError>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(4);
    let (producer, lines) = (produce(Lines(sender.clone())), Lines(sender));
    tokio::spawn(async move {
        tokio::select! {
            outcome = producer => if let Err(error) = outcome { lines.send(&error.body()).await },
            () = lines.0.closed() => {}
        }
    });
    let body =
        futures::stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok::<_, std::convert::Infallible>);
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(body)).into_response()
}
