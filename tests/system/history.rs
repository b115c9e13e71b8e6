//! `gridmoot history` of a `local` manager.

use gridmoot_testbed::Bed;

#[test]
fn a_sites_own_history_can_be_replayed() {
    let bed = Bed::default();
    let home = bed.site("home").slots(3).start();
    home.cli("history").complains(&["no record of a job", "raise --since"]);
    home.run("--cpus 2 --time 10m", "true").ok();
    home.run("", "exit 3").exits(3);
    home.await_empty_spool();

    let log = home.cli("history").ok();
    assert!(log.contains("; MaxProcs: 3\n") && !log.contains("home"), "{log}");
    assert!(log.contains(" 2 -1 -1 2 600 -1 1 1 -1 ") && log.contains(" -1 0 1 -1 "), "{log}");
    home.write("logs/home.swf", log);
    assert_eq!(home.cli("simulate logs --json").json()["all"]["federated"]["jobs"], 2);

    assert_eq!(home.cli("history --json --cpus 64 --since 1h").json()["cpus"], 64);
    home.cli("history --manager pbs").complains(&["cannot be read"]);
    home.cli("history --since 4000d").complains(&["ten years"]);
}
