//! `fetch`, and bringing outputs home where the node cannot write them itself.

use std::{
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use gridmoot_protocol::{
    files::RelativePath,
    ids::Digest,
    index_set::{IndexSet, RANGES_MAX},
};
use nix::sys::stat::{Mode, umask as set_umask};
use reqwest::Method;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{
    client::{Client, patiently},
    terminal,
};
use crate::{
    api::types::{ElementStatus, JobStatus, Selection},
    blocking,
    files::landing::Lander,
};

/// What decides which files a job may write and replace.
pub struct Terms {
    pub outputs: Vec<RelativePath>,
    pub submitted: SystemTime,
    /// Of the path that it was submitted from.
    pub directory: Option<Digest>,
}

impl Terms {
    pub fn stated(job: &JobStatus) -> anyhow::Result<Self> {
        Ok(Self {
            outputs: job.outputs.iter().map(|name| name.parse()).collect::<Result<_, _>>()?,
            submitted: job.submitted.try_into()?,
            directory: job.directory.as_ref().map(|path| Digest::of(path.as_bytes())),
        })
    }

    async fn of(client: &Client, job: &JobStatus, directory: &Path, is_asked: bool) -> anyhow::Result<Self> {
        let Some(roamer) = client.roamer() else { return Self::stated(job) };
        let Some(terms) = roamer.terms(client, &job.id).await? else {
            ensure!(
                is_asked && directory.read_dir()?.next().is_none(),
                "its origin cannot show that you signed this job, so its outputs go only into an empty directory"
            );
            return Ok(Self { outputs: Vec::new(), submitted: SystemTime::UNIX_EPOCH, directory: None });
        };
        ensure!(
            is_asked || terms.directory == Some(Digest::of(directory.as_os_str().as_encoded_bytes())),
            "you did not submit it from {}",
            directory.display()
        );
        Ok(terms)
    }
}

pub fn umask() -> u32 {
    let mask = set_umask(Mode::from_bits_truncate(0o077));
    set_umask(mask);
    mask.bits()
}

pub async fn bring_home(client: &Client, job: &JobStatus) -> anyhow::Result<()> {
    if let Some(directory) = job.directory.as_ref().filter(|_| job.unfetched && is_own(client, job)) {
        let advice = || {
            format!(
                "the outputs of job {0} are safe at the site; get them with `gridmoot fetch {0} --into DIR`",
                job.id
            )
        };
        patiently(async || land(client, job, directory.as_ref(), false).await).await.with_context(advice)?;
    } else if job.unfetched && client.roamer().is_some() {
        terminal::warn(format_args!(
            "job {0} was submitted from another directory: `gridmoot fetch {0}` writes its outputs here",
            job.id
        ));
    }
    Ok(())
}

/// An admin must not write into another user's directory, with the admin's rights, unasked.
pub fn is_own(client: &Client, job: &JobStatus) -> bool {
    // The holder of a token may have another name here, but still means the directory that they are in.
    let here = std::env::current_dir().ok();
    if client.is_remote() && here.is_some() && here == job.directory.as_ref().map(PathBuf::from) {
        return true;
    }
    // The directory may be one of another machine, or the word of a site that is not the user's own.
    client.roamer().is_none() && is_of_this_account(job)
}

pub fn is_of_this_account(job: &JobStatus) -> bool {
    let me = crate::api::account_name(nix::unistd::geteuid().as_raw());
    me.is_ok_and(|me| job.owner.rsplit_once('@').is_some_and(|(name, _)| name == me.as_str()))
}

pub async fn fetch(client: &Client, job: &str, into: Option<PathBuf>, json: bool) -> anyhow::Result<()> {
    let job = client.status(job).await?;
    let directory = match (into, &job.directory) {
        (Some(directory), _) => {
            std::fs::create_dir_all(&directory)
                .with_context(|| format!("cannot create {}", directory.display()))?;
            directory
        }
        (None, Some(directory)) if is_own(client, &job) => directory.into(),
        (None, _) => ".".into(),
    };
    let files = land(client, &job, &directory, true)
        .await
        .context("cannot write the outputs; choose another place with --into DIR")?;
    if json {
        return terminal::json(
            &serde_json::json!({ "id": job.id, "state": job.state, "directory": directory, "files": files }),
        );
    }
    let rest =
        if job.state.is_final() { String::new() } else { format!("; the job was still {}", job.state) };
    terminal::warn(format_args!(
        "job {}: {files} {} in {}{rest}",
        job.id,
        if files == 1 { "file is" } else { "files are" },
        directory.display()
    ));
    Ok(())
}

/// Writes the outputs of the elements that have come home, and returns how many files they are.
async fn land(client: &Client, job: &JobStatus, directory: &Path, is_asked: bool) -> anyhow::Result<u64> {
    let elements: Vec<ElementStatus> =
        client.pages(&format!("jobs/{}/elements", job.id), Default::default(), usize::MAX).await?;
    let indices: IndexSet = elements.iter().map(|element| element.index).collect();
    let bytes = elements.iter().map(|element| element.output_bytes).sum();
    if bytes == 0 {
        return Ok(0);
    }
    let terms = Terms::of(client, job, directory, is_asked).await?;
    let mut lander = Lander::open(
        directory,
        job.id.parse()?,
        terms.submitted,
        &terms.outputs,
        umask(),
        &std::process::id().to_string(),
    )?;
    let bar = terminal::byte_bar("fetching", bytes);
    for element in elements.iter().filter(|element| element.output_bytes > 0) {
        let (index, succeeded) = (element.index, element.exit_code == 0);
        let response = client
            .send(client.request(Method::GET, &format!("jobs/{}/elements/{index}/outputs", job.id)))
            .await?;
        let archive = bar.wrap_read(SyncIoBridge::new(StreamReader::new(
            response.bytes_stream().map_err(io::Error::other),
        )));
        lander = blocking(move || lander.land(index, succeeded, archive).map(|()| lander))
            .await
            .with_context(|| format!("in {}", directory.display()))?;
    }
    lander.finish()?;
    bar.finish_and_clear();
    lander.remarks.iter().for_each(|remark| terminal::warn(format_args!("job {}: {remark}", job.id)));
    if is_own(client, job) || client.roamer().is_some() {
        let ranges: Vec<String> =
            indices.ranges().map(|range| format!("{}-{}", range.start(), range.end())).collect();
        for some in ranges.chunks(RANGES_MAX) {
            client
                .post::<JobStatus>(
                    &format!("jobs/{}/fetched", job.id),
                    &Selection { indices: Some(some.join(",")) },
                )
                .await?;
        }
    }
    Ok(lander.files)
}
