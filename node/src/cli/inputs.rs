//! Reads a job's inputs with the user's own rights, and uploads what the node lacks.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, bail, ensure};
use gridmoot_protocol::{
    files::{FILES_MAX, RelativePath},
    ids::Digest,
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
    /// A file that holds each of the contents.
    sources: BTreeMap<Content, PathBuf>,
}

/// The inputs, found but not yet read.
#[derive(Default)]
pub struct Listing(BTreeMap<RelativePath, (PathBuf, Metadata)>);

impl Listing {
    /// A link that is named is followed. One met inside a directory stays a link, so that nothing
    /// leaves that its owner did not name.
    pub fn gather(directory: &Path, named: &[String]) -> anyhow::Result<Self> {
        let mut listing = Self::default();
        for name in named {
            let path = directory.join(name);
            let metadata = path.metadata().map_err(|error| match error.kind() {
                ErrorKind::NotFound => anyhow::anyhow!(
                    "the input {name} does not exist in {}: check its name, or run from its directory",
                    directory.display()
                ),
                _ => anyhow::anyhow!("cannot read the input {name}: {error}"),
            })?;
            let place = place_in_job(directory, name)?;
            if metadata.is_dir() {
                listing.add_tree(&path, &place)?;
            }
            if !place.as_os_str().is_empty() {
                listing.add(&place, path, metadata)?;
            }
        }
        listing.check_links()?;
        Ok(listing)
    }

    fn add_tree(&mut self, root: &Path, place: &Path) -> anyhow::Result<()> {
        for entry in walkdir::WalkDir::new(root).min_depth(1) {
            let entry = entry.context("cannot read an input")?;
            self.add(
                &place.join(entry.path().strip_prefix(root)?),
                entry.path().to_owned(),
                entry.path().symlink_metadata()?,
            )?;
        }
        Ok(())
    }

    fn add(&mut self, place: &Path, path: PathBuf, metadata: Metadata) -> anyhow::Result<()> {
        let name: RelativePath = place
            .to_str()
            .with_context(|| format!("the name of the input {} is not UTF-8: rename it", path.display()))?
            .parse()?;
        ensure!(
            metadata.is_dir() || metadata.is_file() || metadata.is_symlink(),
            "the input {name} is not a file or a directory"
        );
        ensure!(self.0.len() < FILES_MAX, "a job has at most {FILES_MAX} inputs: pack them into an archive");
        if let Some((other, known)) = self.0.get(&name) {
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
        self.0.insert(name, (path, metadata));
        Ok(())
    }

    /// A link that leads out of the inputs would dangle at the host, or find something else there.
    fn check_links(&self) -> anyhow::Result<()> {
        for (name, (path, _)) in self.0.iter().filter(|(_, (_, metadata))| metadata.is_symlink()) {
            let target = fs::read_link(path)?;
            let system = ["/usr", "/bin", "/lib", "/lib64"].iter().any(|system| target.starts_with(system));
            let reached = within(&Path::new(name.as_str()).with_file_name("").join(&target));
            let travels = reached.is_some_and(|place| {
                let listed = |place: &Path| place.to_str().and_then(|text| self.0.get(&text.parse().ok()?));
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
        self.0.len()
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().filter(|(_, metadata)| metadata.is_file()).map(|(_, metadata)| metadata.len()).sum()
    }

    pub fn hash(self) -> anyhow::Result<Inputs> {
        let bar = terminal::byte_bar("hashing", self.bytes());
        let mut inputs = Inputs::default();
        for (name, (path, metadata)) in self.0 {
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
    let path = Path::new(name);
    match within(path.strip_prefix(directory).unwrap_or(path)) {
        Some(place) => Ok(place),
        None => path
            .file_name()
            .map(PathBuf::from)
            .with_context(|| format!("the input {name} has no name of its own: give its full path")),
    }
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
