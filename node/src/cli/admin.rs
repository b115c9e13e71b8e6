//! An admin's commands.

use std::{
    io::{self, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use bytesize::ByteSize;
use clap::Subcommand;
use futures::TryStreamExt;
use gridmoot_config::units::Span;
use reqwest::Method;

use super::{
    client::Client,
    managers,
    show::{self, Fields},
    terminal::{self, say},
};
use crate::{
    api::{
        admin::{AdminOrder, Orders},
        audit::{AuditEntry, AuditQuery},
    },
    backup,
    site_dir::SiteDir,
    store::Store,
};

#[derive(Subcommand)]
pub enum Command {
    /// Take no more jobs, and give back those that have not started; running ones finish
    Drain {
        /// QUEUE, QUEUE@MANAGER or @MANAGER [default: the whole site]
        queue: Option<String>,
        /// Shown to those whose jobs wait
        #[arg(long)]
        reason: Option<String>,
    },
    /// End a drain
    Resume {
        /// [default: every drain]
        queue: Option<String>,
    },
    /// Stop a user's or a site's jobs here and take no more; with no name, list the orders in force
    Ban {
        /// NAME@SITE, or SITE
        users: Option<String>,
    },
    /// Lift a ban
    Unban { users: String },
    /// Void the tokens and logins of one of this site's users
    Revoke {
        #[arg(value_name = "NAME@SITE")]
        user: String,
    },
    /// Read gridmoot.toml again; running jobs keep the terms that they started with
    Reload,
    /// Add a batch system to the site, or take one away
    #[command(subcommand)]
    Manager(managers::Command),
    /// List who has run what here, as which account, and with which files
    Audit {
        /// How far to look back
        #[arg(long, default_value = "7d")]
        since: Span,
        /// Only NAME@SITE, or SITE
        #[arg(long)]
        user: Option<String>,
    },
    /// Write the site, running or not, to one file; it holds the site's secret key
    Backup { file: PathBuf },
    /// Make the site again from a backup
    Restore { file: PathBuf },
}

pub async fn run(command: Command, dir: Option<PathBuf>, json: bool) -> anyhow::Result<()> {
    let connect = || Client::connect(&SiteDir::find(dir.clone())?);
    let order = match command {
        Command::Drain { queue, reason } => Some(AdminOrder::Drain { queue, reason }),
        Command::Resume { queue } => Some(AdminOrder::Resume { queue }),
        Command::Ban { users } => users.map(|users| AdminOrder::Ban { users }),
        Command::Unban { users } => Some(AdminOrder::Unban { users }),
        Command::Revoke { user } => {
            anyhow::ensure!(
                user.contains('@'),
                "name a user, as NAME@SITE. A site is put out with `gridmoot expel {user}`"
            );
            connect()?.post::<Orders>("admin/orders", &AdminOrder::RevokeUser { user: user.clone() }).await?;
            say!(
                "Every token and login of {user} is revoked. `gridmoot ban {user}` also refuses them new logins."
            );
            return Ok(());
        }
        Command::Reload => {
            let Orders { placement, .. } = connect()?.post("admin/orders", &AdminOrder::Reload).await?;
            say!("The node has read its site file again. Placement: {placement}.");
            placement.problem.into_iter().for_each(terminal::warn);
            return Ok(());
        }
        Command::Manager(command) => return managers::run(command, &SiteDir::find(dir)?).await,
        Command::Audit { since, user } => {
            return audit(&connect()?, AuditQuery { seconds: Some(since.seconds()), users: user }, json)
                .await;
        }
        Command::Backup { file } => return back_up(&SiteDir::find(dir)?, &file).await,
        Command::Restore { file } => return restore(&SiteDir::for_new_site(dir)?, &file),
    };
    let orders: Orders = match order {
        Some(order) => connect()?.post("admin/orders", &order).await?,
        None => connect()?.get("admin/orders", &()).await?,
    };
    if json {
        return terminal::json(&orders);
    }
    let listed = |names: Vec<String>| [if names.is_empty() { "none".to_owned() } else { names.join(", ") }];
    let mut fields = Fields::default();
    fields.add("drained", listed(orders.drained)).add("banned", listed(orders.banned));
    fields.add("attempts here", [orders.hosting]);
    fields.add_placement(&orders.placement);
    fields.print()
}

async fn audit(client: &Client, query: AuditQuery, json: bool) -> anyhow::Result<()> {
    let mut entries: Vec<AuditEntry> = client.lines("admin/audit", &query).await?.try_collect().await?;
    entries.sort_by_key(|entry| entry.accepted);
    if json {
        return terminal::json(&entries);
    }
    let row = |entry: AuditEntry| {
        [
            show::when(entry.accepted),
            entry.user,
            format!("{}-{}", entry.job, entry.attempt),
            entry.share,
            show::or_dash(entry.account),
            show::or_dash(entry.batch_id),
            if entry.ended { entry.elements_run.to_string() } else { "live".to_owned() },
            format!("{:.1}", entry.wall_seconds),
            format!("{} ({})", entry.input_files, ByteSize(entry.input_bytes)),
            ByteSize(entry.result_bytes).to_string(),
        ]
    };
    let header =
        ["ACCEPTED", "USER", "ATTEMPT", "SHARE", "ACCOUNT", "BATCH ID", "RAN", "SECONDS", "FILES IN", "OUT"];
    terminal::table(Some(header), entries.into_iter().map(row))
}

/// An earlier backup of the same name is replaced only by a whole one.
async fn back_up(dir: &SiteDir, path: &Path) -> anyhow::Result<()> {
    dir.require_initialised()?;
    // The draft takes the place of whatever is there, which must not be a link or a device.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    anyhow::ensure!(
        path.symlink_metadata().ok().is_none_or(|there| there.is_file()),
        "{} is not a regular file: name one to write the backup to",
        path.display()
    );
    let (folder, context) = (path.parent().unwrap_or(&path), || format!("cannot write {}", path.display()));
    anyhow::ensure!(
        !path.starts_with(&dir.0),
        "a backup belongs outside the site's directory, on another disk"
    );
    let mut draft = tempfile::NamedTempFile::new_in(folder).with_context(context)?;
    let client = Client::connect(dir)?;
    match client.send(client.request(Method::GET, "admin/backup")).await {
        Ok(mut response) => {
            while let Some(chunk) = response.chunk().await.context("the node stopped during the backup")? {
                draft.write_all(&chunk).with_context(context)?;
            }
        }
        Err(error) if error.is::<super::client::NodeAway>() => {
            let _only_node = dir.lock_as_owner()?;
            backup::write(dir, &Store::open(&dir.store())?, io::BufWriter::new(&draft))
                .with_context(context)?;
        }
        Err(error) => return Err(error),
    }
    draft.rewind()?;
    backup::read(&draft, |_, _, _| Ok(())).context("the backup failed; the node's log says why")?;
    draft.as_file().sync_all().with_context(context)?;
    let size = draft.persist(&path).with_context(context)?.metadata()?.len();
    std::fs::File::open(folder)?.sync_all()?;
    say!("Wrote {} to {}. It holds the site's secret key.", ByteSize(size), path.display());
    Ok(())
}

fn restore(dir: &SiteDir, path: &Path) -> anyhow::Result<()> {
    backup::restore(dir, path)?;
    let place = dir.0.display();
    say!(
        "{} is restored in {place}. Its unfinished jobs are held until their hosts have reported.",
        dir.load()?.1.me.name
    );
    say!("Make sure that its old node never runs again, and start it with: gridmoot --dir {place} node");
    Ok(())
}
