//! Leaving the choice of a host to a broker, and taking it back when the broker is silent.
//!
//! A broker only picks among the answers that the origin has had, so it can send no job where the
//! job may not go, and the award is the origin's own.

use std::time::Duration;

use super::Origin;
use crate::{
    ids::{ShapeId, SiteId},
    message::{Body, REFRESH_AFTER},
    placement::{Bid, Consultation, Placement, Situation, Strategy, Verdict},
    step::Step,
    time::{Moment, Now},
};

/// Within the time that hosts hold their offers for.
const VERDICT_WITHIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Delegation {
    /// From the broker's last verdict.
    strategy: Option<Strategy>,
    consultations: u64,
    last_consulted: Moment,
    /// After a question that went unanswered.
    shunned_until: Moment,
}

impl Origin {
    pub(crate) fn update_placement(&mut self, placement: Placement, now: Now) {
        if placement.broker != self.placement.broker {
            (self.delegation.strategy, self.delegation.shunned_until) = Default::default();
        }
        self.placement = placement;
        self.demand.review_all();
        self.review(now);
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The other site that decides just now, if one does.
    pub fn broker(&self, now: Moment) -> Option<SiteId> {
        let name = self.placement.broker.as_ref().filter(|_| self.delegation.shunned_until <= now)?;
        let peer = self.described().find(|peer| peer.member.name == *name && peer.reachable)?;
        Some(peer.member.id).filter(|site| *site != self.me && self.bar_on(*site).is_none())
    }

    pub(super) fn strategy(&self, now: Moment) -> Strategy {
        self.broker(now).map_or(self.placement.strategy, |_| self.delegation.strategy.unwrap_or_default())
    }

    /// Under the broker's last strategy a shape may have no host to ask, and only a verdict tells of a new one.
    pub(super) fn is_strategy_old(&self, now: Moment) -> bool {
        now.since(self.delegation.last_consulted) >= REFRESH_AFTER && self.broker(now).is_some()
    }

    /// Whether a verdict on this shape may still come.
    pub(super) fn awaits_verdict(&mut self, id: ShapeId, now: Moment) -> bool {
        let shape = self.demand.shape(id);
        if shape.consulted.take_if(|(_, asked)| now.since(*asked) >= VERDICT_WITHIN).is_some() {
            (shape.has_news, self.delegation.shunned_until) = (true, now + REFRESH_AFTER);
        }
        shape.consulted.is_some()
    }

    pub(super) fn consult(
        &mut self,
        broker: SiteId,
        shape: ShapeId,
        (jobs, bids): (Situation, Vec<Bid>),
        now: Moment,
        step: &mut Step,
    ) {
        self.delegation.consultations += 1;
        self.delegation.last_consulted = now;
        let number = self.delegation.consultations;
        self.demand.shape(shape).consulted = Some((number, now));
        step.outbox.push((broker, Body::ToBroker(Consultation { shape, number, jobs, bids })));
    }

    pub(super) fn take_verdict(&mut self, from: SiteId, verdict: Verdict, now: Now, step: &mut Step) {
        let asked = self.demand.get(verdict.shape).and_then(|shape| shape.consulted);
        if self.broker(now.moment) == Some(from) && asked.is_some_and(|(number, _)| number == verdict.number)
        {
            if self.delegation.strategy.replace(verdict.strategy) != Some(verdict.strategy) {
                self.demand.review_all();
            }
            self.demand.touch(verdict.shape).consulted = None;
            self.make_moves(verdict.shape, &verdict.moves, now, step);
        }
    }
}
