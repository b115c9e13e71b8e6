//! `status` and `jobs`.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use gridmoot_protocol::{resources, time::describe_seconds};

use super::{
    client::Client,
    terminal::{self, say},
};
use crate::api::types::{
    Amount, Counts, ElementStatus, JobStatus, PageQuery, PlacementStatus, Transfer, tally,
};

const JOBS_SHOWN: usize = 50;

pub async fn status(client: &Client, job: &str, elements: bool, json: bool) -> anyhow::Result<()> {
    let job = client.status(job).await?;
    if elements {
        return self::elements(client, &job, json).await;
    }
    if json {
        return terminal::json(&job);
    }
    let mut rows = Fields::default();
    rows.add("id", [&job.id]).add("name", [&job.name]).add("owner", [&job.owner]).add("state", [job.state]);
    rows.add("submitted at", client.roamer().map(|_| &job.origin));
    rows.add("cause", &job.reason).add("exit code", job.exit_code);
    rows.add("site", job.site.as_ref().map(|_| sites_of(&job)));
    rows.add("batch job", job.batch.as_ref().map(|it| format!("{} in {}", it.job.number, it.job.manager)));
    rows.add("array", &job.array).add("elements", job.array.as_ref().map(|_| tally(&job.elements)));
    rows.add("throttle", job.throttle)
        .add("after", &job.after)
        .add("inputs from", &job.inputs_from)
        .add("tags", &job.tags);
    rows.add("waiting", job.waiting_for.iter().map(|verdict| format!("{} {}", verdict.site, verdict.reason)));
    rows.add("note", job.notes.iter().chain(&job.remarks));
    let fetch = || format!("are safe at the site, and not yet written: run `gridmoot fetch {}`", job.id);
    rows.add("outputs", (job.unfetched && job.state.is_final()).then(fetch));
    rows.add("transfer", job.transfer.map(moved));
    rows.add("command", [quoted(&job.command)])
        .add("needs", [needs(&job.resources, job.time_seconds)])
        .add("directory", &job.directory);
    rows.add("submitted", [when(job.submitted)])
        .add("started", job.started.map(when))
        .add("finished", job.finished.map(when));
    rows.print()
}

async fn elements(client: &Client, job: &JobStatus, json: bool) -> anyhow::Result<()> {
    let elements: Vec<ElementStatus> =
        client.pages(&format!("jobs/{}/elements", job.id), Default::default(), usize::MAX).await?;
    if json {
        return terminal::json(&elements);
    }
    let row = |element: ElementStatus| {
        let cause = element.reason.into_iter().chain(element.remark).collect::<Vec<_>>().join("; ");
        let seconds = format!("{:.2}", element.wall_seconds);
        [
            element.index.to_string(),
            element.state.to_string(),
            element.site,
            element.exit_code.to_string(),
            seconds,
            cause,
        ]
    };
    terminal::table(
        Some(["INDEX", "STATE", "SITE", "EXIT", "SECONDS", "CAUSE"]),
        elements.into_iter().map(row),
    )
}

pub async fn jobs(client: &Client, limit: Option<usize>, which: PageQuery, json: bool) -> anyhow::Result<()> {
    let shown = limit.unwrap_or(if json { usize::MAX } else { JOBS_SHOWN });
    let (jobs, failures) = client.jobs(which.clone(), shown.saturating_add((!json).into())).await?;
    failures.iter().for_each(|error| terminal::warn(format_args!("{error:#}")));
    if json {
        return terminal::json(&jobs);
    }
    if jobs.is_empty() {
        match which.tag {
            _ if !failures.is_empty() => {}
            Some(tags) => say!("None of your jobs is tagged {tags}"),
            None => say!("No jobs yet. Try: gridmoot run -- hostname"),
        }
        return Ok(());
    }
    let row = |job: &JobStatus| {
        let done = format!("{}/{}", ended(&job.elements), total(&job.elements));
        let site = if job.sites.len() > 1 {
            format!("{} sites", job.sites.len())
        } else {
            or_dash(job.site.as_ref())
        };
        [
            job.id.clone(),
            job.state.to_string(),
            site,
            done,
            or_dash(job.exit_code),
            when(job.submitted),
            job.owner.clone(),
            job.name.clone(),
        ]
    };
    terminal::table(
        Some(["ID", "STATE", "SITE", "DONE", "EXIT", "SUBMITTED", "OWNER", "NAME"]),
        jobs.iter().take(shown).map(row),
    )?;
    if jobs.len() > shown {
        terminal::warn("there are older jobs: raise --limit to see them");
    }
    Ok(())
}

/// A table of names and values, leaving out those with no value.
#[derive(Default)]
pub struct Fields(Vec<[String; 2]>);

impl Fields {
    pub fn add(&mut self, name: &str, values: impl IntoIterator<Item: ToString>) -> &mut Self {
        let names = std::iter::once(name).chain(std::iter::repeat(""));
        self.0.extend(names.zip(values).map(|(name, value)| [name.to_owned(), value.to_string()]));
        self
    }

    pub fn add_placement(&mut self, placement: &PlacementStatus) -> &mut Self {
        self.add("placement", [placement.to_string()].iter().chain(&placement.problem))
    }

    pub fn print(self) -> anyhow::Result<()> {
        terminal::table(None, self.0)
    }
}

pub fn ended(counts: &Counts) -> u64 {
    counts.succeeded + counts.failed + counts.cancelled
}

pub fn total(counts: &Counts) -> u64 {
    ended(counts) + counts.waiting + counts.staging + counts.queued + counts.running + counts.returning
}

pub fn moved(transfer: Transfer) -> String {
    format!("{}/{}", ByteSize(transfer.moved_bytes), ByteSize(transfer.total_bytes))
}

pub fn sites_of(job: &JobStatus) -> String {
    let site = |(name, count): (&String, &u64)| {
        if job.array.is_some() { format!("{name} ({count})") } else { name.clone() }
    };
    job.sites.iter().map(site).collect::<Vec<_>>().join(", ")
}

pub fn needs(amounts: &BTreeMap<String, Amount>, time_seconds: Option<u64>) -> String {
    let amounts = amounts.iter().map(|(name, amount)| match amount {
        Amount::Quantity(amount) => resources::describe(name, *amount),
        Amount::Attribute(value) => format!("{name} = {value}"),
    });
    amounts.chain(time_seconds.map(describe_seconds)).collect::<Vec<_>>().join(", ")
}

/// A command with the bounds of its arguments made plain.
pub fn quoted(command: &[String]) -> String {
    let plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%".contains(c))
    };
    let words = command
        .iter()
        .map(|word| if plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) });
    words.collect::<Vec<_>>().join(" ")
}

pub fn when(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
