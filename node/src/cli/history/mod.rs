//! `history`: what a cluster has run, as a log that `simulate` replays.

mod audit;
mod log;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use clap::{Args, value_parser};
use gridmoot_config::{
    site::{self, FILE_NAME, ManagerKind, SiteFile},
    source::Source,
    units::Span,
};

use self::log::Log;
use super::{client::Client, show, terminal};
use crate::{
    drivers::{detect, history},
    site_dir::SiteDir,
};

const PERIOD_MAX: Duration = Duration::from_hours(24 * 3660);

#[derive(Args)]
pub struct Options {
    /// How far to look back; at most ten years
    #[arg(long, value_name = "TIME", default_value = "35d")]
    since: Span,
    /// slurm, gridengine, htcondor, or the name of a manager of the site [default: the site's, or the one found here]
    #[arg(long, value_name = "KIND")]
    manager: Option<String>,
    /// The size of the cluster [default: what it has now]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=100_000_000))]
    cpus: Option<u64>,
}

pub async fn run(dir: Option<PathBuf>, options: &Options, json: bool) -> anyhow::Result<()> {
    let period = Duration::from_secs(options.since.seconds());
    ensure!(period <= PERIOD_MAX, "--since must be at most ten years");
    let is_named = dir.is_some();
    let dir = SiteDir::find(dir)?;
    let has_site = is_named || dir.is_initialised();
    let manager = choose(if has_site { managers_of(&dir)? } else { Vec::new() }, options.manager.as_deref())?;
    let history = match &manager.driver {
        site::Driver::Batch(settings) => history::read(&manager, settings, period, options.cpus).await?,
        site::Driver::Local(_) => {
            audit::read(&Client::connect(&dir)?, &manager.name, period, options.cpus).await?
        }
    };
    ensure!(
        history.cpus > 0,
        "{} has no CPUs that this account may use: give its size with --cpus",
        manager.name
    );
    let since = jiff::Timestamp::now() - period;
    let log = Log::of(history, since.as_second());
    ensure!(
        !log.jobs.is_empty(),
        "{} has no record of a job that was submitted and ended since {}: raise --since, or ask as root",
        manager.name,
        show::when(since)
    );
    if json { terminal::json(&log) } else { terminal::write_out(log.to_string().as_bytes()) }
}

fn managers_of(dir: &SiteDir) -> anyhow::Result<Vec<site::Manager>> {
    dir.require_initialised()?;
    Ok(SiteFile::read(&dir.site_file())?.managers)
}

fn choose(mut managers: Vec<site::Manager>, wanted: Option<&str>) -> anyhow::Result<site::Manager> {
    if let Some(wanted) = wanted {
        let is_named = managers.iter().any(|manager| manager.name.as_str() == wanted);
        managers.retain(|it| {
            if is_named { it.name.as_str() == wanted } else { wanted.parse().ok() == Some(it.kind()) }
        });
    }
    match (managers.len(), wanted) {
        (1, _) => Ok(managers.remove(0)),
        (0, Some(kind)) => with_defaults(kind.parse().map_err(anyhow::Error::msg)?),
        (0, None) => with_defaults(
            detect::batch_system()
                .context("no batch system is set up here: name one with --manager, or a site with --dir")?,
        ),
        _ => {
            let names = Vec::from_iter(managers.iter().map(|manager| manager.name.as_str()));
            bail!("the site has several managers: name one of {} with --manager", names.join(", "))
        }
    }
}

/// As a site file that says nothing more of it would have it.
fn with_defaults(kind: ManagerKind) -> anyhow::Result<site::Manager> {
    ensure!(kind != ManagerKind::Script, "the history of a script manager cannot be read");
    let text = format!("site = 'any'\nlisten = '127.0.0.1:7410'\n[[manager]]\nkind = '{kind}'");
    Ok(SiteFile::parse(&Source::from_bytes(FILE_NAME.to_owned(), text.as_bytes())?)?.managers.remove(0))
}
