//! `#SBATCH` lines.

mod layout;
mod options;
mod values;
mod wrapped;

pub use self::wrapped::MARKS as WRAPPED_MARKS;
use self::{layout::Layout, options::SBATCH};
use super::{Marked, getopt::Found, words};
use crate::{
    job::{
        amounts::{items, positive},
        ledger::{Judged, Verdict, common, dropped, home_only, kept, translated},
        reading::Reading,
        shape::Per,
    },
    source::FileError,
};

/// Options whose value changes nothing about what runs, so that a slip in one is harmless.
const LABELS: [&str; 5] = ["account", "comment", "job-name", "mail-type", "mail-user"];
/// Options that hold a site's names and paths, where a published script often has a placeholder.
const SITE_WORDS: [&str; 8] =
    ["chdir", "constraint", "dependency", "error", "output", "partition", "qos", "reservation"];

struct Sbatch<'r, 'a> {
    reading: &'r mut Reading<'a>,
    layout: Layout,
}

pub fn read(reading: &mut Reading, lines: &[Marked], foreign: &[Marked]) -> Result<(), FileError> {
    let separates = |line: &Marked| ["hetjob", "packjob"].contains(&line.rest.trim().to_lowercase().as_str());
    let (lines, later_parts) = lines.split_at(lines.iter().position(separates).unwrap_or(lines.len()));
    for marked in later_parts {
        reading.note(marked.line, marked.text, home_only("a further part of a heterogeneous job"));
    }
    let found = SBATCH.find(reading, words::of(reading, lines)?)?;
    let mut sbatch = Sbatch { reading, layout: Layout::default() };
    found.iter().try_for_each(|option| sbatch.take(option))?;
    sbatch.take_foreign(foreign, found.iter().any(|option| option.name == Some("ignore-pbs")))?;
    let mut layout = sbatch.layout;
    layout.settle(&mut reading.shape);
    reading.job.gpu_model = layout.gpu_models.pop_first().map(|(_, model)| model);

    reading.default_name();
    let default_log = if reading.job.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    let streams = &mut reading.job.streams;
    reading.job.at_home.default_logs[0] = streams.output.is_none();
    streams.output.get_or_insert_with(|| values::file_pattern(default_log));
    streams.joined = streams.error.is_none();
    Ok(())
}

impl Sbatch<'_, '_> {
    fn take(&mut self, option: &Found) -> Result<(), FileError> {
        let Some(name) = option.name else {
            let verdict = home_only("sbatch has no such option, unless a site's plug-in adds it");
            return self.reading.record(option.line, &option.text, Ok(verdict));
        };
        let judged = match option.strays.first() {
            None => self.apply(name, &option.value),
            Some(stray) => {
                let fault = format!(
                    "sbatch refuses the stray word {stray:?}: put the value in quotes, or leave no space in it"
                );
                match name {
                    _ if LABELS.contains(&name) => Ok(dropped(fault)),
                    _ if SITE_WORDS.contains(&name) => Ok(home_only(fault)),
                    _ => Err(fault),
                }
            }
        };
        self.reading.record(option.line, &option.text, judged)?;
        self.reading.supersede(name.trim_start_matches("no-"));
        Ok(())
    }

    fn take_foreign(&mut self, lines: &[Marked], ignored: bool) -> Result<(), FileError> {
        let obeyed =
            WRAPPED_MARKS.into_iter().find(|mark| !ignored && lines.iter().any(|line| line.mark == *mark));
        for marked in lines {
            let options = if obeyed == Some(marked.mark) { wrapped::options(marked) } else { Ok(Vec::new()) };
            let options = options.map_err(|fault| self.reading.error(marked.line, marked.text, fault))?;
            if options.is_empty() {
                self.reading.note(marked.line, marked.text, dropped("sbatch takes no request from it"));
            }
            for (name, value) in options {
                let text = format!("{} read as --{name}={value}", marked.mark);
                self.take(&Found { line: marked.line, text, name: Some(name), value, strays: Vec::new() })?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, name: &str, value: &str) -> Judged {
        if let Some(verdict) = self.apply_to_shape(name, value)? {
            return Ok(verdict);
        }
        let reading = &mut *self.reading;
        Ok(match name {
            "job-name" => reading.name(value),
            "time" => reading.time_limit(values::seconds(value)?),
            "tmp" => reading.scratch(values::bytes(value)?),
            "partition" => reading.partitions(value),
            "requeue" | "no-requeue" => reading.rerunnable(name == "requeue"),
            "chdir" | "workdir" => reading.working_directory(value),
            "hold" => reading.hold(),
            "output" => reading.output_log(values::file_pattern(value)),
            "error" => reading.error_log(values::file_pattern(value)),
            "input" => {
                reading.job.streams.input = Some(values::file_pattern(value));
                kept("standard input; name the file as an input too")
            }
            "open-mode" => {
                reading.job.appends = value.starts_with(['a', 'A']);
                kept("whether the logs are appended to")
            }
            "array" => {
                reading.job.throttle = None;
                reading.array(value)?
            }
            "signal" => {
                reading.job.signal = Some(values::signal(value)?);
                kept("a warning before the time limit")
            }
            "dependency" => {
                reading.job.after.clear();
                reading.dependencies(value)
            }
            "constraint" => {
                reading.job.constraints.clear();
                // In an expression, `&` need not join things that must all hold.
                let all_hold: &[char] = if value.contains(['|', '[', '(']) { &[] } else { &['&', ','] };
                let features = value.split(all_hold).filter(|feature| !feature.is_empty());
                features.map(|feature| reading.constraint(feature)).last().unwrap_or(dropped("it is empty"))
            }
            "export" => self.export(value),
            _ => options::verdict(name),
        })
    }

    fn apply_to_shape(&mut self, name: &str, value: &str) -> Result<Option<Verdict>, String> {
        let (shape, layout) = (&mut self.reading.shape, &mut self.layout);
        let set = |field: &mut Option<u64>| positive(value).map(|count| *field = Some(count));
        let picks_hardware = home_only("picks nodes by their sockets, cores or threads");
        Ok(Some(match name {
            "nodes" => {
                let (least, most) = values::node_range(value)?;
                (shape.nodes, layout.most_nodes) = (Some(least), Some(most));
                if least == most {
                    kept("the number of nodes")
                } else {
                    translated("the fewest nodes that will do")
                }
            }
            "ntasks" => set(&mut shape.tasks).map(|()| kept("the number of tasks"))?,
            "ntasks-per-node" => set(&mut shape.tasks_per_node).map(|()| kept("the tasks on each node"))?,
            "ntasks-per-gpu" => {
                set(&mut layout.tasks_per_gpu).map(|()| translated("counted into the tasks"))?
            }
            "cpus-per-gpu" => set(&mut layout.cpus_per_gpu).map(|()| translated("counted into the CPUs"))?,
            "cpus-per-task" => {
                shape.cpus = Some((positive(value)?, Per::Task));
                kept("the CPUs of each task")
            }
            "sockets-per-node" => set(&mut layout.hardware[0]).map(|()| picks_hardware)?,
            "cores-per-socket" => set(&mut layout.hardware[1]).map(|()| picks_hardware)?,
            "threads-per-core" if value == "1" => common::tuning(),
            "threads-per-core" => set(&mut layout.hardware[2]).map(|()| picks_hardware)?,
            "extra-node-info" => {
                layout
                    .hardware
                    .iter_mut()
                    .zip(value.split(':'))
                    .for_each(|(field, count)| *field = positive(count).ok());
                shape.nodes.get_or_insert(1);
                picks_hardware
            }
            "overcommit" => {
                layout.overcommit = true;
                home_only("runs more tasks than it has CPUs")
            }
            "mem" | "mem-per-cpu" | "mem-per-gpu" => self.memory(name, values::bytes(value)?)?,
            "gpus" | "gpus-per-node" | "gpus-per-task" => self.gpus(name, items(value))?,
            "gpus-per-socket" => self.gpus(name, items(value))?.and(picks_hardware),
            "gres" => self.generic_resources(value)?,
            _ => return Ok(None),
        }))
    }

    fn memory(&mut self, name: &str, bytes: u64) -> Judged {
        let (per, unit) = match name {
            "mem" => (Per::Node, "node"),
            "mem-per-cpu" => (Per::Cpu, "CPU"),
            _ => (Per::Gpu, "GPU"),
        };
        if self.reading.shape.memory.replace((bytes, per)).is_some_and(|(_, earlier)| earlier != per) {
            return Err("sbatch takes only one of --mem, --mem-per-cpu and --mem-per-gpu".to_owned());
        }
        Ok(match bytes {
            0 => home_only("asks for all of a node's memory, which differs between sites"),
            _ => translated(format!("memory for each {unit}, counted into the total")),
        })
    }

    fn gpus<'v>(&mut self, option: &str, requests: impl Iterator<Item = &'v str>) -> Judged {
        let requests: Vec<_> = requests.map(values::gpus).collect::<Result<_, _>>()?;
        let layout = &mut self.layout;
        let field = match option {
            "gpus" => &mut layout.gpus,
            "gpus-per-node" => &mut layout.gpus_per_node,
            "gpus-per-task" => &mut layout.gpus_per_task,
            "gpus-per-socket" => &mut layout.gpus_per_socket,
            _ => &mut layout.gres_gpus,
        };
        *field = Some(requests.iter().map(|(_, count)| count).sum());
        layout.gpu_models.remove(option);
        Ok(match requests.as_slice() {
            [] | [(None, _)] => translated("counted into the GPUs"),
            [(Some(model), _)] => {
                layout.gpu_models.insert(option.to_owned(), model.to_lowercase());
                translated("counted into the GPUs, which must be of this model")
            }
            _ => home_only("asks for GPUs of several models"),
        })
    }

    fn generic_resources(&mut self, list: &str) -> Judged {
        let (mut gpus, mut verdict) = (Vec::new(), kept("asks for nothing"));
        for item in items(list).map(|item| item.trim_start_matches("gres:").trim_start_matches("gres/")) {
            match item.trim_end_matches(':').split_once(':').unwrap_or((item.trim_end_matches(':'), "1")) {
                ("gpu", request) => gpus.push(request),
                ("none", _) => {}
                (other, _) => {
                    verdict = home_only(format!("{other} is a resource that the home site defines"))
                }
            }
        }
        Ok(verdict.and(self.gpus("gres", gpus.into_iter())?))
    }

    fn export(&mut self, list: &str) -> Verdict {
        self.reading.job.env.clear();
        self.reading.job.exported.clear();
        self.reading.job.at_home.inherits_all =
            Some(items(list).any(|item| item.eq_ignore_ascii_case("ALL")));
        let mut verdict = kept("only these variables go with the job");
        for item in items(list) {
            match item.to_uppercase().as_str() {
                "ALL" if item == list => verdict = common::whole_environment(),
                "ALL" => {
                    verdict = translated("of all variables, only those named here or with --env leave home")
                }
                "NONE" | "NIL" => {}
                _ => self.reading.variable(item),
            }
        }
        verdict
    }
}
