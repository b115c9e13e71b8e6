//! Sites that take no connections, and addresses that may not be dialled. Real firewalls need root.

use std::{
    net::TcpListener,
    time::{Duration, Instant},
};

use gridmoot_testbed::{Bed, Ran, Site, await_some, await_that, fresh_address, noise};

/// A hub, and two sites that can only dial it. They link only when a job needs it, and by QUIC,
/// whose wide windows are the harder case for a relay.
fn hidden_pair<'a>(bed: &'a Bed, hub_setting: &str) -> [Site<'a>; 3] {
    let hub = bed.site("hub").slots(0).setting(hub_setting).start();
    let [east, west] = ["east", "west"].map(|name| {
        let plan = bed.site(name).slots(2).options("--inbound none");
        plan.setting("transports = 'quic'\ndiscovery.link_all_up_to = 0").start()
    });
    [hub, east, west]
}

#[test]
fn a_site_that_will_not_be_a_super_peer_relays_nothing() {
    let bed = Bed::default();
    let [hub, east, _west] = hidden_pair(&bed, "");
    east.run("--site west", "true").ok();
    hub.edit_settings(|text| format!("discovery.super_peer = 'never'\n{text}"));
    hub.cli("reload").ok();
    let job = east.submit("--site west", "true");
    let refusal = "it takes no connections; the relay hub: it relays for nobody";
    await_that("the refusal", || east.peer("west")["problem"] == refusal);
    assert_eq!(east.status(&job)["state"], "waiting");
}

#[test]
fn a_relay_keeps_to_its_cap_and_a_transfer_holds_up_no_other_job() {
    const SIZE: usize = 12 << 20;
    let bed = Bed::default();
    let [_hub, east, west] = hidden_pair(&bed, "relay_rate = '1M'");
    assert!(TcpListener::bind(east.address).is_ok(), "it listens");
    assert_eq!(west.run("--site east", "echo $GRIDMOOT_SITE").ok(), "east");
    assert_eq!(west.peer("east")["route"], "relayed by hub");

    east.write("data", noise(1, SIZE));
    let began = Instant::now();
    let bulk = east.submit("--site west --input data", "wc -c <data");
    let moved = || east.status(&bulk)["transfer"]["moved_bytes"].as_u64();
    await_that("the transfer to begin", || moved() > Some(1 << 20));
    let quick = Instant::now();
    assert_eq!(east.run("--site west", "echo quick").ok(), "quick");
    let quick = quick.elapsed();
    assert_eq!(east.status(&bulk)["state"], "staging", "the small job waited for the transfer");
    east.wait(&bulk).ok();
    eprintln!("the transfer took {:.1?}, and a job beside it {quick:.1?}", began.elapsed());
    assert!(began.elapsed() > Duration::from_secs(SIZE as u64 >> 20), "it took {:?}", began.elapsed());
    assert_eq!(east.cli(&format!("logs {bulk}")).ok(), SIZE.to_string());
}

#[test]
fn a_private_address_is_dialled_only_once_the_admin_allows_it() {
    let bed = Bed::default();
    let home = bed.site("home").slots(0).start();
    let away = bed.site("away").slots(1).options("--inbound none").create();
    let allowed = r#"private_networks = ["127.0.0.0/8"]"#;
    away.edit_settings(|text| text.replace(allowed, "private_networks = []"));
    away.start();
    let reason = await_some("a reason", || away.peer("home")["problem"].as_str().map(str::to_owned));
    assert!(reason.contains(&format!("{} is a private address", home.address)), "{reason}");
    assert!(away.cli("sites").ok().contains("`private_networks` does not allow"));
    assert_ne!(home.peer("away")["state"], "up");

    away.edit_settings(|text| text.replace("private_networks = []", allowed));
    away.cli("reload").ok();
    home.run("", "true").ok();
}

#[test]
fn a_site_is_not_dialled_back_at_a_name_that_leads_to_a_forbidden_address() {
    let (bed, door) = (Bed::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let home = bed.site("home").slots(0).create();
    home.edit_settings(|text| text.replace("127.0.0.0/8", &home.address.ip().to_string()));
    home.start();
    let named = format!("addresses = 'localhost:{}'", door.local_addr().unwrap().port());
    let away = bed.site("away").slots(1).setting(&named).start();
    await_that("the verdict", || away.log().contains("is a private address"));
    home.run("", "true").ok();
    door.set_nonblocking(true).unwrap();
    assert!(door.accept().is_err(), "it was dialled");
}

#[test]
fn init_says_which_private_network_it_allowed_and_keeps_a_proxy_s_password_to_itself() {
    let bed = Bed::default();
    let home = bed.site("home").slots(0).create();
    let init = |dir: &str, options: &str| {
        let arguments = format!("--dir {} init --site away --slots 0 {options}", bed.path(dir).display());
        Ran::of(&mut home.command(&arguments))
    };
    let said = init("one", &format!("--listen {} --private-network 10.9.0.0/16", fresh_address())).ok();
    assert!(said.contains("private addresses in 10.9.0.0/16, 127.0.0.0/8"), "{said}");

    let (nobody, invitation) = (fresh_address(), home.cli("invite").ok());
    for (proxy, cause) in
        [(format!("http://ada:secret@{nobody}"), "refused"), ("ada:secret@x".into(), "HOST:PORT")]
    {
        let failed =
            init("two", &format!("--join {invitation} --proxy {proxy}")).complains(&["the proxy", cause]);
        assert!(!failed.stderr.contains("secret"), "{}", failed.stderr);
    }
}
