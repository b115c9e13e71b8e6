//! Writes outputs into the submit directory. The node and the client both do it with this code.
//!
//! No link is followed, so nothing lands outside the directory. Only a successful element replaces a
//! file, and none that is read-only or changed after the job was submitted. Landing the same output
//! twice changes nothing.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, bail};
use gridmoot_protocol::{
    files::{OutputFilter, RelativePath},
    ids::JobId,
};
use rustix::{
    fs::{
        AtFlags, Mode, OFlags, RenameFlags, fchmod, linkat, mkdirat, openat, renameat, renameat_with,
        unlinkat,
    },
    io::Errno,
};

use super::durable::Syncer;

/// How many names an output tries before it gives up.
const NAMES_MAX: u32 = 100;

pub struct Lander {
    root: File,
    job: JobId,
    submitted: SystemTime,
    outputs: Vec<RelativePath>,
    umask: u32,
    /// The name that a file has while it is being written.
    draft: String,
    /// The last directory used, by its name in the archive and as it landed.
    current: Option<(String, String, OwnedFd)>,
    syncer: Syncer,
    pub remarks: Vec<String>,
    pub files: u64,
}

impl Lander {
    /// `writer` keeps this writer's drafts apart from those of others landing the same job.
    pub fn open(
        directory: &Path,
        job: JobId,
        submitted: SystemTime,
        outputs: &[RelativePath],
        umask: u32,
        writer: &str,
    ) -> anyhow::Result<Self> {
        let root =
            File::open(directory).with_context(|| format!("{} cannot be opened", directory.display()))?;
        let draft = format!(".gridmoot-{job}.{writer}");
        Ok(Self {
            root,
            job,
            submitted,
            outputs: outputs.to_vec(),
            umask,
            draft,
            current: None,
            syncer: Syncer::default(),
            remarks: Vec::new(),
            files: 0,
        })
    }

    /// Lands the tar archive of one element.
    pub fn land(&mut self, index: u32, succeeded: bool, archive: impl Read) -> anyhow::Result<()> {
        let filter = OutputFilter::new(&self.outputs, index);
        for entry in tar::Archive::new(archive).entries()? {
            let mut entry = entry?;
            let name: RelativePath = String::from_utf8_lossy(&entry.path_bytes()).parse()?;
            if !filter.allows(&name) {
                self.remarks.push(format!(
                    "the host sent {name}, which is not among the job's outputs; it was not written"
                ));
                continue;
            }
            let landed = match entry.header().entry_type() {
                tar::EntryType::Directory => self.enter(name.as_str()),
                tar::EntryType::Regular => {
                    let (size, executable) = (entry.size(), entry.header().mode()? & 0o100 != 0);
                    self.land_file(&name, (index, succeeded), size, executable, &mut entry)
                }
                other => bail!("the host sent {name} as {other:?}, which is neither a file nor a directory"),
            };
            landed.with_context(|| format!("{name} cannot be written"))?;
        }
        Ok(())
    }

    /// Makes all that has landed safe from a power cut.
    pub fn finish(&mut self) -> io::Result<()> {
        self.leave()?;
        std::mem::take(&mut self.syncer).finish(&self.root)
    }

    fn land_file(
        &mut self,
        name: &RelativePath,
        (index, succeeded): (u32, bool),
        size: u64,
        executable: bool,
        contents: impl Read,
    ) -> io::Result<()> {
        let (parent, base) = name.as_str().rsplit_once('/').unwrap_or(("", name.as_str()));
        self.enter(parent)?;
        let (_, landed_parent, directory) = self.current.as_ref().expect("just entered");
        let _ = unlinkat(directory, &self.draft, AtFlags::empty());
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let draft = File::from(openat(directory, &self.draft, flags, Mode::RUSR | Mode::WUSR)?);
        let placed = fill(&draft, contents, size, if executable { 0o777 } else { 0o666 } & !self.umask)
            .and_then(|()| self.syncer.add(&draft))
            .and_then(|()| {
                for tries in 0..NAMES_MAX {
                    let candidate = beside(base, tries, &format!("{}.{index}", self.job));
                    if place(
                        directory,
                        &self.draft,
                        &draft,
                        &candidate,
                        (tries == 0 && succeeded).then_some(self.submitted),
                    )? {
                        return Ok(candidate);
                    }
                }
                Err(io::Error::other("every name beside it is taken"))
            });
        let _ = unlinkat(directory, &self.draft, AtFlags::empty());
        let placed = placed?;
        if placed != base {
            let why = if succeeded { "was in use" } else { "is kept because the job did not succeed" };
            self.remarks.push(format!("{name} {why}, so element {index}'s is in {landed_parent}{placed}"));
        }
        self.files += 1;
        Ok(())
    }

    /// Makes `path` the current directory, creating what is missing.
    fn enter(&mut self, path: &str) -> io::Result<()> {
        if self.current.as_ref().is_some_and(|(current, ..)| current == path) {
            return Ok(());
        }
        self.leave()?;
        let mut directory = OwnedFd::from(self.root.try_clone()?);
        let mut landed = String::new();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let used;
            (used, directory) = self.subdirectory(&directory, name)?;
            let remark = format!("{landed}{name} is a link or a file, so its outputs are in {landed}{used}");
            if used != name && !self.remarks.contains(&remark) {
                self.remarks.push(remark);
            }
            landed = format!("{landed}{used}/");
        }
        self.current = Some((path.to_owned(), landed, directory));
        Ok(())
    }

    fn leave(&mut self) -> io::Result<()> {
        self.current.take().map_or(Ok(()), |(.., directory)| self.syncer.add(directory))
    }

    fn subdirectory(&mut self, parent: &OwnedFd, name: &str) -> io::Result<(String, OwnedFd)> {
        for tries in 0..NAMES_MAX {
            let candidate = beside(name, tries, &self.job.to_string());
            let mode = Mode::from_raw_mode(0o777 & !self.umask | 0o700);
            match mkdirat(parent, &candidate, mode) {
                Ok(()) => self.syncer.add(parent)?,
                Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            match openat(
                parent,
                &candidate,
                OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
            ) {
                Ok(directory) => return Ok((candidate, directory)),
                Err(Errno::NOTDIR | Errno::LOOP) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(io::Error::other("every name beside its directory is taken"))
    }
}

fn fill(draft: &File, mut contents: impl Read, size: u64, mode: u32) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(size.clamp(1, 512 << 10) as usize, draft);
    if io::copy(&mut contents, &mut writer)? != size {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "its contents were cut short"));
    }
    writer.flush()?;
    fchmod(draft, Mode::from_raw_mode(mode))?;
    // The file system's own clock can lag by a tick, and would make this look older than the job.
    draft.set_modified(SystemTime::now())
}

/// The name itself, then the name with a mark, then with a number as well.
fn beside(name: &str, tries: u32, mark: &str) -> String {
    let stem = &name[..name.floor_char_boundary(220)];
    match tries {
        0 => name.to_owned(),
        1 => format!("{stem}.{mark}"),
        _ => format!("{stem}.{mark}.{tries}"),
    }
}

/// Gives the draft a name, and says whether that name now holds its contents. A file that has not
/// changed since `replace_older_than` is replaced.
fn place(
    directory: &OwnedFd,
    draft_name: &str,
    draft: &File,
    name: &str,
    replace_older_than: Option<SystemTime>,
) -> io::Result<bool> {
    let moved = match renameat_with(directory, draft_name, directory, name, RenameFlags::NOREPLACE) {
        // NFS and Lustre have no such rename, and a link is as exclusive.
        Err(Errno::INVAL) => linkat(directory, draft_name, directory, name, AtFlags::empty()),
        moved => moved,
    };
    if moved != Err(Errno::EXIST) {
        return Ok(moved.map(|()| true)?);
    }
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let Ok(existing) = openat(directory, name, flags, Mode::empty()).map(File::from) else {
        return Ok(false);
    };
    let metadata = existing.metadata()?;
    if !metadata.is_file() {
        return Ok(false);
    }
    let changed =
        SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    let last_touched = changed.max(metadata.modified()?);
    let same = metadata.len() == draft.metadata()?.len() && digest(&existing)? == digest(draft)?;
    // Even identical contents are replaced, so that the next element sees that the name is taken.
    let replace =
        metadata.mode() & 0o222 != 0 && replace_older_than.is_some_and(|submitted| last_touched < submitted);
    if replace {
        fchmod(draft, Mode::from_raw_mode(metadata.mode() & 0o777 | draft.metadata()?.mode() & 0o100))?;
        renameat(directory, draft_name, directory, name)?;
    }
    Ok(replace || same)
}

fn digest(mut file: &File) -> io::Result<blake3::Hash> {
    io::Seek::rewind(&mut file)?;
    Ok(blake3::Hasher::new().update_reader(file)?.finalize())
}
