//! What has passed between one shape and one host.

use std::time::Duration;

use crate::{
    message::{HOLD_FOR, KEEP_FOR, Offer, REFRESH_AFTER},
    placement::{Obstacle, Prospect},
    time::Moment,
};

const BACK_OFF_FIRST: Duration = Duration::from_millis(500);
const BACK_OFF_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Dealings {
    told: Option<Told>,
    /// When it was asked, for as long as it has not answered.
    asked: Option<Moment>,
    answered: Option<u64>,
    pub prospect: Option<(Prospect, Moment)>,
    pub offer: Option<Tabled>,
    /// The places to ask for in its queue.
    pub queue_lanes: u32,
    unwilling_until: Moment,
    fault: Option<Fault>,
}

/// An offer that has been neither used nor declined.
pub(super) struct Tabled {
    pub offer: Offer,
    pub host_generation: u64,
    pub since: Moment,
    /// How many of its lanes wait for attempts that are being withdrawn from other hosts.
    pub kept: u32,
}

/// The part of a request that is said again at once when it changes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Terms {
    pub lanes: u32,
    pub queue_lanes: u32,
    pub hosts_asked: u8,
    pub is_queued: bool,
    pub keeps: Option<u64>,
}

struct Told {
    terms: Terms,
    /// When the host is next asked for its prospect. `None` is at once.
    good_until: Option<Moment>,
}

struct Fault {
    reason: String,
    pause: Duration,
    until: Moment,
}

impl Dealings {
    pub fn is_asked(&self) -> bool {
        self.told.is_some()
    }

    /// Whether its answer is still to be waited for. One that has long been silent holds up nothing.
    pub fn is_awaited(&self, within: Duration, now: Moment) -> bool {
        match self.asked {
            Some(asked) => now.since(asked) < within,
            None => self.prospect.is_none(),
        }
    }

    /// Whether nothing about it depends on the time for now.
    pub fn is_settled(&self, now: Moment) -> bool {
        let is_current = |told: &Told| told.good_until.is_some_and(|until| now < until);
        self.offer.is_none() && self.fault.is_none() && self.told.as_ref().is_none_or(is_current)
    }

    /// Whether it has lately said that its idle CPUs are not to be had.
    pub fn is_unwilling(&self, now: Moment) -> bool {
        now < self.unwilling_until
    }

    pub fn hear(&mut self, prospect: Prospect, now: Moment) {
        (self.asked, self.prospect) = (None, Some((prospect, now)));
        let is_unwilling = matches!(prospect.obstacle, Some(Obstacle::Lent | Obstacle::Unavailable));
        self.unwilling_until = if is_unwilling { now + BACK_OFF_MAX } else { now };
    }

    /// The next request ends the hold behind this offer.
    pub fn answer(&mut self, offer: u64) {
        (self.answered, self.prospect, self.queue_lanes) = (Some(offer), None, 0);
        self.told = Some(Told { terms: Terms::default(), good_until: None });
    }

    /// Declines an offer whose hold has lapsed, or whose withdrawals have all failed.
    pub fn drop_stale_offer(&mut self, is_withdrawing: bool, now: Moment) -> bool {
        let is_stale = |tabled: &mut Tabled| match tabled.kept {
            0 => now.since(tabled.since) >= HOLD_FOR,
            _ => now.since(tabled.since) >= KEEP_FOR || !is_withdrawing,
        };
        self.offer.take_if(is_stale).map(|tabled| self.answer(tabled.offer.number)).is_some()
    }

    /// A new link: the host has dropped its holds, and may have missed the request.
    pub fn ask_again(&mut self) {
        self.offer = None;
        self.told.iter_mut().for_each(|told| told.good_until = None);
    }

    /// If a request is due: whether it wants a prospect, and the offer that it answers.
    pub fn tell(&mut self, terms: Terms, now: Moment) -> Option<(bool, Option<u64>)> {
        let good_until = self.told.as_ref().and_then(|told| told.good_until).filter(|until| now < *until);
        match &self.told {
            None if terms.lanes == 0 => return None,
            Some(told) if told.terms == terms && good_until.is_some() => return None,
            _ => {}
        }
        if terms.lanes == 0 {
            (self.told, self.asked, self.prospect, self.offer, self.queue_lanes) = Default::default();
            return Some((false, self.answered.take()));
        }
        if good_until.is_none() && self.offer.is_none() {
            self.asked.get_or_insert(now);
        }
        self.told = Some(Told { terms, good_until: good_until.or(Some(now + REFRESH_AFTER)) });
        Some((good_until.is_none(), self.answered.take()))
    }

    /// Leaves the host alone for a while, longer each time that it fails again.
    pub fn blame(&mut self, reason: String, now: Moment) {
        let pause = match &self.fault {
            Some(last) if now < last.until => return,
            Some(last) => (last.pause * 2).min(BACK_OFF_MAX),
            None => BACK_OFF_FIRST,
        };
        self.fault = Some(Fault { reason, pause, until: now + pause });
    }

    pub fn absolve(&mut self) {
        self.fault = None;
    }

    pub fn fault(&self) -> Option<&str> {
        Some(&self.fault.as_ref()?.reason)
    }

    pub fn is_backed_off(&self, now: Moment) -> bool {
        self.fault.as_ref().is_some_and(|fault| now < fault.until)
    }
}
