//! The store: one sled tree, written in atomic batches that survive a power cut.
//!
//! sled 0.34's `flush` commits neither file metadata nor the drive's cache. So its directory
//! carries the synchronous-updates flag (`chattr +S`), which the files inherit. Where the file
//! system has no such flag, the whole file system is synced after each flush.

use std::{
    fs::{self, File},
    io,
    ops::RangeInclusive,
    path::Path,
    sync::{Arc, Mutex, Weak},
};

use anyhow::Context;
use gridmoot_protocol::{
    codec::{self, Enveloped},
    record::{Batch, Key, Records},
};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags, syncfs};

use crate::{files::durable, lock};

const CACHE_BYTES: u64 = 16 << 20;
const TMPFS_MAGIC: u64 = 0x0102_1994;

#[derive(Clone)]
pub struct Store {
    db: sled::Db,
    /// Set where the flag is refused.
    to_sync: Option<Arc<File>>,
    /// Each export under way collects the batches that are written meanwhile.
    exports: Arc<Mutex<Vec<Weak<Mutex<Batch>>>>>,
}

impl Store {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let context = || format!("cannot open the store in {}", path.display());
        durable::create_private_dir(path).with_context(context)?;
        let directory = File::open(path).with_context(context)?;
        // Set at every start, because a restored copy has lost it.
        let flagged = flag_tree(path);
        if rustix::fs::fstatfs(&directory).is_ok_and(|mounted| mounted.f_type as u64 == TMPFS_MAGIC) {
            tracing::warn!("{} is in memory (tmpfs), so jobs will not survive a reboot", path.display());
        } else if let Err(error) = &flagged {
            tracing::warn!(
                "{} refuses `chattr +S` ({error}), so each commit syncs its whole file system; ext4 or XFS is faster",
                path.display()
            );
        }
        let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let db = config.open().with_context(context)?;
        Ok(Self { db, to_sync: flagged.is_err().then(|| directory.into()), exports: Arc::default() })
    }

    /// Returns once the batch is safe. After an error the store must not be used again.
    pub fn commit(&self, batch: Batch) -> io::Result<()> {
        if batch.0.is_empty() {
            return Ok(());
        }
        let mut exports = lock(&self.exports);
        exports.retain(|export| {
            export.upgrade().map(|export| lock(&export).0.extend(batch.0.clone())).is_some()
        });
        let mut writes = sled::Batch::default();
        for (Key(key), value) in batch.0 {
            match value {
                Some(value) => writes.insert(key, value),
                None => writes.remove(key),
            }
        }
        self.db.apply_batch(writes)?;
        self.db.flush()?;
        self.to_sync.iter().try_for_each(|directory| Ok(syncfs(directory)?))
    }

    /// Gives changes that, applied in order, make the store as it stood at one moment. Writers do not wait.
    pub fn export(&self, mut each: impl FnMut(Key, Option<Vec<u8>>) -> io::Result<()>) -> io::Result<()> {
        let meanwhile = Arc::default();
        lock(&self.exports).push(Arc::downgrade(&meanwhile));
        for entry in self.db.iter() {
            let (key, value) = entry?;
            each(Key(key.to_vec()), Some(value.to_vec()))?;
        }
        let between_commits = lock(&self.exports);
        let Batch(changes) = std::mem::take(&mut *lock(&meanwhile));
        drop(between_commits);
        changes.into_iter().try_for_each(|(key, value)| each(key, value))
    }

    pub fn keys(&self, prefix: &Key) -> impl Iterator<Item = io::Result<Key>> + use<> {
        self.db.scan_prefix(&prefix.0).keys().map(|key| Ok(Key(key?.to_vec())))
    }

    pub fn contains(&self, key: &Key) -> io::Result<bool> {
        Ok(self.db.contains_key(&key.0)?)
    }

    /// The records between two keys, from either end.
    pub fn range<T: Enveloped>(
        &self,
        keys: RangeInclusive<Key>,
    ) -> impl DoubleEndedIterator<Item = io::Result<T>> + use<T> {
        let (Key(first), Key(last)) = keys.into_inner();
        self.db.range(first..=last).values().map(|value| Ok(codec::decode(&value?)?))
    }
}

impl Records for Store {
    type Error = io::Error;

    fn values(&self, keys: RangeInclusive<Key>) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let (Key(first), Key(last)) = keys.into_inner();
        self.db.range(first..=last).values().map(|value| Ok(value?.to_vec()))
    }

    fn get<T: Enveloped>(&self, key: &Key) -> io::Result<Option<T>> {
        Ok(self.db.get(&key.0)?.map(|value| codec::decode(&value)).transpose()?)
    }
}

fn flag_tree(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    let flags = ioctl_getflags(&file)?;
    if !flags.contains(IFlags::SYNC) {
        ioctl_setflags(&file, flags | IFlags::SYNC)?;
        file.sync_all()?;
    }
    if file.metadata()?.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| flag_tree(&entry?.path()))?;
    }
    Ok(())
}
