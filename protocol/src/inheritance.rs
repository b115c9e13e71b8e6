//! Which of its parents' outputs a child takes, and the list of inputs that results.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    files::{Audiences, BadManifest, Entry, FILES_MAX, Manifest, RelativePath},
    ids::JobId,
    index_set::IndexSet,
    time::Timestamp,
    workflow::Workflow,
};

/// The job and the element that made an output.
pub type Maker = (JobId, u32);

/// A parent whose outputs are looked through.
#[derive(Clone, Copy)]
pub struct Donor {
    pub id: JobId,
    /// When it was submitted, if that was from the child's own directory.
    pub beside_since: Option<Timestamp>,
}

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
    /// What the child was submitted with, and when each file of it had last changed.
    own: BTreeMap<RelativePath, Option<Timestamp>>,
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
        let changed =
            |entry: &Entry| if let Entry::File { modified, .. } = entry { Some(*modified) } else { None };
        let own = entries.iter().map(|(path, entry)| (path.clone(), changed(entry))).collect();
        Ok(Self { wholly_from, awaited, own, entries, audiences, makers: BTreeMap::new() })
    }

    /// An input that the child came with gives way only as it would in the submit directory: to a
    /// parent that writes there, and was submitted after the file last changed.
    pub fn wants(&self, parent: Donor, path: &RelativePath) -> bool {
        let mut names = path.and_parents().filter(|named| self.awaited.contains_key(named));
        self.wholly_from.contains(&parent.id)
            || match (self.own.get(path), parent.beside_since) {
                (None, None) => names.any(|named| !self.own.contains_key(&named)),
                (None, Some(_)) => names.next().is_some(),
                (Some(Some(changed)), Some(since)) => *changed <= since && names.next().is_some(),
                (Some(_), _) => false,
            }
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
