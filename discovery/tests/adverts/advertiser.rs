use std::time::Duration;

use gridmoot_discovery::advert::{Advertiser, LIFETIME, Sequence};
use gridmoot_protocol::{share::Share, time::Moment};

use crate::{at, began, share};

/// The tenths of a second, up to `ticks`, at which an advert goes out.
fn published(ticks: u64, share_at: impl Fn(u64) -> Share) -> Vec<u64> {
    let mut advertiser = Advertiser::default();
    let moment = |tick| Moment(Duration::from_millis(100 * tick));
    (0..=ticks)
        .filter(|tick| advertiser.next(vec![share_at(*tick)], began(1), 0, moment(*tick)).is_some())
        .collect()
}

#[test]
fn a_site_with_no_shares_announces_itself_at_once() {
    assert_eq!(
        Advertiser::default().next(vec![], began(3), 0, at(0)).unwrap().sequence,
        Sequence { start: 3, count: 1 }
    );
}

#[test]
fn an_idle_site_renews_three_times_in_a_lifetime() {
    assert_eq!(published(LIFETIME.as_secs() * 10, |_| share(50, 8)), [0, 300, 600, 900]);
}

#[test]
fn changing_load_goes_out_once_a_second() {
    assert_eq!(published(35, |tick| share(50, tick)), [0, 10, 20, 30]);
}

#[test]
fn a_change_of_load_that_was_held_back_goes_out_later() {
    assert_eq!(published(35, |tick| share(50, (tick > 2).into())), [0, 10]);
}

#[test]
fn a_change_of_policy_goes_out_at_once() {
    assert_eq!(published(35, |tick| share(if tick < 2 { 50 } else { 0 }, 8)), [0, 2]);
}

#[test]
fn each_advert_outranks_the_last_even_across_a_restart() {
    let mut before = Advertiser::default();
    let mut sequences =
        [0, 30, 60].map(|second| before.next(vec![], began(1), 0, at(second)).unwrap().sequence).to_vec();
    sequences.push(Advertiser::default().next(vec![], began(2), 0, at(0)).unwrap().sequence);
    assert!(sequences.is_sorted_by(|a, b| a < b), "{sequences:?}");
}

#[test]
fn load_goes_out_less_often_to_a_crowd() {
    let mut advertiser = Advertiser::default();
    let sent = (0..=12)
        .filter(|second| advertiser.next(vec![share(50, *second)], began(1), 200, at(*second)).is_some());
    assert_eq!(Vec::from_iter(sent), [0, 6, 12]);
}
