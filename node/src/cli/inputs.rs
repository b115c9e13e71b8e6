//! Reads a job's inputs with the user's own rights, and uploads what the node lacks.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, bail, ensure};
use gridmoot_config::job::JobFile;
use gridmoot_protocol::{
    files::{Audiences, FILES_MAX, INDEX_MARK, RelativePath, name_for_element},
    ids::Digest,
    index_set::IndexSet,
    workflow::AWAITED_MAX,
};
use reqwest::{Body, Method};
use tokio::sync::mpsc;

use super::{client::Client, terminal};
use crate::{
    api::types::{Content, Input},
    files::durable,
    site_dir::xdg_home,
};

const CHUNK_BYTES: usize = 512 << 10;
/// Smaller files are hashed faster than their hash is looked up.
const REMEMBER_FROM_BYTES: u64 = 1 << 20;
/// A file changed this recently could change again without its times showing it.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Inputs {
    pub entries: BTreeMap<String, Input>,
    /// The entries that only some elements get, with their indices.
    pub indexed: BTreeMap<String, String>,
    /// A file that holds each of the contents.
    sources: BTreeMap<Content, PathBuf>,
}

/// The inputs, found but not yet read.
#[derive(Default)]
pub struct Listing {
    found: BTreeMap<RelativePath, (PathBuf, Metadata)>,
    audiences: Audiences,
    /// The named inputs that do not exist yet, and are to come from the job's parents.
    pub awaited: BTreeSet<RelativePath>,
    /// Those that do exist, and that a parent may make anew.
    renewable: BTreeSet<RelativePath>,
    /// Where the named inputs really lie.
    pub real_paths: Vec<PathBuf>,
}

impl Listing {
    pub fn gather(directory: &Path, job: &JobFile) -> anyhow::Result<Self> {
        let mut listing = Self::default();
        let indices = job.array.clone().unwrap_or_else(|| IndexSet::from_iter([0]));
        let has_parents = !job.after.is_empty() || !job.inputs_from.is_empty();
        for name in &job.inputs {
            let place: Option<RelativePath> =
                below(directory, name).filter(|_| has_parents).and_then(|place| place.to_str()?.parse().ok());
            let elements: Vec<Option<u32>> = if name.contains(INDEX_MARK) {
                ensure!(
                    indices.len() <= FILES_MAX as u64,
                    "{name} stands for {} inputs, and a job has at most {FILES_MAX}: split the array",
                    indices.len()
                );
                indices.iter().map(Some).collect()
            } else {
                vec![None]
            };
            for element in elements {
                let own = element.map_or_else(|| name.clone(), |index| name_for_element(name, index));
                let whose =
                    || element.map(|index| format!(" (element {index}'s {name})")).unwrap_or_default();
                match directory.join(&own).metadata() {
                    Ok(metadata) => listing.add_named(directory, &own, metadata, element)?,
                    Err(error) if error.kind() != ErrorKind::NotFound => {
                        bail!("cannot read the input {own}: {error}")
                    }
                    Err(_) => {
                        // No parent would make a file of that name, and the job would wait only to fail.
                        ensure!(
                            !has_parents || !name.contains('*'),
                            "the input {name} is a pattern: name its directory, or use --input-from"
                        );
                        listing.awaited.insert(place.clone().with_context(|| {
                            format!(
                                "the input {own}{} does not exist in {}: check its name, or run from its directory",
                                whose(),
                                directory.display()
                            )
                        })?);
                    }
                }
            }
            if !job.after.is_empty() && below(directory, name).is_some() {
                listing.note_renewable(name, place);
            }
        }
        listing.check_links()?;
        Ok(listing)
    }

    fn note_renewable(&mut self, name: &str, place: Option<RelativePath>) {
        match place.filter(|_| self.awaited.len() + self.renewable.len() < AWAITED_MAX) {
            Some(place) if self.awaited.contains(&place) => {}
            Some(place) => drop(self.renewable.insert(place)),
            None => terminal::warn(format_args!(
                "the input {name} is sent as it is now, whatever the parents write there: --input-from takes their outputs"
            )),
        }
    }

    /// The names to look for among the parents' outputs.
    pub fn asked_of_parents(&self) -> impl Iterator<Item = &RelativePath> {
        self.awaited.iter().chain(&self.renewable).take(self.awaited.len().max(AWAITED_MAX))
    }

    /// A link that is named is followed. One met inside a directory stays a link, so that nothing
    /// leaves that its owner did not name. `element` is the one that gets it, if not all do.
    fn add_named(
        &mut self,
        directory: &Path,
        name: &str,
        metadata: Metadata,
        element: Option<u32>,
    ) -> anyhow::Result<()> {
        let (path, place) = (directory.join(name), place_in_job(directory, name)?);
        self.real_paths.extend(path.canonicalize());
        if metadata.is_dir() {
            self.add_tree(&path, &place, element)?;
        }
        if !place.as_os_str().is_empty() {
            self.add(&place, path, metadata, element)?;
        }
        Ok(())
    }

    fn add_tree(&mut self, root: &Path, place: &Path, element: Option<u32>) -> anyhow::Result<()> {
        for entry in walkdir::WalkDir::new(root).min_depth(1) {
            let entry = entry.context("cannot read an input")?;
            self.add(
                &place.join(entry.path().strip_prefix(root)?),
                entry.path().to_owned(),
                entry.path().symlink_metadata()?,
                element,
            )?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        place: &Path,
        path: PathBuf,
        metadata: Metadata,
        element: Option<u32>,
    ) -> anyhow::Result<()> {
        let name: RelativePath = place
            .to_str()
            .with_context(|| format!("the name of the input {} is not UTF-8: rename it", path.display()))?
            .parse()?;
        ensure!(
            metadata.is_dir() || metadata.is_file() || metadata.is_symlink(),
            "the input {name} is not a file or a directory"
        );
        ensure!(
            self.found.len() < FILES_MAX,
            "a job has at most {FILES_MAX} inputs: pack them into an archive"
        );
        match element {
            None => drop(self.audiences.remove(&name)),
            Some(_) if self.found.contains_key(&name) && !self.audiences.contains_key(&name) => {}
            Some(index) => self.audiences.entry(name.clone()).or_default().add(&IndexSet::from_iter([index])),
        }
        if let Some((other, known)) = self.found.get(&name) {
            if metadata.is_symlink() {
                return Ok(());
            }
            ensure!(
                known.is_symlink() || (known.dev(), known.ino()) == (metadata.dev(), metadata.ino()),
                "the inputs {} and {} would both be {name} in the job's directory",
                other.display(),
                path.display()
            );
        }
        self.found.insert(name, (path, metadata));
        Ok(())
    }

    /// A link that leads out of the inputs would dangle at the host, or find something else there.
    fn check_links(&self) -> anyhow::Result<()> {
        for (name, (path, _)) in self.found.iter().filter(|(_, (_, metadata))| metadata.is_symlink()) {
            let target = fs::read_link(path)?;
            let system = ["/usr", "/bin", "/lib", "/lib64"].iter().any(|system| target.starts_with(system));
            let reached = within(&Path::new(name.as_str()).with_file_name("").join(&target));
            let travels = reached.is_some_and(|place| {
                let listed =
                    |place: &Path| place.to_str().and_then(|text| self.found.get(&text.parse().ok()?));
                place.as_os_str().is_empty()
                    || listed(&place).is_some()
                    || place.ancestors().filter_map(listed).any(|(_, metadata)| metadata.is_symlink())
            });
            if !system && !travels && path.exists() {
                bail!(
                    "the input {name} is a link to {}, which is not among the inputs. To send what it points to, add --input {}",
                    target.display(),
                    path.display()
                );
            }
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.found.len()
    }

    pub fn bytes(&self) -> u64 {
        self.found
            .values()
            .filter(|(_, metadata)| metadata.is_file())
            .map(|(_, metadata)| metadata.len())
            .sum()
    }

    pub fn hash(self) -> anyhow::Result<Inputs> {
        let bar = terminal::byte_bar("hashing", self.bytes());
        let indexed = self.audiences.iter().map(|(name, indices)| (name.to_string(), indices.to_string()));
        let mut inputs = Inputs { indexed: indexed.collect(), ..Inputs::default() };
        for (name, (path, metadata)) in self.found {
            let input = if metadata.is_dir() {
                Input::Directory
            } else if metadata.is_symlink() {
                Input::Link { target: fs::read_link(&path)?.to_string_lossy().into_owned() }
            } else {
                let digest = digest(&path, &metadata, &bar)
                    .with_context(|| format!("cannot read the input {name}"))?
                    .to_string();
                inputs.sources.insert(Content { digest: digest.clone(), size: metadata.len() }, path);
                let modified = metadata.modified()?.try_into().ok();
                Input::File {
                    digest,
                    size: metadata.len(),
                    executable: metadata.mode() & 0o111 != 0,
                    modified,
                }
            };
            inputs.entries.insert(name.to_string(), input);
        }
        Ok(inputs)
    }
}

/// An input below the submit directory keeps its path. Any other arrives under its own name.
pub fn place_in_job(directory: &Path, name: &str) -> anyhow::Result<PathBuf> {
    match below(directory, name) {
        Some(place) => Ok(place),
        None => Path::new(name)
            .file_name()
            .map(PathBuf::from)
            .with_context(|| format!("the input {name} has no name of its own: give its full path")),
    }
}

fn below(directory: &Path, name: &str) -> Option<PathBuf> {
    within(Path::new(name).strip_prefix(directory).unwrap_or(Path::new(name)))
}

/// A relative path without its `.` and `..`, unless it climbs out.
fn within(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    Some(plain)
}

/// Hashes a large file once, and remembers the hash for as long as the file is unchanged.
fn digest(path: &Path, file: &Metadata, bar: &indicatif::ProgressBar) -> io::Result<Digest> {
    let memo = xdg_home("XDG_CACHE_HOME", ".cache").filter(|_| file.len() >= REMEMBER_FROM_BYTES);
    let memo = memo.map(|cache| cache.join("hashes").join(format!("{}-{}", file.dev(), file.ino())));
    let stamp = format!(
        "{} {}.{} {}.{} ",
        file.len(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec()
    );
    let remembered =
        memo.as_ref().and_then(|memo| fs::read_to_string(memo).ok()?.strip_prefix(&stamp)?.parse().ok());
    let mut contents = File::open(path)?;
    if let Some(digest) = remembered {
        bar.inc(file.len());
        return Ok(digest);
    }
    let settled = SystemTime::UNIX_EPOCH + Duration::from_secs(file.ctime().max(0) as u64) + SETTLED_AFTER
        < SystemTime::now();
    let mut hasher = blake3::Hasher::new();
    if hasher.update_reader(bar.wrap_read(&mut contents))?.count() != file.len() {
        return Err(io::Error::other("it changed while it was being read"));
    }
    let digest = hasher.finalize().into();
    if let Some((memo, folder)) =
        memo.as_ref().filter(|_| settled).and_then(|memo| Some((memo, memo.parent()?)))
    {
        // A cache that cannot be written costs only time.
        let _ =
            durable::create_private_dir(folder).and_then(|()| fs::write(memo, format!("{stamp}{digest}")));
    }
    Ok(digest)
}

impl Inputs {
    pub async fn upload(&self, client: &Client) -> anyhow::Result<()> {
        if self.sources.is_empty() {
            return Ok(());
        }
        let missing: Vec<Content> =
            client.post("files/missing", &self.sources.keys().collect::<Vec<_>>()).await?;
        let files: Vec<(PathBuf, u64)> = missing
            .iter()
            .filter_map(|content| Some((self.sources.get(content)?.clone(), content.size)))
            .collect();
        if files.is_empty() {
            return Ok(());
        }
        let mut list = serde_json::to_vec(&missing)?;
        list.push(b'\n');
        let (chunks, mut receiver) = mpsc::channel(4);
        let reading = crate::blocking(move || read_all(list, &files, &chunks));
        let body = Body::wrap_stream(futures::stream::poll_fn(move |cx| {
            receiver.poll_recv(cx).map(|chunk| chunk.map(io::Result::Ok))
        }));
        let (read, sent) =
            tokio::join!(reading, client.send(client.request(Method::POST, "files").body(body)));
        read.and(sent.map(drop))
    }
}

/// Small files share a chunk. Stops quietly if the node hangs up, since its answer says why.
fn read_all(
    mut chunk: Vec<u8>,
    files: &[(PathBuf, u64)],
    chunks: &mpsc::Sender<Vec<u8>>,
) -> anyhow::Result<()> {
    let bar = terminal::byte_bar("uploading", files.iter().map(|(_, size)| size).sum());
    for (path, size) in files {
        let context = || format!("cannot read the input {}", path.display());
        let mut file = File::open(path).with_context(context)?.take(*size);
        while file.limit() > 0 {
            let read =
                file.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk).with_context(context)?;
            ensure!(read > 0, "the input {} shrank while it was being read", path.display());
            bar.inc(read as u64);
            if chunk.len() >= CHUNK_BYTES
                && chunks
                    .blocking_send(std::mem::replace(&mut chunk, Vec::with_capacity(CHUNK_BYTES)))
                    .is_err()
            {
                return Ok(());
            }
        }
    }
    let _ = chunks.blocking_send(chunk);
    Ok(())
}
