//! Logs as the archive publishes them, and as people save them.

use std::{error::Error, fs, io::Write};

use flate2::write::GzEncoder;
use gridmoot_replay::swf::{Entry, Flaw, Log, read_directory};

const LOG: &str = "; MaxProcs: 16\n\
                   1 0 5 100 4 -1 -1 4 600 -1 1 7 -1 -1 -1 -1 -1 -1\n\
                   2 30 -1 900 8 12.5 -1 -1 600 -1 0 9 -1 -1 -1 -1 -1 -1\n";

type Files<'a> = &'a [(&'a str, &'a [u8])];

fn read(files: Files) -> Result<Vec<Log>, String> {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    read_directory(directory.path()).map_err(|error| format!("{error}: {:?}", error.source()))
}

fn read_text(text: &str) -> Result<Log, String> {
    Ok(read(&[("north.swf", text.as_bytes())])?.remove(0))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

#[test]
fn a_job_has_its_allotted_size_if_it_requested_none_and_ends_at_its_limit() {
    let entries = vec![
        Entry { number: 1, submit: 0, run: 100, limit: 600, cpus: 4, user: 7 },
        Entry { number: 2, submit: 30, run: 600, limit: 600, cpus: 8, user: 9 },
    ];
    assert_eq!(read_text(LOG), Ok(Log { name: "north".into(), cpus: 16, entries, skipped: [].into() }));
}

#[test]
fn every_way_of_saving_it_reads_the_same() {
    for text in [
        LOG.replace('\n', "\r\n"),
        format!("\u{feff}{LOG}"),
        LOG.replace(' ', "\t"),
        LOG.replace(' ', "    ").replace('\n', "  \n\n   "),
        LOG.trim_end().to_owned(),
        LOG.replace("; MaxProcs: ", ";maxprocs:"),
        LOG.replace("MaxProcs:", "MAXPROCS :"),
        LOG.replace("MaxProcs", "MaxNodes"),
        LOG.replace(" 600 ", " 600.00 "),
    ] {
        assert_eq!(read_text(&text), read_text(LOG), "{text:?}");
    }
}

#[test]
fn gzip_is_read_even_in_several_members() {
    let (head, tail) = LOG.split_at(40);
    for packed in [gzip(LOG), [gzip(head), gzip(tail)].concat()] {
        assert_eq!(read(&[("north.SWF.gz", &packed)]), read(&[("north.swf", LOG.as_bytes())]));
    }
}

#[test]
fn in_an_archives_header_the_first_count_of_processors_is_the_size() {
    let header = b"; Version: 2.2\n; Acknowledge: J\xf6rg\n; Information: http://example.org/\n;   http://example.org/more\n\
                   ; MaxNodes: 8 (4 thin, 4 wide)\n; MaxProcs: 32 (4 to a node)\n;\n;; MaxProcs: 64\n; Note: MaxProcs: grew\n";
    let logs = read(&[("north.swf", &[header, LOG.as_bytes()].concat())]).unwrap();
    assert_eq!((logs[0].cpus, logs[0].entries.len()), (32, 2));
}

#[test]
fn jobs_that_cannot_be_replayed_are_counted_by_their_flaw() {
    let flawed = "3 -1 0 9 1 -1 -1 1 60 -1 1 1\n4 9 0 0 1 -1 -1 1 60 -1 1 1\n5 9 0 -1 1 -1 -1 1 60 -1 1 1\n\
                  6 9 0 9 1 -1 -1 1 -1 -1 1 1\n7 9 0 9 -1 -1 -1 -1 60 -1 1 1\n8 9 0 9 1 -1 -1 17 60 -1 1 1\n";
    let log = read_text(&format!("{LOG}{flawed}")).unwrap();
    let counts = [
        (Flaw::NoSubmitTime, 1),
        (Flaw::NoRunTime, 2),
        (Flaw::NoTimeLimit, 1),
        (Flaw::NoSize, 1),
        (Flaw::LargerThanSite, 1),
    ];
    assert_eq!((log.entries.len(), log.skipped), (2, counts.into()));
}

#[test]
fn a_bad_line_is_named_with_its_file() {
    for (line, cause) in [
        ("3 60 0", "a job has 18 fields"),
        ("3,60,0,9,1,-1,-1,1,60,-1,1,1", "field 1"),
        ("3 60 0 1:30 1 -1 -1 1 60 -1 1 1", "field 4, 1:30, is not a number"),
        ("3 60 0 NaN 1 -1 -1 1 60 -1 1 1", "field 4"),
        ("3 1700000000000 0 9 1 -1 -1 1 60 -1 1 1", "the submit time"),
        ("; MaxProcs: many", "MaxProcs must be a whole number"),
        ("3\0", "it is not plain text"),
        (&"1 ".repeat(40_000), "it is over 64 KiB"),
    ] {
        let error = read_text(&format!("{LOG}{line}\n")).unwrap_err();
        assert!(error.contains(&format!("north.swf, line 4: {cause}")), "{error}");
    }
}

#[test]
fn a_log_that_cannot_be_used_says_why() {
    let (plain, packed) = (LOG.as_bytes(), gzip(LOG));
    let cases: [(Files, &str); _] = [
        (&[("notes.txt", plain)], "each named SITE.swf"),
        (&[("a.swf", plain), ("a.swf.gz", &packed)], "two logs of the site a"),
        (&[("a.swf", &plain[15..])], "; MaxProcs: 128"),
        (&[("a.swf", b"; MaxProcs: 4\n1 0 0 9 1 -1 -1 1 -1 -1 1 1\n")], "a time limit (field 9)"),
        (&[("a.swf", &packed)], "name a gzip file .swf.gz"),
        (&[("a.swf.gz", &packed[..packed.len() - 12])], "cannot read"),
    ];
    for (files, phrase) in cases {
        let error = read(files).unwrap_err();
        assert!(error.contains(phrase), "{error}");
    }
}

#[test]
fn sites_are_in_the_order_of_their_names_and_other_files_are_left_alone() {
    let log = LOG.as_bytes();
    let logs =
        read(&[("west.swf", log), ("east.1.swf", log), ("._east.swf", b"\0"), ("README", b"?")]).unwrap();
    assert_eq!(Vec::from_iter(logs.iter().map(|log| &log.name)), ["east.1", "west"]);
}
