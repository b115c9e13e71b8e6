//! What is sent and stored keeps its bytes. A change needs a new version, and a way to read the old one.

use std::{collections::BTreeMap, time::Duration};

use data_encoding::HEXLOWER;
use gridmoot_protocol::{
    charter::{Decree, Office, Succession, Upheld},
    codec::{self, Enveloped},
    continuity::{Heard, Stamp},
    controls::Controls,
    files::Blob,
    host::{AuditRecord, Hosted, HostedPhase, SeenAwards, Tenancy},
    ids::SiteId,
    ids::{AttemptId, JobId, ShapeId, ShareName},
    index_set::IndexSet,
    ledger::{
        self, Account, Balance, Book, Bookmark, Entry, LedgerNote, Period, Receipt, Side, Statement, Totals,
    },
    membership::{Member, Redemption},
    message::{Award, Body, Fate, Offer, Progress, Recalled, Recollection, Start, ToHost, ToOrigin},
    origin::{
        Archive, AwardsMade, BatchJob, Destination, Element, Gate, Hold, JobRecord, Phase, Placed, Submitted,
        Tracking, Unsettled, Whereabouts,
    },
    outcome::{ElementResult, Ending, Kill, Report, Span, Usage},
    placement::{Bid, Consultation, Move, Obstacle, Prospect, Situation, Strategy, Verdict},
    record::Counter,
    resources::CPUS,
    signed::Signed,
    spec::Spec,
    step::{Assignment, Tally},
    time::Timestamp,
    workflow::{Condition, Dependency, Workflow},
};

use crate::samples::*;

const ATTEMPT: AttemptId = AttemptId { job: JobId([3; 10]), number: 4 };

/// One line of the fixture, which must also read back to the same bytes.
fn line<T: Enveloped>(name: &str, value: &T) -> String {
    let bytes = codec::encode(value);
    assert_eq!(codec::encode(&codec::decode::<T>(&bytes).unwrap()), bytes, "{name}");
    format!("{name} {}\n", HEXLOWER.encode(&bytes))
}

fn indices() -> IndexSet {
    "1-3,7".parse().unwrap()
}

fn share() -> ShareName {
    ShareName { queue: "short".parse().unwrap(), manager: "slurm".parse().unwrap() }
}

fn signed() -> Signed<Spec> {
    key(1).sign(founding().id(), &spec()).unwrap()
}

fn every_ending() -> Report {
    let kills = [Kill::TimeLimit, Kill::OutOfMemory, Kill::NodeFailure, Kill::Preempted, Kill::Removed];
    let endings = [
        Ending::Exited(1),
        Ending::Signalled(2),
        Ending::NotStarted("a".into()),
        Ending::TimeLimit { seconds: 3 },
        Ending::OutOfMemory { limit: 4 },
        Ending::OutOfDisk { limit: 5 },
        Ending::Incomplete("b".into()),
        Ending::Cancelled,
        Ending::Lost("c".into()),
    ];
    let mut results = Vec::from_iter(
        endings
            .into_iter()
            .chain(kills.map(Ending::Killed))
            .zip(0..)
            .map(|(ending, index)| ElementResult::bare(index, ending)),
    );
    results[0].usage =
        Usage { started: Timestamp(6), wall: Duration::from_millis(7), cpu: Duration::from_secs(8) };
    (results[0].logs[1], results[0].outputs) =
        (Span { offset: 9, length: 10 }, Span { offset: 11, length: 12 });
    Report { results, bundle: Some(Blob::of(b"bundle")), fault: Some("d".into()) }
}

fn messages() -> String {
    let (attempt, shape) = (ATTEMPT, ShapeId(5));
    let award = Award {
        sequence: 1,
        host_generation: 2,
        attempt,
        shape,
        share: share(),
        indices: indices(),
        spec: signed(),
    };
    let to_host = [
        ToHost::Award(award),
        ToHost::Stop { attempt, cancel: indices() },
        ToHost::Release { attempt, answer: Some(entry()) },
        ToHost::Recall { from: 6 },
    ];
    let fates = [
        Fate::Held { indices: indices(), spec: signed() },
        Fate::Released { ran: indices(), succeeded: IndexSet::default() },
    ];
    let attempts = fates.map(|fate| Recollection { sequence: 7, attempt, share: share(), fate }).into();
    let prospect = Prospect {
        obstacle: Some(Obstacle::HeldBack),
        start_within: Some(Duration::from_secs(1)),
        rivals: Duration::from_secs(8),
        horizon: Duration::from_secs(9),
        lanes: 10,
        fills_a_gap: true,
        free_cpus: 2,
        total_cpus: 3,
        has_queue: true,
        queue_lanes: 4,
        bypass_percent: 5,
    };
    let (host, time) = (SiteId([6; 32]), Duration::from_secs(7));
    let question = Consultation {
        shape,
        number: 1,
        jobs: Situation {
            cpus: 2,
            expected: time,
            elements: 3,
            jobs: vec![(time, 4)],
            claimable: 5,
            expects_more: true,
        },
        bids: vec![Bid {
            host,
            is_home: true,
            lanes: 1,
            prospect,
            queued: 2,
            transfer: time,
            slowdown_percent: Some(3),
        }],
    };
    let to_origin = [
        ToOrigin::Offer(Offer {
            number: 1,
            shape,
            share: share(),
            lanes: 2,
            start: Start::Queued,
            pack_for: Duration::from_secs(3),
            prospect,
        }),
        ToOrigin::Prospect { shape, prospect },
        ToOrigin::Verdict(Verdict {
            shape,
            number: 1,
            strategy: Strategy::QueuedAt(2),
            moves: vec![Move::Take(host), Move::Queue(host, 3)],
        }),
        ToOrigin::Accept { attempt, progress: Progress::Running, note: Some("a".into()) },
        ToOrigin::Report { attempt, report: every_ending(), receipt: Some(signed_receipt()) },
        ToOrigin::Refusal { shape, reason: "b".into() },
        ToOrigin::Forgotten { attempt },
        ToOrigin::Recalled(Recalled {
            from: 1,
            attempts,
            next: Some(2),
            highest: 3,
            whole: true,
            restored_at: 4,
        }),
    ];
    let bodies = [Body::Hello, Body::ToBroker(question)]
        .into_iter()
        .chain(ledger_notes().map(Body::ToLedger))
        .chain(to_host.map(Body::ToHost))
        .chain(to_origin.map(Body::ToOrigin));
    bodies
        .map(message)
        .chain([request(needs(&[(CPUS, 2)]))])
        .map(|message| line("message", &message))
        .collect()
}

fn origin_records() -> String {
    let host = key(2).id();
    let record = JobRecord {
        id: ATTEMPT.job,
        number: 1,
        waiting: indices(),
        hold: Some(Hold::InDoubt(host)),
        cancelling: Default::default(),
        gate: Gate::Barred("b".into()),
        attempts_made: 2,
        reruns: vec![indices()],
        unfetched: "9".parse().unwrap(),
        succeeded: 3,
        failed: 4,
        cancelled: 5,
        first_failure: Some((6, Ending::Exited(7))),
        ran_at: [(host, 8)].into(),
        started: Some(Timestamp(9)),
        finished: None,
        wall: Duration::from_secs(10),
        remarks: vec!["a".into()],
        remarks_made: 11,
        tracking: Some(Tracking {
            running: indices(),
            cancel: "12".parse().unwrap(),
            whereabouts: [(13, Whereabouts { id: "e".into(), host: "f".into() })].into(),
        }),
    };
    let landing =
        Phase::Landing(vec![Archive { index: 1, span: Span { offset: 2, length: 3 }, succeeded: true }]);
    let placed =
        [Phase::Awarded, Phase::Accepted(Progress::Queued), Phase::Returning, landing].map(|phase| {
            line(
                "placed",
                &Placed {
                    attempt: ATTEMPT,
                    host,
                    sequence: 1,
                    host_generation: 2,
                    awarded: Timestamp(3),
                    share: share(),
                    indices: indices(),
                    phase,
                    stop: None,
                },
            )
        });
    let workflow = Workflow {
        after: Condition::ALL.map(|condition| Dependency { parent: ATTEMPT.job, condition }).into(),
        inputs_from: [ATTEMPT.job].into(),
        awaited: ["a{index}".parse().unwrap()].into(),
        throttle: 5.try_into().ok(),
        tags: ["b".parse().unwrap()].into(),
    };
    let destination = Some(Destination { directory: "/a".into(), account: Some(1), umask: 2 });
    [
        line(
            "submitted",
            &Submitted {
                spec: signed(),
                destination,
                workflow,
                own_inputs: Some(Blob::of(b"c")),
                input_bytes: 77,
                sources: Some(vec!["/d".into()]),
                batch: Some(BatchJob {
                    manager: "e".parse().unwrap(),
                    number: 1,
                    cluster: None,
                    earlier_log_bytes: [2, 3],
                }),
            },
        ),
        line("job", &record),
        placed.concat(),
        line("element", &Element { attempt: ATTEMPT, host, result: every_ending().results.remove(0) }),
        line("awards-made", &AwardsMade { host, count: 1 }),
        line("unsettled", &Unsettled { awards: [(host, 1)].into(), generations: BTreeMap::new() }),
    ]
    .concat()
}

fn host_records() -> String {
    let (origin, user, account) = (key(1).id(), spec().owner, "pool1".parse().ok());
    let assignment = Assignment {
        attempt: ATTEMPT,
        origin,
        guest: true,
        spec: signed(),
        indices: indices(),
        share: share(),
        grant: resources(&[(CPUS, 4)]).quantities,
        tasks: 2,
        machines: 1,
        account: account.clone(),
        tenancy: Some(Timestamp(3)),
        time_seconds: Some(5),
        allocation_seconds: Some(6),
        pack_for: Duration::from_secs(7),
        confined: false,
    };
    let hosted = Hosted {
        assignment: assignment.into(),
        sequence: 8,
        origin_name: user.site.clone(),
        owner: user.clone(),
        lease_seconds: Some(9),
        accepted: Timestamp(10),
        phase: HostedPhase::Sealing { kill: Some(Kill::Preempted), declined: None },
        stop: Some(indices()),
        doubted: true,
        inputs: Tally { files: 11, bytes: 12 },
        batch_id: Some("812".into()),
    };
    let seen: SeenAwards = codec::decode(&forged::<SeenAwards>((origin, vec![(1u64, 9u64)], 2u64))).unwrap();
    [
        line("hosted", &hosted),
        line("hosted", &Hosted { phase: HostedPhase::Released, ..hosted.clone() }),
        line("audit-record", &AuditRecord::of(&hosted, &every_ending())),
        line("awards-seen", &seen),
        line("tenancy", &Tenancy { account: account.unwrap(), user, since: Timestamp(1) }),
    ]
    .concat()
}

fn receipt() -> Receipt {
    let member = |seed, name: &str| Member { id: key(seed).id(), name: name.parse().unwrap() };
    let Spec { owner, project, name, .. } = spec();
    Receipt {
        host: member(2, "south"),
        origin: member(1, "north"),
        attempt: ATTEMPT,
        issued: Timestamp(1),
        job: ledger::Purpose { owner, project, name },
        outcome: ledger::Outcome::HostFailed,
        elements: 2,
        grant: resources(&[(CPUS, 3)]).quantities,
        seconds: 4,
        amount: -5,
        unit: ledger::Unit::Credits,
        correction: Some(ledger::Correction { id: 6.try_into().unwrap(), reason: "a".into() }),
    }
}

fn signed_receipt() -> Signed<Receipt> {
    key(2).sign(founding().id(), &receipt()).unwrap()
}

fn entry() -> Entry {
    let answer =
        ledger::Countersignature { receipt: signed_receipt(), dispute: Some(ledger::Dispute::Correction) };
    Entry(key(1).sign(founding().id(), &answer).unwrap())
}

fn bookmark() -> Bookmark {
    Bookmark { restore: 1, from: Some((Side::Borrowed, receipt().id())) }
}

fn ledger_notes() -> impl Iterator<Item = LedgerNote> {
    let page = ledger::Page { at: bookmark(), entries: Vec::new(), next: None };
    let (receipt, answer) = (LedgerNote::Receipt(signed_receipt()), LedgerNote::Answer(entry()));
    [receipt, answer, LedgerNote::Recall(bookmark()), LedgerNote::Recalled(page)].into_iter()
}

fn ledger_records() -> String {
    let (receipt, period) = (receipt(), "2027-01".parse::<Period>().unwrap());
    let (site, id, totals) = (receipt.host.id, receipt.id(), Totals::of(&receipt, None));
    let mut statement = Statement::empty(receipt.host.clone(), period, None);
    statement.append(&codec::encode(&entry()), &receipt, None);
    [
        line("unanswered", &ledger::Unanswered(signed_receipt())),
        line("commission", &ledger::Commission::new(spec(), Timestamp(1), Duration::from_secs(2))),
        line("entry", &entry()),
        line("filing", &ledger::Filing { side: Side::Lent, id, period, number: 1, net: 2 }),
        line("balance", &Balance { account: Account::of(&receipt, site), totals }),
        line("book", &Book { seal: key(2).sign(founding().id(), &statement).ok(), statement }),
        line("reconciled", &ledger::Reconciled { site, next: Some(bookmark()) }),
    ]
    .concat()
}

#[test]
fn every_message_and_record_keeps_its_bytes() {
    let member = Member { id: key(2).id(), name: "south".parse().unwrap() };
    let (office, certificate) =
        (Office { site: member.id, key: key(3).id() }, founding().certify(&key(1), &member));
    let successor = key(3).sign(founding().id(), &Succession(member.id)).ok();
    let upheld = Upheld::from([certificate.digest()]);
    let controls = Controls {
        drained: [("a@b".parse().unwrap(), "c".into())].into(),
        banned: ["ada@north".parse().unwrap()].into(),
    };
    let login = crate::login::login_from(1, 2, true);
    let written = [
        line("spec", &spec()),
        line("manifest", &manifest()),
        line("founding", &founding()),
        line("invitation", &invitation(&key(1))),
        line("member", &member),
        line("redemption", &Redemption(member.clone())),
        line("appointment", &Decree::Appoint(office)),
        line("dismissal", &Decree::Dismiss { office, key: office.key, upheld: upheld.clone() }),
        line("expulsion", &Decree::Expel { site: member.id, yields_name: true, upheld: upheld.clone() }),
        line("rotation", &Decree::Retire { certificate: certificate.clone(), successor, upheld }),
        line("witness", &Decree::Witness { decree: certificate.digest(), certificate }),
        line("counter", &Counter(300)),
        line("job-id", &ATTEMPT.job),
        line("heard", &Heard(member.id, Stamp { boot: 1, began: 2, generation: 3 })),
        line("controls", &controls),
        line("login", &login),
        line("token", &login.token(member.id, Timestamp(1))),
        line("mandate", &crate::login::signed_for(1, &[3]).mandate.unwrap()),
        line("user-revocation", &crate::login::revocation(1, 2)),
        messages(),
        origin_records(),
        host_records(),
        ledger_records(),
    ];
    assert!(written.concat() == include_str!("golden.txt"), "the bytes are now:\n{}", written.concat());
}
