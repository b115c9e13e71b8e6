//! Users who submit away from home. Each origin tells a visitor's home that it has jobs of theirs, so that
//! they find them all by asking one site.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use gridmoot_protocol::{
    codec::KIB,
    enveloped,
    ids::{JobId, SiteName, User},
    login::Mandate,
    origin::Submitted,
    record::{Key, Records, Table},
};
use serde::{Deserialize, Serialize};

use super::{Core, Node};
use crate::{blocking, net::visits, store::Store};

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Removals are noticed no sooner, and do no harm meanwhile.
const LOOK_EVERY: Duration = Duration::from_secs(600);
const TOLD_AT_ONCE: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// With the mandate of one, so that no site can put itself on a user's list.
    HasJobs(Mandate),
    HasNone(User),
}

enveloped!(Notice, Notice, version 1, max 68 * KIB);

/// Another site's user who has, or had, jobs here.
#[derive(Serialize, Deserialize)]
struct Visitor(User);

enveloped!(Visitor, Visitor, version 1, max KIB);

/// Another site that has jobs of one of this site's users.
#[derive(Serialize, Deserialize)]
struct Visited(SiteName);

enveloped!(Visited, Visited, version 1, max KIB);

/// Goes into the same write as the visitor's job.
pub fn register(core: &mut Core, user: &User) {
    core.keep(Table::Visitors.key().user(user), &Visitor(user.clone()));
}

pub fn all(store: &Store) -> io::Result<Vec<User>> {
    Ok(store.all(&Table::Visitors.key())?.into_iter().map(|Visitor(user)| user).collect())
}

pub fn origins_of(store: &Store, user: &User) -> io::Result<Vec<SiteName>> {
    Ok(store.all(&Table::Visited.key().user(user))?.into_iter().map(|Visited(site)| site).collect())
}

/// The other sites that have jobs of any of this site's users, finished or not.
pub fn all_origins(store: &Store) -> io::Result<BTreeSet<SiteName>> {
    Ok(store.all(&Table::Visited.key())?.into_iter().map(|Visited(site)| site).collect())
}

pub async fn take_notice(node: &Arc<Node>, origin: SiteName, notice: Notice) {
    let me = node.identity.me.name.clone();
    let note = move |core: &mut Core, _| {
        let key = |user: &User| -> Key { Table::Visited.key().user(user).bytes(origin.as_str().as_bytes()) };
        match notice {
            Notice::HasNone(user) => core.discard([key(&user)]),
            Notice::HasJobs(mandate) => {
                let signed = mandate.given_to(&origin, core.charter());
                if let Some((user, _)) = signed.filter(|(user, _)| user.site == me) {
                    core.keep(key(&user), &Visited(origin.clone()));
                }
            }
        }
    };
    node.engine.change(note).await;
}

/// Tells each home again at every start, and of a visitor's every new login, in case it has lost its store.
pub async fn keep_homes_told(node: Arc<Node>) {
    visits::accept_notices(&node);
    let mut told = BTreeMap::new();
    loop {
        let store = node.store.clone();
        let visitors = blocking(move || latest_mandates(&store)).await;
        let visitors = visitors.inspect_err(|error| tracing::error!("cannot list the visitors: {error}"));
        let is_news = |(user, latest): &(User, Option<Mandate>)| {
            latest.as_ref().is_none_or(|mandate| told.get(user) != Some(&mandate.pass))
        };
        let due = Vec::from_iter(visitors.into_iter().flatten().filter(is_news));
        // A notice may be taken although its answer is lost, so what home was told before no longer holds.
        due.iter().for_each(|(user, _)| drop(told.remove(user)));
        let tell = |(user, latest)| tell_home(&node, user, latest);
        let mut answers = futures::stream::iter(due).map(tell).buffer_unordered(TOLD_AT_ONCE);
        let mut pause = LOOK_EVERY;
        while let Some(answer) = answers.next().await {
            match answer {
                Ok((user, Some(mandate))) => drop(told.insert(user, mandate.pass)),
                Ok((_, None)) => {}
                Err(_) => pause = RETRY_AFTER,
            }
        }
        let _ = tokio::time::timeout(pause, node.visited.notified()).await;
    }
}

fn latest_mandates(store: &Store) -> io::Result<Vec<(User, Option<Mandate>)>> {
    let latest = |user: User| {
        let mut mandate = None;
        if let Some(job) = store.range::<JobId>(Table::JobsByOwner.key().user(&user).and_below()).next_back()
            && let Some(submitted) = store.get::<Submitted>(&Table::Specs.key().job(job?))?
        {
            mandate = submitted.spec.peek()?.mandate;
        }
        Ok((user, mandate))
    };
    all(store)?.into_iter().map(latest).collect()
}

async fn tell_home(
    node: &Arc<Node>,
    user: User,
    latest: Option<Mandate>,
) -> io::Result<(User, Option<Mandate>)> {
    let name = user.site.clone();
    let home = node
        .engine
        .read(move |core| {
            core.roster().named(&name).filter(|home| !home.status.is_gone()).map(|home| home.member.id)
        })
        .await;
    if let Some(home) = home {
        let notice = latest.clone().map_or_else(|| Notice::HasNone(user.clone()), Notice::HasJobs);
        visits::tell(node, home, &notice).await?;
    }
    if latest.is_none() {
        let (store, user) = (node.store.clone(), user.clone());
        // They may have submitted again meanwhile.
        let forget = move |core: &mut Core, _| {
            let is_gone = core.site.origin().unfinished_jobs_of(&user) == 0
                && store.keys(&Table::JobsByOwner.key().user(&user)).next().is_none();
            core.discard(is_gone.then(|| Table::Visitors.key().user(&user)));
        };
        node.engine.change(forget).await;
    }
    Ok((user, latest))
}
