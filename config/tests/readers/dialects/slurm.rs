use gridmoot_config::job::{Fate, Signal};

use super::{GIB, SLURM, assert_fails, assert_fate, read, shown, totals};

fn script(options: &str) -> String {
    format!("#!/bin/sh\n#SBATCH {options}\n")
}

#[test]
fn the_sample_fills_the_model() {
    let job = read(SLURM);
    assert_eq!(job.name.as_deref(), Some("fold proteins"));
    assert_eq!((job.nodes, job.tasks, job.tasks_per_node), (Some(2), Some(6), Some(3)));
    assert_eq!(totals(&job), [24, 4, 48 * GIB]);
    assert_eq!((job.time_seconds, job.scratch_bytes), (Some(93_780), Some(10 * GIB)));
    assert_eq!(shown(&job.gpu_model), "a100");
    assert_eq!([&job.partitions[..], &job.constraints].concat(), ["gpu", "big", "ib", "avx2"]);
    assert_eq!((shown(&job.array).as_str(), job.throttle), ("1,5,9", Some(2)));
    assert_eq!(shown(&job.streams.output), "logs/{name}-{job}_{index:03}.log");
    assert!(job.streams.joined);
    assert_eq!(job.signal, Some(Signal { number: 10, seconds_before: 90, to_script: true }));
    assert_eq!([&job.env["MODE"], &job.exported[0]], ["fast", "TOKEN"]);
    assert_eq!(job.after, ["afterok:0123456789abcdef", "afterany:fedcba9876543210"]);
    assert_eq!(
        [&job.inputs[..], &job.data, &job.needs, &job.tags].concat(),
        ["reads", "uniref", "avx512", "sweep"]
    );
    assert_eq!((job.directives.len(), job.home_only().count()), (22, 0));
}

#[test]
fn what_is_unstated_stays_unstated() {
    let job = read(script("-J x"));
    assert_eq!((totals(&job), job.nodes, job.tasks, job.time_seconds), ([0; 3], None, None, None));
    assert_eq!(shown(&job.streams.output), "slurm-{element}.out");
}

#[test]
fn times_are_rounded_up_to_minutes() {
    for (time, minutes) in
        [("90", 90), ("1:30", 2), ("1:0:1", 61), ("1-2", 1560), ("1-", 1440), ("0:90:90", 92)]
    {
        assert_eq!(read(script(&format!("-t {time}"))).time_seconds, Some(minutes * 60), "{time}");
    }
    for endless in ["0", "-1", "UNLIMITED"] {
        assert_eq!(read(script(&format!("-t {endless}"))).time_seconds, None);
    }
}

#[test]
fn amounts_become_totals() {
    for (options, expected) in [
        ("-N 3 --mem=1024 --gres=gpu", [0, 3, 3 * GIB]),
        ("-n 4 --gpus-per-task=2 --mem-per-gpu=1gb", [0, 8, 8 * GIB]),
        ("-N 2 --gpus-per-node=v100:2 --cpus-per-gpu=3", [12, 4, 0]),
        ("-n 7 --ntasks-per-node=3 -c 2 --mem=1G", [14, 0, 3 * GIB]),
        ("-G 2 --ntasks-per-gpu=2 -c 2 --mem=100K", [8, 2, 1 << 20]),
        ("-n 8 --gpus-per-task=1 --gres=gpu:4", [0, 8, 0]),
        ("--gpus-per-socket=2 --sockets-per-node=2", [0, 4, 0]),
        ("--gres=gpu:", [0, 1, 0]),
        ("--gres=gpu:0 -c 2", [2, 0, 0]),
        ("--gpus-per-node=2 --gres=gpu:4 --gres=nvme:9", [0, 2, 0]),
    ] {
        assert_eq!(totals(&read(script(options))), expected, "{options}");
    }
}

#[test]
fn a_repeated_option_takes_back_its_gpu_model() {
    assert_eq!(read(script("--gres=gpu:k80:1 --gres=gpu:1")).gpu_model, None);
}

#[test]
fn words_are_split_as_sbatch_splits_them() {
    for (options, name) in
        [(r"-J a\#b", "a#b"), ("-Ja#b", "a"), ("--job 'a \"#'", "a \"#"), ("-vJ\n#SBATCH next", "next")]
    {
        assert_eq!(shown(&read(script(options)).name), name);
    }
}

#[test]
fn what_has_no_effect_says_why() {
    assert_fate(&script("-t 5\n#SBATCH --time=6"), 2, Fate::Dropped, "line 3 sets it again");
    assert_fate(&script("-t 5\n#MOOT --time 6m"), 2, Fate::Dropped, "line 3 sets it again");
    assert_fate(&script("-t 5\ndate\n#SBATCH -n 2"), 4, Fate::Dropped, "after the first command");
    assert_fate(&script("-t 5\n\u{a0}\n#SBATCH -n 2"), 4, Fate::Dropped, "which is on line 3");
    assert_fate(&script("-t 5\n #SBATCH -n 2"), 3, Fate::Dropped, "indented");
    assert_fate(&script("-t 5\n#sbatch -n 2"), 3, Fate::Dropped, "in capitals");
    assert_fate(&script("--account=<my project>"), 2, Fate::Dropped, "stray word");
}

#[test]
fn a_requirement_that_cannot_be_translated_is_home_only() {
    for options in [
        "--exclusive",
        "--mem=0",
        "-w node7",
        "--reservation=class",
        "-L matlab",
        "--gres=gpu:1,nvme:100",
        "-d singleton",
        "-d afterok:1?afterok:2",
        "-d afterok:1+10",
        "--image ubuntu",
        "-D /work",
        "hetjob",
    ] {
        assert_fate(&script(options), 2, Fate::HomeOnly, "");
    }
}

#[test]
fn what_sbatch_refuses_is_refused_at_its_line() {
    for (options, cause) in [
        ("--time=1h", "not a time to sbatch"),
        ("--TIME=5", "write --time"),
        ("--cpus_per_task=2", "write --cpus-per-task"),
        ("--node=2", "could be"),
        ("--mem=4 G", "stray word"),
        ("-n $N", "not a whole number"),
        ("-N 4-2", "runs backwards"),
        ("-J it's", "not closed"),
        ("--requeue=1", "takes no value"),
        ("-c", "needs a value"),
        ("--mem=1G --mem-per-cpu=1G", "only one of"),
        ("\u{2013}-time=5", "U+2013"),
        ("--time\u{a0}5", "U+00A0"),
    ] {
        assert_fails(&script(options), 2, cause);
    }
}

#[test]
fn a_dependency_on_slurms_own_job_number_is_home_only() {
    let job = read(script("-d afterok:7"));
    assert_eq!((job.after.len(), job.home_only().count()), (0, 1));
}

#[test]
fn a_log_named_none_is_no_file() {
    assert_eq!(shown(&read(script("-o NONE")).streams.output), "/dev/null");
}
