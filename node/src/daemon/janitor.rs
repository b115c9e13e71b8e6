//! Retention and quotas: removes what the site file says need not be kept.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use gridmoot_protocol::{
    files::Blob,
    host::AuditRecord,
    ids::{AttemptId, JobId, User},
    origin::{JobRecord, Submitted},
    record::{Key, Records, Table},
    retention::{Stored, evict, job_may_go},
    time::Timestamp,
};
use tokio::{
    runtime::Handle,
    sync::{Notify, RwLock},
};
use walkdir::WalkDir;

use super::{
    Node,
    disk::Space,
    visitors,
    visitors_room::{Holdings, VisitorsRoom, taken_by, taken_by_job},
};
use crate::{blocking, files::places::Shelf};

const ROUND_EVERY_MAX: Duration = Duration::from_secs(3600);
const ROUND_EVERY_MIN: Duration = Duration::from_millis(500);
/// Under a quota or on a short disk.
const PRESSED_ROUND_EVERY: Duration = Duration::from_secs(30);
/// An input that has just been uploaded is about to be needed.
const UPLOAD_GRACE: Duration = Duration::from_secs(3600);
const KEYS_AT_ONCE: usize = 4096;

#[derive(Default)]
pub struct Janitor {
    /// Held for reading by whoever counts on files staying: a submission, or a backup.
    pub files: RwLock<()>,
    /// Held for reading by a submission that counts on its parents staying.
    pub jobs: RwLock<()>,
    pub visitors: VisitorsRoom,
    over_quota: AtomicBool,
    woken: Notify,
}

impl Janitor {
    pub fn wake(&self) {
        self.woken.notify_one();
    }

    /// Whether more is stored than the quota allows, with nothing left that may go.
    pub fn is_over_quota(&self) -> bool {
        self.over_quota.load(Ordering::Relaxed)
    }
}

pub async fn run(node: Arc<Node>) {
    loop {
        let sweeper = Sweeper::new(&node);
        if let Err(error) = blocking(move || sweeper.round()).await {
            tracing::warn!("cannot clean up: {error}");
        }
        let storage = &node.settings().storage;
        let shortest = storage.keep_jobs.min(storage.keep_inputs).min(storage.keep_audit);
        let pressed =
            storage.files_quota.is_some() || node.disk.shortage().is_some() || node.disk.is_spool_short();
        let longest = if pressed { PRESSED_ROUND_EVERY } else { ROUND_EVERY_MAX };
        tokio::time::sleep(ROUND_EVERY_MIN).await;
        let _ = tokio::time::timeout((shortest / 10).min(longest), node.janitor.woken.notified()).await;
    }
}

/// Removes a finished job with its logs and outputs, as its owner has asked, or returns a job that needs it.
pub async fn remove_job(node: &Arc<Node>, job: JobRecord) -> io::Result<Option<JobId>> {
    let sweeper = Sweeper::new(node);
    let mut kept = blocking(move || sweeper.remove_jobs(&[job], &sweeper.bundles()?)).await?;
    node.janitor.wake();
    Ok(kept.pop_first().map(|(_, child)| child))
}

/// Works on a thread of its own, and waits for the engine from there.
struct Sweeper {
    node: Arc<Node>,
    runtime: Handle,
    now: Timestamp,
}

/// Each job's bundles, with their sizes.
type Bundles = BTreeMap<JobId, Vec<(PathBuf, u64)>>;

impl Sweeper {
    fn new(node: &Arc<Node>) -> Self {
        Self { node: node.clone(), runtime: Handle::current(), now: SystemTime::now().into() }
    }

    fn round(&self) -> io::Result<()> {
        self.node.janitor.visitors.begin_count();
        let mut bundles = self.bundles()?;
        // A transfer can end after its job has been abandoned and removed.
        let is_known = |job: &JobId| self.node.store.contains(&Table::Specs.key().job(*job)).unwrap_or(true);
        remove_files(bundles.extract_if(.., |job, _| !is_known(job)).flat_map(|(_, files)| files))?;
        let visitors_jobs = self.count_visitors(&bundles)?;
        let own = bundles.iter().filter(|(job, _)| !visitors_jobs.contains(job));
        let results: u64 = own.flat_map(|(_, files)| files).map(|(_, bytes)| bytes).sum();
        let quota = self.node.settings().storage.files_quota.unwrap_or(u64::MAX);
        let inputs = self.sweep_inputs(quota.saturating_sub(results))?;
        let excess = self.sweep_jobs(&bundles, &visitors_jobs, (inputs + results).saturating_sub(quota))?;
        self.node.janitor.over_quota.store(excess > 0, Ordering::Relaxed);
        self.sweep_audit()?;
        self.sweep_cache()?;
        self.sweep_strays()
    }

    /// Returns their jobs.
    fn count_visitors(&self, bundles: &Bundles) -> io::Result<BTreeSet<JobId>> {
        let (store, mut holdings, mut jobs) = (&self.node.store, Holdings::new(), BTreeSet::new());
        for (user, shelf) in self.shelves().into_iter().filter(|(user, _)| !self.node.is_home_of(user)) {
            holdings
                .insert(user, taken_by(files_below(&shelf, &HashSet::new()).iter().map(|file| file.bytes)));
        }
        for user in visitors::all(store)? {
            let held = holdings.entry(user.clone()).or_default();
            for job in store.range::<JobId>(Table::JobsByOwner.key().user(&user).and_below()) {
                let job = job?;
                *held += store.get(&Table::Specs.key().job(job))?.as_ref().map_or(0, taken_by_job);
                *held += taken_by(bundles.get(&job).into_iter().flatten().map(|(_, bytes)| *bytes));
                jobs.insert(job);
            }
        }
        self.node.janitor.visitors.end_count(holdings);
        Ok(jobs)
    }

    fn shelves(&self) -> Vec<(User, PathBuf)> {
        let entries = fs::read_dir(self.node.places.inputs()).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()))).collect()
    }

    fn bundles(&self) -> io::Result<Bundles> {
        let mut bundles = Bundles::new();
        for Stored { name: path, bytes, .. } in files_below(&self.node.places.results(), &HashSet::new()) {
            let attempt = path.file_stem().and_then(|name| name.to_str()?.parse::<AttemptId>().ok());
            attempt
                .into_iter()
                .for_each(|attempt| bundles.entry(attempt.job).or_default().push((path.clone(), bytes)));
        }
        Ok(bundles)
    }

    /// Returns how many bytes own users' unfinished jobs need. No job is removed for the rest, which goes in time.
    fn sweep_inputs(&self, quota: u64) -> io::Result<u64> {
        let (node, keep) = (&self.node, self.node.settings().storage.keep_inputs);
        // A visitor cannot remove inputs, so those that they no longer need must leave room for new ones.
        let quotas = (quota, node.settings().storage.quota_per_visitor / 4);
        let (quota, visitor_s) = if node.disk.shortage().is_some() { (0, 0) } else { quotas };
        let mut needed = Needed::default();
        let candidates = |needed: &mut Needed| {
            let unfinished = |core: &super::Core| {
                Vec::from_iter(core.site.origin().unfinished_jobs().map(|job| job.spec.clone()))
            };
            for spec in self.runtime.block_on(node.engine.read(unfinished)) {
                let spec = spec.peek()?;
                needed.add(&node.places.inputs_of(&spec.owner), spec.inputs)?;
            }
            let (mut own, mut in_use, mut doomed) = (Vec::new(), 0, Vec::new());
            for (user, shelf) in self.shelves() {
                let mut files = files_below(&shelf, &needed.paths);
                let bytes: u64 = files.iter().filter(|file| file.needed).map(|file| file.bytes).sum();
                files
                    .iter_mut()
                    .for_each(|file| file.needed |= self.now < file.last_used + UPLOAD_GRACE.min(keep));
                if node.is_home_of(&user) {
                    in_use += bytes;
                    own.extend(files);
                } else {
                    doomed.extend(evict(files, keep, visitor_s, self.now));
                }
            }
            doomed.extend(evict(own, keep, quota, self.now));
            io::Result::Ok((in_use, doomed))
        };
        let (in_use, doomed) = candidates(&mut needed)?;
        if doomed.is_empty() {
            return Ok(in_use);
        }
        // Looked at again with submissions held off, so that no acknowledged job loses an input.
        let Ok(_alone) =
            self.runtime.block_on(tokio::time::timeout(Duration::from_secs(1), node.janitor.files.write()))
        else {
            return Ok(in_use);
        };
        let (in_use, doomed) = candidates(&mut needed)?;
        remove_files(doomed.into_iter().map(|file| (file.name, file.bytes))).map(|()| in_use)
    }

    /// Goes from the oldest job on. Returns how much of `excess` could not be freed.
    fn sweep_jobs(&self, bundles: &Bundles, uncounted: &BTreeSet<JobId>, mut excess: u64) -> io::Result<u64> {
        let (store, keep) = (&self.node.store, self.node.settings().storage.keep_jobs);
        let awaited =
            self.runtime.block_on(self.node.engine.read(|core| core.site.origin().awaited_parents()));
        let (mut doomed, at_least) = (Vec::new(), self.node.settings().storage.min_keep_jobs);
        for id in store.range::<JobId>(Table::JobOrder.key().and_below()) {
            let Some(job) = store.get::<JobRecord>(&Table::FinishedJobs.key().job(id?))? else { continue };
            let files = bundles.get(&job.id).filter(|_| !uncounted.contains(&job.id));
            let bytes: u64 = files.into_iter().flatten().map(|(_, bytes)| bytes).sum();
            let age = if excess > 0 && bytes > 0 { keep.min(at_least) } else { keep };
            if !awaited.contains(&job.id) && job_may_go(&job, age, self.now) {
                excess = excess.saturating_sub(bytes);
                doomed.push(job);
            } else if excess == 0 && self.submitted(job.id)?.is_some_and(|(_, at)| self.now < at + keep) {
                break;
            }
            if doomed.len() == KEYS_AT_ONCE / 4 {
                self.remove_jobs(&std::mem::take(&mut doomed), bundles)?;
            }
        }
        self.remove_jobs(&doomed, bundles).map(|_| excess)
    }

    /// The key that lists a job under its owner, and when it was submitted.
    fn submitted(&self, job: JobId) -> io::Result<Option<(Key, Timestamp)>> {
        let Some(Submitted { spec, .. }) = self.node.store.get(&Table::Specs.key().job(job))? else {
            return Ok(None);
        };
        let spec = spec.peek()?;
        Ok(Some((Table::JobsByOwner.key().user(&spec.owner), spec.submitted)))
    }

    /// Each job's own record goes last, so that an interrupted removal is found and finished.
    /// Returns those that stay, each with a child that waits for it.
    fn remove_jobs(&self, jobs: &[JobRecord], bundles: &Bundles) -> io::Result<BTreeMap<JobId, JobId>> {
        let _no_new_children = self.runtime.block_on(self.node.janitor.jobs.write());
        let ids = Vec::from_iter(jobs.iter().map(|job| job.id));
        let kept: BTreeMap<JobId, JobId> = self.runtime.block_on(self.node.engine.read(move |core| {
            ids.into_iter().filter_map(|id| Some((id, core.site.origin().waiting_child_of(id)?))).collect()
        }));
        let mut keys = Vec::new();
        for job in jobs.iter().filter(|job| !kept.contains_key(&job.id)) {
            remove_files(bundles.get(&job.id).into_iter().flatten().cloned())?;
            for key in self.node.store.keys(&Table::Elements.key().job(job.id)) {
                keys.push(key?);
                if keys.len() >= KEYS_AT_ONCE {
                    self.discard(std::mem::take(&mut keys));
                }
            }
            keys.extend(self.submitted(job.id)?.map(|(by_owner, _)| by_owner.number(job.number)));
            keys.extend([Table::Specs, Table::FinishedJobs].map(|table| table.key().job(job.id)));
            keys.push(Table::JobOrder.key().number(job.number));
            tracing::info!(job = %job.id, "removed, with its logs");
        }
        self.discard(keys);
        Ok(kept)
    }

    fn discard(&self, keys: Vec<Key>) {
        self.runtime.block_on(self.node.engine.change(|core, _| core.discard(keys)));
    }

    fn sweep_audit(&self) -> io::Result<()> {
        let (node, keep) = (&self.node, self.node.settings().storage.keep_audit);
        let origins =
            node.engine.read(|core| Vec::from_iter(core.site.origin().peers().map(|peer| peer.member.id)));
        for origin in self.runtime.block_on(origins) {
            loop {
                let oldest = node.store.range::<AuditRecord>(Table::Audit.key().site(origin).and_below());
                let oldest: Vec<AuditRecord> = oldest.take(KEYS_AT_ONCE).collect::<io::Result<_>>()?;
                let expired = oldest.iter().take_while(|record| record.accepted + keep <= self.now);
                let expired = Vec::from_iter(expired.map(|record| record.sequence));
                if expired.is_empty() {
                    break;
                }
                self.runtime.block_on(
                    node.engine.change(move |core, _| core.site.drop_audit_records(origin, &expired)),
                );
            }
        }
        Ok(())
    }

    /// An attempt that comes meanwhile and loses an input is handed back unstarted, and comes again.
    fn sweep_cache(&self) -> io::Result<()> {
        let (node, storage) = (&self.node, &self.node.settings().storage);
        let hosted = node.engine.read(|core| {
            Vec::from_iter(
                core.site.host().attempts().map(|hosted| (hosted.assignment.clone(), hosted.owner.clone())),
            )
        });
        let mut needed = Needed::default();
        for (assignment, owner) in self.runtime.block_on(hosted) {
            needed.add(&node.places.cache_of(assignment.origin, &owner), assignment.spec.peek()?.inputs)?;
        }
        let quota = match storage.cache_quota {
            _ if node.disk.is_spool_short() => 0,
            Some(quota) => quota,
            None => Some(Space::at(&node.places.spool, None)?.size / 4)
                .filter(|quota| *quota > 0)
                .unwrap_or(u64::MAX),
        };
        let doomed =
            evict(files_below(&node.places.cache(), &needed.paths), storage.keep_inputs, quota, self.now);
        remove_files(doomed.into_iter().map(|file| (file.name, file.bytes)))
    }

    /// Directories that the store does not know, as after a restore. They may hold results, so they
    /// are kept as long as jobs are.
    fn sweep_strays(&self) -> io::Result<()> {
        let (node, keep) = (&self.node, self.node.settings().storage.keep_jobs);
        let mut strays = BTreeSet::new();
        for entry in fs::read_dir(node.places.attempts())? {
            let entry = entry?;
            let old = entry
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|at| Timestamp::from(at) + keep <= self.now);
            strays.extend(
                entry.file_name().to_str().filter(|_| old).and_then(|name| name.parse::<AttemptId>().ok()),
            );
        }
        let unknown = node.engine.read(move |core| {
            core.site.host().attempts().for_each(|hosted| _ = strays.remove(&hosted.assignment.attempt));
            strays
        });
        for attempt in self
            .runtime
            .block_on(unknown)
            .into_iter()
            .filter(|attempt| node.places.attempt(*attempt).0.exists())
        {
            tracing::warn!(%attempt, "removing its directory, which no origin has asked for");
            node.places.attempt(attempt).remove()?;
        }
        Ok(())
    }
}

/// The files of some lists of inputs. Many jobs share a list, and each is read once.
#[derive(Default)]
struct Needed {
    lists: HashSet<PathBuf>,
    paths: HashSet<PathBuf>,
}

impl Needed {
    fn add(&mut self, shelf: &Shelf, manifest: Option<Blob>) -> io::Result<()> {
        let Some(manifest) = manifest else { return Ok(()) };
        self.paths.insert(shelf.path(manifest));
        if shelf.has(manifest) && self.lists.insert(shelf.path(manifest)) {
            self.paths.extend(shelf.manifest(manifest)?.blobs().map(|blob| shelf.path(blob)));
        }
        Ok(())
    }
}

/// A fragment counts as the file that it will become.
fn files_below(root: &Path, needed: &HashSet<PathBuf>) -> Vec<Stored<PathBuf>> {
    let stored = |entry: walkdir::DirEntry| {
        let file = entry.path().symlink_metadata().ok().filter(fs::Metadata::is_file)?;
        let needed = needed.contains(&entry.path().with_extension(""));
        Some(Stored {
            name: entry.into_path(),
            bytes: file.len(),
            last_used: file.modified().ok()?.into(),
            needed,
        })
    };
    WalkDir::new(root).into_iter().flatten().filter_map(stored).collect()
}

fn remove_files(mut files: impl Iterator<Item = (PathBuf, u64)>) -> io::Result<()> {
    files.try_for_each(|(path, _)| match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    })
}
