//! Conditions on one set of like machines: what `sites --where` asks, and what aggregates rule out.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    codec,
    hardware::{self, Hardware},
    ids::SiteName,
    resources::{CPUS, GPUS, MEMORY, Quantities},
    share::{self, Environment, Share},
    spec::Needs,
};

pub const ALTERNATIVES_MAX: usize = 64;
pub const CONDITIONS_MAX: usize = 64;

pub const MACHINES: &str = "machines";
pub const TOTAL_CPUS: &str = "total_cpus";
pub const TOTAL_GPUS: &str = "total_gpus";
pub const FREE_CPUS: &str = "free_cpus";
pub const FREE_GPUS: &str = "free_gpus";
pub const FREE_MEMORY: &str = "free_memory";
pub const GPU_MEMORY: &str = "gpu_memory";
pub const SCRATCH: &str = "scratch";
pub const MAX_TIME: &str = "max_time";
pub const LEND: &str = "lend";
/// The amounts that a profile has beside a machine's own resources.
pub const DERIVED: [&str; 10] = [
    MACHINES,
    TOTAL_CPUS,
    TOTAL_GPUS,
    FREE_CPUS,
    FREE_GPUS,
    FREE_MEMORY,
    GPU_MEMORY,
    SCRATCH,
    MAX_TIME,
    LEND,
];
/// Those that change with every job.
pub const LOAD: [&str; 3] = [FREE_CPUS, FREE_GPUS, FREE_MEMORY];

pub const SITE: &str = "site";
pub const QUEUE: &str = "queue";
pub const MANAGER: &str = "manager";
pub const KIND: &str = "kind";
pub const ISOLATION: &str = "isolation";
pub const ARCH: &str = "arch";
/// Its vendor and its model.
pub const GPU: &str = "gpu";
pub const FEATURE: &str = "feature";
pub const SOFTWARE: &str = "software";
pub const DATA: &str = "data";
pub const WORDS: [&str; 10] = [SITE, QUEUE, MANAGER, KIND, ISOLATION, ARCH, GPU, FEATURE, SOFTWARE, DATA];

/// Met by machines that meet any one alternative. It is flat, so nothing that reads it recurses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter(#[serde(deserialize_with = "codec::at_most::<ALTERNATIVES_MAX, _, _>")] pub Vec<AllOf>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllOf(#[serde(deserialize_with = "codec::at_most::<CONDITIONS_MAX, _, _>")] pub Vec<Condition>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub name: String,
    pub test: Test,
    pub negated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Test {
    /// An amount that is not stated counts as zero.
    Within {
        least: u64,
        most: u64,
    },
    Is(String),
}

/// One environment of a share, by the names that conditions use.
pub struct Profile<'a> {
    /// `None` stands for a site that only submits.
    pub share: Option<&'a Share>,
    pub amounts: Quantities,
    /// Names with their values in lower case. Software and data stay in the share's catalogues.
    pub words: BTreeSet<(&'a str, String)>,
}

impl Filter {
    pub fn everything() -> Self {
        Self(vec![AllOf::default()])
    }

    pub fn sites<'a>(names: impl IntoIterator<Item = &'a SiteName>) -> Self {
        Self(names.into_iter().map(|name| AllOf(vec![Condition::is(SITE, name.as_str())])).collect())
    }

    pub fn holds(&self, meets: impl Fn(&Condition) -> bool) -> bool {
        self.0.iter().any(|AllOf(conditions)| conditions.iter().all(&meets))
    }

    pub fn matches(&self, profile: &Profile) -> bool {
        self.holds(|condition| profile.meets(condition))
    }
}

impl Condition {
    pub fn at_least(name: &str, least: u64) -> Self {
        Self { name: name.to_owned(), test: Test::Within { least, most: u64::MAX }, negated: false }
    }

    pub fn is(name: &str, value: &str) -> Self {
        Self { name: name.to_owned(), test: Test::Is(value.to_owned()), negated: false }
    }
}

/// What a profile must have under this name, all of it, to be `value`.
pub fn words_of(name: &str, value: &str) -> BTreeSet<String> {
    match name {
        GPU => hardware::words(value),
        ARCH => [hardware::architecture(value)].into(),
        _ => [value.to_lowercase()].into(),
    }
}

impl<'a> Profile<'a> {
    pub fn all_of(site: &SiteName, shares: &'a [Share]) -> Vec<Self> {
        let blank =
            || Self { share: None, amounts: Quantities::default(), words: [(SITE, site.to_string())].into() };
        let mut profiles = Vec::new();
        for share in shares {
            let unknown = share.environments.is_empty().then_some(None);
            let environments = share.environments.iter().map(Some).chain(unknown);
            profiles.extend(environments.map(|environment| blank().with(share, environment)));
        }
        if profiles.is_empty() { vec![blank()] } else { profiles }
    }

    fn with(mut self, share: &'a Share, environment: Option<&'a Environment>) -> Self {
        let (total, hardware) = (share.total(), &share.provides.hardware);
        self.amounts = environment.map(|it| it.each.quantities.clone()).unwrap_or_default();
        let derived = [
            (MACHINES, environment.map_or(0, |it| it.machines.into())),
            (TOTAL_CPUS, total.get(CPUS)),
            (TOTAL_GPUS, total.get(GPUS)),
            (FREE_CPUS, share.free.get(CPUS)),
            (FREE_GPUS, share.free.get(GPUS)),
            (FREE_MEMORY, share.free.get(MEMORY)),
            (MAX_TIME, share.max_seconds.unwrap_or(u64::MAX)),
            (LEND, share.lend_percent.into()),
        ];
        derived
            .into_iter()
            .chain(amounts_in(hardware))
            .for_each(|(name, amount)| self.amounts.set(name, amount));
        let attributes = environment.into_iter().flat_map(|it| &it.each.attributes);
        let named = [
            (QUEUE, share.name.queue.as_str()),
            (MANAGER, share.name.manager.as_str()),
            (KIND, &share.kind),
            (ISOLATION, share.isolation.word()),
        ];
        let attributes = attributes.map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in named.into_iter().chain(words_in(hardware)).chain(attributes) {
            self.words.extend(words_of(name, value).into_iter().map(|word| (name, word)));
        }
        Self { share: Some(share), ..self }
    }

    pub fn meets(&self, Condition { name, test, negated }: &Condition) -> bool {
        let provides = self.share.map(|share| &share.provides);
        let holds = match test {
            Test::Within { least, most } => (*least..=*most).contains(&self.amounts.get(name)),
            Test::Is(value) if name == SOFTWARE => provides.is_some_and(|it| it.software.has(value)),
            Test::Is(value) if name == DATA => provides.is_some_and(|it| it.data.has(value)),
            Test::Is(value) => {
                let has = |word: &String| self.words.iter().any(|it| (it.0, &it.1) == (name, word));
                words_of(name, value).iter().all(has)
            }
        };
        holds != *negated
    }
}

fn amounts_in(hardware: &Hardware) -> [(&str, u64); 2] {
    [(GPU_MEMORY, hardware.gpu_memory_bytes.unwrap_or(0)), (SCRATCH, hardware.scratch_bytes.unwrap_or(0))]
}

fn words_in(hardware: &Hardware) -> impl Iterator<Item = (&str, &str)> {
    let named = [(ARCH, &hardware.arch), (GPU, &hardware.gpu_vendor), (GPU, &hardware.gpu_model)];
    let named = named.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
    named.chain(hardware.features.iter().map(|feature| (FEATURE, feature.as_str())))
}

impl Needs {
    /// Filters that all hold for the machines of any share that takes this as a guest's job. They
    /// only rule out: [`Share::fit`] decides.
    pub fn necessities(&self) -> Vec<Filter> {
        let (layout, wanted) = (self.layout, &self.requirements);
        let on_each = share::per_machine(
            &self.resources.quantities,
            layout.tasks,
            layout.machines.unwrap_or(layout.tasks),
        );
        let whole = [
            (MACHINES, layout.machines.unwrap_or(1).into()),
            (TOTAL_CPUS, self.resources.quantities.get(CPUS)),
            (MAX_TIME, self.time_seconds.unwrap_or(0)),
            (LEND, 1),
        ];
        let amounts = on_each.iter().filter(|(name, _)| !DERIVED.contains(name)).chain(whole);
        let chosen = [(QUEUE, &self.share.queue), (MANAGER, &self.share.manager)];
        let attributes =
            self.resources.attributes.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let words = chosen
            .into_iter()
            .filter_map(|(name, label)| Some((name, label.as_ref()?.as_str())))
            .chain(attributes.filter(|(name, _)| ![SOFTWARE, DATA].contains(name)))
            .chain(wanted.all_software().map(|name| (SOFTWARE, name.as_str())))
            .chain(wanted.data.iter().map(|name| (DATA, name.as_str())));
        let choices = wanted.hardware.iter().chain([&wanted.partition.hardware]).filter(|it| !it.is_empty());
        let any_of = |choices: &Vec<Hardware>| {
            Filter(choices.iter().map(|it| all_of(amounts_in(it), words_in(it))).collect())
        };
        choices.map(any_of).chain([Filter(vec![all_of(amounts, words)])]).collect()
    }
}

fn all_of<'a>(
    amounts: impl IntoIterator<Item = (&'a str, u64)>,
    words: impl Iterator<Item = (&'a str, &'a str)>,
) -> AllOf {
    let amounts = amounts.into_iter().map(|(name, least)| Condition::at_least(name, least));
    AllOf(amounts.chain(words.map(|(name, value)| Condition::is(name, value))).collect())
}
