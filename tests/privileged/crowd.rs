//! A federation too large to link to all. It needs no root, but is too heavy to run beside the system tests.

use gridmoot_testbed::{Bed, crowd::Crowd};

#[test]
fn forty_sites_meet_and_outlive_the_founder_and_every_super_peer() {
    let bed = Bed::default();
    let crowd = Crowd::start(&bed, 40);
    crowd.await_acquaintance();
    crowd.lose_the_centre();
}
