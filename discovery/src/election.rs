//! Who is a super-peer. There is no vote: every site works it out from the roster, and from who answers.
//!
//! Sites fall into cells by their ids. Each cell ranks all the candidates in an order of its own, and
//! its super-peers are the first two that answer.

use gridmoot_protocol::{ids::SiteId, peering::Willingness};

use crate::card::Contact;

pub const SUPER_PEERS_EACH: usize = 2;
/// The most candidates that a cell tries.
const CANDIDATES_MAX: usize = 256;

/// It grows as the square root, which keeps a super-peer's sites and its fellows about equal in number.
/// Being a power of two, it moves only half the sites when it changes.
pub fn cells(members: usize) -> usize {
    members.isqrt().div_ceil(3).next_power_of_two()
}

pub fn cell_of(site: SiteId, cells: usize) -> usize {
    usize::from(site.0[9]) % cells
}

/// Best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Candidacy {
    Pinned,
    Public,
    /// Sites on one private network can dial each other, and might elect only each other.
    Secluded,
}

impl Candidacy {
    pub fn of(contact: &Contact) -> Option<Self> {
        match contact.super_peer {
            Willingness::Never => None,
            Willingness::Pinned => Some(Self::Pinned),
            Willingness::Willing => Some(if contact.is_secluded { Self::Secluded } else { Self::Public }),
        }
    }
}

pub(crate) fn rank(cell: usize, sites: impl Iterator<Item = (SiteId, Candidacy)>) -> Vec<SiteId> {
    let mut ranked = Vec::from_iter(sites.map(|(site, candidacy)| (candidacy, lot(site, cell as u64), site)));
    if ranked.len() > CANDIDATES_MAX {
        ranked.select_nth_unstable(CANDIDATES_MAX);
        ranked.truncate(CANDIDATES_MAX);
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(.., site)| site).collect()
}

/// A site's lot in one draw, the same at every site: SplitMix64's mixing step.
pub(crate) fn lot(site: SiteId, draw: u64) -> u64 {
    let id = u64::from_le_bytes(*site.0.first_chunk().expect("32 bytes"));
    let mixed = id.wrapping_add(draw.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answering {
    Yes,
    /// It has not been dialled, or only just.
    Perhaps,
    No,
}

/// The head of a ranking that is worth dialling. Each silent candidate widens it, so that the loss of
/// many is got over in a few rounds. The silent ones stay in it, to be found again when they return.
pub fn contenders(ranked: &[SiteId], answering: impl Fn(SiteId) -> Answering) -> &[SiteId] {
    let (mut yes, mut perhaps, mut no) = (0, 0, 0);
    let is_enough = |site: &SiteId| {
        match answering(*site) {
            Answering::Yes => yes += 1,
            Answering::Perhaps => perhaps += 1,
            Answering::No => no += 1,
        }
        yes == SUPER_PEERS_EACH || yes + perhaps >= SUPER_PEERS_EACH + no
    };
    &ranked[..ranked.iter().position(is_enough).map_or(ranked.len(), |last| last + 1)]
}
