//! `gridmoot history` of real batch systems, with no site.

use std::fs;

use gridmoot_testbed::{
    Bed, Ran, await_some,
    cluster::{Cluster, System},
};

fn gridmoot(bed: &Bed, cluster: &Cluster, arguments: &str) -> Ran {
    let mut command = cluster.command(bed.path("gridmoot").to_str().unwrap());
    // Far from UTC, so that a time read in the wrong zone falls outside `--since`.
    Ran::of(command.env("TZ", "XXX+11").args(arguments.split_whitespace()))
}

/// `submit` gives a cluster of 3 CPUs a job of two seconds with a limit of ten minutes, and one
/// with no limit that fails.
fn two_jobs_are_exported_and_replayed(bed: &Bed, cluster: &Cluster, submit: &str) {
    let history = format!("history --manager {} --since 1h", cluster.system.kind());
    gridmoot(bed, cluster, &history).complains(&["no record of a job"]);
    cluster.shell(submit).ok();
    let log = await_some("both jobs to be on record", || {
        Some(gridmoot(bed, cluster, &history).stdout).filter(|log| log.contains("; MaxJobs: 2\n"))
    });
    assert!(log.contains("; MaxProcs: 3\n") && log.contains("no time limit (1)"), "{log}");

    let listed = gridmoot(bed, cluster, &format!("{history} --json")).json();
    let (good, bad): (Vec<_>, Vec<_>) =
        listed["jobs"].as_array().unwrap().iter().partition(|job| job["succeeded"] == true);
    assert!(
        good[0]["limit_seconds"] == 600 && good[0]["run_seconds"].as_u64() >= Some(2) && bad.len() == 1,
        "{log}"
    );

    fs::create_dir(bed.path("logs")).unwrap();
    fs::write(bed.path("logs/ours.swf"), log).unwrap();
    assert_eq!(gridmoot(bed, cluster, "simulate ../logs --json").json()["all"]["federated"]["jobs"], 2);
}

#[test]
fn slurms_history_is_exported() {
    let bed = Bed::default();
    let cluster = Cluster::slurm_with_accounting(&bed, "cluster", 3);
    let submit = "sbatch --hold --wrap true; scancel --state=PENDING --user=root
                  sbatch --time=10 --wrap 'sleep 2' && sbatch --partition=long --wrap false";
    two_jobs_are_exported_and_replayed(&bed, &cluster, submit);
}

#[test]
fn a_slurm_without_accounting_says_so() {
    let bed = Bed::default();
    gridmoot(&bed, &Cluster::slurm(&bed, "cluster", 1), "history").complains(&["sacct needs slurmdbd"]);
}

#[test]
fn grid_engines_history_is_exported() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, System::GridEngine, "cell", 3, "");
    let submit = "qsub='qsub -b y -o /dev/null -j y'; $qsub -l h_rt=0:10:0 /bin/sleep 2 && $qsub /bin/false";
    two_jobs_are_exported_and_replayed(&bed, &cluster, submit);
}

#[test]
fn htcondors_history_is_exported() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, System::HtCondor, "pool", 3, "");
    let submit = r"printf 'executable=/bin/sleep\narguments=2\nallowed_job_duration=600\nqueue' | condor_submit - &&
                   printf 'executable=/bin/false\nqueue' | condor_submit -";
    two_jobs_are_exported_and_replayed(&bed, &cluster, submit);
}
