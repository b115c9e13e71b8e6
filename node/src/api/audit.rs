//! Who has run what at this site.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{extract::State, response::Response};
use gridmoot_protocol::{
    host::{AuditRecord, Hosted, HostedPhase},
    ids::Users,
    outcome::Report,
    resources::CPUS,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{
    admin::Admin,
    error::{ApiError, Parameters, field},
    status::json_time,
    stream_lines,
};
use crate::{
    blocking,
    daemon::{Core, Node},
};

const RECORDS_AT_ONCE: usize = 1024;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    /// How far to look back.
    pub seconds: Option<u64>,
    /// `name@site` or `site`.
    pub users: Option<String>,
}

/// One attempt that this site has hosted, or is hosting.
#[derive(Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    pub accepted: jiff::Timestamp,
    pub user: String,
    pub origin: String,
    pub origin_id: String,
    pub job: String,
    pub attempt: u32,
    pub share: String,
    /// `None` where it ran under the node's account, or in its sandbox.
    pub account: Option<String>,
    pub batch_id: Option<String>,
    pub ended: bool,
    pub cpus: u64,
    pub elements_run: u64,
    pub elements_succeeded: u64,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub input_files: u64,
    pub input_bytes: u64,
    pub result_bytes: u64,
}

fn entry(record: AuditRecord, ended: bool) -> AuditEntry {
    AuditEntry {
        accepted: json_time(record.accepted),
        user: record.owner.to_string(),
        origin: record.origin_name.to_string(),
        origin_id: record.origin.to_string(),
        job: record.attempt.job.to_string(),
        attempt: record.attempt.number,
        share: record.share.to_string(),
        account: record.account.map(|account| account.to_string()),
        batch_id: record.batch_id,
        ended,
        cpus: record.grant.get(CPUS),
        elements_run: record.ran.len(),
        elements_succeeded: record.succeeded.len(),
        wall_seconds: record.wall.as_secs_f64(),
        cpu_seconds: record.cpu.as_secs_f64(),
        input_files: record.inputs.files,
        input_bytes: record.inputs.bytes,
        result_bytes: record.result_bytes,
    }
}

fn still_here(core: &Core) -> Vec<(AuditRecord, bool)> {
    let record = |hosted: &Hosted| match &hosted.phase {
        HostedPhase::Released => None,
        HostedPhase::Ended(report) => Some((AuditRecord::of(hosted, report), true)),
        _ => Some((AuditRecord::of(hosted, &Report::default()), false)),
    };
    core.site.host().attempts().filter_map(record).collect()
}

/// Those still here, and then each origin's, oldest first.
pub async fn list(
    State(node): State<Arc<Node>>,
    _: Admin,
    Parameters(query): Parameters<AuditQuery>,
) -> Result<Response, ApiError> {
    let users: Option<Users> = query.users.map(|users| field("users", &users)).transpose()?;
    let (now, span) =
        (Timestamp::from(SystemTime::now()), query.seconds.map_or(Duration::MAX, Duration::from_secs));
    let wanted = move |record: &AuditRecord, ended: bool| {
        (!ended || now <= record.accepted + span)
            && users.as_ref().is_none_or(|users| users.include(&record.owner))
    };
    let (live, origins) = node
        .engine
        .read(|core| {
            (still_here(core), Vec::from_iter(core.site.origin().peers().map(|peer| peer.member.id)))
        })
        .await;
    Ok(stream_lines(async move |lines| {
        let listed = BTreeSet::from_iter(live.iter().map(|(record, _)| (record.origin, record.sequence)));
        for (record, ended) in live.into_iter().filter(|(record, ended)| wanted(record, *ended)) {
            lines.send(&entry(record, ended)).await;
        }
        for origin in origins {
            let mut next = Some(0);
            while let Some(from) = next {
                let (store, keys) =
                    (node.store.clone(), AuditRecord::key(origin, from)..=AuditRecord::key(origin, u64::MAX));
                let page: Vec<AuditRecord> =
                    blocking(move || store.range(keys).take(RECORDS_AT_ONCE).collect::<Result<_, _>>())
                        .await?;
                next = page.last().map(|last| last.sequence + 1);
                for record in page {
                    if wanted(&record, true) && !listed.contains(&(origin, record.sequence)) {
                        lines.send(&entry(record, true)).await;
                    }
                }
            }
        }
        Ok(())
    }))
}
