//! The links that a site has, and those that it is trying to make.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use gridmoot_protocol::{ids::SiteId, time::Moment};

use crate::{
    advert::Sequence,
    election::{self, Answering},
    note::Tie,
};

/// How long a link outlives its last use.
const IDLE_MAX: Duration = Duration::from_secs(60);
/// A site that takes longer than this to answer a dial is passed over, though the dial goes on.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const REDIAL_FIRST: Duration = Duration::from_millis(100);
const REDIAL_MAX: Duration = Duration::from_secs(10);
/// For a candidate that is down, and that another has stood in for.
const REDIAL_SPARE_MAX: Duration = Duration::from_secs(30);
const FAILURE_KEPT: Duration = Duration::from_secs(600);

/// What a link is needed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Link,
    /// To have the site's adverts too.
    Follow,
}

#[derive(Default)]
pub(super) struct Links {
    pub up: BTreeMap<SiteId, Link>,
    /// A greeting can arrive before this site's half of the link is up.
    theirs: BTreeMap<SiteId, Tie>,
    dialling: BTreeMap<SiteId, Dialling>,
    failures: BTreeMap<SiteId, (String, Moment)>,
    /// Until when each is needed.
    needed: BTreeMap<SiteId, Moment>,
    followed: BTreeMap<SiteId, Moment>,
}

/// What the other end has been sent.
#[derive(Default)]
pub(super) struct Link {
    pub tie: Option<Tie>,
    pub is_greeted: bool,
    pub advert: Option<Sequence>,
    pub summary: Option<Sequence>,
    pub is_closing: bool,
}

struct Dialling {
    /// When it counts as silent.
    overdue: Moment,
    pause: Duration,
    due: Moment,
}

impl Links {
    pub fn is_up(&self, site: SiteId) -> bool {
        self.up.contains_key(&site)
    }

    pub fn theirs(&self, site: SiteId) -> Tie {
        self.theirs.get(&site).copied().filter(|_| self.is_up(site)).unwrap_or_default()
    }

    pub fn has_heard(&self, site: SiteId) -> bool {
        self.theirs.contains_key(&site)
    }

    pub fn has_let_go(&self, site: SiteId) -> bool {
        self.theirs.get(&site).is_some_and(|tie| !tie.keeps)
    }

    pub fn hear(&mut self, site: SiteId, tie: Tie) {
        self.theirs.insert(site, tie);
    }

    pub fn come_up(&mut self, site: SiteId) {
        self.up.insert(site, Link::default());
        self.dialling.remove(&site);
        self.failures.remove(&site);
    }

    pub fn go_down(&mut self, site: SiteId, now: Moment) {
        self.theirs.remove(&site);
        if self.up.remove(&site).is_some_and(|link| link.tie.is_some_and(|tie| tie.keeps)) {
            self.dialling.insert(site, Dialling { overdue: now, pause: REDIAL_FIRST, due: now });
            self.failures.insert(site, ("the connection was lost".to_owned(), now));
        }
    }

    pub fn fail(&mut self, site: SiteId, reason: String, now: Moment) {
        if let Some(dialling) = self.dialling.get_mut(&site) {
            dialling.overdue = dialling.overdue.min(now);
            self.failures.insert(site, (reason, now));
        }
    }

    /// Its contact has changed.
    pub fn retry(&mut self, site: SiteId, now: Moment) {
        if let Some(dialling) = self.dialling.get_mut(&site) {
            (dialling.pause, dialling.due) = (REDIAL_FIRST, now);
        }
    }

    pub fn failure(&self, site: SiteId) -> Option<&str> {
        self.failures.get(&site).map(|(reason, _)| reason.as_str())
    }

    pub fn answering(&self, site: SiteId, now: Moment) -> Answering {
        match self.dialling.get(&site) {
            _ if self.is_up(site) => Answering::Yes,
            Some(dialling) if dialling.overdue <= now => Answering::No,
            _ => Answering::Perhaps,
        }
    }

    pub fn silent(&self, now: Moment) -> impl Iterator<Item = SiteId> {
        self.dialling.iter().filter(move |(_, dialling)| dialling.overdue <= now).map(|(site, _)| *site)
    }

    /// Returns whether that is new.
    pub fn need(&mut self, site: SiteId, purpose: Use, now: Moment) -> bool {
        let until = now + IDLE_MAX;
        self.needed.insert(site, until).is_none()
            | (purpose == Use::Follow && self.followed.insert(site, until).is_none())
    }

    pub fn needed(&self) -> impl Iterator<Item = SiteId> {
        self.needed.keys().copied()
    }

    pub fn is_followed(&self, site: SiteId) -> bool {
        self.followed.contains_key(&site)
    }

    pub fn age(&mut self, now: Moment) {
        self.needed.retain(|_, until| now < *until);
        self.followed.retain(|_, until| now < *until);
        self.failures.retain(|_, (_, when)| now.since(*when) < FAILURE_KEPT);
    }

    /// Those of the `wanted` that are to be dialled now. `is_spare` tells those that nothing waits for.
    pub fn due(
        &mut self,
        me: SiteId,
        wanted: &BTreeSet<SiteId>,
        is_spare: impl Fn(SiteId) -> bool,
        now: Moment,
    ) -> Vec<SiteId> {
        self.dialling.retain(|site, _| wanted.contains(site));
        let mut due = Vec::new();
        for &site in wanted.iter().filter(|site| !self.up.contains_key(site)) {
            let fresh = Dialling { overdue: now + ANSWER_WITHIN, pause: REDIAL_FIRST, due: now };
            let dialling = self.dialling.entry(site).or_insert(fresh);
            if dialling.due <= now {
                // The jitter keeps two sites from dialling each other in step.
                let jitter = election::lot(me, now.0.as_micros() as u64) % 100;
                dialling.due = now + dialling.pause * (50 + jitter as u32) / 100;
                dialling.pause =
                    (dialling.pause * 2).min(if is_spare(site) { REDIAL_SPARE_MAX } else { REDIAL_MAX });
                due.push(site);
            }
        }
        due
    }
}
