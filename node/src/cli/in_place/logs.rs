//! The logs of a tracked job. They are its owner's files, so the command line reads them, and not the node.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use gridmoot_config::job::JobFile;
use gridmoot_protocol::{index_set::IndexSet, outcome::Ending, pattern::Facts};
use indicatif::ProgressBar;
use tokio::sync::watch;

use super::depends_on_the_start;
use crate::{
    api::types::{BatchStatus, JobState, JobStatus, Stream},
    cli::{client::Client, follow, logs::show, outputs, terminal},
};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const CHUNK_BYTES: u64 = 256 << 10;

/// What the files that a held job will append to hold already.
pub fn sizes_before(job: &JobFile, number: u64) -> [u64; 2] {
    let (name, user) = (job.name.as_deref().unwrap_or_default(), std::env::var("USER").unwrap_or_default());
    let facts =
        Facts { job: number.to_string(), element: number.to_string(), index: 0, name, user: &user, host: "" };
    [&job.streams.output, &job.streams.error].map(|log| {
        let path = log.as_ref().filter(|_| job.appends).map(|log| log.fill(&facts));
        path.and_then(|path| std::fs::metadata(path).ok()).map_or(0, |file| file.len())
    })
}

/// Element after element. A file that several share is printed once.
pub async fn print(
    client: &Client,
    job: &JobStatus,
    follow: bool,
    indices: Option<IndexSet>,
    json: bool,
    bar: &ProgressBar,
) -> anyhow::Result<()> {
    ensure!(
        outputs::is_of_this_account(job),
        "job {} ran in place, and its logs are files that {} has named, which would be read with your rights: \
         run `gridmoot logs` as that user",
        job.id,
        job.owner
    );
    let all: IndexSet = job.array.as_deref().unwrap_or("0").parse()?;
    let wanted = indices.map_or(all.clone(), |indices| indices.intersection(&all));
    let (news, statuses) = watch::channel(job.clone());
    let following = async {
        if follow {
            follow::to_the_end(client, &job.id, |status| drop(news.send_replace(status.clone()))).await?;
        }
        Ok(())
    };
    let printing = async {
        let mut printer = Printer { printed: BTreeMap::new(), json, bar };
        for index in wanted.iter() {
            while !printer.catch_up(&statuses.borrow(), index)? && follow {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
        anyhow::Ok(())
    };
    tokio::try_join!(following, printing).map(drop)
}

struct Printer<'a> {
    /// How far each file has been read.
    printed: BTreeMap<PathBuf, u64>,
    json: bool,
    bar: &'a ProgressBar,
}

impl Printer<'_> {
    /// Returns whether the element has ended, so that this was all.
    fn catch_up(&mut self, job: &JobStatus, index: u32) -> anyhow::Result<bool> {
        let batch = job.batch.as_ref().context("the job is not tracked")?;
        let holds = |set: &str| set.parse::<IndexSet>().is_ok_and(|set| set.contains(index));
        let has_ended = !holds(&batch.unfinished);
        if job.started.is_none() || !has_ended && !holds(&batch.running) {
            return Ok(has_ended);
        }
        // It counts as running a moment before it empties an earlier job's file. Otherwise the file's
        // time is not asked, since a file server has its own clock.
        let may_be_unopened =
            !has_ended || job.exit_code == Some(Ending::NotStarted(String::new()).exit_code());
        for (stream, path) in [Stream::Stdout, Stream::Stderr].into_iter().zip(paths(job, batch, index)) {
            let Some(path) = path else { continue };
            match path.metadata() {
                Ok(file) if !file.is_file() => {}
                Ok(file) if may_be_unopened && file.modified()? < SystemTime::try_from(job.submitted)? => {}
                Ok(file) => {
                    let earlier = batch.job.earlier_log_bytes[stream as usize];
                    let from = self.printed.get(&path).copied().unwrap_or(earlier);
                    let from = if file.len() < from { 0 } else { from };
                    let to = self.copy(&path, from..file.len(), index, stream);
                    let to = to.with_context(|| format!("cannot read the log {}", path.display()))?;
                    self.printed.insert(path, to);
                }
                Err(error) if has_ended && job.state != JobState::Cancelled => {
                    terminal::warn(format_args!("cannot read the log {}: {error}", path.display()));
                }
                Err(_) => {}
            }
        }
        Ok(has_ended)
    }

    fn copy(
        &self,
        path: &Path,
        span: std::ops::Range<u64>,
        index: u32,
        stream: Stream,
    ) -> anyhow::Result<u64> {
        let (mut file, mut at) = (File::open(path)?, span.start);
        file.seek(SeekFrom::Start(at))?;
        while at < span.end {
            let mut bytes = Vec::new();
            if file.by_ref().take(CHUNK_BYTES).read_to_end(&mut bytes)? == 0 {
                break;
            }
            show(index, stream, &bytes, self.json, self.bar)?;
            at += bytes.len() as u64;
        }
        Ok(at)
    }
}

fn paths(job: &JobStatus, batch: &BatchStatus, index: u32) -> [Option<PathBuf>; 2] {
    let found = batch.whereabouts.get(&index.to_string());
    let facts = Facts {
        job: batch.job.number.to_string(),
        element: found.map(|it| it.id.clone()).unwrap_or_default(),
        index,
        name: &job.name,
        user: job.owner.rsplit_once('@').map_or("", |(name, _)| name),
        host: found.map_or("", |it| &it.host),
    };
    [&batch.streams.output, &batch.streams.error].map(|log| {
        log.as_ref()
            .filter(|log| found.is_some() || !depends_on_the_start(log))
            .map(|log| log.fill(&facts).into())
    })
}
