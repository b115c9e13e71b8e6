//! The samples as others save, type and damage them.

use gridmoot_config::job::JobFile;
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use super::{GT4, HTCONDOR, JSDL, PBS, RSL, SAMPLES, SLURM, XRSL, assert_fails, read, try_read};

const ODD_PIECES: &[&str] = &[
    "",
    " ",
    "\n",
    "\0",
    "é",
    "İ",
    "\u{a0}",
    "\"",
    "'",
    "\\",
    "`",
    "#",
    "%",
    "%9",
    "$",
    "$(",
    "${",
    "(",
    ")",
    "(*",
    "^",
    "<",
    ">",
    "=",
    ":",
    ",",
    "+",
    "-",
    "--",
    "/",
    "@",
    "0",
    "1e999",
    "1000000",
    "18446744073709551615",
    "\nqueue ",
    "\n#PBS -l select=",
    "\n#BSUB -n ",
    "\n#SBATCH --",
    "\n#SBATCH -",
    "\n#MOOT -",
    "\n#$ -",
    "\nml ",
];

/// Without what quotes the file's own spelling.
fn meaning(text: impl AsRef<[u8]>) -> JobFile {
    let mut job = read(text);
    job.directives.iter_mut().for_each(|directive| directive.text.clear());
    job.script.iter_mut().for_each(|script| script.text.clear());
    job
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damage_ends_in_a_job_or_in_an_error_that_names_the_file(
        sample in select(&SAMPLES[..]),
        edits in vec((any::<Index>(), 0..6usize, select(ODD_PIECES)), 1..5),
    ) {
        let mut bytes = sample.as_bytes().to_vec();
        for (at, length, piece) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + length), piece.bytes());
        }
        match try_read(&bytes) {
            Ok(job) => prop_assert!(job.directives.iter().all(|it| it.line > 0 && !it.reason.is_empty())),
            Err(error) => prop_assert!(error.to_string().starts_with("job:"), "{}", error),
        }
    }
}

#[test]
fn saving_on_windows_makes_no_difference() {
    for sample in SAMPLES {
        let windows = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
        assert_eq!(read(&windows), read(sample));
        assert_eq!(read(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), read(sample));
    }
}

#[test]
fn case_and_spacing_make_no_difference_where_the_scheduler_allows_them() {
    for (sample, changes) in [
        (SLURM, [("#SBATCH ", "#SBATCH\t  "), ("2G", "2gb"), ("B:USR1", "b:sigusr1")]),
        (PBS, [("#PBS ", "#PBS\t"), ("16gb", "16GB"), ("walltime", "Walltime")]),
        (HTCONDOR, [(" = ", "="), ("request_cpus", "RequestCpus"), ("queue", "  Queue")]),
        (JSDL, [("4.0", " 4.0 "), ("JobName", "jobname"), ("  ", "\t")]),
        (RSL, [(" = ", "="), ("max_wall_time", "MaxWallTime"), ("single", "Single")]),
        (XRSL, [(" = ", "\u{a0}= "), ("inputFiles", "INPUTFILES"), ("yes", "Yes")]),
        (GT4, [("maxWallTime", "maxwalltime"), ("small", " small"), ("job>", "Job>")]),
    ] {
        let changed = changes.iter().fold(sample.to_owned(), |text, (old, new)| text.replace(old, new));
        assert_eq!(meaning(changed), meaning(sample));
    }
}

#[test]
fn deep_nesting_is_refused() {
    assert_fails(&"<job>".repeat(50_000), 1, "nested");
    assert_fails(&"(&".repeat(50_000), 1, "nested");
    assert_fails(&format!("&(arguments={}", "(".repeat(50_000)), 1, "nested");
}

#[test]
fn a_small_file_cannot_expand_without_bound() {
    let levels = |level: fn(usize) -> String| (1..30).map(level).collect::<String>();
    let macros = levels(|n| format!("m{n} = $(m{0})$(m{0})\n", n - 1));
    let substitutions = levels(|n| format!("(rsl_substitution=(m{n} $(m{0})$(m{0})))", n - 1));
    for text in [
        format!("executable = a\nm0 = {}\n{macros}arguments = $(m29)\nqueue", "x".repeat(999)),
        format!("&(rsl_substitution=(m0 x)){substitutions}(executable=$(m29))"),
    ] {
        assert!(read(text).home_only().any(|directive| directive.reason.contains("too much text")));
    }
    assert_fails("<!DOCTYPE job [<!ENTITY a 'b'>]><job>&a;</job>", 1, "DTD");
}
