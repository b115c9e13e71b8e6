//! SIGKILL loses no job and repeats none.

use gridmoot_testbed::{Bed, Ran, await_that, kill_processes_naming};

#[test]
fn each_node_in_turn_is_killed_mid_run() {
    let bed = Bed::default();
    let sites =
        [("home", 1), ("east", 2), ("west", 2)].map(|(name, slots)| bed.site(name).slots(slots).start());
    bed.await_mesh(&sites.each_ref());
    let script =
        format!("{}; sleep 0.1; echo $GRIDMOOT_ARRAY_INDEX >$GRIDMOOT_ARRAY_INDEX.out", bed.mark_start());
    let job = sites[0].submit("--array 1-120", &script);
    for (round, site) in sites.iter().cycle().take(6).enumerate() {
        bed.await_starts(15 * (round + 1));
        site.restart();
    }
    sites[0].wait(&job).ok();
    bed.assert_each_started_once(120);
    (1..=120).for_each(|index| assert_eq!(sites[0].read(&format!("{index}.out")), format!("{index}\n")));
    sites.iter().for_each(|site| site.await_empty_spool());
}

#[test]
fn a_job_that_ends_while_both_nodes_are_dead_comes_home() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    let job = home.submit("", &format!("{}; echo done | tee result", bed.hold_at("go")));
    bed.await_starts(1);
    home.kill();
    away.kill();
    bed.open("go");
    let spool = away.dir.join("spool/attempts");
    await_that("the runner to end", || {
        gridmoot_testbed::processes_naming(spool.to_str().unwrap()).is_empty()
    });
    away.start();
    home.start();
    home.wait(&job).ok();
    assert_eq!(
        (home.read("result"), home.cli(&format!("logs {job}")).ok()),
        ("done\n".into(), "done".into())
    );
    bed.assert_each_started_once(1);
}

#[test]
fn run_outlasts_a_restart_of_its_node_and_prints_each_byte_once() {
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    let mut run =
        Ran::begin(&mut home.job_command("run", &format!("printf 1; {}; printf 2", bed.hold_at("go"))));
    std::io::Read::read_exact(run.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    home.restart();
    bed.open("go");
    assert_eq!(Ran::finish(run).ok(), "2");
}

#[test]
fn a_job_whose_runner_is_killed_fails_with_its_logs_and_is_not_repeated() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    let job = home.submit("", &format!("echo so far | tee partial; {}", bed.hold_at("never")));
    await_that("its log", || home.cli(&format!("logs {job}")).stdout == "so far\n");
    bed.await_starts(1);
    kill_processes_naming(&away.dir.join("spool/attempts"));
    home.wait(&job).complains(&["may have run", "died"]);
    assert_eq!(
        (home.read("partial"), home.cli(&format!("logs {job}")).ok()),
        ("so far\n".into(), "so far".into())
    );
    bed.assert_each_started_once(1);
}
