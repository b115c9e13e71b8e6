//! The job's directory: inputs in, outputs out, and as good as new for the next element.
//!
//! Everything here runs while none of the job's processes are alive, and follows no link.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use anyhow::Context;
use bytesize::ByteSize;
use gridmoot_protocol::{
    files::{Entry, FILES_MAX, Manifest, OutputFilter, RelativePath, Source},
    index_set::IndexSet,
    spec::Spec,
};

use crate::{
    Plan,
    stamp::{self, Stamp},
};

pub(crate) struct Workspace<'a> {
    root: PathBuf,
    plan: &'a Plan,
    named_outputs: Vec<RelativePath>,
    /// The inputs of all the attempt's elements, and of the present one.
    all_inputs: Manifest,
    manifest: Manifest,
    filter: OutputFilter,
    /// Each input as it was laid out, which spares hashing the untouched ones again.
    stamps: BTreeMap<RelativePath, Stamp>,
    /// Whether any change to an input shows in its stamp, so that an untouched one may stay.
    stamps_tell: bool,
}

pub(crate) struct Output {
    pub name: RelativePath,
    pub path: PathBuf,
    pub metadata: Metadata,
}

#[derive(Default)]
pub(crate) struct Outputs {
    pub found: Vec<Output>,
    /// Why these are not all that the owner should get.
    pub problem: Option<String>,
    /// Whether the problem is just that the job did not make a named output.
    pub only_missing: bool,
    pub remark: Option<String>,
}

impl<'a> Workspace<'a> {
    pub fn new(root: PathBuf, plan: &'a Plan, spec: &Spec) -> anyhow::Result<Self> {
        let assignment = &plan.assignment;
        Ok(Self {
            // A change made on another machine may not show here at once.
            stamps_tell: assignment.indices.len() > 1
                && assignment.machines <= 1
                && stamp::shows_writes(&root),
            root,
            plan,
            named_outputs: spec.outputs.clone(),
            all_inputs: plan.manifest(spec)?.for_elements(&assignment.indices),
            manifest: Manifest::default(),
            filter: OutputFilter::new(&[], 0),
            stamps: BTreeMap::new(),
        })
    }

    /// Removes all but the inputs that every element shares and the last one left untouched.
    pub fn clear(&mut self) -> io::Result<()> {
        let mut laid_out = std::mem::take(&mut self.stamps);
        laid_out.retain(|name, _| self.stamps_tell && !self.manifest.audiences().contains_key(name));
        open_up(&self.root, &self.root.symlink_metadata()?)?;
        let mut directories = vec![self.root.clone()];
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(directory)? {
                let path = entry?.path();
                let relative = path.strip_prefix(&self.root).expect("the walk starts there");
                let known = relative.to_str().and_then(|name| laid_out.remove_entry(&name.parse().ok()?));
                match known.filter(|(_, stamp)| Stamp::of(&path).is_ok_and(|now| now == *stamp)) {
                    Some((name, stamp)) => {
                        directories.extend(matches!(stamp, Stamp::Directory { .. }).then_some(path));
                        self.stamps.insert(name, stamp);
                    }
                    None => remove_tree(&path)?,
                }
            }
        }
        Ok(())
    }

    /// Copies the element's inputs that are not in place, so that no job can write to the cache.
    pub fn lay_out(&mut self, index: u32, owner: Option<u32>) -> anyhow::Result<()> {
        self.manifest = self.all_inputs.for_elements(&IndexSet::from_iter([index]));
        self.filter = OutputFilter::new(&self.named_outputs, index);
        let mut copied_shared = false;
        for (name, entry) in self.manifest.entries() {
            if self.stamps.contains_key(name) {
                continue;
            }
            copied_shared |= !self.manifest.audiences().contains_key(name);
            let path = self.root.join(name);
            let made = match entry {
                Entry::Directory => fs::create_dir(&path),
                Entry::Link { target } => symlink(target, &path),
                Entry::File { source: Source::Content(blob), executable, modified } => (|| {
                    let mut file = File::create_new(&path)?;
                    if io::copy(&mut File::open(self.plan.cached(*blob))?, &mut file)? != blob.size {
                        return Err(io::Error::other("the cached copy has the wrong size"));
                    }
                    file.set_permissions(Permissions::from_mode(if *executable { 0o755 } else { 0o644 }))?;
                    file.set_modified((*modified).into())
                })(),
            };
            let owned = made.and_then(|()| owner.map_or(Ok(()), |id| lchown(&path, Some(id), Some(id))));
            let stamp = owned.and_then(|()| Stamp::of(&path));
            self.stamps
                .insert(name.clone(), stamp.with_context(|| format!("cannot lay out the input {name}"))?);
        }
        if copied_shared && self.stamps_tell {
            self.stamps_tell = stamp::await_next_tick(&self.root).unwrap_or(false);
        }
        Ok(())
    }

    /// The named outputs, or else whatever was created or changed, dot-paths excepted.
    pub fn outputs(&self) -> Outputs {
        let mut outputs = Outputs::default();
        let mut matched = BTreeSet::new();
        if let Err(error) = self.gather(&mut outputs, &mut matched) {
            outputs.problem = Some(format!("its outputs are incomplete: {error}"));
        }
        let missing = self.filter.named().find(|name| !matched.contains(name));
        if let (None, Some(name)) = (&outputs.problem, missing) {
            outputs.problem = Some(format!("it did not create the output {name}"));
            outputs.only_missing = true;
        }
        outputs.found.sort_by(|a, b| a.name.cmp(&b.name));
        outputs
    }

    fn gather<'s>(
        &'s self,
        outputs: &mut Outputs,
        matched: &mut BTreeSet<&'s RelativePath>,
    ) -> io::Result<()> {
        let (by_name, mut left_behind) = (self.filter.named().len() > 0, (0, None));
        let mut bytes_left = self.plan.limits.output_bytes;
        // Each directory, with whether it lies within a named output.
        let mut directories = vec![(self.root.clone(), false)];
        while let Some((directory, within_named)) = directories.pop() {
            open_up(&directory, &directory.symlink_metadata()?)?;
            for entry in fs::read_dir(&directory)? {
                let entry = entry?;
                if !by_name && entry.file_name().as_encoded_bytes().starts_with(b".") {
                    continue;
                }
                let (path, metadata) = (entry.path(), entry.metadata()?);
                let relative = path.strip_prefix(&self.root).expect("the walk starts there");
                let name: RelativePath = relative.to_string_lossy().parse().map_err(io::Error::other)?;
                let names: Vec<&RelativePath> = self.filter.names_matching(&name).collect();
                let named = within_named || !names.is_empty();
                if metadata.is_dir() {
                    directories.push((path.clone(), named));
                }
                if !named && (by_name || self.is_unchanged_input(&name, &path, &metadata)?) {
                    continue;
                }
                if !metadata.is_dir() && !metadata.is_file() {
                    left_behind.0 += 1;
                    outputs.remark = Some(match (left_behind.1.get_or_insert(name), left_behind.0) {
                        (first, 1) => {
                            format!("{first} is a link or a special file, and was not brought home")
                        }
                        (first, all) => {
                            format!("{all} links or special files were not brought home, such as {first}")
                        }
                    });
                    continue;
                }
                if relative.to_str().is_none() {
                    outputs
                        .remark
                        .get_or_insert(format!("a file whose name is not UTF-8 came home as {name}"));
                }
                matched.extend(names);
                open_up(&path, &metadata)?;
                match bytes_left.checked_sub(if metadata.is_file() { metadata.len() } else { 0 }) {
                    Some(left) => bytes_left = left,
                    None => {
                        let limit = ByteSize(self.plan.limits.output_bytes);
                        outputs.problem = Some(format!(
                            "its output {name} is past the {limit} that the host lets an element send home"
                        ));
                        continue;
                    }
                }
                if outputs.found.len() == FILES_MAX {
                    return Err(io::Error::other(format!(
                        "there are more than {FILES_MAX}; pack them into an archive"
                    )));
                }
                outputs.found.push(Output { name, path, metadata });
            }
        }
        Ok(())
    }

    fn is_unchanged_input(&self, name: &RelativePath, path: &Path, metadata: &Metadata) -> io::Result<bool> {
        Ok(match self.manifest.entries().get(name) {
            None => false,
            Some(Entry::Directory) => metadata.is_dir(),
            Some(Entry::Link { .. }) => metadata.is_symlink(),
            Some(Entry::File { source: Source::Content(blob), .. }) => {
                self.stamps.get(name) == Some(&Stamp::of_file(metadata))
                    || (metadata.is_file() && metadata.len() == blob.size && {
                        open_up(path, metadata)?;
                        blob.digest
                            == blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().into()
                    })
            }
        })
    }
}

/// Gives the owner back the rights that a job took away with `chmod`.
fn open_up(path: &Path, metadata: &Metadata) -> io::Result<()> {
    let needed = if metadata.is_dir() { 0o700 } else { 0o400 };
    if metadata.mode() & needed == needed {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(metadata.mode() & 0o777 | needed))
}

/// Removes what is in a directory, which may itself be a mount point.
pub(crate) fn empty(directory: &Path) -> io::Result<()> {
    open_up(directory, &directory.symlink_metadata()?)?;
    fs::read_dir(directory)?.try_for_each(|entry| remove_tree(&entry?.path()))
}

/// Removes a file or a tree, however a job has left its permissions or however deep it is.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    match root.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(metadata) if metadata.is_dir() => open_up(root, &metadata)?,
        _ => return fs::remove_file(root),
    }
    // Subdirectories are lifted to the top, so no path grows long and no stack grows deep.
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(&directory)?.collect::<io::Result<Vec<_>>>()? {
            let mut path = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
                continue;
            }
            let metadata = entry.metadata()?;
            open_up(&path, &metadata)?;
            if directory != root {
                let lifted = root.join(format!(".removing-{}-{}", std::process::id(), metadata.ino()));
                fs::rename(std::mem::replace(&mut path, lifted), &path)?;
            }
            pending.push(path);
        }
        if directory != root {
            fs::remove_dir(directory)?;
        }
    }
    fs::remove_dir(root)
}
