//! A token in exchange for a proof left in the spool.

use std::sync::Arc;

use axum::{Extension, Json, extract::State, http::StatusCode};
use gridmoot_protocol::{ids::UserName, login::LIFE_MAX};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{
    caller::account_name,
    error::{ApiError, JsonBody},
    tokens,
    types::TokenResponse,
};
use crate::{
    blocking,
    daemon::Node,
    login::proof::{ABANDONED_AFTER, Proofs, Unproven},
};

/// The node does not see the proof yet. The same request may succeed later.
pub const NOT_YET_SEEN: StatusCode = StatusCode::CONFLICT;
pub(super) const BODY_BYTES_MAX: usize = 1024;
/// Strangers must not tie up the node's threads in a file system that hangs.
const CHECKED_AT_ONCE_MAX: usize = 4;
/// What file systems call a squashed or unmapped owner: -2, in 16 and in 32 bits.
const ANONYMOUS: [u32; 2] = [u16::MAX as u32 - 1, u32::MAX - 1];

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProofRequest {
    pub secret: String,
    /// Who the caller is on their own machine.
    pub user: UserName,
    /// How long the token is to last.
    pub seconds: Option<u64>,
    #[serde(default)]
    pub login: bool,
}

pub(super) struct Examiner {
    proofs: Proofs,
    turns: Arc<Semaphore>,
}

impl Examiner {
    pub fn new(proofs: Proofs) -> Arc<Self> {
        Arc::new(Self { proofs, turns: Arc::new(Semaphore::new(CHECKED_AT_ONCE_MAX)) })
    }

    pub async fn keep_swept(self: Arc<Self>) {
        loop {
            let examiner = self.clone();
            blocking(move || examiner.proofs.sweep()).await;
            tokio::time::sleep(ABANDONED_AFTER).await;
        }
    }

    fn examine(&self, secret: &str, claimed: &UserName) -> Result<(), ApiError> {
        let refuse = |why: String| ApiError::new(StatusCode::FORBIDDEN, why);
        let uid = self.proofs.redeem(secret).map_err(|unproven| match unproven {
            Unproven::Unseen(_) => ApiError::new(NOT_YET_SEEN, unproven),
            Unproven::Malformed => refuse(unproven.to_string()),
            Unproven::Disk(error) => error.into(),
        })?;
        if ANONYMOUS.contains(&uid) {
            return Err(refuse(format!(
                "the shared file system calls your files nobody's, as it does root's under root squash, so it cannot show that you are {claimed}: use an ordinary account, or set GRIDMOOT_TOKEN"
            )));
        }
        let owner = account_name(uid)
            .map_err(|error| refuse(format!("cannot tell who the account {uid} is: {error}")))?;
        if owner != *claimed {
            return Err(refuse(format!(
                "you are {claimed} on your machine, but your files belong to {owner} on the node's: ask the admin to make the accounts agree, or set GRIDMOOT_TOKEN"
            )));
        }
        Ok(())
    }
}

pub(super) async fn redeem(
    State(node): State<Arc<Node>>,
    Extension(examiner): Extension<Arc<Examiner>>,
    JsonBody(ProofRequest { secret, user, seconds, login }): JsonBody<ProofRequest>,
) -> Result<Json<TokenResponse>, ApiError> {
    let turn = examiner.turns.clone().acquire_owned().await.expect("it is never closed");
    let claimed = user.clone();
    blocking(move || {
        // Held here, because this goes on even if the caller hangs up.
        let _turn = turn;
        examiner.examine(&secret, &claimed)
    })
    .await?;
    tracing::info!(%user, seconds, "proved through the spool");
    tokens::sign(&node, None, node.own_user(user), login, seconds, LIFE_MAX).await.map(Json)
}
