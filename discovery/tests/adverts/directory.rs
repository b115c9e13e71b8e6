use std::time::Duration;

use gridmoot_discovery::{
    advert::{Advert, Card, LIFETIME, Snapshot},
    directory::{Directory, Forgery, Listing, News},
};
use gridmoot_protocol::{
    codec,
    ids::{FederationId, SiteId},
    membership::{Founding, Member},
    signed::SiteKey,
    time::Timestamp,
};

use crate::{advert, at, share};

const ADMIN: u8 = 1;
const SOUTH: u8 = 2;

fn key(seed: u8) -> SiteKey {
    SiteKey::from_seed([seed; 32])
}

fn south() -> SiteId {
    key(SOUTH).id()
}

fn founding() -> Founding {
    Founding { founder: "north".parse().unwrap(), admins: [key(ADMIN).id()].into(), founded: Timestamp(0) }
}

fn card(advert: &Advert) -> Card {
    let member = Member { id: south(), name: "south".parse().unwrap() };
    Card {
        revocation: None,
        certificate: founding().certify(&key(ADMIN), &member),
        advert: Some(key(SOUTH).sign(founding().id(), advert).unwrap()),
    }
}

fn numbered(count: u64) -> Card {
    card(&advert(1, count, share(50, 8)))
}

/// A directory that heard south's fifth advert at second 10.
fn informed() -> Directory {
    let mut directory = Directory::new(founding());
    assert_eq!(directory.learn(numbered(5), LIFETIME, at(10)), Ok(News::Lasting(south())));
    directory
}

fn listing(directory: &Directory) -> &Listing {
    directory.get(south()).unwrap()
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn a_newer_advert_wins_and_only_a_change_of_offer_is_worth_storing() {
    let mut directory = informed();
    let (busier, meaner) = (advert(1, 6, share(50, 0)), advert(1, 7, share(10, 0)));
    let moved = Advert { addresses: vec!["new.example:1".into()], ..advert(1, 8, share(10, 0)) };
    for (advert, news) in
        [(busier, News::Load(south())), (meaner, News::Lasting(south())), (moved, News::Lasting(south()))]
    {
        assert_eq!(directory.learn(card(&advert), LIFETIME, at(20)), Ok(news));
        assert_eq!((&listing(&directory).advert, listing(&directory).expires), (&Some(advert), at(110)));
    }
}

#[test]
fn the_first_advert_after_a_restart_beats_all_before_it() {
    let news = informed().learn(card(&advert(2, 1, share(50, 8))), LIFETIME, at(20));
    assert_eq!(news, Ok(News::Load(south())));
}

#[test]
fn an_old_repeated_or_bare_card_changes_nothing() {
    let mut directory = informed();
    let same_number = card(&advert(1, 5, share(100, 8)));
    for stale in [numbered(4), numbered(5), same_number, Card { advert: None, ..numbered(6) }] {
        assert_eq!(directory.learn(stale, LIFETIME, at(200)), Ok(News::Nothing));
        assert_eq!((&listing(&directory).card, listing(&directory).expires), (&numbered(5), at(100)));
    }
}

#[test]
fn a_member_is_listed_before_its_first_advert() {
    let mut directory = Directory::new(founding());
    let bare = Card { advert: None, ..numbered(1) };
    assert_eq!(directory.learn(bare, LIFETIME, at(1)), Ok(News::Lasting(south())));
    directory.set_linked(south(), true);
    let peer = directory.named(&"south".parse().unwrap()).unwrap().peer(at(1));
    assert_eq!((peer.shares, peer.reachable), (None, false));
    assert_eq!(directory.learn(numbered(1), LIFETIME, at(2)), Ok(News::Lasting(south())));
}

#[test]
fn a_forged_certificate_is_refused_for_strangers_and_members_alike() {
    let member = Member { id: south(), name: "north".parse().unwrap() };
    let foreign = key(ADMIN).sign(FederationId([9; 32]), &member).unwrap();
    for certificate in [founding().certify(&key(SOUTH), &member), foreign] {
        for mut directory in [Directory::new(founding()), informed()] {
            let before = directory.snapshot(at(20));
            let forged = Card { certificate: certificate.clone(), ..numbered(6) };
            assert_eq!(directory.learn(forged, LIFETIME, at(20)), Err(Forgery::Certificate));
            assert_eq!(directory.snapshot(at(20)), before);
        }
    }
}

#[test]
fn only_a_site_itself_signs_its_advert_and_only_for_this_federation() {
    let mut directory = informed();
    for (signer, federation) in [(ADMIN, founding().id()), (SOUTH, FederationId([9; 32]))] {
        let advert = Some(key(signer).sign(federation, &advert(9, 9, share(100, 8))).unwrap());
        assert_eq!(directory.learn(Card { advert, ..numbered(5) }, LIFETIME, at(20)), Err(Forgery::Advert));
        assert_eq!(listing(&directory).card, numbered(5));
    }
}

#[test]
fn an_expired_site_is_unreachable_but_its_shares_are_still_known() {
    let mut directory = informed();
    directory.set_linked(south(), true);
    assert!(listing(&directory).is_reachable(at(99)));
    let peer = listing(&directory).peer(at(100));
    assert_eq!((peer.reachable, peer.shares), (false, Some(vec![share(50, 8)])));
}

#[test]
fn a_site_is_reachable_only_while_linked_and_a_new_advert_keeps_the_link() {
    let mut directory = informed();
    assert!(!listing(&directory).is_reachable(at(11)));
    directory.set_linked(south(), true);
    directory.learn(numbered(6), LIFETIME, at(11)).unwrap();
    assert!(listing(&directory).is_reachable(at(11)));
}

#[test]
fn an_advert_lives_for_the_least_of_its_own_word_its_carriers_and_the_limit() {
    for (own, carrier, life) in [(5, 60, 5), (60, 5, 5), (u64::MAX, u64::MAX, 90)] {
        for restarted in [false, true] {
            let card = card(&Advert { lifetime: seconds(own), ..advert(1, 1, share(50, 8)) });
            let mut directory = Directory::new(founding());
            if restarted {
                directory.remember(card.clone()).unwrap();
            }
            directory.learn(card, seconds(carrier), at(10)).unwrap();
            assert_eq!(listing(&directory).expires, at(10 + life), "restarted: {restarted}");
        }
    }
}

#[test]
fn a_snapshot_carries_the_life_that_is_left_to_another_clock() {
    let Snapshot(cards) = codec::decode(&codec::encode(&informed().snapshot(at(70)))).unwrap();
    let mut other = Directory::new(founding());
    for (card, life_left) in cards {
        other.learn(card, life_left, at(5000)).unwrap();
    }
    assert_eq!((&listing(&other).card, listing(&other).expires), (&numbered(5), at(5030)));
}

#[test]
fn a_stored_card_is_dead_until_a_snapshot_revives_it_once() {
    let mut directory = Directory::new(founding());
    directory.remember(numbered(5)).unwrap();
    directory.set_linked(south(), true);
    assert_eq!(directory.learn(numbered(5), Duration::ZERO, at(1)), Ok(News::Nothing));
    assert!(!listing(&directory).is_reachable(at(1)));
    assert_eq!(directory.learn(numbered(5), seconds(40), at(2)), Ok(News::Load(south())));
    assert_eq!(directory.learn(numbered(5), LIFETIME, at(3)), Ok(News::Nothing));
    assert_eq!(listing(&directory).expires, at(42));
}

#[test]
fn a_card_first_heard_from_a_restarted_peer_is_revived_too() {
    let mut directory = Directory::new(founding());
    directory.learn(numbered(5), Duration::ZERO, at(1)).unwrap();
    assert_eq!(directory.learn(numbered(5), seconds(40), at(2)), Ok(News::Load(south())));
    assert_eq!(listing(&directory).expires, at(42));
}

#[test]
fn a_revocation_needs_an_admin_and_outlasts_every_later_advert() {
    let revoked_by = |signer| {
        let revocation =
            key(signer).sign(founding().id(), &gridmoot_protocol::membership::Revocation(south())).ok();
        Card { revocation, ..numbered(1) }
    };
    let mut directory = informed();
    assert_eq!(directory.learn(revoked_by(SOUTH), LIFETIME, at(11)), Err(Forgery::Revocation));
    assert_eq!(directory.learn(revoked_by(ADMIN), LIFETIME, at(11)), Ok(News::Lasting(south())));
    assert_eq!(directory.learn(numbered(9), LIFETIME, at(12)), Ok(News::Nothing));
    assert!(directory.get(south()).unwrap().is_revoked());
}

#[test]
fn a_card_keeps_its_bytes() {
    let bytes = gridmoot_protocol::codec::encode(&numbered(5));
    assert_eq!(
        gridmoot_protocol::ids::Digest::of(&bytes).to_string(),
        "4d52a15aa5c901b7564c5167de6ec020b6b4fdfdc6a9722284033054097248b4"
    );
}
