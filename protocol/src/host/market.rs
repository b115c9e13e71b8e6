//! Standing requests, and who is offered capacity as it frees.

use std::{collections::BTreeMap, time::Duration};

use super::{room::Rooms, send};
use crate::{
    ids::{ShapeId, ShareName, SiteId, User},
    message::{Offer, REFRESH_AFTER, RESEND_AFTER, Request, Start, ToOrigin},
    resources::Quantities,
    share::{self, Share},
    spec::Needs,
    step::Step,
    time::Moment,
};

/// Further shapes from one origin are heard when it next repeats them.
const WANTS_PER_ORIGIN_MAX: usize = 4096;
const HOLD_FOR: Duration = RESEND_AFTER;
/// A request passed over for this long stops smaller ones from taking what it waits for.
const PATIENCE: Duration = Duration::from_secs(30);
/// The most places in a busy batch system's queue in one offer.
const QUEUED_LANES_MAX: u64 = 64;

#[derive(Default)]
pub(super) struct Market {
    wants: BTreeMap<SiteId, BTreeMap<ShapeId, Want>>,
    offers_made: u64,
    /// Whether anything has happened that could lead to an offer.
    stirred: bool,
}

struct Want {
    request: Request,
    expires: Moment,
    /// When it was first heard or last served.
    waiting_since: Moment,
    hold: Option<Hold>,
}

pub(super) struct Hold {
    offer: u64,
    pub share: ShareName,
    pub grant: Quantities,
    pub lanes: u32,
    expires: Moment,
}

impl Market {
    pub fn stir(&mut self) {
        self.stirred = true;
    }

    pub fn is_stirred(&self) -> bool {
        self.stirred && !self.wants.is_empty()
    }

    pub fn take_request(&mut self, origin: SiteId, request: Request, now: Moment) {
        self.stir();
        let wants = self.wants.entry(origin).or_default();
        let expires = now + 3 * REFRESH_AFTER;
        if request.lanes == 0 {
            wants.remove(&request.shape);
        } else if let Some(want) = wants.get_mut(&request.shape) {
            want.hold.take_if(|hold| Some(hold.offer) == request.answered);
            (want.request, want.expires) = (request, expires);
        } else if wants.len() < WANTS_PER_ORIGIN_MAX {
            wants.insert(request.shape, Want { request, expires, waiting_since: now, hold: None });
        }
    }

    /// Turns one held lane over to the award that it was held for.
    pub fn use_lane(&mut self, origin: SiteId, shape: ShapeId) {
        let want = self.wants.get_mut(&origin).and_then(|wants| wants.get_mut(&shape));
        if let Some(hold) = want.and_then(|want| want.hold.as_mut()) {
            hold.lanes = hold.lanes.saturating_sub(1);
        }
    }

    /// Each hold, and whether it is for a guest.
    pub fn holds(&self, me: SiteId) -> impl Iterator<Item = (&Hold, bool)> {
        self.wants.iter().flat_map(move |(origin, wants)| {
            wants.values().filter_map(move |want| Some((want.hold.as_ref()?, *origin != me)))
        })
    }

    pub fn keep(&mut self, wanted: impl Fn(SiteId, &Needs) -> bool) {
        for (origin, wants) in &mut self.wants {
            wants.retain(|_, want| wanted(*origin, &want.request.needs));
        }
    }

    pub fn drop_holds(&mut self, origin: SiteId) {
        self.stir();
        self.wants
            .get_mut(&origin)
            .into_iter()
            .flat_map(BTreeMap::values_mut)
            .for_each(|want| want.hold = None);
    }

    /// An origin that lets an offer lapse must ask again, so a dead one holds nothing twice.
    pub fn expire(&mut self, now: Moment) {
        self.stir();
        self.wants.retain(|_, wants| {
            wants.retain(|_, want| {
                now < want.expires && want.hold.as_ref().is_none_or(|hold| now < hold.expires)
            });
            !wants.is_empty()
        });
    }

    /// Serves the site's own users first, and then whoever has waited longest.
    pub fn make_offers(
        &mut self,
        me: SiteId,
        mut rooms: Rooms,
        takes: impl Fn(SiteId, &User, &Share) -> bool,
        now: Moment,
        step: &mut Step,
    ) {
        self.stirred = false;
        let wants = self
            .wants
            .iter_mut()
            .flat_map(|(origin, wants)| wants.values_mut().map(move |want| (*origin, want)));
        let mut line: Vec<(SiteId, &mut Want)> = wants.collect();
        line.sort_by_key(|(origin, want)| (*origin != me, want.waiting_since));
        for (origin, want) in line {
            if want.hold.is_some() {
                continue;
            }
            let guest = origin != me;
            let needs = &want.request.needs;
            let fitting = share::fitting(rooms.shares(), needs, guest).into_iter();
            let fitting = fitting.filter(|(share, _)| takes(origin, &needs.owner, share));
            let Some((share, grant)) = fitting.max_by_key(|(share, grant)| {
                (rooms.lanes_idle(share, grant, guest), rooms.lanes_within_limits(share, grant, guest))
            }) else {
                continue;
            };
            let (lanes, start) = match rooms.lanes_idle(share, &grant, guest) {
                0 if want.request.will_queue => {
                    (rooms.lanes_within_limits(share, &grant, guest).min(QUEUED_LANES_MAX), Start::Queued)
                }
                idle => (idle, Start::Now),
            };
            let lanes = lanes.min(want.request.lanes.into());
            if lanes == 0 {
                if now.since(want.waiting_since) >= PATIENCE {
                    rooms.take(&share.name, &grant, 1, guest);
                }
                continue;
            }
            rooms.take(&share.name, &grant, lanes, guest);
            self.offers_made += 1;
            let offer = Offer {
                number: self.offers_made,
                shape: want.request.shape,
                share: share.name.clone(),
                lanes: lanes as u32,
                start,
                pack_for: rooms.managers[&share.name.manager].pack_for(share, needs.time_seconds),
            };
            want.waiting_since = now;
            want.hold = Some(Hold {
                offer: offer.number,
                share: offer.share.clone(),
                grant,
                lanes: offer.lanes,
                expires: now + HOLD_FOR,
            });
            send(step, origin, ToOrigin::Offer(offer));
        }
    }
}
