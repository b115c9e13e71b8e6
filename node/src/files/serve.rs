//! Answers another site's request for files. A site reads only what its attempts entitle it to.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write},
    path::PathBuf,
    time::Duration,
};

use gridmoot_protocol::{
    files::Blob,
    host::HostedPhase,
    ids::{AttemptId, SiteId},
    outcome::{LogStream, brief},
};

use super::wire::{FileAnswer, FileRequest, STALL, with_blocking};
use crate::{
    blocking,
    daemon::Node,
    net::{Channel, frames},
};

const LOG_BYTES_AT_ONCE: u64 = 4 << 20;
const LOG_LOOK_EVERY: Duration = Duration::from_millis(40);
const LOG_LOOKS: u32 = 50;

/// A file, an offset in it and a length.
type Stretch = (PathBuf, u64, u64);

pub async fn serve(node: &Node, asker: SiteId, mut channel: Channel) -> io::Result<()> {
    let request = tokio::time::timeout(STALL, frames::read(&mut channel)).await??;
    let sending = if let FileRequest::Inputs { attempt, .. } = &request { Some(attempt.job) } else { None };
    let stretches = match request {
        FileRequest::Inputs { attempt, wanted } => inputs(node, asker, attempt, wanted).await,
        FileRequest::Bundle { attempt, offset } => bundle(node, asker, attempt, offset).await,
        FileRequest::Log { attempt, index, stream, offset, wait } => {
            log(node, asker, attempt, index, stream, offset, wait).await
        }
    };
    let (answer, stretches) = match stretches {
        Ok(stretches) => {
            (FileAnswer::Follows { bytes: stretches.iter().map(|(.., length)| length).sum() }, stretches)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            (FileAnswer::Refused(brief(error.to_string())), Vec::new())
        }
        Err(error) => (FileAnswer::Failed(brief(error.to_string())), Vec::new()),
    };
    let meter = sending.map(|job| node.meters.start(job, stretches.iter().map(|(.., length)| length).sum()));
    with_blocking(channel, meter, move |mut bridge| {
        let mut out = BufWriter::with_capacity(256 << 10, &mut bridge);
        out.write_all(&gridmoot_protocol::codec::frame(&answer))?;
        for (path, offset, length) in stretches {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(offset))?;
            if io::copy(&mut file.take(length), &mut out)? != length {
                return Err(io::Error::other("a file shrank while it was being sent"));
            }
        }
        out.flush()?;
        drop(out);
        bridge.close()
    })
    .await
}

fn refusal(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::NotFound, reason.into())
}

async fn inputs(
    node: &Node,
    host: SiteId,
    attempt: AttemptId,
    wanted: Vec<(Blob, u64)>,
) -> io::Result<Vec<Stretch>> {
    let spec = node.engine.read(move |core| core.site.origin().spec_awarded_to(host, attempt).cloned()).await;
    let spec = spec.ok_or_else(|| refusal("the attempt is not awarded to this site"))?.peek()?;
    let manifest = spec.inputs.ok_or_else(|| refusal("the job has no inputs"))?;
    let shelf = node.places.inputs_of(&spec.owner.name);
    blocking(move || {
        let mut allowed = BTreeSet::from([manifest]);
        if wanted.iter().any(|(blob, _)| *blob != manifest) {
            allowed.extend(shelf.manifest(manifest)?.blobs());
        }
        let stretch = |(blob, offset): (Blob, u64)| match blob.size.checked_sub(offset) {
            Some(length) if allowed.contains(&blob) && shelf.has(blob) => {
                Ok((shelf.path(blob), offset, length))
            }
            _ => Err(refusal(format!("the origin has no input {} for this job", blob.digest))),
        };
        wanted.into_iter().map(stretch).collect()
    })
    .await
}

async fn bundle(node: &Node, origin: SiteId, attempt: AttemptId, offset: u64) -> io::Result<Vec<Stretch>> {
    let reported =
        node.engine.read(move |core| match &core.site.host().attempt_from(origin, attempt)?.phase {
            HostedPhase::Ended(report) => report.bundle,
            _ => None,
        });
    let bundle = reported.await.ok_or_else(|| refusal("the host has no such results"))?;
    let path = node.places.attempt(attempt).bundle();
    match (size_of(&path).await? >= bundle.size, bundle.size.checked_sub(offset)) {
        (true, Some(length)) => Ok(vec![(path, offset, length)]),
        _ => Err(refusal(format!("{} is missing or cut short", path.display()))),
    }
}

async fn log(
    node: &Node,
    origin: SiteId,
    attempt: AttemptId,
    index: u32,
    stream: LogStream,
    offset: u64,
    wait: bool,
) -> io::Result<Vec<Stretch>> {
    if !node.engine.read(move |core| core.site.host().attempt_from(origin, attempt).is_some()).await {
        return Err(refusal("the host has no such attempt"));
    }
    let path = node.places.attempt(attempt).log(index, stream);
    for _ in 0..LOG_LOOKS {
        match size_of(&path).await?.saturating_sub(offset) {
            0 if wait => tokio::time::sleep(LOG_LOOK_EVERY).await,
            0 => break,
            length => return Ok(vec![(path, offset, length.min(LOG_BYTES_AT_ONCE))]),
        }
    }
    Ok(Vec::new())
}

/// Opens the file, because NFS refreshes a size only then.
async fn size_of(path: &std::path::Path) -> io::Result<u64> {
    let path = path.to_owned();
    match blocking(move || File::open(path)?.metadata()).await {
        Ok(file) => Ok(file.len()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        Err(error) => Err(error),
    }
}
