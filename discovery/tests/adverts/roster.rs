use gridmoot_discovery::{
    card::{Card, Contact, Fact},
    roster::{Forgery, News, Roster},
};
use gridmoot_protocol::{
    charter::Decree,
    codec,
    ids::{Digest, FederationId},
    membership::Member,
    peering::Willingness,
};

use crate::{ADMIN, SOUTH, founding, key, south};

fn card(number: u64, address: &str) -> Card {
    let member = Member { id: south(), name: "south".parse().unwrap() };
    let contact = Contact { number, addresses: vec![address.to_owned()], ..Contact::default() };
    Card {
        certificate: founding().certify(&key(ADMIN), &member),
        contact: key(SOUTH).sign(founding().id(), &contact).ok(),
    }
}

fn expulsion(signer: u8) -> Fact {
    Fact::Decree(
        key(signer)
            .sign(
                founding().id(),
                &Decree::Expel { site: south(), yields_name: false, upheld: Default::default() },
            )
            .unwrap(),
    )
}

fn informed() -> Roster {
    let mut roster = Roster::new(founding());
    assert_eq!(roster.learn(&Fact::Card(card(5, "a:1"))), Ok(Some(News::Member(south()))));
    roster
}

#[test]
fn only_a_higher_contact_is_news() {
    let mut roster = informed();
    for stale in [card(4, "b:1"), card(5, "a:1"), Card { contact: None, ..card(6, "b:1") }] {
        assert_eq!(roster.learn(&Fact::Card(stale)), Ok(None));
    }
    assert_eq!(roster.learn(&Fact::Card(card(6, "b:1"))), Ok(Some(News::Contact(south()))));
    assert_eq!(roster.get(south()).unwrap().contact.as_ref().unwrap().addresses, ["b:1"]);
}

#[test]
fn rosters_that_learn_the_same_in_any_order_agree() {
    let mut facts = [
        Fact::Card(card(5, "a:1")),
        Fact::Card(card(5, "b:1")),
        Fact::Card(card(1, "c:1")),
        expulsion(ADMIN),
    ];
    let outcomes = Vec::from_iter((0..facts.len()).map(|_| {
        let mut roster = Roster::new(founding());
        facts.rotate_left(1);
        facts.iter().for_each(|fact| _ = roster.learn(fact).unwrap());
        (roster.sum(), roster.members(), roster.facts(|_| true))
    }));
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]) && outcomes[0].0 != informed().sum());
}

#[test]
fn forgeries_are_refused_for_strangers_and_members_alike() {
    let member = Member { id: south(), name: "north".parse().unwrap() };
    let foreign = key(ADMIN).sign(FederationId([9; 32]), &member).unwrap();
    let contact = key(ADMIN).sign(founding().id(), &Contact { number: 9, ..Contact::default() }).ok();
    let forgeries = [
        (
            Fact::Card(Card { certificate: founding().certify(&key(SOUTH), &member), ..card(6, "a:1") }),
            Forgery::Certificate,
        ),
        (Fact::Card(Card { certificate: foreign, ..card(6, "a:1") }), Forgery::Certificate),
        (Fact::Card(Card { contact, ..card(6, "a:1") }), Forgery::Contact),
        (expulsion(SOUTH), Forgery::Decree),
    ];
    for (fact, forgery) in forgeries {
        for mut roster in [Roster::new(founding()), informed()] {
            let before = roster.facts(|_| true);
            assert_eq!(roster.learn(&fact).as_ref(), Err(&forgery));
            assert_eq!(roster.facts(|_| true), before);
        }
    }
}

#[test]
fn an_expulsion_outlasts_every_later_card() {
    let mut roster = informed();
    assert_eq!(roster.candidates(0), [south()]);
    roster.learn(&expulsion(ADMIN)).unwrap();
    roster.learn(&Fact::Card(card(9, "b:1"))).unwrap();
    assert!(roster.member(south()).is_none() && roster.candidates(0).is_empty());
}

#[test]
fn the_pinned_rank_first_and_those_with_only_private_addresses_last() {
    use Willingness::{Never, Pinned, Willing};
    let mut roster = Roster::new(founding());
    for (seed, super_peer, is_secluded) in
        [(3, Willing, true), (4, Never, false), (5, Willing, false), (6, Pinned, true)]
    {
        let member = Member { id: key(seed).id(), name: format!("site{seed}").parse().unwrap() };
        let contact =
            key(seed).sign(founding().id(), &Contact { super_peer, is_secluded, ..Contact::default() }).ok();
        roster
            .learn(&Fact::Card(Card { certificate: founding().certify(&key(ADMIN), &member), contact }))
            .unwrap();
    }
    assert_eq!(roster.candidates(0), [6, 5, 3].map(|seed| key(seed).id()));
}

#[test]
fn a_card_keeps_its_bytes() {
    assert_eq!(
        Digest::of(&codec::encode(&Fact::Card(card(5, "a:1")))).to_string(),
        "7f06e59bc3267fa793f9d3f3b51d159b692ea24efcae46e4d9ce5ca4197cefbc"
    );
}
