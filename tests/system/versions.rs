//! A real node beside a small peer that holds a member's key, and speaks a later protocol.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures::{AsyncReadExt, AsyncWriteExt, StreamExt};
use gridmoot_testbed::{Bed, Site, await_that};
use libp2p::{StreamProtocol, SwarmBuilder, identity::Keypair, noise, tcp, yamux};

use crate::membership::join;

/// Takes a stopped site's place, and counts the knocks at its door.
async fn upgrade(site: &Site<'_>) -> Arc<AtomicUsize> {
    let key = Keypair::ed25519_from_bytes(fs::read(site.dir.join("key")).unwrap()).unwrap();
    let builder = SwarmBuilder::with_existing_identity(key).with_tokio();
    let builder = builder.with_tcp(tcp::Config::new(), noise::Config::new, yamux::Config::default).unwrap();
    let mut swarm = builder.with_behaviour(|_| libp2p_stream::Behaviour::new()).unwrap().build();
    swarm
        .listen_on(format!("/ip4/{}/tcp/{}", site.address.ip(), site.address.port()).parse().unwrap())
        .unwrap();
    let door = swarm.behaviour().new_control().accept(StreamProtocol::new("/gridmoot/door")).unwrap();
    tokio::spawn(swarm.for_each(async |_| {}));
    let knocks = Arc::new(AtomicUsize::new(0));
    let counted = knocks.clone();
    tokio::spawn(door.for_each_concurrent(None, move |(_, mut stream)| {
        let counted = counted.clone();
        async move {
            stream.write_all(b"\0gridmoot 7 3.1.4 words yet unknown\n").await.unwrap();
            stream.flush().await.unwrap();
            let mut greeting = [0; 11];
            stream.read_exact(&mut greeting).await.unwrap();
            counted.fetch_add(usize::from(&greeting == b"gridmoot 1 "), Relaxed);
            let _ = stream.read_to_end(&mut Vec::new()).await;
        }
    }));
    knocks
}

#[tokio::test(flavor = "multi_thread")]
async fn another_version_is_named_at_joining_and_on_links() {
    let bed = Bed::default();
    let (founder, member) = bed.pair(0);
    let invitation = founder.cli("invite").ok();
    founder.kill();
    member.await_peer("home", "unreachable");
    let knocks = upgrade(&founder).await;
    let words = ["protocol 7 (gridmoot 3.1.4)", "this site protocol 1 (gridmoot ", "upgrade this site"];

    member.await_peer("home", "incompatible");
    await_that("a second try", || knocks.load(Relaxed) >= 2);
    let (listing, log) = (member.cli("sites").ok(), member.log());
    assert!(words.iter().all(|word| listing.contains(word) && log.matches(word).count() == 1), "{listing}");
    assert_eq!(knocks.load(Relaxed), 2, "it tries again at once");

    join(&bed, &founder, "new", &invitation).complains(&words);
    let older = invitation.replacen("moot1_", "moot0_", 1);
    join(&bed, &founder, "new", &older).complains(&["protocol 0", "upgrade that site"]);
}
