//! How files are named: by content, and by a path that cannot leave its directory.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
    str::FromStr,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{
    codec::{self, Enveloped, MIB},
    enveloped,
    ids::Digest,
    index_set::IndexSet,
    time::Timestamp,
};

pub const PATH_BYTES_MAX: usize = 2048;
/// The most inputs of one job, and the most outputs of one element.
pub const FILES_MAX: usize = 500_000;

/// In the name of an input or output, it stands for each element's index.
pub const INDEX_MARK: &str = "{index}";

/// Contents, by hash and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

impl Blob {
    pub fn of(bytes: &[u8]) -> Self {
        Self { digest: Digest::of(bytes), size: bytes.len() as u64 }
    }
}

/// A path below some directory, with no `.`, `..` or empty component.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RelativePath(String);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("the path {path:?} {fault}")]
pub struct BadPath {
    path: String,
    fault: &'static str,
}

impl RelativePath {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parent(&self) -> Option<RelativePath> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent.to_owned()))
    }

    pub fn and_parents(&self) -> impl Iterator<Item = RelativePath> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub fn is_indexed(&self) -> bool {
        self.0.contains(INDEX_MARK)
    }

    pub fn for_element(&self, index: u32) -> Self {
        Self(name_for_element(&self.0, index))
    }
}

pub fn name_for_element(name: &str, index: u32) -> String {
    name.replace(INDEX_MARK, &index.to_string())
}

impl FromStr for RelativePath {
    type Err = BadPath;

    fn from_str(text: &str) -> Result<Self, BadPath> {
        let parts = || text.split('/').filter(|part| !matches!(*part, "" | "."));
        let fault = if text.starts_with('/') {
            "is absolute: name it relative to the job's directory"
        } else if parts().any(|part| part == "..") {
            "leaves the job's directory"
        } else if parts().next().is_none() {
            "names no file"
        } else if text.contains('\0') {
            "holds a NUL byte"
        } else if text.len() > PATH_BYTES_MAX || parts().any(|part| part.len() > 255) {
            "is too long (the limits are 2048 bytes, and 255 for each name in it)"
        } else {
            return Ok(Self(parts().collect::<Vec<_>>().join("/")));
        };
        Err(BadPath { path: text.chars().take(200).collect(), fault })
    }
}

impl TryFrom<String> for RelativePath {
    type Error = BadPath;

    fn try_from(text: String) -> Result<Self, BadPath> {
        text.parse()
    }
}

impl AsRef<Path> for RelativePath {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Which files of an element's directory come home. The host picks them with it, and the origin checks.
pub struct OutputFilter(Vec<(RelativePath, Option<glob::Pattern>)>);

impl OutputFilter {
    pub fn new(named: &[RelativePath], index: u32) -> Self {
        let named = named.iter().map(|name| name.for_element(index));
        Self(named.map(|name| (name.clone(), glob::Pattern::new(name.as_str()).ok())).collect())
    }

    pub fn named(&self) -> impl ExactSizeIterator<Item = &RelativePath> {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn names_matching(&self, path: &RelativePath) -> impl Iterator<Item = &RelativePath> {
        let as_in_a_shell = glob::MatchOptions {
            require_literal_separator: true,
            require_literal_leading_dot: true,
            case_sensitive: true,
        };
        let matching = self.0.iter().filter(move |(name, pattern)| {
            name == path
                || pattern.as_ref().is_some_and(|pattern| pattern.matches_with(path.as_str(), as_in_a_shell))
        });
        matching.map(|(name, _)| name)
    }

    /// Whether it is named or lies in what is named or, with nothing named, is no dot-path.
    pub fn allows(&self, path: &RelativePath) -> bool {
        if self.0.is_empty() {
            return !path.as_str().split('/').any(|name| name.starts_with('.'));
        }
        path.and_parents().any(|path| self.names_matching(&path).next().is_some())
    }
}

/// Where an input's contents come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Content(Blob),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Directory,
    File { source: Source, executable: bool, modified: Timestamp },
    Link { target: String },
}

impl Entry {
    pub fn blob(&self) -> Option<Blob> {
        match self {
            Self::File { source: Source::Content(blob), .. } => Some(*blob),
            Self::Directory | Self::Link { .. } => None,
        }
    }

    fn check(&self, path: &RelativePath) -> Result<(), BadManifest> {
        match self {
            Self::Link { target }
                if target.is_empty() || target.len() > PATH_BYTES_MAX || target.contains('\0') =>
            {
                Err(BadManifest::BadLink(path.clone()))
            }
            _ => Ok(()),
        }
    }
}

/// A job's inputs. Each entry's parent is a directory entry that sorts before it, so laying them
/// out in order never writes through a link.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(deserialize_with = "checked_entries")]
    entries: BTreeMap<RelativePath, Entry>,
    #[serde(deserialize_with = "bounded_audiences", serialize_with = "listed_audiences")]
    audiences: Audiences,
}

/// The inputs that only some elements get, and which. Every element gets the others.
pub type Audiences = BTreeMap<RelativePath, IndexSet>;

enveloped!(Manifest, Manifest, version 1, max 96 * MIB);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum BadManifest {
    #[error("the input {0} lies below {1}, which is not a directory")]
    BelowFile(RelativePath, RelativePath),
    #[error("the input {0} is a link with no usable target")]
    BadLink(RelativePath),
    #[error("{0} is meant for some elements, and is not among the inputs")]
    NotAnInput(RelativePath),
    #[error(
        "a job has at most {FILES_MAX} inputs, and fewer if their paths are long: pack them into an archive"
    )]
    TooMany,
}

impl Manifest {
    /// A directory goes to every element that gets something in it.
    pub fn new(
        entries: BTreeMap<RelativePath, Entry>,
        mut audiences: Audiences,
    ) -> Result<Self, BadManifest> {
        if let Some(stray) = audiences.keys().find(|path| !entries.contains_key(path)) {
            return Err(BadManifest::NotAnInput(stray.clone()));
        }
        let mut shared =
            BTreeSet::from_iter(entries.keys().filter(|path| !audiences.contains_key(path)).cloned());
        let entries = Self::try_from(entries)?.entries;
        // Backwards, so that a directory comes after all that is in it.
        for path in entries.keys().rev() {
            if shared.contains(path) {
                audiences.remove(path);
                shared.extend(path.parent());
            } else if let Some(parent) = path.parent() {
                let audience = audiences[path].clone();
                audiences.entry(parent).or_default().add(&audience);
            }
        }
        Ok(Self { entries, audiences })
    }

    pub fn entries(&self) -> &BTreeMap<RelativePath, Entry> {
        &self.entries
    }

    pub fn audiences(&self) -> &Audiences {
        &self.audiences
    }

    pub fn into_parts(self) -> (BTreeMap<RelativePath, Entry>, Audiences) {
        (self.entries, self.audiences)
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        self.entries.values().filter_map(Entry::blob)
    }

    /// What any of these elements gets. An entry goes with its directory, whatever a peer's list says.
    pub fn for_elements(&self, indices: &IndexSet) -> Self {
        let mut part = Self::default();
        for (path, entry) in &self.entries {
            let audience = self.audiences.get(path);
            if audience.is_none_or(|audience| !audience.intersection(indices).is_empty())
                && path.parent().is_none_or(|parent| part.entries.contains_key(&parent))
            {
                part.entries.insert(path.clone(), entry.clone());
                part.audiences.extend(audience.map(|audience| (path.clone(), audience.clone())));
            }
        }
        part
    }
}

impl TryFrom<BTreeMap<RelativePath, Entry>> for Manifest {
    type Error = BadManifest;

    /// Adds the parent directories that are left out.
    fn try_from(mut entries: BTreeMap<RelativePath, Entry>) -> Result<Self, BadManifest> {
        let paths: Vec<RelativePath> = entries.keys().cloned().collect();
        let mut added_bytes = 0;
        for path in paths {
            entries[&path].check(&path)?;
            for parent in std::iter::successors(path.parent(), RelativePath::parent) {
                match entries.get(&parent) {
                    Some(Entry::Directory) => break,
                    Some(_) => return Err(BadManifest::BelowFile(path, parent)),
                    None => {
                        added_bytes += parent.0.len();
                        entries.insert(parent, Entry::Directory);
                    }
                }
            }
            if entries.len() > FILES_MAX || added_bytes > Self::MAX_BYTES {
                return Err(BadManifest::TooMany);
            }
        }
        Ok(Self { entries, audiences: Audiences::new() })
    }
}

/// Checks each entry as it arrives, and adds no parents: one deep path implies a mebibyte of them.
fn checked_entries<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<RelativePath, Entry>, D::Error> {
    struct Entries;

    impl<'de> de::Visitor<'de> for Entries {
        type Value = BTreeMap<RelativePath, Entry>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("paths and their entries")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
            let mut entries = BTreeMap::new();
            while let Some((path, entry)) = source.next_entry::<RelativePath, Entry>()? {
                entry.check(&path).map_err(de::Error::custom)?;
                if entries.len() == FILES_MAX {
                    return Err(de::Error::custom(BadManifest::TooMany));
                }
                if entries.last_key_value().is_some_and(|(last, _)| *last >= path) {
                    return Err(de::Error::custom(format!("{path} is repeated or out of order")));
                }
                if let Some(parent) = path.parent()
                    && entries.get(&parent) != Some(&Entry::Directory)
                {
                    return Err(de::Error::custom(BadManifest::BelowFile(path, parent)));
                }
                entries.insert(path, entry);
            }
            Ok(entries)
        }
    }

    deserializer.deserialize_map(Entries)
}

fn listed_audiences<S: Serializer>(audiences: &Audiences, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(audiences)
}

fn bounded_audiences<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Audiences, D::Error> {
    codec::at_most::<FILES_MAX, _, _>(deserializer)
        .map(|listed: Vec<(RelativePath, IndexSet)>| listed.into_iter().collect())
}
