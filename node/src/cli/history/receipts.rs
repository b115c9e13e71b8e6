//! What a `local` manager has run, from its node's receipts.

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
    let receipts: Vec<AuditEntry> = client.lines("admin/audit", &query).await?.try_collect().await?;
    // A job waits at its origin, which alone knows since when.
    let own: Vec<JobStatus> =
        client.pages("jobs", PageQuery { all: true, ..PageQuery::default() }, usize::MAX).await?;
    let own: HashMap<&str, &JobStatus> = own.iter().map(|job| (job.id.as_str(), job)).collect();
    let job = |receipt: AuditEntry| {
        let known = own.get(receipt.job.as_str());
        let limit_each = known.and_then(|job| job.time_seconds);
        PastJob {
            user: receipt.user,
            submitted: known.map_or(receipt.accepted, |job| job.submitted).as_second(),
            started: receipt.accepted.as_second(),
            run_seconds: receipt.wall_seconds.round() as u64,
            limit_seconds: limit_each.map(|seconds| seconds * receipt.elements_run),
            cpus: receipt.cpus,
            succeeded: receipt.elements_succeeded == receipt.elements_run,
        }
    };
    let ran = receipts
        .into_iter()
        .filter(|receipt| receipt.ended && receipt.elements_run > 0 && is_its(&receipt.share));
    let sites: Vec<SiteStatus> = client.get("sites", &()).await?;
    let shares = sites.iter().filter(|site| site.state == SiteState::Home).flat_map(|site| &site.shares);
    let slots =
        shares.filter(|share| is_its(&share.name)).filter_map(|share| share.total.get(CPUS).copied()).max();
    Ok(History { cpus: cpus.or(slots).unwrap_or(0), jobs: ran.map(job).collect() })
}
