//! The files that stand for a job's streams, named so that they travel and replace nothing.

use std::path::{Component, Path};

use gridmoot_config::job::{Dialect, JobFile, Pattern, Piece};

use super::{inputs::place_in_job, terminal};

pub fn settle(job: &mut JobFile, directory: &Path) -> anyhow::Result<()> {
    let is_file = |name: &&mut Pattern| !name.to_string().starts_with("/dev/");
    for log in job.streams.output.iter_mut().chain(&mut job.streams.error).filter(is_file) {
        // qsub adds the index to its own names, and the array may have come from an option.
        let is_qsub = matches!(job.dialect, Dialect::Pbs | Dialect::GridEngine);
        if is_qsub && job.array.is_some() && log.pieces().last() == Some(&Piece::JobId) {
            *log = format!("{log}.{{index}}").into();
        }
        let written = log.to_string();
        *log = within(directory, &written).into();
        if let Some(reason) = rename(log, directory, job.appends) {
            terminal::warn(format_args!("the log {written} comes home as {log}: {reason}"));
        }
        if !job.outputs.is_empty() {
            job.outputs.push(log.glob().parse()?);
        }
    }
    let Some(input) = job.streams.input.iter_mut().find(is_file) else { return Ok(()) };
    let mut source = input.to_string();
    match job.input_places.iter().find(|(place, _)| place.as_str() == source) {
        Some((_, placed)) => source.clone_from(placed),
        None if !job.inputs.contains(&source) => job.inputs.push(source.clone()),
        None => {}
    }
    if input.is_literal() {
        *input = place_in_job(directory, &source)?.to_string_lossy().as_ref().into();
    }
    Ok(())
}

fn within(directory: &Path, name: &str) -> String {
    let path = Path::new(name);
    path.strip_prefix(directory).or(path.strip_prefix(".")).unwrap_or(path).to_string_lossy().into_owned()
}

/// Says why, if the log cannot have the name that its job gave it.
fn rename(log: &mut Pattern, directory: &Path, appends: bool) -> Option<&'static str> {
    let name = log.to_string();
    let mut reason = None;
    let is_plain =
        |part| matches!(part, Component::Normal(part) if !part.as_encoded_bytes().starts_with(b"."));
    // Nothing expands these at a host, and a directory named `~` is a trap.
    let is_elsewhere = name.starts_with(['~', '$']) && name.contains('/');
    if is_elsewhere || !Path::new(&name).components().all(is_plain) {
        *log = name.rsplit('/').next().unwrap_or_default().trim_start_matches('.').to_owned().into();
        reason = Some("results land in the submit directory, under names without a leading dot");
    }
    let is_unique = log.pieces().iter().any(|piece| matches!(piece, Piece::JobId | Piece::ElementId));
    let matching = format!("{}/{}", glob::Pattern::escape(&directory.to_string_lossy()), log.glob());
    if directory.join(log.to_string()).is_dir() {
        *log = Path::new(&log.to_string()).join("{name}.{element}.log").to_string_lossy().into_owned().into();
        reason = Some("that name is a directory");
    } else if (appends || reason.is_some())
        && !is_unique
        && glob::glob(&matching).is_ok_and(|mut found| found.next().is_some())
    {
        // A file that merely has the same last name is not the log's to replace.
        *log = format!("{log}.{{job}}").into();
        reason = reason.or(Some("a job that travels cannot append to the file here"));
    }
    reason
}
