//! How files are named: by content, and by a path that cannot leave its directory.

use std::{collections::BTreeMap, fmt, path::Path, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{
    codec::{Enveloped, MIB},
    enveloped,
    ids::Digest,
    time::Timestamp,
};

pub const PATH_BYTES_MAX: usize = 2048;
/// The most inputs of one job, and the most outputs of one element.
pub const FILES_MAX: usize = 500_000;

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

/// Which files of a job's directory come home. The host picks them with it, and the origin checks.
pub struct OutputFilter(Vec<(RelativePath, Option<glob::Pattern>)>);

impl OutputFilter {
    pub fn new(named: &[RelativePath]) -> Self {
        Self(named.iter().map(|name| (name.clone(), glob::Pattern::new(name.as_str()).ok())).collect())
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
        std::iter::successors(Some(path.clone()), RelativePath::parent)
            .any(|path| self.names_matching(&path).next().is_some())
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Manifest(BTreeMap<RelativePath, Entry>);

enveloped!(Manifest, Manifest, version 1, max 96 * MIB);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum BadManifest {
    #[error("the input {0} lies below {1}, which is not a directory")]
    BelowFile(RelativePath, RelativePath),
    #[error("the input {0} is a link with no usable target")]
    BadLink(RelativePath),
    #[error(
        "a job has at most {FILES_MAX} inputs, and fewer if their paths are long: pack them into an archive"
    )]
    TooMany,
}

impl Manifest {
    pub fn entries(&self) -> &BTreeMap<RelativePath, Entry> {
        &self.0
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        self.0.values().filter_map(|entry| match entry {
            Entry::File { source: Source::Content(blob), .. } => Some(*blob),
            Entry::Directory | Entry::Link { .. } => None,
        })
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
        Ok(Self(entries))
    }
}

/// Checks each entry as it arrives, and adds no parents: one deep path implies a mebibyte of them.
impl<'de> Deserialize<'de> for Manifest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;

        impl<'de> de::Visitor<'de> for Entries {
            type Value = Manifest;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("paths and their entries")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut source: A) -> Result<Manifest, A::Error> {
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
                Ok(Manifest(entries))
            }
        }

        deserializer.deserialize_map(Entries)
    }
}
