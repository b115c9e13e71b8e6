//! A site's own searches, which it puts to one of its super-peers.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use gridmoot_protocol::{
    ids::{ShapeId, SiteId},
    origin::Wish,
    time::Moment,
};

use super::{Order, Overlay, Use};
use crate::note::{End, Finding, Note, Page, Question};

const UNDER_WAY_MAX: usize = 8;
/// Searches for waiting jobs begin at most this often, beyond a burst of a second's worth.
const SEEK_EVERY: Duration = Duration::from_millis(50);
const SEEK_BURST: Duration = Duration::from_secs(1);
/// A stream of short jobs makes its shape anew for each.
const SAME_SHAPE_AFTER: Duration = Duration::from_secs(1);
const REPLY_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Found {
    /// Their signatures have not been checked.
    pub findings: BTreeMap<SiteId, Finding>,
    pub end: End,
}

pub(super) struct Searches {
    last: u64,
    /// Those that somebody waits for come first.
    awaited: VecDeque<(u64, Search)>,
    sought: VecDeque<(u64, Search)>,
    /// When each shape may be sought again. `None` while a search for it is unfinished.
    shapes: BTreeMap<ShapeId, Option<Moment>>,
    seek_at: Moment,
    under_way: BTreeMap<u64, Search>,
}

struct Search {
    question: Arc<Question>,
    /// `None` if it was asked for with [`Overlay::search`].
    shape: Option<ShapeId>,
    /// The super-peers that have been asked. The last is leading it.
    leaders: Vec<SiteId>,
    deadline: Moment,
    findings: BTreeMap<SiteId, Finding>,
}

impl Searches {
    pub fn new(boot: u64) -> Self {
        let (awaited, sought, shapes, seek_at, under_way) = Default::default();
        Self { last: boot, awaited, sought, shapes, seek_at, under_way }
    }

    fn add(&mut self, question: Question, shape: Option<ShapeId>) -> u64 {
        self.last = self.last.wrapping_add(1);
        let (leaders, deadline, findings) = Default::default();
        let line = if shape.is_some() { &mut self.sought } else { &mut self.awaited };
        line.push_back((self.last, Search { question: question.into(), shape, leaders, deadline, findings }));
        self.last
    }

    fn next(&mut self, now: Moment) -> Option<(u64, Search)> {
        if self.under_way.len() >= UNDER_WAY_MAX {
            return None;
        }
        self.awaited.pop_front().or_else(|| {
            let search = (self.seek_at.since(now) < SEEK_BURST).then(|| self.sought.pop_front())??;
            self.seek_at = self.seek_at.max(now) + SEEK_EVERY;
            Some(search)
        })
    }
}

impl Overlay {
    /// Returns the number of the [`Order::Found`] to come. Hosts that are found enter the directory too.
    pub fn search(&mut self, question: Question, now: Moment) -> u64 {
        self.stirred = true;
        self.searches.add(self.narrowed(question, now), None)
    }

    pub(super) fn seek(&mut self, shape: ShapeId, wish: &Wish, now: Moment) {
        // A few named sites are simply dialled, which works even with no super-peer.
        if (1..=wish.hosts.into()).contains(&wish.permitted.only.len()) {
            return wish.permitted.only.iter().for_each(|site| self.need(*site, Use::Follow, now));
        }
        if self.searches.shapes.get(&shape).is_none_or(|again| again.is_some_and(|again| again <= now)) {
            self.searches.shapes.insert(shape, None);
            self.searches.add(self.narrowed(Question::Hosts(wish.clone().into()), now), Some(shape));
            self.stirred = true;
        }
    }

    /// Home is known already, and a site that cannot be dialled from here would only take another's place.
    fn narrowed(&self, mut question: Question, now: Moment) -> Question {
        if let Question::Hosts(wish) = &mut question {
            let known = self
                .links
                .silent(now)
                .filter(|site| self.links.is_followed(*site) && self.directory.get(*site).is_some());
            wish.permitted.except.extend(known.chain([self.me]));
        }
        question
    }

    pub(super) fn start_searches(&mut self, now: Moment) {
        while let Some((number, search)) = self.searches.next(now) {
            self.ask_next(number, search, now);
        }
    }

    fn ask_next(&mut self, number: u64, mut search: Search, now: Moment) {
        let mut leaders = self.service.as_ref().map(|_| &self.me).into_iter().chain(&self.super_peers);
        let is_left = |site: &&SiteId| {
            !search.leaders.contains(site) && (**site == self.me || self.links.is_up(**site))
        };
        let Some(&leader) = leaders.find(is_left) else {
            let end = if search.findings.is_empty() { End::Failed } else { End::Partial };
            return self.conclude(number, search, end, now);
        };
        self.send(leader, Note::Ask { search: number, question: search.question.clone() });
        search.leaders.push(leader);
        self.searches.under_way.insert(number, Search { deadline: now + REPLY_WITHIN, ..search });
    }

    pub(super) fn take_reply(&mut self, from: SiteId, number: u64, page: Page, now: Moment) {
        let is_leader = |search: &&mut Search| search.leaders.last() == Some(&from);
        let Some(search) = self.searches.under_way.get_mut(&number).filter(is_leader) else { return };
        search.deadline = now + REPLY_WITHIN;
        let of_members = page.findings.into_iter().filter(|it| self.roster.member(it.hearsay.site).is_some());
        search.findings.extend(of_members.map(|finding| (finding.hearsay.site, finding)));
        let Some(end) = page.end else { return };
        let search = self.searches.under_way.remove(&number).expect("just found");
        match end {
            End::Failed => self.ask_next(number, search, now),
            _ => self.conclude(number, search, end, now),
        }
    }

    fn conclude(&mut self, number: u64, search: Search, end: End, now: Moment) {
        let Search { question, shape, findings, .. } = search;
        let found = Found { findings, end };
        self.stirred |= !self.searches.awaited.is_empty() || !self.searches.sought.is_empty();
        if let Question::Hosts(_) = *question {
            self.keep(found.clone(), now);
        }
        match shape {
            Some(shape) => drop(self.searches.shapes.insert(shape, Some(now + SAME_SHAPE_AFTER))),
            None => self.orders.push(Order::Found(number, found)),
        }
    }

    /// Enters what a search has found in the directory, for as long as its adverts last.
    pub fn keep(&mut self, found: Found, now: Moment) {
        found
            .findings
            .into_values()
            .for_each(|finding| self.take_hearsay(finding.holder, finding.hearsay, now));
    }

    pub(super) fn lose_leader(&mut self, site: SiteId, now: Moment) {
        self.ask_others(|search| search.leaders.last() == Some(&site), now);
    }

    pub(super) fn age_searches(&mut self, now: Moment) {
        self.searches.shapes.retain(|_, again| again.is_none_or(|again| now < again));
        self.ask_others(|search| search.deadline <= now, now);
    }

    fn ask_others(&mut self, is_stuck: impl Fn(&Search) -> bool, now: Moment) {
        let stuck = Vec::from_iter(self.searches.under_way.extract_if(.., |_, search| is_stuck(search)));
        stuck.into_iter().for_each(|(number, search)| self.ask_next(number, search, now));
    }
}
