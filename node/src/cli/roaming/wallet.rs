//! What a login keeps on the user's machine: the secret, the members, and where the user has jobs.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, ErrorKind},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use gridmoot_protocol::{
    ids::SiteName,
    login::{Entrance, Grant, Login},
};

use crate::{
    cli::{terminal, tokens::open_private},
    files::durable,
    site_dir::xdg_home,
};

const SECRET: &str = "secret";
const MEMBERS: &str = "members.json";
/// An empty file for each, so that commands that run at once lose none.
const ORIGINS: &str = "origins";

pub struct Wallet {
    pub login: Login,
    pub grant: Grant,
    /// `None` until it is saved, since what lies there is another login's.
    folder: Option<PathBuf>,
}

fn folder() -> Option<PathBuf> {
    xdg_home("XDG_CONFIG_HOME", ".config").map(|config| config.join("login"))
}

impl Wallet {
    pub fn unsaved(login: Login) -> anyhow::Result<Self> {
        Ok(Self { grant: login.grant()?, login, folder: None })
    }

    /// `None` if the user has not logged in.
    pub fn open() -> anyhow::Result<Option<Self>> {
        let Some(folder) = folder().filter(|folder| folder.join(SECRET).exists()) else { return Ok(None) };
        let path = folder.join(SECRET);
        let read = || {
            let file = open_private(&path).context("it is not a file that only you can read")?;
            Self::unsaved(io::read_to_string(file)?.parse().ok().context("it is damaged")?)
        };
        let wallet = read().with_context(|| format!("cannot use {}, so log in again", path.display()))?;
        Ok(Some(Self { folder: Some(folder), ..wallet }))
    }

    pub fn save(mut self, members: &[Entrance]) -> anyhow::Result<Self> {
        let folder = folder().context("HOME is not set, so there is nowhere to keep the login")?;
        let is_renewed =
            |old: Self| (old.login.federation, &old.grant.user) == (self.login.federation, &self.grant.user);
        if !Self::open().ok().flatten().is_some_and(is_renewed) {
            Self::remove()?;
        }
        durable::create_private_dir(&folder.join(ORIGINS))
            .and_then(|()| durable::write(&folder.join(SECRET), self.login.to_string().as_bytes(), 0o600))
            .with_context(|| format!("cannot keep the login in {}", folder.display()))?;
        self.folder = Some(folder);
        self.remember_members(members);
        Ok(self)
    }

    /// Says whether there was one.
    pub fn remove() -> anyhow::Result<bool> {
        let Some(folder) = folder() else { return Ok(false) };
        match fs::remove_dir_all(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            outcome => outcome.map(|()| true).with_context(|| format!("cannot remove {}", folder.display())),
        }
    }

    /// With how long ago they were learned.
    pub fn members(&self) -> (Vec<Entrance>, Duration) {
        let kept = || {
            let path = self.folder.as_ref()?.join(MEMBERS);
            let age = path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
            Some((serde_json::from_slice(&fs::read(path).ok()?).ok()?, age))
        };
        kept().unwrap_or_else(|| (self.login.entrances.clone(), Duration::MAX))
    }

    pub fn remember_members(&self, members: &[Entrance]) {
        self.write(MEMBERS, &serde_json::to_vec(members).expect("names and keys are JSON"));
    }

    pub fn origins(&self) -> BTreeSet<SiteName> {
        let files = self.folder.as_ref().and_then(|folder| fs::read_dir(folder.join(ORIGINS)).ok());
        files.into_iter().flatten().filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn remember_origins<'a>(&self, origins: impl IntoIterator<Item = &'a SiteName>) {
        let known = self.origins();
        for origin in origins.into_iter().filter(|origin| !known.contains(origin)) {
            self.write(&format!("{ORIGINS}/{origin}"), &[]);
        }
    }

    pub fn forget_origin(&self, origin: &SiteName) {
        let _ =
            self.folder.as_ref().map(|folder| fs::remove_file(folder.join(ORIGINS).join(origin.as_str())));
    }

    /// The command goes on without it.
    fn write(&self, name: &str, contents: &[u8]) {
        if let Some(path) = self.folder.as_ref().map(|folder| folder.join(name))
            && let Err(error) = durable::write(&path, contents, 0o600)
        {
            terminal::warn(format_args!("cannot write {}: {error}", path.display()));
        }
    }
}
