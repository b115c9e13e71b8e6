//! The names of the software or data sets that a share has.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Gives one false answer in a hundred thousand.
const FILTER_BYTES_PER_KEY: usize = 3;
const PROBES_MAX: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Catalogue {
    /// Every request that is met, in lower case. A host always has its own in this form.
    Exact(BTreeSet<String>),
    /// A Bloom filter: it never denies what the host has, and seldom claims what it lacks.
    Filter {
        probes: u8,
        #[serde(with = "serde_bytes")]
        bits: Vec<u8>,
    },
}

impl Default for Catalogue {
    fn default() -> Self {
        Self::Exact(BTreeSet::new())
    }
}

impl Catalogue {
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self::Exact(names.into_iter().flat_map(requests_met_by).map(str::to_ascii_lowercase).collect())
    }

    /// `None` if any of them is a filter.
    pub fn union<'a>(catalogues: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut all = BTreeSet::new();
        for catalogue in catalogues {
            let Self::Exact(keys) = catalogue else { return None };
            all.extend(keys);
        }
        Some(Self::Exact(all.into_iter().cloned().collect()))
    }

    pub fn has(&self, request: &str) -> bool {
        let key = request.to_ascii_lowercase();
        match self {
            Self::Exact(keys) => keys.contains(&key),
            Self::Filter { probes, bits } => {
                !bits.is_empty()
                    && positions(&key, *probes, bits.len()).all(|(byte, bit)| bits[byte] & bit != 0)
            }
        }
    }

    /// About what it takes in an advert.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Exact(keys) => keys.iter().map(|key| key.len() + 1).sum(),
            Self::Filter { bits, .. } => bits.len(),
        }
    }

    /// Itself if it fits, and otherwise a filter that does.
    pub fn within(&self, bytes: usize) -> Self {
        match self {
            Self::Exact(keys) if self.bytes() > bytes => {
                let mut bits = vec![0; bytes.clamp(1, keys.len() * FILTER_BYTES_PER_KEY)];
                // The best number is the bits for each key, times ln 2.
                let probes = (bits.len() * 8 * 7 / 10 / keys.len()).clamp(1, PROBES_MAX) as u8;
                for key in keys {
                    positions(key, probes, bits.len()).for_each(|(byte, bit)| bits[byte] |= bit);
                }
                Self::Filter { probes, bits }
            }
            _ => self.clone(),
        }
    }
}

/// `gcc/12.2.0-cuda` meets `gcc`, `gcc/12`, `gcc/12.2`, `gcc/12.2.0` and itself.
pub fn requests_met_by(name: &str) -> impl Iterator<Item = &str> {
    let version = name.rfind('/').unwrap_or(name.len());
    let suffix = name[version..].find('-').map_or(name.len(), |at| version + at);
    let ends_request = move |(at, c): &(usize, char)| {
        *c == '/' || *at == suffix || (*c == '.' && (version..suffix).contains(at))
    };
    name.char_indices().filter(ends_request).map(|(at, _)| &name[..at]).chain([name])
}

fn positions(key: &str, probes: u8, bytes: usize) -> impl Iterator<Item = (usize, u8)> + use<> {
    let mut hash = [[0; 4]; PROBES_MAX];
    blake3::Hasher::new().update(key.as_bytes()).finalize_xof().fill(hash.as_flattened_mut());
    let words = hash.into_iter().take(probes.into()).map(u32::from_le_bytes);
    words.map(move |word| ((word >> 3) as usize % bytes, 1 << (word & 7)))
}
