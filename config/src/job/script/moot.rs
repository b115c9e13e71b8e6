//! `#MOOT` lines: the options of `gridmoot submit`, which override a scheduler's directives.

use gridmoot_protocol::{
    resources::{CPUS, GPUS, MEMORY},
    workflow::{After, Tag},
};

use super::{
    Marked,
    getopt::{Found, Options},
    words,
};
use crate::{
    job::{
        amounts::{count, items, parsed, positive},
        ledger::{Judged, kept},
        overrides,
        reading::Reading,
    },
    source::FileError,
    units::{Size, Span},
};

const SUBMIT: Options = Options(&["
    after: anywhere array/a: cpus/c: data: env/e: exclude-site: gpus: gpu-memory: gpu-model: input/i:
    input-from: lease: memory,mem/m: name: needs: nodes: output/o: project: queue,partition/q: rerunnable scratch:
    site: tag: tasks,ntasks: time/t:"]);

pub fn read(reading: &mut Reading, lines: &[Marked]) -> Result<(), FileError> {
    // It may restrict where the job runs, so it cannot just be passed over.
    if let Some(late) = lines.iter().find(|line| line.first_command.is_some()) {
        return Err(reading.source.error_at_line(late.line, "move this #MOOT line above the first command"));
    }
    for option in SUBMIT.find(reading, words::of(reading, lines)?)? {
        let judged = apply(reading, &option);
        reading.record(option.line, &option.text, judged)?;
        overrides::settings(option.name.unwrap_or_default())
            .iter()
            .for_each(|setting| reading.supersede(setting));
    }
    Ok(())
}

fn apply(reading: &mut Reading, option: &Found) -> Judged {
    let (job, value) = (&mut reading.job, option.value.as_str());
    if let (Some(name), Some(stray)) = (option.name, option.strays.first()) {
        return Err(format!("{stray:?} belongs to no option: repeat --{name}, or put its value in quotes"));
    }
    let names = || items(value).map(str::to_owned);
    let sites = || items(value).map(parsed).collect::<Result<Vec<_>, _>>();
    match option.name.unwrap_or_default() {
        "name" => job.name = Some(value.to_owned()),
        "cpus" => job.resources.quantities.set(CPUS, positive(value)?),
        "gpus" => job.resources.quantities.set(GPUS, count(value)?),
        "memory" => job.resources.quantities.set(MEMORY, parsed::<Size>(value)?.0),
        "tasks" => (job.tasks, job.tasks_per_node) = (Some(positive(value)? as u32), None),
        "nodes" => (job.nodes, job.tasks_per_node) = (Some(positive(value)? as u32), None),
        "gpu-model" => job.gpu_model = Some(value.to_owned()),
        "gpu-memory" => job.gpu_memory_bytes = Some(parsed::<Size>(value)?.0),
        "scratch" => job.scratch_bytes = Some(parsed::<Size>(value)?.0),
        "queue" => (job.queue, job.partitions) = (Some(parsed(value)?), Vec::new()),
        "time" => job.time_seconds = Some(parsed::<Span>(value)?.seconds()),
        "project" => job.project = Some(parsed(value)?),
        "lease" => job.lease_seconds = Some(parsed::<Span>(value)?.seconds()),
        "rerunnable" => job.rerunnable = true,
        "anywhere" => job.anywhere = true,
        "input" => job.inputs.push(value.to_owned()),
        "output" => job.outputs.push(parsed(value)?),
        "site" => job.sites.extend(sites()?),
        "exclude-site" => job.exclude_sites.extend(sites()?),
        "needs" => job.needs.extend(names()),
        "data" => job.data.extend(names()),
        "tag" => job.tags.extend(
            items(value)
                .map(|tag| parsed::<Tag>(tag).map(|tag| tag.to_string()))
                .collect::<Result<Vec<_>, _>>()?,
        ),
        "env" => reading.variable(value),
        "array" => drop(reading.array(value)?),
        "after" => job.after.extend(parsed::<After>(value)?.clauses()),
        "input-from" => job.inputs_from.extend(names()),
        _ => return Err(format!("a #MOOT line has no option {}", option.text)),
    }
    Ok(kept("gridmoot's own option"))
}
