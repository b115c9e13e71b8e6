//! What a super-peer's sites offer, summed up. It may claim too much, and never too little.

use std::collections::{BTreeMap, BTreeSet};

use gridmoot_protocol::{
    catalogue::Catalogue,
    codec::{self, KIB},
    filter::{self, Condition, Filter, Profile, Test},
    ids::Digest,
    peering::Form,
    resources::{CPUS, GPUS, MEMORY, Quantities},
    share::Health,
};
use serde::{Deserialize, Serialize};

/// Categories that fall together merely blur each other.
const CATEGORIES_MAX: usize = 1024;
const SOFTWARE_BYTES_MAX: usize = 16 * KIB;
const BUCKETS_BYTES_MAX: usize = 512 * KIB;

type Category = u16;

/// Of shares whose batch system has not yet said what machines it has.
const UNKNOWN: Category = CATEGORIES_MAX as Category;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aggregate {
    buckets: BTreeMap<Category, Bucket>,
    /// The most that is free in one share of each category.
    room: BTreeMap<Category, Room>,
    /// Software and data sets. `None` if some site's list is a filter, since those cannot be merged.
    names: Option<Catalogue>,
}

/// Some sets of machines. With no profiles it is too varied to describe, and may have anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Bucket {
    profiles: u32,
    amounts: BTreeMap<String, Range>,
    /// Hashes of names with their values.
    words: BTreeSet<u32>,
}

/// One kind of resource, over the profiles that have any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Range {
    minimum: u64,
    maximum: u64,
    count: u32,
    /// Over their machines.
    total: u64,
}

/// The [`magnitude`]s of the free CPUs, GPUs and memory, so that few jobs change it.
type Room = [u8; 3];

/// What turns one aggregate into the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    buckets: BTreeMap<Category, Option<Bucket>>,
    room: BTreeMap<Category, Option<Room>>,
    names: Option<Option<Catalogue>>,
}

/// How good a place looks for a job. More is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Promise {
    /// The magnitude of the lanes that are free, up to a number that is plenty.
    pub room: u8,
    /// Where none is, the magnitude of its CPUs, since a larger site frees up sooner.
    pub size: u8,
}

impl Promise {
    pub fn new(free_lanes: u64, cpus: u64) -> Self {
        Self { room: magnitude(free_lanes).min(4), size: if free_lanes == 0 { magnitude(cpus) } else { 0 } }
    }
}

impl Aggregate {
    /// Of these profiles, each with whether its site is up.
    pub fn of(profiles: &[(Profile, bool)], form: Form) -> Self {
        let mut aggregate = Self::default();
        for (profile, _) in profiles {
            if profile.share.is_some_and(|it| it.environments.is_empty() && it.health != Health::Open) {
                aggregate.buckets.entry(UNKNOWN).or_default();
            } else {
                aggregate.buckets.entry(category(profile, form)).or_default().add(profile);
            }
        }
        if codec::fingerprint(&aggregate.buckets).len() > BUCKETS_BYTES_MAX {
            aggregate.buckets.values_mut().for_each(|bucket| *bucket = Bucket::default());
        }
        let provided = profiles.iter().filter_map(|(profile, _)| Some(&profile.share?.provides));
        let mut catalogues = Vec::from_iter(provided.flat_map(|it| [&*it.software, &*it.data]));
        catalogues.sort_by_key(|catalogue| std::ptr::from_ref(*catalogue));
        catalogues.dedup_by_key(|catalogue| std::ptr::from_ref(*catalogue));
        aggregate.names = Catalogue::union(catalogues).map(|all| all.within(SOFTWARE_BYTES_MAX));
        aggregate.with_load(profiles, form)
    }

    /// For the same profiles as before, whose load has changed.
    pub fn with_load(mut self, profiles: &[(Profile, bool)], form: Form) -> Self {
        self.room.clear();
        for (profile, _) in profiles.iter().filter(|(_, is_up)| *is_up) {
            let Some(share) = profile.share.filter(|it| it.health == Health::Open && it.lend_percent > 0)
            else {
                continue;
            };
            let room = self.room.entry(category(profile, form)).or_default();
            for (most, name) in room.iter_mut().zip([CPUS, GPUS, MEMORY]) {
                *most = magnitude(share.free.get(name)).max(*most);
            }
        }
        self
    }

    /// `None` if no machines can meet all the filters. Otherwise its promise for a job that takes `each`.
    pub fn promise(&self, filters: &[Filter], each: &Quantities) -> Option<Promise> {
        let may_meet =
            |bucket: &Bucket| filters.iter().all(|it| it.holds(|condition| self.may_meet(bucket, condition)));
        let promise = |(category, bucket): (&Category, &Bucket)| {
            let free = self
                .room
                .get(category)
                .into_iter()
                .flat_map(|room| [CPUS, GPUS, MEMORY].into_iter().zip(*room));
            let free: Quantities = free.map(|(name, magnitude)| (name, most_of(magnitude))).collect();
            let counted: Quantities =
                [CPUS, GPUS, MEMORY].into_iter().map(|name| (name, each.get(name))).collect();
            Promise::new(free.holds(&counted), bucket.amounts.get(CPUS).map_or(0, |range| range.total))
        };
        self.buckets.iter().filter(|(_, bucket)| may_meet(bucket)).map(promise).max()
    }

    fn may_meet(&self, bucket: &Bucket, Condition { name, test, negated }: &Condition) -> bool {
        match test {
            // Load is seconds old here, and so rules nothing out.
            _ if bucket.profiles == 0 || filter::LOAD.contains(&name.as_str()) => true,
            Test::Within { least, most } => {
                let range = bucket.amounts.get(name);
                let minimum = range.filter(|range| range.count == bucket.profiles).map_or(0, |it| it.minimum);
                let maximum = range.map_or(0, |range| range.maximum);
                if *negated {
                    minimum < *least || maximum > *most
                } else {
                    maximum >= *least && minimum <= *most
                }
            }
            Test::Is(_) if *negated => true,
            Test::Is(value) if [filter::SOFTWARE, filter::DATA].contains(&name.as_str()) => {
                self.names.as_ref().is_none_or(|names| names.has(value))
            }
            Test::Is(value) => {
                filter::words_of(name, value).iter().all(|word| bucket.words.contains(&hash(&(name, word))))
            }
        }
    }

    /// Whether it is no larger than [`Self::of`] makes them.
    pub fn is_within_limits(&self) -> bool {
        codec::fingerprint(self).len() <= BUCKETS_BYTES_MAX + 2 * SOFTWARE_BYTES_MAX
    }

    pub fn changes_to(&self, next: &Self) -> Changes {
        Changes {
            buckets: differences(&self.buckets, &next.buckets),
            room: differences(&self.room, &next.room),
            names: (self.names != next.names).then(|| next.names.clone()),
        }
    }

    pub fn apply(&mut self, Changes { buckets, room, names }: Changes) {
        amend(&mut self.buckets, buckets);
        amend(&mut self.room, room);
        if let Some(names) = names {
            self.names = names;
        }
    }
}

impl Bucket {
    fn add(&mut self, profile: &Profile) {
        self.profiles += 1;
        let machines = profile.amounts.get(filter::MACHINES);
        for (name, amount) in profile.amounts.iter().filter(|(name, _)| !filter::LOAD.contains(name)) {
            let none = Range { minimum: amount, maximum: amount, count: 0, total: 0 };
            let range = self.amounts.entry(name.to_owned()).or_insert(none);
            let times = if filter::DERIVED.contains(&name) { 1 } else { machines };
            *range = Range {
                minimum: range.minimum.min(amount),
                maximum: range.maximum.max(amount),
                count: range.count + 1,
                total: range.total.saturating_add(amount.saturating_mul(times)),
            };
        }
        self.words.extend(profile.words.iter().map(hash));
    }
}

/// Machines are alike if they have the same architecture and GPUs, and CPUs and memory within a factor of four.
fn category(profile: &Profile, form: Form) -> Category {
    if form == Form::Simple {
        return 0;
    }
    let hardware = profile.share.map(|share| &share.provides.hardware);
    let sizes = [CPUS, MEMORY, GPUS].map(|name| magnitude(profile.amounts.get(name)).div_ceil(2));
    let lends = profile.amounts.get(filter::LEND) > 0;
    (hash(&(hardware.map(|it| (&it.arch, &it.gpu_model)), sizes, lends)) as usize % CATEGORIES_MAX)
        as Category
}

/// How many binary digits an amount has.
fn magnitude(amount: u64) -> u8 {
    (u64::BITS - amount.leading_zeros()) as u8
}

fn most_of(magnitude: u8) -> u64 {
    1u64.checked_shl(magnitude.into()).map_or(u64::MAX, |above| above - 1)
}

fn hash(value: &impl Serialize) -> u32 {
    u32::from_le_bytes(*Digest::of(&codec::fingerprint(value)).0.first_chunk().expect("32 bytes"))
}

fn differences<T: Clone + PartialEq>(
    old: &BTreeMap<Category, T>,
    new: &BTreeMap<Category, T>,
) -> BTreeMap<Category, Option<T>> {
    let changed = old.keys().chain(new.keys()).filter(|category| old.get(category) != new.get(category));
    changed.map(|category| (*category, new.get(category).cloned())).collect()
}

fn amend<T>(map: &mut BTreeMap<Category, T>, changes: BTreeMap<Category, Option<T>>) {
    for (category, value) in changes.into_iter().filter(|(category, _)| *category <= UNKNOWN) {
        match value {
            Some(value) => map.insert(category, value),
            None => map.remove(&category),
        };
    }
}
