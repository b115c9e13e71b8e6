//! Makes a child's inputs from its parents' bundles, so that no user's directory is read.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom, Take},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use gridmoot_protocol::{
    codec,
    files::{Blob, Entry, Manifest, OutputFilter, RelativePath, Source},
    ids::{AttemptId, JobId},
    inheritance::{Donor, Inheritance},
    origin::{Element, Submitted},
    outcome::Span,
    record::{Records, Table},
    signed::Signed,
    spec::Spec,
    step::{CollectError, Event, OriginEvent},
    time::Timestamp,
};

use super::{Node, disk::Space};
use crate::{
    blocking,
    files::{
        places::Shelf,
        receive::{Incoming, ReceiveError, receive},
    },
};

const BUFFER_BYTES: u64 = 256 << 10;

/// Where in a bundle each of some contents lies.
type Finds = BTreeMap<Blob, (AttemptId, Span)>;

pub async fn inherit(node: Arc<Node>, job: JobId, submitted: Submitted) {
    let _turn = node.inheriting.lock().await;
    // Until the new spec is on disk, nothing else says that its inputs are needed.
    let _inputs_stay = node.janitor.files.read().await;
    let worker = node.clone();
    let outcome = blocking(move || complete_spec(&worker, &submitted)).await.map_err(verdict);
    let event = Event::Origin(OriginEvent::Inherited { job, outcome });
    node.engine.change(|core, now| core.handle(event, now)).await;
    if node.settings().storage.files_quota.is_some() {
        node.janitor.wake();
    }
}

/// A full or failing disk may be mended. What is missing or malformed stays so.
fn verdict(error: anyhow::Error) -> CollectError {
    let passing = error.downcast_ref::<io::Error>().is_some_and(|error| {
        super::disk::is_full(error) || (error.raw_os_error().is_some() && error.kind() != ErrorKind::NotFound)
    });
    let reason = format!("{error:#}");
    if passing { CollectError::Interrupted(reason) } else { CollectError::Damaged(reason) }
}

fn complete_spec(node: &Node, submitted: &Submitted) -> anyhow::Result<Signed<Spec>> {
    let mut spec = submitted.spec.peek()?;
    let shelf = node.places.inputs_of(&spec.owner);
    let own = submitted.own_inputs.map_or(Ok(Manifest::default()), |blob| shelf.manifest(blob))?;
    let mut inheritance = Inheritance::new(&submitted.workflow, &spec.indices(), own)?;
    let mut finds = Finds::new();
    for parent in submitted.workflow.donors() {
        let record = node.store.get::<Submitted>(&Table::Specs.key().job(parent))?;
        let record = record.with_context(|| format!("job {parent} is no longer on record"))?;
        let Spec { outputs, submitted: since, .. } = record.spec.peek()?;
        let [theirs, ours] = [&record, submitted].map(|job| job.destination.as_ref().map(|to| &to.directory));
        let donor = Donor { id: parent, beside_since: (theirs == ours).then_some(since) };
        for element in node.store.range(Table::Elements.key().job(parent).and_below()) {
            look_through(node, donor, &element?, &outputs, &mut inheritance, &mut finds)
                .with_context(|| format!("the outputs of job {parent} cannot be taken"))?;
        }
    }
    let manifest = codec::try_encode(&inheritance.finish()?)?;
    shelve(node, &shelf, finds).context("its parents' outputs cannot be copied")?;
    spec.inputs = Some(shelf.put(&manifest)?);
    Ok(node.identity.key.sign(node.identity.federation, &spec)?)
}

/// Hashes the wanted outputs of one element where they lie.
fn look_through(
    node: &Node,
    donor: Donor,
    Element { attempt, result, .. }: &Element,
    named: &[RelativePath],
    inheritance: &mut Inheritance,
    finds: &mut Finds,
) -> anyhow::Result<()> {
    if result.outputs.length == 0 {
        return Ok(());
    }
    let filter = OutputFilter::new(named, result.index);
    let capacity = result.outputs.length.min(BUFFER_BYTES) as usize;
    let archive = BufReader::with_capacity(capacity, open(node, *attempt, result.outputs)?);
    for output in tar::Archive::new(archive).entries()? {
        let mut output = output?;
        let name: RelativePath = String::from_utf8_lossy(&output.path_bytes()).parse()?;
        if !filter.allows(&name) || !inheritance.wants(donor, &name) {
            continue;
        }
        let entry = match output.header().entry_type() {
            tar::EntryType::Directory => Entry::Directory,
            tar::EntryType::Regular => {
                let mut hasher = blake3::Hasher::new();
                ensure!(hasher.update_reader(&mut output)?.count() == output.size(), "{name} is cut short");
                let blob = Blob { digest: hasher.finalize().into(), size: output.size() };
                let offset = result.outputs.offset + output.raw_file_position();
                finds.insert(blob, (*attempt, Span { offset, length: blob.size }));
                Entry::File {
                    source: Source::Content(blob),
                    executable: output.header().mode()? & 0o100 != 0,
                    modified: Timestamp(0)
                        + Duration::from_secs(output.header().mtime()?.min(u32::MAX.into())),
                }
            }
            other => bail!("the host sent {name} as {other:?}, which is neither a file nor a directory"),
        };
        inheritance.take((attempt.job, result.index), name, entry)?;
    }
    Ok(())
}

/// Copies what the owner's shelf lacks.
fn shelve(node: &Node, shelf: &Shelf, mut finds: Finds) -> anyhow::Result<()> {
    finds.retain(|blob, _| !shelf.renew(*blob));
    let bytes = finds.keys().map(|blob| blob.size).sum();
    Space::at(&node.places.files, node.settings().storage.min_free)?.check_room(bytes)?;
    let drafts = tempfile::tempdir_in(node.places.uploads())?;
    let wanted = Vec::from_iter(finds.keys().map(|&blob| Incoming {
        blob,
        partial: drafts.path().join(blob.digest.to_string()),
        offset: 0,
        complete: shelf.path(blob),
    }));
    let spans = finds.into_values().map(|(attempt, span)| open(node, attempt, span));
    receive(InTurn { spans, current: None }, &wanted).map_err(|error| match error {
        ReceiveError::Io(error) => error.into(),
        mismatch => mismatch.into(),
    })
}

fn open(node: &Node, attempt: AttemptId, span: Span) -> io::Result<Take<File>> {
    let mut bundle = File::open(node.places.bundle(attempt))?;
    bundle.seek(SeekFrom::Start(span.offset))?;
    Ok(bundle.take(span.length))
}

/// Reads spans one after another, with one file open at a time.
struct InTurn<I> {
    spans: I,
    current: Option<Take<File>>,
}

impl<I: Iterator<Item = io::Result<Take<File>>>> Read for InTurn<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(span) = self.current.as_mut().filter(|span| span.limit() > 0) {
                return span.read(buffer);
            }
            let Some(next) = self.spans.next() else { return Ok(0) };
            self.current = Some(next?);
        }
    }
}
