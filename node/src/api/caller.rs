//! Who is asking: by the socket's peer credentials, or by a token.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    Json,
    extract::{ConnectInfo, FromRequestParts, State, connect_info::Connected},
    http::{StatusCode, header, request::Parts},
    serve::IncomingStream,
};
use data_encoding::BASE64URL_NOPAD;
use gridmoot_protocol::{
    codec::{self, KIB},
    enveloped,
    ids::UserName,
    signed::Signed,
    time::Timestamp,
};
use nix::unistd::{User, geteuid};
use serde::{Deserialize, Serialize};
use tokio::{net::UnixListener, sync::OnceCell};

use super::{
    error::{ApiError, JsonBody},
    seats::Seat,
    types::{TokenRequest, TokenResponse},
};
use crate::{blocking, daemon::Node};

const TOKEN_LIFE_MAX: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Debug)]
pub struct Caller {
    pub user: gridmoot_protocol::ids::User,
    /// Known only on the socket.
    pub uid: Option<u32>,
}

/// A connection to the Unix socket.
#[derive(Clone)]
pub struct Connection {
    uid: Option<u32>,
    name: Arc<OnceCell<UserName>>,
}

impl Connected<IncomingStream<'_, UnixListener>> for Connection {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self { uid: stream.io().peer_cred().ok().map(|peer| peer.uid()), name: Arc::default() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Claims {
    user: UserName,
    expires: Timestamp,
}

enveloped!(Claims, Token, version 1, max KIB);

#[derive(Debug, Serialize, Deserialize)]
struct Token(Signed<Claims>);

enveloped!(Token, Token, version 1, max KIB);

impl Caller {
    /// Root and the node's own account see and cancel every job.
    pub fn is_admin(&self) -> bool {
        self.uid.is_some_and(|uid| uid == 0 || uid == geteuid().as_raw())
    }

    /// The account as which the node can write this user's outputs, if there is one.
    pub fn landing_account(&self) -> Option<u32> {
        let known = |uid: u32| self.user.name.as_str() != uid.to_string();
        self.uid.filter(|uid| *uid == geteuid().as_raw() || (geteuid().is_root() && known(*uid)))
    }
}

/// An account with no entry in the user database goes by its number.
pub fn account_name(uid: u32) -> anyhow::Result<UserName> {
    Ok(User::from_uid(uid.into())?.map_or_else(|| uid.to_string(), |user| user.name).parse()?)
}

impl FromRequestParts<Arc<Node>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, ApiError> {
        let caller = Self::identify(parts, node).await?;
        refuse_pool_account(node, &caller.user.name).map(|()| caller)
    }
}

/// Guests' jobs run as these, and must not become users of this site.
fn refuse_pool_account(node: &Node, name: &UserName) -> Result<(), ApiError> {
    if node.settings().is_pool_account(name) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            format!("{name} is a pool account for guests' jobs, and cannot use this site"),
        ));
    }
    Ok(())
}

impl Caller {
    async fn identify(parts: &Parts, node: &Node) -> Result<Self, ApiError> {
        if let Some(ConnectInfo(Connection { uid: Some(uid), name })) = parts.extensions.get().cloned() {
            let name = name.get_or_try_init(|| blocking(move || account_name(uid))).await;
            let name = name.map_err(|error| {
                ApiError::new(StatusCode::FORBIDDEN, format!("cannot tell who the account {uid} is: {error}"))
            })?;
            return Ok(Self { user: node.own_user(name.clone()), uid: Some(uid) });
        }
        let refuse = |why: &str| {
            ApiError::new(StatusCode::UNAUTHORIZED, format!("{why}: get one with `gridmoot token`"))
        };
        let authorization =
            parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, text) = authorization
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| refuse("this request needs a bearer token"))?;
        let claims = verify(node, text.trim()).ok_or_else(|| refuse("this is not a token of this site"))?;
        if Timestamp::from(SystemTime::now()) > claims.expires {
            return Err(refuse("this token has expired"));
        }
        let user = node.own_user(claims.user);
        if let Some(seat) = parts.extensions.get::<Arc<Seat>>() {
            seat.give_to(&user)?;
        }
        Ok(Self { user, uid: None })
    }
}

fn verify(node: &Node, text: &str) -> Option<Claims> {
    let Token(signed) = codec::decode(&BASE64URL_NOPAD.decode(text.as_bytes()).ok()?).ok()?;
    (signed.signer() == node.identity.me.id).then(|| signed.verify(node.identity.federation).ok())?
}

pub async fn issue_token(
    State(node): State<Arc<Node>>,
    caller: Caller,
    JsonBody(request): JsonBody<TokenRequest>,
) -> Result<Json<TokenResponse>, ApiError> {
    if caller.uid.is_none() {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "a token cannot renew itself: run `gridmoot token` on a login node",
        ));
    }
    sign_token(&node, caller.user.name, request.seconds).map(Json)
}

pub fn sign_token(node: &Node, user: UserName, seconds: u64) -> Result<TokenResponse, ApiError> {
    refuse_pool_account(node, &user)?;
    let life = Duration::from_secs(seconds);
    if life > TOKEN_LIFE_MAX {
        return Err(ApiError::invalid("a token lasts at most 30 days"));
    }
    let claims = Claims { user, expires: Timestamp::from(SystemTime::now()) + life };
    let token = Token(node.identity.key.sign(node.identity.federation, &claims)?);
    Ok(TokenResponse { token: BASE64URL_NOPAD.encode(&codec::encode(&token)) })
}
