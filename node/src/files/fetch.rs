//! Asks another site for files: inputs as a host, and bundles and live logs as an origin.

use std::{
    collections::{BTreeSet, HashSet},
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use gridmoot_protocol::{
    files::Blob,
    ids::{AttemptId, JobId, SiteId},
    outcome::LogStream,
    step::{Assignment, CollectError, Tally},
};
use tokio::{io::AsyncReadExt, sync::Notify};

use super::{
    places::{self, Shelf},
    receive::{Incoming, ReceiveError, receive},
    serve::serve,
    wire::{FileAnswer, FileRequest, STALL, with_blocking},
};
use crate::{
    blocking,
    daemon::{Node, disk::Space},
    lock,
    net::{Channel, frames},
};

const LOG_BYTES_MAX: u64 = 8 << 20;

/// The files being fetched, so that attempts that share one wait for a single transfer.
#[derive(Default)]
pub struct InFlight {
    paths: Mutex<HashSet<PathBuf>>,
    landed: Notify,
}

/// Contents, and where each belongs.
type Files = Vec<(Blob, PathBuf)>;

struct Reservation {
    in_flight: Arc<InFlight>,
    wanted: Vec<Incoming>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut paths = lock(&self.in_flight.paths);
        self.wanted.iter().for_each(|incoming| drop(paths.take(&incoming.complete)));
        self.in_flight.landed.notify_waiters();
    }
}

/// Brings the inputs of an attempt's elements into the owner's cache, less what is already there.
pub async fn inputs(
    node: &Arc<Node>,
    assignment: &Assignment,
    shelf: &Shelf,
    manifest: Blob,
) -> Result<Tally, CollectError> {
    let (origin, attempt, indices) = (assignment.origin, assignment.attempt, assignment.indices.clone());
    let request = |wanted: &[Incoming]| FileRequest::Inputs {
        attempt,
        wanted: wanted.iter().map(|incoming| (incoming.blob, incoming.offset)).collect(),
    };
    fetch(node, origin, vec![(manifest, shelf.path(manifest))], None, request).await?;
    let shelf = shelf.clone();
    let listed = blocking(move || {
        let manifest = shelf.manifest(manifest)?.for_elements(&indices);
        let bytes = manifest.blobs().fold(0, |sum: u64, blob| sum.saturating_add(blob.size));
        let blobs = BTreeSet::from_iter(manifest.blobs()).into_iter().map(|blob| (blob, shelf.path(blob)));
        Ok((blobs.collect(), Tally { files: manifest.blobs().count() as u64, bytes }))
    });
    let (files, tally) = listed.await.map_err(interrupted)?;
    fetch(node, origin, files, None, request).await.map(|()| tally)
}

pub async fn bundle(
    node: &Arc<Node>,
    host: SiteId,
    attempt: AttemptId,
    bundle: Blob,
) -> Result<(), CollectError> {
    let request = |wanted: &[Incoming]| FileRequest::Bundle { attempt, offset: wanted[0].offset };
    fetch(node, host, vec![(bundle, node.places.bundle(attempt))], Some(attempt.job), request).await
}

/// Which log of a running element, and from where.
#[derive(Clone, Copy)]
pub struct LogPosition {
    pub attempt: AttemptId,
    pub index: u32,
    pub stream: LogStream,
    pub offset: u64,
}

pub async fn log(
    node: &Arc<Node>,
    host: SiteId,
    at: LogPosition,
    wait: bool,
) -> Result<Vec<u8>, CollectError> {
    let LogPosition { attempt, index, stream, offset } = at;
    let (channel, bytes) =
        ask(node, host, &FileRequest::Log { attempt, index, stream, offset, wait }).await?;
    let mut log = Vec::new();
    let read =
        tokio::time::timeout(STALL, channel.take(bytes.min(LOG_BYTES_MAX)).read_to_end(&mut log)).await;
    read.map_err(|stalled| interrupted(stalled.into()))?.map_err(interrupted)?;
    Ok(log)
}

async fn fetch(
    node: &Arc<Node>,
    from: SiteId,
    mut missing: Files,
    shown_on: Option<JobId>,
    request: impl Fn(&[Incoming]) -> FileRequest,
) -> Result<(), CollectError> {
    while !missing.is_empty() {
        let others_landed = node.in_flight.landed.notified();
        let (in_flight, min_free) = (node.in_flight.clone(), node.settings().storage.min_free);
        let reservation;
        (reservation, missing) =
            blocking(move || reserve(in_flight, missing, min_free)).await.map_err(interrupted)?;
        if let Some(reservation) = reservation {
            let transfer = async {
                let (channel, bytes) = ask(node, from, &request(&reservation.wanted)).await?;
                let meter = shown_on.map(|job| node.meters.start(job, bytes));
                with_blocking(channel, meter, move |bridge| receive(bridge, &reservation.wanted))
                    .await
                    .map_err(|error| match error {
                        ReceiveError::Mismatch(_) => CollectError::Damaged(error.to_string()),
                        ReceiveError::Io(error) => interrupted(error),
                    })
            };
            node.net.while_connected(from, transfer).await.map_err(interrupted)??;
        } else if !missing.is_empty() {
            others_landed.await;
        }
    }
    Ok(())
}

/// Reserves the files that nobody has or is fetching, and returns those that someone is fetching.
fn reserve(
    in_flight: Arc<InFlight>,
    files: Files,
    min_free: Option<u64>,
) -> io::Result<(Option<Reservation>, Files)> {
    let (mut wanted, mut awaited) = (Vec::new(), Vec::new());
    for (blob, path) in files {
        let mut paths = lock(&in_flight.paths);
        if paths.contains(&path) {
            awaited.push((blob, path));
        } else if !places::renew(&path, blob) {
            paths.insert(path.clone());
            wanted.push(Incoming::resuming(blob, path));
        }
    }
    let reservation = (!wanted.is_empty()).then(|| Reservation { in_flight, wanted });
    if let Some(Reservation { wanted, .. }) = &reservation {
        let bytes = wanted
            .iter()
            .fold(0, |sum: u64, incoming| sum.saturating_add(incoming.blob.size - incoming.offset));
        Space::at(&wanted[0].complete, min_free)?.check_room(bytes)?;
    }
    Ok((reservation, awaited))
}

async fn ask(node: &Arc<Node>, site: SiteId, request: &FileRequest) -> Result<(Channel, u64), CollectError> {
    let exchange = async {
        let mut channel = open(node, site).await?;
        frames::write(&mut channel, request).await?;
        let answer = frames::read(&mut channel).await?;
        io::Result::Ok((channel, answer))
    };
    match tokio::time::timeout(STALL, exchange)
        .await
        .map_err(|stalled| interrupted(stalled.into()))?
        .map_err(interrupted)?
    {
        (channel, FileAnswer::Follows { bytes }) => Ok((channel, bytes)),
        (_, FileAnswer::Refused(reason)) => Err(CollectError::Damaged(reason)),
        (_, FileAnswer::Failed(reason)) => Err(CollectError::Interrupted(reason)),
    }
}

/// Home serves itself by the same code as it serves others, without the network.
async fn open(node: &Arc<Node>, site: SiteId) -> io::Result<Channel> {
    if site != node.identity.me.id {
        return node.net.open_files(site).await;
    }
    let (near, far) = tokio::io::duplex(512 << 10);
    let node = node.clone();
    tokio::spawn(async move { serve(&node, site, Box::new(far)).await });
    Ok(Box::new(near))
}

fn interrupted(error: io::Error) -> CollectError {
    CollectError::Interrupted(error.to_string())
}
