//! What many real nodes on one machine take to meet, to idle, and to get over the loss of their super-peers.

use std::time::{Duration, Instant};

use gridmoot_testbed::{Bed, crowd::Crowd};

/// Longer than the state of a closed link is kept.
const IDLES_FOR: Duration = Duration::from_secs(35);

pub fn run(sites: usize) {
    let (bed, began) = (Bed::default(), Instant::now());
    let crowd = Crowd::start(&bed, sites);
    println!("{sites} sites joined and started in {:.1?}", began.elapsed());
    let last_start = Instant::now();
    crowd.await_acquaintance();
    println!("each had listed every other as up {:.1?} after the last start", last_start.elapsed());
    std::thread::sleep(IDLES_FOR);
    let mut memory =
        Vec::from_iter(crowd.memory().into_iter().map(|bytes| bytes as f64 / f64::from(1 << 20)));
    memory.sort_by(f64::total_cmp);
    println!("resident when idle: median {:.1} MiB, most {:.1} MiB", memory[sites / 2], memory[sites - 1]);
    let super_peers = crowd.super_peers().len();
    let resumed_after = crowd.lose_the_centre();
    println!(
        "with the founder and all {super_peers} super-peers killed, no job was lost, and new ones ran within {resumed_after:.1?}"
    );
}
