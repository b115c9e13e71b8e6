//! What `init` settles about the way to other sites.

use std::net::IpAddr;

use anyhow::Context;
use clap::Args;
use gridmoot_config::site::{Address, Inbound, PROXY_LOGIN_FILE, Proxy, Subnet, Template};

use super::terminal::say;
use crate::{
    files::durable,
    net::{addresses, private},
    site_dir::SiteDir,
};

#[derive(Args, Default)]
pub struct ReachOptions {
    /// Whether other sites can dial this one: open, none, or auto to find out [default: auto]
    #[arg(long, value_name = "WORD")]
    inbound: Option<Inbound>,
    /// Dial other sites through this HTTP proxy: http://[USER:PASSWORD@]HOST:PORT
    // Text, since clap repeats a value that it cannot parse.
    #[arg(long, value_name = "URL", env = "GRIDMOOT_PROXY", hide_env_values = true)]
    proxy: Option<String>,
    /// Also dial sites in this private network, such as 10.1.0.0/16; may be repeated
    #[arg(long, value_name = "NETWORK")]
    private_network: Vec<Subnet>,
}

impl ReachOptions {
    /// The proxy's login goes to a file of its own, and the rest into the template.
    pub fn apply(&self, dir: &SiteDir, site: &mut Template) -> anyhow::Result<()> {
        site.inbound = self.inbound;
        if let Some(url) = &self.proxy {
            let (proxy, login) = Proxy::with_login(url).map_err(anyhow::Error::msg)?;
            site.proxy = Some(proxy);
            // Written even if empty, so that another proxy's, left by a join that failed, does not stay.
            let login = Vec::from_iter(percent_encoding::percent_decode_str(login.unwrap_or_default()));
            durable::write(&dir.0.join(PROXY_LOGIN_FILE), &login, 0o600)
                .with_context(|| format!("cannot write to {}", dir.0.display()))?;
        }
        Ok(())
    }

    /// Allows what the options name, and what these addresses imply. `inviter` is `None` for a founder.
    pub async fn allow_networks(
        &self,
        site: &mut Template,
        listen_is_given: bool,
        inviter: Option<Vec<Address>>,
    ) {
        // Joining a federation elsewhere says nothing of the network that this machine happens to be on.
        let mut given =
            if listen_is_given || inviter.is_none() { ips_of(&site.listen).await } else { Vec::new() };
        for address in inviter.into_iter().flatten().take(addresses::ADDRESSES_MAX) {
            given.extend(addresses::resolve(&address, site.proxy.is_some()).await);
        }
        let mut networks = private::implied_by(given, &addresses::interfaces());
        networks.extend(&self.private_network);
        site.private_networks = networks.into_iter().collect();
    }
}

async fn ips_of(listen: &Address) -> Vec<IpAddr> {
    match listen.ip() {
        Some(any) if any.is_unspecified() => addresses::interface_ips(any.is_ipv6()),
        _ => addresses::resolve(listen, false).await,
    }
}

pub fn describe(site: &Template) -> anyhow::Result<()> {
    if !site.private_networks.is_empty() {
        let networks = Vec::from_iter(site.private_networks.iter().map(Subnet::to_string)).join(", ");
        say!("It may dial sites at private addresses in {networks}: see `private_networks`.");
    }
    Ok(())
}
