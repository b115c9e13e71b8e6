//! Reads what `qsub` and `qstat -xml` print of jobs.

use anyhow::ensure;
use gridmoot_protocol::step::BatchState;
use roxmltree::{Document, Node};

use super::text::child;
use crate::drivers::batch::{Listed, positions};

const IN_ERROR: &str = "Grid Engine could not start it";

/// `812`, `812.1-9:1`, or the sentence that a wrapper which drops `-terse` lets through.
pub fn submitted(printed: &str) -> Option<u64> {
    printed.lines().rev().map(str::trim).find_map(|line| {
        let id = line.strip_prefix("Your job").map_or(Some(line), |sentence| sentence.split(' ').nth(1))?;
        id.split_once(".1-").map_or(id, |(number, _)| number).parse().ok()
    })
}

pub fn listed(listing: &str) -> anyhow::Result<Vec<Listed>> {
    let document = Document::parse(listing)?;
    // With its master down, qstat prints the error as XML.
    ensure!(document.root_element().has_tag_name("job_info"), "it is no list of jobs");
    let jobs = document.descendants().filter(|node| node.has_tag_name("job_list"));
    Ok(jobs.filter_map(tasks).flatten().collect())
}

fn tasks(job: Node) -> Option<Vec<Listed>> {
    let (tag, number, letters) =
        (child(job, "JB_name")?.parse().ok()?, child(job, "JB_job_number")?, child(job, "state")?);
    let task = |(attempt, position): (_, Option<u32>)| Listed {
        attempt,
        id: position.map_or_else(|| number.to_owned(), |position| format!("{number}.{position}")),
        state: state(letters),
        is_stuck: letters.contains('E'),
    };
    Some(positions(tag, child(job, "tasks").unwrap_or_default()).into_iter().map(task).collect())
}

/// A job in transfer (`t`) has not started, and may yet fail to.
pub fn state(letters: &str) -> BatchState {
    match (letters.contains('E'), letters.contains(['q', 't']), letters.contains('h')) {
        (true, ..) => BatchState::Declined(IN_ERROR.to_owned()),
        (_, true, held) => BatchState::Queued { reason: held.then(|| "held in Grid Engine".to_owned()) },
        _ => BatchState::Running,
    }
}

pub fn number(job: &Listed) -> &str {
    job.id.split_once('.').map_or(&job.id, |(number, _)| number)
}

/// Adds to the jobs in the error state their reasons, from `qstat -xml -j`. Some versions write
/// that badly, and such a job is no less stuck for it.
pub fn explain(listed: &mut [Listed], details: &str) {
    let Ok(document) = Document::parse(details) else { return };
    for job in listed.iter_mut().filter(|job| job.is_stuck) {
        let record = document.descendants().find(|node| child(*node, "JB_job_number") == Some(number(job)));
        let message =
            record.and_then(|record| record.descendants().find_map(|node| child(node, "QIM_message")));
        if let Some(message) = message {
            job.state = BatchState::Declined(format!("{IN_ERROR}: {message}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::submission::samples::*;

    #[test]
    fn the_job_id_is_found_in_every_form_of_answer() {
        for printed in [
            "812\n",
            "812.1-9:1\n",
            "1.5 GiB each\n812\n",
            "Your job-array 812.1-9:1 (\"x\") has been submitted",
        ] {
            assert_eq!(submitted(printed), Some(812), "{printed}");
        }
        assert_eq!(submitted("1.5 GiB each\n"), None);
    }

    #[test]
    fn pending_tasks_are_listed_as_a_range_and_an_error_is_no_empty_queue() {
        let job = |state, tasks| {
            format!(
                "<job_list><JB_job_number>3</JB_job_number><JB_name>gridmoot-{JOB}-7-10</JB_name>\
                 <state>{state}</state><tasks>{tasks}</tasks></job_list>"
            )
        };
        let listing =
            format!("<job_info>{}{}{}</job_info>", job("dr", "1"), job("Eqw", "2"), job("qw", "3-4:1"));
        let expected = [
            Listed::new(attempt(7), "3.1", BatchState::Running),
            Listed {
                is_stuck: true,
                ..Listed::new(attempt(8), "3.2", BatchState::Declined(IN_ERROR.into()))
            },
            Listed::new(attempt(9), "3.3", BatchState::Queued { reason: None }),
            Listed::new(attempt(10), "3.4", BatchState::Queued { reason: None }),
        ];
        assert_eq!(listed(&listing).unwrap(), expected);
        assert!(listed("<comunication_error/>").is_err() && listed("").is_err());
    }
}
