//! What is different for a user who belongs to another site.

use std::sync::Arc;

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::request::Parts,
};
use gridmoot_protocol::{
    login::{self, Mandate},
    spec::Spec,
};

use super::{
    caller::Caller,
    error::ApiError,
    types::{Identity, JobRequest},
};
use crate::{
    blocking,
    daemon::{Core, Node, visitors},
};

pub async fn identity(State(node): State<Arc<Node>>, caller: Caller) -> Result<Json<Identity>, ApiError> {
    let (store, user) = (node.store.clone(), caller.user.clone());
    let origins = blocking(move || visitors::origins_of(&store, &user)).await?;
    Ok(Json(Identity { user: caller.user.to_string(), site: node.identity.me.name.clone(), origins }))
}

/// A caller who passes [`check_welcome`], which is thus made before a large body is read.
pub struct Welcome(pub Caller);

impl FromRequestParts<Arc<Node>> for Welcome {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, ApiError> {
        let caller = Caller::from_request_parts(parts, node).await?;
        check_welcome(node, &caller).await.map(|()| Self(caller))
    }
}

/// Whether the caller may leave jobs and files here. What they have left stays theirs to fetch.
async fn check_welcome(node: &Node, caller: &Caller) -> Result<(), ApiError> {
    if node.is_home_of(&caller.user) {
        return Ok(());
    }
    let site = &node.identity.me.name;
    if !node.settings().visitors {
        let message = format!("{site} takes submissions only from its own users: choose another with --at");
        return Err(ApiError::forbidden(message));
    }
    refuse_banned(node, caller).await
}

pub async fn refuse_banned(node: &Node, caller: &Caller) -> Result<(), ApiError> {
    let (site, user) = (&node.identity.me.name, caller.user.clone());
    match node.engine.read(move |core| core.site.controls().bans(&user)).await {
        true => Err(ApiError::forbidden(format!("the admin of {site} has banned {}", caller.user))),
        false => Ok(()),
    }
}

/// Why a visitor's job can run only here, if so.
pub fn kept_here(node: &Node, request: &JobRequest) -> Option<String> {
    (!request.inputs_from.is_empty() || !request.awaited_inputs.is_empty()).then(|| {
        format!(
            "the job stays at {}, because no other site could tell that inputs taken from its parents are yours",
            node.identity.me.name
        )
    })
}

pub fn refuse_in_place(node: &Node, caller: &Caller) -> Result<(), ApiError> {
    if node.is_home_of(&caller.user) {
        return Ok(());
    }
    Err(ApiError::forbidden(format!(
        "a script runs in place only at your own site, {}: let it travel with --input or --anywhere",
        caller.user.site
    )))
}

/// Adds the owner's signature to a visitor's job, and refuses now what every host would refuse later.
pub async fn attach_mandate(node: &Node, mut spec: Spec, text: Option<String>) -> Result<Spec, ApiError> {
    if node.is_home_of(&spec.owner) {
        return Ok(spec);
    }
    spec.mandate = text.as_deref().and_then(login::from_text);
    let origin = node.identity.me.name.clone();
    let check =
        move |core: &Core| Mandate::check(&spec, &origin, core.charter(), core.now.wall).map(|_| spec);
    node.engine.read(check).await.map_err(|refusal| {
        ApiError::forbidden(format!(
            "{refusal}. Away from home, submit with `gridmoot login` and a gridmoot of version {}",
            crate::VERSION
        ))
    })
}
