//! Wipes a pool account once, before the first job of each new user.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use anyhow::Context;
use gridmoot_protocol::{ids::UserName, time::Timestamp};
use gridmoot_runner::Errand;

use super::Node;
use crate::{
    blocking,
    files::{durable, spot::Spot},
    lock,
};

#[derive(Default)]
pub struct Tenancies(Mutex<HashMap<UserName, Arc<tokio::sync::Mutex<()>>>>);

impl Tenancies {
    pub async fn begin(&self, node: &Node, spot: &Spot, since: Timestamp) -> anyhow::Result<()> {
        let account = spot.account.as_ref().context("a tenancy is of an account")?;
        let turn = lock(&self.0).entry(account.clone()).or_default().clone();
        let _turn = turn.lock().await;
        let (folder, since) = (node.dir.0.join("tenancies"), since.0.to_string());
        let mark = folder.join(account.as_str());
        if tokio::fs::read_to_string(&mark).await.is_ok_and(|wiped_for| wiped_for == since) {
            return Ok(());
        }
        let context = || format!("cannot wipe the pool account {account}");
        // The first wipe refuses an account that is not fit for a pool, and stops what could submit more.
        spot.ask(Errand::Wipe).await.with_context(context)?;
        for manager in node.managers() {
            manager.purge(account).await.with_context(context)?;
        }
        spot.ask(Errand::Wipe).await.with_context(context)?;
        tracing::info!(%account, "wiped for its next user");
        blocking(move || {
            durable::create_private_dir(&folder).and_then(|()| durable::write(&mark, since.as_bytes(), 0o600))
        })
        .await
        .with_context(context)
    }
}
