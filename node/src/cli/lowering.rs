//! From a job in any dialect to what a node runs: a command with inputs and outputs.

use std::{os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, bail};
use gridmoot_config::job::{Dialect, Fate, JobFile, Pattern};

use super::{inputs::place_in_job, terminal};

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
    for name in std::mem::take(&mut job.exported) {
        if let (false, Ok(value)) = (job.env.contains_key(&name), std::env::var(&name)) {
            job.env.insert(name, value);
        }
    }
    let (steps, redirections) = (preparations(&job, directory)?, redirections(&job)?);
    if steps.is_empty() && redirections.is_empty() {
        return Ok(job);
    }
    // Otherwise it would be listed under the shell's name.
    job.name = job.name.or_else(|| Some(job.command.first()?.rsplit('/').next()?.to_owned()));
    let line = format!(
        "{}exec \"$@\"{redirections}",
        steps.iter().map(|step| format!("{step} && ")).collect::<String>()
    );
    job.command.splice(..0, ["/bin/sh", "-c", &line, "sh"].map(str::to_owned));
    if !job.outputs.is_empty() {
        for log in job.streams.output.iter().chain(&job.streams.error) {
            job.outputs.push(log.glob().parse()?);
        }
    }
    Ok(job)
}

/// What the job asks for that has no support at run time.
fn unsupported(job: &JobFile) -> Vec<String> {
    let varies = |input: &String| input.contains("{index}") || input.contains("{job}");
    let features = [
        (job.script.is_some(), "running a script as a batch job"),
        (job.tasks_per_node.is_some() && job.nodes.is_none(), "a limit on the tasks of each node"),
        (job.array_throttle.is_some(), "a limit on the elements that run at once"),
        (job.signal.is_some(), "a signal before the time limit"),
        (!job.dependencies.is_empty(), "dependencies"),
        (!job.tags.is_empty(), "tags"),
        (
            job.dialect != Dialect::Native && job.inputs.iter().any(varies),
            "inputs that differ between elements",
        ),
    ];
    let features = features.into_iter().filter(|(asked, _)| *asked).map(|(_, feature)| feature.to_owned());
    let home_only = job.home_only().map(|it| format!("line {}, {}: {}", it.line, it.text, it.reason));
    features.chain(home_only).collect()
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
    let logs = job.streams.output.iter().chain(&job.streams.error).cloned();
    for path in logs.chain(job.input_places.keys().map(|place| place.as_str().into())) {
        if path.to_string().contains('/') {
            steps.push(format!("mkdir -p \"$(dirname ./{})\"", word(&path)?));
        }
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

fn redirections(job: &JobFile) -> anyhow::Result<String> {
    let streams = &job.streams;
    let mut line = String::new();
    for (operator, file) in [("<", &streams.input), (">", &streams.output), ("2>", &streams.error)] {
        if let Some(file) = file {
            line += &format!(" {operator}{}", word(file)?);
        }
    }
    Ok(if streams.joined { line + " 2>&1" } else { line })
}

fn quoted(text: &str) -> anyhow::Result<String> {
    word(&text.into())
}

fn word(pattern: &Pattern) -> anyhow::Result<String> {
    pattern.shell_word().with_context(|| format!("gridmoot cannot yet fill in the name {pattern}"))
}
