//! Ada belongs to north, and submits at south. West is a host that has only their signatures to go by.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use gridmoot_protocol::{
    charter::{Charter, Decree},
    continuity::Stamp,
    files::Blob,
    ids::{AttemptId, ShapeId, ShareName},
    login::{Grant, Instruction, Login, MANDATE_GRACE, Pass, Refusal, UserRevocation},
    membership::{Certificate, Member},
    message::{Award, Body, Message, ToHost, ToOrigin},
    origin::Submission,
    site::Site,
    spec::Spec,
    step::{Effect, Event},
    time::{Now, Timestamp},
};

use crate::samples::{EXPIRY, founding, key, spec, submitted};

const NORTH: u8 = 1;
const SOUTH: u8 = 3;
const WEST: u8 = 4;
/// What a host with no batch system says of a job whose owner it believes.
const BELIEVED: &str = "it has no share";

fn member(site: u8) -> Member {
    let name = ["", "north", "", "south", "west"][usize::from(site)];
    Member { id: key(site).id(), name: name.parse().unwrap() }
}

fn certificate(site: u8) -> Certificate {
    founding().certify(&key(2), &member(site))
}

/// A login for ada@north, as this site would sign it.
pub fn login_from(site: u8, revocations: u64, roams: bool) -> Login {
    let federation = founding().id();
    let grant = Grant { user: spec().owner, key: key(9).id(), revocations, expires: EXPIRY, roams };
    let pass = Pass { certificate: certificate(site), grant: key(site).sign(federation, &grant).unwrap() };
    Login { federation, seed: [9; 32], pass, entrances: Vec::new() }
}

fn charter(decrees: &[(u8, Decree)]) -> Charter {
    let mut charter = Charter::new(founding(), []);
    for (signer, decree) in decrees {
        charter.enact(&key(*signer).sign(founding().id(), decree).unwrap());
    }
    charter
}

pub fn revocation(site: u8, count: u64) -> Decree {
    let (certificate, name) = (certificate(site), spec().owner.name);
    Decree::RevokeUser(UserRevocation { certificate, name, count, at: Timestamp(count) })
}

fn shown_at(site: u8, login: &Login, charter: &Charter, now: Timestamp) -> Result<(), Refusal> {
    let Member { id, name } = member(site);
    login.token(key(SOUTH).id(), Timestamp(u64::MAX)).check((id, &name), charter, now).map(drop)
}

#[test]
fn a_token_is_good_at_one_member_and_no_longer_than_its_login() {
    let (login, charter) = (login_from(NORTH, 0, true), charter(&[]));
    assert_eq!(shown_at(SOUTH, &login, &charter, EXPIRY), Ok(()));
    assert_eq!(shown_at(WEST, &login, &charter, EXPIRY), Err(Refusal::NotForHere));
    assert_eq!(shown_at(NORTH, &login, &charter, EXPIRY), Err(Refusal::NotForHere));
    assert_eq!(shown_at(SOUTH, &login, &charter, Timestamp(EXPIRY.0 + 1)), Err(Refusal::Expired));
    let without_her_key = Login { seed: [SOUTH; 32], ..login };
    assert_eq!(shown_at(SOUTH, &without_her_key, &charter, EXPIRY), Err(Refusal::NotForHere));
    let kept_home = login_from(NORTH, 0, false);
    assert_eq!(shown_at(SOUTH, &kept_home, &charter, EXPIRY), Err(Refusal::HomeOnly(spec().owner)));
}

#[test]
fn only_her_own_site_vouches_for_a_user_and_only_while_it_is_a_member() {
    let refused =
        |login: &Login, charter| shown_at(SOUTH, login, &charter, EXPIRY) == Err(Refusal::Unvouched);
    let mut false_login = login_from(SOUTH, 0, true);
    assert!(refused(&false_login, charter(&[])));
    false_login.pass.certificate = certificate(NORTH);
    assert!(refused(&false_login, charter(&[])));
    assert!(refused(
        &login_from(NORTH, 0, true),
        charter(&[(
            2,
            Decree::Expel { site: key(NORTH).id(), yields_name: false, upheld: Default::default() }
        )])
    ));
}

#[test]
fn a_job_waits_out_a_dispute_over_its_owners_site_and_is_cancelled_only_if_that_loses() {
    let (mut charter, name) = (charter(&[]), member(NORTH).name);
    let twin = Member { id: key(7).id(), name: name.clone() };
    charter.admit(&twin, &founding().certify(&key(2), &twin));
    assert_eq!(login_from(NORTH, 0, true).pass.backs_jobs(&charter, EXPIRY), Err(Refusal::Disputed(name)));

    for (loser, is_kept) in [(twin.id, true), (key(NORTH).id(), false)] {
        let (records, now, federation) = (BTreeMap::new(), Now::default(), founding().id());
        let mut south = Site::restore(member(SOUTH), federation, Vec::new(), None, 1, &records, now).unwrap();
        let spec = signed_for(SOUTH, &[]);
        let record = submitted(key(SOUTH).sign(federation, &spec).unwrap());
        let job = south.submit(Submission { spec, record }, now);
        let mut waits_under = |charter: &Charter| {
            south.handle(Event::Charter(Arc::new(charter.clone())), now);
            south.handle(Event::Tick, now);
            south.origin().view(job).is_some_and(|view| !view.record.waiting.is_empty())
        };
        assert!(waits_under(&charter));
        let expulsion = Decree::Expel { site: loser, yields_name: true, upheld: Default::default() };
        let mut settled = charter.clone();
        settled.enact(&key(2).sign(federation, &expulsion).unwrap()).unwrap();
        assert_eq!(waits_under(&settled), is_kept);
    }
}

#[test]
fn revocations_count_in_any_order_and_only_from_home() {
    let stands = |revocations, decrees: &[_]| {
        shown_at(SOUTH, &login_from(NORTH, revocations, true), &charter(decrees), EXPIRY).is_ok()
    };
    let out_of_order = [(NORTH, revocation(NORTH, 2)), (NORTH, revocation(NORTH, 1))];
    assert_eq!([0, 1, 2].map(|issued_after| stands(issued_after, &out_of_order)), [false, false, true]);
    assert!(stands(0, &[(SOUTH, revocation(SOUTH, 1)), (SOUTH, revocation(NORTH, 1))]));
}

#[test]
fn a_login_survives_folding_and_not_cutting() {
    let text = login_from(NORTH, 0, true).to_string();
    let folded = format!(" {}\n  {}\n", &text[..70], &text[70..]);
    assert_eq!(folded.parse::<Login>().unwrap().to_string(), text);
    assert!((0..text.len()).all(|end| text[..end].parse::<Login>().is_err()));
}

pub fn signed_for(origin: u8, except: &[u8]) -> Spec {
    let spec = Spec { permitted: Default::default(), ..spec() };
    let (only, except) = (Default::default(), except.iter().map(|site| member(*site).name).collect());
    let instruction = Instruction {
        origin: member(origin).name,
        job: spec.as_asked(),
        only,
        except,
        at: spec.submitted,
        directory: None,
    };
    Spec { mandate: Some(login_from(NORTH, 0, true).mandate(&instruction).unwrap()), ..spec }
}

/// West's answer when south awards it this job, and whose job west takes it for.
fn awarded(spec: &Spec, charter: Charter, wall: Timestamp) -> (String, String) {
    let (records, now, federation) = (BTreeMap::new(), Now { wall, ..Now::default() }, founding().id());
    let mut west = Site::restore(member(WEST), federation, Vec::new(), None, 1, &records, now).unwrap();
    west.handle(Event::Charter(Arc::new(charter)), now);
    let award = Award {
        sequence: 1,
        host_generation: 0,
        attempt: AttemptId { job: spec.id(key(SOUTH).id()), number: 1 },
        shape: ShapeId(1),
        share: ShareName { queue: "all".parse().unwrap(), manager: "local".parse().unwrap() },
        indices: spec.indices().iter().take(1).collect(),
        spec: key(SOUTH).sign(federation, spec).unwrap(),
    };
    let (stamp, body) = (Stamp::default(), Body::ToHost(ToHost::Award(award)));
    west.handle(Event::Received { from: member(SOUTH), message: Message { stamp, echo: stamp, body } }, now);
    let fault = west.commit(&records, now).unwrap().effects.into_iter().find_map(|effect| match effect {
        Effect::Send {
            message: Message { body: Body::ToOrigin(ToOrigin::Report { report, .. }), .. },
            ..
        } => report.fault,
        _ => None,
    });
    (fault.unwrap(), west.host().attempts().next().unwrap().owner.to_string())
}

#[test]
fn a_host_takes_no_job_in_a_users_name_that_she_has_not_signed() {
    let (answer, owner) = awarded(&signed_for(SOUTH, &[]), charter(&[]), EXPIRY);
    assert!(answer.starts_with(BELIEVED) && owner == "ada@north", "{answer} {owner}");

    let forgeries: [fn(&mut Spec); 7] = [
        |spec| spec.mandate = None,
        |spec| *spec = signed_for(WEST, &[]),
        |spec| spec.key.push('2'),
        |spec| spec.parts[0].steps[0].command.push("more".into()),
        |spec| drop(spec.parts[0].steps[0].env.insert("LD_PRELOAD".into(), "x".into())),
        |spec| spec.inputs = Some(Blob::of(b"other inputs")),
        |spec| spec.owner.name = "eve".parse().unwrap(),
    ];
    for forge in forgeries {
        let mut spec = signed_for(SOUTH, &[]);
        forge(&mut spec);
        let expected = (format!("{} has not signed this job", spec.owner), "_unproven@south".to_owned());
        assert_eq!(awarded(&spec, charter(&[]), EXPIRY), expected);
    }
    let (answer, _) = awarded(&signed_for(SOUTH, &[WEST]), charter(&[]), EXPIRY);
    assert_eq!(answer, "the job's owner does not let it run here");
}

#[test]
fn a_job_outlasts_its_login_for_a_while_and_not_a_revocation() {
    let answer = |decrees: &[_], wall| awarded(&signed_for(SOUTH, &[]), charter(decrees), wall).0;
    assert!(answer(&[], EXPIRY + MANDATE_GRACE).starts_with(BELIEVED));
    assert!(
        answer(&[], EXPIRY + MANDATE_GRACE + Duration::from_secs(1)).contains("expired over 90 days ago")
    );
    assert!(answer(&[(NORTH, revocation(NORTH, 1))], EXPIRY).contains("have been revoked"));
}
