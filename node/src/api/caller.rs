//! Who is asking: by the socket's peer credentials, or by a token.

use std::{
    io,
    ops::Range,
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    body::{Body, HttpBody},
    extract::{ConnectInfo, FromRequestParts, Request, State, connect_info::Connected},
    http::{Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
    serve::IncomingStream,
};
use futures::{StreamExt, stream};
use gridmoot_protocol::{
    ids::{User, UserName},
    login::{self, Pass, Refusal, Token},
    time::Timestamp,
};
use nix::unistd::geteuid;
use tokio::{net::UnixListener, sync::OnceCell};

use super::{error::ApiError, seats::Seat};
use crate::{
    blocking,
    daemon::{Core, Node},
};

const STANDING_LOOK_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Caller {
    pub user: User,
    pub credential: Credential,
}

#[derive(Clone, Debug)]
pub enum Credential {
    /// The kernel's word, on the socket.
    Account(u32),
    Pass(Pass),
    Oidc {
        /// Widened by what the issuer's clock may be off.
        life: Range<Timestamp>,
    },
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

impl Caller {
    pub fn uid(&self) -> Option<u32> {
        if let Credential::Account(uid) = self.credential { Some(uid) } else { None }
    }

    /// Root and the node's own account see and cancel every job.
    pub fn is_admin(&self) -> bool {
        self.uid().is_some_and(|uid| uid == 0 || uid == geteuid().as_raw())
    }

    /// The account as which the node can write this user's outputs, if there is one.
    pub fn landing_account(&self) -> Option<u32> {
        let known = |uid: u32| self.user.name.as_str() != uid.to_string();
        self.uid().filter(|uid| *uid == geteuid().as_raw() || (geteuid().is_root() && known(*uid)))
    }

    /// Returns once the caller's token has been revoked.
    pub async fn revoked(&self, node: &Node) -> Refusal {
        loop {
            tokio::time::sleep(STANDING_LOOK_EVERY).await;
            if let Err(refusal) = self.standing(node).await {
                return refusal;
            }
        }
    }

    async fn standing(&self, node: &Node) -> Result<(), Refusal> {
        let caller = self.clone();
        node.engine.read(move |core| caller.check_unrevoked(core)).await
    }

    fn check_unrevoked(&self, core: &Core) -> Result<(), Refusal> {
        match &self.credential {
            Credential::Account(_) => Ok(()),
            Credential::Pass(pass) => pass.standing_at(core.identity.key.id(), core.charter()).map(drop),
            Credential::Oidc { life } => match core.charter().revocation_of(&self.user) {
                Some(revocation) if revocation.at >= life.start => Err(Refusal::Revoked(self.user.clone())),
                _ => Ok(()),
            },
        }
    }

    /// A request can be held open, so what its headers showed is checked again before it takes effect.
    pub fn check_current(&self, core: &Core) -> Result<(), Refusal> {
        match &self.credential {
            Credential::Oidc { life } if core.now.wall > life.end => Err(Refusal::Expired),
            _ => self.check_unrevoked(core),
        }
    }
}

/// An account with no entry in the user database goes by its number.
pub fn account_name(uid: u32) -> anyhow::Result<UserName> {
    Ok(nix::unistd::User::from_uid(uid.into())?.map_or_else(|| uid.to_string(), |user| user.name).parse()?)
}

impl FromRequestParts<Arc<Node>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, ApiError> {
        let caller = match parts.extensions.get().cloned() {
            Some(ConnectInfo(Connection { uid: Some(uid), name })) => {
                let name = name.get_or_try_init(|| blocking(move || account_name(uid))).await;
                let name = name.map_err(|error| {
                    ApiError::forbidden(format!("cannot tell who the account {uid} is: {error}"))
                })?;
                Self { user: node.own_user(name.clone()), credential: Credential::Account(uid) }
            }
            _ => Self::bearing(parts, node).await?,
        };
        refuse_pool_account(node, &caller.user).map(|()| caller)
    }
}

/// Guests' jobs run as these, and must not become users of this site.
pub fn refuse_pool_account(node: &Node, user: &User) -> Result<(), ApiError> {
    let name = &user.name;
    if node.is_home_of(user) && node.settings().is_pool_account(name) {
        let message = format!("{name} is a pool account for guests' jobs, and cannot use this site");
        return Err(ApiError::forbidden(message));
    }
    Ok(())
}

impl Caller {
    async fn bearing(parts: &Parts, node: &Arc<Node>) -> Result<Self, ApiError> {
        let (name, status) = match parts.method == Method::CONNECT {
            true => (header::PROXY_AUTHORIZATION, StatusCode::PROXY_AUTHENTICATION_REQUIRED),
            false => (header::AUTHORIZATION, StatusCode::UNAUTHORIZED),
        };
        let refuse = |why: &str| {
            let advice =
                "get one at your own site with `gridmoot token`, or a login with `gridmoot token --login`";
            ApiError::new(status, format!("{why}: {advice}"))
        };
        let refuse_for = |refusal: Refusal| match refusal {
            Refusal::HomeOnly(_) => ApiError::forbidden(refusal),
            _ => refuse(&refusal.to_string()),
        };
        let authorization = parts.headers.get(name).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, text) = authorization
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| refuse("this request needs a bearer token"))?;
        let settings = node.settings();
        // Only a JSON web token has dots.
        let caller = match settings.oidc.as_ref().filter(|_| text.contains('.')) {
            Some(oidc) => {
                let (name, life) = node.issuer.identify(oidc, text.trim()).await?;
                let caller = Self { user: node.own_user(name), credential: Credential::Oidc { life } };
                caller.standing(node).await.map_err(|refusal| ApiError::new(status, refusal))?;
                caller
            }
            None => Self::holding(text.trim(), node).await.map_err(refuse_for)?,
        };
        if let Some(seat) = parts.extensions.get::<Arc<Seat>>() {
            seat.give_to(&caller.user, !node.is_home_of(&caller.user))?;
        }
        if let Some(Bearer(known)) = parts.extensions.get() {
            known.get_or_init(|| caller.clone());
        }
        Ok(caller)
    }

    async fn holding(text: &str, node: &Node) -> Result<Self, Refusal> {
        let token: Token = login::from_text(text).ok_or(Refusal::NotForHere)?;
        let (key, name) = (node.identity.key.id(), node.identity.me.name.clone());
        let judge = move |core: &Core| {
            let user = token.check((key, &name), core.charter(), core.now.wall)?;
            Ok(Self { user, credential: Credential::Pass(token.pass) })
        };
        node.engine.read(judge).await
    }
}

/// Whose token a request has turned out to bear.
#[derive(Clone, Default)]
pub struct Bearer(Arc<OnceLock<Caller>>);

impl Bearer {
    pub fn caller(&self) -> Option<&Caller> {
        self.0.get()
    }

    async fn revoked(&self, node: &Node) -> Refusal {
        loop {
            match self.caller() {
                Some(caller) => return caller.revoked(node).await,
                None => tokio::time::sleep(STANDING_LOOK_EVERY / 4).await,
            }
        }
    }
}

/// Breaks off a request with a body, or a streamed answer, when its token is revoked.
pub async fn end_at_revocation(State(node): State<Arc<Node>>, mut request: Request, next: Next) -> Response {
    let bearer = Bearer::default();
    request.extensions_mut().insert(bearer.clone());
    // One without cannot be held open, and may be the revocation itself.
    let has_body = !request.body().is_end_stream();
    let is_on_socket = request.extensions().get::<ConnectInfo<Connection>>().is_some();
    let response = tokio::select! {
        response = next.run(request) => response,
        refusal = bearer.revoked(&node), if has_body && !is_on_socket => {
            return ApiError::from(refusal).into_response();
        }
    };
    let is_streamed = response.body().size_hint().exact().is_none();
    let Some(caller) = bearer.caller().cloned().filter(|_| is_streamed) else { return response };
    let revoked = stream::once(async move { Some(Err(io::Error::other(caller.revoked(&node).await))) });
    response.map(|body| {
        let chunks = body.into_data_stream().map(|chunk| Some(chunk.map_err(io::Error::other)));
        let both = stream::select(chunks.chain(stream::iter([None])), revoked);
        Body::from_stream(both.scan((), |(), chunk| std::future::ready(chunk)))
    })
}
