//! Wipes a pool account once, before the first job of each new user, and empties a banned user's queue.

use std::{
    collections::HashMap,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::Context;
use gridmoot_protocol::{
    ids::{User, UserName},
    time::Timestamp,
};
use gridmoot_runner::Errand;
use tokio::sync::OwnedMutexGuard;

use super::{Core, Node};
use crate::{
    blocking,
    files::{durable, spot::Spot},
    lock,
    login::proof,
};

#[derive(Default)]
pub struct Tenancies(Mutex<HashMap<UserName, Arc<tokio::sync::Mutex<()>>>>);

impl Tenancies {
    async fn turn(&self, account: &UserName) -> OwnedMutexGuard<()> {
        let turn = lock(&self.0).entry(account.clone()).or_default().clone();
        turn.lock_owned().await
    }

    pub async fn begin(&self, node: &Node, spot: &Spot, since: Timestamp) -> anyhow::Result<()> {
        let account = spot.account.as_ref().context("a tenancy is of an account")?;
        let _turn = self.turn(account).await;
        let (folder, since) = (node.dir.0.join("tenancies"), since.0.to_string());
        let mark = folder.join(account.as_str());
        if tokio::fs::read_to_string(&mark).await.is_ok_and(|wiped_for| wiped_for == since) {
            return Ok(());
        }
        let context = || format!("cannot wipe the pool account {account}");
        // The first wipe refuses an account that is not fit for a pool, and stops what could submit more.
        spot.ask(Errand::Wipe(Vec::new())).await.with_context(context)?;
        purge(node, account).await.with_context(context)?;
        let (open_to_all, owner) =
            ([node.places.accounts(), node.places.spool.join(proof::DIRECTORY)], account.clone());
        let strays = blocking(move || entries_of(&owner, &open_to_all)).await.with_context(context)?;
        spot.ask(Errand::Wipe(strays)).await.with_context(context)?;
        tracing::info!(%account, "wiped for its next user");
        blocking(move || {
            durable::create_private_dir(&folder).and_then(|()| durable::write(&mark, since.as_bytes(), 0o600))
        })
        .await
        .with_context(context)
    }
}

/// Removes the batch jobs that banned users, and those of former members, have submitted by themselves.
pub async fn evict_unwelcome(node: Arc<Node>) {
    let unwelcome = |core: &Core| {
        let me = &core.identity.me;
        let is_unwelcome = |user: &User| {
            core.site.controls().bans(user)
                || (user.site != me.name && core.charter().is_parted_from(me.id, &user.site))
        };
        let theirs = core.site.host().tenancies().filter(|tenancy| is_unwelcome(&tenancy.user));
        Vec::from_iter(theirs.map(|tenancy| tenancy.account.clone()))
    };
    for account in node.engine.read(unwelcome).await {
        let _turn = node.tenancies.turn(&account).await;
        if node.engine.read(unwelcome).await.contains(&account)
            && let Err(error) = purge(&node, &account).await
        {
            tracing::warn!(%account, "cannot remove its batch jobs: {error:#}");
        }
    }
}

async fn purge(node: &Node, account: &UserName) -> anyhow::Result<()> {
    futures::future::try_join_all(node.managers().iter().map(|manager| manager.purge(account)))
        .await
        .map(drop)
}

/// Only the node can list these folders, and only the account can remove what it has put there.
fn entries_of(account: &UserName, folders: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let uid = nix::unistd::User::from_name(account.as_str())?.context("there is no such account")?.uid;
    let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let theirs = entries.filter(|entry| entry.metadata().is_ok_and(|file| file.uid() == uid.as_raw()));
    Ok(theirs.map(|entry| entry.path()).collect())
}
