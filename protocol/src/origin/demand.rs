//! Waiting jobs, grouped by shape, and what each host has been told of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    dealings::{Dealings, Terms},
    job::Job,
    send,
};
use crate::{
    codec,
    ids::{AttemptId, Digest, JobId, ShapeId, SiteId},
    message::{Request, ToHost},
    placement::{JOBS_IN_VIEW, Situation, Standing},
    resources::CPUS,
    spec::{Needs, Permitted, Spec},
    step::Step,
    time::Moment,
};

/// A request says no more than this, so a large array does not renew it with every element.
pub(super) const LANES_MAX: u64 = 4096;

#[derive(Default)]
pub(super) struct Demand {
    shapes: BTreeMap<ShapeId, Shape>,
    /// The shapes whose requests may be out of date.
    pub to_review: BTreeSet<ShapeId>,
}

pub(super) struct Shape {
    pub needs: Needs,
    pub permitted: Permitted,
    /// Unfinished jobs of this shape.
    jobs: usize,
    /// Those with waiting elements, oldest first.
    line: BTreeMap<u64, InLine>,
    pub elements: u64,
    pub parked: BTreeMap<AttemptId, Parked>,
    pub hosts: BTreeMap<SiteId, Dealings>,
    pub hosts_asked: u8,
    /// Whether anything has happened since the last decision.
    pub has_news: bool,
    /// The question that its broker has yet to answer, and when that was put.
    pub consulted: Option<(u64, Moment)>,
    /// When the federation may next be searched for hosts.
    pub seek_at: Moment,
}

#[derive(Clone, Copy)]
pub(super) struct InLine {
    pub job: JobId,
    pub elements: u64,
    pub since: Moment,
    pub input_bytes: u64,
}

/// An attempt that waits in a host's queue.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Parked {
    pub host: SiteId,
    /// When its job began to wait.
    pub since: Moment,
    pub input_bytes: u64,
    pub state: Parking,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parking {
    /// It is on its way there, or its strategy leaves it there.
    Fixed,
    Claimable,
    /// It is being withdrawn.
    Leaving,
}

impl Demand {
    pub fn open(&mut self, spec: &Spec) -> ShapeId {
        let (needs, permitted) = (spec.needs(), spec.permitted.clone());
        // The id comes from the content, so that it means the same after a restart.
        let digest = Digest::of(&codec::fingerprint(&(&needs, &permitted)));
        let mut id = ShapeId(u64::from_le_bytes(*digest.0.first_chunk().expect("32 bytes")));
        while self.shapes.get(&id).is_some_and(|shape| shape.needs != needs || shape.permitted != permitted) {
            id.0 = id.0.wrapping_add(1);
        }
        let shape = self.shapes.entry(id).or_insert_with(|| Shape {
            needs,
            permitted,
            jobs: 0,
            line: BTreeMap::new(),
            elements: 0,
            parked: BTreeMap::new(),
            hosts: BTreeMap::new(),
            hosts_asked: 1,
            has_news: false,
            consulted: None,
            seek_at: Moment::default(),
        });
        shape.jobs += 1;
        id
    }

    /// The shape itself goes at a later review, once its requests have been ended.
    pub fn close(&mut self, id: ShapeId) {
        self.touch(id).jobs -= 1;
    }

    pub fn get(&self, id: ShapeId) -> Option<&Shape> {
        self.shapes.get(&id)
    }

    /// A shape that is about to change.
    pub fn touch(&mut self, id: ShapeId) -> &mut Shape {
        self.to_review.insert(id);
        self.shape(id)
    }

    /// For a change that calls for no review.
    pub fn shape(&mut self, id: ShapeId) -> &mut Shape {
        self.shapes.get_mut(&id).expect("a shape outlives its jobs")
    }

    /// Says how many of a job's elements want a host now.
    pub fn set(&mut self, job: &mut Job, elements: u64, now: Moment) {
        let (shape, number) = (self.touch(job.shape), job.record.number);
        let before = if elements == 0 {
            shape.line.remove(&number)
        } else {
            let (since, input_bytes) = (*job.waiting_since.get_or_insert(now), job.submitted.input_bytes);
            shape.line.insert(number, InLine { job: job.record.id, elements, since, input_bytes })
        };
        let before = before.map_or(0, |before| before.elements);
        shape.has_news |= elements != before;
        shape.elements = shape.elements + elements - before;
    }

    pub fn park(&mut self, id: ShapeId, attempt: AttemptId, parked: Option<Parked>) {
        if self.shapes[&id].parked.get(&attempt) != parked.as_ref() {
            let shape = self.touch(id);
            shape.has_news = true;
            match parked {
                Some(parked) => shape.parked.insert(attempt, parked),
                None => shape.parked.remove(&attempt),
            };
        }
    }

    pub fn review_all(&mut self) {
        self.review_where(|_| true);
    }

    /// Leaves out the shapes that every host has answered, until those answers are old.
    pub fn review_due(&mut self, seeks: bool, now: Moment) {
        self.review_where(|shape| {
            let is_settled =
                shape.is_asking() && shape.hosts.values().all(|dealings| dealings.is_settled(now));
            !is_settled || shape.has_news || shape.consulted.is_some() || (seeks && shape.seek_at <= now)
        });
    }

    /// A shape that wants nothing, and has told nobody otherwise, needs no review.
    fn review_where(&mut self, is_due: impl Fn(&Shape) -> bool) {
        let due = self
            .shapes
            .iter()
            .filter(|(_, shape)| (shape.wants_hosts() || shape.is_asking()) && is_due(shape));
        self.to_review.extend(due.map(|(id, _)| *id));
    }

    pub fn ask_again(&mut self, host: SiteId) {
        self.shapes.values_mut().filter_map(|shape| shape.hosts.get_mut(&host)).for_each(Dealings::ask_again);
        self.review_all();
    }

    pub fn drop_if_unused(&mut self, id: ShapeId) {
        if self.shapes[&id].jobs == 0 && !self.to_review.contains(&id) {
            self.shapes.remove(&id);
        }
    }
}

impl Shape {
    pub fn first_in_line(&self) -> Option<&InLine> {
        self.line.values().next()
    }

    pub fn with(&mut self, host: SiteId) -> &mut Dealings {
        self.hosts.entry(host).or_default()
    }

    pub fn parked_as(&self, state: Parking) -> impl Iterator<Item = (&AttemptId, &Parked)> {
        self.parked.iter().filter(move |(_, parked)| parked.state == state)
    }

    /// The elements that wait, and the attempts that could come from another host's queue.
    pub fn lanes_for(&self, host: SiteId) -> u64 {
        self.elements
            + self.parked_as(Parking::Claimable).filter(|(_, parked)| parked.host != host).count() as u64
    }

    pub fn is_withdrawing(&self) -> bool {
        self.parked_as(Parking::Leaving).next().is_some()
    }

    fn is_asking(&self) -> bool {
        self.hosts.values().any(Dealings::is_asked)
    }

    pub fn wants_hosts(&self) -> bool {
        self.elements > 0 || self.parked.values().any(|parked| parked.state != Parking::Fixed)
    }

    /// Since when its oldest job has waited, and that job's inputs.
    pub fn oldest(&self) -> Option<(Moment, u64)> {
        let parked = self.parked.values().filter(|parked| parked.state != Parking::Fixed);
        let first = self.first_in_line().map(|first| (first.since, first.input_bytes));
        parked.map(|parked| (parked.since, parked.input_bytes)).chain(first).min()
    }

    pub fn situation(&self, expected: Duration, expects_more: bool, now: Moment) -> Situation {
        let jobs = self.line.values().take(JOBS_IN_VIEW);
        Situation {
            cpus: self.needs.resources.quantities.get(CPUS),
            expected,
            elements: self.elements,
            jobs: jobs.map(|job| (now.since(job.since), job.elements)).collect(),
            claimable: self.parked_as(Parking::Claimable).count() as u64,
            expects_more,
        }
    }

    pub fn may_go_to(&self, host: SiteId, now: Moment) -> bool {
        self.permitted.allows(host)
            && !self.hosts.get(&host).is_some_and(|dealings| dealings.is_backed_off(now))
    }

    /// What a host should be told. `standing` is asked for only if a request is due.
    pub fn tell(
        &mut self,
        (id, host): (ShapeId, SiteId),
        wanted: bool,
        standing: impl FnOnce(&Needs) -> Standing,
        now: Moment,
        step: &mut Step,
    ) {
        let lanes = self.lanes_for(host);
        let (elements, hosts_asked, oldest) = (self.elements, self.hosts_asked, self.oldest());
        let Some(dealings) = (if wanted { Some(self.with(host)) } else { self.hosts.get_mut(&host) }) else {
            return;
        };
        let kept = dealings.offer.as_ref().filter(|tabled| tabled.kept > 0);
        let lanes = lanes + kept.map_or(0, |tabled| tabled.kept.into());
        let lanes = if wanted { lanes.min(LANES_MAX) as u32 } else { 0 };
        let terms = Terms {
            lanes,
            queue_lanes: u64::from(dealings.queue_lanes).min(elements) as u32,
            hosts_asked,
            is_queued: elements == 0,
            keeps: kept.map(|tabled| tabled.offer.number),
        };
        let Some((wants_prospect, answered)) = dealings.tell(terms, now) else { return };
        let Terms { queue_lanes, is_queued, keeps, .. } = terms;
        let waited = oldest.map_or(Duration::ZERO, |(since, _)| now.since(since));
        let standing = Standing { waited, hosts_asked, is_queued, ..standing(&self.needs) };
        let needs = self.needs.clone();
        let request =
            Request { shape: id, needs, lanes, queue_lanes, standing, wants_prospect, answered, keeps };
        send(step, host, ToHost::Request(request.into()));
    }
}
