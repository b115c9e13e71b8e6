//! A long chain of dependencies, on one site's state machine.

use std::{collections::BTreeMap, time::Duration};

use gridmoot_protocol::{
    ids::FederationId,
    index_set::IndexSet,
    membership::Member,
    origin::{JobRecord, JobState, Submission, Submitted},
    record::{Key, Records, Table},
    site::Site,
    spec::Spec,
    step::{Event, OriginEvent},
    time::{Moment, Now, Timestamp},
    workflow::{Condition, Dependency, Workflow},
};

use crate::samples::{key, spec, submitted};

#[test]
fn a_chain_of_a_hundred_thousand_ends_in_one_step() {
    const LENGTH: usize = 100_000;
    let (federation, now) =
        (FederationId([7; 32]), Now { moment: Moment(Duration::ZERO), wall: Timestamp(0) });
    let me = Member { id: key(1).id(), name: "north".parse().unwrap() };
    let mut disk = BTreeMap::<Key, Vec<u8>>::new();
    let mut site = Site::restore(me, federation, Vec::new(), None, 1, &disk, now).unwrap();
    let (mut jobs, signed) = (Vec::new(), key(1).sign(federation, &spec()).unwrap());
    for number in 0..LENGTH {
        let after = jobs.last().map(|&parent| Dependency { parent, condition: Condition::Ok });
        let workflow = Workflow { after: after.into_iter().collect(), ..Workflow::default() };
        // No host sees the signed form, so one serves for all.
        let record = Submitted { workflow, ..submitted(signed.clone()) };
        jobs.push(site.submit(Submission { spec: Spec { key: number.to_string(), ..spec() }, record }, now));
    }
    site.commit(&disk, now).unwrap();
    site.handle(Event::Origin(OriginEvent::Cancel { job: jobs[0], indices: IndexSet::everything() }), now);
    let written = site.commit(&disk, now).unwrap().batch.0;
    disk.extend(written.into_iter().filter_map(|(key, value)| Some((key, value?))));
    let ended: Vec<JobRecord> = disk.all(&Table::FinishedJobs.key()).unwrap();
    assert_eq!(ended.iter().filter(|job| job.outcome() == JobState::Cancelled).count(), LENGTH);
    assert!(site.origin().awaited_parents().is_empty());
}
