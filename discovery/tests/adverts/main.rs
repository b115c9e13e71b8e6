//! Adverts, from the site that writes them to the directories that hold them.

mod advertiser;
mod aggregates;
mod catalogues;
mod directory;
mod election;
mod governance;
mod memory;
mod roster;

use std::time::Duration;

use gridmoot_discovery::advert::{Advert, Advertiser};
use gridmoot_protocol::{
    ids::{ShareName, SiteId},
    membership::Founding,
    resources::CPUS,
    share::{Health, Isolation, Share},
    signed::SiteKey,
    time::{Moment, Timestamp},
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

const ADMIN: u8 = 1;
const SOUTH: u8 = 2;

fn key(seed: u8) -> SiteKey {
    SiteKey::from_seed([seed; 32])
}

fn south() -> SiteId {
    key(SOUTH).id()
}

fn founding() -> Founding {
    Founding { founder: "north".parse().unwrap(), admins: [key(ADMIN).id()].into(), founded: Timestamp(0) }
}

fn began(began: u64) -> gridmoot_protocol::continuity::Stamp {
    gridmoot_protocol::continuity::Stamp { began, ..Default::default() }
}

fn advert(start: u64, count: u64, share: Share) -> Advert {
    let mut advert = Advertiser::default().next(vec![share], began(start), 0, at(0)).unwrap().clone();
    advert.sequence.count = count;
    advert
}
