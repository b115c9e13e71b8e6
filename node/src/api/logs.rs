//! A job's logs, element after element: from the host while one runs, and from its bundle after.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use data_encoding::BASE64;
use gridmoot_protocol::{
    index_set::IndexSet,
    message::Progress,
    origin::{Element, JobView, Phase, Placed},
    outcome::{LogStream, Span},
    step::CollectError,
};
use tokio::{io::AsyncReadExt, sync::watch};

use super::{
    Lines,
    caller::Caller,
    error::{ApiError, Parameters},
    files::read_span,
    jobs::{element_page, selected},
    status::Job,
    stream_lines,
    types::{LogChunk, LogQuery, Stream},
};
use crate::{
    daemon::Node,
    files::fetch::{self, LogPosition},
};

const CHUNK_BYTES: usize = 256 << 10;
const ELEMENTS_AT_ONCE: usize = 512;
/// Short jobs are over within this, and their logs come home without the host being asked.
const LIVE_AFTER: Duration = Duration::from_millis(30);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub async fn stream(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(job): Path<String>,
    Parameters(query): Parameters<LogQuery>,
) -> Result<Response, ApiError> {
    let job = Job::find(&node, &caller, &job).await?;
    if job.submitted.batch.is_some() {
        let message = "the job's logs are its owner's files, which `batch.streams` in its status names";
        return Err(ApiError::new(StatusCode::CONFLICT, message));
    }
    let wanted = selected(&job, query.indices.as_deref())?;
    let changes = node.watchers.subscribe(job.id);
    Ok(stream_lines(async move |lines| {
        let LogQuery { follow, index, stdout, stderr, .. } = query;
        Reader { node, job, wanted, follow, changes, lines, index, sent: [stdout, stderr] }.run().await
    }))
}

struct Reader {
    node: Arc<Node>,
    job: Job,
    wanted: IndexSet,
    follow: bool,
    changes: watch::Receiver<()>,
    lines: Lines,
    /// The element being sent, and how much of each of its logs has been.
    index: u32,
    sent: [u64; 2],
}

impl Reader {
    async fn run(&mut self) -> Result<(), ApiError> {
        loop {
            self.changes.mark_unchanged();
            let view = self.job.view(&self.node).await?;
            let mut open = view.undecided().intersection(&self.wanted);
            if !self.follow {
                open.remove(&view.record.waiting);
            }
            let next_open = open.first_from(self.index);
            self.send_finished(next_open).await?;
            let Some(index) = next_open else { return Ok(()) };
            self.move_to(index);
            match (started_attempt(&view, index), self.follow) {
                (Some(placed), true) => self.follow_live(placed).await,
                (None, true) => drop(self.changes.changed().await),
                (Some(placed), false) if !self.send_live(placed).await? => {}
                (_, false) => self.move_to(index + 1),
            }
        }
    }

    fn move_to(&mut self, index: u32) {
        if index != self.index {
            (self.index, self.sent) = (index, [0, 0]);
        }
    }

    /// Sends the elements that have come home, up to the first that has not.
    async fn send_finished(&mut self, before: Option<u32>) -> Result<(), ApiError> {
        let due = |index: &u32| before.is_none_or(|before| *index < before);
        while let Some(from) = self.wanted.first_from(self.index).filter(due) {
            let page = element_page(&self.node, self.job.id, from, ELEMENTS_AT_ONCE).await?;
            let last_page = page.len() < ELEMENTS_AT_ONCE;
            for element in page {
                if !due(&element.result.index) {
                    return Ok(());
                }
                self.move_to(element.result.index);
                if self.wanted.contains(self.index) {
                    self.send_bundled(&element).await?;
                }
                self.move_to(self.index + 1);
            }
            if last_page {
                break;
            }
        }
        Ok(())
    }

    async fn send_bundled(&mut self, element: &Element) -> Result<(), ApiError> {
        for stream in LogStream::BOTH {
            let (Span { offset, length }, sent) =
                (element.result.logs[stream as usize], self.sent[stream as usize]);
            if sent >= length {
                continue;
            }
            let mut log =
                read_span(&self.node, element.attempt, Span { offset: offset + sent, length: length - sent })
                    .await?;
            let mut buffer = vec![0; (length - sent).min(CHUNK_BYTES as u64) as usize];
            while let read @ 1.. = log.read(&mut buffer).await? {
                self.send(stream, &buffer[..read]).await;
            }
        }
        Ok(())
    }

    /// Sends what the host has now. Returns `false` if the attempt moved on meanwhile.
    async fn send_live(&mut self, placed: &Placed) -> Result<bool, ApiError> {
        for stream in LogStream::BOTH {
            loop {
                match fetch::log(&self.node, placed.host, self.position(placed, stream), false).await {
                    Ok(bytes) => {
                        self.send(stream, &bytes).await;
                        // A short answer has caught up, so a job that never stops printing cannot hold this.
                        if bytes.len() < CHUNK_BYTES {
                            break;
                        }
                    }
                    Err(_) if self.changes.has_changed().unwrap_or(false) => return Ok(false),
                    Err(error) => {
                        let message = format!(
                            "the log of element {} is still at its host, and cannot be read: {error}",
                            self.index
                        );
                        return Err(ApiError::new(StatusCode::BAD_GATEWAY, message));
                    }
                }
            }
        }
        Ok(true)
    }

    /// Passes on what the host has as it comes, until the element is no longer in this attempt.
    async fn follow_live(&mut self, placed: &Placed) {
        if tokio::time::timeout(LIVE_AFTER, self.changes.changed()).await.is_ok()
            && self.job.spec.array.is_none()
        {
            return;
        }
        let (node, host) = (self.node.clone(), placed.host);
        let ask = |position: LogPosition| {
            let node = node.clone();
            Box::pin(async move {
                let answer: Result<_, CollectError> = fetch::log(&node, host, position, true).await;
                if answer.is_err() {
                    tokio::time::sleep(RETRY_AFTER).await;
                }
                answer.unwrap_or_default()
            })
        };
        let [mut stdout, mut stderr] = LogStream::BOTH.map(|stream| ask(self.position(placed, stream)));
        self.changes.mark_changed();
        loop {
            tokio::select! {
                bytes = &mut stdout => {
                    self.send(LogStream::Stdout, &bytes).await;
                    stdout = ask(self.position(placed, LogStream::Stdout));
                }
                bytes = &mut stderr => {
                    self.send(LogStream::Stderr, &bytes).await;
                    stderr = ask(self.position(placed, LogStream::Stderr));
                }
                _ = self.changes.changed() => {
                    let attempt = placed.attempt;
                    if node.engine.read(move |core| core.site.origin().spec_awarded_to(host, attempt).is_none()).await {
                        return;
                    }
                }
            }
        }
    }

    fn position(&self, placed: &Placed, stream: LogStream) -> LogPosition {
        LogPosition { attempt: placed.attempt, index: self.index, stream, offset: self.sent[stream as usize] }
    }

    async fn send(&mut self, stream: LogStream, bytes: &[u8]) {
        self.sent[stream as usize] += bytes.len() as u64;
        let stream = if stream == LogStream::Stdout { Stream::Stdout } else { Stream::Stderr };
        for chunk in bytes.chunks(CHUNK_BYTES) {
            self.lines.send(&LogChunk { index: self.index, stream, data: BASE64.encode(chunk) }).await;
        }
    }
}

/// The attempt that holds an element, once it may have printed something.
fn started_attempt(view: &JobView, index: u32) -> Option<&Placed> {
    let started =
        |placed: &&Placed| matches!(placed.phase, Phase::Accepted(Progress::Running) | Phase::Returning);
    view.attempts.iter().filter(started).find(|placed| placed.indices.contains(index))
}
