use std::time::Duration;

use gridmoot_discovery::{
    advert::{Advert, LIFETIME},
    directory::{Change, Directory, ForgedAdvert, Hearsay},
};
use gridmoot_protocol::{charter::Charter, ids::FederationId, time::Moment};

use crate::{ADMIN, SOUTH, advert, at, founding, key, share, south};

fn hearsay(advert: &Advert, life_left: Duration) -> Hearsay {
    Hearsay { site: south(), advert: key(SOUTH).sign(founding().id(), advert).unwrap(), life_left }
}

fn numbered(count: u64, life_left: Duration) -> Hearsay {
    hearsay(&advert(1, count, share(50, 8)), life_left)
}

fn learn(directory: &mut Directory, hearsay: Hearsay, second: u64) -> Result<Change, ForgedAdvert> {
    directory.learn(hearsay, &Charter::new(founding(), []), at(second))
}

/// A directory that heard south's fifth advert at second 10.
fn informed() -> Directory {
    let mut directory = Directory::default();
    assert_eq!(learn(&mut directory, numbered(5, LIFETIME), 10), Ok(Change::Lasting));
    directory
}

fn held(directory: &Directory) -> (u64, Moment) {
    let listing = directory.get(south()).unwrap();
    (listing.advert.sequence.count, listing.expires)
}

#[test]
fn a_newer_advert_wins_and_only_a_change_of_offer_is_worth_storing() {
    let mut directory = informed();
    let (busier, meaner, restarted) =
        (advert(1, 6, share(50, 0)), advert(1, 7, share(10, 0)), advert(2, 1, share(10, 0)));
    for (advert, change) in [(busier, Change::Load), (meaner, Change::Lasting), (restarted, Change::Load)] {
        assert_eq!(learn(&mut directory, hearsay(&advert, LIFETIME), 20), Ok(change));
        assert_eq!(held(&directory), (advert.sequence.count, at(110)));
    }
}

#[test]
fn an_old_or_repeated_advert_changes_nothing() {
    let mut directory = informed();
    for stale in
        [numbered(4, LIFETIME), numbered(5, LIFETIME), hearsay(&advert(1, 5, share(100, 8)), LIFETIME)]
    {
        assert_eq!(learn(&mut directory, stale, 200), Ok(Change::Nothing));
        assert_eq!(held(&directory), (5, at(100)));
    }
}

#[test]
fn only_a_site_itself_signs_its_advert_and_only_for_this_federation() {
    let mut directory = informed();
    for (signer, federation) in [(ADMIN, founding().id()), (SOUTH, FederationId([9; 32]))] {
        let advert = key(signer).sign(federation, &advert(9, 9, share(100, 8))).unwrap();
        assert_eq!(learn(&mut directory, Hearsay { advert, ..numbered(5, LIFETIME) }, 20), Err(ForgedAdvert));
        assert_eq!(held(&directory), (5, at(100)));
    }
}

#[test]
fn an_advert_lives_for_the_least_of_its_own_word_its_carriers_and_the_limit() {
    for (own, carrier, life) in [(5, 60, 5), (60, 5, 5), (u64::MAX, u64::MAX, 90)] {
        let advert = Advert { lifetime: Duration::from_secs(own), ..advert(1, 1, share(50, 8)) };
        let mut directory = Directory::default();
        learn(&mut directory, hearsay(&advert, Duration::from_secs(carrier)), 10).unwrap();
        assert_eq!(held(&directory), (1, at(10 + life)));
    }
}

#[test]
fn hearsay_carries_the_life_that_is_left_to_another_clock() {
    let mut other = Directory::default();
    learn(&mut other, informed().hearsay(south(), at(70)).unwrap(), 5000).unwrap();
    assert_eq!(held(&other), (5, at(5030)));
}

#[test]
fn an_advert_of_unknown_age_is_dead_until_it_is_revived_once() {
    let mut directory = Directory::default();
    learn(&mut directory, numbered(5, Duration::ZERO), 0).unwrap();
    assert_eq!(learn(&mut directory, numbered(5, Duration::ZERO), 1), Ok(Change::Nothing));
    assert_eq!(learn(&mut directory, numbered(5, Duration::from_secs(40)), 2), Ok(Change::Load));
    assert_eq!(learn(&mut directory, numbered(5, LIFETIME), 3), Ok(Change::Nothing));
    assert_eq!(held(&directory), (5, at(42)));
}
