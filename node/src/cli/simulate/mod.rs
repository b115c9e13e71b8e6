//! `simulate`: replays workload logs as a federation, beside what it is measured against.

mod chart;
mod comparison;
mod options;
mod report;
mod schedule_file;

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use gridmoot_replay::swf;

pub use self::options::Options;
use self::{
    comparison::{Comparison, Replays},
    report::Report,
};
use super::terminal;

pub fn run(options: &Options, json: bool) -> anyhow::Result<()> {
    let logs = swf::read_directory(&options.logs)?;
    ensure!(
        logs.iter().any(|log| !log.entries.is_empty()),
        "the logs in {} list no jobs",
        options.logs.display()
    );
    let conditions = options.conditions(&logs)?;
    warn_of_short_logs(&logs);
    let replay = |rotation| Replays::run(&logs, options.bypass.0, rotation, &conditions);
    let comparison = match options.rotations {
        Some(count) => Comparison::over_rotations(count, replay),
        None => replay_to_files(options, || replay(options.rotate))?,
    };
    let report = Report::new(options, &logs, comparison);
    if json { terminal::json(&report) } else { report.print() }
}

fn warn_of_short_logs(logs: &[swf::Log]) {
    let span = |logs: &[swf::Log]| {
        let submitted = || logs.iter().flat_map(|log| &log.entries).map(|entry| entry.submit);
        Some(submitted().max()? - submitted().min()?)
    };
    let whole = span(logs);
    let is_short = |log: &&swf::Log| span(std::slice::from_ref(log)).is_some_and(|own| Some(2 * own) < whole);
    let names = Vec::from_iter(logs.iter().filter(is_short).map(|log| log.name.as_str()));
    if !names.is_empty() {
        terminal::warn(format_args!(
            "these logs cover under half of the replay, so their sites are idle for the rest, which overstates the gain: {}",
            names.join(", ")
        ));
    }
}

fn replay_to_files(options: &Options, replay: impl FnOnce() -> Replays) -> anyhow::Result<Comparison> {
    let unwritable = |path: &Path| format!("cannot write {}", path.display());
    // A mistyped path should not cost a whole replay.
    for path in [&options.schedule, &options.chart].into_iter().flatten() {
        fs::File::options().create(true).append(true).open(path).with_context(|| unwritable(path))?;
    }
    let replays = replay();
    let comparison = replays.compare();
    if let Some(path) = &options.schedule {
        schedule_file::write(path, &replays.workload, &replays.schedules.federated)
            .with_context(|| unwritable(path))?;
    }
    if let Some(path) = &options.chart {
        fs::write(path, chart::draw(options.strategy, &replays, &comparison)?)
            .with_context(|| unwritable(path))?;
    }
    Ok(comparison)
}
