//! Joining, and what outsiders get.

use std::time::Duration;

use futures::StreamExt;
use gridmoot_testbed::{Bed, PATIENCE, Ran, Site, await_that, fresh_address};
use libp2p::{Multiaddr, StreamProtocol, SwarmBuilder, noise, swarm::SwarmEvent, tcp, yamux};
use libp2p_stream::OpenStreamError;

pub fn join(bed: &Bed, inviter: &Site, name: &str, invitation: &str) -> Ran {
    let mut init = inviter.command(&format!("init --slots 0 --site {name} --listen {}", fresh_address()));
    Ran::of(init.env("GRIDMOOT_DIR", bed.path(&format!("joining-{name}"))).args(["--join", invitation]))
}

#[test]
fn an_invitation_admits_one_site_even_across_a_restart() {
    let bed = Bed::default();
    let founder = bed.site("founder").slots(0).start();
    let invitation = founder.cli("invite").ok();
    assert_eq!(invitation.split_whitespace().count(), 1);
    join(&bed, &founder, "founder", &invitation).complains(&["already has a site named founder", "--site"]);
    join(&bed, &founder, "first", &invitation).ok();
    founder.restart();
    join(&bed, &founder, "second", &invitation).complains(&["already been used", "gridmoot invite"]);
    assert_eq!(founder.cli("sites --json").json().as_array().unwrap().len(), 2);
}

#[test]
fn a_bad_invitation_says_what_is_wrong_with_it() {
    let bed = Bed::default();
    let founder = bed.site("founder").slots(0).start();
    let (good, brief) = (founder.cli("invite").ok(), founder.cli("invite --expires 1ms").ok());
    join(&bed, &founder, "late", &brief).complains(&["expired", "gridmoot invite"]);
    join(&bed, &founder, "torn", &good[..good.len() - 8]).complains(&["not a whole invitation"]);
    founder.kill();
    join(&bed, &founder, "early", &good).complains(&["cannot reach the inviting site", "gridmoot node"]);
    founder.start();
    join(&bed, &founder, "early", &good).ok();
}

#[test]
fn sites_carry_on_and_meet_without_their_founder() {
    let bed = Bed::default();
    let founder = bed.site("founder").slots(0).start();
    let east = bed.site("east").slots(1).start();
    founder.await_peer("east", "up");
    east.kill();
    let west = bed.site("west").slots(0).create();
    founder.kill();
    // East has never heard of west, which must show its certificate.
    east.start();
    west.start();
    assert_eq!(west.run("", "echo $GRIDMOOT_SITE").ok(), "east");
}

#[test]
fn either_transport_alone_carries_jobs_and_files() {
    for transport in ["quic", "tcp"] {
        let bed = Bed::default();
        let home = bed.site("home").slots(0).start();
        let away = bed.site("away").slots(1).setting(&format!("transports = '{transport}'")).start();
        bed.await_mesh(&[&home, &away]);
        assert_eq!(home.peer("away")["transport"], transport);
        home.write("in", "x".repeat(3 << 20));
        home.run("--input in", "cp in out").ok();
        assert_eq!(home.read("out").len(), 3 << 20);
    }
}

#[test]
fn adverts_follow_a_sites_load() {
    let bed = Bed::default();
    let (home, away) = bed.pair(3);
    let free = || home.peer("away")["shares"][0]["free"]["cpus"].clone();
    away.submit("--cpus 2", &bed.hold_at("go"));
    await_that("the load to show", || free() == 1);
    bed.open("go");
    await_that("the room to show", || free() == 3);
}

#[tokio::test]
async fn a_stranger_is_offered_nothing_but_the_door() {
    let bed = Bed::default();
    let site = bed.site("member").slots(1).start();
    let builder = SwarmBuilder::with_new_identity().with_tokio();
    let builder = builder.with_tcp(tcp::Config::new(), noise::Config::new, yamux::Config::default).unwrap();
    let builder = builder.with_behaviour(|_| libp2p_stream::Behaviour::new()).unwrap();
    let mut swarm =
        builder.with_swarm_config(|config| config.with_idle_connection_timeout(Duration::MAX)).build();
    let mut control = swarm.behaviour().new_control();
    let address: Multiaddr =
        format!("/ip4/{}/tcp/{}", site.address.ip(), site.address.port()).parse().unwrap();
    swarm.dial(address).unwrap();
    let member = loop {
        let event = tokio::time::timeout(PATIENCE, swarm.select_next_some()).await.unwrap();
        if let SwarmEvent::ConnectionEstablished { peer_id, .. } = event {
            break peer_id;
        }
    };
    tokio::spawn(swarm.for_each(async |_| {}));

    control.open_stream(member, StreamProtocol::new("/gridmoot/door")).await.unwrap();
    for protocol in [
        "/gridmoot/messages/1",
        "/gridmoot/files/1",
        "/gridmoot/relay/1",
        "/gridmoot/reach/1",
        "/ipfs/ping/1.0.0",
    ] {
        let opened = control.open_stream(member, StreamProtocol::new(protocol)).await;
        assert!(matches!(opened, Err(OpenStreamError::UnsupportedProtocol(_))), "{protocol}: {opened:?}");
    }
}
