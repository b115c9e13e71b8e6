//! From a job in any dialect to what a node runs: a command or a script, with inputs and outputs.

use std::{os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, bail};
use gridmoot_config::job::{Dialect, Fate, JobFile, Pattern};

use super::{home_ties, inputs::place_in_job, log_names, terminal};
use crate::api::types::{Scheduler, ScriptRequest, Text};

/// Refuses a job rather than leave out one of its requirements.
pub fn to_plain_job(mut job: JobFile, directory: &Path) -> anyhow::Result<JobFile> {
    let lacking = unsupported(&job);
    if !lacking.is_empty() {
        bail!(
            "this {} needs what gridmoot cannot run yet:\n  {}\n`gridmoot check FILE` shows what it understood",
            job.dialect,
            lacking.join("\n  ")
        );
    }
    for it in job.directives.iter().filter(|directive| directive.fate == Fate::Dropped) {
        terminal::warn(format_args!("line {}, {}, is dropped: {}", it.line, it.text, it.reason));
    }
    pass_on_exported(&mut job);
    home_ties::warn(&job);
    log_names::settle(&mut job, directory)?;
    let steps = preparations(&job, directory)?;
    if !steps.is_empty() {
        // Otherwise it would be listed under the shell's name.
        job.name = job.name.or_else(|| Some(job.command.first()?.rsplit('/').next()?.to_owned()));
        let line = format!("{} && exec \"$@\"", steps.join(" && "));
        job.command.splice(..0, ["/bin/sh", "-c", &line, "sh"].map(str::to_owned));
    }
    Ok(job)
}

pub fn pass_on_exported(job: &mut JobFile) {
    for name in std::mem::take(&mut job.exported) {
        if let (false, Ok(value)) = (job.env.contains_key(&name), std::env::var(&name)) {
            job.env.insert(name, value);
        }
    }
}

/// As few as hold the tasks, where the job limits those of each node.
pub fn nodes(job: &JobFile) -> Option<u32> {
    job.nodes.or_else(|| Some(job.tasks?.div_ceil(job.tasks_per_node?.max(1))))
}

pub fn scheduler(job: &JobFile) -> Option<Scheduler> {
    match job.dialect {
        Dialect::Slurm => Some(Scheduler::Slurm),
        Dialect::Pbs => Some(Scheduler::Pbs),
        Dialect::GridEngine => Some(Scheduler::GridEngine),
        _ => None,
    }
}

pub fn script(job: &JobFile) -> Option<ScriptRequest> {
    let (script, scheduler) = (job.script.clone()?, scheduler(job));
    let text =
        String::from_utf8(script.text).map_or_else(|error| Text::Bytes(error.into_bytes()), Text::Utf8);
    Some(ScriptRequest { text, interpreter: home_ties::interpreter(script.interpreter), scheduler })
}

/// What the job asks for that has no support at run time.
fn unsupported(job: &JobFile) -> Vec<String> {
    let is_misnamed = job.dialect != Dialect::Native
        && job.inputs.iter().any(|input| input.contains("{job}"))
        || job.input_places.values().any(|input| input.contains("{index}"));
    let misnamed = is_misnamed
        .then(|| "an input whose name holds the job's id, or that is renamed for each element".to_owned());
    let home_only = job.home_only().map(|it| format!("line {}, {}: {}", it.line, it.text, it.reason));
    misnamed.into_iter().chain(home_only).collect()
}

/// Shell commands that lay out the job's directory as its description expects.
fn preparations(job: &JobFile, directory: &Path) -> anyhow::Result<Vec<String>> {
    let (mut steps, mut links) = (Vec::new(), Vec::new());
    for (place, input) in &job.input_places {
        let arrival = place_in_job(directory, input)?;
        if arrival != place.as_ref() {
            links.push(format!(
                "ln -s \"$PWD\"/{} ./{}",
                quoted(&arrival.to_string_lossy())?,
                quoted(place.as_str())?
            ));
        }
    }
    for (parent, _) in job.input_places.keys().filter_map(|place| place.as_str().rsplit_once('/')) {
        steps.push(format!("mkdir -p ./{}", quoted(parent)?));
    }
    steps.append(&mut links);
    for program in &job.executables {
        let input = job.input_places.get(program).map_or(program.as_str(), String::as_str);
        if directory.join(input).metadata().is_ok_and(|file| file.permissions().mode() & 0o100 == 0) {
            steps.push(format!("chmod +x ./{}", quoted(program.as_str())?));
        }
    }
    Ok(steps)
}

fn quoted(text: &str) -> anyhow::Result<String> {
    Pattern::from(text).shell_word().context("a path has no form that a shell reads")
}
