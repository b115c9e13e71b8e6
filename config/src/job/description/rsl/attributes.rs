//! What the attributes of RSL, GT4 and xRSL mean.

use super::{Lists, Part, Relation, Value};
use crate::{
    job::{
        Dialect,
        amounts::{MIB, boolean, bytes, parsed, positive, scaled},
        description::staging::Stream,
        ledger::{Judged, Verdict, common, dropped, kept, translated},
        reading::Reading,
        shape::Per,
    },
    units::Span,
};

/// What the meaning of one attribute owes to the others.
pub struct Attributes {
    /// Written by ARC's client for its server: times are in seconds, and inputs have sizes for sources.
    for_server: bool,
    has_wall_time: bool,
    starts_once: bool,
}

impl Attributes {
    pub fn among(relations: &[Relation]) -> Self {
        let has = |name: &str| relations.iter().any(|relation| relation.name == name);
        Self {
            for_server: has("action"),
            has_wall_time: has("walltime") || has("maxwalltime"),
            starts_once: relations
                .iter()
                .any(|relation| relation.name == "jobtype" && mentions(relation, "single")),
        }
    }

    pub fn apply(&self, reading: &mut Reading, name: &str, lists: &Lists) -> Judged {
        let text = lists.concat().join(" ");
        let (job, text) = (&mut reading.job, text.as_str());
        Ok(match name {
            "executable" if text.is_empty() => return Err("the executable is empty".to_owned()),
            "executable" => reading.program(text),
            "arguments" => {
                job.command.extend(lists.concat());
                kept("the arguments")
            }
            "environment" => each_pair(lists, |name, value| {
                job.env.insert(name.to_owned(), value.to_owned());
                kept("variables")
            })?,
            "jobname" | "name" => reading.name(text),
            "queue" => {
                job.queue = Some(parsed(text)?);
                kept("the queue")
            }
            "stdin" => reading.stream(Stream::Input, text.into()),
            "stdout" => reading.stream(Stream::Output, text.into()),
            "stderr" => reading.stream(Stream::Error, text.into()),
            "join" => {
                job.streams.joined = boolean(text)?;
                kept("whether standard error joins standard output")
            }
            "inputfiles" => each_pair(lists, |place, source| {
                let is_size = self.for_server && source.starts_with(|c: char| c.is_ascii_digit());
                reading.stage_in(if source.is_empty() || is_size { place } else { source }, place)
            })?,
            "outputfiles" => each_pair(lists, |name, target| match (name, target) {
                ("/", "") => translated("all that the job writes comes home"),
                _ if name.starts_with('@') => common::unknown(),
                _ => reading.stage_out(name, target),
            })?,
            "filestagein" | "filestageinshared" => {
                each_pair(lists, |source, place| reading.stage_in(source, place))?
            }
            "filestageout" => each_pair(lists, |name, target| reading.stage_out(name, target))?,
            "executables" => {
                for file in lists.concat() {
                    job.executables.push(parsed(&file)?);
                }
                kept("these inputs are made executable")
            }
            "runtimeenvironment" => {
                job.needs.push(text.to_owned());
                translated("the job goes only to sites that offer it")
            }
            "architecture" => reading.architecture(text),
            "rerun" => dropped("allows restarts by hand; submit the job again instead"),
            "dryrun" if !boolean(text)? => kept("the job is to run"),
            "jobtype" if ["single", "multiple"].contains(&text.to_lowercase().as_str()) => {
                kept("how it is started")
            }
            "directory" | "scratchdir" => common::directory(),
            "cluster" | "resourcemanagercontact" | "factoryendpoint" => common::named_hosts(),
            "starttime" => common::start_time(),
            "project" => common::account(),
            "notify" | "emailaddress" | "emailonabort" | "emailonexecution" | "emailontermination" => {
                common::mail()
            }
            "priority" => common::priority(),
            "gmlog" | "lifetime" | "action" | "savestate" | "hostname" | "clientsoftware" | "clientxrsl"
            | "ftpthreads" | "cache" | "jobreport" | "twophase" | "label" | "filecleanup" => {
                common::bookkeeping()
            }
            _ => self.amount(reading, name, text)?,
        })
    }

    fn amount(&self, reading: &mut Reading, name: &str, text: &str) -> Judged {
        let shape = &mut reading.shape;
        match name {
            "walltime" | "maxwalltime" => return Ok(reading.time_limit(self.seconds(text)?)),
            "cputime" | "maxcputime" | "maxtime" if self.has_wall_time => {
                return Ok(dropped("the limit on elapsed time applies"));
            }
            "cputime" | "maxcputime" | "maxtime" => {
                return Ok(reading
                    .time_limit(self.seconds(text)?)
                    .and(translated("taken as the limit on elapsed time")));
            }
            "disk" => return Ok(reading.scratch(bytes(text, MIB)?)),
            "count" => {
                shape.tasks = Some(positive(text)?);
                // ARC starts the program once. Globus starts it once for each count.
                if shape.tasks > Some(1) && reading.job.dialect != Dialect::Xrsl && !self.starts_once {
                    return Ok(common::several_copies());
                }
            }
            "countpernode" => shape.tasks_per_node = Some(positive(text)?),
            "hostcount" => shape.nodes = Some(positive(text)?),
            "memory" | "maxmemory" | "minmemory" => {
                let most = shape.memory.map_or(0, |(bytes, _)| bytes).max(bytes(text, MIB)?);
                shape.memory = Some((most, Per::Task));
            }
            _ => return Ok(common::unknown()),
        }
        Ok(translated("counted into the job's totals"))
    }

    /// Minutes, or words such as `2 days, 12 hours`.
    fn seconds(&self, text: &str) -> Result<u64, String> {
        scaled(text, if self.for_server { 1 } else { 60 })
            .or_else(|_| parsed(&text.replace(',', " ")).map(Span::seconds))
    }

    pub fn finish(&self, reading: &mut Reading, relations: &[Relation]) {
        reading.stage_standard_input();
        if relations.iter().any(|relation| relation.name == "outputfiles" && mentions(relation, "/")) {
            reading.job.outputs.clear();
        }
    }
}

fn mentions(relation: &Relation, word: &str) -> bool {
    fn is_in(value: &Value, word: &str) -> bool {
        match value {
            Value::Word(parts) => {
                matches!(parts.as_slice(), [Part::Text(text)] if text.eq_ignore_ascii_case(word))
            }
            Value::List(values) => values.iter().any(|value| is_in(value, word)),
        }
    }
    relation.values.iter().any(|value| is_in(value, word))
}

fn each_pair(lists: &Lists, mut take: impl FnMut(&str, &str) -> Verdict) -> Judged {
    lists.iter().try_fold(kept("as written"), |verdict, list| match list.as_slice() {
        [first, second] => Ok(take(first, second).and(verdict)),
        [_, _, ..] => Ok(verdict.and(common::unknown())),
        _ => Err(r#"expected pairs in parentheses, such as ("name" "")"#.to_owned()),
    })
}
