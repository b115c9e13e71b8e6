use gridmoot_simulator::{Totals, run};

#[test]
fn three_hundred_seeds_keep_every_promise_and_reach_every_fault() {
    let mut totals = Totals::default();
    (0..300).for_each(|seed| totals.add(&run(seed, false).unwrap()));
    assert!(totals.0.len() >= 25 && totals.0.values().all(|count| *count >= 10), "{totals}");
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    assert_eq!(run(11, false), run(11, false));
    assert_ne!(run(11, false), run(14, false));
}
