//! The only place in these tests that knows the fields of messages and specs.

use std::time::Duration;

use gridmoot_protocol::{
    codec::{self, Enveloped},
    continuity::Stamp,
    files::{Blob, Entry, Manifest, Source},
    ids::{AttemptId, JobId, ShapeId},
    membership::{Founding, Invitation, Terms},
    message::{Body, Message, Request, ToHost, ToOrigin},
    origin::Submitted,
    outcome::{ElementResult, Report},
    placement::Standing,
    resources::{CPUS, Resources},
    signed::{Signed, SiteKey},
    spec::{Needs, Part, Runtime, Spec, Step},
    time::Timestamp,
};

pub const EXPIRY: Timestamp = Timestamp(Duration::from_secs(3600).as_micros() as u64);

pub fn key(seed: u8) -> SiteKey {
    SiteKey::from_seed([seed; 32])
}

/// Its admins are `key(1)` and `key(2)`.
pub fn founding() -> Founding {
    Founding {
        founder: "north".parse().unwrap(),
        admins: [key(1).id(), key(2).id()].into(),
        founded: Timestamp(0),
    }
}

pub fn invitation(issuer: &SiteKey) -> Invitation {
    let federation = founding().id();
    let terms = Terms {
        federation,
        secret: [7; 16],
        issued: Timestamp(1),
        expires: EXPIRY,
        addresses: vec!["north.example:7410".into()],
    };
    Invitation(issuer.sign(federation, &terms).unwrap())
}

pub fn resources(quantities: &[(&str, u64)]) -> Resources {
    Resources { quantities: quantities.iter().copied().collect(), ..Resources::default() }
}

pub fn submitted(spec: Signed<Spec>) -> Submitted {
    Submitted {
        spec,
        destination: None,
        workflow: Default::default(),
        own_inputs: None,
        input_bytes: 0,
        sources: None,
        batch: None,
    }
}

pub fn spec() -> Spec {
    let step = Step {
        runtime: Runtime::Process,
        command: vec!["true".into()],
        env: [("A".into(), "1".into())].into(),
        ..Step::default()
    };
    Spec {
        owner: "ada@north".parse().unwrap(),
        key: "key".into(),
        name: "sample".into(),
        project: "genome".parse().ok(),
        submitted: Timestamp(1),
        array: Some("1-9,20".parse().unwrap()),
        parts: vec![Part {
            resources: resources(&[(CPUS, 1)]),
            layout: Default::default(),
            share: Default::default(),
            requirements: Default::default(),
            steps: vec![step],
        }],
        time_seconds: None,
        inputs: Some(Blob::of(b"inputs")),
        outputs: vec!["out/a".parse().unwrap()],
        permitted: Default::default(),
        lease_seconds: None,
        hops: 0,
        mandate: None,
    }
}

pub fn needs(quantities: &[(&str, u64)]) -> Needs {
    Needs { resources: resources(quantities), ..spec().needs() }
}

pub fn message(body: Body) -> Message {
    Message { stamp: Stamp { boot: 9, began: 2, generation: 5 }, echo: Stamp::default(), body }
}

pub fn request(needs: Needs) -> Message {
    message(Body::ToHost(ToHost::Request(Box::new(Request {
        shape: ShapeId(1),
        needs,
        lanes: 2,
        queue_lanes: 1,
        standing: Standing {
            expected: Duration::from_secs(3),
            waited: Duration::from_secs(4),
            by_arrival: true,
            hosts_asked: 5,
            is_queued: false,
        },
        wants_prospect: true,
        answered: None,
        keeps: Some(6),
    }))))
}

pub fn report(results: Vec<ElementResult>) -> Message {
    let attempt = AttemptId { job: JobId([3; 10]), number: 1 };
    message(Body::ToOrigin(ToOrigin::Report {
        attempt,
        report: Report { results, ..Report::default() },
        receipt: None,
    }))
}

pub fn file(contents: &str) -> Entry {
    Entry::File {
        source: Source::Content(Blob::of(contents.as_bytes())),
        executable: false,
        modified: Timestamp(1),
    }
}

pub fn link(target: &str) -> Entry {
    Entry::Link { target: target.into() }
}

pub fn manifest() -> Manifest {
    let entries = [("data/a", file("a")), ("latest", link("data/a"))];
    std::collections::BTreeMap::from(entries.map(|(path, entry)| (path.parse().unwrap(), entry)))
        .try_into()
        .unwrap()
}

/// The end of a forged manifest, so that only its entries can be at fault.
pub const NO_AUDIENCES: &[u8] = &[];

/// Any fields under the header of a `T`, to say what no honest site would.
pub fn forged<T: Enveloped>(fields: impl serde::Serialize) -> Vec<u8> {
    [&(T::KIND as u16).to_le_bytes()[..], &T::VERSION.to_le_bytes(), &codec::fingerprint(&fields)].concat()
}
