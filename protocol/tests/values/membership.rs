use gridmoot_protocol::{
    charter::Charter,
    membership::{Application, BadInvitation, Founding, Invitation, JoinRefusal, Member, Redemption},
    time::Timestamp,
};

use crate::samples::{EXPIRY, founding, invitation, key};

const TOO_LATE: Timestamp = Timestamp(EXPIRY.0 + 1);

fn member(seed: u8, name: &str) -> Member {
    Member { id: key(seed).id(), name: name.parse().unwrap() }
}

/// The founder, with one invitation issued.
struct Issuer {
    founding: Founding,
    invitation: Invitation,
    redeemed: Option<Redemption>,
    members: Vec<Member>,
}

impl Issuer {
    fn new() -> Self {
        Self {
            founding: founding(),
            invitation: invitation(&key(1)),
            redeemed: None,
            members: vec![member(1, "north")],
        }
    }

    fn apply(&mut self, applicant: &Member, now: Timestamp) -> Result<(), JoinRefusal> {
        let Self { founding, invitation, redeemed, members } = self;
        let application = Application { applicant, invitation, redeemed: redeemed.clone(), members };
        let mut charter = Charter::new(founding.clone(), []);
        members.iter().for_each(|member| charter.admit(member, &founding.certify(&key(1), member)));
        let certificate = application.decide(&charter, (key(1).id(), &key(1)), now)?;
        assert_eq!(charter.check(&certificate).as_ref(), Some(applicant));
        *redeemed = Some(Redemption(applicant.clone()));
        members.push(applicant.clone());
        Ok(())
    }
}

#[test]
fn an_invitation_admits_one_site() {
    let mut issuer = Issuer::new();
    assert_eq!(issuer.apply(&member(5, "south"), EXPIRY), Ok(()));
    assert_eq!(issuer.apply(&member(6, "west"), EXPIRY), Err(JoinRefusal::Used));
}

#[test]
fn an_invitation_expires() {
    assert_eq!(Issuer::new().apply(&member(5, "south"), TOO_LATE), Err(JoinRefusal::Expired));
}

#[test]
fn an_applicant_whose_answer_was_lost_may_ask_again_even_late() {
    let mut issuer = Issuer::new();
    issuer.apply(&member(5, "south"), EXPIRY).unwrap();
    assert_eq!(issuer.apply(&member(5, "south"), TOO_LATE), Ok(()));
}

#[test]
fn asking_again_gains_no_second_name() {
    let mut issuer = Issuer::new();
    issuer.apply(&member(5, "south"), EXPIRY).unwrap();
    assert_eq!(
        issuer.apply(&member(5, "west"), EXPIRY),
        Err(JoinRefusal::AlreadyJoined("south".parse().unwrap()))
    );
}

#[test]
fn a_taken_name_is_refused_in_any_case() {
    let refusal = Issuer::new().apply(&member(5, "NORTH"), EXPIRY);
    assert_eq!(refusal, Err(JoinRefusal::NameTaken("north".parse().unwrap())));
}

#[test]
fn an_unvouched_site_has_no_claim_to_its_name() {
    let (unvouched, applicant, invitation) = (member(6, "south"), &member(5, "south"), &invitation(&key(1)));
    let mut charter = Charter::new(founding(), []);
    charter.admit(&unvouched, &founding().certify(&key(9), &unvouched));
    let application = Application { applicant, invitation, redeemed: None, members: &[unvouched] };
    assert_eq!(application.decide(&charter, (key(1).id(), &key(1)), EXPIRY).map(drop), Ok(()));
}

#[test]
fn only_its_issuer_redeems_an_invitation() {
    for other in [key(2), key(9)] {
        let mut issuer = Issuer { invitation: invitation(&other), ..Issuer::new() };
        assert_eq!(issuer.apply(&member(5, "south"), EXPIRY), Err(JoinRefusal::NotIssuedHere));
    }
}

#[test]
fn an_invitation_is_void_in_a_federation_founded_anew() {
    let mut issuer = Issuer { founding: Founding { founded: Timestamp(1), ..founding() }, ..Issuer::new() };
    assert_eq!(issuer.apply(&member(5, "south"), EXPIRY), Err(JoinRefusal::NotIssuedHere));
}

#[test]
fn a_site_that_is_no_admin_admits_nobody() {
    let (applicant, invitation) = (&member(5, "south"), &invitation(&key(9)));
    let application = Application { applicant, invitation, redeemed: None, members: &[] };
    assert_eq!(
        application.decide(&Charter::new(founding(), []), (key(9).id(), &key(9)), EXPIRY),
        Err(JoinRefusal::NotAdmin)
    );
}

#[test]
fn a_certificate_counts_only_from_an_admin() {
    let (founding, south) = (founding(), member(5, "south"));
    let charter = Charter::new(founding.clone(), []);
    assert_eq!(charter.check(&founding.certify(&key(5), &south)), None);
    assert_eq!(charter.check(&founding.certify(&key(2), &south)), Some(south));
}

#[test]
fn an_invitation_survives_the_mail() {
    let sent = invitation(&key(1));
    let text = sent.to_string();
    let lines: Vec<_> = text.as_bytes().chunks(72).map(String::from_utf8_lossy).collect();
    for pasted in [lines.join("\n"), lines.join(" \r\n\t"), format!("\u{a0}{text}\n"), text.to_uppercase()] {
        assert_eq!(pasted.parse().as_ref(), Ok(&sent), "{pasted}");
    }
}

#[test]
fn an_invitation_cut_short_or_mistyped_is_refused() {
    let text = invitation(&key(1)).to_string();
    for (at, right) in text.char_indices() {
        let wrong = if right == '2' { '3' } else { '2' };
        assert_eq!(text[..at].parse::<Invitation>(), Err(BadInvitation::Torn), "cut at {at}");
        let mistyped = format!("{}{wrong}{}", &text[..at], &text[at + 1..]);
        assert!(mistyped.parse::<Invitation>().is_err(), "mistyped at {at}");
    }
}
