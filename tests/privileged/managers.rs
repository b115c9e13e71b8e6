//! Several batch systems at once.

use std::time::Instant;

use gridmoot_testbed::{
    Bed, Ran, Site, await_that,
    cluster::{Cluster, System},
    stories,
};

const SYSTEMS: [System; 3] = [System::Slurm, System::HtCondor, System::GridEngine];

/// A site that only submits, and one named after each cluster's kind.
fn federation<'a>(bed: &'a Bed, clusters: &[Cluster; 3], settings: &str) -> (Site<'a>, [Site<'a>; 3]) {
    let home = bed.site("home").slots(0).start();
    let hosts = clusters.each_ref().map(|cluster| cluster.host(bed.site(cluster.system.kind()), settings));
    bed.await_mesh(&[&home, &hosts[0], &hosts[1], &hosts[2]]);
    (home, hosts)
}

#[test]
fn one_array_runs_across_slurm_htcondor_and_grid_engine_at_once() {
    let bed = Bed::default();
    let clusters =
        SYSTEMS.map(|system| Cluster::start(&bed, system, &format!("the{}", system.kind()), 2, ""));
    let (home, _hosts) = federation(&bed, &clusters, "");

    let status = stories::compress_a_directory(&bed, &home, 40, 6);

    assert_eq!(
        Vec::from_iter(status["sites"].as_object().unwrap().keys()),
        ["gridengine", "htcondor", "slurm"]
    );
}

fn one_node_serves_two_clusters(system: System) {
    let bed = Bed::default();
    let [east, west] = ["east", "west"].map(|name| Cluster::start(&bed, system, name, 2, ""));
    let queue = system.by_scheduler("long", "default", "long");
    let (home, _away) =
        crate::slurm::pair(&bed, &east, &format!("name = 'east'\n{}", west.as_manager("west")));

    let jobs =
        ["west", "east"].map(|name| home.submit(&format!("--queue {queue}@{name}"), &bed.hold_at("go")));
    bed.await_starts(2);

    assert_eq!([west.job_names(), east.job_names()], jobs.clone().map(|job| [format!("gridmoot-{job}-1")]));
    bed.open("go");
    home.wait(&jobs.join(" ")).ok();
}

#[test]
fn one_node_serves_two_slurm_clusters() {
    one_node_serves_two_clusters(System::Slurm);
}

#[test]
fn one_node_serves_two_htcondor_pools() {
    one_node_serves_two_clusters(System::HtCondor);
}

#[test]
fn one_node_serves_two_grid_engine_cells() {
    one_node_serves_two_clusters(System::GridEngine);
}

#[test]
fn init_finds_the_batch_system_that_is_set_up() {
    let bed = Bed::default();
    for system in SYSTEMS {
        let (cluster, dir) =
            (Cluster::start(&bed, system, system.kind(), 1, ""), bed.path(&format!("{system:?}")));
        let program = bed.path("gridmoot").display().to_string();
        let init = format!("{program} --dir {} init --site north --listen 127.0.0.1:0", dir.display());
        cluster.shell(&init).ok();
        let read =
            Ran::of(cluster.command(&program).args(["check", "--json"]).arg(dir.join("gridmoot.toml")))
                .json();
        let (manager, setting) =
            (&read["managers"][0], system.by_scheduler("slurm_conf", "condor_config", "sge_root"));
        assert_eq!(manager["kind"], system.kind());
        assert!(manager["settings"][setting].as_str().unwrap().starts_with(cluster.dir.to_str().unwrap()));
    }
}

#[test]
fn five_thousand_jobs_and_fifty_clients_cost_a_few_queries_that_never_overlap() {
    const JOBS: usize = 5000;
    let bed = Bed::default();
    // Each is large enough for its part, and holds all that it is given. So they are all live.
    let clusters = [(System::Slurm, 1700), (System::HtCondor, 1600), (System::GridEngine, 1700)]
        .map(|(system, cpus)| Cluster::start(&bed, system, &format!("the{}", system.kind()), cpus, ""));
    let noted = r#"mkdir $notes/busy || echo "$real" >>$notes/overlaps; echo "$real $*" >>$notes/queries
                   if [ -e $notes/slow ]; then echo >$notes/blocked; until [ -e $notes/fast ]; do sleep 0.1; done; fi
                   $real "$@"; status=$?; rmdir $notes/busy; exit $status"#;
    for cluster in &clusters {
        let hold = cluster.system.by_scheduler("--hold", "-append hold=true", "-h");
        cluster.wrap(
            cluster.system.submit_command(),
            &format!(r#"echo >>$notes/submissions; exec $real {hold} "$@""#),
        );
        let queries: &[&str] = cluster.system.by_scheduler(
            &["squeue", "sinfo", "scontrol"][..],
            &["condor_q", "condor_status", "condor_history"],
            &["qstat", "qconf", "qacct"],
        );
        queries.iter().for_each(|query| cluster.wrap(query, noted));
    }
    let (home, hosts) = federation(&bed, &clusters, "poll = '1s'\ncommand_timeout = '10m'");
    // Grid Engine counts the machine's real free memory, and a job with no room would wait at its origin.
    let job = home.submit(&format!("--array 1-{JOBS} --memory 1M"), "true");
    await_that("every job to be queued", || {
        clusters.iter().map(|cluster| cluster.job_names().len()).sum::<usize>() == JOBS
    });
    let poll_from_fifty_clients = || {
        std::thread::scope(|scope| {
            for client in 0..50 {
                let (home, host, job) = (&home, &hosts[client % 3], &job);
                scope.spawn(move || (home.status(job), host.cli("sites").ok(), home.cli("jobs").ok()));
            }
        });
    };
    let queries = || clusters.each_ref().map(|cluster| cluster.notes("queries").len());

    let (began, before) = (Instant::now(), queries());
    poll_from_fifty_clients();
    await_that("three more polls", || queries().iter().zip(before).all(|(now, before)| *now >= before + 3));
    let (after, intervals) = (queries(), began.elapsed().as_secs() as usize + 2);
    // A slow machine makes this easier to meet, never harder.
    assert!(
        after.iter().zip(before).all(|(after, before)| after - before <= 2 * intervals),
        "{before:?} {after:?}"
    );

    // While one query hangs the clients are all answered, and no other query begins.
    clusters.iter().for_each(|cluster| cluster.signal("slow"));
    await_that("a query to hang", || clusters.iter().all(|cluster| !cluster.notes("blocked").is_empty()));
    let before = queries();
    poll_from_fifty_clients();
    assert_eq!(queries(), before);

    for cluster in &clusters {
        cluster.signal("fast");
        assert_eq!(cluster.notes("overlaps"), [""; 0]);
        assert!(cluster.notes("submissions").len() * 2 < cluster.job_names().len(), "they went as arrays");
    }
}
