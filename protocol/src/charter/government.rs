//! Who is an admin, and which acts of former admins stand. It follows from the set of decrees alone.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Decree, Office, decree::Act, keys::Keys};
use crate::ids::{Digest, SiteId};

/// The count of appointments between the founding and an admin, and then its id. The least is senior.
type Seniority = (usize, SiteId);

#[derive(Clone, Debug, Default)]
pub(super) struct Government {
    /// Past ones too, each with its count of appointments from the founding.
    offices: BTreeMap<Office, usize>,
    /// The decrees in force that have ended an office, or retired a key of its holder.
    pub endings: Vec<Arc<Act>>,
}

/// What a government is worked out from.
pub(super) struct Evidence<'a> {
    pub founders: &'a BTreeSet<SiteId>,
    pub keys: &'a Keys,
    pub appointments: Vec<(&'a Act, Office)>,
}

impl Evidence<'_> {
    /// Puts `endings` into force one by one, since each may void others. The better witnessed go first,
    /// then those that no other would void, and then those of senior admins.
    pub fn weigh(&self, mut endings: Vec<Arc<Act>>, witnesses: impl Fn(&Act) -> usize) -> Government {
        let mut government = self.government(Vec::new());
        loop {
            let standing = |government: &Government, act: &Act| government.right_to(self.keys, act);
            // A site needs nobody's leave to retire its key.
            let is_possible = |act: &Act| {
                matches!(act.decree, Decree::Retire { .. }) || standing(&government, act).is_some()
            };
            let possible = endings.iter().filter(|act| is_possible(act));
            let most = possible.clone().map(|act| witnesses(act)).max();
            let after = |act: &Arc<Act>| {
                self.government([&government.endings[..], std::slice::from_ref(act)].concat())
            };
            let outcomes = Vec::from_iter(
                possible.filter(|act| Some(witnesses(act)) == most).map(|act| (act, after(act))),
            );
            let next = outcomes.iter().min_by_key(|(act, _)| {
                let is_contested = outcomes
                    .iter()
                    .any(|(other, then)| other.digest != act.digest && standing(then, act).is_none());
                (is_contested, Reverse(standing(&government, act).map(Reverse)), act.digest)
            });
            let Some((next, then)) = next.map(|(act, then)| (act.digest, then.clone())) else {
                return government;
            };
            endings.retain(|act| act.digest != next);
            government = then;
        }
    }

    fn government(&self, endings: Vec<Arc<Act>>) -> Government {
        let offices = self.founders.iter().map(|&site| (Office { site, key: site }, 0)).collect();
        let mut government = Government { offices, endings };
        for depth in 1.. {
            let is_due = |(act, office): &&(&Act, Office)| {
                !government.offices.contains_key(office) && government.right_to(self.keys, act).is_some()
            };
            let due =
                Vec::from_iter(self.appointments.iter().filter(is_due).map(|(_, office)| (*office, depth)));
            if due.is_empty() {
                break;
            }
            government.offices.extend(due);
        }
        government
    }
}

impl Government {
    /// No admin removes itself, so whoever removes one is left.
    pub fn right_to(&self, keys: &Keys, act: &Act) -> Option<Seniority> {
        let is_removal = matches!(act.decree, Decree::Dismiss { .. } | Decree::Expel { .. });
        self.covering(keys, act.signer, Some(act.digest))
            .filter(|office| !is_removal || office.site != act.subject)
            .map(|office| (self.offices[&office], office.site))
            .min()
    }

    /// The offices under which a key may have signed this act, or with `None`, may sign a new one.
    pub fn covering(&self, keys: &Keys, key: SiteId, act: Option<Digest>) -> impl Iterator<Item = Office> {
        self.offices_of(keys, key).filter(move |office| {
            let mut removals = self.endings.iter().filter(|ending| ending.ends(*office)).peekable();
            // Another admin's list counts alone: a site's own could be made afterwards.
            if removals.peek().is_some() {
                return removals.any(|removal| removal.upholds(act));
            }
            let retires = |ending: &&Arc<Act>| {
                matches!(ending.decree, Decree::Retire { .. })
                    && (ending.subject, ending.signer) == (office.site, key)
            };
            self.endings.iter().filter(retires).all(|retirement| retirement.upholds(act))
        })
    }

    /// Ended or not.
    pub fn offices_of(&self, keys: &Keys, key: SiteId) -> impl Iterator<Item = Office> {
        self.offices().filter(move |office| {
            keys.all(office.site).skip_while(|earlier| *earlier != office.key).any(|held| held == key)
        })
    }

    /// Ended or not.
    pub fn offices(&self) -> impl Iterator<Item = Office> {
        self.offices.keys().copied()
    }
}
