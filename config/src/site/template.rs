//! The commented site file that `init` writes.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use gridmoot_protocol::{
    ids::{SiteName, User},
    placement::FAN_OUT_DEFAULT,
};

use super::{Address, ApiAddress, Inbound, Locator, ManagerKind, Proxy, Subnet};

pub struct Template {
    pub site: SiteName,
    pub listen: Address,
    pub inbound: Option<Inbound>,
    pub proxy: Option<Proxy>,
    pub private_networks: Vec<Subnet>,
    pub api: Option<ApiAddress>,
    pub manager: ManagerKind,
    pub slots: u64,
    pub lend_percent: u8,
    pub locators: BTreeMap<Locator, String>,
    /// The program of a script manager.
    pub script: PathBuf,
    /// Runs this one user's jobs unconfined, and nobody else's.
    pub trusted: Option<User>,
}

/// `name = "value"`, or the same with an example, commented out.
fn setting(name: &str, value: Option<impl ToString>, example: &str) -> String {
    match value {
        Some(value) => format!("{name} = {}", toml::Value::from(value.to_string())),
        None => format!("# {name} = \"{example}\""),
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { site, listen, manager, lend_percent, .. } = self;
        let api = setting("api", self.api.as_ref(), "127.0.0.1:7411");
        let inbound = setting("inbound", self.inbound, "none");
        let proxy = setting("proxy", self.proxy.as_ref(), "http://proxy.example.org:3128");
        let private_networks = match Vec::from_iter(self.private_networks.iter().map(Subnet::to_string)) {
            none if none.is_empty() => r#"# private_networks = ["10.1.0.0/16"]"#.to_owned(),
            networks => format!("private_networks = {networks:?}"),
        };
        let isolation = if self.trusted.is_some() { "trusted" } else { "sandbox" };
        let trusted_users = setting("trusted_users", self.trusted.as_ref(), &format!("name@{site}"));
        write!(
            f,
            r#"# The settings of one gridmoot site. After a change, run `gridmoot check` on this file and
# then `gridmoot reload`.

# The name that the federation knows this site by. It is fixed when the site joins.
site = "{site}"

# Other sites connect here, over UDP (QUIC) or TCP.
listen = "{listen}"
# Where they should dial, if that differs: at a forwarded port, say.
# addresses = ["login.example.org:7410"]
# A site that nobody can dial finds that out, and is reached through relays. "open" or "none"
# says so outright. See docs/networks.md.
{inbound}
# Dial other sites through this HTTP proxy. A login goes in the file proxy-login, as USER:PASSWORD.
{proxy}
# A private address that another site advertises is dialled only if it is in one of these.
{private_networks}
# The most bytes a second that this site relays for others, while it is a super-peer. By default, 25M.
# relay_rate = "100M"

# The API is always on a Unix socket in this directory. This adds TCP, with tokens. Off
# loopback it is TLS, and users on other login nodes can submit with `gridmoot --dir SPOOL`,
# or from their own machines with `gridmoot login`. See docs/any-site.md.
{api}
# Whether other sites' users may submit here. Their jobs run here only as guests.
# visitors = false

# Where jobs run. A batch system's compute nodes must see it at the same path.
# spool = "/scratch/gridmoot"

# Super-peers hold other sites' adverts and relay for them. "willing", the default, serves if
# elected, "pinned" serves before any such, and "never" does not. See docs/discovery.md.
# discovery.super_peer = "pinned"

# How this site's jobs find a host: late-binding (the default), isolated, earliest-start,
# best-rank or queued-at-K. See docs/placement.md.
# placement.strategy = "earliest-start"
# How many other sites hear of a job at once. By default, {FAN_OUT_DEFAULT}.
# placement.fan_out = 4
# A member that chooses instead, for as long as it answers.
# placement.broker = "hub"
# When guests compete here, favour the sites that have lent to this one. See docs/ledger.md.
# placement.reciprocity = true

[[manager]]
kind = "{manager}"

# The percentage of its CPUs and GPUs that other sites' users may hold at once.
lend = {lend_percent}

# "sandbox" confines every job. "trusted" confines none, and takes only the users named.
isolation = "{isolation}"
{trusted_users}
# Directories that sandboxed jobs may read, beside /usr and /etc.
# expose = ["/opt/software"]

# The longest that a job may run.
# max_time = "24h"

"#
        )?;
        match manager {
            ManagerKind::Local => self.write_local(f),
            _ => self.write_batch(f),
        }
    }
}

impl Template {
    fn write_local(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            r#"# The CPUs that jobs may use on this machine. With 0, the site only submits.
slots = {}
# The memory that they share. By default, four fifths of the machine's.
# memory = "16G"
"#,
            self.slots
        )
    }

    fn write_batch(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.manager == ManagerKind::Script {
            writeln!(f, "# The program that drives the batch system: see docs/batch-systems.md.")?;
            writeln!(f, "{}", setting("script", Some(self.script.display()), ""))?;
        } else {
            writeln!(f, "# Where its commands are, if not on the node's PATH.")?;
            writeln!(f, "# commands = \"/opt/{}/bin\"", self.manager)?;
            writeln!(f, "# Which cluster they speak to, if not the usual one.")?;
        }
        for locator in Locator::of(self.manager) {
            writeln!(f, "{}", setting(locator.setting, self.locators.get(&locator), locator.example))?;
        }
        writeln!(f, "# The pause between queries.\n# poll = \"5s\"\n")?;
        f.write_str(match self.manager {
            ManagerKind::Slurm => SLURM,
            ManagerKind::HtCondor => HTCONDOR,
            ManagerKind::GridEngine => GRID_ENGINE,
            _ => QUEUE_AND_ACCOUNT,
        })
    }
}

const SLURM: &str = r#"# The only partition to use, and the account and QoS to charge.
# queue = "short"
# account = "federation"
# qos = "low"
# For a Slurm that refuses --mem and insists on --mem-per-cpu.
# memory_per_cpu = true
"#;

const HTCONDOR: &str = r#"# The accounting group to charge. Without one, guests run as nice users.
# account = "group_federation"
"#;

const GRID_ENGINE: &str = r#"# The only queue to use, and the account to charge.
# queue = "all.q"
# account = "federation"
# How to ask for several CPUs, memory and GPUs, if the node's own choice is wrong.
# parallel_environment = "smp"
# memory_resource = "h_vmem"
# gpu_resource = "gpu"
"#;

const QUEUE_AND_ACCOUNT: &str = r#"# The only queue to use, and the account to charge.
# queue = "workq"
# account = "federation"
"#;
