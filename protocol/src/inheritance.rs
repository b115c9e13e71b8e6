//! Which of its parents' outputs a child takes, and the list of inputs that results.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    files::{Audiences, BadManifest, Entry, FILES_MAX, Manifest, RelativePath},
    ids::JobId,
    index_set::IndexSet,
    workflow::Workflow,
};

/// The job and the element that made an output.
pub type Maker = (JobId, u32);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum BadInheritance {
    #[error("its input {0} is not among the outputs of the jobs that it waited for")]
    Missing(RelativePath),
    #[error(
        "its input {path} differs between element {} of job {} and element {} of job {}: give each output a name of its own",
        .one.1, .one.0, .other.1, .other.0
    )]
    Ambiguous { path: RelativePath, one: Maker, other: Maker },
    #[error(transparent)]
    Manifest(#[from] BadManifest),
}

pub struct Inheritance {
    wholly_from: BTreeSet<JobId>,
    /// Each awaited path, with the elements that get it, or `None` for all.
    awaited: BTreeMap<RelativePath, Option<IndexSet>>,
    entries: BTreeMap<RelativePath, Entry>,
    audiences: Audiences,
    makers: BTreeMap<RelativePath, Maker>,
}

impl Inheritance {
    /// `own` is what the child was submitted with, and `indices` are its elements.
    pub fn new(workflow: &Workflow, indices: &IndexSet, own: Manifest) -> Result<Self, BadManifest> {
        check_size(workflow, indices)?;
        let (indexed, shared): (Vec<_>, Vec<_>) = workflow.awaited.iter().partition(|name| name.is_indexed());
        let mut awaited = BTreeMap::<_, Option<IndexSet>>::new();
        for name in indexed {
            for index in indices.iter() {
                let audience = awaited.entry(name.for_element(index)).or_default();
                audience.get_or_insert_default().add(&IndexSet::from_iter([index]));
            }
        }
        awaited.extend(shared.into_iter().map(|name| (name.clone(), None)));
        let (entries, audiences) = own.into_parts();
        let wholly_from = workflow.inputs_from.clone();
        Ok(Self { wholly_from, awaited, entries, audiences, makers: BTreeMap::new() })
    }

    pub fn wants(&self, parent: JobId, path: &RelativePath) -> bool {
        self.wholly_from.contains(&parent) || self.claims_on(path).next().is_some()
    }

    fn claims_on(&self, path: &RelativePath) -> impl Iterator<Item = &Option<IndexSet>> {
        path.and_parents().filter_map(|named| self.awaited.get(&named))
    }

    /// Takes a wanted output. It replaces a file that the child came with, which is the older.
    pub fn take(&mut self, maker: Maker, path: RelativePath, entry: Entry) -> Result<(), BadInheritance> {
        let for_all = self.wholly_from.contains(&maker.0) || self.claims_on(&path).any(Option::is_none);
        let known = self.entries.get(&path);
        if let Some(&one) = self.makers.get(&path).filter(|_| known.map(Entry::blob) != Some(entry.blob())) {
            return Err(BadInheritance::Ambiguous { path, one, other: maker });
        }
        if for_all {
            self.audiences.remove(&path);
        } else if known.is_none() || self.audiences.contains_key(&path) {
            let mut audience = self.audiences.remove(&path).unwrap_or_default();
            self.claims_on(&path).flatten().for_each(|indices| audience.add(indices));
            self.audiences.insert(path.clone(), audience);
        }
        self.makers.insert(path.clone(), maker);
        self.entries.insert(path, entry);
        if self.entries.len() > FILES_MAX { Err(BadManifest::TooMany.into()) } else { Ok(()) }
    }

    pub fn finish(self) -> Result<Manifest, BadInheritance> {
        let manifest = Manifest::new(self.entries, self.audiences)?;
        let missing = self.awaited.into_keys().find(|name| !manifest.entries().contains_key(name));
        missing.map_or(Ok(manifest), |name| Err(BadInheritance::Missing(name)))
    }
}

/// Refuses awaited inputs that would be more than a job may have.
pub fn check_size(workflow: &Workflow, indices: &IndexSet) -> Result<(), BadManifest> {
    let indexed = workflow.awaited.iter().filter(|name| name.is_indexed()).count() as u64;
    if indexed.saturating_mul(indices.len()) > FILES_MAX as u64 { Err(BadManifest::TooMany) } else { Ok(()) }
}
