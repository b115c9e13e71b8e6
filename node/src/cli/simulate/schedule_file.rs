//! Where and when each job started, as CSV.

use std::{borrow::Cow, path::Path, time::Duration};

use gridmoot_replay::{Schedule, Workload};

pub fn write(path: &Path, workload: &Workload, schedule: &Schedule) -> csv::Result<()> {
    let name = |site: usize| as_text(&workload.sites[site].0);
    let mut file = csv::Writer::from_path(path)?;
    file.write_record(["home", "job", "site", "start"])?;
    for (job, start) in workload.jobs.iter().zip(&schedule.starts) {
        let nearest_second = (start.at + Duration::from_millis(500)).as_secs();
        file.serialize((name(job.home), job.number, name(start.site), nearest_second))?;
    }
    Ok(file.flush()?)
}

/// A spreadsheet would take a name with one of these first for a formula.
fn as_text(name: &str) -> Cow<'_, str> {
    if name.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{name}").into() } else { name.into() }
}
