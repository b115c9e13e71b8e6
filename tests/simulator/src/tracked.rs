//! Scripts that their owners hand to home's batch system, which is slow to record and quick to forget.

use std::time::Duration;

use gridmoot_protocol::{
    codec,
    ids::JobId,
    index_set::IndexSet,
    origin::{BatchJob, Element, JobRecord, Look, Seen, Sighting, Submission, Tracked},
    outcome::Ending,
    record::{Key, Table},
    step::{Event, OriginEvent},
};

use crate::{JobPlan, World};

const PATIENCE: Duration = Duration::from_secs(20);

/// What really becomes of one element.
pub(crate) struct Course {
    starts: Duration,
    ends: Duration,
    ending: Ending,
    /// For how long after its end the batch system says nothing of it, and after how long it forgets it.
    on_record: std::ops::Range<Duration>,
}

impl World {
    pub(crate) fn submit_in_place(&mut self, site: usize) {
        let plan = JobPlan {
            user: "cy",
            elements: self.rng.u32(1..=4),
            cpus: 1,
            each_takes: Duration::ZERO,
            time_seconds: None,
            only_at: vec![site],
            lease_seconds: None,
            workflow: Default::default(),
        };
        let number = self.tracked.len() as u64;
        let (spec, mut record) = self.describe_job(site, &plan, format!("tracked {number}"));
        let manager = "batch".parse().expect("a name");
        record.batch = Some(BatchJob { manager, number, cluster: None, earlier_log_bytes: [0; 2] });
        let now = self.now(site);
        let Some(process) = &mut self.nodes[site].process else { return };
        let job = process.site.submit(Submission { spec, record }, now);
        self.commit_soon(site);
        let mut seconds = |most| Duration::from_secs(self.rng.u64(..most));
        let mut course = |_| {
            let starts = self.time + seconds(10);
            let ending = Ending::Exited(seconds(2).as_secs() as u8);
            Course { starts, ends: starts + seconds(10), ending, on_record: seconds(5)..seconds(30) }
        };
        self.tracked.insert(job, (0..plan.elements).map(&mut course).collect());
        if self.rng.u8(..3) == 0 {
            let indices = (0..plan.elements).filter(|_| self.rng.bool()).collect();
            self.after(0..=10_000, move |world| {
                world.tell(site, Event::Origin(OriginEvent::Cancel { job, indices }))
            });
        }
    }

    /// Polls until no tracked job is left, or the node stops.
    pub(crate) fn track(&mut self, site: usize) {
        self.later(site, 500..=1500, move |world| {
            let process = world.nodes[site].process.as_ref().expect("it runs");
            let jobs = Vec::from_iter(process.site.origin().tracked());
            for job in &jobs {
                let fails = world.chance(world.faults.batch);
                let look = if fails { Err("it timed out".to_owned()) } else { Ok(world.look_for(job)) };
                world.tell(site, Event::Origin(OriginEvent::Sighted { job: job.job, look }));
            }
            if !jobs.is_empty() {
                world.track(site);
            }
        });
    }

    fn look_for(&mut self, job: &Tracked) -> Look {
        let (now, courses) = (self.time, self.tracked.get_mut(&job.job).expect("it was submitted"));
        let entry = |user: &str, index, seen| Sighting {
            user: user.to_owned(),
            indices: job.is_array.then(|| IndexSet::from_iter([index])),
            seen,
            whereabouts: None,
        };
        let mut sightings = Vec::new();
        for (index, course) in (0..).zip(courses.iter()) {
            let ended = |ending| Seen::Ended { ending, wall: Duration::from_secs(1) };
            let seen = match now.checked_sub(course.ends) {
                None if now < course.starts => Some(Seen::Queued { reason: None }),
                None => Some(Seen::Running),
                Some(since) => course.on_record.contains(&since).then(|| ended(course.ending.clone())),
            };
            sightings.extend(seen.map(|seen| entry(job.owner.as_str(), index, seen)));
            // Another user's job has had the same number.
            sightings.push(entry("other", index, ended(Ending::Exited(0))));
        }
        for index in job.to_remove(&sightings).iter() {
            let course = &mut courses[index as usize];
            (course.ends, course.ending) = (course.ends.min(now + Duration::from_secs(1)), Ending::Cancelled);
        }
        Look { sightings, patience: PATIENCE, cancel_refused: None }
    }

    /// Checks one write about a tracked job.
    pub(crate) fn check_tracked(&mut self, job: JobId, key: &Key, value: &[u8]) {
        let courses = &self.tracked[&job];
        assert!(key.0[0] != Table::Placed as u8, "the tracked job {job} is placed, and so would start twice");
        if key.0[0] == Table::Elements as u8 {
            let Element { result, .. } = codec::decode(value).expect("it was encoded");
            let course = &courses[result.index as usize];
            let is_unknown = matches!(result.ending, Ending::Lost(_) | Ending::Cancelled);
            assert!(is_unknown || result.ending == course.ending, "a false outcome of the tracked job {job}");
        } else if key.0[0] == Table::FinishedJobs as u8 {
            let record: JobRecord = codec::decode(value).expect("it was encoded");
            assert!(
                courses.iter().all(|it| it.ends <= self.time),
                "job {job} has ended, and is still running"
            );
            assert_eq!(record.succeeded + record.failed + record.cancelled, courses.len() as u64);
            self.audit.totals.count("tracked jobs followed to their end");
        }
    }
}
