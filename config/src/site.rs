//! The site file, `gridmoot.toml`.

mod discovery;
mod export;
mod locator;
mod manager;
mod network;
mod oidc;
mod placement;
mod share;
mod software;
mod storage;
mod template;
mod translations;
mod words;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub use export::Export;
use gridmoot_protocol::{
    ids::{SiteName, UserName},
    peering::Peering,
    placement::Placement,
};
pub use locator::Locator;
pub use manager::{Batch, Driver, GridEngine, Local, Manager, System};
pub use network::{PROXY_LOGIN_FILE, Proxy, Subnet};
pub use oidc::Oidc;
use serde::Deserialize;
pub use share::Share;
pub use software::{Modules, data_variable};
pub use storage::Storage;
pub use template::Template;
use toml::Spanned;
pub use translations::{LocalWords, Translations};
pub use words::{Address, ApiAddress, Inbound, ManagerKind, Transport};

use self::{
    discovery::WrittenDiscovery,
    export::WrittenExport,
    manager::WrittenManager,
    network::{RELAY_RATE_DEFAULT, RelayRate},
    oidc::WrittenOidc,
    placement::WrittenPlacement,
    storage::WrittenStorage,
    translations::WrittenHardware,
    words::AbsolutePath,
};
use crate::source::{FileError, List, Parsed, Source};

pub const FILE_NAME: &str = "gridmoot.toml";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteFile {
    pub site: SiteName,
    pub listen: Address,
    /// Where other sites should dial, if not at `listen`.
    pub addresses: Vec<Address>,
    pub transports: Vec<Transport>,
    pub inbound: Inbound,
    /// Every dial goes through it.
    pub proxy: Option<Proxy>,
    /// The private addresses that it dials on another site's word.
    pub private_networks: Vec<Subnet>,
    /// The most bytes a second that it relays, for all sites together.
    pub relay_rate: u64,
    pub api: Option<ApiAddress>,
    /// Whether other sites' users may submit here.
    pub visitors: bool,
    pub oidc: Option<Oidc>,
    pub spool: Option<PathBuf>,
    pub discovery: Peering,
    pub placement: Placement,
    pub storage: Storage,
    pub export: Export,
    pub translations: Translations,
    pub managers: Vec<Manager>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSite {
    site: Parsed<SiteName>,
    listen: Parsed<Address>,
    #[serde(default)]
    addresses: List<Address>,
    #[serde(default)]
    transports: List<Transport>,
    inbound: Option<Parsed<Inbound>>,
    proxy: Option<String>,
    #[serde(default)]
    private_networks: List<Subnet>,
    relay_rate: Option<Parsed<RelayRate>>,
    api: Option<Parsed<ApiAddress>>,
    visitors: Option<bool>,
    oidc: Option<Spanned<WrittenOidc>>,
    spool: Option<Parsed<AbsolutePath>>,
    #[serde(default)]
    discovery: WrittenDiscovery,
    #[serde(default)]
    placement: WrittenPlacement,
    #[serde(default)]
    storage: WrittenStorage,
    #[serde(default)]
    export: WrittenExport,
    #[serde(default)]
    partitions: BTreeMap<String, WrittenHardware>,
    #[serde(default)]
    constraints: BTreeMap<String, WrittenHardware>,
    #[serde(default)]
    manager: Vec<Spanned<WrittenManager>>,
}

impl SiteFile {
    pub fn is_pool_account(&self, account: &UserName) -> bool {
        self.managers.iter().flat_map(Manager::all_shares).any(|share| share.policy.pool.contains(account))
    }

    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::parse(&Source::read(path)?)
    }

    pub fn parse(source: &Source) -> Result<Self, FileError> {
        let written: WrittenSite = source.toml()?;
        let mut managers: Vec<Manager> = Vec::new();
        for manager in written.manager {
            let error = |message: String| source.error(Some(manager.span()), message);
            let checked = manager.get_ref().check(source, manager.span())?;
            if managers.iter().any(|other| other.name == checked.name) {
                return Err(error(format!(
                    "two managers are named {}: give this one another `name`",
                    checked.name
                )));
            }
            managers.push(checked);
            let policies = || managers.iter().flat_map(Manager::all_shares).map(|share| &share.policy);
            let mut mapped = policies().flat_map(|policy| policy.mapped.values());
            if let Some(account) =
                mapped.find(|account| policies().any(|policy| policy.pool.contains(account)))
            {
                return Err(error(format!(
                    "{account} is in a pool, which is wiped, and so cannot be a mapped account too"
                )));
            }
        }
        managers.retain(|manager| !matches!(manager.driver, Driver::Local(Local { slots: Some(0), .. })));
        let storage = Storage::from(written.storage);
        // A job is stopped at that limit, so no share may promise more.
        for manager in &mut managers {
            for share in manager.shares.values_mut().chain([&mut manager.defaults]) {
                let scratch = &mut share.policy.provides.hardware.scratch_bytes;
                *scratch = scratch.iter().copied().chain(storage.max_job_disk).min();
            }
        }
        let oidc = written.oidc.map(|oidc| {
            let span = oidc.span();
            oidc.into_inner().check().map_err(|message| source.error(Some(span), message))
        });
        // With no place, since the line would be quoted and may hold a password.
        let proxy =
            written.proxy.map(|url| Proxy::without_login(&url).map_err(|why| source.error(None, why)));
        Ok(Self {
            site: written.site.0,
            listen: written.listen.0,
            addresses: written.addresses.0,
            transports: if written.transports.0.is_empty() {
                Transport::ALL.to_vec()
            } else {
                written.transports.0
            },
            inbound: value(&written.inbound).unwrap_or(Inbound::Auto),
            proxy: proxy.transpose()?,
            private_networks: written.private_networks.0,
            relay_rate: value(&written.relay_rate).map_or(RELAY_RATE_DEFAULT, |rate| rate.0),
            api: written.api.map(|api| api.0),
            visitors: written.visitors.unwrap_or(true),
            oidc: oidc.transpose()?,
            spool: written.spool.map(|spool| spool.0.0),
            discovery: written.discovery.into(),
            placement: written.placement.into(),
            storage,
            export: written.export.into(),
            translations: Translations {
                partitions: translations::table(written.partitions),
                constraints: translations::table(written.constraints),
            },
            managers,
        })
    }
}

fn value<T: Clone>(written: &Option<Parsed<T>>) -> Option<T> {
    written.as_ref().map(|parsed| parsed.0.clone())
}
