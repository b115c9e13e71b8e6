//! A manager's settings, with the driver and the policy that are made from them.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::ensure;
use gridmoot_config::site::{self, Locator};
use gridmoot_protocol::{
    hardware::architecture,
    host::{ManagerPolicy, SharePolicy},
    ids::{Label, UserName},
    share::Isolation,
};
use nix::unistd::{User, geteuid};

use super::{
    Driver, Traits,
    software::{ModuleSystem, Stock},
    tracking::Native,
};
use crate::{api::account_name, files::places::Places, site_dir::SiteDir};

const ALLOCATION_MARGIN: std::time::Duration = std::time::Duration::from_secs(60);

pub struct Setup {
    pub policy: ManagerPolicy,
    pub(super) settings: site::Manager,
    pub(super) traits: Traits,
    /// What no job may see.
    pub(super) hidden: Vec<PathBuf>,
    pub(super) driver: Box<dyn Driver>,
    pub(super) native: Option<Native>,
    stocks: BTreeMap<Label, Stock>,
    default_stock: Stock,
}

impl Setup {
    pub async fn new(settings: &site::Manager, dir: &SiteDir, places: &Places) -> anyhow::Result<Self> {
        let privileged = vec![account_name(0)?, account_name(geteuid().as_raw())?];
        for share in settings.all_shares().filter(|share| share.policy.isolation == Isolation::Account) {
            check_accounts(&share.policy)?;
            places.open_accounts()?;
        }
        let hidden = Vec::from_iter(
            [dir.0.clone(), places.spool.clone()].into_iter().chain(scheduler_secrets(settings)),
        );
        let driver = super::start(settings, places, &hidden).await?;
        let traits = driver.traits();
        let (system, aliases) = match &settings.modules {
            Some(modules) => (ModuleSystem::find(modules).await?.map(Arc::new), modules.aliases.clone()),
            None => Default::default(),
        };
        let take_stock = |share| Stock::take(share, system.clone(), &aliases, &hidden);
        let mut stocks = BTreeMap::new();
        for (queue, share) in &settings.shares {
            stocks.insert(queue.clone(), take_stock(share)?);
        }
        let default_stock =
            if stocks.is_empty() { take_stock(&settings.defaults)? } else { Stock::default() };
        let spool = rustix::fs::statvfs(&places.spool)?;
        let policy_of = |share: &site::Share, stock: &Stock| {
            let mut policy = SharePolicy { privileged: privileged.clone(), ..share.policy.clone() };
            let provides = &mut policy.provides;
            (provides.software, provides.data) = (stock.software.clone(), stock.data_sets().into());
            provides.hardware.arch = Some(architecture_of(settings));
            provides.hardware.scratch_bytes.get_or_insert(spool.f_bavail.saturating_mul(spool.f_frsize));
            policy
        };
        let policy = ManagerPolicy {
            name: settings.name.clone(),
            kind: settings.kind().to_string(),
            pack_for: traits.pack_for,
            margin: ALLOCATION_MARGIN,
            spans_machines: traits.spans_machines,
            shares: settings
                .shares
                .iter()
                .map(|(queue, share)| (queue.clone(), policy_of(share, &stocks[queue])))
                .collect(),
            defaults: policy_of(&settings.defaults, &default_stock),
        };
        let native = Native::of(settings)?;
        Ok(Self { policy, settings: settings.clone(), traits, hidden, driver, native, stocks, default_stock })
    }

    pub(super) fn stock(&self, queue: &Label) -> &Stock {
        self.stocks.get(queue).unwrap_or(&self.default_stock)
    }
}

/// Compute nodes run this very program as their runner, so they are of its architecture.
fn architecture_of(settings: &site::Manager) -> String {
    let stated = match &settings.driver {
        site::Driver::Local(local) => {
            local.resources.attributes.iter().find(|(name, _)| name.as_str() == "arch")
        }
        site::Driver::Batch(_) => None,
    };
    architecture(stated.map_or(std::env::consts::ARCH, |(_, arch)| arch))
}

/// A job under root's or the node's account, by whatever name, could read the site's key.
fn check_accounts(policy: &SharePolicy) -> anyhow::Result<()> {
    let check = |account: &UserName| {
        let uid = User::from_name(account.as_str())?.map(|user| user.uid);
        ensure!(uid.is_some(), "this machine has no account {account}");
        ensure!(
            uid.is_some_and(|uid| !uid.is_root() && uid != geteuid()),
            "no job may run as {account}, which could read the site's key"
        );
        Ok(())
    };
    policy.pool.iter().chain(policy.mapped.values()).try_for_each(check)
}

/// Beside `slurm.conf` lie the database's password and the token key.
fn scheduler_secrets(settings: &site::Manager) -> Vec<PathBuf> {
    let site::Driver::Batch(batch) = &settings.driver else { return Vec::new() };
    let conf =
        Locator::of(settings.kind()).filter(|locator| locator.variable == "SLURM_CONF").find_map(|locator| {
            batch
                .locators
                .get(&locator)
                .map(PathBuf::from)
                .or_else(|| std::env::var_os(locator.variable).map(Into::into))
        });
    conf.iter()
        .flat_map(|conf| {
            ["slurmdbd.conf", "jwt_hs256.key", "slurm.key"].map(|name| conf.with_file_name(name))
        })
        .collect()
}
