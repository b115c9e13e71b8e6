//! The sample files as other editors save them and other people type them.

use crate::{JOB, SITE, assert_refused, job, site};

#[track_caller]
fn assert_no_difference<B: AsRef<[u8]>>(change: impl Fn(&str) -> B) {
    assert_ne!(change(JOB).as_ref(), JOB.as_bytes());
    assert_ne!(change(SITE).as_ref(), SITE.as_bytes());
    assert_eq!(job(change(JOB)).unwrap(), job(JOB).unwrap());
    assert_eq!(site(change(SITE)).unwrap(), site(SITE).unwrap());
}

fn replaced(text: &str, pairs: &[(&str, &str)]) -> String {
    pairs.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(order).collect()
}

#[test]
fn line_endings_make_no_difference() {
    assert_no_difference(|text| text.replace('\n', "\r\n"));
    assert_no_difference(|text| text.replace('\n', "\r"));
    assert_no_difference(|text| text.trim_end().to_owned());
}

#[test]
fn a_byte_order_mark_makes_no_difference() {
    assert_no_difference(|text| format!("\u{feff}{text}"));
}

#[test]
fn utf16_makes_no_difference() {
    assert_no_difference(|text| utf16(text, u16::to_le_bytes));
    assert_no_difference(|text| utf16(text, u16::to_be_bytes));
}

#[test]
fn spacing_makes_no_difference() {
    assert_no_difference(|text| text.replace(" = ", "="));
    assert_no_difference(|text| replaced(text, &[(" = ", "\t=  "), ("\n", " \n\n\t")]));
    assert_no_difference(|text| text.replace("\"north\"", "\" north \""));
}

#[test]
fn the_case_and_dashes_of_keys_make_no_difference() {
    let keys = [
        ("cpus", "CPUs"),
        ("exclude_sites", "Exclude-Sites"),
        ("[env]", "[ENV]"),
        ("resources]", "Resources]"),
        ("arch", "Arch"),
        ("[manager", "[Manager"),
        ("max_time", "MAX-TIME"),
    ];
    assert_no_difference(|text| replaced(text, &keys));
}

#[test]
fn the_case_of_site_names_and_choices_makes_no_difference() {
    let words = [("north", "North"), ("\"slurm\"", "\"SLURM\""), ("tcp", "TCP"), ("login", "Login")];
    assert_no_difference(|text| replaced(text, &words));
}

#[test]
fn the_spelling_of_amounts_makes_no_difference() {
    let amounts = [
        ("1.5G", "1536 MiB"),
        ("\"1h30m\"", "01:30:00"),
        ("cpus = 4", "cpus = '4'"),
        ("16G", "16gb"),
        ("24h", "1-00:00:00"),
        ("25", "'25%'"),
    ];
    assert_no_difference(|text| replaced(text, &amounts));
}

#[test]
fn a_script_saved_on_windows_reaches_the_shell_without_carriage_returns() {
    assert_eq!(job("command = '''\r\ncd a\r\nmake\r\n'''").unwrap().command[2], "cd a\nmake\n");
}

#[test]
fn an_error_keeps_its_line_in_a_file_saved_on_windows() {
    assert_refused(job(utf16("# é\ncommand = 'x'\ncpus = 0", u16::to_le_bytes)), 3, "at least one CPU");
}

#[test]
fn another_encoding_is_refused_at_its_first_odd_byte() {
    assert_refused(job(b"command = 'x'\ninputs = 'donn\xe9es'"), 2, "save the file as UTF-8");
}

#[test]
fn a_no_break_space_is_named() {
    for line in ["name =\u{a0}'a'", "\u{a0}cpus = 1"] {
        assert_refused(job(format!("command = 'x'\n{line}")), 2, "special space (U+00A0)");
    }
}
