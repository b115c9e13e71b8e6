//! A backup: one tar archive of a site's identity, settings, records and files. The spool is left out.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use gridmoot_config::site::FILE_NAME;
use gridmoot_protocol::{
    codec::{self, MIB},
    continuity::restored_key,
    enveloped,
    files::RelativePath,
    record::{Batch, Counter, Key},
};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use walkdir::WalkDir;

use crate::{files::durable, site_dir::SiteDir, store::Store};

const RECORDS: &str = "records";
/// The last entry: the hash of every name and content before it.
const SEAL: &str = "seal";
const LEFT_OUT: [&str; 2] = ["node.lock", "reserve"];
const RECORDS_AT_ONCE: usize = 4096;

/// A key and its value, or with none, its removal.
#[derive(Serialize, Deserialize)]
struct Change(ByteBuf, Option<ByteBuf>);

enveloped!(Change, BackupRecord, version 1, max 80 * MIB);

struct Hashed<'a, R>(R, &'a mut blake3::Hasher);

impl<R: Read> Read for Hashed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|read| _ = self.1.update(&buffer[..*read]))
    }
}

/// The records go first: a file is on disk before any record names it.
pub fn write(dir: &SiteDir, store: &Store, out: impl Write) -> io::Result<()> {
    let mut records = BufWriter::new(tempfile::tempfile_in(&dir.0)?);
    store.export(|Key(key), value| {
        records.write_all(&codec::frame(&Change(key.into(), value.map(Into::into))))
    })?;
    let mut records = records.into_inner()?;
    records.rewind()?;

    let (mut archive, mut hasher) = (tar::Builder::new(out), blake3::Hasher::new());
    append(&mut archive, &mut hasher, RECORDS.as_ref(), records)?;
    let kept = ["inputs", "results"].map(|name| WalkDir::new(dir.files().join(name)));
    for entry in [WalkDir::new(&dir.0).max_depth(1)].into_iter().chain(kept).flatten() {
        // What goes meanwhile belongs to a job that has been removed.
        let opened = entry.map_err(io::Error::from).and_then(|entry| {
            let whole = entry.path().extension().is_none_or(|extension| extension != "part");
            let named = !LEFT_OUT.iter().any(|name| entry.path() == dir.0.join(name));
            (entry.path().is_file() && whole && named)
                .then(|| Ok((File::open(entry.path())?, entry.into_path())))
                .transpose()
        });
        match opened {
            Ok(Some((file, path))) => {
                append(&mut archive, &mut hasher, path.strip_prefix(&dir.0).expect("it is below"), file)?
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    let seal = hasher.finalize().to_hex();
    archive.append_data(&mut header(seal.len() as u64, 0o600), SEAL, seal.as_bytes())?;
    archive.into_inner()?.flush()
}

fn append(
    archive: &mut tar::Builder<impl Write>,
    hasher: &mut blake3::Hasher,
    name: &Path,
    file: File,
) -> io::Result<()> {
    let metadata = file.metadata()?;
    hasher.update(name.as_os_str().as_encoded_bytes());
    archive.append_data(
        &mut header(metadata.len(), metadata.mode()),
        name,
        Hashed(file.take(metadata.len()), hasher),
    )
}

fn header(size: u64, mode: u32) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(mode & 0o644);
    header
}

/// Checks an archive against its seal, and passes each entry on.
pub fn read(
    archive: impl Read,
    mut each: impl FnMut(&RelativePath, u32, &mut dyn Read) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut hasher = blake3::Hasher::new();
    for entry in tar::Archive::new(BufReader::with_capacity(256 << 10, archive)).entries()? {
        let mut entry = entry?;
        let (name, mode): (RelativePath, _) =
            (String::from_utf8_lossy(&entry.path_bytes()).parse()?, entry.header().mode()?);
        if name.as_str() == SEAL {
            ensure!(
                io::read_to_string(entry.take(100))? == hasher.finalize().to_hex().as_str(),
                "it does not match its hash"
            );
            return Ok(());
        }
        hasher.update(name.as_str().as_bytes());
        let mut contents = Hashed(&mut entry, &mut hasher);
        each(&name, mode, &mut contents)?;
        io::copy(&mut contents, &mut io::sink())?;
    }
    bail!("it is cut short")
}

/// The site file goes last, so a restore that fails leaves no site to start.
pub fn restore(dir: &SiteDir, path: &Path) -> anyhow::Result<()> {
    ensure!(
        !dir.is_initialised() && !dir.store().exists() && !dir.files().exists(),
        "{} holds a site, or part of one. Move all but its spool aside, or choose another --dir",
        dir.0.display()
    );
    let open = || File::open(path).with_context(|| format!("cannot read {}", path.display()));
    read(open()?, |_, _, _| Ok(())).with_context(|| format!("{} is not a whole backup", path.display()))?;
    fs::create_dir_all(&dir.0).with_context(|| format!("cannot create {}", dir.0.display()))?;
    let mut settings = Vec::new();
    read(open()?, |name, mode, mut contents| match name.as_str() {
        RECORDS => import(&Store::open(&dir.store())?, contents),
        FILE_NAME => Ok(contents.read_to_end(&mut settings).map(drop)?),
        _ => {
            let path = dir.0.join(name);
            durable::create_private_dir(path.parent().expect("it is below"))?;
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(mode & 0o644).open(path)?;
            Ok(io::copy(&mut contents, &mut file).map(drop)?)
        }
    })?;
    rustix::fs::syncfs(File::open(&dir.0)?)?;
    Ok(durable::write(&dir.site_file(), &settings, 0o644)?)
}

fn import(store: &Store, mut records: &mut dyn Read) -> anyhow::Result<()> {
    let mut batch = Batch::default();
    loop {
        match codec::read_frame(&mut records) {
            Ok(Change(key, value)) => drop(batch.0.insert(Key(key.into_vec()), value.map(ByteBuf::into_vec))),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(error.into()),
        }
        if batch.0.len() == RECORDS_AT_ONCE {
            store.commit(std::mem::take(&mut batch))?;
        }
    }
    batch.put(restored_key(), &Counter(1));
    Ok(store.commit(batch)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_keeps_its_bytes() {
        assert_eq!(
            codec::frame(&Change(vec![7].into(), Some(vec![8].into()))),
            [0, 0, 0, 9, 49, 0, 1, 0, 1, 7, 1, 1, 8]
        );
    }
}
