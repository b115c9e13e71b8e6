//! Takes on the site file, at the start and again while the node runs.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, bail, ensure};
use gridmoot_config::site::{self, SiteFile};
use gridmoot_discovery::overlay::Input;
use gridmoot_protocol::{
    host::{HostedPhase, ManagerPolicy},
    ids::{Label, SiteName},
    step::Event,
    time::Now,
};

use super::{Core, Node};
use crate::{
    blocking,
    drivers::{Manager, Setup},
    files::places::Places,
    lock,
    site_dir::SiteDir,
};

pub async fn set_up(settings: &site::Manager, dir: &SiteDir, places: &Places) -> anyhow::Result<Setup> {
    Setup::new(settings, dir, places)
        .await
        .with_context(|| format!("cannot start the manager {}", settings.name))
}

/// An attempt cannot be followed without the batch system that it was handed to.
pub fn check_still_served(core: &Core, is_served: impl Fn(&Label) -> bool) -> anyhow::Result<()> {
    let live = |phase: &HostedPhase| !matches!(phase, HostedPhase::Ended(_) | HostedPhase::Released);
    let hosted = core.site.host().attempts().filter(|hosted| live(&hosted.phase));
    let hosted = hosted.map(|it| (it.assignment.share.manager.clone(), it.assignment.attempt.job));
    for (manager, job) in hosted.chain(core.site.origin().tracked().map(|it| (it.batch.manager, it.job))) {
        ensure!(
            is_served(&manager),
            "the manager {manager} still runs job {job}, so it must stay as it was. To take it away, `gridmoot drain @{manager}` and wait for its jobs to end"
        );
    }
    Ok(())
}

/// A broker that is no member is not refused, since it may be about to join.
pub fn take_on_placement(core: &mut Core, SiteFile { placement, site, .. }: &SiteFile, now: Now) {
    core.handle(Event::Placement(placement.clone()), now);
    let (strategy, broker) = (placement.strategy, placement.broker.as_ref());
    tracing::info!(%strategy, fan_out = placement.fan_out, broker = broker.map(SiteName::as_str), "placement");
    let is_member = |name: &SiteName| {
        name == site || core.roster().named(name).is_some_and(|entry| !entry.status.is_gone())
    };
    if let Some(broker) = broker.filter(|name| !is_member(name)) {
        tracing::warn!(
            "the broker {broker} is no member of the federation, so this site places its own jobs"
        );
    }
}

/// All of the file takes effect, or none of it.
pub async fn reload(node: &Arc<Node>) -> anyhow::Result<()> {
    let _alone = node.reloading.lock().await;
    let (dir, before) = (node.dir.clone(), node.settings());
    let (settings, _) = blocking(move || dir.load()).await?;
    check_fixed(&before, &settings)?;
    let mut setups = BTreeMap::new();
    for manager in &settings.managers {
        setups.insert(manager.name.clone(), set_up(manager, &node.dir, &node.places).await?);
    }
    let applied_to = node.clone();
    let added = node.engine.change(move |core, now| {
        let is_same = |name: &Label| match [&*before, &settings]
            .map(|file| file.managers.iter().find(|manager| manager.name == *name))
        {
            [Some(old), Some(new)] => old.is_same_system(new),
            _ => false,
        };
        check_still_served(core, is_same)?;
        let policies: Vec<ManagerPolicy> = setups.values().map(|setup| setup.policy.clone()).collect();
        let (mut managers, mut added) = (lock(&applied_to.managers), Vec::new());
        managers
            .extract_if(.., |name, _| !setups.contains_key(name))
            .for_each(|(_, manager)| manager.retire());
        for (name, setup) in setups {
            match managers.get(&name) {
                Some(manager) => manager.change_setup(setup),
                None => added.push(managers.entry(name).or_insert(Manager::new(setup).into()).clone()),
            }
        }
        take_on_placement(core, &settings, now);
        core.hear(Input::Peering(settings.discovery), now);
        *lock(&applied_to.settings) = settings.into();
        core.handle(Event::Policies(policies), now);
        anyhow::Ok(added)
    });
    for manager in added.await? {
        manager.watch(node.clone()).await;
    }
    super::export::review_jobs(node).await;
    node.janitor.wake();
    tracing::info!("the site file has been read again");
    Ok(())
}

fn check_fixed(old: &SiteFile, new: &SiteFile) -> anyhow::Result<()> {
    let changes = [
        ("listen", old.listen != new.listen),
        ("addresses", old.addresses != new.addresses),
        ("transports", old.transports != new.transports),
        ("inbound", old.inbound != new.inbound),
        ("proxy", old.proxy != new.proxy),
        ("api", old.api != new.api),
        ("spool", old.spool != new.spool),
    ];
    match changes.iter().find(|(_, changed)| *changed) {
        Some((setting, _)) => {
            bail!("`{setting}` has changed, and that takes a restart of the node. Running jobs outlive one")
        }
        None => Ok(()),
    }
}
