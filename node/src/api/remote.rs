//! The API over TLS, for the cluster's other login nodes.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Extension, Router, extract::DefaultBodyLimit, routing::post, serve::Listener};
use gridmoot_config::site::{Address, SiteFile};
use hyper::{server::conn::http1, service::Service};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::{
    proofs::{self, Examiner},
    seats::{Seat, Seats},
};
use crate::{
    daemon::Node,
    login::{
        contact::{self, Contact},
        proof::Proofs,
        tls,
    },
    net::transport::interface_ips,
    site_dir::SiteDir,
};

/// How long a connection may go without a request.
const IDLE_MAX: Duration = Duration::from_secs(30);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

pub struct Remote {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    examiner: Arc<Examiner>,
}

impl Remote {
    /// Publishes in the spool how to reach `listener`, which is bound to `address`.
    pub fn open(
        listener: TcpListener,
        address: &Address,
        dir: &SiteDir,
        settings: &SiteFile,
    ) -> anyhow::Result<Self> {
        let addresses = reachable_at(listener.local_addr()?);
        if address.ip().is_none() && addresses.iter().all(|address| address.ip().is_loopback()) {
            tracing::warn!(
                "{} is loopback here, so other machines cannot reach the API: set `api` to an IP address",
                address.host
            );
        }
        let (config, certificate) =
            tls::server(&dir.api_certificate(), certificate_names(address, &addresses)).with_context(
                || format!("cannot use {} (remove it to get a new one)", dir.api_certificate().display()),
            )?;
        let spool = dir.spool(settings);
        let publish = || {
            contact::open_spool(&spool)?;
            let proofs = Proofs::open(&spool, certificate.clone())?;
            Contact::new(addresses, &certificate).publish(&spool)?;
            anyhow::Ok(proofs)
        };
        let proofs = publish()
            .with_context(|| format!("cannot open the spool {} to other login nodes", spool.display()))?;
        tracing::info!("users on other login nodes can use `gridmoot --dir {}`", spool.display());
        Ok(Self { listener, acceptor: Arc::new(config).into(), examiner: Examiner::new(proofs) })
    }

    pub async fn serve(mut self, routes: Router<Arc<Node>>, node: Arc<Node>) {
        tokio::spawn(self.examiner.clone().keep_swept());
        let redeem = post(proofs::redeem)
            .layer((Extension(self.examiner), DefaultBodyLimit::max(proofs::BODY_BYTES_MAX)));
        let router = routes.route("/v1/proofs", redeem).with_state(node);
        let seats = Seats::new();
        loop {
            // While there is no seat, callers wait in the kernel's queue.
            let (stream, peer) = Listener::accept(&mut self.listener).await;
            let seat = seats.next().await;
            let conversation = converse(stream, self.acceptor.clone(), router.clone(), seat.clone());
            tokio::spawn(async move {
                tokio::select! {
                    outcome = conversation => if let Err(error) = outcome {
                        tracing::debug!(%peer, "an API connection failed: {error}");
                    },
                    () = seat.overstayed() => tracing::debug!(%peer, "closed an API connection that showed no token"),
                }
            });
        }
    }
}

async fn converse(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    router: Router,
    seat: Arc<Seat>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // A stream can be silent for days, and a login node that crashed must not keep its seats.
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, KEEPALIVE_AFTER)?;
    let router = TowerToHyperService::new(router);
    let seated = hyper::service::service_fn(|mut request| {
        request.extensions_mut().insert(seat.clone());
        router.call(request)
    });
    let stream = TokioIo::new(acceptor.accept(stream).await?);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_MAX);
    http.serve_connection(stream, seated).await.map_err(io::Error::other)
}

fn reachable_at(bound: SocketAddr) -> Vec<SocketAddr> {
    let ips = if bound.ip().is_unspecified() { interface_ips(bound.is_ipv6()) } else { vec![bound.ip()] };
    ips.into_iter().map(|ip| SocketAddr::new(ip, bound.port())).collect()
}

/// For clients such as curl, which check names.
fn certificate_names(address: &Address, addresses: &[SocketAddr]) -> Vec<String> {
    let name = address.ip().is_none().then(|| address.host.clone());
    addresses.iter().map(|address| address.ip().to_string()).chain(name).collect()
}
