//! Standing requests, and the holds behind the offers that answer them.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    ids::{ShapeId, ShareName, SiteId},
    membership::Member,
    message::{KEEP_FOR, REFRESH_AFTER, Request},
    resources::Quantities,
    spec::Needs,
    time::Moment,
};

/// Past this, a new shape takes the place of one that has been answered, which is heard again when its
/// origin repeats it.
const WANTS_PER_ORIGIN_MAX: usize = 4096;

#[derive(Default)]
pub(super) struct Market {
    pub wants: BTreeMap<SiteId, BTreeMap<ShapeId, Want>>,
    pub offers_made: u64,
    /// Whether anything has happened that could lead to an offer.
    stirred: bool,
}

pub(super) struct Want {
    pub request: Request,
    heard: Moment,
    /// When it was first heard or last served.
    pub last_served: Moment,
    /// The shares that could run it, with what it would hold in each. `None` until they are next needed.
    pub fits: Option<Vec<(ShareName, Quantities)>>,
    pub hold: Option<Hold>,
}

pub(super) struct Hold {
    pub offer: u64,
    pub share: ShareName,
    pub grant: Quantities,
    pub lanes: u32,
    pub expires: Moment,
}

impl Want {
    pub fn waited(&self, now: Moment) -> Duration {
        self.request.standing.waited.saturating_add(now.since(self.heard))
    }
}

fn make_room(wants: &mut BTreeMap<ShapeId, Want>) -> bool {
    wants.extract_if(.., |_, want| want.hold.is_none() && !want.request.wants_prospect).next().is_some()
}

impl Market {
    pub fn stir(&mut self) {
        self.stirred = true;
    }

    /// Says whether there is reason to go through the requests, which the caller then does.
    pub fn settle(&mut self) -> bool {
        std::mem::take(&mut self.stirred) && self.wants.values().any(|wants| !wants.is_empty())
    }

    pub fn forget_fits(&mut self) {
        self.wants.values_mut().flat_map(BTreeMap::values_mut).for_each(|want| want.fits = None);
    }

    pub fn take_request(&mut self, origin: SiteId, mut request: Request, now: Moment) {
        self.stir();
        let wants = self.wants.entry(origin).or_default();
        if request.lanes == 0 {
            wants.remove(&request.shape);
        } else if let Some(want) = wants.get_mut(&request.shape) {
            want.hold.take_if(|hold| Some(hold.offer) == request.answered);
            if let Some(hold) = want.hold.as_mut().filter(|hold| Some(hold.offer) == request.keeps) {
                hold.expires = now + KEEP_FOR;
            }
            want.fits.take_if(|_| want.request.needs != request.needs);
            request.wants_prospect |= want.request.wants_prospect;
            (want.request, want.heard) = (request, now);
        } else if wants.len() < WANTS_PER_ORIGIN_MAX || make_room(wants) {
            wants.insert(
                request.shape,
                Want { request, heard: now, last_served: now, fits: None, hold: None },
            );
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
    pub fn holds<'a>(&'a self, me: &'a Member) -> impl Iterator<Item = (&'a Hold, bool)> {
        self.wants.iter().flat_map(move |(origin, wants)| {
            wants.values().filter_map(move |want| {
                Some((want.hold.as_ref()?, want.request.needs.is_guest_at(me, *origin)))
            })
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
                now.since(want.heard) < 3 * REFRESH_AFTER
                    && want.hold.as_ref().is_none_or(|hold| now < hold.expires)
            });
            !wants.is_empty()
        });
    }
}
