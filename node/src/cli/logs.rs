//! `logs`: the job's standard output to ours, and its standard error to ours.

use std::io::Write;

use data_encoding::BASE64;
use futures::TryStreamExt;
use gridmoot_protocol::index_set::IndexSet;
use indicatif::{ProgressBar, ProgressDrawTarget};

use super::{
    client::{Client, patiently},
    in_place, terminal,
};
use crate::api::types::{JobStatus, LogChunk, LogQuery, Stream};

pub async fn run(
    client: &Client,
    job: &str,
    follow: bool,
    indices: Option<IndexSet>,
    json: bool,
) -> anyhow::Result<()> {
    let status = client.status(job).await?;
    if !follow && status.sites.is_empty() {
        terminal::warn(format_args!("job {} has not run, so it has no logs", status.id));
    }
    print(client, &status, follow, indices, json, &ProgressBar::hidden()).await
}

/// After a restart of the node it carries on from the byte where it was.
pub async fn print(
    client: &Client,
    status: &JobStatus,
    follow: bool,
    indices: Option<IndexSet>,
    json: bool,
    bar: &ProgressBar,
) -> anyhow::Result<()> {
    if status.batch.is_some() {
        return in_place::print_logs(client, status, follow, indices, json, bar).await;
    }
    let job = &status.id;
    let mut position =
        LogQuery { follow, indices: indices.map(|indices| indices.to_string()), ..LogQuery::default() };
    patiently(async || {
        let mut chunks = client.lines::<LogChunk>(&format!("jobs/{job}/logs"), &position).await?;
        while let Some(chunk) = chunks.try_next().await? {
            if chunk.index != position.index {
                (position.index, position.stdout, position.stderr) = (chunk.index, 0, 0);
            }
            let bytes = BASE64.decode(chunk.data.as_bytes())?;
            show(chunk.index, chunk.stream, &bytes, json, bar)?;
            *if chunk.stream == Stream::Stdout { &mut position.stdout } else { &mut position.stderr } +=
                bytes.len() as u64;
        }
        Ok(())
    })
    .await
}

pub fn show(index: u32, stream: Stream, bytes: &[u8], json: bool, bar: &ProgressBar) -> anyhow::Result<()> {
    let chunk = || LogChunk { index, stream, data: BASE64.encode(bytes) };
    // A bar would be drawn over a line that is not yet whole.
    if !bytes.ends_with(b"\n") {
        bar.finish_and_clear();
        bar.set_draw_target(ProgressDrawTarget::hidden());
    }
    bar.suspend(|| match stream {
        _ if json => terminal::write_out(format!("{}\n", serde_json::to_string(&chunk())?).as_bytes()),
        Stream::Stdout => terminal::write_out(bytes),
        Stream::Stderr => Ok(std::io::stderr().write_all(bytes)?),
    })
}
