//! The submit description.

use gridmoot_protocol::resources::{CPUS, GPUS, MEMORY};

use crate::drivers::{batch::Order, submission::mebibytes};

pub const TAG_ATTRIBUTE: &str = "GridmootTag";
/// `$(x)` is expanded wherever it stands, and `$$(x)` has been seen to crash the schedd.
pub const UNSAFE_IN_PATHS: [char; 4] = ['$', '"', '\'', '\\'];

/// An evicted job stays idle instead of starting again, so that the driver can say what happened.
/// A job that nobody follows any more is not left in the queue for ever.
const FIXED: &str = "\
universe = vanilla
transfer_executable = false
should_transfer_files = NO
initialdir = /
getenv = false
notification = never
requirements = NumJobStarts =!= undefined && NumJobStarts == 0
periodic_remove = (JobStatus == 5 && HoldReasonCode != 1 || JobStatus == 1 && NumJobStarts > 0) \
&& time() - EnteredCurrentStatus > 604800
";

pub fn description(Order { submission, share, launcher }: Order) -> String {
    let (tag, terms) = (submission.tag, &submission.terms);
    let mut lines = vec![
        format!("executable = {}", launcher.runner.display()),
        format!("batch_name = {tag}"),
        format!("My.{TAG_ATTRIBUTE} = \"{tag}\""),
        format!("request_cpus = {}", terms.grant.get(CPUS)),
    ];
    let stated = |name| Some(terms.grant.get(name)).filter(|amount| *amount > 0);
    lines.extend(stated(MEMORY).map(|bytes| format!("request_memory = {}", mebibytes(bytes))));
    lines.extend(stated(GPUS).map(|gpus| format!("request_gpus = {gpus}")));
    // `allowed_execute_duration` has been seen not to fire.
    lines.extend(terms.seconds.map(|seconds| format!("allowed_job_duration = {}", seconds.max(1))));
    lines.extend(terms.plain_owner().map(|owner| format!("My.GridmootOwner = \"{owner}\"")));
    // A nice user is an accounting group, so a job cannot have both.
    match &share.account {
        Some(group) => lines.push(format!("accounting_group = {group}")),
        None => lines.extend(terms.guest.then(|| "nice_user = true".to_owned())),
    }
    lines.extend(terms.guest.then(|| "priority = -20".to_owned()));
    for directory in &submission.directories {
        lines.push(format!("arguments = \"runner '{}'\"", directory.0.display()));
        lines.push(format!("error = {}\nqueue", directory.runner_log().display()));
    }
    format!("{FIXED}{}\n", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::submission::{Terms, samples::*};

    #[test]
    fn an_owners_name_makes_no_macro_and_each_attempt_is_one_job() {
        let array = submission(2, Terms { owner: r"CAMPUS\a$$@north".parse().ok(), ..terms() });
        let text = Order::rendered(&array, description);
        assert!(!text.contains(['$', '\\']), "{text}");
        for line in [
            "request_cpus = 4",
            "request_memory = 1536",
            "accounting_group = fed",
            "error = /spool/8/runner.log",
        ] {
            assert!(text.lines().any(|written| written == line), "{line} is not in {text}");
        }
        assert_eq!(text.lines().filter(|line| *line == "queue").count(), 2);
    }
}
