//! How the node ends an attempt: it fences off what has not started, and reads what has.

use std::{fs, io, time::SystemTime};

use gridmoot_protocol::{
    files::Blob,
    index_set::IndexSet,
    outcome::{ElementResult, Ending, Report, brief},
};
use serde::{Deserialize, Serialize};

use crate::{
    AttemptDirectory,
    bundle::Bundle,
    directory::Claimant,
    journal::{self, Entry},
    workspace::{Outputs, Workspace},
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Sealing {
    Done(Report),
    /// The runner has not signed off. It may be dead, or alive, or behind a slow file system.
    Unfinished(Pulse),
}

/// Changes for as long as a runner lives.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pulse([Option<(u64, SystemTime)>; 2]);

/// Makes sure that nothing more of the attempt starts, and reports if the record is whole.
pub fn seal(directory: &AttemptDirectory, indices: &IndexSet) -> io::Result<Sealing> {
    if !directory.0.try_exists()? {
        // No record is not the same as never having run.
        let reason = format!("its directory {} has gone from the host", directory.0.display());
        return Ok(Sealing::Done(Report::lost(indices, &reason)));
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

#[cfg(test)]
mod tests {
    use gridmoot_protocol::outcome::LogStream;

    use super::*;
    use crate::journal::Journal;

    fn attempt() -> (tempfile::TempDir, AttemptDirectory, IndexSet) {
        let root = tempfile::tempdir().unwrap();
        let directory = AttemptDirectory(root.path().to_owned());
        (root, directory, "4-6".parse().unwrap())
    }

    #[test]
    fn of_a_start_and_a_withdrawal_that_race_exactly_one_wins() {
        for _ in 0..50 {
            let (_root, directory, _) = attempt();
            let (started, withdrawn) = std::thread::scope(|scope| {
                let runner = scope.spawn(|| directory.claim(0, Claimant::Runner).unwrap());
                let withdrawn = directory.stop(&IndexSet::default()).unwrap();
                (runner.join().unwrap(), withdrawn)
            });
            assert_ne!(started, withdrawn);
        }
    }

    #[test]
    fn a_runner_that_comes_after_the_seal_starts_nothing() {
        let (_root, directory, indices) = attempt();
        assert!(matches!(seal(&directory, &indices), Ok(Sealing::Done(report)) if report.results.is_empty()));
        assert!(!directory.claim(0, Claimant::Runner).unwrap());
    }

    #[test]
    fn a_dead_runner_leaves_what_it_packed_one_lost_element_and_the_rest_unstarted() {
        let (_root, directory, indices) = attempt();
        (0..2).for_each(|position| assert!(directory.claim(position, Claimant::Runner).unwrap()));
        let packed = Entry::Packed(ElementResult::bare(4, Ending::Exited(0)), Blob::of(b""));
        Journal::create(&directory.journal()).unwrap().append(&packed).unwrap();
        fs::write(directory.log(5, LogStream::Stdout), "so far").unwrap();

        assert!(matches!(seal(&directory, &indices), Ok(Sealing::Unfinished(_))));
        let report = salvage(&directory, &indices).unwrap();
        assert!(
            matches!(&report.results[..], [first, second] if first.ending.is_success() && second.ending.is_mishap())
        );
        assert_eq!(report.bundle, Some(Blob::of(b"so far")));
        assert!(!directory.claim(2, Claimant::Runner).unwrap());
    }

    #[test]
    fn a_success_whose_bundle_is_damaged_is_no_success() {
        let (_root, directory, indices) = attempt();
        directory.claim(0, Claimant::Runner).unwrap();
        let packed = Entry::Packed(ElementResult::bare(4, Ending::Exited(0)), Blob::of(b"right"));
        Journal::create(&directory.journal()).unwrap().append(&packed).unwrap();
        fs::write(directory.bundle(), "wrong").unwrap();
        assert!(matches!(salvage(&directory, &indices).unwrap().results[0].ending, Ending::Incomplete(_)));
    }
}
