use std::collections::BTreeSet;

use gridmoot_protocol::index_set::{BadIndices, INDEX_MAX, IndexSet, RANGES_MAX};
use proptest::{collection::btree_set, prelude::*};

fn models() -> impl Strategy<Value = BTreeSet<u32>> {
    btree_set(prop_oneof![0..24u32, INDEX_MAX - 8..=INDEX_MAX], 0..24)
}

fn set<'a>(model: impl IntoIterator<Item = &'a u32>) -> IndexSet {
    model.into_iter().copied().collect()
}

fn parse(text: &str) -> Result<IndexSet, BadIndices> {
    text.parse()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn queries_agree_with_a_plain_set(model in models(), probe in prop_oneof![0..26u32, INDEX_MAX - 9..INDEX_MAX + 2]) {
        let set = set(&model);
        prop_assert!(set.iter().eq(model.iter().copied()));
        prop_assert_eq!((set.len(), set.is_empty()), (model.len() as u64, model.is_empty()));
        prop_assert_eq!(set.first(), model.first().copied());
        prop_assert_eq!(set.contains(probe), model.contains(&probe));
        prop_assert_eq!(set.first_from(probe), model.range(probe..).next().copied());
    }

    #[test]
    fn algebra_agrees_with_a_plain_set(a in models(), b in models()) {
        let mut union = set(&a);
        union.add(&set(&b));
        prop_assert_eq!(&union, &set(a.union(&b)));
        prop_assert_eq!(set(&a).without(&set(&b)), set(a.difference(&b)));
        prop_assert_eq!(set(&a).intersection(&set(&b)), set(a.intersection(&b)));
        prop_assert_eq!(set(&a).is_within(&set(&b)), a.is_subset(&b));
        prop_assert!(set(&a).is_within(&union));
    }

    #[test]
    fn taking_splits_off_the_lowest(model in models(), count in 0..30usize) {
        let mut rest = set(&model);
        prop_assert_eq!(rest.take(count), set(model.iter().take(count)));
        prop_assert_eq!(rest, set(model.iter().skip(count)));
    }

    #[test]
    fn what_is_printed_or_stored_reads_back(model in models()) {
        let set = set(&model);
        prop_assert_eq!(parse(&set.to_string()).ok(), (!set.is_empty()).then(|| set.clone()));
        prop_assert_eq!(serde_json::from_value::<IndexSet>(serde_json::to_value(&set)?)?, set);
    }
}

#[test]
fn written_forms_are_sorted_and_merged() {
    for (text, printed) in
        [("7", "7"), ("5-9,1,3,4", "1,3-9"), (" 1 - 3 , 2-4 ", "1-4"), ("0-10:4", "0,4,8"), ("1-3:1", "1-3")]
    {
        assert_eq!(parse(text).unwrap().to_string(), printed);
    }
}

#[test]
fn bad_syntax_names_the_item() {
    for item in ["", "a", "-1", "1-", "1-2-3", "1..5", "1-9:0", "1-9%2"] {
        assert_eq!(parse(&format!("1,{item}")), Err(BadIndices::Syntax(item.into())));
    }
}

#[test]
fn a_backward_range_is_refused() {
    assert_eq!(parse("9-1"), Err(BadIndices::Backwards(9, 1)));
    assert_eq!(parse("9-1:2"), Err(BadIndices::Backwards(9, 1)));
}

#[test]
fn the_largest_array_is_one_range() {
    let mut all = parse(&format!("0-{INDEX_MAX}")).unwrap();
    assert_eq!(all.len(), 1 << 31);
    assert_eq!(all.take(3).to_string(), "0-2");
    assert_eq!(all.ranges().count(), 1);
}

#[test]
fn an_index_past_the_limit_is_refused() {
    for text in ["2147483648", "0-4294967296", "2147483646-2147483650:2"] {
        assert_eq!(parse(text), Err(BadIndices::TooHigh), "{text}");
    }
}

#[test]
fn a_step_cannot_make_more_ranges_than_the_limit() {
    assert_eq!(parse(&format!("1-{}:2", 2 * RANGES_MAX)).unwrap().len(), RANGES_MAX as u64);
    assert_eq!(parse(&format!("0-{}:2", 2 * RANGES_MAX)), Err(BadIndices::TooScattered));
    assert_eq!(parse("0-2000000000:2"), Err(BadIndices::TooScattered));
}

#[test]
fn a_peer_cannot_send_a_range_that_a_user_cannot_write() {
    for ranges in ["[[9, 1]]", "[[0, 4294967295]]"] {
        assert!(serde_json::from_str::<IndexSet>(ranges).is_err(), "{ranges}");
    }
}
