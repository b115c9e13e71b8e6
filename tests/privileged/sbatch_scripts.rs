//! The reader of `#SBATCH` lines against real sbatch.

use std::{fs, path::Path, process::Command};

use gridmoot_testbed::Ran;

/// Each follows `#SBATCH` in a script of its own.
const HEADERS: &[&str] = &[
    "-J plain",
    "-t 90",
    "-t 1:30",
    "--time 1:00:01 # rounded up",
    "--time=2-3#days and hours",
    "-t1-2:3 -t 1-2:3:4",
    "-t 0",
    "--time=Infinite",
    "-n 6 -c 2",
    "-N 3",
    "-N 2-4 -n 3",
    "-N 4 -n 2",
    "-N 2 --tasks-per-node=3 --cpus-per-t=2",
    "--ntasks-per-node=3 -c 2",
    "--ntasks-per-node=3 --tasks=6",
    "-N 2 --ntasks-per-node=3 -n 4",
    "-N 2-4 --ntasks-per-node=3 -n 9",
    "-N 2 -n 8 --overcommit",
    "-N 2 --sockets-per-node=2 -c 2",
    "-B 2:1:1",
    "--gpus=4 --gpus-per-task=1",
    "--gres=gpu:v100:2 --ntasks-per-gpu=2 -c 3",
    "--gres=gpu:2 --cpus-per-gpu=4",
    "--array=0-20:5%2",
    "-a [1,3,7-9]",
    "-a 7,",
    "-vn2 --exclusive --nice -k",
    "--comment '-n 9 # not an option' -J \"it's\" -c 3",
    "-c\n#SBATCH 3",
    "-n 2\n\n  # a comment\n##SBATCH -n 3\n# SBATCH -n 4\n #SBATCH -n 5\n#sbatch -n 6\n#SBATCH-c 2",
    "-n 2\n\u{a0}\n#SBATCH -n 3",
    "-n 2\nset -e\n#SBATCH -n 3",
    "-t 5\n#PBS -l nodes=2:ppn=3,walltime=1:00:00 -t 1-4",
    "-t 5\n#PBS -l select=2:ncpus=4:mpiprocs=2",
    "-t 5 --ignore-pbs\n#PBS -l nodes=2",
    "-t 5\n#BSUB -n 2,4 -W 10\n#PBS -l walltime=7",
];

#[test]
fn sbatch_and_gridmoot_agree_on_time_cpus_nodes_and_array() {
    let scripts = tempfile::tempdir().unwrap();
    for (number, header) in HEADERS.iter().enumerate() {
        fs::write(scripts.path().join(number.to_string()), format!("#!/bin/sh\n#SBATCH {header}\ntrue\n"))
            .unwrap();
    }
    let mut compare = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/compare-job-files"));
    let report = Ran::of(compare.arg(scripts.path()).arg(env!("CARGO_BIN_EXE_gridmoot"))).ok();
    let all = HEADERS.len();
    assert!(report.contains(&format!("accepts {all} of {all} Slurm scripts; {all} agree")), "{report}");
}
