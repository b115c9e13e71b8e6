//! A script in place, on one site's state machine.

use std::{collections::BTreeMap, time::Duration};

use gridmoot_protocol::{
    continuity::Stamp,
    host::HostedPhase,
    ids::{AttemptId, FederationId, ShapeId, ShareName},
    membership::Member,
    message::{Award, Body, Message, ToHost},
    record::Key,
    script::{InPlace, Script},
    site::Site,
    spec::Runtime,
    step::Event,
    time::{Moment, Now, Timestamp},
};

use crate::samples::{key, spec};

#[test]
fn a_guest_that_claims_to_run_in_place_is_handed_back() {
    let (federation, now) =
        (FederationId([7; 32]), Now { moment: Moment(Duration::ZERO), wall: Timestamp(0) });
    let [north, south] = [(1, "north"), (2, "south")]
        .map(|(seed, name)| Member { id: key(seed).id(), name: name.parse().unwrap() });
    let mut site =
        Site::restore(south, federation, Vec::new(), None, 1, &BTreeMap::<Key, Vec<u8>>::new(), now).unwrap();
    let place = InPlace {
        submit_directory: "/".into(),
        working_directory: "/".into(),
        path: None,
        environment: BTreeMap::new(),
        umask: 0,
        appends: false,
        as_node: true,
    };
    let mut spec = spec();
    let script =
        Script { text: Vec::new(), interpreter: vec!["sh".into()], scheduler: None, in_place: Some(place) };
    spec.parts[0].steps[0].runtime = Runtime::Script(script);
    let award = Award {
        sequence: 1,
        host_generation: site.stamp().generation,
        attempt: AttemptId { job: spec.id(north.id), number: 1 },
        shape: ShapeId(1),
        share: ShareName { queue: "short".parse().unwrap(), manager: "local".parse().unwrap() },
        indices: spec.indices(),
        spec: key(1).sign(federation, &spec).unwrap(),
    };
    let message =
        Message { stamp: site.stamp(), echo: Stamp::default(), body: Body::ToHost(ToHost::Award(award)) };

    site.handle(Event::Received { from: north, message }, now);

    let hosted = site.host().attempts().next().unwrap();
    assert!(hosted.assignment.confined);
    let HostedPhase::Ended(report) = &hosted.phase else { panic!("it is {:?}", hosted.phase) };
    assert_eq!(report.fault.as_deref(), Some("a script runs in place only at its own site"));
}
