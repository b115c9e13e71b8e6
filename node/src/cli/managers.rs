//! `manager add` and `manager remove`: they edit the site file, keeping its comments, and reload it.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
};

use anyhow::{Context, ensure};
use clap::Subcommand;
use gridmoot_config::{
    site::{FILE_NAME, ManagerKind, SiteFile},
    source::Source,
};
use gridmoot_protocol::ids::Label;
use toml_edit::{ArrayOfTables, DocumentMut, Table, Value, value};

use super::{
    client::{Client, NodeAway},
    terminal::say,
};
use crate::{
    api::admin::{AdminOrder, Orders},
    files::durable,
    site_dir::SiteDir,
};

#[derive(Subcommand)]
pub enum Command {
    /// For example: gridmoot manager add slurm name=west slurm_conf=/etc/slurm/west.conf lend=25
    Add {
        kind: ManagerKind,
        /// As in a [[manager]] of the site file
        #[arg(value_name = "SETTING=VALUE")]
        settings: Vec<String>,
    },
    /// It must have no jobs left: drain it first
    Remove { name: Label },
}

pub async fn run(command: Command, dir: &SiteDir) -> anyhow::Result<()> {
    dir.require_initialised()?;
    let before = Source::read(&dir.site_file())?;
    let mut file: DocumentMut =
        before.text().parse().with_context(|| format!("cannot read {}", dir.site_file().display()))?;
    let key = file
        .iter()
        .map(|(key, _)| key)
        .find(|key| key.eq_ignore_ascii_case("manager"))
        .unwrap_or("manager")
        .to_owned();
    // The comments at the end of the file belong to the manager above them.
    let mut trailing = file.trailing().as_str().unwrap_or_default().to_owned();
    let managers = file.entry(&key).or_insert(ArrayOfTables::new().into()).as_array_of_tables_mut();
    let managers =
        managers.context("the site file's managers are not written as [[manager]]: edit it by hand")?;
    match command {
        Command::Add { kind, settings } => {
            let mut table = table(kind, &settings)?;
            table.decor_mut().set_prefix(std::mem::take(&mut trailing) + "\n");
            managers.push(table);
        }
        Command::Remove { name } => {
            let count = managers.len();
            let is_named = |manager: &Table| name_of(manager).as_deref() == Some(name.as_str());
            if let Some(last) = managers.iter().last().filter(|last| is_named(last)) {
                trailing =
                    last.decor().prefix().and_then(|text| text.as_str()).unwrap_or_default().to_owned();
            }
            managers.retain(|manager| !is_named(manager));
            ensure!(
                managers.len() < count,
                "the site has no manager {name}: `gridmoot sites` shows each after the @"
            );
        }
    }
    file.set_trailing(trailing);
    let edited = file.to_string();
    SiteFile::parse(&Source::from_bytes(FILE_NAME.to_owned(), edited.as_bytes())?)?;
    write(dir, &edited)?;
    match Client::connect(dir)?.post::<Orders>("admin/orders", &AdminOrder::Reload).await {
        Ok(_) => say!("The site file is changed, and the node has read it."),
        Err(error) if error.is::<NodeAway>() => {
            say!("The site file is changed. The node reads it when it starts.")
        }
        Err(error) => return write(dir, before.text()).and(Err(error)),
    }
    Ok(())
}

fn table(kind: ManagerKind, settings: &[String]) -> anyhow::Result<Table> {
    let mut table = Table::from_iter([("kind", value(kind.to_string()))]);
    for setting in settings {
        let (name, text) =
            setting.split_once('=').with_context(|| format!("{setting:?} is not SETTING=VALUE"))?;
        let typed = text.parse::<Value>().ok().filter(|typed| !typed.is_float() && !typed.is_datetime());
        table[name.trim()] = value(typed.unwrap_or_else(|| text.into()));
    }
    Ok(table)
}

fn name_of(manager: &Table) -> Option<String> {
    let text = |wanted: &str| {
        manager.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted))?.1.as_str().map(str::trim)
    };
    text("name").map(str::to_owned).or(text("kind").map(str::to_lowercase))
}

/// The file stays its owner's, even if root edits it.
fn write(dir: &SiteDir, text: &str) -> anyhow::Result<()> {
    let path = dir.site_file();
    let replace = |old: fs::Metadata| {
        durable::write(&path, text.as_bytes(), old.mode() & 0o777)
            .and_then(|()| chown(&path, Some(old.uid()), None))
    };
    path.metadata().and_then(replace).with_context(|| format!("cannot write {}", path.display()))
}
