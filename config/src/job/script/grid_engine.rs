//! `#$` lines. Grid Engine's options are whole words after one dash, and some take two values.

use super::{Marked, words};
use crate::{
    job::{
        Pattern, Piece,
        amounts::{boolean, bytes, colon_seconds, count, items, positive},
        ledger::{Judged, common, dropped, home_only, kept, translated},
        reading::Reading,
        shape::Per,
    },
    source::FileError,
};

const LOG_MARKS: [(&str, Piece); 5] = [
    ("$JOB_ID", Piece::JobId),
    ("$TASK_ID", Piece::Index(0)),
    ("$JOB_NAME", Piece::JobName),
    ("$USER", Piece::User),
    ("$HOSTNAME", Piece::Host),
];
/// Parts of the names that sites give to parallel environments within one machine.
const SHARED_MEMORY: [&str; 7] = ["smp", "omp", "openmp", "shared", "shm", "thread", "serial"];

pub fn read(reading: &mut Reading, lines: &[Marked]) -> Result<(), FileError> {
    let words = words::of(reading, lines)?;
    let is_option =
        |text: &str| text.strip_prefix('-').is_some_and(|name| name.starts_with(char::is_alphabetic));
    let mut soft = false;
    for option in words.chunk_by(|last, next| last.line == next.line && !is_option(&next.text)) {
        let (line, name) = (option[0].line, option[0].text.as_str());
        let values: Vec<&str> = option[1..].iter().map(|word| word.text.as_str()).collect();
        let text = format!("{name} {}", values.join(" "));
        soft = name == "-soft" || (soft && name != "-hard");
        if soft && ["-l", "-q"].contains(&name) {
            reading.note(line, &text, dropped("only a preference"));
        } else if name == "-l" {
            for item in items(&values.join(",")) {
                let (key, value) = item.split_once('=').unwrap_or((item, "true"));
                let key = key.to_lowercase();
                let judged = resource(reading, &key, value);
                reading.record(line, &format!("-l {item}"), judged)?;
                reading.supersede(&format!("-l {key}"));
            }
        } else {
            let judged = apply(reading, name, &values);
            reading.record(line, &text, judged)?;
            if ["-N", "-pe", "-t", "-o", "-e", "-j", "-S", "-q"].contains(&name) {
                reading.supersede(name);
            }
        }
    }
    reading.default_name();
    reading.job.appends = true;
    reading.default_qsub_logs();
    Ok(())
}

fn apply(reading: &mut Reading, name: &str, values: &[&str]) -> Judged {
    let joined = values.join(" ");
    let value =
        || Some(joined.as_str()).filter(|value| !value.is_empty()).ok_or(format!("{name} needs a value"));
    let log = || value().map(|path| Pattern::with_marks(path.trim_start_matches(':'), &LOG_MARKS));
    Ok(match name {
        "-N" => reading.name(value()?),
        "-q" => reading.partitions(value()?),
        "-t" => reading.array(value()?)?,
        "-tc" => {
            reading.job.throttle = Some(count(value()?)? as u32).filter(|limit| *limit > 0);
            kept("how many elements run at once")
        }
        "-pe" => parallel_environment(reading, values)?,
        "-o" => reading.output_log(log()?),
        "-e" => reading.error_log(log()?),
        "-i" => {
            reading.job.streams.input = Some(log()?);
            kept("standard input; name the file as an input too")
        }
        "-j" => {
            reading.job.streams.joined = boolean(value()?)?;
            kept("whether standard error joins standard output")
        }
        "-r" => reading.rerunnable(boolean(value()?)?),
        "-S" => reading.interpreter(value()?),
        "-v" => reading.variables(value()?),
        "-hold_jid" => reading.dependencies(value()?),
        "-hold_jid_ad" => home_only("waits for jobs element by element"),
        "-cwd" => reading.working_directory("."),
        "-wd" => reading.working_directory(value()?),
        "-A" | "-P" => common::account(),
        "-m" | "-M" => common::mail(),
        "-V" => reading.whole_environment(),
        "-p" | "-js" | "-R" => common::priority(),
        "-binding" => common::tuning(),
        "-h" => reading.hold(),
        "-a" | "-dl" => common::start_time(),
        "-hard" | "-soft" => kept("says whether the requests after it are binding"),
        "-terse" | "-sync" | "-w" | "-ac" | "-sc" | "-dc" => common::bookkeeping(),
        _ if !name.starts_with('-') => return Err(format!("{name:?} is not an option")),
        _ => common::unknown(),
    })
}

fn parallel_environment(reading: &mut Reading, values: &[&str]) -> Judged {
    let [name, range] = values else {
        return Err("-pe needs a name and a number of slots: -pe smp 4".to_owned());
    };
    reading.job.at_home.parallel_environment = Some((*name).to_owned());
    let least = range.split(['-', ',']).next().filter(|least| !least.is_empty());
    let (slots, name, shape) = (positive(least.unwrap_or("1"))?, name.to_lowercase(), &mut reading.shape);
    let within_machine = !name.contains("mpi") && SHARED_MEMORY.iter().any(|part| name.contains(part));
    (shape.nodes, shape.tasks) = if within_machine { (Some(1), None) } else { (None, Some(slots)) };
    shape.cpus = Some((slots, Per::Job));
    Ok(if within_machine {
        translated("CPUs on one machine")
    } else if name.contains("mpi") || name.contains("orte") {
        translated("tasks of one CPU each")
    } else {
        home_only(format!("only the home site knows how {name} spreads its slots"))
    })
}

fn resource(reading: &mut Reading, key: &str, value: &str) -> Judged {
    Ok(match key {
        "h_rt" if value.eq_ignore_ascii_case("infinity") => reading.time_limit(0),
        "h_rt" => reading.time_limit(colon_seconds(value)?),
        "s_rt" => home_only("asks for a warning signal in Grid Engine's way"),
        "h_cpu" | "s_cpu" | "h_stack" | "s_stack" | "h_fsize" | "s_fsize" => {
            dropped("a host sets its own limits on processes")
        }
        "h_vmem" | "s_vmem" | "h_rss" | "h_data" | "mem" | "rmem" | "mem_free" | "m_mem_free"
        | "virtual_free" | "vf" => {
            let most = reading.shape.memory.map_or(0, |(bytes, _)| bytes).max(bytes(value, 1)?);
            reading.shape.memory = Some((most, Per::Cpu));
            translated("memory for each slot; the largest such request counts")
        }
        "gpu" | "gpus" | "ngpus" => {
            reading.shape.gpus = Some((boolean(value).map(u64::from).or_else(|_| count(value))?, Per::Job));
            translated("the number of GPUs")
        }
        "tmpfs" | "tmp_free" | "scratch" => reading.scratch(bytes(value, 1)?),
        "arch" | "a" => match value.split_once('-') {
            Some(("lx" | "lx24" | "lx26", name)) if !name.contains(['*', '|']) => reading.architecture(name),
            _ => common::unknown(),
        },
        "excl" | "exclusive" => common::whole_nodes(),
        "h" | "hostname" => common::named_hosts(),
        _ => home_only(format!("{key} is a resource that the home site defines")),
    })
}
