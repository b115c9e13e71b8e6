//! HTCondor submit files.

mod commands;
mod macros;
mod statements;

use std::collections::BTreeMap;

use self::{
    commands::Commands,
    macros::Macros,
    statements::{Kind, Statement},
};
use crate::{
    job::{
        amounts::parsed,
        ledger::{Judged, common, dropped, home_only, kept},
        reading::Reading,
    },
    source::{FileError, Source},
};

pub fn claims(source: &Source) -> bool {
    source.text().lines().map(str::trim).any(|line| {
        let name = line.split_once('=').map(|(name, _)| name.trim().to_lowercase());
        matches!(statements::keyword(line), Some(("queue", _)))
            || matches!(name.as_deref(), Some("executable" | "universe"))
    })
}

pub fn read(reading: &mut Reading) -> Result<(), FileError> {
    let statements = statements::of(reading.source)?;
    let is_queue = |statement: &Statement| matches!(statement.kind, Kind::Queue(_));
    let (Some(first), Some(last)) =
        (statements.iter().position(is_queue), statements.iter().rposition(is_queue))
    else {
        return Err(reading
            .source
            .error(None, "a submit file needs a queue statement: end it with the line `queue`"));
    };
    let (mut macros, mut latest) = (Macros::default(), BTreeMap::new());
    for (position, statement @ Statement { line, text, kind }) in statements.iter().enumerate() {
        match kind {
            Kind::Queue(_) => {}
            _ if position > last => reading.note(*line, text, dropped("no queue statement follows it")),
            _ if position > first => {
                reading.note(*line, text, home_only("changes the job between queue statements"))
            }
            Kind::Control => reading.note(*line, text, home_only("only HTCondor can evaluate it")),
            Kind::Assignment { name, value } => {
                macros.define(name, value).map_err(|fault| reading.error(*line, text, fault))?;
                if let Some(earlier) = latest.insert(name.as_str(), statement) {
                    reading.note(earlier.line, &earlier.text, dropped(format!("line {line} sets it again")));
                }
            }
        }
    }
    if !latest.contains_key("executable") && !latest.contains_key("shell") {
        reading.note(statements[first].line, "queue", home_only("the job names no executable"));
    }
    queue(reading, &mut macros, &statements)?;
    // All are expanded first, to know which names are only macros.
    let values: Vec<_> =
        latest.into_iter().map(|(name, statement)| (name, statement, macros.value_of(name))).collect();
    let mut commands = Commands::new(&mut macros);
    for (name, Statement { line, text, .. }, value) in values {
        let judged = match value {
            Ok(value) => commands.apply(reading, name, &value).transpose(),
            Err(_) if name == "log" => Some(Ok(common::bookkeeping())),
            Err(reason) => Some(Ok(home_only(reason))),
        };
        // A requirement stays one even if it also serves as a macro.
        let requires =
            ["request", "require", "gpus_", "+", "my."].iter().any(|start| name.starts_with(start));
        let otherwise =
            if macros.used.contains(name) && !requires { kept("a macro") } else { common::unknown() };
        reading.record(*line, text, judged.unwrap_or(Ok(otherwise)))?;
        if name.starts_with("request") {
            reading.supersede(&name.replace('_', ""));
        }
    }
    commands.finish(reading);
    Ok(())
}

/// Each job of the cluster is an element of an array, with `$(Process)` as its index.
fn queue(reading: &mut Reading, macros: &mut Macros, statements: &[Statement]) -> Result<(), FileError> {
    let mut total = Some(0u64);
    for Statement { line, text, kind } in statements {
        let Kind::Queue(arguments) = kind else { continue };
        let (count, judged) = match macros.expand(arguments) {
            Ok(arguments) => jobs_queued(&arguments, total != Some(0)),
            Err(reason) => (None, Ok(home_only(reason))),
        };
        total = total.zip(count).map(|(total, count)| total.saturating_add(count));
        reading.record(*line, text, judged)?;
        let indices = total.filter(|total| *total > 1).map(|total| parsed(&format!("0-{}", total - 1)));
        reading.job.array = indices.transpose().map_err(|fault| reading.error(*line, text, fault))?;
    }
    Ok(())
}

/// `[COUNT] [NAMES in|from|matching ITEMS]`.
fn jobs_queued(arguments: &str, is_further: bool) -> (Option<u64>, Judged) {
    let (head, list) = arguments
        .split_once('(')
        .map_or((arguments, None), |(head, list)| (head, Some(list.trim_end_matches(')'))));
    let words: Vec<String> = head.split_whitespace().map(str::to_lowercase).collect();
    let stated = words.first().and_then(|count| count.parse::<u64>().ok());
    let (each, words) = (stated.unwrap_or(1), &words[usize::from(stated.is_some())..]);
    let count =
        |items: &mut dyn Iterator<Item = &str>| items.filter(|item| !item.trim().is_empty()).count() as u64;
    let items = match (words.last().map(String::as_str), list) {
        (None, None) if each == 0 => return (None, Err("it queues no job".to_owned())),
        (None, None) if is_further => return (Some(each), Ok(home_only("a further queue statement"))),
        (None, None) => return (Some(each), Ok(kept("the number of jobs, as an array from 0"))),
        (Some("in"), Some(list)) => Some(count(&mut list.split([',', ' ', '\t', '\n']))),
        (Some("from"), Some(list)) => Some(count(&mut list.lines())),
        _ => None,
    };
    (
        items.map(|items| items.saturating_mul(each)),
        Ok(home_only("only HTCondor queues a job for each item of a list")),
    )
}
