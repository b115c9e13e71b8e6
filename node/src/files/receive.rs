//! Takes contents off a stream, and gives each its name only once it matches its hash and is safe.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use gridmoot_protocol::files::Blob;

use super::durable::{self, Syncer};

const BUFFER_BYTES: usize = 512 << 10;

#[derive(Clone, Debug)]
pub struct Incoming {
    pub blob: Blob,
    pub partial: PathBuf,
    /// How much of `partial` an earlier transfer left. The stream carries the rest.
    pub offset: u64,
    pub complete: PathBuf,
}

impl Incoming {
    /// Carries on from whatever lies beside `complete`.
    pub fn resuming(blob: Blob, complete: PathBuf) -> Self {
        let partial = complete.with_extension("part");
        let offset = partial.metadata().map(|file| file.len()).ok().filter(|size| *size <= blob.size);
        Self { blob, partial, offset: offset.unwrap_or(0), complete }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReceiveError {
    #[error("the contents do not match their hash {}", .0.digest)]
    Mismatch(Blob),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads the contents in order. Those that arrive before a failure are kept. All go to one directory.
pub fn receive(stream: impl Read, wanted: &[Incoming]) -> Result<(), ReceiveError> {
    let Some(directory) = wanted.first().and_then(|first| first.complete.parent()) else { return Ok(()) };
    durable::create_private_dir(directory)?;
    let mut stream = BufReader::with_capacity(BUFFER_BYTES, stream);
    let mut syncer = Syncer::default();
    let mut arrived = 0;
    let outcome = wanted.iter().try_for_each(|incoming| {
        syncer.add(receive_one(&mut stream, incoming)?)?;
        arrived += 1;
        Ok(())
    });
    let directory = File::open(directory)?;
    syncer.finish(&directory)?;
    wanted[..arrived].iter().try_for_each(|incoming| fs::rename(&incoming.partial, &incoming.complete))?;
    directory.sync_all()?;
    outcome
}

fn receive_one(stream: &mut impl BufRead, incoming: &Incoming) -> Result<File, ReceiveError> {
    let Incoming { blob, partial, offset, .. } = incoming;
    let mut file =
        File::options().read(true).write(true).create(true).truncate(*offset == 0).open(partial)?;
    let mut hasher = blake3::Hasher::new();
    if *offset > 0 {
        hasher.update_reader((&file).take(*offset))?;
    }
    while hasher.count() < blob.size {
        let available = stream.fill_buf()?;
        if available.is_empty() {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the transfer was cut short").into());
        }
        let bytes = &available[..(available.len() as u64).min(blob.size - hasher.count()) as usize];
        file.write_all(bytes)?;
        hasher.update(bytes);
        let used = bytes.len();
        stream.consume(used);
    }
    if blob.digest == hasher.finalize().into() {
        return Ok(file);
    }
    discard(partial, *offset, *blob)
}

fn discard(partial: &Path, offset: u64, blob: Blob) -> Result<File, ReceiveError> {
    fs::remove_file(partial)?;
    // After a power cut the fragment may be at fault and not the sender, so that gets another try.
    Err(if offset == 0 {
        ReceiveError::Mismatch(blob)
    } else {
        io::Error::other("a fragment from an earlier try was damaged").into()
    })
}
