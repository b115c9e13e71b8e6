//! Other systems' job files, through `check`, `submit` and `run`.

use gridmoot_testbed::Bed;
use serde_json::json;

#[test]
fn an_htcondor_cluster_runs_away_with_its_files_where_it_expects_them() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(2);
    home.write(
        "bin/job.sh",
        "#!/bin/sh\necho \"$1|$2|$MODE|$N|$(cat)|$(cat table)\"; echo slip >&2; echo $GRIDMOOT_CPUS >cpus$N",
    );
    home.write("data/table", "rows");
    home.write("words", "in");
    home.write(
        "job.sub",
        "executable = bin/job.sh\narguments = \"'it''s $HOME' $(Process)\"\nenvironment = \"MODE=file N=$(Process)\"\n\
         input = words\noutput = logs/out.$(Process)\nerror = logs/err.$(Process)\nrequest_cpus = 64\n\
         transfer_input_files = data/table\ntransfer_output_files = cpus$(Process)\nqueue 2",
    );
    home.cli("run --cpus 1 --env MODE=flag job.sub").ok();
    assert_eq!(home.read("logs/out.1").trim(), "it's $HOME|1|flag|1|in|rows");
    assert_eq!([home.read("logs/err.0").trim(), home.read("cpus0").trim()], ["slip", "1"]);
}

#[test]
fn an_xrsl_job_returns_its_joined_log_and_its_exit_code() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.write("mine", "text\n");
    home.write(
        "job.xrsl",
        "&(executable=/bin/sh)(arguments=-c 'cat theirs >&2; exit 3')(inputFiles=(theirs mine))(stdout=log)(join=yes)",
    );
    home.cli("run job.xrsl").exits(3);
    assert_eq!(home.read("log").trim(), "text");
}

#[test]
fn a_job_is_refused_rather_than_run_without_a_requirement() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    home.write("job.sh", "#!/bin/sh\n#SBATCH -d afterok:7\nmodule load gcc\n");
    home.cli("submit job.sh").complains(&["Slurm script", "line 2", "whole gridmoot ids"]);
    home.write("job.sub", "executable = /bin/true\nrequirements = HasFoo\nrequest_disk = 1G\nqueue");
    home.cli("run job.sub").complains(&["line 2, requirements = HasFoo"]);
    assert_eq!(home.cli("jobs --json").ok(), "[]");
}

#[test]
fn check_shows_the_totals_and_each_directives_fate() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).create();
    home.write("job.sh", "#!/bin/sh\n#SBATCH -N 2 -c 3\n#SBATCH --exclusive\ncat /data/set\n");
    let report = home.cli("check --json job.sh").json();
    let fixed = ["cpus", "nodes", "gpus", "time_seconds", "array_size"].map(|name| report.get(name).unwrap());
    assert_eq!(json!(fixed), json!([6, 2, null, null, null]));
    assert_eq!(report["directives"][2]["fate"], "home-only");
    let text = home.cli("check job.sh").ok();
    assert!(
        ["Slurm script", "/data/set (line 4)", "--exclusive  home-only"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn an_option_takes_back_the_directive_that_it_overrides() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    home.write("job.sh", "#!/bin/sh\n#SBATCH --mem=0 -t 5 -J kept\n");
    home.write("job.sub", "executable = /bin/true\nrequest_memory = max({64, MemoryUsage})\nqueue");
    let fates = |file: &str| {
        let report =
            home.cli(&format!("submit --dry-run --json --anywhere --memory 64M --time 1m {file}")).json();
        json!(Vec::from_iter(report["directives"].as_array().unwrap().iter().map(|it| &it["fate"])))
    };
    assert_eq!(fates("job.sh"), json!(["dropped", "dropped", "kept"]));
    assert_eq!(fates("job.sub"), json!(["translated", "dropped", "kept"]));
}
