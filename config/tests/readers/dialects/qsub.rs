//! PBS and Grid Engine.

use gridmoot_config::job::Fate;

use super::{GIB, GRID_ENGINE, PBS, assert_fails, assert_fate, read, shown, totals};

#[test]
fn select_counts_chunks() {
    let job = read(PBS);
    assert_eq!((job.nodes, job.tasks, totals(&job)), (Some(2), Some(8), [16, 2, 32 * GIB]));
    assert_eq!((job.time_seconds, job.streams.joined), (Some(5400), true));
    assert_eq!([&job.gpu_model, &job.name].map(shown), ["v100", "mix"]);
    assert_eq!([shown(&job.array), shown(&job.streams.output)], ["1,4,7,10", "{name}.o{job}.{index}"]);
    assert_eq!(
        [&job.partitions[0], &job.exported[0], &job.after[0]],
        ["work", "TOKEN", "afternotok:0123456789abcdef"]
    );
}

#[test]
fn nodes_counts_processors() {
    let job = read("#PBS -lnodes=3:ppn=4:gpus=1:ib:walltime=05:00, pmem=1gb\n#PBS -t 0-9%2");
    assert_eq!((job.nodes, job.tasks, totals(&job)), (Some(3), Some(12), [12, 3, 12 * GIB]));
    assert_eq!((job.time_seconds, job.throttle), (Some(300), Some(2)));
    assert_eq!(job.constraints, ["ib"]);
}

#[test]
fn a_bare_walltime_is_in_seconds() {
    assert_eq!(read("#PBS -l walltime=90").time_seconds, Some(90));
    assert_eq!(read("#$ -l h_rt=90").time_seconds, Some(90));
    assert_eq!(read("#$ -l h_rt=1::").time_seconds, Some(3600));
}

#[test]
fn grid_engine_counts_memory_by_the_slot() {
    let job = read(GRID_ENGINE);
    assert_eq!((job.nodes, job.tasks, totals(&job)), (Some(1), None, [4, 0, 8 * GIB]));
    assert_eq!((job.time_seconds, job.throttle), (Some(7200), Some(5)));
    assert_eq!(shown(&job.streams.output), "logs/{name}.o{job}.{index}");
    assert_eq!(job.script.unwrap().interpreter, ["/bin/bash"]);
}

#[test]
fn only_grid_engine_reads_directives_below_a_command() {
    assert_eq!(read("#!/bin/sh\ndate\n#$ -pe openmpi 8-16").tasks, Some(8));
    assert_fate("#PBS -N a\ndate\n#PBS -l ncpus=2", 3, Fate::Dropped, "after the first command");
}

#[test]
fn a_requirement_that_cannot_be_translated_is_home_only() {
    for line in [
        "#PBS -l select=1:ncpus=2+2:ncpus=4",
        "#PBS -l nodes=n07:ppn=2",
        "#PBS -l place=scatter:excl",
        "#PBS -l select=<NODES>",
        "#PBS -l matlab=1",
        "#PBS -W stagein=a@b:c",
        "#$ -pe odd 4",
        "#$ -l matlab",
        "#$ -hold_jid prepare",
        "#BSUB -n 4",
    ] {
        assert_fate(line, 1, Fate::HomeOnly, "");
    }
    assert_fate("#$ -soft -l matlab", 1, Fate::Dropped, "preference");
}

#[test]
fn a_bad_value_is_refused_at_its_line() {
    assert_fails("#PBS -N a\n#PBS -l walltime=soon", 2, "not a length of time");
    assert_fails("#PBS -N a\n#PBS -l nodes=1:ppn=$N", 2, "not a whole number");
    assert_fails("#$ -cwd\n#$ -pe smp", 2, "a number of slots");
}

#[test]
fn grid_engine_waits_for_whole_ids() {
    assert_eq!(read("#$ -hold_jid 0123456789abcdef").after, ["afterany:0123456789abcdef"]);
}

#[test]
fn pbs_may_join_both_logs_in_the_file_for_errors() {
    let streams = read("#PBS -j eo -e both").streams;
    assert_eq!((shown(&streams.output).as_str(), streams.joined), ("both", true));
}
