//! Free space. A nearly full disk refuses new work, and keeps a reserve for cancelling and cleaning up.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use bytesize::ByteSize;
use gridmoot_protocol::{retention::default_min_free, site::TICK, step::Event};
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::Node;
use crate::{blocking, files::places::Places, lock, site_dir::SiteDir};

/// Given up when the disk is full, so that the store can still be written.
const RESERVE_BYTES: u64 = 16 << 20;
const STORE_NEEDS_BYTES: u64 = 3 << 20;
/// The logs of a cancelled job come home however little room there is.
const ALWAYS_ROOM_FOR_BYTES: u64 = 256 << 10;

pub struct Disk {
    site: PathBuf,
    spool: PathBuf,
    last_seen: Mutex<Seen>,
}

#[derive(Clone, Default, PartialEq)]
struct Seen {
    site_shortage: Option<String>,
    spool_shortage: Option<String>,
    spool_margin: u64,
}

#[derive(Clone, Copy)]
pub struct Space {
    pub size: u64,
    free: u64,
    margin: u64,
}

impl Space {
    pub fn at(path: &Path, min_free: Option<u64>) -> io::Result<Self> {
        let disk = statvfs(path.ancestors().find(|path| path.exists()).unwrap_or(path))?;
        let (size, free) = (disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize);
        Ok(Self { size, free, margin: min_free.unwrap_or_else(|| default_min_free(size)) })
    }

    /// Some network file systems report no size at all.
    fn is_short(&self) -> bool {
        self.size > 0 && self.free < self.margin
    }

    /// Whether twice the margin would still be free.
    pub fn can_spare(&self, bytes: u64) -> bool {
        self.size == 0 || self.free.saturating_sub(bytes) >= self.margin.saturating_mul(2)
    }

    /// Work that is already under way may use half of the margin.
    pub fn check_room(&self, bytes: u64) -> io::Result<()> {
        if self.size == 0
            || bytes <= ALWAYS_ROOM_FOR_BYTES
            || self.free.saturating_sub(self.margin / 2) >= bytes
        {
            return Ok(());
        }
        let (needed, free) = (ByteSize(bytes), ByteSize(self.free));
        Err(io::Error::new(
            io::ErrorKind::StorageFull,
            format!("the disk has no room for {needed} ({free} is free)"),
        ))
    }
}

pub fn is_full(error: &io::Error) -> bool {
    // sled passes an error on with its kind, or only with its text.
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
        || error.to_string().contains(&io::Error::from(rustix::io::Errno::NOSPC).to_string())
}

impl Disk {
    pub fn new(dir: &SiteDir, places: &Places) -> Self {
        Self { site: dir.0.clone(), spool: places.spool.clone(), last_seen: Mutex::default() }
    }

    /// Why the site takes no more jobs from its users, if it does not.
    pub fn shortage(&self) -> Option<String> {
        lock(&self.last_seen).site_shortage.clone()
    }

    pub fn is_spool_short(&self) -> bool {
        lock(&self.last_seen).spool_shortage.is_some()
    }

    pub fn spool_margin(&self) -> u64 {
        lock(&self.last_seen).spool_margin
    }

    pub async fn await_room_for_store(&self) {
        let cramped = || Space::at(&self.site, Some(STORE_NEEDS_BYTES)).is_ok_and(|space| space.is_short());
        if cramped() && fs::remove_file(self.reserve()).is_err() {
            tracing::error!(
                "the disk of {} is full. The node starts when some space has been freed",
                self.site.display()
            );
        }
        while cramped() {
            tokio::time::sleep(TICK).await;
        }
    }

    /// sled stays broken once a write has failed, so the node becomes a new one. Returns if it cannot.
    pub fn start_afresh(&self) {
        tracing::error!(
            "the disk of {} is full. The node restarts; no acknowledged job is lost",
            self.site.display()
        );
        if fs::remove_file(self.reserve()).is_err() {
            // A quota does not show as a full disk, and would have this go round at full speed.
            std::thread::sleep(Duration::from_secs(1));
        }
        super::restart();
    }

    fn reserve(&self) -> PathBuf {
        self.site.join("reserve")
    }

    fn tend_reserve(&self, space: Space) -> io::Result<()> {
        match self.reserve().exists() {
            true if space.size > 0 && space.free < STORE_NEEDS_BYTES => fs::remove_file(self.reserve()),
            false if space.free > space.margin + RESERVE_BYTES => {
                Ok(fallocate(File::create(self.reserve())?, FallocateFlags::empty(), 0, RESERVE_BYTES)?)
            }
            _ => Ok(()),
        }
    }

    fn measure(&self, min_free: Option<u64>) -> io::Result<Seen> {
        let (site, spool) = (Space::at(&self.site, min_free)?, Space::at(&self.spool, min_free)?);
        if let Err(error) = self.tend_reserve(site) {
            tracing::debug!("cannot keep a reserve: {error}");
        }
        let shortage = |space: Space, what| {
            space.is_short().then(|| format!("{what} is nearly full (under {} free)", ByteSize(space.margin)))
        };
        Ok(Seen {
            site_shortage: shortage(site, "its disk"),
            spool_shortage: shortage(spool, "its spool"),
            spool_margin: spool.margin,
        })
    }
}

pub async fn watch(node: Arc<Node>) {
    loop {
        tokio::time::sleep(TICK).await;
        look(&node).await;
    }
}

pub async fn look(node: &Arc<Node>) {
    let measured = node.clone();
    let seen = match blocking(move || measured.disk.measure(measured.settings().storage.min_free)).await {
        Ok(seen) => seen,
        Err(error) => {
            Seen { spool_shortage: Some(format!("its disks cannot be read: {error}")), ..Seen::default() }
        }
    };
    let shortage = |seen: &Seen| seen.site_shortage.clone().or(seen.spool_shortage.clone());
    let (now, before) =
        (shortage(&seen), shortage(&std::mem::replace(&mut lock(&node.disk.last_seen), seen)));
    if now != before {
        match &now {
            Some(reason) => tracing::warn!("taking no new work: {reason}"),
            None => tracing::info!("there is room on disk again"),
        }
        node.janitor.wake();
        node.engine.send(Event::Shortage(now)).await;
    }
}
