//! `init` and `invite`.

use std::{
    fs,
    net::{SocketAddr, TcpListener, UdpSocket},
    time::{Duration, SystemTime},
};

use anyhow::{Context, bail, ensure};
use clap::Args;
use gridmoot_config::{
    site::{Address, ApiAddress, FILE_NAME, Inbound, ManagerKind, SiteFile, Template},
    source::Source,
    units::{Count, Percent},
};
use gridmoot_protocol::{
    codec,
    ids::{SiteName, User},
    membership::{Founding, Invitation, Member, Terms},
    time::Timestamp,
};

use super::{
    reach::{self, ReachOptions},
    terminal::say,
};
use crate::{
    drivers::{detect, local::machine_cpus},
    files::durable,
    net::{addresses, door},
    site_dir::{Membership, SiteDir},
};

const DEFAULT_PORT: u16 = 7410;

#[derive(Args)]
pub struct InitOptions {
    /// The site's name in the federation
    #[arg(long, value_name = "NAME")]
    pub site: SiteName,
    /// Join with what `gridmoot invite` printed, instead of founding a federation
    #[arg(long, value_name = "INVITATION")]
    pub join: Option<String>,
    /// Where other sites connect, over UDP and TCP; port 0 picks a free one [default: 0.0.0.0:7410]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<Address>,
    #[command(flatten)]
    pub reach: ReachOptions,
    /// Also serve the API here; off loopback it is TLS, for other login nodes
    #[arg(long, value_name = "HOST:PORT")]
    pub api: Option<ApiAddress>,
    /// The batch system: local, slurm, htcondor, gridengine, pbs or script [default: the one set up here]
    #[arg(long, value_name = "KIND")]
    pub manager: Option<ManagerKind>,
    /// The CPUs of the local manager; 0 makes a site that only submits [default: this machine's]
    #[arg(long, value_name = "N")]
    pub slots: Option<Count>,
    /// The share of CPUs and GPUs that other sites' users may hold at once [default: none]
    #[arg(long, value_name = "PERCENT")]
    pub lend: Option<Percent>,
}

pub async fn init(dir: &SiteDir, options: InitOptions) -> anyhow::Result<()> {
    let joining = options.join.is_some();
    let site = create(dir, options, None).await?;
    let (name, place) = (&site.site, dir.0.display());
    say!(
        "{name} has {} federation. Its settings are in {}",
        if joining { "joined the" } else { "founded a" },
        dir.site_file().display()
    );
    let lent_cpus = site.slots * u64::from(site.lend_percent) / 100;
    match (site.manager, site.slots, site.lend_percent) {
        (ManagerKind::Local, 0, _) => say!("It only submits, and runs no jobs."),
        (manager, _, 0) => say!(
            "It runs its own users' jobs on the {manager} manager, and lends nothing until `lend` is set."
        ),
        (ManagerKind::Local, slots, _) => say!("It has {slots} CPUs, and lends up to {lent_cpus} of them."),
        (manager, _, percent) => say!(
            "It runs jobs on {manager}, and lends up to {percent}%. Compute nodes must see {place}/spool."
        ),
    }
    reach::describe(&site)?;
    if site.manager == ManagerKind::Script {
        say!("Put the program that drives the batch system at {}", site.script.display());
    }
    say!("Start it with: gridmoot --dir {place} node");
    Ok(())
}

/// Writes the site's files. The site file goes last, so a failed attempt can simply be repeated.
pub async fn create(dir: &SiteDir, options: InitOptions, trusted: Option<User>) -> anyhow::Result<Template> {
    ensure!(
        !dir.is_initialised(),
        "there is already a site in {}. Edit its gridmoot.toml, or choose another --dir",
        dir.0.display()
    );
    let invitation: Option<Invitation> = options.join.as_deref().map(str::parse).transpose()?;
    let mut template = Template { trusted, ..template(dir, &options)? };
    fs::create_dir_all(&dir.0).with_context(|| format!("cannot create {}", dir.0.display()))?;
    options.reach.apply(dir, &mut template)?;
    let terms = invitation.as_ref().map(Invitation::terms).transpose()?;
    let inviter =
        terms.map(|terms| terms.addresses.iter().filter_map(|address| address.parse().ok()).collect());
    options.reach.allow_networks(&mut template, options.listen.is_some(), inviter).await;
    let settings =
        SiteFile::parse(&Source::from_bytes(FILE_NAME.to_owned(), template.to_string().as_bytes())?)?;
    let key = dir.read_or_make_key()?;
    let membership = match invitation {
        Some(invitation) => {
            let (membership, reached) = door::join(dir, &key, &settings, invitation).await?;
            // Its other addresses may be in a network that only has the same numbers as one here.
            options
                .reach
                .allow_networks(&mut template, options.listen.is_some(), Some(Vec::from_iter(reached)))
                .await;
            membership
        }
        None => {
            let founding = Founding {
                founder: options.site.clone(),
                admins: [key.id()].into(),
                founded: SystemTime::now().into(),
            };
            let certificate = founding.certify(&key, &Member { id: key.id(), name: options.site });
            Membership { founding, certificate, roster: Vec::new() }
        }
    };
    durable::write(&dir.membership(), &codec::encode(&membership), 0o600)
        .and_then(|()| durable::write(&dir.site_file(), template.to_string().as_bytes(), 0o644))
        .with_context(|| format!("cannot write to {}", dir.0.display()))?;
    Ok(template)
}

fn template(dir: &SiteDir, options: &InitOptions) -> anyhow::Result<Template> {
    let manager = match (options.manager, options.slots) {
        (None | Some(ManagerKind::Local), Some(_)) => ManagerKind::Local,
        (Some(manager), Some(_)) => {
            bail!("--slots sizes the local manager, and a {manager} manager knows its own size: leave it out")
        }
        (Some(manager), None) => manager,
        (None, None) => detect::batch_system().unwrap_or(ManagerKind::Local),
    };
    let listen = match options.listen.clone() {
        Some(listen) if listen.port == 0 => Address { port: free_port(&listen.host, 0)?, ..listen },
        Some(listen) => listen,
        None => {
            let port = free_port("0.0.0.0", DEFAULT_PORT).or_else(|_| free_port("0.0.0.0", 0))?;
            SocketAddr::from(([0, 0, 0, 0], port)).into()
        }
    };
    let mut api = options.api.clone();
    if let Some(api) = api.as_mut().map(|api| &mut api.address).filter(|api| api.port == 0) {
        api.port = free_port(&api.host, 0)?;
    }
    let slots = options.slots.map_or_else(machine_cpus, |count| count.0);
    let lend_percent = options.lend.unwrap_or_default().0;
    Ok(Template {
        site: options.site.clone(),
        listen,
        inbound: None,
        proxy: None,
        private_networks: Vec::new(),
        api,
        manager,
        slots,
        lend_percent,
        locators: detect::locators(manager),
        script: std::path::absolute(dir.0.join("batch-script"))?,
        trusted: None,
    })
}

/// `port`, or with 0 any, if it is free for both TCP and UDP.
fn free_port(host: &str, port: u16) -> anyhow::Result<u16> {
    let probe =
        || TcpListener::bind((host, port)).and_then(|tcp| UdpSocket::bind(tcp.local_addr()?)?.local_addr());
    Ok(probe().or_else(|_| probe()).with_context(|| format!("cannot listen on {host}"))?.port())
}

/// Needs the site's key and no running node: the node learns of it when it is redeemed.
pub fn invite(dir: &SiteDir, life: Duration) -> anyhow::Result<Invitation> {
    let (settings, identity) = dir.load()?;
    ensure!(
        settings.inbound != Inbound::None,
        "this site takes no connections (`inbound = \"none\"`), so nobody could redeem its invitation"
    );
    let terms = Terms {
        federation: identity.federation,
        secret: crate::random_bytes(),
        issued: SystemTime::now().into(),
        expires: Timestamp::from(SystemTime::now()) + life,
        addresses: addresses::own_addresses(&settings),
    };
    Ok(Invitation(identity.key.sign(identity.federation, &terms)?))
}
