//! Sites on machines of their own, with the network between them cut or slow.

use std::fs;

use gridmoot_testbed::{Bed, Site, await_some, machine::Network, noise};

fn sites<'a, const N: usize>(bed: &'a Bed, network: &Network, plans: [(&str, u32); N]) -> [Site<'a>; N] {
    let sites = std::array::from_fn(|number| {
        network.put(number, bed.site(plans[number].0).slots(plans[number].1)).start()
    });
    bed.await_mesh(&sites.each_ref());
    sites
}

#[test]
fn behind_a_partition_a_job_runs_on_and_a_cancel_shows_only_once_it_has_arrived() {
    let (bed, network) = (Bed::default(), Network::of(3));
    let [home, away, _idle] = sites(&bed, &network, [("home", 0), ("away", 2), ("idle", 2)]);
    home.cli("ban idle").ok();
    let (kept, doomed) = (
        home.submit("", &format!("{}; echo 1 >result", bed.hold_at("go"))),
        home.submit("", &bed.hold_at("never")),
    );
    bed.await_starts(2);
    home.cli("unban idle").ok();

    // Or the idle site would relay.
    [0, 2].into_iter().for_each(|from| network.cut(from, 1));
    home.await_word(&kept, "away is out of reach");
    assert!(home.cli(&format!("cancel {doomed}")).stderr.contains("will show so once its host confirms"));
    bed.open("go");
    away.await_peer("home", "unreachable");
    assert_eq!([&kept, &doomed].map(|job| home.status(job)["state"].clone()), ["running", "running"]);

    network.mend(1);
    home.await_state(&doomed, "cancelled");
    home.wait(&kept).ok();
    assert_eq!((home.read("result"), bed.start_sites()), ("1\n".into(), vec!["away".to_owned(); 2]));
    away.await_empty_spool();
}

/// The size of the largest fragment below a directory, and how many whole files of `size` there are.
fn progress(directory: &std::path::Path, size: u64) -> (u64, usize) {
    let (mut fragment, mut whole) = (0, 0);
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let Ok(file) = entry.metadata() else { continue };
        let (below, wholes) = progress(&entry.path(), size);
        let is_part = entry.path().extension().is_some_and(|extension| extension == "part");
        fragment = fragment.max(below).max(if is_part { file.len() } else { 0 });
        whole += wholes + usize::from(!is_part && file.len() > size / 10);
    }
    (fragment, whole)
}

#[test]
fn a_transfer_that_is_cut_off_starts_nothing_and_resumes_where_it_was() {
    const SIZE: u64 = 10 << 20;
    let (bed, network) = (Bed::default(), Network::of(2));
    let [home, away] = sites(&bed, &network, [("home", 0), ("away", 2)]);
    home.write("data", noise(1, SIZE as usize));
    (0..2).for_each(|from| network.throttle(from, "20mbit"));
    let cut_off = |site: &Site, directory: &str| {
        await_some("4 MiB", || {
            Some(progress(&site.dir.join(directory), SIZE)).filter(|(bytes, _)| *bytes >= 4 << 20)
        });
        site.kill();
        assert_eq!(progress(&site.dir.join(directory), SIZE).1, 0, "a fragment passes for a whole file");
    };

    let first = home.submit("--input data", &format!("{}; cp data copy", bed.mark_start()));
    await_some("a progress figure", || {
        home.status(&first)["transfer"]["moved_bytes"].as_u64().filter(|bytes| *bytes > 9999)
    });
    cut_off(&away, "spool/cache");
    let second = home.submit("--input data", &format!("{}; cksum <data", bed.mark_start()));
    assert!(bed.starts().is_empty());
    away.start();
    cut_off(&home, "files/results");
    home.start();

    home.wait(&format!("{first} {second}")).ok();
    assert!(fs::read(home.work.join("copy")).unwrap() == noise(1, SIZE as usize));
    assert!(home.cli(&format!("logs {second}")).ok().ends_with(&format!(" {SIZE}")));
    for from in 0..2 {
        assert!(network.bytes_sent(from) < SIZE * 135 / 100, "{from} sent {}", network.bytes_sent(from));
    }
}
