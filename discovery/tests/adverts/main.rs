//! Adverts, from the site that writes them to the directories that hold them.

mod advertiser;
mod catalogues;
mod directory;
mod memory;

use std::time::Duration;

use gridmoot_discovery::advert::{Advert, Advertiser};
use gridmoot_protocol::{
    ids::ShareName,
    resources::CPUS,
    share::{Health, Isolation, Share},
    time::Moment,
};

fn at(seconds: u64) -> Moment {
    Moment(Duration::from_secs(seconds))
}

fn share(lend_percent: u8, free_cpus: u64) -> Share {
    Share {
        name: ShareName { queue: "short".parse().unwrap(), manager: "slurm".parse().unwrap() },
        kind: "slurm".into(),
        environments: Vec::new(),
        provides: Default::default(),
        max_seconds: None,
        max_cpus: None,
        spans_machines: false,
        spare: false,
        users: Vec::new(),
        lend_percent,
        isolation: Isolation::Sandbox,
        health: Health::Open,
        free: [(CPUS, free_cpus)].into_iter().collect(),
    }
}

fn advertiser() -> Advertiser {
    Advertiser::new(vec!["south.example:7410".into()], "1.0".into())
}

fn began(began: u64) -> gridmoot_protocol::continuity::Stamp {
    gridmoot_protocol::continuity::Stamp { began, ..Default::default() }
}

fn advert(start: u64, count: u64, share: Share) -> Advert {
    let mut advert = advertiser().next(vec![share], began(start), at(0)).unwrap().clone();
    advert.sequence.count = count;
    advert
}
