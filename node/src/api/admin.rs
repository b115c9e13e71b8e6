//! What an admin can do to a running site.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Json,
    body::Body,
    extract::{FromRequestParts, State},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use gridmoot_protocol::{
    controls::Control,
    ids::{ShareChoice, Users},
    step::Event,
};
use serde::{Deserialize, Serialize};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::{
    caller::Caller,
    error::{ApiError, JsonBody, field},
    submit::site_ids,
    tokens,
    types::PlacementStatus,
};
use crate::{
    backup, blocking,
    daemon::{Node, reload, tenancies},
};

/// Root or the node's own account, on the socket.
pub struct Admin(pub Caller);

impl FromRequestParts<Arc<Node>> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, ApiError> {
        let refusal = || {
            ApiError::new(
                StatusCode::FORBIDDEN,
                "only root and the node's own account may do this, on the node's machine",
            )
        };
        Some(Caller::from_request_parts(parts, node).await?)
            .filter(Caller::is_admin)
            .map(Self)
            .ok_or_else(refusal)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "lowercase", deny_unknown_fields)]
pub enum AdminOrder {
    Drain {
        queue: Option<String>,
        reason: Option<String>,
    },
    Resume {
        queue: Option<String>,
    },
    Ban {
        users: String,
    },
    Unban {
        users: String,
    },
    /// Voids the tokens and logins that one of this site's users has now.
    #[serde(rename = "revoke-user")]
    RevokeUser {
        user: String,
    },
    Reload,
}

/// The orders in force.
#[derive(Debug, Serialize, Deserialize)]
pub struct Orders {
    /// `*` is the whole site.
    pub drained: Vec<String>,
    pub banned: Vec<String>,
    /// The attempts that are still here, results not yet collected included.
    pub hosting: usize,
    pub placement: PlacementStatus,
}

pub async fn orders(State(node): State<Arc<Node>>, _: Admin) -> Json<Orders> {
    let name = |shares: &ShareChoice| {
        if *shares == ShareChoice::default() { "*".to_owned() } else { shares.to_string() }
    };
    let home = node.identity.me.name.clone();
    let orders = node.engine.read(move |core| Orders {
        drained: core.site.controls().drained.keys().map(name).collect(),
        banned: core.site.controls().banned.iter().map(ToString::to_string).collect(),
        hosting: core.site.host().attempts().count(),
        placement: PlacementStatus::of(core, &home),
    });
    Json(orders.await)
}

/// Answers once the order is on disk.
pub async fn order(
    State(node): State<Arc<Node>>,
    admin: Admin,
    JsonBody(order): JsonBody<AdminOrder>,
) -> Result<Json<Orders>, ApiError> {
    let described = format!("{order:?}");
    let controls = node.engine.read(|core| core.site.controls().clone()).await;
    let control = match order {
        AdminOrder::Drain { queue, reason } => {
            Some(Control::Drain { shares: own_shares(&node, queue).await?, reason })
        }
        AdminOrder::Resume { queue } => {
            let shares: ShareChoice =
                queue.map(|queue| field("queue", &queue)).transpose()?.unwrap_or_default();
            if shares != ShareChoice::default()
                && !controls.drained.keys().any(|drained| shares.covers(drained))
            {
                return Err(ApiError::invalid(format!(
                    "{shares} was not drained by that name: `gridmoot resume` ends every drain"
                )));
            }
            Some(Control::Resume(shares))
        }
        AdminOrder::Ban { users } => Some(Control::Ban(known_users(&node, &users).await?)),
        AdminOrder::Unban { users } => match field("users", &users)? {
            users if controls.banned.contains(&users) => Some(Control::Unban(users)),
            users => {
                return Err(ApiError::invalid(format!(
                    "{users} is not banned by that name: `gridmoot ban` lists the bans"
                )));
            }
        },
        AdminOrder::RevokeUser { user } => {
            tokens::revoke(&node, field("user", &user)?, Duration::ZERO).await.map(|()| None)?
        }
        AdminOrder::Reload => reload::reload(&node)
            .await
            .map(|()| None)
            .map_err(|error| ApiError::invalid(format!("the old settings stay: {error:#}")))?,
    };
    let banned_own = match &control {
        Some(Control::Ban(Users { site, name: Some(name) })) if *site == node.identity.me.name => {
            Some(name.clone())
        }
        _ => None,
    };
    node.engine
        .change(|core, now| control.into_iter().for_each(|control| core.handle(Event::Control(control), now)))
        .await;
    // Or they would go on at other members, on this site's word.
    if let Some(name) = banned_own {
        tokens::revoke(&node, node.own_user(name), Duration::ZERO).await?;
    }
    tokio::spawn(tenancies::evict_unwelcome(node.clone()));
    tracing::info!(by = %admin.0.user, "ordered: {described}");
    Ok(orders(State(node), admin).await)
}

/// A mistyped name would drain nothing.
async fn own_shares(node: &Node, queue: Option<String>) -> Result<ShareChoice, ApiError> {
    let Some(queue) = queue else { return Ok(ShareChoice::default()) };
    let (choice, shares): (ShareChoice, _) =
        (field("queue", &queue)?, node.engine.read(|core| core.site.shares()).await);
    if shares.iter().any(|share| choice.allows(&share.name)) {
        return Ok(choice);
    }
    let known: Vec<String> = shares.iter().map(|share| share.name.to_string()).collect();
    Err(ApiError::invalid(format!("this site has no share {choice}. It has: {}", known.join(", "))))
}

async fn known_users(node: &Node, text: &str) -> Result<Users, ApiError> {
    let users: Users = field("users", text)?;
    site_ids(node, &[users.site.to_string()]).await?;
    if users.site == node.identity.me.name && users.name.is_none() {
        return Err(ApiError::invalid("a site cannot ban itself: `gridmoot drain` stops it taking jobs"));
    }
    Ok(users)
}

/// An archive that is cut short has no seal, and is refused by whatever reads it.
pub async fn backup(State(node): State<Arc<Node>>, _: Admin) -> Response {
    let (reader, writer) = tokio::io::duplex(1 << 20);
    let writer = io::BufWriter::with_capacity(256 << 10, SyncIoBridge::new(writer));
    tokio::spawn(async move {
        let (_files_stay, site) = (node.janitor.files.read().await, node.clone());
        if let Err(error) = blocking(move || backup::write(&site.dir, &site.store, writer)).await {
            tracing::error!("the backup failed: {error}");
        }
    });
    (
        [(header::CONTENT_TYPE, "application/x-tar")],
        Body::from_stream(ReaderStream::with_capacity(reader, 256 << 10)),
    )
        .into_response()
}
