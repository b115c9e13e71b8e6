//! `(kind, version, bytes)` envelopes. Every call into bincode is here, so it can be replaced.

use std::{fmt, marker::PhantomData};

use bincode::config::{Config, standard};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned},
};

const HEADER_BYTES: usize = 4;

/// What an envelope holds. The numbers are stored and signed, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Kind {
    Spec = 1,
    Manifest = 2,
    Message = 3,
    Founding = 4,
    Certificate = 5,
    Invitation = 6,
    Advert = 7,
    Fact = 8,
    Note = 9,
    Knock = 10,
    KnockAnswer = 11,
    Membership = 12,
    Token = 13,
    FileRequest = 14,
    FileAnswer = 15,
    Contact = 16,
    RelayRequest = 28,
    RelayAnswer = 29,
    ReachQuestion = 30,
    ReachAnswer = 31,
    Counter = 32,
    Submitted = 33,
    JobRecord = 34,
    Placed = 35,
    Element = 36,
    Hosted = 37,
    SeenAwards = 38,
    JobId = 39,
    KnownAdvert = 40,
    Redemption = 41,
    AwardsMade = 42,
    Heard = 43,
    Recovery = 44,
    AuditRecord = 45,
    Controls = 46,
    Tenancy = 47,
    Decree = 48,
    BackupRecord = 49,
    Succession = 60,
    Plan = 64,
    JournalEntry = 65,
    SandboxOrder = 67,
    SandboxNews = 68,
    Errand = 69,
    ErrandAnswer = 70,
    Pass = 96,
    Audience = 97,
    Instruction = 98,
    Mandate = 99,
    Login = 100,
    Notice = 102,
    Visitor = 103,
    Visited = 104,
    Members = 105,
    Receipt = 128,
    Countersignature = 129,
    LedgerEntry = 130,
    Unanswered = 131,
    Commission = 132,
    Filing = 133,
    Balance = 134,
    Book = 135,
    Statement = 136,
    Reconciled = 137,
    LedgerHeading = 138,
    LedgerSeal = 139,
}

/// A type that is sent or stored in an envelope of its own.
pub trait Enveloped: Serialize + DeserializeOwned {
    const KIND: Kind;
    /// Raised whenever the encoding changes.
    const VERSION: u16;
    const MAX_BYTES: usize;
}

/// Implements [`Enveloped`] from a kind, a version and a size limit.
#[macro_export]
macro_rules! enveloped {
    ($type:ty, $kind:ident, version $version:literal, max $max:expr) => {
        impl $crate::codec::Enveloped for $type {
            const KIND: $crate::codec::Kind = $crate::codec::Kind::$kind;
            const VERSION: u16 = $version;
            const MAX_BYTES: usize = $max;
        }
    };
}

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum CodecError {
    #[error("{kind:?} of {size} bytes is over the limit of {limit}")]
    TooLarge { kind: Kind, size: usize, limit: usize },
    #[error("expected {expected:?} but found an envelope of kind {found}")]
    WrongKind { expected: Kind, found: u16 },
    #[error("{kind:?} has format version {found}, and this gridmoot reads version {supported}")]
    WrongVersion { kind: Kind, found: u16, supported: u16 },
    #[error("malformed {kind:?}: {detail}")]
    Malformed { kind: Kind, detail: String },
}

/// Encodes a value whose size is bounded by construction.
pub fn encode<T: Enveloped>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    bytes.extend((T::KIND as u16).to_le_bytes());
    bytes.extend(T::VERSION.to_le_bytes());
    bincode::serde::encode_into_std_write(value, &mut bytes, standard()).expect("model types always encode");
    bytes
}

/// Encodes a value that a user can make too large to be read back.
pub fn try_encode<T: Enveloped>(value: &T) -> Result<Vec<u8>, CodecError> {
    let bytes = encode(value);
    check_size::<T>(bytes.len())?;
    Ok(bytes)
}

pub fn check_size<T: Enveloped>(size: usize) -> Result<(), CodecError> {
    if size > T::MAX_BYTES {
        return Err(CodecError::TooLarge { kind: T::KIND, size, limit: T::MAX_BYTES });
    }
    Ok(())
}

/// For a stream that carries envelopes of several kinds.
pub fn holds<T: Enveloped>(envelope: &[u8]) -> bool {
    envelope.starts_with(&(T::KIND as u16).to_le_bytes())
}

pub fn decode<T: Enveloped>(bytes: &[u8]) -> Result<T, CodecError> {
    check_size::<T>(bytes.len())?;
    let Some((header, body)) = bytes.split_first_chunk::<HEADER_BYTES>() else {
        return Err(malformed::<T>("it is cut short"));
    };
    let kind = u16::from_le_bytes([header[0], header[1]]);
    let version = u16::from_le_bytes([header[2], header[3]]);
    if kind != T::KIND as u16 {
        return Err(CodecError::WrongKind { expected: T::KIND, found: kind });
    }
    if version != T::VERSION {
        return Err(CodecError::WrongVersion { kind: T::KIND, found: version, supported: T::VERSION });
    }
    // bincode allocates whatever length a string claims, up to a limit that counts decoded
    // widths. So the limit follows the input, with room for one-byte integers that widen.
    if body.len() <= 64 * KIB {
        decode_body(body, standard().with_limit::<MIB>())
    } else if body.len() <= 2 * MIB {
        decode_body(body, standard().with_limit::<{ 32 * MIB }>())
    } else if body.len() <= 32 * MIB {
        decode_body(body, standard().with_limit::<{ 256 * MIB }>())
    } else {
        decode_body(body, standard().with_limit::<{ 1024 * MIB }>())
    }
}

fn decode_body<T: Enveloped>(body: &[u8], config: impl Config) -> Result<T, CodecError> {
    let (value, used) = bincode::serde::decode_from_slice(body, config).map_err(malformed::<T>)?;
    if used != body.len() {
        return Err(malformed::<T>("bytes follow its end"));
    }
    Ok(value)
}

fn malformed<T: Enveloped>(detail: impl ToString) -> CodecError {
    CodecError::Malformed { kind: T::KIND, detail: detail.to_string() }
}

/// For `#[serde(deserialize_with)]` on a list whose items are far larger in memory than on the wire.
pub fn at_most<'de, const MAX: usize, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct Items<const MAX: usize, T>(PhantomData<T>);

    impl<'de, const MAX: usize, T: Deserialize<'de>> de::Visitor<'de> for Items<MAX, T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "a list of at most {MAX} items")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut source: A) -> Result<Vec<T>, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = source.next_element()? {
                if items.len() == MAX {
                    return Err(de::Error::invalid_length(MAX + 1, &self));
                }
                items.push(item);
            }
            Ok(items)
        }
    }

    deserializer.deserialize_seq(Items::<MAX, T>(PhantomData))
}

/// An envelope behind its length, for streams and append-only files.
pub fn frame<T: Enveloped>(value: &T) -> Vec<u8> {
    let envelope = encode(value);
    [&(envelope.len() as u32).to_be_bytes(), envelope.as_slice()].concat()
}

/// Reads one [`frame`].
pub fn read_frame<T: Enveloped>(reader: &mut impl std::io::Read) -> std::io::Result<T> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    check_size::<T>(length)?;
    let mut envelope = vec![0; length];
    reader.read_exact(&mut envelope)?;
    Ok(decode(&envelope)?)
}

impl From<CodecError> for std::io::Error {
    fn from(error: CodecError) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}

/// Bytes that are equal for equal values. They are for hashing, and are never read back.
pub fn fingerprint(value: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, standard()).expect("model types always encode")
}
