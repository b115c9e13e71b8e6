//! Names and identifiers.

use std::{
    fmt,
    str::FromStr,
    sync::{Arc, LazyLock},
};

use data_encoding::{Encoding, Specification};
use serde::{Deserialize, Serialize};

/// Crockford's base 32, which sorts like the bytes it encodes and has no look-alike letters.
pub static BASE32: LazyLock<Encoding> = LazyLock::new(|| {
    let mut specification = Specification::new();
    specification.symbols.push_str("0123456789abcdefghjkmnpqrstvwxyz");
    specification.translate.from.push_str("ABCDEFGHJKMNPQRSTVWXYZ");
    specification.translate.to.push_str("abcdefghjkmnpqrstvwxyz");
    specification.encoding().expect("32 distinct symbols")
});

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{text:?} is not {expected}")]
pub struct BadName {
    text: String,
    expected: &'static str,
}

impl BadName {
    fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(80).collect(), expected }
    }
}

macro_rules! byte_id {
    ($(#[$doc:meta])* $name:ident, $bytes:literal, $encoding:expr, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub [u8; $bytes]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&$encoding.encode(&self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                let bytes = $encoding.decode(text.as_bytes()).ok();
                let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
                bytes.map(Self).ok_or_else(|| BadName::new(text, $expected))
            }
        }
    };
}

byte_id!(
    /// An Ed25519 public key. A site is known by the first that it had.
    SiteId, 32, BASE32, "a site id"
);
byte_id!(
    /// The hash of a federation's founding record.
    FederationId, 32, BASE32, "a federation id"
);
byte_id!(
    /// The BLAKE3 hash of some contents.
    Digest, 32, data_encoding::HEXLOWER_PERMISSIVE, "a BLAKE3 hash in hexadecimal"
);
byte_id!(
    /// Derived from the origin, the owner and the idempotency key.
    JobId, 10, BASE32, "a job id"
);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl JobId {
    /// What a batch script takes for its id, since scripts do sums with it. It has nine digits.
    pub fn number(self) -> u64 {
        let [a, b, c, d, ..] = self.0;
        100_000_000 + u64::from(u32::from_be_bytes([a, b, c, d]) % 900_000_000)
    }

    /// A repeated submission gets the same id, and no site can choose another site's ids.
    pub fn derive(origin: SiteId, owner: &User, key: &str) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key("gridmoot job id");
        hasher.update(&origin.0).update(owner.to_string().as_bytes());
        hasher.update(&[0]).update(key.as_bytes());
        let mut id = [0; 10];
        hasher.finalize_xof().fill(&mut id);
        Self(id)
    }
}

macro_rules! checked_name {
    ($(#[$doc:meta])* $name:ident, $extra:literal, $fold:expr, $expected:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                let name = text.trim();
                let valid = name.len() <= 63
                    && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                    && name.chars().all(|c| c.is_ascii_alphanumeric() || $extra.contains(c));
                valid.then(|| Self($fold(name).into())).ok_or_else(|| BadName::new(text, $expected))
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadName;

            fn try_from(text: String) -> Result<Self, BadName> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_name!(
    /// Unique in its federation, whatever the letter case.
    SiteName, "._-", str::to_ascii_lowercase,
    "a site name: use up to 63 letters, digits, '.', '_' and '-', starting with a letter or digit"
);
checked_name!(
    /// An account at its own site. Directory services put `@`, `\` and `$` in these.
    UserName, "._-@\\$", str::to_owned,
    "a user name: use up to 63 letters, digits and any of . _ - @ \\ $"
);
checked_name!(
    /// The name of a manager, a queue or a resource.
    Label, "._-", str::to_owned,
    "a name: use up to 63 letters, digits, '.', '_' and '-', starting with a letter or digit"
);

/// `name@site`. A site vouches only for its own users.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct User {
    pub name: UserName,
    pub site: SiteName,
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.site)
    }
}

impl FromStr for User {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let (name, site) =
            text.rsplit_once('@').ok_or_else(|| BadName::new(text, "a user: write name@site"))?;
        Ok(Self { name: name.parse()?, site: site.parse()? })
    }
}

/// Users as an admin names them: `name@site`, `*@site`, or just `site`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Users {
    pub site: SiteName,
    /// `None` is everyone at the site.
    pub name: Option<UserName>,
}

impl Users {
    pub fn include(&self, user: &User) -> bool {
        self.site == user.site && self.name.as_ref().is_none_or(|name| *name == user.name)
    }
}

impl fmt::Display for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name.as_ref().map_or("*", UserName::as_str), self.site)
    }
}

impl FromStr for Users {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let (name, site) = text.rsplit_once('@').unwrap_or(("*", text));
        Ok(Self { site: site.parse()?, name: (name.trim() != "*").then(|| name.parse()).transpose()? })
    }
}

/// `queue@manager`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShareName {
    pub queue: Label,
    pub manager: Label,
}

impl fmt::Display for ShareName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.queue, self.manager)
    }
}

/// What a job says of where it must run: `queue`, `queue@manager` or `@manager`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShareChoice {
    pub queue: Option<Label>,
    pub manager: Option<Label>,
}

impl ShareChoice {
    /// Whether it allows every share that `other` does.
    pub fn covers(&self, other: &ShareChoice) -> bool {
        (self.queue.is_none() || self.queue == other.queue)
            && (self.manager.is_none() || self.manager == other.manager)
    }

    pub fn allows(&self, share: &ShareName) -> bool {
        self.queue.as_ref().is_none_or(|queue| *queue == share.queue)
            && self.manager.as_ref().is_none_or(|manager| *manager == share.manager)
    }
}

impl fmt::Display for ShareChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.queue.iter().try_for_each(|queue| write!(f, "{queue}"))?;
        self.manager.iter().try_for_each(|manager| write!(f, "@{manager}"))
    }
}

impl FromStr for ShareChoice {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let parsed = || match text.trim().split_once('@') {
            None => Some(Self { queue: Some(text.parse().ok()?), manager: None }),
            Some(("", manager)) => Some(Self { queue: None, manager: Some(manager.parse().ok()?) }),
            Some((queue, manager)) => {
                Some(Self { queue: Some(queue.parse().ok()?), manager: Some(manager.parse().ok()?) })
            }
        };
        parsed().ok_or_else(|| BadName::new(text, "a queue: write QUEUE, QUEUE@MANAGER or @MANAGER"))
    }
}

/// One numbered try of some of a job's elements. Numbers are never reused within a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.job, self.number)
    }
}

impl FromStr for AttemptId {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let parsed = text
            .split_once('-')
            .and_then(|(job, number)| Some(Self { job: job.parse().ok()?, number: number.parse().ok()? }));
        parsed.ok_or_else(|| BadName::new(text, "an attempt id"))
    }
}

/// Names a group of waiting jobs that need the same things, to the origin that holds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShapeId(pub u64);
