//! A manager's settings, with the driver and the policy that are made from them.

use std::path::PathBuf;

use anyhow::ensure;
use gridmoot_config::site::{self, Locator};
use gridmoot_protocol::{
    host::{ManagerPolicy, SharePolicy},
    ids::UserName,
    share::Isolation,
};
use nix::unistd::{User, geteuid};

use super::{Driver, Traits};
use crate::{api::account_name, files::places::Places, site_dir::SiteDir};

pub struct Setup {
    pub policy: ManagerPolicy,
    pub(super) settings: site::Manager,
    pub(super) traits: Traits,
    /// What no job may see.
    pub(super) hidden: Vec<PathBuf>,
    pub(super) driver: Box<dyn Driver>,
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
        let policy_of =
            |share: &site::Share| SharePolicy { privileged: privileged.clone(), ..share.policy.clone() };
        let policy = ManagerPolicy {
            name: settings.name.clone(),
            kind: settings.kind().to_string(),
            pack_for: traits.pack_for,
            spans_machines: traits.spans_machines,
            shares: settings.shares.iter().map(|(queue, share)| (queue.clone(), policy_of(share))).collect(),
            defaults: policy_of(&settings.defaults),
        };
        Ok(Self { policy, settings: settings.clone(), traits, hidden, driver })
    }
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
