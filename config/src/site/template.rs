//! The commented site file that `init` writes.

use std::{fmt, path::PathBuf};

use gridmoot_protocol::ids::{SiteName, User};

use super::{Address, ApiAddress, ManagerKind};

pub struct Template {
    pub site: SiteName,
    pub listen: Address,
    pub api: Option<ApiAddress>,
    pub manager: ManagerKind,
    pub slots: u64,
    pub lend_percent: u8,
    pub slurm_conf: Option<PathBuf>,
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
        let Self { site, listen, manager, slots, lend_percent, .. } = self;
        let api = setting("api", self.api.as_ref(), "127.0.0.1:7411");
        let isolation = if self.trusted.is_some() { "trusted" } else { "sandbox" };
        let trusted_users = setting("trusted_users", self.trusted.as_ref(), &format!("name@{site}"));
        write!(
            f,
            r#"# The settings of one gridmoot site. After a change, run `gridmoot check` on this file and
# restart the node. Running jobs outlive a restart.

# The name that the federation knows this site by. It is fixed when the site joins.
site = "{site}"

# Other sites connect here, over UDP (QUIC) or TCP.
listen = "{listen}"
# Where they should dial, if that differs: behind NAT, say.
# addresses = ["login.example.org:7410"]

# The API is always on a Unix socket in this directory. This adds TCP, with tokens. Off
# loopback it is TLS, and users on other login nodes can submit with `gridmoot --dir SPOOL`.
{api}

# Where jobs run. A batch system's compute nodes must see it at the same path.
# spool = "/scratch/gridmoot"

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
            ManagerKind::Local => write!(
                f,
                r#"# The CPUs that jobs may use on this machine. With 0, the site only submits.
slots = {slots}
# The memory that they share. By default, four fifths of the machine's.
# memory = "16G"
"#
            ),
            ManagerKind::Slurm => write!(
                f,
                r#"# The partition to use, if not Slurm's default, and the account to charge.
# queue = "short"
# account = "federation"
# Where slurm.conf is, if not in its usual place.
{}
# For a Slurm that refuses --mem and insists on --mem-per-cpu.
# memory_per_cpu = true
"#,
                setting(
                    "slurm_conf",
                    self.slurm_conf.as_ref().map(|path| path.display()),
                    "/etc/slurm/slurm.conf"
                )
            ),
        }
    }
}
