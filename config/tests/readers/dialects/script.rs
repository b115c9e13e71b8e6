//! What any script may hold: `#MOOT` lines, modules, launchers and paths.

use gridmoot_config::job::Fate;

use super::{GIB, assert_fails, assert_fate, read, shown, totals};

fn script(body: &str) -> String {
    format!("#!/usr/bin/env bash\n{body}\n")
}

#[test]
fn moot_lines_override_the_scheduler_wherever_they_stand() {
    let job = read(script(
        "#moot -c 8 --mem 2G --anywhere\n#SBATCH -c 2 -t 5\n#MOOT --site a,b --after k3x -o 'my out'",
    ));
    assert_eq!((totals(&job), job.time_seconds, job.anywhere), ([8, 0, 2 * GIB], Some(300), true));
    assert_eq!((job.sites.len(), job.outputs[0].as_str()), (2, "my out"));
    assert_eq!(job.after, ["afterok:k3x"]);
}

#[test]
fn a_moot_line_is_never_passed_over() {
    assert_fails(&script("date\n#MOOT --site home"), 3, "above the first command");
    assert_fails(&script("#MOOT --sight home"), 2, "no option --sight");
    assert_fails(&script("#MOOT --input a b"), 2, "repeat --input");
    assert_fails(&script("#MOOT --time 5"), 2, "has no unit");
}

#[test]
fn literal_modules_are_requirements() {
    let job = read(script(
        "module purge; module -q load a/1 'b' # c\nml d -e\nif true; then ml load f; fi\nmodule add g \\\n h 2>/dev/null\n\
         module swap x i && module load a/1\n# module load j\necho 'so; module load k'\nml av l\nml",
    ));
    assert_eq!(job.modules, ["a/1", "b", "d", "f", "g", "h", "i"]);
    assert_eq!(job.home_only().count(), 0);
}

#[test]
fn a_module_that_is_not_literal_keeps_the_job_at_home() {
    for command in ["module load gcc/$V", "module load $(cat list)", "ml `cat list`", "module use ~/mine"] {
        assert_fate(&script(command), 2, Fate::HomeOnly, "");
    }
}

#[test]
fn launchers_are_noticed() {
    for (body, expected) in [
        ("time srun a", (true, false)),
        ("RUN=\"/opt/mpi/bin/mpirun -n 2\"", (false, true)),
        ("# srun a\necho srun\n./srunner", (false, false)),
    ] {
        let script = read(script(body)).script.unwrap();
        assert_eq!((script.calls_srun, script.calls_mpirun), expected, "{body}");
    }
}

#[test]
fn absolute_paths_are_listed_with_their_lines() {
    let body = "cd \"/work/$USER\" # /not/this\nX=/opt/a:\"$Y\"/b /bin/ls ~/c >/dev/null\ncurl https://example.org/d /opt/a";
    let paths = read(script(body)).script.unwrap().absolute_paths;
    let paths: Vec<_> = paths.iter().map(|it| (it.line, it.path.as_str())).collect();
    assert_eq!(paths, [(2, "/work/$USER"), (3, "/opt/a"), (3, "~/c")]);
}

#[test]
fn the_text_loses_only_its_windows_line_ends() {
    let job = read(b"#! /bin/sh -e -x\r\n#SBATCH -J a\r\necho caf\xe9 | tr -d '\r'\r\n");
    assert_eq!(shown(&job.name), "a");
    let script = job.script.unwrap();
    assert_eq!(script.text, b"#! /bin/sh -e -x\n#SBATCH -J a\necho caf\xe9 | tr -d '\r'\n");
    assert_eq!(script.interpreter, ["/bin/sh", "-e -x"]);
}

#[test]
fn moot_lines_name_hardware_and_replace_the_partition() {
    let job = read(script("#SBATCH -p old\n#MOOT -q new --gpu-model a100 --gpu-memory 2G --scratch 1G"));
    assert_eq!((job.partitions.len(), job.directives[0].fate), (0, Fate::Dropped));
    assert_eq!(shown(&job.gpu_model), "a100");
    assert_eq!((job.gpu_memory_bytes, job.scratch_bytes), (Some(2 * GIB), Some(GIB)));
}

#[test]
fn a_script_that_submits_further_jobs_stays_at_home() {
    for command in ["sbatch next.sh", "id=$(/usr/bin/qsub next.pbs)"] {
        assert_fate(&script(command), 2, Fate::HomeOnly, "submits");
    }
    assert_eq!(read(script("echo run sbatch me\ncommand -v sbatch")).home_only().count(), 0);
}
