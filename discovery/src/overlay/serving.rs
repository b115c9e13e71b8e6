//! Being a super-peer: holding the adverts of its wards, and exchanging aggregates with its fellows.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use gridmoot_protocol::{filter::Profile, ids::SiteId, time::Moment};

use super::Overlay;
use crate::{
    advert::{LIFETIME, RENEW_AFTER, Sequence},
    aggregate::{Aggregate, Changes},
    directory::Change,
    note::{HOPS_MAX, Note, SUPER_PEERS_MAX, Summary},
};

const LOAD_EVERY: Duration = Duration::from_secs(5);
/// Wards come in crowds, when a super-peer has gone.
const RESHAPE_EVERY: Duration = Duration::from_millis(400);
/// How long a ward that has vanished is still answered for, so that jobs wait for it.
const LAPSED_KEPT: Duration = Duration::from_hours(24);
/// After a change among the super-peers, some sites may be attached to none for about this long.
const SETTLES_WITHIN: Duration = Duration::from_secs(15);
/// Stands in a list of holdings for a summary that comes first-hand.
const FIRST_HAND: Sequence = Sequence { start: u64::MAX, count: u64::MAX };

pub(super) struct Service {
    /// The sites that are attached here, and since when those that have vanished have been gone.
    wards: BTreeMap<SiteId, Option<Moment>>,
    aggregate: Arc<Aggregate>,
    sequence: Option<Sequence>,
    /// What has happened to the wards since the aggregate was made, and when that was.
    change: Change,
    made: Moment,
    renewed: Moment,
    pub fellows: BTreeMap<SiteId, Fellow>,
    unsettled_until: Moment,
}

pub(super) struct Fellow {
    pub aggregate: Arc<Aggregate>,
    sequence: Sequence,
    /// The neighbour that the summary came from, and so the way to it.
    pub via: SiteId,
    hops: u8,
    expires: Moment,
}

impl Service {
    pub fn reshape(&mut self) {
        self.change = Change::Lasting;
    }

    pub fn is_settled(&self, now: Moment) -> bool {
        self.unsettled_until <= now
    }

    /// Each with whether it is up.
    pub fn wards(&self) -> impl Iterator<Item = (SiteId, bool)> {
        self.wards.iter().map(|(site, gone)| (*site, gone.is_none()))
    }

    fn note_load(&mut self) {
        if self.change == Change::Nothing {
            self.change = Change::Load;
        }
    }

    pub fn drop_fellows(&mut self, is_gone: impl Fn(SiteId, &Fellow) -> bool, now: Moment) {
        if self.fellows.extract_if(.., |site, fellow| is_gone(*site, fellow)).count() > 0 {
            self.unsettled_until = now + SETTLES_WITHIN;
        }
    }
}

impl Overlay {
    /// A site is a super-peer for as long as any site, itself included, is attached to it.
    pub(super) fn review_service(&mut self, now: Moment) {
        let is_attached = |site| {
            if site == self.me { self.super_peers.contains(&site) } else { self.links.theirs(site).attached }
        };
        let attached =
            Vec::from_iter(self.links.up.keys().chain([&self.me]).copied().filter(|it| is_attached(*it)));
        if attached.is_empty() {
            self.service = None;
            return;
        }
        let service = self.service.get_or_insert_with(|| Service {
            wards: BTreeMap::new(),
            aggregate: Arc::default(),
            sequence: None,
            change: Change::Lasting,
            made: Moment::default(),
            renewed: now,
            fellows: BTreeMap::new(),
            unsettled_until: now + SETTLES_WITHIN,
        });
        let has_left = |site| {
            (site == self.me || self.links.has_heard(site) && self.links.is_up(site)) && !is_attached(site)
        };
        let is_over = |site: &SiteId, gone: &mut Option<Moment>| {
            if *site != self.me && !self.links.is_up(*site) {
                gone.get_or_insert(now);
            }
            has_left(*site)
                || self.roster.member(*site).is_none()
                || gone.is_some_and(|since| now.since(since) > LAPSED_KEPT)
        };
        let left = service.wards.extract_if(.., is_over).count();
        let came =
            attached.into_iter().filter(|site| service.wards.insert(*site, None) != Some(None)).count();
        if left + came > 0 {
            service.reshape();
        }
        service.drop_fellows(|site, fellow| fellow.expires <= now || self.roster.member(site).is_none(), now);
    }

    pub(super) fn is_ward(&self, site: SiteId) -> bool {
        self.service.as_ref().is_some_and(|service| service.wards.contains_key(&site))
    }

    /// Whether a ward has vanished while its last advert still lives. One that is live later on is a new one.
    pub(super) fn has_lapsed(&self, site: SiteId, now: Moment) -> bool {
        self.service
            .as_ref()
            .and_then(|service| *service.wards.get(&site)?)
            .is_some_and(|gone| now.since(gone) < LIFETIME)
    }

    pub(super) fn note_ward(&mut self, site: SiteId, change: Change) {
        match self.service.as_mut().filter(|service| service.wards.contains_key(&site)) {
            Some(service) if change == Change::Lasting => service.reshape(),
            Some(service) => service.note_load(),
            None => {}
        }
    }

    pub(super) fn lose_ward(&mut self, site: SiteId) {
        self.note_ward(site, Change::Load);
    }

    pub(super) fn fellows(&self) -> impl Iterator<Item = SiteId> {
        self.service.iter().flat_map(|service| service.fellows.keys().copied())
    }

    pub(super) fn lose_fellow(&mut self, neighbour: SiteId, now: Moment) {
        self.service
            .iter_mut()
            .for_each(|service| service.drop_fellows(|_, fellow| fellow.via == neighbour, now));
        // A neighbour that does not serve keeps no summaries.
        self.links.up.get_mut(&neighbour).into_iter().for_each(|link| link.summary = None);
    }

    pub(super) fn share_summary(&mut self, now: Moment) {
        let update = self.renew_aggregate(now);
        let Some(summary) = self.own_summary() else {
            return self.links.up.values_mut().for_each(|link| link.summary = None);
        };
        for site in
            Vec::from_iter(self.links.up.keys().copied().filter(|site| self.links.theirs(*site).serves))
        {
            let link = self.links.up.get_mut(&site).expect("just found");
            match (link.summary.replace(summary.sequence), &update) {
                (Some(sent), _) if sent == summary.sequence => {}
                (Some(sent), Some((from, changes))) if sent == *from => self
                    .send(site, Note::Update { from: sent, to: summary.sequence, changes: changes.clone() }),
                _ => self.send(site, Note::Summary(summary.clone())),
            }
        }
    }

    /// If it has a new sequence number: the old one, and the changes since.
    fn renew_aggregate(&mut self, now: Moment) -> Option<(Sequence, Arc<Changes>)> {
        let (service, own) = (self.service.as_mut()?, self.directory.get(self.me)?);
        let mut changes = Changes::default();
        let wait = if service.change == Change::Lasting { RESHAPE_EVERY } else { LOAD_EVERY };
        if service.sequence.is_none()
            || (service.change != Change::Nothing && now.since(service.made) >= wait)
        {
            let listed = service
                .wards()
                .filter_map(|(site, is_up)| Some((self.roster.get(site)?, self.directory.get(site)?, is_up)));
            let profiles = Vec::from_iter(listed.flat_map(|(entry, listing, is_up)| {
                Profile::all_of(&entry.member.name, &listing.advert.shares)
                    .into_iter()
                    .map(move |it| (it, is_up))
            }));
            let next = match std::mem::replace(&mut service.change, Change::Nothing) {
                Change::Lasting => Aggregate::of(&profiles, self.peering.aggregates),
                _ => Aggregate::clone(&service.aggregate).with_load(&profiles, self.peering.aggregates),
            };
            changes = service.aggregate.changes_to(&next);
            (service.aggregate, service.made) = (next.into(), now);
        }
        if service.sequence.is_some()
            && changes == Changes::default()
            && now.since(service.renewed) < RENEW_AFTER
        {
            return None;
        }
        (service.renewed, self.summaries_made) = (now, self.summaries_made + 1);
        let sequence = Sequence { start: own.advert.sequence.start, count: self.summaries_made };
        Some((service.sequence.replace(sequence)?, changes.into()))
    }

    fn own_summary(&self) -> Option<Summary> {
        let Service { sequence, aggregate, .. } = self.service.as_ref()?;
        Some(Summary {
            of: self.me,
            sequence: (*sequence)?,
            hops: 0,
            life_left: LIFETIME,
            aggregate: aggregate.clone(),
        })
    }

    pub(super) fn take_summary(&mut self, from: SiteId, summary: Summary, now: Moment) {
        let Summary { of, sequence, hops, life_left, aggregate } = summary;
        let is_usable = of != self.me && hops < HOPS_MAX && self.roster.member(of).is_some();
        let is_usable = is_usable && self.links.theirs(from).serves && aggregate.is_within_limits();
        let Some(service) = self.service.as_mut().filter(|_| is_usable) else { return };
        match service.fellows.get(&of) {
            Some(known) if from != of && (known.via == of || known.sequence >= sequence) => return,
            Some(_) => {}
            None if service.fellows.len() >= SUPER_PEERS_MAX => return,
            None => (service.unsettled_until, self.stirred) = (now + SETTLES_WITHIN, true),
        }
        let expires = now + life_left.min(LIFETIME);
        service.fellows.insert(of, Fellow { aggregate, sequence, via: from, hops: hops + 1, expires });
    }

    pub(super) fn take_update(
        &mut self,
        from: SiteId,
        (base, to): (Sequence, Sequence),
        changes: Arc<Changes>,
        now: Moment,
    ) {
        let Some(service) = &mut self.service else { return };
        if let Some(fellow) =
            service.fellows.get_mut(&from).filter(|it| (it.via, it.sequence) == (from, base))
        {
            Arc::make_mut(&mut fellow.aggregate).apply(Arc::unwrap_or_clone(changes));
            (fellow.sequence, fellow.expires) = (to, now + LIFETIME);
            if !fellow.aggregate.is_within_limits() {
                self.lose_fellow(from, now);
            }
        } else {
            self.send_holdings(from);
        }
    }

    pub(super) fn repair_summaries(&mut self) {
        let serving = self.links.up.keys().copied().filter(|site| self.links.theirs(*site).serves);
        if let Some(neighbour) = self.in_turn(serving) {
            self.send_holdings(neighbour);
        }
    }

    fn send_holdings(&mut self, to: SiteId) {
        let Some(service) = &self.service else { return };
        let held = service.fellows.iter().filter(|(site, fellow)| **site != to || fellow.via == to);
        let holding = |(site, fellow): (&SiteId, &Fellow)| {
            (*site, if fellow.via == *site && *site != to { FIRST_HAND } else { fellow.sequence })
        };
        self.send(to, Note::Holdings(held.map(holding).collect()));
    }

    pub(super) fn fill_holdings(&mut self, to: SiteId, holdings: Vec<(SiteId, Sequence)>, now: Moment) {
        let holdings = BTreeMap::from_iter(holdings);
        let fellows = self.service.iter().flat_map(|service| &service.fellows);
        let passed_on =
            fellows.filter(|(site, fellow)| ![**site, fellow.via].contains(&to) && fellow.hops < HOPS_MAX);
        let summaries = passed_on.map(|(site, fellow)| Summary {
            of: *site,
            sequence: fellow.sequence,
            hops: fellow.hops,
            life_left: fellow.expires.since(now),
            aggregate: fellow.aggregate.clone(),
        });
        let lacking =
            summaries.chain(self.own_summary()).filter(|it| holdings.get(&it.of) < Some(&it.sequence));
        Vec::from_iter(lacking).into_iter().for_each(|summary| self.send(to, Note::Summary(summary)));
    }
}
