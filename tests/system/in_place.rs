//! Scripts that name no inputs, at a site whose only manager is `local`.

use gridmoot_testbed::{Bed, Ran};

#[test]
fn a_script_runs_among_its_owners_files_although_another_site_is_idle() {
    let bed = Bed::default();
    let (home, away) = (bed.site("home").slots(1).start(), bed.site("away").slots(4).start());
    bed.await_mesh(&[&home, &away]);
    home.write("table", "rows\n");
    home.write(
        "job.sbatch",
        "#!/bin/sh\n#SBATCH -a 2-6:2 -p theirs -o logs/%a.log\ncat table\n\
         echo $1 $MINE $GRIDMOOT_SITE $SLURM_ARRAY_TASK_ID\n[ $PWD = $SLURM_SUBMIT_DIR ]",
    );
    let submitted = Ran::of(home.command("submit job.sbatch -- first").env("MINE", "inherited"));
    assert_eq!(submitted.stderr.lines().count(), 1, "{submitted:?}");
    assert!(submitted.stderr.contains("stays at home") && submitted.stderr.contains("--anywhere"));
    let job = submitted.ok();
    home.wait(&job).ok();
    assert_eq!(home.read("logs/4.log"), "rows\nfirst inherited home 4\n");
    assert_eq!(home.status(&job)["sites"], serde_json::json!({ "home": 3 }));
    assert!(home.cli(&format!("logs {job}")).ok().ends_with("home 6"));
    home.cli("submit --site away job.sbatch").complains(&["runs in place at home", "--anywhere"]);
}

#[test]
fn run_gives_the_scripts_code_and_only_what_it_added_to_its_log() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    home.write("sub/kept.log", "earlier\n");
    home.write("job.sge", "#!/bin/sh\n#$ -wd sub -o kept.log -j y -l licence=1\nbasename $PWD\nexit 7");
    let ran = home.cli("run job.sge").exits(7);
    assert_eq!(ran.stdout, "sub\n");
    assert!(
        ran.stderr.contains("licence=1, has no effect here") && !ran.stderr.contains("-wd sub, has"),
        "{ran:?}"
    );
    assert_eq!(home.read("sub/kept.log"), "earlier\nsub\n");

    home.write("bin/table", "rows");
    home.write("bin/plain.sh", "#!/bin/sh\ncat \"$(dirname \"$0\")/table\"");
    assert_eq!(home.cli("run bin/plain.sh").ok(), "rows");
    assert!(home.cli("check bin/plain.sh").ok().contains("runs in place"));
    assert!(home.cli("submit --dry-run bin/plain.sh").ok().contains("home can run it"));
}

#[test]
fn it_outlives_a_restart_is_a_parent_and_can_be_cancelled() {
    let bed = Bed::default();
    let home = bed.site("home").slots(2).start();
    home.write(
        "parent.sh",
        format!("#!/bin/sh\n#SBATCH -J parent\n{}\necho made >result", bed.hold_at("go")),
    );
    home.write("child.sh", format!("#!/bin/sh\n#PBS -N child\ncp result copy\n{}", bed.hold_at("never")));
    let parent = home.cli("submit --key once parent.sh").ok();
    assert_eq!(Ran::of(home.command("submit --key once parent.sh").env("OTHER", "shell")).ok(), parent);
    let child = home.cli(&format!("submit --after {parent} child.sh")).ok();
    bed.await_starts(1);
    home.restart();
    bed.open("go");
    home.wait(&parent).ok();
    bed.await_starts(2);
    assert_eq!(home.read("copy"), "made\n");
    home.cli(&format!("cancel {child}")).ok();
    home.await_state(&child, "cancelled");
    bed.assert_each_started_once(2);
}

#[test]
fn a_limit_on_each_nodes_tasks_needs_no_number_of_nodes() {
    let bed = Bed::default();
    let home = bed.site("home").slots(3).start();
    home.write("job.sh", "#!/bin/sh\n#SBATCH --ntasks-per-node=2\necho $SLURM_NTASKS");
    assert_eq!(home.cli("run job.sh").ok(), "2");
    assert_eq!(home.cli("run --anywhere job.sh").ok(), "2");
    home.write("job.sh", "#!/bin/sh\n#SBATCH --ntasks-per-node=2 -n 3\ntrue");
    home.cli("run --anywhere job.sh").complains(&["one machine, and this one needs 2"]);
}

#[test]
fn an_array_from_an_option_numbers_only_the_schedulers_own_logs() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    for (directives, pattern) in [
        ("#PBS -N own -j oe", "own.o*.[12]"),
        ("#SBATCH -J own", "slurm-*_[12].out"),
        ("#$ -j y -o named.$JOB_ID", "named.*"),
    ] {
        home.write("job.sh", format!("#!/bin/sh\n{directives}\necho $GRIDMOOT_ARRAY_INDEX"));
        home.cli("run --array 1-2 job.sh").ok();
        home.write("show.sh", format!("#!/bin/sh\nls {pattern} | wc -l; sort {pattern}"));
        let files = if pattern == "named.*" { 1 } else { 2 };
        assert_eq!(home.cli("run show.sh").ok(), format!("{files}\n1\n2"), "{directives}");
    }
}

#[test]
fn qsubs_paths_may_start_at_the_home_directory() {
    let bed = Bed::default();
    let home = bed.site("home").slots(1).start();
    home.write("me/run/table", "rows\n");
    home.write("job.sge", "#!/bin/sh\n#$ -wd $HOME/run -o ~/out -e ${HOME}/err\ncat table; echo oh >&2");
    Ran::of(home.command("run job.sge").env("HOME", home.work.join("me"))).ok();
    assert_eq!([home.read("me/out"), home.read("me/err")], ["rows\n", "oh\n"]);
}
