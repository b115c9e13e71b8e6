//! What gridmoot understood of a job, for `check` and for a dry run.

use bytesize::ByteSize;
use gridmoot_config::job::{Dialect, JobFile, Script, Signal, Streams};
use gridmoot_protocol::{
    resources::{CPUS, GPUS, MEMORY},
    spec::LEASE_SECONDS_DEFAULT,
    time::describe_seconds,
};
use serde_json::{Value, json};

use super::{
    inputs::Listing,
    show::{self, Fields},
    terminal::{self, say},
};
use crate::api::types::{SiteVerdict, amounts};

const DIRECTIVE_CHARS_SHOWN: usize = 48;

pub fn show(job: &JobFile, json: bool) -> anyhow::Result<()> {
    if json {
        return terminal::json(&job_json(job));
    }
    job_fields(job).print()?;
    print_directives(job)
}

pub fn show_dry_run(
    job: &JobFile,
    inputs: &Listing,
    verdicts: &[SiteVerdict],
    json: bool,
) -> anyhow::Result<()> {
    if json {
        let mut report = job_json(job);
        report["input_bytes"] = inputs.bytes().into();
        report["awaited_inputs"] = serde_json::to_value(&inputs.awaited)?;
        report["prospects"] = serde_json::to_value(verdicts)?;
        return terminal::json(&report);
    }
    let mut fields = job_fields(job);
    fields.add(
        "to send",
        (inputs.len() > 0)
            .then(|| format!("{} in {} files and directories", ByteSize(inputs.bytes()), inputs.len())),
    );
    fields.add("from parents", &inputs.awaited);
    fields.add("prospects", verdicts.iter().map(|verdict| format!("{} {}", verdict.site, verdict.reason)));
    fields.print()?;
    print_directives(job)
}

fn job_json(job: &JobFile) -> Value {
    let stated = |name| Some(job.resources.quantities.get(name)).filter(|amount| *amount > 0);
    let mut report = json!({
        "kind": "job",
        "name": job.name,
        "project": job.project,
        "command": job.command,
        "cpus": stated(CPUS).or(job.tasks.or(job.nodes).map(u64::from)),
        "tasks": job.tasks,
        "nodes": job.nodes,
        "queue": job.queue.as_ref().map(ToString::to_string),
        "rerunnable": job.rerunnable,
        "lease_seconds": job.lease_seconds,
        "gpus": stated(GPUS),
        "memory_bytes": stated(MEMORY),
        "resources": amounts(&job.resources),
        "time_seconds": job.time_seconds,
        "array": job.array.as_ref().map(ToString::to_string),
        "array_size": job.array.as_ref().map(|array| array.len()),
        "inputs": job.inputs,
        "outputs": job.outputs,
        "env": job.env,
        "sites": job.sites,
        "exclude_sites": job.exclude_sites,
    });
    let from_other_dialects = json!({
        "dialect": job.dialect,
        "directives": job.directives,
        "home_only": job.home_only().next().is_some(),
        "in_place": job.runs_in_place(),
        "script": job.script.as_ref().map(|script| json!({
            "interpreter": script.interpreter,
            "calls_srun": script.calls_srun,
            "calls_mpirun": script.calls_mpirun,
            "environment_tools": script.environment_tools,
            "absolute_paths": script.absolute_paths,
        })),
        "tags": job.tags,
        "exported": job.exported,
        "tasks_per_node": job.tasks_per_node,
        "gpu_model": job.gpu_model,
        "gpu_memory_bytes": job.gpu_memory_bytes,
        "scratch_bytes": job.scratch_bytes,
        "signal": job.signal,
        "partitions": job.partitions,
        "constraints": job.constraints,
        "modules": job.modules,
        "needs": job.needs,
        "data": job.data,
        "anywhere": job.anywhere,
        "throttle": job.throttle,
        "after": job.after,
        "inputs_from": job.inputs_from,
        "input_places": job.input_places,
        "executables": job.executables,
        "streams": job.streams,
        "appends": job.appends,
    });
    for (name, value) in from_other_dialects.as_object().into_iter().flatten() {
        report[name] = value.clone();
    }
    report
}

fn job_fields(job: &JobFile) -> Fields {
    let mut resources = job.resources.clone();
    if resources.quantities.get(CPUS) == 0 {
        resources.quantities.set(CPUS, job.tasks.or(job.nodes).unwrap_or(1).into());
    }
    let mut fields = Fields::default();
    fields.add("read as", (job.dialect != Dialect::Native).then_some(job.dialect));
    fields.add("name", &job.name).add("project", &job.project).add("tags", &job.tags);
    fields.add("command", (!job.command.is_empty()).then(|| show::quoted(&job.command)));
    job.script.iter().for_each(|script| add_script(&mut fields, script));
    fields.add("needs", [show::needs(&amounts(&resources), job.time_seconds)]);
    fields.add("tasks", job.tasks).add("nodes", job.nodes).add("queue", &job.queue);
    add_requirements(&mut fields, job);
    let lease = describe_seconds(job.lease_seconds.unwrap_or(LEASE_SECONDS_DEFAULT));
    fields.add("rerunnable", job.rerunnable.then(|| format!("after its host is silent for {lease}")));
    fields.add("array", job.array.as_ref().map(|array| format!("{array} ({} elements)", array.len())));
    fields.add("throttle", job.throttle).add("after", &job.after).add("inputs from", &job.inputs_from);
    fields.add("inputs", &job.inputs);
    fields.add("placed", job.input_places.iter().map(|(place, input)| format!("{input} as {place}")));
    fields.add("outputs", &job.outputs);
    let by_default = job.outputs.is_empty() && !job.runs_in_place();
    fields.add("outputs", by_default.then_some("whatever the job creates or changes"));
    fields.add("variables", job.env.iter().map(|(name, value)| format!("{name}={value}")));
    fields.add("passed on", &job.exported);
    let Streams { input, output, error, joined } = &job.streams;
    fields.add("stdin", input).add("stdout", output).add("stderr", error);
    fields
        .add("stderr", joined.then_some("with stdout"))
        .add("logs", job.appends.then_some("are appended to"));
    fields.add("only at", &job.sites).add("never at", &job.exclude_sites);
    fields.add("travels", travels(job));
    fields
}

fn add_script(fields: &mut Fields, script: &Script) {
    fields.add("interpreter", [script.interpreter.join(" ")]);
    fields.add(
        "calls",
        script.calls_srun.then_some("srun").into_iter().chain(script.calls_mpirun.then_some("mpirun")),
    );
    fields.add("also calls", &script.environment_tools);
    fields.add(
        "absolute paths",
        script.absolute_paths.iter().map(|used| format!("{} (line {})", used.path, used.line)),
    );
}

fn add_requirements(fields: &mut Fields, job: &JobFile) {
    fields.add("tasks per node", job.tasks_per_node).add("GPU model", &job.gpu_model);
    fields
        .add("GPU memory", job.gpu_memory_bytes.map(ByteSize))
        .add("scratch", job.scratch_bytes.map(ByteSize));
    fields.add("partitions", &job.partitions).add("constraints", &job.constraints);
    fields.add("modules", &job.modules).add("also needs", &job.needs).add("data sets", &job.data);
    let warning = |Signal { number, seconds_before, to_script }: &Signal| {
        format!(
            "{number} to {}, {seconds_before}s before the limit",
            if *to_script { "the script" } else { "its tasks" }
        )
    };
    fields.add("signal", job.signal.as_ref().map(warning));
}

fn travels(job: &JobFile) -> Option<&'static str> {
    if job.runs_in_place() && job.home_only().next().is_some() {
        Some("no: it has home-only directives, and runs in place at home")
    } else if job.home_only().next().is_some() {
        Some("no: it has home-only directives")
    } else if job.is_tied_to_its_directory() {
        Some("not until it names its inputs or says --anywhere; it runs in place at home")
    } else {
        (job.dialect != Dialect::Native).then_some("yes")
    }
}

fn print_directives(job: &JobFile) -> anyhow::Result<()> {
    if job.directives.is_empty() {
        return Ok(());
    }
    let rows = job.directives.iter().map(|directive| {
        let mut text: String = directive.text.chars().take(DIRECTIVE_CHARS_SHOWN).collect();
        text += if text.len() < directive.text.len() { "..." } else { "" };
        [directive.line.to_string(), text, directive.fate.to_string(), directive.reason.clone()]
    });
    say!("");
    terminal::table(Some(["LINE", "DIRECTIVE", "FATE", "REASON"]), rows)
}
