//! Reads what `qstat -xml -r` prints of everybody's jobs.

use std::time::Duration;

use anyhow::{Context, ensure};
use gridmoot_protocol::{
    host::{Load, Outlook},
    resources::CPUS,
};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use roxmltree::{Document, Node};

use super::text::{amount, child, seconds};
use crate::drivers::{
    inventory::Queue,
    outlook::{Pending, Survey, array_size},
};

/// Pending jobs come in the order of their priority.
pub const OPTIONS: [&str; 6] = ["-xml", "-u", "*", "-s", "pr", "-r"];

pub fn read(listing: &str, queues: &[Queue]) -> anyhow::Result<Vec<Outlook>> {
    // qstat is run without the node's `TZ`, and so writes the machine's time.
    let zone = std::fs::read("/etc/localtime").ok().and_then(|rules| TimeZone::tzif("local", &rules).ok());
    read_at(listing, queues, &Timestamp::now().to_zoned_datetime(zone.unwrap_or(TimeZone::UTC)))
}

fn read_at(listing: &str, queues: &[Queue], now: &jiff::ZonedDateTime) -> anyhow::Result<Vec<Outlook>> {
    ensure!(listing.trim_end().ends_with("</job_info>"), "it is no list of jobs");
    let idle_slots =
        |queue: &Queue| queue.machines.iter().flat_map(|it| &it.idle).map(|it| it.get(CPUS)).sum();
    let (mut survey, idle) = (Survey::new(queues), Vec::<u64>::from_iter(queues.iter().map(idle_slots)));
    // One job at a time, since a tree of them all would be several times the size of the text.
    for piece in listing.split_inclusive("</job_list>") {
        let Some(text) = piece.find("<job_list").map(|start| &piece[start..]) else { continue };
        let (document, unreadable) =
            (Document::parse(text)?, || format!("cannot read this job: {text:.200}"));
        let job = document.root_element();
        let cpus = child(job, "slots").and_then(amount).with_context(unreadable)?;
        if job.attribute("state") == Some("running") {
            let (time, machine) = place_of(job, queues, now).with_context(unreadable)?;
            survey.add_running(Load { cpus, time }, &[machine]);
        } else if is_eligible(job) {
            let count = array_size(child(job, "tasks").unwrap_or_default());
            // No reason is listed. One that is pending beside enough idle slots waits for something else.
            let wanted = |(place, queue): &(usize, &Queue)| cpus > idle[*place] && may_run_in(job, queue);
            for (place, queue) in queues.iter().enumerate().filter(wanted) {
                let each = Load { cpus, time: limit(job, Some(queue)) };
                survey.add_pending(Pending { id: text, queue: place, each, count });
            }
        }
    }
    Ok(survey.finish())
}

/// A running job's time left, and the machine of its master task.
fn place_of<'a>(
    job: Node<'a, '_>,
    queues: &[Queue],
    now: &jiff::ZonedDateTime,
) -> Option<(Option<Duration>, &'a str)> {
    let (name, machine) = child(job, "queue_name")?.split_once('@')?;
    let started: DateTime = child(job, "JAT_start_time")?.parse().ok()?;
    let started = now.time_zone().to_timestamp(started).ok()?;
    let used = now.timestamp().duration_since(started).try_into().unwrap_or_default();
    let limit = limit(job, queues.iter().find(|queue| queue.name.as_str() == name));
    Some((limit.map(|limit| limit.saturating_sub(used)), machine))
}

/// One that is held, in error or not yet due has other letters, or no priority.
fn is_eligible(job: Node) -> bool {
    let priority = child(job, "JAT_prio").and_then(|priority| priority.parse::<f64>().ok());
    matches!(child(job, "state"), Some("qw" | "Rq")) && priority.is_some_and(|priority| priority > 0.0)
}

fn may_run_in(job: Node, queue: &Queue) -> bool {
    let named = job.children().filter(|node| node.has_tag_name("hard_req_queue"));
    let mut named = named.filter_map(|node| node.text()?.split('@').next()).peekable();
    let is_it = |name| glob::Pattern::new(name).is_ok_and(|pattern| pattern.matches(queue.name.as_str()));
    (named.peek().is_none() || named.any(is_it))
        && asked_seconds(job).zip(queue.max_seconds).is_none_or(|(asked, most)| asked <= most)
}

fn limit(job: Node, queue: Option<&Queue>) -> Option<Duration> {
    asked_seconds(job).or(queue.and_then(|queue| queue.max_seconds)).map(Duration::from_secs)
}

fn asked_seconds(job: Node) -> Option<u64> {
    let requests = job.children().filter(|node| node.has_tag_name("hard_request"));
    let times = requests.filter(|node| matches!(node.attribute("name"), Some("h_rt" | "s_rt")));
    times.filter_map(|node| seconds(node.text()?)).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::inventory::{Machine, amounts};

    #[test]
    fn time_left_comes_from_the_start_and_only_jobs_that_lack_slots_are_queued() {
        let pending = |state, priority, slots, more: &str| {
            format!(
                r#"<job_list state="pending"><JAT_prio>{priority}</JAT_prio><state>{state}</state>
                   <slots>{slots}</slots>{more}</job_list>"#
            )
        };
        let jobs = [
            r#"<job_list state="running"><JAT_start_time>2027-01-04T14:00:00</JAT_start_time>
               <queue_name>short@a</queue_name><slots>3</slots></job_list>"#
                .to_owned(),
            pending("qw", 0.5, 2, r#"<tasks>1-3:2</tasks><hard_request name="h_rt">300</hard_request>"#),
            pending("qw", 0.5, 4, "<hard_req_queue>sh*@a</hard_req_queue>"),
            pending("qw", 0.5, 3, "<hard_req_queue>long</hard_req_queue>"),
            pending("qw", 0.5, 3, r#"<hard_request name="h_rt">9000</hard_request>"#),
            pending("qw", 0.5, 1, ""),
            pending("qw", 0.0, 3, ""),
            pending("hqw", 0.5, 3, ""),
        ];
        let machine = Machine::shared("a", amounts(4, 0, 0), amounts(1, 0, 0), true);
        let queues =
            [Queue { max_seconds: Some(1800), ..Queue::open("short".parse().unwrap(), vec![machine]) }];
        let now = "2027-01-04T14:10:00+01:00[+01:00]".parse().unwrap();
        let found = read_at(&format!("<job_info>{}</job_info>\n", jobs.concat()), &queues, &now).unwrap();
        let load = |cpus, seconds| Load { cpus, time: Some(Duration::from_secs(seconds)) };
        let queued = vec![load(2, 300), load(2, 300), load(4, 1800)];
        assert_eq!(found, [Outlook { running: vec![load(3, 1200)], queued }]);
        assert!(read_at("<comunication_error/>", &queues, &now).is_err());
    }
}
