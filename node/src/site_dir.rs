//! The directory that holds a site: its settings, key, membership, store and files.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use gridmoot_config::site::{self, SiteFile};
use gridmoot_discovery::card::{Fact, SITES_MAX};
use gridmoot_protocol::{
    charter::Decree,
    codec::{self, MIB},
    enveloped,
    ids::FederationId,
    membership::{Certificate, Founding, Member},
    signed::{Signed, SiteKey},
};
use serde::{Deserialize, Serialize};

use crate::{files::durable, login::contact::Contact};

const SYSTEM_DIR: &str = "/var/lib/gridmoot";
const SOCKET_PATH_BYTES_MAX: usize = 107;
const SOCKET: &str = "api.sock";

#[derive(Clone, Debug)]
pub struct SiteDir(pub PathBuf);

/// What a site gets by founding or joining.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    pub founding: Founding,
    pub certificate: Certificate,
    /// As it stood then.
    #[serde(deserialize_with = "codec::at_most::<{ 2 * SITES_MAX }, _, _>")]
    pub roster: Vec<Fact>,
}

enveloped!(Membership, Membership, version 1, max 32 * MIB);

#[derive(Clone)]
pub struct Identity {
    pub key: SiteKey,
    /// The decrees that lead from the site's first key to this one.
    pub rotations: Vec<Signed<Decree>>,
    pub me: Member,
    pub federation: FederationId,
    pub membership: Membership,
}

/// A path to the API socket, good while this lives.
pub struct SocketPath(PathBuf, File);

impl SocketPath {
    /// A longer one goes through the open directory, and so would not follow a site that is restored.
    pub fn path(&self) -> PathBuf {
        match self.0.as_os_str().len() {
            ..=SOCKET_PATH_BYTES_MAX => self.0.clone(),
            _ => format!("/proc/self/fd/{}/{SOCKET}", self.1.as_raw_fd()).into(),
        }
    }
}

impl SiteDir {
    /// The directory named, or else the user's own site, or else the machine's.
    pub fn find(named: Option<PathBuf>) -> anyhow::Result<Self> {
        let own = Self::for_new_site(named.clone())?;
        let system = Self(SYSTEM_DIR.into());
        Ok(if named.is_none() && !own.is_initialised() && system.is_initialised() { system } else { own })
    }

    pub fn for_new_site(named: Option<PathBuf>) -> anyhow::Result<Self> {
        let path = match named {
            Some(path) => path,
            None if nix::unistd::geteuid().is_root() => SYSTEM_DIR.into(),
            None => xdg_home("XDG_DATA_HOME", ".local/share")
                .context("HOME is not set: name the site's directory with --dir")?,
        };
        Ok(Self(std::path::absolute(path).context("--dir names no directory")?))
    }

    pub fn is_initialised(&self) -> bool {
        self.site_file().exists()
    }

    /// Whether this is no site's own directory, but the spool of one that other login nodes can use.
    pub fn is_spool(&self) -> bool {
        !self.is_initialised() && Contact::is_in(&self.0)
    }

    pub fn require_initialised(&self) -> anyhow::Result<()> {
        match self.site_file().try_exists() {
            Ok(true) => Ok(()),
            Ok(false) if self.is_spool() => bail!(
                "{} is a site's spool, and this command needs the site's own directory: run it on the node's machine",
                self.0.display()
            ),
            Ok(false) => bail!(
                "there is no site in {}. Name one with --dir or GRIDMOOT_DIR, or make one with `gridmoot init --site NAME`",
                self.0.display()
            ),
            Err(error) => bail!("cannot look into the site's directory {}: {error}", self.0.display()),
        }
    }

    /// The settings and the identity, checked against each other.
    pub fn load(&self) -> anyhow::Result<(SiteFile, Identity)> {
        self.require_initialised()?;
        let settings = SiteFile::read(&self.site_file())?;
        let (key, rotations) = self
            .read_key()?
            .ok_or_else(|| anyhow!("{} is missing: restore it from a backup", self.key().display()))?;
        let membership =
            fs::read(self.membership()).and_then(|bytes| Ok(codec::decode::<Membership>(&bytes)?));
        let membership =
            membership.with_context(|| format!("cannot read {}", self.membership().display()))?;
        let first_key = rotations.first().map_or(key.id(), Signed::signer);
        let me = membership.certificate.verify(membership.founding.id()).ok().filter(|me| me.id == first_key);
        let me = me
            .with_context(|| format!("{} does not belong to this site's key", self.membership().display()))?;
        ensure!(
            me.name == settings.site,
            "{} says site = \"{}\", but the federation knows this site as \"{}\": change it back",
            self.site_file().display(),
            settings.site,
            me.name
        );
        Ok((settings, Identity { key, rotations, me, federation: membership.founding.id(), membership }))
    }

    /// A key left by a join that failed is used again, so that the join can be repeated.
    pub fn read_or_make_key(&self) -> anyhow::Result<SiteKey> {
        if let Some((key, _)) = self.read_key()? {
            return Ok(key);
        }
        let seed = crate::random_bytes();
        durable::write(&self.key(), &seed, 0o600)
            .with_context(|| format!("cannot write {}", self.key().display()))?;
        Ok(SiteKey::from_seed(seed))
    }

    pub fn replace_key(&self, seed: [u8; 32], rotations: &[Signed<Decree>]) -> io::Result<()> {
        let frames = rotations.iter().flat_map(|rotation| codec::frame(&Fact::Decree(rotation.clone())));
        durable::write(&self.key(), &Vec::from_iter(seed.into_iter().chain(frames)), 0o600)
    }

    fn read_key(&self) -> anyhow::Result<Option<(SiteKey, Vec<Signed<Decree>>)>> {
        let path = self.key();
        match fs::read(&path) {
            Ok(bytes) => {
                parse_key(&bytes).map(Some).with_context(|| format!("{} is not a key", path.display()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => {
                bail!("cannot read {}: {error}. Run this as the account that owns the site", path.display())
            }
        }
    }

    /// Keeps a second node out for as long as the file is open.
    pub fn lock(&self) -> anyhow::Result<File> {
        let path = self.0.join("node.lock");
        let file = File::options().create(true).append(true).mode(0o600).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(fs::TryLockError::WouldBlock) => {
                bail!("a node is already running in {}: stop it first", self.0.display())
            }
            Err(fs::TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
        }
    }

    /// For work on a stopped site. Root would leave files that the node could not open.
    pub fn lock_as_owner(&self) -> anyhow::Result<File> {
        use std::os::unix::fs::MetadataExt;
        let owner = self.key().metadata().map(|key| key.uid());
        ensure!(
            owner.is_ok_and(|owner| owner == nix::unistd::geteuid().as_raw()),
            "the node is not running: start it, or run this as the account that owns {}",
            self.0.display()
        );
        self.lock()
    }

    pub fn socket(&self) -> io::Result<SocketPath> {
        File::options()
            .read(true)
            .custom_flags(nix::libc::O_PATH)
            .open(&self.0)
            .map(|open| SocketPath(self.0.join(SOCKET), open))
    }

    pub fn site_file(&self) -> PathBuf {
        self.0.join(site::FILE_NAME)
    }

    pub fn membership(&self) -> PathBuf {
        self.0.join("membership")
    }

    fn key(&self) -> PathBuf {
        self.0.join("key")
    }

    /// The key and the certificate of the API over TLS.
    pub fn api_certificate(&self) -> PathBuf {
        self.0.join("api.pem")
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    /// The inputs of this site's users, and the bundles that have come home.
    pub fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    pub fn spool(&self, settings: &SiteFile) -> PathBuf {
        settings.spool.clone().unwrap_or_else(|| self.0.join("spool"))
    }
}

/// A key file is a seed, and then the rotations that have led to it.
fn parse_key(bytes: &[u8]) -> Option<(SiteKey, Vec<Signed<Decree>>)> {
    let ((seed, mut rest), mut rotations) = (bytes.split_first_chunk()?, Vec::new());
    while !rest.is_empty() {
        let Fact::Decree(rotation) = codec::read_frame(&mut rest).ok()? else { return None };
        rotations.push(rotation);
    }
    Some((SiteKey::from_seed(*seed), rotations))
}

/// gridmoot's folder in one of the user's XDG base directories.
pub fn xdg_home(variable: &str, below_home: &str) -> Option<PathBuf> {
    let set = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = set.or_else(|| Some(Path::new(&std::env::var_os("HOME")?).join(below_home)))?;
    Some(base.join("gridmoot"))
}
