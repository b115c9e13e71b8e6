//! The origin's work on results: fetching the bundle, and writing outputs as their owner.

use std::{
    collections::HashMap,
    ffi::CString,
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
    sync::{Arc, Mutex},
};

use anyhow::Context;
use gridmoot_protocol::{
    files::Blob,
    ids::{AttemptId, SiteId},
    origin::{Archive, Submitted},
    record::{Records, Table},
    step::{CollectError, Event, Landing, OriginEvent},
};
use rustix::{
    process::{Gid, Uid, geteuid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};
use tokio::sync::oneshot;

use super::{
    Node,
    visitors_room::{self, Claim},
};
use crate::{
    blocking,
    files::{fetch, landing::Lander},
    lock,
};

/// One landing at a time for each account: two elements never race for a name, and one user's
/// hung file system holds up nobody else.
#[derive(Default)]
pub struct Landings(Mutex<HashMap<u32, Arc<tokio::sync::Mutex<()>>>>);

pub async fn collect(node: Arc<Node>, attempt: AttemptId, host: SiteId, bundle: Blob) {
    let claiming = node.clone();
    let outcome = match blocking(move || claim_room(&claiming, attempt, bundle)).await {
        Ok(_room) => fetch::bundle(&node, host, attempt, bundle).await,
        Err(error) => Err(CollectError::Interrupted(error.to_string())),
    };
    if node.settings().storage.files_quota.is_some_and(|quota| bundle.size > quota / 100) {
        node.janitor.wake();
    }
    node.engine.send(Event::Origin(OriginEvent::Collected { attempt, outcome })).await;
}

fn claim_room(node: &Node, attempt: AttemptId, bundle: Blob) -> anyhow::Result<Option<Claim>> {
    let Some(job) = node.store.get::<Submitted>(&Table::Specs.key().job(attempt.job))? else {
        return Ok(None);
    };
    Ok(visitors_room::claim_for_results(node, &job.spec.peek()?.owner, bundle.size)?)
}

pub async fn land(node: Arc<Node>, landing: Landing) {
    let attempt = landing.attempt;
    let account = landing.destination.account.expect("only jobs with an account are landed by the node");
    let turn = lock(&node.landings.0).entry(account).or_default().clone();
    let _turn = turn.lock().await;
    let bundle = node.places.bundle(attempt);
    let (done, landed) = oneshot::channel();
    // A thread of its own, because it may take another account's rights.
    let thread = std::thread::Builder::new().spawn(move || {
        let bundle = File::open(bundle).context("the bundle cannot be read");
        done.send(bundle.and_then(|bundle| become_account(account).and_then(|()| write(bundle, &landing))))
    });
    let outcome = match thread {
        Ok(_) => landed.await.context("the writing stopped").flatten(),
        Err(error) => Err(error.into()),
    };
    let outcome = outcome.map_err(|error| format!("{error:#}"));
    node.engine.send(Event::Origin(OriginEvent::Landed { attempt, outcome })).await;
}

fn write(mut bundle: File, landing: &Landing) -> anyhow::Result<Vec<String>> {
    let Landing { attempt, destination, spec, archives } = landing;
    let spec = spec.peek()?;
    let mut lander = Lander::open(
        destination.directory.as_ref(),
        attempt.job,
        spec.submitted.into(),
        &spec.outputs,
        destination.umask,
        "node",
    )?;
    for &Archive { index, span, succeeded } in archives {
        bundle.seek(SeekFrom::Start(span.offset))?;
        let archive =
            BufReader::with_capacity(span.length.min(256 << 10) as usize, (&bundle).take(span.length));
        lander.land(index, succeeded, archive).with_context(|| format!("in {}", destination.directory))?;
    }
    lander.finish()?;
    Ok(lander.remarks)
}

/// Gives this thread alone the user's own rights, so the kernel decides what may be written.
/// The real and saved ids stay, or the user could signal the thread and so kill the node.
fn become_account(account: u32) -> anyhow::Result<()> {
    if geteuid().as_raw() == account {
        return Ok(());
    }
    let user = nix::unistd::User::from_uid(account.into())?
        .with_context(|| format!("the account {account} has gone"))?;
    let groups = nix::unistd::getgrouplist(&CString::new(user.name.clone())?, user.gid)?;
    let groups: Vec<Gid> = groups.iter().map(|group| Gid::from_raw(group.as_raw())).collect();
    let (uid, gid) = (Uid::from_raw(account), Gid::from_raw(user.gid.as_raw()));
    set_thread_groups(&groups)
        .and_then(|()| set_thread_res_gid(None, gid, None))
        .and_then(|()| set_thread_res_uid(None, uid, None))
        .with_context(|| format!("the node cannot act as {}", user.name))
}
