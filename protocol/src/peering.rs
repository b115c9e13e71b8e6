//! How a site takes part in discovery.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

pub const LINK_ALL_UP_TO_DEFAULT: usize = 32;
pub const LINK_ALL_UP_TO_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peering {
    pub super_peer: Willingness,
    pub aggregates: Form,
    /// In a federation of no more members than this, the site links to each and needs no search.
    pub link_all_up_to: usize,
}

impl Default for Peering {
    fn default() -> Self {
        Self {
            super_peer: Willingness::default(),
            aggregates: Form::default(),
            link_all_up_to: LINK_ALL_UP_TO_DEFAULT,
        }
    }
}

/// Whether a site serves as a super-peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Willingness {
    Never,
    /// If it is elected.
    #[default]
    Willing,
    /// Before any that is only willing.
    Pinned,
}

/// How a super-peer sums up its sites.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// All machines together.
    Simple,
    /// Like machines together, so that their attributes stay linked.
    #[default]
    Categorised,
}

impl FromStr for Willingness {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "never" => Ok(Self::Never),
            "willing" => Ok(Self::Willing),
            "pinned" => Ok(Self::Pinned),
            _ => Err(format!("{text:?} is not one of willing, pinned and never")),
        }
    }
}

impl FromStr for Form {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "simple" => Ok(Self::Simple),
            "categorised" | "categorized" => Ok(Self::Categorised),
            _ => Err(format!("{text:?} is not a form of aggregate: use categorised or simple")),
        }
    }
}

impl fmt::Display for Willingness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Never => "never",
            Self::Willing => "willing",
            Self::Pinned => "pinned",
        })
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Simple => "simple",
            Self::Categorised => "categorised",
        })
    }
}
