//! Answers another site's request for files. A site reads only what its attempts entitle it to.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, ErrorKind, Write},
    time::Duration,
};

use gridmoot_protocol::{
    files::Blob,
    host::{Hosted, HostedPhase},
    ids::{AttemptId, SiteId},
    outcome::{LogStream, brief},
};

use super::{
    spot::Stretch,
    wire::{FileAnswer, FileRequest, STALL, with_blocking},
};
use crate::{
    blocking,
    daemon::Node,
    net::{Channel, frames},
};

const LOG_BYTES_AT_ONCE: u64 = 4 << 20;
const LOG_WAIT: Duration = Duration::from_secs(2);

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
            (FileAnswer::Follows { bytes: stretches.iter().map(|stretch| stretch.length).sum() }, stretches)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            (FileAnswer::Refused(brief(error.to_string())), Vec::new())
        }
        Err(error) => (FileAnswer::Failed(brief(error.to_string())), Vec::new()),
    };
    let meter =
        sending.map(|job| node.meters.start(job, stretches.iter().map(|stretch| stretch.length).sum()));
    with_blocking(channel, meter, move |mut bridge| {
        let mut out = BufWriter::with_capacity(256 << 10, &mut bridge);
        out.write_all(&gridmoot_protocol::codec::frame(&answer))?;
        stretches.into_iter().try_for_each(|stretch| stretch.copy_to(&mut out))?;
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
    let awarded = node.engine.read(move |core| core.site.origin().spec_awarded_to(host, attempt)).await;
    let (spec, indices) = awarded.ok_or_else(|| refusal("the attempt is not awarded to this site"))?;
    let spec = spec.peek()?;
    let manifest = spec.inputs.ok_or_else(|| refusal("the job has no inputs"))?;
    let shelf = node.places.inputs_of(&spec.owner);
    blocking(move || {
        let mut allowed = BTreeSet::from([manifest]);
        if wanted.iter().any(|(blob, _)| *blob != manifest) {
            allowed.extend(shelf.manifest(manifest)?.for_elements(&indices).blobs());
        }
        let stretch = |(blob, offset): (Blob, u64)| match blob.size.checked_sub(offset) {
            Some(length) if allowed.contains(&blob) && shelf.has(blob) => {
                Ok(Stretch { account: None, path: shelf.path(blob), offset, length })
            }
            _ => Err(refusal(format!("the origin has no input {} for this job", blob.digest))),
        };
        wanted.into_iter().map(stretch).collect()
    })
    .await
}

async fn bundle(node: &Node, origin: SiteId, attempt: AttemptId, offset: u64) -> io::Result<Vec<Stretch>> {
    let reported = node.engine.read(move |core| match core.site.host().attempt_from(origin, attempt)? {
        Hosted { phase: HostedPhase::Ended(report), assignment, .. } => {
            Some((report.bundle?, assignment.clone()))
        }
        _ => None,
    });
    let (bundle, assignment) = reported.await.ok_or_else(|| refusal("the host has no such results"))?;
    let spot = node.places.spot_of(&assignment);
    let path = spot.directory.bundle();
    match (spot.size_of(path.clone()).await? >= bundle.size, bundle.size.checked_sub(offset)) {
        (true, Some(length)) => Ok(vec![Stretch { account: spot.account, path, offset, length }]),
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
    let hosted = node
        .engine
        .read(move |core| Some(core.site.host().attempt_from(origin, attempt)?.assignment.clone()));
    let spot = node.places.spot_of(&*hosted.await.ok_or_else(|| refusal("the host has no such attempt"))?);
    // Each look as an account starts a process.
    let (path, looks) = (spot.directory.log(index, stream), if spot.account.is_some() { 2 } else { 50 });
    for _ in 0..looks {
        match spot.size_of(path.clone()).await?.saturating_sub(offset).min(LOG_BYTES_AT_ONCE) {
            0 if wait => tokio::time::sleep(LOG_WAIT / looks).await,
            0 => break,
            length => return Ok(vec![Stretch { account: spot.account, path, offset, length }]),
        }
    }
    Ok(Vec::new())
}
