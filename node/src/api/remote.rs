//! The API over TLS, for the cluster's other login nodes and for users' own machines.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Extension, Router, routing::post, serve::Listener};
use gridmoot_config::site::{Address, ApiAddress, SiteFile};
use hyper::{server::conn::http1, service::Service};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustix::net::sockopt;
use rustls::{ServerConfig, sign::CertifiedKey};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::{
    bodies::Limit,
    proofs::{self, Examiner},
    seats::{Seat, Seats},
    tunnel,
};
use crate::{
    daemon::Node,
    login::{
        contact::{self, Contact},
        proof::Proofs,
        tls,
    },
    net::{Duplex, addresses::interface_ips, visits},
    site_dir::SiteDir,
};

/// How long a connection may go without a request.
const IDLE_MAX: Duration = Duration::from_secs(30);
const PUBLIC_ADDRESSES_MAX: usize = 4;
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

pub struct Remote {
    listener: TcpListener,
    pub certified: Arc<CertifiedKey>,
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
        let certified = tls::certificate(&dir.api_certificate(), certificate_names(address, &addresses))
            .with_context(|| {
                format!("cannot use {} (remove it to get a new one)", dir.api_certificate().display())
            })?;
        let certificate = certified.end_entity_cert()?.clone().into_owned();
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
        Ok(Self { listener, certified: certified.into(), examiner: Examiner::new(proofs) })
    }

    pub async fn serve(mut self, porter: Porter, routes: Router<Arc<Node>>, node: Arc<Node>) {
        tokio::spawn(self.examiner.clone().keep_swept());
        let redeem =
            post(proofs::redeem).layer((Extension(self.examiner), Extension(Limit(proofs::BODY_BYTES_MAX))));
        let router = routes.route("/v1/proofs", redeem).fallback(tunnel::connect).with_state(node);
        loop {
            // While there is no seat, callers wait in the kernel's queue.
            let (stream, peer) = Listener::accept(&mut self.listener).await;
            let (seat, porter, router) = (porter.seats.next().await, porter.clone(), router.clone());
            tokio::spawn(async move {
                let conversation = async { porter.converse(tuned(stream)?, router, seat).await };
                if let Err(error) = conversation.await {
                    tracing::debug!(%peer, "an API connection failed: {error}");
                }
            });
        }
    }
}

fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    // A stream can be silent for days, and a login node that crashed must not keep its seats.
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, KEEPALIVE_AFTER)?;
    Ok(stream)
}

/// Serves TLS connections, from the API's own port and from other members' tunnels alike.
#[derive(Clone)]
pub struct Porter {
    acceptor: TlsAcceptor,
    seats: Arc<Seats>,
}

impl Porter {
    pub fn new(tls: ServerConfig) -> Self {
        Self { acceptor: Arc::new(tls).into(), seats: Seats::new() }
    }

    pub fn serve_tunnels(&self, router: Router, node: &Node) {
        let porter = self.clone();
        visits::accept_tunnels(node, move |channel| {
            let (porter, router) = (porter.clone(), router.clone());
            async move { porter.converse(channel, router, porter.seats.next().await).await }
        });
    }

    async fn converse(
        &self,
        stream: impl Duplex + 'static,
        router: Router,
        seat: Arc<Seat>,
    ) -> io::Result<()> {
        let router = TowerToHyperService::new(router);
        let seated = hyper::service::service_fn(|mut request| {
            request.extensions_mut().insert(seat.clone());
            router.call(request)
        });
        let conversation = async {
            let stream = TokioIo::new(self.acceptor.accept(stream).await?);
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_MAX);
            http.serve_connection(stream, seated).with_upgrades().await.map_err(io::Error::other)
        };
        tokio::select! {
            outcome = conversation => outcome,
            () = seat.overstayed() => Err(io::Error::new(io::ErrorKind::TimedOut, "it showed no token")),
        }
    }
}

/// Where the federation is told that the API speaks TLS. A site behind NAT has named its hosts in `addresses`.
pub fn public_addresses(settings: &SiteFile) -> Vec<String> {
    let Some(ApiAddress { address, tls: true }) = &settings.api else { return Vec::new() };
    let is_everywhere = address.ip().is_some_and(|ip| ip.is_unspecified());
    let mut addresses: Vec<Address> = match address.ip() {
        _ if is_everywhere && !settings.addresses.is_empty() => {
            settings.addresses.iter().map(|named| Address { port: address.port, ..named.clone() }).collect()
        }
        Some(ip) => reachable_at((ip, address.port).into()).into_iter().map(Into::into).collect(),
        None => vec![address.clone()],
    };
    addresses.truncate(PUBLIC_ADDRESSES_MAX);
    addresses.iter().map(Address::to_string).collect()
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
