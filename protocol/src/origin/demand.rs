//! Waiting jobs, grouped by shape, and what each host has been told of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{JobRecord, Peer, send};
use crate::{
    codec,
    ids::{AttemptId, Digest, JobId, ShapeId, SiteId},
    message::{REFRESH_AFTER, Request, ToHost},
    resources::CPUS,
    share,
    spec::{Needs, Permitted, Spec},
    step::Step,
    time::Moment,
};

/// How many other sites hear of a shape at once, whatever the size of the federation.
const FAN_OUT: usize = 8;
/// A request says no more than this, so a large array does not renew it with every element.
pub(super) const LANES_MAX: u64 = 4096;
/// How long a shape looks for an idle site before it will join a busy one's queue.
const QUEUE_AFTER: Duration = Duration::from_secs(2);
const BACK_OFF_FIRST: Duration = Duration::from_millis(500);
const BACK_OFF_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Demand {
    shapes: BTreeMap<ShapeId, Shape>,
    /// The shapes whose requests may be out of date.
    to_review: BTreeSet<ShapeId>,
}

pub(super) struct Shape {
    pub needs: Needs,
    pub permitted: Permitted,
    /// Unfinished jobs of this shape.
    jobs: usize,
    /// Those with waiting elements, oldest first.
    line: BTreeMap<u64, (JobId, u64)>,
    elements: u64,
    /// Since when elements have waited with no idle site taking any.
    unserved_since: Moment,
    /// Attempts stuck in a host's queue, which another host may claim.
    queued: BTreeMap<AttemptId, SiteId>,
    hosts: BTreeMap<SiteId, Dealings>,
}

/// What passed between one shape and one host.
#[derive(Default)]
struct Dealings {
    told: Option<Told>,
    answered: Option<u64>,
    fault: Option<Fault>,
}

struct Told {
    lanes: u32,
    will_queue: bool,
    /// `None` when it must be said again at once.
    good_until: Option<Moment>,
}

struct Fault {
    reason: String,
    pause: Duration,
    until: Moment,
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
            unserved_since: Moment::default(),
            queued: BTreeMap::new(),
            hosts: BTreeMap::new(),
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
        self.shapes.get_mut(&id).expect("a shape outlives its jobs")
    }

    /// Says how many of a job's elements want a host now.
    pub fn set(&mut self, id: ShapeId, job: &JobRecord, elements: u64, now: Moment) {
        let shape = self.touch(id);
        if shape.elements == 0 {
            shape.unserved_since = now;
        }
        let before = match elements {
            0 => shape.line.remove(&job.number),
            _ => shape.line.insert(job.number, (job.id, elements)),
        };
        shape.elements = shape.elements + elements - before.map_or(0, |(_, elements)| elements);
    }

    pub fn forget_queued(&mut self) {
        self.shapes.values_mut().for_each(|shape| shape.queued.clear());
    }

    pub fn note_queued(&mut self, id: ShapeId, attempt: AttemptId, host: SiteId) {
        self.touch(id).queued.insert(attempt, host);
    }

    pub fn review_all(&mut self) {
        self.to_review.extend(self.shapes.keys());
    }

    pub fn ask_again(&mut self, host: SiteId) {
        let dealings = self.shapes.values_mut().filter_map(|shape| shape.hosts.get_mut(&host));
        dealings.filter_map(|dealings| dealings.told.as_mut()).for_each(|told| told.good_until = None);
        self.review_all();
    }

    pub fn ask_home(&mut self, home: &Peer, now: Moment, step: &mut Step) {
        for id in &self.to_review {
            let shape = self.shapes.get_mut(id).expect("reviewed before removal");
            let wanted = shape.room_at(home, false, now).is_some();
            shape.tell(*id, home.member.id, wanted, now, step);
        }
    }

    pub fn ask_others<'a>(
        &mut self,
        me: SiteId,
        others: impl Iterator<Item = &'a Peer> + Clone,
        now: Moment,
        step: &mut Step,
    ) {
        for id in std::mem::take(&mut self.to_review) {
            let shape = self.shapes.get_mut(&id).expect("reviewed before removal");
            let shortlist = shape.shortlist(others.clone(), now);
            let known = shape.hosts.keys().filter(|host| **host != me);
            for host in known.chain(&shortlist).copied().collect::<BTreeSet<_>>() {
                shape.tell(id, host, shortlist.contains(&host), now, step);
            }
            if shape.jobs == 0 {
                self.shapes.remove(&id);
            }
        }
    }
}

impl Shape {
    pub fn next_job(&self) -> Option<JobId> {
        self.line.values().next().map(|(job, _)| *job)
    }

    /// Takes an attempt that is stuck at some other host.
    pub fn claim_queued(&mut self, for_host: SiteId) -> Option<AttemptId> {
        let (&attempt, _) = self.queued.iter().find(|(_, host)| **host != for_host)?;
        self.queued.remove(&attempt);
        Some(attempt)
    }

    pub fn served(&mut self, now: Moment) {
        self.unserved_since = now;
    }

    /// The next request to this host ends the hold behind its offer.
    pub fn answer(&mut self, host: SiteId, offer: u64) {
        let dealings = self.hosts.entry(host).or_default();
        dealings.answered = Some(offer);
        dealings.told = Some(Told { lanes: 0, will_queue: false, good_until: None });
    }

    /// Leaves a host alone for a while, longer each time that it fails again.
    pub fn blame(&mut self, host: SiteId, reason: String, now: Moment) {
        let fault = &mut self.hosts.entry(host).or_default().fault;
        let pause = match fault {
            Some(last) if now < last.until => return,
            Some(last) => (last.pause * 2).min(BACK_OFF_MAX),
            None => BACK_OFF_FIRST,
        };
        *fault = Some(Fault { reason, pause, until: now + pause });
    }

    pub fn absolve(&mut self, host: SiteId) {
        if let Some(dealings) = self.hosts.get_mut(&host) {
            dealings.fault = None;
        }
    }

    pub fn fault_at(&self, host: SiteId) -> Option<&str> {
        Some(&self.hosts.get(&host)?.fault.as_ref()?.reason)
    }

    pub fn may_go_to(&self, host: SiteId, now: Moment) -> bool {
        let fault = self.hosts.get(&host).and_then(|dealings| dealings.fault.as_ref());
        self.permitted.allows(host) && fault.is_none_or(|fault| fault.until <= now)
    }

    /// The sites worth asking: those that advertise the most room, then the largest.
    fn shortlist<'a>(&self, peers: impl Iterator<Item = &'a Peer>, now: Moment) -> Vec<SiteId> {
        if self.elements == 0 && self.queued.is_empty() {
            return Vec::new();
        }
        let mut ranked: Vec<_> =
            peers.filter_map(|peer| Some((self.room_at(peer, true, now)?, peer.member.id))).collect();
        ranked.sort_unstable_by(|a, b| b.cmp(a));
        ranked.into_iter().take(FAN_OUT).map(|(_, site)| site).collect()
    }

    /// The lanes that a site says are free, and its CPUs, if it could run this shape at all.
    fn room_at(&self, peer: &Peer, guest: bool, now: Moment) -> Option<(u64, u64)> {
        if !peer.reachable || !self.may_go_to(peer.member.id, now) {
            return None;
        }
        let fitting = share::fitting(peer.shares.iter().flatten(), &self.needs, guest).into_iter();
        let rooms = fitting.map(|(share, grant)| (share.free.holds(&grant), share.total().get(CPUS)));
        rooms.max()
    }

    /// Sends a request if the host's last one is wrong or about to lapse.
    fn tell(&mut self, id: ShapeId, host: SiteId, wanted: bool, now: Moment, step: &mut Step) {
        let claimable = self.queued.values().filter(|at| **at != host).count() as u64;
        let lanes = if wanted { (self.elements + claimable).min(LANES_MAX) as u32 } else { 0 };
        let will_queue = lanes > 0 && self.elements > 0 && now.since(self.unserved_since) >= QUEUE_AFTER;
        let current = match self.hosts.get(&host).and_then(|dealings| dealings.told.as_ref()) {
            Some(told) => {
                (told.lanes, told.will_queue) == (lanes, will_queue)
                    && told.good_until.is_some_and(|until| now < until)
            }
            None => lanes == 0,
        };
        if current {
            return;
        }
        let dealings = self.hosts.entry(host).or_default();
        dealings.told =
            (lanes > 0).then_some(Told { lanes, will_queue, good_until: Some(now + REFRESH_AFTER) });
        let request = Request {
            shape: id,
            needs: self.needs.clone(),
            lanes,
            will_queue,
            answered: dealings.answered.take(),
        };
        send(step, host, ToHost::Request(request.into()));
    }
}
