//! Every user's past jobs at this access point, from `condor_history`.

use std::time::Duration;

use anyhow::Context;
use serde_json::Value;

use super::ads;
use crate::drivers::{command::Commands, history::PastJob};

const ATTRIBUTES: &str = "Owner,QDate,JobCurrentStartDate,EnteredCurrentStatus,CpusProvisioned,RequestCpus,\
                          AllowedJobDuration,AllowedExecuteDuration,JobStatus,ExitCode,LastRemoteWallClockTime";
/// Jobs of the scheduler, grid and local universes take no slot of the pool.
const RAN_IN_A_SLOT: &str = "NumJobStarts > 0 && !member(JobUniverse, {7, 9, 12})";

pub async fn read(commands: &Commands, period: Duration) -> anyhow::Result<Vec<PastJob>> {
    let constraint = format!("{RAN_IN_A_SLOT} && QDate >= time() - {}", period.as_secs());
    let options = ["-json", "-attributes", ATTRIBUTES, "-constraint", &constraint];
    let listing = commands.run("condor_history", &options).await?;
    let ads: Vec<Value> = ads(&listing).context("cannot read what condor_history printed")?;
    Ok(ads.iter().filter_map(job).collect())
}

/// Its last run. An attribute that is an expression counts as missing.
fn job(ad: &Value) -> Option<PastJob> {
    const COMPLETED: u8 = 4;
    let first_of = |names: [&str; 2]| names.into_iter().find_map(|name| ad[name].as_u64());
    let started = ad["JobCurrentStartDate"].as_i64()?;
    // A job may have been held for days between its last run and its removal.
    let ran = ad["LastRemoteWallClockTime"]
        .as_f64()
        .or(Some(ad["EnteredCurrentStatus"].as_f64()? - started as f64))?;
    Some(PastJob {
        user: ad["Owner"].as_str().unwrap_or_default().to_owned(),
        submitted: ad["QDate"].as_i64()?,
        started,
        run_seconds: ran as u64,
        limit_seconds: first_of(["AllowedJobDuration", "AllowedExecuteDuration"]),
        cpus: first_of(["CpusProvisioned", "RequestCpus"]).unwrap_or(1),
        succeeded: ad["JobStatus"] == COMPLETED && ad["ExitCode"] == 0,
    })
}
