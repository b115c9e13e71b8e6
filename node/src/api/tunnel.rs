//! `CONNECT`: carries a client's TLS to another member, which may have no open port. This site cannot read it.

use std::sync::Arc;

use axum::{
    extract::{FromRequestParts, Request, State},
    http::{Method, StatusCode},
};
use hyper_util::rt::TokioIo;

use super::{caller::Caller, error::ApiError, seats::Seat, visitors};
use crate::{daemon::Node, login::tls, net::visits};

const BUFFER_BYTES: usize = 64 << 10;

/// A `CONNECT` has no path, so it comes here with the requests that match none.
pub async fn connect(State(node): State<Arc<Node>>, request: Request) -> Result<StatusCode, ApiError> {
    if request.method() != Method::CONNECT {
        return Err(super::no_such_path());
    }
    let (mut parts, body) = request.into_parts();
    let caller = Caller::from_request_parts(&mut parts, &node).await?;
    visitors::refuse_banned(&node, &caller).await?;
    let not_a_member = || ApiError::new(StatusCode::NOT_FOUND, "a tunnel leads only to another member");
    let key = parts.uri.host().and_then(tls::key_in).ok_or_else(not_a_member)?;
    let site = node.net.member_with(key).ok_or_else(not_a_member)?;
    let (mut far, hold) = visits::open_tunnel(&node, site).await.map_err(|error| {
        ApiError::new(StatusCode::BAD_GATEWAY, format!("that member cannot be reached: {error}"))
    })?;
    let seat = parts.extensions.get::<Arc<Seat>>().cloned();
    let upgrade = hyper::upgrade::on(Request::from_parts(parts, body));
    tokio::spawn(async move {
        let _held = (seat, hold);
        let Ok(mut near) = upgrade.await.map(TokioIo::new) else { return };
        let carry = tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER_BYTES, BUFFER_BYTES);
        tokio::select! {
            _ = node.net.while_connected(site, carry) => {}
            _ = caller.revoked(&node) => {}
        }
    });
    Ok(StatusCode::OK)
}
