//! Whatever a file holds, reading it ends in a value or in an error that names the file.

use gridmoot_config::units::{Size, Span};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use crate::{JOB, SITE, assert_refused, job, site};

#[track_caller]
fn assert_errors_name_the_file(bytes: &[u8]) {
    for error in [job(bytes).err(), site(bytes).err()].into_iter().flatten() {
        assert!(error.to_string().starts_with("my.toml:"), "{error}");
    }
}

const ODD_VALUES: &[&str] = &[
    "''",
    "-1",
    "0",
    "1e999",
    "nan",
    "true",
    "[]",
    "[[]]",
    "{}",
    "{ a.b = 1 }",
    "1979-05-27T07:32:00Z",
    "'é'",
    "9223372036854775807",
    "99999999999999999999999999999999999999999",
    "'0-4294967295:2'",
    r#""\u0000""#,
];
const AMOUNT_PIECES: &[&str] =
    &["0", "1", "999999999", "18446744073709551615", ".", ":", "-", " ", "s", "ns", "y", "G", "P", "e", "İ"];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn random_bytes_are_survived(bytes in vec(any::<u8>(), 0..200)) {
        assert_errors_name_the_file(&bytes);
    }

    #[test]
    fn damaged_samples_are_survived(sample in select(&[JOB, SITE][..]), edits in vec(any::<(Index, u8)>(), 1..4)) {
        let mut bytes = sample.as_bytes().to_vec();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte & 0x7f;
        }
        assert_errors_name_the_file(&bytes);
    }

    #[test]
    fn an_amount_is_above_zero_or_refused(pieces in vec(select(AMOUNT_PIECES), 1..6)) {
        let text = pieces.concat();
        prop_assert_ne!(text.parse::<Size>(), Ok(Size(0)));
        prop_assert_ne!(text.parse().map(Span::seconds), Ok(0));
    }
}

#[test]
fn odd_values_in_every_setting_are_survived() {
    for sample in [JOB, SITE] {
        for (line, (key, _)) in sample.lines().filter_map(|line| Some((line, line.split_once(" = ")?))) {
            for value in ODD_VALUES {
                assert_errors_name_the_file(sample.replace(line, &format!("{key} = {value}")).as_bytes());
            }
        }
    }
}

#[test]
fn deep_nesting_is_refused() {
    let deep = |piece: &str| piece.repeat(20_000);
    for text in [
        format!("inputs = {}{}", deep("["), deep("]")),
        format!("env = {}1{}", deep("{ a = "), deep("}")),
        format!("{}a = 1", deep("a.")),
        format!("[{}a]", deep("a.")),
    ] {
        assert!(job(text).unwrap_err().to_string().starts_with("my.toml:"));
    }
}

#[test]
fn a_huge_number_is_refused_at_its_line() {
    for key in ["cpus", "memory", "time", "array"] {
        assert_refused(job(format!("command = 'x'\n{key} = {}", "9".repeat(400))), 2, "overflow");
    }
}

#[test]
fn a_long_list_is_read_whole() {
    let inputs: String = (0..20_000).map(|number| format!("'data/{number}',\n")).collect();
    assert_eq!(job(format!("command = 'x'\ninputs = [{inputs}]")).unwrap().inputs.len(), 20_000);
}

#[test]
fn a_huge_file_is_refused_without_being_read_whole() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 36).unwrap();
    let error = gridmoot_config::read(file.path()).unwrap_err().to_string();
    assert!(error.contains("is larger than 16 MiB"), "{error}");
}
