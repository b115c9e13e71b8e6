use std::fs;

use gridmoot_config::{
    Document,
    job::{Dialect, JobFile},
};
use gridmoot_protocol::resources::Resources;

use crate::{JOB, SITE, assert_refused, job};

#[test]
fn every_setting_is_read() {
    let quantities = [("cpus", 4), ("memory", 1536 << 20), ("gpus", 1), ("licences", 2000)];
    let expected = JobFile {
        name: Some("align".into()),
        command: vec!["bwa".into(), "mem".into(), "data/ref.fa".into()],
        resources: Resources {
            quantities: quantities.into_iter().collect(),
            attributes: [("arch".parse().unwrap(), "x86_64".into())].into(),
        },
        time_seconds: Some(5400),
        array: Some((1..=100).collect()),
        inputs: vec!["data/ref.fa".into(), "données".into()],
        outputs: vec!["out/aligned.bam".parse().unwrap(), "*.log".parse().unwrap()],
        env: [("OMP_NUM_THREADS".into(), "4".into()), ("Tool-Mode".into(), "Fast".into())].into(),
        sites: vec!["north".parse().unwrap(), "south".parse().unwrap()],
        exclude_sites: vec!["west".parse().unwrap()],
        ..JobFile::default()
    };
    assert_eq!(job(JOB).unwrap(), expected);
}

#[test]
fn what_is_unstated_stays_unstated() {
    assert_eq!(
        job("command = ['true']").unwrap(),
        JobFile { command: vec!["true".into()], ..Default::default() }
    );
}

#[test]
fn a_command_in_one_string_goes_to_the_shell() {
    assert_eq!(job("command = 'sort a | uniq'").unwrap().command, ["/bin/sh", "-c", "sort a | uniq"]);
}

#[test]
fn one_item_needs_no_brackets_and_no_plural() {
    let short = job("command = 'x'\ninput = 'a'\noutput = 'b'\nsite = 'c'\nexclude_site = 'd'");
    let long = job("command = 'x'\ninputs = ['a']\noutputs = ['b']\nsites = ['c']\nexclude_sites = ['d']");
    assert_eq!(short.unwrap(), long.unwrap());
}

#[test]
fn an_unquoted_name_or_variable_is_kept_as_typed() {
    let read =
        job("command = 'x'\nname = 1.10\n[env]\nA = 3.10 # Python\nB = 1e3\nC = 0x10\nD = true").unwrap();
    assert_eq!(read.name.unwrap(), "1.10");
    assert_eq!(read.env.values().collect::<Vec<_>>(), ["3.10", "1e3", "0x10", "true"]);
}

#[test]
fn a_bad_setting_is_refused_at_its_line() {
    for (setting, cause) in [
        ("cpus = 0", "at least one CPU"),
        ("cpus = -1", r#""-1" is not a whole number"#),
        ("cpus = 2.5", r#""2.5" is not a whole number"#),
        ("cpus = [1, 2]", "a single value"),
        ("cores = 4", "unknown setting `cores`"),
        ("memory = 4096", "write 4096M or 4096G"),
        ("memory = 4G", "must be quoted"),
        ("time = 90", "write 90s, 90m or 90h"),
        ("array = '9-1'", "runs backwards"),
        ("outputs = '/etc/passwd'", "is absolute"),
        ("sites = 'north, south'", "is not a site name"),
        ("inputs = 3.10", "in quotes"),
        ("command = 'again'", "duplicate key"),
        ("env = { A = [1] }", "a single value"),
        ("resources = { CPUs = 2 }", "has a setting of its own"),
        ("resources = { FPGA = 0, fpga = 1 }", "`fpga` is set twice"),
    ] {
        assert_refused(job(format!("command = 'x'\n\n{setting}\n")), 3, cause);
    }
}

#[test]
fn two_spellings_of_one_setting_are_refused() {
    assert_refused(job("command = 'x'\nCPUs = 1\ncpus = 2"), 3, "`cpus` is set twice");
}

#[test]
fn a_bad_item_of_a_long_list_is_refused_at_its_own_line() {
    assert_refused(job("command = 'x'\noutputs = [\n'a',\n'../b',\n]"), 4, "leaves the job's directory");
}

#[test]
fn a_bad_resource_is_refused_at_its_own_line() {
    for (resource, cause) in [
        ("b = -1", "a whole number"),
        ("b = 1.5", "a whole number"),
        ("b = '2'", "write 2 without quotes"),
        ("'b c' = 1", "is not a name"),
    ] {
        assert_refused(job(format!("command = 'x'\n[resources]\na = 1\n{resource}")), 4, cause);
    }
}

#[test]
fn an_unusable_command_is_refused_with_an_example() {
    for command in ["[]", "' '", "['sleep', 5]", "5"] {
        assert_refused(job(format!("cpus = 1\ncommand = {command}")), 2, r#"command = ["gzip""#);
    }
}

#[test]
fn an_empty_file_lacks_a_command() {
    assert!(job("").unwrap_err().to_string().starts_with("my.toml: a job needs a command"));
}

#[test]
fn an_error_quotes_its_line_briefly_and_without_control_characters() {
    let error =
        job(format!("command = 'x'\ncpus = \u{1b}[2J{}", "9".repeat(10_000))).unwrap_err().to_string();
    assert!(error.contains("\n  2 | cpus = [2J999") && error.len() < 400, "{error}");
}

fn read_from_disk(name: &str, text: &str) -> Result<Document, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    fs::write(&path, text).unwrap();
    gridmoot_config::read(&path).map_err(|error| error.to_string())
}

#[test]
fn a_file_is_told_apart_by_its_keys_or_its_name() {
    assert!(matches!(read_from_disk("a.toml", JOB), Ok(Document::Job(_))));
    assert!(matches!(read_from_disk("a.toml", SITE), Ok(Document::Site(_))));
    assert!(read_from_disk("gridmoot.toml", "site = 'north'").unwrap_err().contains("`listen`"));
}

#[test]
fn a_dialect_is_told_by_the_contents() {
    for (text, dialect) in [
        ("#!/bin/sh\nlisten=1\n#$HOME/run\n# slurm is not used", Dialect::Script),
        ("#MOOT --cpus 2\na.out", Dialect::Script),
        ("#SBATCH -n 4\nsrun a.out", Dialect::Slurm),
        ("#!/bin/sh\n##SBATCH -n 4\n#PBS -l ncpus=4\na.out", Dialect::Pbs),
        ("#$ -cwd\na.out", Dialect::GridEngine),
        ("#!/usr/bin/env condor_submit\nExecutable = a\nQUEUE", Dialect::HtCondor),
        ("command = 'x'\nqueue = 'long'", Dialect::Native),
        ("(* a *) &(executable=a)", Dialect::Rsl),
        ("&(executable=a)(jobName=b)", Dialect::Xrsl),
        ("<job><executable>a</executable></job>", Dialect::Gt4),
        ("<JobDefinition/>", Dialect::Jsdl),
    ] {
        let Ok(Document::Job(job)) = read_from_disk("job", text) else { panic!("not read: {text}") };
        assert_eq!(job.dialect, dialect, "{text}");
    }
}

#[test]
fn an_empty_script_is_refused() {
    assert!(read_from_disk("job.sh", "\n").unwrap_err().contains("the script is empty"));
}

#[test]
fn a_directive_left_in_a_job_file_is_a_comment() {
    assert!(matches!(read_from_disk("a.toml", "#SBATCH -n 4\ncommand = 'x'"), Ok(Document::Job(_))));
}

#[test]
fn a_missing_file_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let error = JobFile::read(&directory.path().join("absent.toml")).unwrap_err().to_string();
    assert!(error.contains("absent.toml: cannot be read"), "{error}");
}
