//! Who gets a host's room when several want it.

use gridmoot_testbed::Bed;

#[test]
fn room_that_frees_goes_to_the_guest_site_that_holds_least() {
    let bed = Bed::default();
    let [host, early, late] =
        [("host", 4), ("early", 0), ("late", 0)].map(|(name, slots)| bed.site(name).slots(slots).start());
    bed.await_mesh(&[&host, &early, &late]);
    let first = early.submit("--array 1-20", &bed.hold_at("early-$GRIDMOOT_ARRAY_INDEX"));
    bed.await_starts(4);
    let second = late.submit("--array 1-20", &bed.hold_at("never"));
    late.await_reason(&second, "host", "has not offered room: ");

    for (ended, (_, index)) in bed.starts().into_keys().take(3).enumerate() {
        bed.open(&format!("early-{index}"));
        bed.await_starts(5 + ended);
    }
    let starts = |job: &str| bed.starts().into_keys().filter(|(id, _)| id == job).count();
    assert_eq!((starts(&first), starts(&second)), (5, 2), "each holds two");
}

#[test]
fn a_wide_job_does_not_starve_behind_a_stream_of_narrow_ones() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(4);
    // Their lengths differ, so that they do not all end at once.
    let narrow = format!("{}; sleep 2.$((GRIDMOOT_ARRAY_INDEX * 37 % 100))", bed.mark_start());
    let stream = home.submit("--array 1-10000", &narrow);
    bed.await_starts(4);

    home.await_state(&home.submit("--cpus 4", "true"), "succeeded");

    bed.await_starts(bed.start_sites().len() + 1);
    assert!(home.status(&stream)["elements"]["waiting"].as_u64() > Some(9000));
}
