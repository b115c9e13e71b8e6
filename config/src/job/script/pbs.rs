//! `#PBS` lines, of PBS Professional (`select`) and of Torque (`nodes`).

use super::{
    Marked,
    getopt::{Found, Options},
    words,
};
use crate::{
    job::{
        Pattern, Piece,
        amounts::{boolean, bytes, colon_seconds, count, items, positive},
        ledger::{Judged, Verdict, common, dropped, home_only, kept, translated},
        reading::Reading,
        shape::Per,
    },
    source::FileError,
};

/// qsub has only letters. The names are ours.
const QSUB: Options = Options(&["
    start/a: account/A: checkpoint/c: prefix/C: directory/d: error/e: hold/h interactive/I join/j: array/J:
    keep/k: resources/l: mail/m: mail-to/M: exclusive/n job-name/N: output/o: priority/p: project/P: queue/q:
    rerun/r: remove/R: shell/S: indices/t: user/u: variables/v: environment/V workdir/w: attributes/W: quiet/z"]);
const LOG_MARKS: [(&str, Piece); 9] = [
    ("^array_index^", Piece::Index(0)),
    ("$PBS_ARRAYID", Piece::Index(0)),
    ("${PBS_ARRAYID}", Piece::Index(0)),
    ("$PBS_JOBID", Piece::ElementId),
    ("${PBS_JOBID}", Piece::ElementId),
    ("$PBS_JOBNAME", Piece::JobName),
    ("${PBS_JOBNAME}", Piece::JobName),
    ("$USER", Piece::User),
    ("${USER}", Piece::User),
];

/// Like nodes, in `select` or `nodes`.
#[derive(Default)]
struct Chunk {
    count: u64,
    tasks: u64,
    cpus: u64,
    gpus: u64,
    memory: u64,
}

pub fn read(reading: &mut Reading, lines: &[Marked]) -> Result<(), FileError> {
    let mut joins_error = false;
    for marked in lines {
        // Line by line, and with no long options, since other systems use this mark for theirs.
        if marked.rest.trim_start().starts_with("--") {
            reading.note(marked.line, marked.text, common::unknown());
            continue;
        }
        for option in QSUB.find(reading, words::of(reading, &[*marked])?)? {
            take(reading, &option)?;
            if option.name == Some("join") {
                joins_error = option.value.eq_ignore_ascii_case("eo");
            }
        }
    }
    reading.default_name();
    reading.default_qsub_logs();
    if joins_error {
        reading.job.streams.output = reading.job.streams.error.clone();
        reading.job.at_home.default_logs[0] = reading.job.at_home.default_logs[1];
    }
    Ok(())
}

fn take(reading: &mut Reading, option: &Found) -> Result<(), FileError> {
    let name = option.name.unwrap_or_default();
    // A space after a comma splits a list.
    let value = [option.value.as_str()].into_iter().chain(option.strays.iter().map(String::as_str));
    let value = value.collect::<Vec<_>>().join(" ");
    if name == "resources" {
        for item in items(&value).flat_map(separate_walltime) {
            let (key, amount) = item.split_once('=').unwrap_or((item, ""));
            let key = key.trim().to_lowercase();
            let judged = resource(reading, &key, amount.trim()).or_else(|fault| match amount.contains('<') {
                true => Ok(home_only("still holds a <placeholder>, so its amounts are unknown")),
                false => Err(fault),
            });
            reading.record(option.line, &format!("-l {item}"), judged)?;
            reading.supersede(&format!("-l {key}"));
        }
        return Ok(());
    }
    let judged = apply(reading, name, &value);
    reading.record(option.line, &option.text, judged)?;
    if ["job-name", "queue", "output", "error", "array", "indices", "join"].contains(&name) {
        reading.supersede(if name == "queue" { "partition" } else { name });
    }
    Ok(())
}

/// Torque lets `nodes=1:ppn=4:walltime=1:00:00` pass.
fn separate_walltime(item: &str) -> Vec<&str> {
    item.find(":walltime=").map_or(vec![item], |at| vec![&item[..at], &item[at + 1..]])
}

fn apply(reading: &mut Reading, name: &str, value: &str) -> Judged {
    // A host may come before the path.
    let log = || Pattern::with_marks(value.split_once(':').map_or(value, |(_, path)| path), &LOG_MARKS);
    Ok(match name {
        "job-name" => reading.name(value),
        "queue" => reading.partitions(value),
        "array" | "indices" => reading.array(value)?,
        "output" => reading.output_log(log()),
        "error" => reading.error_log(log()),
        "join" => {
            reading.job.streams.joined = matches!(value.to_lowercase().as_str(), "oe" | "eo");
            kept("whether the two logs are one")
        }
        "rerun" => reading.rerunnable(boolean(value)?),
        "shell" => reading.interpreter(value.split([',', '@']).next().unwrap_or_default()),
        "variables" => reading.variables(value),
        "attributes" => match value.split_once('=').unwrap_or_default() {
            ("depend", list) => reading.dependencies(list),
            ("group_list", _) => common::account(),
            ("umask" | "block" | "run_count", _) => common::bookkeeping(),
            _ => common::unknown(),
        },
        "directory" | "workdir" => reading.working_directory(value),
        "account" | "project" => common::account(),
        "mail" | "mail-to" => common::mail(),
        "environment" => reading.whole_environment(),
        "priority" => common::priority(),
        "exclusive" => common::whole_nodes(),
        "hold" => reading.hold(),
        "start" => common::start_time(),
        "keep" | "remove" | "quiet" | "checkpoint" => common::bookkeeping(),
        _ => common::unknown(),
    })
}

fn resource(reading: &mut Reading, key: &str, value: &str) -> Judged {
    let shape = &mut reading.shape;
    let counted = translated("counted into the job's totals");
    match key {
        "select" | "nodes" => return chunks(reading, value, key == "nodes"),
        "ncpus" => shape.cpus = Some((positive(value)?, Per::Job)),
        "procs" | "mppwidth" => shape.tasks = Some(positive(value)?),
        "ngpus" | "gpus" => shape.gpus = Some((count(value)?, Per::Job)),
        "mem" => shape.memory = Some((bytes(value, 1)?, Per::Job)),
        "pmem" => shape.memory = Some((bytes(value, 1)?, Per::Cpu)),
        "vmem" | "pvmem" => {
            shape.memory.get_or_insert((bytes(value, 1)?, if key == "vmem" { Per::Job } else { Per::Cpu }));
        }
        "walltime" => return Ok(reading.time_limit(colon_seconds(value)?)),
        "cput" | "pcput" => return Ok(dropped("a host limits elapsed time, not CPU time")),
        "place" if value.contains("excl") => return Ok(common::whole_nodes()),
        "place" => return Ok(common::tuning()),
        "qos" => return Ok(common::account()),
        "wd" => return Ok(reading.working_directory(".")),
        _ => return property(reading, key, value),
    }
    Ok(counted)
}

/// What may be asked of the job or of a chunk alike.
fn property(reading: &mut Reading, key: &str, value: &str) -> Judged {
    Ok(match key {
        "gpu_type" | "gputype" | "gpu_model" => reading.gpu_model(value),
        "gpu_mem" => reading.gpu_memory(bytes(value, 1)?),
        "scratch_local" | "scratch_ssd" | "jobfs" | "file" => reading.scratch(bytes(value, 1)?),
        "feature" => reading.constraint(value),
        "host" | "vnode" => common::named_hosts(),
        _ => home_only(format!("{key} is a resource that the home site defines")),
    })
}

fn chunks(reading: &mut Reading, text: &str, torque: bool) -> Judged {
    let mut verdict = translated("counted into the job's totals");
    let mut all = Vec::new();
    for text in text.split('+') {
        let (chunk, its_verdict) = chunk(reading, text, torque)?;
        verdict = verdict.and(its_verdict);
        all.push(chunk);
    }
    let total = |each: fn(&Chunk) -> u64| {
        all.iter().map(|chunk| each(chunk).saturating_mul(chunk.count)).fold(0, u64::saturating_add)
    };
    let stated = |amount: u64| (amount > 0).then_some((amount, Per::Job));
    let shape = &mut reading.shape;
    (shape.nodes, shape.tasks) = (Some(total(|_| 1)), Some(total(|chunk| chunk.tasks.max(1))));
    shape.cpus = stated(total(|chunk| chunk.cpus.max(chunk.tasks))).or(shape.cpus);
    shape.gpus = stated(total(|chunk| chunk.gpus)).or(shape.gpus);
    shape.memory = stated(total(|chunk| chunk.memory)).or(shape.memory);
    if all.len() > 1 {
        return Ok(home_only("asks for nodes of several kinds"));
    }
    let uneven = all.iter().any(|chunk| !chunk.cpus.is_multiple_of(chunk.tasks.max(1)));
    Ok(if uneven { home_only("its CPUs do not divide equally among its tasks") } else { verdict })
}

fn chunk(reading: &mut Reading, text: &str, torque: bool) -> Result<(Chunk, Verdict), String> {
    let (mut chunk, mut verdict) = (Chunk { count: 1, ..Chunk::default() }, kept(""));
    for (position, field) in text.split(':').map(str::trim).enumerate() {
        let Some((key, value)) = field.split_once('=') else {
            match field {
                _ if position > 0 => verdict = verdict.and(reading.constraint(field)),
                host if torque && host.starts_with(char::is_alphabetic) => verdict = common::named_hosts(),
                number => chunk.count = positive(number)?,
            }
            continue;
        };
        match key.trim().to_lowercase().as_str() {
            "ppn" | "mpiprocs" => chunk.tasks = count(value)?,
            "ncpus" => chunk.cpus = count(value)?,
            "ngpus" | "gpus" => chunk.gpus = count(value)?,
            "mem" => chunk.memory = bytes(value, 1)?,
            "ompthreads" => reading.variable(&format!("OMP_NUM_THREADS={value}")),
            key => verdict = verdict.and(property(reading, key, value)?),
        }
    }
    Ok((chunk, verdict))
}
