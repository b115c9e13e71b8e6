use gridmoot_config::filter::parse;
use proptest::{prelude::*, test_runner::RngSeed};

#[test]
fn spellings_of_one_expression_mean_the_same() {
    let same: [&[&str]; 5] = [
        &["memory >= 64G", " MEM>=64 GiB\r\n", "not memory < 65536m", "memory >= '64 GB'"],
        &[
            "gpus > 0 and gpu = a100",
            "gpus>0 && gpu-model == \"a100\"",
            "gpus > 0, GPU_MODEL=a100",
            "!(gpus <= 0 OR gpu != a100)",
        ],
        &["cpus = 1 and (lend = 5 or lend = 9)", "cpus = 1 and lend = 5% || cpus = 1 and lend = 9 %"],
        &["max_time >= 1d", "time >= 24:00:00", "max-time >= 24 h"],
        &["software = gcc/12.2", "module = gcc/12.2"],
    ];
    for spellings in same {
        let first = parse(spellings[0]).unwrap();
        spellings.iter().for_each(|text| assert_eq!(parse(text).as_ref(), Ok(&first), "{text}"));
    }
}

#[test]
fn a_fault_is_named_with_its_place() {
    let wide = ["(cpus = 1 or cpus = 2)"; 7].join(" and ");
    let faults = [
        ("", 1, "expected a condition"),
        ("cpus", 5, "expected one of"),
        ("cpus >= ", 9, "expected a value"),
        ("cpus >= many", 9, "not a whole number"),
        ("memory > 64", 10, "has no unit"),
        ("gpu >= 2", 8, "`gpus`"),
        ("arch < x", 8, "only with = and !="),
        ("gpu = nvidia a100", 14, "needs quotes"),
        ("(cpus = 1", 10, "expected `)`"),
        ("gpu = 'é100", 7, "never closed"),
        ("é = 1 & b = 2", 7, "means nothing"),
        (&"(".repeat(99), 18, "nests at most"),
        (&wide, wide.len() + 1, "at most 64 alternatives"),
        (&" ".repeat(5000), 1, "at most 4096 bytes"),
    ];
    for (text, column, cause) in faults {
        let fault = parse(text).unwrap_err();
        assert!(fault.column == column && fault.cause.contains(cause), "{text:?}: {fault}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_is_read_or_refused_at_a_place_within_it(text in "(cpus|mem|not|and|or|[()!=<>' é]|[0-9]G?){0,14}") {
        prop_assert!(parse(&text).err().is_none_or(|fault| fault.column <= text.chars().count() + 1));
    }
}
