//! Sites behind NAT, firewalls and proxies, and at the end of a bad link.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::PermissionsExt,
    time::Instant,
};

use gridmoot_testbed::{
    Bed, Ran, Site, await_some, await_that,
    machine::{Machine, Network, Ports},
    noise,
};

const MIB: u64 = 1 << 20;

/// Writes the input `data`, and returns its checksum.
fn write_data(site: &Site, mebibytes: u64) -> String {
    let mut file = File::create(site.work.join("data")).unwrap();
    let mut piece = noise(mebibytes, MIB as usize);
    for _ in 0..mebibytes {
        piece.rotate_left(4099);
        file.write_all(&piece).unwrap();
    }
    Ran::of(std::process::Command::new("cksum").arg("data").current_dir(&site.work)).ok()
}

/// Sends `data` to a host, and returns the job once this much of it has left.
fn send_data(from: &Site, to: &Site, bytes: u64) -> String {
    let job = from.submit(&format!("--site {} --input data", to.name), "cksum data");
    await_that("the transfer", || from.status(&job)["transfer"]["moved_bytes"].as_u64() >= Some(bytes));
    job
}

fn output(site: &Site, job: &str) -> String {
    site.wait(job).ok();
    site.cli(&format!("logs {job}")).ok()
}

fn route(from: &Site, to: &Site) -> String {
    from.peer(&to.name)["route"].as_str().unwrap_or_default().to_owned()
}

/// East and west, which have the same private address and no setting that says so.
fn behind_nat<'a>(bed: &'a Bed, insides: &[Machine; 2], transports: [&str; 2]) -> [Site<'a>; 2] {
    let sites = [("east", 0), ("west", 1)].map(|(name, side)| {
        let plan = bed.site(name).slots(1).setting(&format!("transports = '{}'", transports[side]));
        insides[side].put(plan, "10.0.0.2:7410").start()
    });
    for site in &sites {
        await_that("it to find out", || site.log().contains("nobody can dial this site"));
    }
    sites
}

/// `GRIDMOOT_TEST_MIB=2048` makes it the full size, which an unoptimised build takes minutes over.
#[test]
fn two_sites_behind_nat_run_each_other_s_jobs_and_outlast_a_relay() {
    let size = std::env::var("GRIDMOOT_TEST_MIB").map_or(128, |size| size.parse().unwrap());
    let (bed, network) = (Bed::default(), Network::of(5));
    let insides = [0, 1].map(|router| network.behind(router, Ports::Random));
    let hubs = [2, 3, 4].map(|number| {
        let hub = bed.site(&format!("hub{number}")).slots(0).setting("relay_rate = '1G'");
        network.put(number, hub).start()
    });
    let [east, west] = behind_nat(&bed, &insides, ["quic", "tcp"]);

    for (router, from, to) in [(0, &east, &west), (1, &west, &east)] {
        let (checksum, sent_before) = (write_data(from, size), network.bytes_sent(router));
        let job = send_data(from, to, MIB);
        let began = Instant::now();
        // In steps, since the full size takes longer than a test waits for any one thing.
        let await_sent = |mebibytes| {
            for step in (0..=mebibytes).step_by(16) {
                await_that("more to be sent", || network.bytes_sent(router) - sent_before > step * MIB);
            }
        };
        await_sent(size / 2);
        let rate = (size / 2) as f64 / began.elapsed().as_secs_f64();
        let relayed = route(from, to);
        let relay = hubs.iter().find(|hub| relayed == format!("relayed by {}", hub.name)).expect(&relayed);
        relay.kill();
        let killed = Instant::now();
        assert_eq!(from.status(&job)["state"], "staging");
        await_that("another relay", || {
            Some(route(from, to)).is_some_and(|new| new.starts_with("relayed") && new != relayed)
        });
        eprintln!("{rate:.0} MiB/s {relayed}, and {} after {:.1?}", route(from, to), killed.elapsed());

        await_sent(size);
        assert_eq!(output(from, &job), checksum);
        let sent = network.bytes_sent(router) - sent_before;
        assert!(sent < size * MIB * 13 / 10, "it began again: {sent} bytes were sent");
        assert!(!to.log().contains("handing it back"));
        relay.start();
    }
}

#[test]
fn a_hole_through_two_nats_takes_over_a_transfer_from_the_relay() {
    const SIZE: u64 = 40;
    let (bed, network) = (Bed::default(), Network::of(3));
    let insides = [0, 1].map(|router| network.behind(router, Ports::Kept));
    let _hub = network.put(2, bed.site("hub").slots(0).setting("relay_rate = '1M'")).start();
    network.cut(0, 1);
    network.cut(1, 0);
    // Over a real distance QUIC connects first anyway.
    let [east, west] = behind_nat(&bed, &insides, ["quic"; 2]);
    let checksum = write_data(&east, SIZE);
    let job = send_data(&east, &west, 10 * MIB);
    assert_eq!(route(&east, &west), "relayed by hub");

    (0..2).for_each(|router| network.mend(router));
    assert_eq!(output(&east, &job), checksum);
    assert_eq!([route(&east, &west), route(&west, &east)], ["directly (quic)"; 2]);
    assert!(network.bytes_sent(2) < SIZE * MIB * 3 / 4, "the relay carried {}", network.bytes_sent(2));
    assert!(network.bytes_sent(0) < SIZE * MIB * 12 / 10, "east sent {}", network.bytes_sent(0));
}

#[test]
fn two_sites_that_listen_but_cannot_reach_each_other_meet_at_a_relay() {
    let (bed, network) = (Bed::default(), Network::of(3));
    network.cut(1, 2);
    network.cut(2, 1);
    let [_hub, east, west] = [("hub", 0), ("east", 1), ("west", 2)]
        .map(|(name, number)| network.put(number, bed.site(name).slots(1)).start());
    assert_eq!(east.run("--site west", "echo $GRIDMOOT_SITE").ok(), "west");
    assert_eq!(route(&east, &west), "relayed by hub");
    let reason = await_some("a reason", || east.peer("west")["problem"].as_str().map(str::to_owned));
    assert!(reason.contains("192.0.2.3:7410 (tcp): no answer"), "{reason}");
}

#[test]
fn a_site_joins_and_works_through_a_proxy_that_allows_only_port_443() {
    let (bed, network) = (Bed::default(), Network::of(6));
    let [at_hub, at_proxy, at_campus, ..] = &network.machines[..] else { unreachable!() };
    for outside in [0, 3, 4, 5] {
        network.cut(outside, 2);
        network.cut(2, outside);
    }
    for machine in &network.machines {
        let hosts = if machine.pid() == at_campus.pid() { "" } else { "192.0.2.1 hub.example" };
        machine.know_only(&bed.path(""), hosts);
    }
    let rules = bed.path("tinyproxy.conf");
    fs::write(&rules, "Port 3128\nConnectPort 443\nBasicAuth ada open-sesame\nLogLevel Critical\n").unwrap();
    let _proxy = at_proxy.serve(&format!("tinyproxy -d -c {}", rules.display()));
    await_that("the proxy", || at_proxy.shell(0, "ss -Hltn").ok().contains(":3128"));

    // Only the hub answers on 443. It is no super-peer of the other site, and has no link to it.
    let plan = |name, slots| bed.site(name).slots(slots).setting("discovery.link_all_up_to = 0");
    let hub = at_hub.put(plan("hub", 0).setting("addresses = 'hub.example:443'"), "192.0.2.1:443").start();
    let _pinned = [(4, "north"), (5, "south")].map(|(number, name)| {
        network.put(number, plan(name, 0).setting("discovery.super_peer = 'pinned'")).start()
    });
    let other = network.put(3, plan("other", 1)).start();
    let join = format!(
        "init --site campus --join {} --proxy http://ada:wrong@192.0.2.2:3128",
        hub.cli("invite").ok()
    );
    let refused = at_campus.shell(0, &format!("{0}gridmoot --dir {0}refused {join}", bed.path("").display()));
    refused.complains(&["the proxy 192.0.2.2:3128 answered 40", "USER:PASSWORD"]);

    let campus = plan("campus", 1).options("--proxy http://ada:open%2Dsesame@192.0.2.2:3128");
    let campus = network.put(2, campus.variable("GRIDMOOT_LOG", "debug")).start();
    for (from, to) in [(&campus, &other), (&other, &campus)] {
        let checksum = write_data(from, 4);
        assert_eq!(from.run(&format!("--site {} --input data", to.name), "cksum data").ok(), checksum);
    }
    assert_eq!([route(&campus, &hub), route(&campus, &other)], ["through the proxy", "relayed by hub"]);
    await_that("a reason", || campus.peer("other").to_string().contains("it may allow only port 443"));

    assert_eq!(fs::metadata(campus.dir.join("proxy-login")).unwrap().permissions().mode() & 0o077, 0);
    let settings = fs::read_to_string(campus.dir.join("gridmoot.toml")).unwrap();
    for shown in [settings, campus.log(), campus.cli("sites --json").ok(), hub.cli("sites --json").ok()] {
        assert!(!shown.contains("sesame") && !shown.contains("YWRhOm9wZW4t"), "{shown}");
    }
}

#[test]
fn a_job_completes_over_a_link_with_100_ms_of_delay_and_one_packet_in_a_hundred_lost() {
    let (bed, network) = (Bed::default(), Network::of(3));
    let _bad_link = network.impair(0, &bed.path("hub"), 100, 1);
    // A packet that is lost now may be the first question of who has the address.
    await_that("the link", || network.machines[0].shell(0, "ping -c 1 -W 1 192.0.2.2").code == Some(0));
    let pings = network.machines[0].shell(0, "ping -q -c 800 -i 0.002 192.0.2.2").ok();
    let least: f64 =
        pings.split(" = ").nth(1).and_then(|times| times.split('/').next()).unwrap().parse().unwrap();
    assert!(least > 195.0 && !pings.contains("800 received"), "{pings}");
    eprintln!("{pings}");

    let home = network.put(0, bed.site("home").slots(0)).start();
    let checksum = write_data(&home, 1);
    let hosts = [(1, "quic"), (2, "tcp")].map(|(number, transport)| {
        network
            .put(number, bed.site(transport).slots(1).setting(&format!("transports = '{transport}'")))
            .start()
    });
    let began = Instant::now();
    let jobs =
        hosts.each_ref().map(|host| home.submit(&format!("--site {} --input data", host.name), "cksum data"));
    for job in jobs {
        assert_eq!(output(&home, &job), checksum);
        eprintln!("done after {:.1?}", began.elapsed());
    }
}
