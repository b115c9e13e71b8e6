use gridmoot_discovery::election::{Answering, cells, contenders};
use gridmoot_protocol::ids::SiteId;

/// How many of a ranking are dialled, where `y` answers, `n` does not and `?` has not been tried.
fn dialled(states: &str) -> usize {
    let ranked = Vec::from_iter((0..states.len()).map(|place| SiteId([place as u8; 32])));
    let answering = |site: SiteId| match states.as_bytes()[usize::from(site.0[0])] {
        b'y' => Answering::Yes,
        b'n' => Answering::No,
        _ => Answering::Perhaps,
    };
    contenders(&ranked, answering).len()
}

#[test]
fn two_are_dialled_and_more_only_for_those_that_are_silent() {
    assert_eq!(["", "?", "????", "yy??", "ny????", "nyy???"].map(dialled), [0, 1, 2, 2, 4, 3]);
}

#[test]
fn the_search_for_a_live_candidate_doubles() {
    assert_eq!([2, 6, 14].map(|dead| dialled(&("n".repeat(dead) + &"?".repeat(40)))), [6, 14, 30]);
}

#[test]
fn cells_grow_as_the_square_root() {
    assert_eq!([0, 1, 15, 16, 100, 200, 1000, 10_000, 65_536].map(cells), [1, 1, 1, 2, 4, 8, 16, 64, 128]);
}
