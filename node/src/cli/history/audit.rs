//! What a `local` manager has run, from its node's audit records.

use std::{collections::HashMap, time::Duration};

use futures::TryStreamExt;
use gridmoot_protocol::{ids::Label, resources::CPUS};

use crate::{
    api::{
        audit::{AuditEntry, AuditQuery},
        types::{JobStatus, PageQuery, SiteState, SiteStatus},
    },
    cli::client::Client,
    drivers::history::{History, PastJob},
};

/// Each attempt is one job, however many elements it ran in turn.
pub async fn read(
    client: &Client,
    manager: &Label,
    period: Duration,
    cpus: Option<u64>,
) -> anyhow::Result<History> {
    let is_its = |share: &str| share.rsplit('@').next() == Some(manager.as_str());
    let query = AuditQuery { seconds: Some(period.as_secs()), users: None };
    let audited: Vec<AuditEntry> = client.lines("admin/audit", &query).await?.try_collect().await?;
    // A job waits at its origin, which alone knows since when.
    let own: Vec<JobStatus> =
        client.pages("jobs", PageQuery { all: true, ..PageQuery::default() }, usize::MAX).await?;
    let own: HashMap<&str, &JobStatus> = own.iter().map(|job| (job.id.as_str(), job)).collect();
    let job = |record: AuditEntry| {
        let known = own.get(record.job.as_str());
        let limit_each = known.and_then(|job| job.time_seconds);
        PastJob {
            user: record.user,
            submitted: known.map_or(record.accepted, |job| job.submitted).as_second(),
            started: record.accepted.as_second(),
            run_seconds: record.wall_seconds.round() as u64,
            limit_seconds: limit_each.map(|seconds| seconds * record.elements_run),
            cpus: record.cpus,
            succeeded: record.elements_succeeded == record.elements_run,
        }
    };
    let ran =
        audited.into_iter().filter(|record| record.ended && record.elements_run > 0 && is_its(&record.share));
    let sites: Vec<SiteStatus> = client.get("sites", &()).await?;
    let shares = sites.iter().filter(|site| site.state == SiteState::Home).flat_map(|site| &site.shares);
    let slots =
        shares.filter(|share| is_its(&share.name)).filter_map(|share| share.total.get(CPUS).copied()).max();
    Ok(History { cpus: cpus.or(slots).unwrap_or(0), jobs: ran.map(job).collect() })
}
