//! The running node: how its parts are started and joined.

mod core;
pub mod disk;
mod effects;
mod engine;
pub mod export;
#[cfg(target_env = "gnu")]
mod heap;
mod homecoming;
mod hosting;
mod inheriting;
pub mod janitor;
pub mod lookups;
pub mod reload;
pub mod status;
pub mod tenancies;
pub mod visitors;
pub mod visitors_room;
mod watchers;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::Context;
use gridmoot_config::site::SiteFile;
use gridmoot_protocol::{
    ids::{Label, User, UserName},
    site::TICK,
    step::{Assignment, Event},
};
use tokio::signal::unix::{SignalKind, signal};

pub use self::{core::Core, engine::Engine};
use self::{
    disk::Disk, homecoming::Landings, hosting::Stagings, janitor::Janitor, lookups::Lookups,
    tenancies::Tenancies, watchers::Watchers,
};
use crate::{
    api,
    drivers::Manager,
    files::{fetch::InFlight, meter::Meters, places::Places},
    lock,
    net::{Net, Network},
    site_dir::{Identity, SiteDir},
    store::Store,
};

/// What every task of a node shares.
pub struct Node {
    pub identity: Identity,
    pub dir: SiteDir,
    pub places: Places,
    pub disk: Disk,
    pub janitor: Janitor,
    pub meters: Meters,
    pub store: Store,
    pub engine: Engine,
    pub net: Net,
    pub lookups: Lookups,
    pub watchers: Watchers,
    pub issuer: api::Issuer,
    /// Rung when another site's user has submitted a job.
    pub visited: tokio::sync::Notify,
    pub in_flight: Arc<InFlight>,
    settings: Mutex<Arc<SiteFile>>,
    managers: Mutex<BTreeMap<Label, Arc<Manager>>>,
    reloading: tokio::sync::Mutex<()>,
    tenancies: Tenancies,
    stagings: Stagings,
    landings: Landings,
    /// One at a time, since the children of one job all come at once and read the same bundles.
    inheriting: tokio::sync::Mutex<()>,
}

impl Node {
    pub fn settings(&self) -> Arc<SiteFile> {
        lock(&self.settings).clone()
    }

    pub fn own_user(&self, name: UserName) -> User {
        User { name, site: self.identity.me.name.clone() }
    }

    pub fn is_home_of(&self, user: &User) -> bool {
        user.site == self.identity.me.name
    }

    fn manager_of(&self, assignment: &Assignment) -> Option<Arc<Manager>> {
        self.manager(&assignment.share.manager)
    }

    pub(crate) fn manager(&self, name: &Label) -> Option<Arc<Manager>> {
        lock(&self.managers).get(name).cloned()
    }

    fn managers(&self) -> Vec<Arc<Manager>> {
        lock(&self.managers).values().cloned().collect()
    }
}

/// Runs the site until it is signalled. Stopping is no different from crashing: jobs run on.
pub async fn run(dir: &SiteDir) -> anyhow::Result<()> {
    #[cfg(target_env = "gnu")]
    heap::keep_small();
    let (settings, identity) = dir.load()?;
    let _only_node = dir.lock()?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    std::sync::LazyLock::force(&crate::files::spot::OWN_PATH);
    let places = Places { files: dir.files(), spool: dir.spool(&settings) };
    let disk = Disk::new(dir, &places);
    disk.await_room_for_store().await;
    places.claim_spool(&identity.me)?;
    places.create().with_context(|| {
        format!("cannot make directories in {} and {}", places.files.display(), places.spool.display())
    })?;
    let store = Store::open(&dir.store())?;
    let (engine, inbox) = Engine::new();
    let (network, net) = Network::listen(dir, &identity, &settings, engine.clone())?;
    let listeners = api::Listeners::bind(dir, &settings, &identity.key).await?;

    let (mut managers, mut policies) = (BTreeMap::new(), Vec::new());
    for manager in &settings.managers {
        let setup = reload::set_up(manager, dir, &places).await?;
        policies.push(setup.policy.clone());
        managers.insert(manager.name.clone(), Arc::new(Manager::new(setup)));
    }
    let mut core = Core::restore(&identity, &store, policies, &settings, engine.now())
        .with_context(|| format!("cannot read the store in {}", dir.store().display()))?;
    core.report_isolation();
    reload::check_still_served(&core, |name| managers.contains_key(name))?;
    reload::take_on_placement(&mut core, &settings, engine.now());

    let node = Arc::new(Node {
        identity,
        dir: dir.clone(),
        places,
        disk,
        janitor: Janitor::default(),
        meters: Meters::default(),
        store,
        engine,
        net,
        lookups: Lookups::default(),
        watchers: Watchers::default(),
        issuer: Default::default(),
        visited: Default::default(),
        in_flight: Arc::default(),
        settings: Mutex::new(settings.clone().into()),
        managers: Mutex::new(managers.clone()),
        reloading: Default::default(),
        tenancies: Tenancies::default(),
        stagings: Stagings::default(),
        landings: Landings::default(),
        inheriting: Default::default(),
    });
    inbox.start(core, node.clone())?;
    export::review_jobs(&node).await;
    disk::look(&node).await;
    for manager in managers.values() {
        manager.clone().watch(node.clone()).await;
    }
    tokio::spawn(disk::watch(node.clone()));
    tokio::spawn(janitor::run(node.clone()));
    tokio::spawn(tenancies::evict_unwelcome(node.clone()));
    tokio::spawn(tick(node.clone()));
    tokio::spawn(network.run(node.clone()));
    tokio::spawn(visitors::keep_homes_told(node.clone()));
    listeners.serve(node.clone());
    tracing::info!(site = %node.identity.me.name, listen = %settings.listen, dir = %dir.0.display(), "serving");

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => if let Err(error) = reload::reload(&node).await {
                tracing::error!("the old settings stay: {error:#}");
            },
        }
    }
    tracing::info!("stopping; running jobs carry on, and are picked up at the next start");
    Ok(())
}

/// Becomes a new node, in the same process. Returns if it cannot.
pub fn restart() {
    use std::os::unix::process::CommandExt;
    let mut arguments = std::env::args_os();
    let name = arguments.next().unwrap_or_default();
    let error = std::process::Command::new("/proc/self/exe").arg0(name).args(arguments).exec();
    tracing::error!("cannot restart: {error}");
}

async fn tick(node: Arc<Node>) {
    loop {
        tokio::time::sleep(TICK).await;
        node.engine.send(Event::Tick).await;
        node.watchers.prune();
    }
}
