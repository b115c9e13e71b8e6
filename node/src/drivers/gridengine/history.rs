//! Every user's past jobs, from `qacct`. The fields are those of sge_accounting(5).

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use jiff::{civil::DateTime, tz::TimeZone};

use super::{
    accounting::Record,
    text::{assigned, records, seconds},
};
use crate::drivers::{command::Commands, history::PastJob};

/// Each line of descent from Sun's has its own.
const TIME_FORMATS: [&str; 3] = ["%a %b %e %H:%M:%S %Y", "%m/%d/%Y %H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f"];
const NEVER: &str = "-/-";

pub async fn read(commands: &Commands, period: Duration) -> anyhow::Result<Vec<PastJob>> {
    let days = period.as_secs().div_ceil(86_400).to_string();
    let answer = commands.with_variable("TZ", "UTC").run("qacct", &["-d", &days, "-j"]).await;
    jobs(&answer.or_else(|failure| failure.excuse(&["no jobs running", "No such file"]))?)
}

fn jobs(printed: &str) -> anyhow::Result<Vec<PastJob>> {
    // A parallel job may have a record for each task. Its own comes last, and replaces them.
    let mut jobs = BTreeMap::new();
    for record in records(printed, "qname").iter().filter(|record| field(record, "start_time") != NEVER) {
        let (number, task) = (field(record, "jobnumber"), field(record, "taskid"));
        let job = job(record).with_context(|| format!("cannot read what qacct says of job {number}"))?;
        jobs.insert((number.to_owned(), task.to_owned()), job);
    }
    Ok(jobs.into_values().collect())
}

fn field<'a>(record: &'a Record, name: &str) -> &'a str {
    record.get(name).map_or("", String::as_str)
}

fn job(record: &Record) -> Option<PastJob> {
    let time = |name| {
        let clock =
            TIME_FORMATS.iter().find_map(|format| DateTime::strptime(format, field(record, name)).ok())?;
        Some(TimeZone::UTC.to_timestamp(clock).ok()?.as_second())
    };
    let is_zero = |name| field(record, name).split_whitespace().next() == Some("0");
    let started = time("start_time")?;
    Some(PastJob {
        user: field(record, "owner").to_owned(),
        submitted: time("qsub_time").unwrap_or(started),
        started,
        // `ru_wallclock` is zero for a job that failed.
        run_seconds: (time("end_time")? - started).try_into().unwrap_or(0),
        limit_seconds: assigned(field(record, "category"), "h_rt").and_then(seconds),
        cpus: field(record, "slots").parse().ok()?,
        succeeded: is_zero("failed") && is_zero("exit_status"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(number: u32, [submit, start, end]: [&str; 3]) -> String {
        format!(
            "=====\nqname short\nowner ada\njobnumber {number}\ntaskid undefined\nqsub_time {submit}\nstart_time {start}\n\
             end_time {end}\nslots 2\nfailed 0    \nexit_status 0\ncategory -l h_rt=600,h_vmem=1G -pe smp 2\n"
        )
    }

    #[test]
    fn times_are_read_in_each_form() {
        let job = PastJob {
            user: "ada".into(),
            submitted: 86_400,
            started: 86_405,
            run_seconds: 60,
            limit_seconds: Some(600),
            cpus: 2,
            succeeded: true,
        };
        for form in ["Fri Jan  2 @ 1970", "01/02/1970 @.250", "1970-01-02 @.250000"] {
            let times = ["00:00:00", "00:00:05", "00:01:05"].map(|clock| form.replace('@', clock));
            assert_eq!(
                jobs(&record(1, times.each_ref().map(String::as_str))).unwrap(),
                std::slice::from_ref(&job)
            );
        }
        assert!(jobs(&record(1, ["yesterday"; 3])).is_err());
    }

    #[test]
    fn a_parallel_job_counts_once_and_one_that_never_started_not_at_all() {
        let time = "Fri Jan  2 00:00:00 1970";
        let printed = [record(1, [NEVER, time, time]), record(1, [time; 3]), record(2, [time, NEVER, NEVER])];
        assert_eq!(jobs(&printed.concat()).unwrap().len(), 1);
    }
}
