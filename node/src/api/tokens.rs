//! Issuing and revoking the tokens and logins of this site's own users.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{Json, extract::State, http::StatusCode};
use gridmoot_protocol::{
    charter::Decree,
    ids::User,
    login::{self, Entrance, Grant, LIFE_MAX, Login, Pass, UserRevocation},
    signed::SiteKey,
    time::{Now, Timestamp},
};

use super::{
    caller::{Caller, Credential, refuse_pool_account},
    error::{ApiError, JsonBody, field},
    members,
    types::{Revoked, TokenRequest, TokenResponse},
};
use crate::daemon::{Core, Node};

pub const TOKEN_LIFE_DEFAULT: Duration = Duration::from_hours(12);
const LOGIN_LIFE_DEFAULT: Duration = Duration::from_hours(7 * 24);
/// Beside home. They are few, because the string is pasted.
const SPARE_ENTRANCES: usize = 2;
/// Every member has to hear of each revocation, so a user must not make them at will.
const OWN_REVOCATIONS_APART: Duration = Duration::from_secs(60);

pub async fn issue(
    State(node): State<Arc<Node>>,
    caller: Caller,
    JsonBody(request): JsonBody<TokenRequest>,
) -> Result<Json<TokenResponse>, ApiError> {
    let longest = match (&caller.credential, &node.settings().oidc) {
        (Credential::Account(_), _) => LIFE_MAX,
        (Credential::Oidc { .. }, Some(oidc)) => oidc.max_login,
        _ => {
            return Err(ApiError::forbidden(
                "a token cannot renew itself: run `gridmoot token` on a login node",
            ));
        }
    };
    let user = match &request.user {
        None => caller.user.clone(),
        Some(name) if caller.is_admin() => node.own_user(field("user", name)?),
        Some(_) => {
            return Err(ApiError::forbidden("only root and the node's own account get another user's token"));
        }
    };
    sign(&node, Some(caller), user, request.login, request.seconds, longest).await.map(Json)
}

/// A plain token is that of a login which is good only here, and whose key is thrown away.
pub async fn sign(
    node: &Node,
    asker: Option<Caller>,
    user: User,
    is_login: bool,
    seconds: Option<u64>,
    longest: Duration,
) -> Result<TokenResponse, ApiError> {
    refuse_pool_account(node, &user)?;
    let usual = if is_login { LOGIN_LIFE_DEFAULT } else { TOKEN_LIFE_DEFAULT };
    let life = seconds.map_or(usual, Duration::from_secs);
    if life > LIFE_MAX {
        return Err(ApiError::invalid("a token lasts at most 30 days"));
    }
    let (asked_about, me) = (user.clone(), &node.identity);
    // In one read, or a revocation in between would leave a token that carries its count.
    let look = move |core: &Core| {
        asker.map_or(Ok(()), |asker| asker.check_current(core))?;
        Ok::<_, ApiError>((core.site.controls().bans(&asked_about), revocations(core, &asked_about)))
    };
    let (is_banned, revocations) = node.engine.read(look).await?;
    if is_banned && is_login {
        return Err(ApiError::forbidden(format!("the site's admin has banned {user}")));
    }
    let roams = is_login && node.settings().export.lets_out(&user.name);
    let (seed, expires) = (crate::random_bytes(), Timestamp::from(SystemTime::now()) + life.min(longest));
    if is_login {
        tracing::info!(%user, seconds = life.min(longest).as_secs(), "issued a login");
    }
    let grant = Grant { user, key: SiteKey::from_seed(seed).id(), revocations, expires, roams };
    let pass =
        Pass { certificate: me.membership.certificate.clone(), grant: me.key.sign(me.federation, &grant)? };
    let mut login = Login { federation: me.federation, seed, pass, entrances: Vec::new() };
    let token = match is_login {
        true => {
            login.entrances = entrances(node, roams).await?;
            login.to_string()
        }
        false => login::to_text(&login.token(me.key.id(), expires)),
    };
    Ok(TokenResponse { token, expires: super::json_time(expires) })
}

async fn entrances(node: &Node, roams: bool) -> Result<Vec<Entrance>, ApiError> {
    let all = node.engine.read(|core| members::entrances(core.roster())).await;
    let (mut chosen, mut others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|entrance| entrance.name == node.identity.me.name);
    others.retain(|entrance| roams && !entrance.addresses.is_empty());
    chosen.extend(fastrand::choose_multiple(others, SPARE_ENTRANCES));
    if chosen.iter().all(|entrance| entrance.addresses.is_empty()) {
        let message = "no member that you may use serves its API over TLS, so a login would reach none: \
                       ask the admin to set `api = \"https://HOST:PORT\"` in gridmoot.toml";
        return Err(ApiError::new(StatusCode::CONFLICT, message));
    }
    Ok(chosen)
}

fn revocations(core: &Core, user: &User) -> u64 {
    core.charter().revocation_of(user).map_or(0, |revocation| revocation.count)
}

pub async fn revoke_own(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<Revoked>, ApiError> {
    let apart = if caller.is_admin() { Duration::ZERO } else { OWN_REVOCATIONS_APART };
    revoke(&node, caller.user.clone(), apart).await?;
    Ok(Json(Revoked { user: caller.user.to_string() }))
}

/// Returns once it is on disk here and on its way to every member.
pub async fn revoke(node: &Node, user: User, apart: Duration) -> Result<(), ApiError> {
    if !node.is_home_of(&user) {
        return Err(ApiError::forbidden(format!(
            "only {} can revoke the tokens of {user}. An admin shuts them out of this site alone with `gridmoot ban {user}`",
            user.site
        )));
    }
    let certificate = node.identity.membership.certificate.clone();
    let decree = move |core: &mut Core, now: Now| {
        let last = core.charter().revocation_of(&user).map(|revocation| revocation.at);
        if last.is_some_and(|last| (last..last + apart).contains(&now.wall)) {
            let message = "your tokens were revoked less than a minute ago: try again when it is over";
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        tracing::info!(%user, "revoking the user's tokens and logins");
        let (count, at) = (revocations(core, &user) + 1, now.wall.max(last.unwrap_or_default()));
        let revocation = UserRevocation { certificate, name: user.name, count, at };
        core.overlay.decree(&Decree::RevokeUser(revocation), now.moment).map_err(ApiError::invalid)
    };
    node.engine.change(decree).await
}
