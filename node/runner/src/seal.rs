//! How the node ends an attempt: it fences off what has not started, and reads what has.

use std::{fs, io, time::SystemTime};

use gridmoot_protocol::{
    files::Blob,
    index_set::IndexSet,
    outcome::{ElementResult, Ending, Report, brief},
};

use crate::{
    AttemptDirectory,
    bundle::Bundle,
    directory::Claimant,
    journal::{self, Entry},
    workspace::{Outputs, Workspace},
};

pub enum Sealing {
    Done(Report),
    /// The runner has not signed off. It may be dead, or alive, or behind a slow file system.
    Unfinished(Pulse),
}

/// Changes for as long as a runner lives.
#[derive(Debug, PartialEq, Eq)]
pub struct Pulse([Option<(u64, SystemTime)>; 2]);

/// Makes sure that nothing more of the attempt starts, and reports if the record is whole.
pub fn seal(directory: &AttemptDirectory, indices: &IndexSet) -> io::Result<Sealing> {
    if !directory.0.try_exists()? {
        // No record is not the same as never having run.
        let reason = format!("its directory {} has gone from the host", directory.0.display());
        let results = indices.iter().map(|index| ElementResult::bare(index, Ending::Lost(brief(&reason))));
        return Ok(Sealing::Done(Report { results: results.collect(), ..Report::default() }));
    }
    let record = Record::read(directory)?;
    let stamps = [directory.journal(), directory.bundle()].map(|path| {
        let file = fs::File::open(path).and_then(|file| file.metadata()).ok()?;
        Some((file.len(), file.modified().ok()?))
    });
    if let Some(fault) = record.closed {
        let bundle = record.packed.last().map(|(_, bundle)| *bundle).filter(|bundle| bundle.size > 0);
        if bundle.is_none_or(|bundle| stamps[1].is_some_and(|(size, _)| size >= bundle.size)) {
            let results = record.packed.into_iter().map(|(result, _)| result).collect();
            return Ok(Sealing::Done(Report { results, bundle, fault }));
        }
    } else if claimed(directory, indices)? == 0 {
        return Ok(Sealing::Done(Report::unstarted(last_words(directory))));
    }
    Ok(Sealing::Unfinished(Pulse(stamps)))
}

/// Reports on an attempt whose runner is taken for dead, with whatever logs and outputs are left.
pub fn salvage(directory: &AttemptDirectory, indices: &IndexSet) -> io::Result<Report> {
    let record = Record::read(directory)?;
    let started = if record.closed.is_some() { record.packed.len() } else { claimed(directory, indices)? };
    let mut bundle = Bundle::new(directory.bundle());
    let mut results = Vec::new();
    let mut intact = true;
    for (result, prefix) in record.packed {
        intact = intact && bundle.verify_up_to(prefix)?;
        let missing = format!("its logs and outputs are missing from {}", directory.bundle().display());
        results.push(match result {
            result if intact => result,
            result if result.ending.is_success() => {
                ElementResult::bare(result.index, Ending::Incomplete(brief(missing)))
            }
            result => ElementResult {
                remark: Some(brief(missing)),
                ..ElementResult::bare(result.index, result.ending)
            },
        });
    }
    let silence = match last_words(directory) {
        Some(words) => format!("its runner died: {words}"),
        None => format!("its runner died and left no end in {}", directory.journal().display()),
    };
    for (position, index) in indices.iter().enumerate().take(started).skip(results.len()) {
        // A success counts only if it was packed, since a power cut may have emptied its files.
        let known = record.ran.clone().filter(|ran| ran.index == index && !ran.ending.is_success());
        let mut result = known.unwrap_or_else(|| ElementResult::bare(index, Ending::Lost(brief(&silence))));
        let outputs = if position + 1 == started { leftovers(directory) } else { None };
        bundle.pack(directory, outputs.unwrap_or_default(), &mut result);
        results.push(result);
    }
    bundle.finish()?;
    Ok(Report { results, bundle: Some(bundle.blob()).filter(|bundle| bundle.size > 0), fault: None })
}

/// Whether a runner started and has not been seen to finish unharmed.
pub fn was_interrupted(directory: &AttemptDirectory) -> bool {
    let harmed =
        |ran: ElementResult| matches!(ran.ending, Ending::Killed(_) | Ending::Signalled(_) | Ending::Lost(_));
    directory.journal().exists()
        && Record::read(directory)
            .is_ok_and(|record| record.closed.is_none() || record.ran.is_some_and(harmed))
}

#[derive(Default)]
struct Record {
    packed: Vec<(ElementResult, Blob)>,
    /// The last element that ran.
    ran: Option<ElementResult>,
    closed: Option<Option<String>>,
}

impl Record {
    fn read(directory: &AttemptDirectory) -> io::Result<Self> {
        let mut record = Self::default();
        for entry in journal::read(&directory.journal())? {
            match entry {
                Entry::Ran(result) => record.ran = Some(result),
                Entry::Packed(result, bundle) => record.packed.push((result, bundle)),
                Entry::Closed { fault } => record.closed = Some(fault),
            }
        }
        Ok(record)
    }
}

/// How many elements the runner has claimed. It claims in order, so it can never pass the fence.
fn claimed(directory: &AttemptDirectory, indices: &IndexSet) -> io::Result<usize> {
    let all = indices.len() as usize;
    for position in 0..all {
        if directory.fence(position)? == Claimant::Withdrawal {
            return Ok(position);
        }
    }
    Ok(all)
}

fn leftovers(directory: &AttemptDirectory) -> Option<Outputs> {
    let plan = directory.read_plan().ok().filter(|_| directory.work().exists())?;
    let spec = plan.spec().ok()?;
    Some(Workspace::new(directory.work(), &plan, &spec).ok()?.outputs())
}

fn last_words(directory: &AttemptDirectory) -> Option<String> {
    let log = fs::read(directory.runner_log()).ok()?;
    String::from_utf8_lossy(&log).lines().rfind(|line| !line.trim().is_empty()).map(brief)
}
