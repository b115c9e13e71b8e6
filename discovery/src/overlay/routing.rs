//! A super-peer's part in searches: it leads those of its wards, and answers or forwards its fellows' queries.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use gridmoot_protocol::{
    filter::{Filter, Profile},
    ids::SiteId,
    origin::Wish,
    placement::FAN_OUT_MAX,
    resources::{CPUS, Quantities},
    share::{self, Health, Share},
    time::Moment,
};

use super::Overlay;
use crate::{
    aggregate::Promise,
    directory::Hearsay,
    election::{self, Answering},
    note::{End, Errand, Finding, HOPS_MAX, Note, Page, Question},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// How long a query is remembered, to know it again and to send its answer back.
const ERRANDS_KEPT: Duration = Duration::from_secs(10);
const ERRANDS_MAX: usize = 1 << 16;
const LED_FOR_ONE_SITE_MAX: usize = 32;
/// A search for hosts asks so many fellows at first, and twice as many in each later round.
const ASKED_FIRST: usize = 2;
/// Once it has a host that fits, it looks for one with room only until a round has been this large.
const ASKED_FOR_ROOM_MAX: usize = 8;

pub(super) struct Routing {
    last: u64,
    led: BTreeMap<u64, Led>,
    /// The neighbour that each query came from, and when.
    errands: BTreeMap<Errand, (SiteId, Moment)>,
}

struct Led {
    asker: SiteId,
    /// The asker's number for it.
    number: u64,
    question: Arc<Question>,
    /// The best is last.
    unasked: Vec<(Promise, SiteId)>,
    /// Each with the neighbour through which it was asked.
    awaited: BTreeMap<SiteId, SiteId>,
    round: usize,
    deadline: Moment,
    found: BTreeMap<SiteId, Finding>,
    end: End,
}

impl Routing {
    pub fn new(boot: u64) -> Self {
        Self { last: boot, led: BTreeMap::new(), errands: BTreeMap::new() }
    }
}

impl Overlay {
    pub(super) fn lead_search(&mut self, asker: SiteId, number: u64, question: Arc<Question>, now: Moment) {
        let has_room =
            self.routing.led.values().filter(|led| led.asker == asker).count() < LED_FOR_ONE_SITE_MAX;
        // Its tie may have come in this very step.
        self.review_service(now);
        let Some(service) = self.service.as_ref().filter(|_| has_room && is_sound(&question)) else {
            return self.send(asker, Note::Reply { search: number, page: Page::failed() });
        };
        self.routing.last = self.routing.last.wrapping_add(1);
        let search = self.routing.last;
        let (filters, each) = self.necessities(&question);
        let promising = service
            .fellows
            .iter()
            .filter_map(|(site, fellow)| Some((fellow.aggregate.promise(&filters, &each)?, *site)));
        let mut unasked = Vec::from_iter(promising);
        unasked.sort_by_key(|(promise, site)| (*promise, election::lot(*site, search)));
        let end = if service.is_settled(now) && self.is_in_touch(now) { End::Whole } else { End::Partial };
        let findings = self.own_findings(&question, search, now);
        let (awaited, found) = Default::default();
        self.routing.led.insert(
            search,
            Led { asker, number, question, unasked, awaited, round: 0, deadline: now, found, end },
        );
        self.gather(search, findings);
        self.advance(search, now);
    }

    /// Where most candidates are silent, it is more likely this site that is cut off.
    fn is_in_touch(&self, now: Moment) -> bool {
        let contenders = (0..self.roster.cells()).flat_map(|cell| self.contenders(cell, now));
        let answers = Vec::from_iter(contenders.map(|site| self.answering(*site, now)));
        let silent = answers.iter().filter(|answer| **answer == Answering::No).count();
        !answers.contains(&Answering::Perhaps) && 2 * silent <= answers.len()
    }

    /// What an aggregate must allow, and what one lane takes.
    fn necessities(&self, question: &Question) -> (Vec<Filter>, Quantities) {
        match question {
            Question::Sites(filter) => (vec![filter.clone()], Quantities::default()),
            Question::Hosts(wish) => {
                let named =
                    wish.permitted.only.iter().filter_map(|site| Some(&self.roster.get(*site)?.member.name));
                let named = (!wish.permitted.only.is_empty()).then(|| Filter::sites(named));
                (
                    wish.needs.necessities().into_iter().chain(named).collect(),
                    wish.needs.resources.quantities.clone(),
                )
            }
        }
    }

    fn own_findings(&self, question: &Question, draw: u64, now: Moment) -> Vec<Finding> {
        let finding = |(site, is_up): (SiteId, bool)| {
            let (name, shares) =
                (&self.roster.member(site)?.member.name, &self.directory.get(site)?.advert.shares);
            let promise = match question {
                Question::Hosts(wish) => promise_for(wish, site, shares)?,
                Question::Sites(filter) => Profile::all_of(name, shares)
                    .iter()
                    .any(|it| filter.matches(it))
                    .then(Promise::default)?,
            };
            let hearsay = self.directory.hearsay(site, now)?;
            let hearsay = if is_up { hearsay } else { Hearsay { life_left: Duration::ZERO, ..hearsay } };
            Some(Finding { hearsay, promise, holder: self.me })
        };
        best(
            question,
            self.service.iter().flat_map(|service| service.wards()).filter_map(finding).collect(),
            draw,
        )
    }

    /// Two super-peers hold each site. A listing is passed on as it comes, each site once.
    fn gather(&mut self, search: u64, mut findings: Vec<Finding>) {
        let led = self.routing.led.get_mut(&search).expect("the caller found it");
        findings.retain(|finding| {
            let site = finding.hearsay.site;
            let is_better = led.found.get(&site).is_none_or(|known| finding.is_up() && !known.is_up());
            let is_new = is_better && self.roster.member(site).is_some();
            led.found.extend(is_new.then(|| (site, finding.clone())));
            is_new
        });
        let (asker, search) = (led.asker, led.number);
        if let Question::Sites(_) = *led.question {
            Page::all_of(findings, None)
                .into_iter()
                .for_each(|page| self.send(asker, Note::Reply { search, page }));
        }
    }

    /// Begins the next round, or ends the search, once the last round is over.
    fn advance(&mut self, search: u64, now: Moment) {
        while let Some(led) = self.routing.led.get_mut(&search).filter(|led| led.awaited.is_empty()) {
            let round = led.next_round();
            if round.is_empty() {
                let Led { asker, number, question, found, end, .. } =
                    self.routing.led.remove(&search).expect("just found");
                let unsent = found.into_values().filter(|_| matches!(*question, Question::Hosts(_)));
                let pages = Page::all_of(best(&question, unsent.collect(), search), Some(end));
                return pages
                    .into_iter()
                    .for_each(|page| self.send(asker, Note::Reply { search: number, page }));
            }
            let question = led.question.clone();
            led.deadline = now + ANSWER_WITHIN;
            for to in round {
                let way = self.forward(Errand { from: self.me, search, to }, HOPS_MAX, question.clone());
                let led = self.routing.led.get_mut(&search).expect("it has not ended");
                match way {
                    Some(neighbour) => drop(led.awaited.insert(to, neighbour)),
                    None => led.end = End::Partial,
                }
            }
        }
    }

    /// Returns the neighbour that it went to, if there is a way.
    fn forward(&mut self, errand: Errand, hops_left: u8, question: Arc<Question>) -> Option<SiteId> {
        let via = self.service.as_ref()?.fellows.get(&errand.to).map(|fellow| fellow.via);
        let neighbour = [errand.to].into_iter().chain(via).find(|site| self.links.is_up(*site))?;
        self.send(
            neighbour,
            Note::Query { errand, hops_left: hops_left.min(HOPS_MAX).checked_sub(1)?, question },
        );
        Some(neighbour)
    }

    pub(super) fn take_query(
        &mut self,
        from: SiteId,
        errand: Errand,
        hops_left: u8,
        question: Arc<Question>,
        now: Moment,
    ) {
        if errand.from == self.me || self.routing.errands.contains_key(&errand) {
            return;
        }
        let is_taken =
            self.service.is_some() && self.routing.errands.len() < ERRANDS_MAX && is_sound(&question);
        self.routing.errands.extend(is_taken.then_some((errand, (from, now))));
        let pages = match is_taken {
            true if errand.to == self.me => {
                Page::all_of(self.own_findings(&question, errand.search, now), Some(End::Whole))
            }
            true if self.forward(errand, hops_left, question).is_some() => return,
            _ => vec![Page::failed()],
        };
        pages.into_iter().for_each(|page| self.send(from, Note::Answer { errand, page }));
    }

    pub(super) fn take_answer(&mut self, from: SiteId, errand: Errand, page: Page, now: Moment) {
        if errand.from != self.me {
            if let Some(&(back, _)) = self.routing.errands.get(&errand).filter(|(back, _)| *back != from) {
                self.send(back, Note::Answer { errand, page });
            }
            return;
        }
        let awaits = |led: &&mut Led| led.awaited.get(&errand.to) == Some(&from);
        let Some(led) = self.routing.led.get_mut(&errand.search).filter(awaits) else { return };
        led.deadline = now + ANSWER_WITHIN;
        if page.end.is_some() {
            led.awaited.remove(&errand.to);
        }
        if page.end == Some(End::Failed) {
            led.end = End::Partial;
            let is_astray = |site, via| site == errand.to && via != site;
            self.service
                .iter_mut()
                .for_each(|service| service.drop_fellows(|site, it| is_astray(site, it.via), now));
        }
        self.gather(errand.search, page.findings);
        self.advance(errand.search, now);
    }

    pub(super) fn lose_route(&mut self, neighbour: SiteId, now: Moment) {
        self.routing.led.retain(|_, led| led.asker != neighbour);
        self.give_up(|_, via| via == neighbour, now);
    }

    pub(super) fn age_routing(&mut self, now: Moment) {
        self.routing.errands.retain(|_, (_, since)| now.since(*since) < ERRANDS_KEPT);
        self.give_up(|deadline, _| deadline <= now, now);
    }

    fn give_up(&mut self, is_lost: impl Fn(Moment, SiteId) -> bool, now: Moment) {
        let mut stirred = BTreeSet::new();
        for (search, led) in &mut self.routing.led {
            if led.awaited.extract_if(.., |_, via| is_lost(led.deadline, *via)).count() > 0 {
                led.end = End::Partial;
                stirred.insert(*search);
            }
        }
        stirred.into_iter().for_each(|search| self.advance(search, now));
    }
}

impl Led {
    /// A search for hosts stops once it has one with room, so its cost does not grow with the federation.
    fn next_round(&mut self) -> Vec<SiteId> {
        // One that is down, or takes no jobs just now, is no reason to stop.
        let usable = self.found.values().filter(|it| it.is_up() && it.promise != Promise::default());
        let best = usable.map(|finding| finding.promise).max();
        let may_be_room = self.unasked.last().is_some_and(|(promise, _)| promise.room > 0);
        self.round = match (&*self.question, best) {
            (Question::Sites(_), _) => self.unasked.len(),
            _ if self.round == 0 => ASKED_FIRST,
            (_, Some(best)) if best.room > 0 || !may_be_room || self.round >= ASKED_FOR_ROOM_MAX => 0,
            _ => self.round * 2,
        };
        self.unasked.drain(self.unasked.len().saturating_sub(self.round)..).map(|(_, site)| site).collect()
    }
}

fn is_sound(question: &Question) -> bool {
    match question {
        Question::Hosts(wish) => wish.needs.validate().is_ok(),
        Question::Sites(_) => true,
    }
}

fn promise_for(wish: &Wish, site: SiteId, shares: &[Share]) -> Option<Promise> {
    shares.iter().find(|share| wish.permitted.allows(site) && share.may_fit(&wish.needs, true).is_ok())?;
    let open = share::fitting(shares, &wish.needs, true)
        .into_iter()
        .filter(|(share, _)| share.health == Health::Open);
    let promises = open.map(|(share, grant)| Promise::new(share.free.holds(&grant), share.total().get(CPUS)));
    Some(promises.max().unwrap_or_default())
}

/// Equals are drawn by lot, so that origins do not all pile onto the same hosts.
fn best(question: &Question, mut findings: Vec<Finding>, draw: u64) -> Vec<Finding> {
    if let Question::Hosts(wish) = question {
        findings.sort_by_key(|it| Reverse((it.is_up(), it.promise, election::lot(it.hearsay.site, draw))));
        findings.truncate(usize::from(wish.hosts).min(FAN_OUT_MAX));
    }
    findings
}
