use std::{fmt::Debug, io::ErrorKind};

use gridmoot_protocol::{
    codec::{self, CodecError, Enveloped, KIB, Kind, MIB},
    enveloped,
    files::Manifest,
    membership::Invitation,
    message::Message,
    outcome::{ElementResult, Ending},
    resources::CPUS,
    spec::Spec,
};
use serde::{Deserialize, Serialize};

use crate::samples::{self, forged};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Text(String);
enveloped!(Text, Token, version 3, max 100);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Numbers(Vec<u64>);
enveloped!(Numbers, Counter, version 1, max 4 * MIB);

macro_rules! for_each_sample {
    ($check:ident) => {
        $check::<Message>(samples::request(samples::needs(&[(CPUS, 2)])));
        $check::<Message>(samples::report(vec![ElementResult::bare(1, Ending::Lost("why".into()))]));
        $check::<Spec>(samples::spec());
        $check::<Manifest>(samples::manifest());
        $check::<Invitation>(samples::invitation(&samples::key(1)));
    };
}

fn is_malformed<T: Enveloped>(bytes: &[u8]) -> bool {
    matches!(codec::decode::<T>(bytes), Err(CodecError::Malformed { .. }))
}

#[test]
fn only_the_whole_envelope_reads_back() {
    fn check<T: Enveloped + PartialEq + Debug>(value: T) {
        let bytes = codec::encode(&value);
        assert_eq!(codec::decode(&bytes), Ok(value));
        assert!(is_malformed::<T>(&[&bytes[..], &[0]].concat()), "{:?} with a byte more", T::KIND);
        for length in 0..bytes.len() {
            assert!(is_malformed::<T>(&bytes[..length]), "{:?} cut to {length}", T::KIND);
        }
    }
    for_each_sample!(check);
}

#[test]
fn damaged_and_random_bytes_are_refused_or_give_a_sound_value() {
    fn check<T: Enveloped + PartialEq + Debug>(value: T) {
        let mut random = fastrand::Rng::with_seed(1);
        let sound = codec::encode(&value);
        for _ in 0..3000 {
            let mut bytes = sound.clone();
            let at = random.usize(4..bytes.len());
            match random.u8(..4) {
                0 => bytes[at] = random.u8(..),
                // These announce a wider integer.
                1 => bytes.insert(at, random.u8(251..)),
                2 => drop(bytes.remove(at)),
                _ => random.fill(&mut bytes[at..]),
            }
            if let Ok(decoded) = codec::decode::<T>(&bytes) {
                assert_eq!(codec::decode(&codec::encode(&decoded)), Ok(decoded));
            }
        }
    }
    for_each_sample!(check);
}

#[test]
fn another_kind_is_refused() {
    let refusal = codec::decode::<Spec>(&codec::encode(&samples::manifest()));
    assert_eq!(refusal, Err(CodecError::WrongKind { expected: Kind::Spec, found: Kind::Manifest as u16 }));
}

#[test]
fn an_older_or_newer_version_is_refused() {
    for found in [2u16, 4] {
        let mut bytes = codec::encode(&Text("a".into()));
        bytes[2..4].copy_from_slice(&found.to_le_bytes());
        let expected = CodecError::WrongVersion { kind: Kind::Token, found, supported: 3 };
        assert_eq!(codec::decode::<Text>(&bytes), Err(expected));
    }
}

#[test]
fn writer_and_reader_agree_on_the_size_limit() {
    let (largest, over) = (Text("a".repeat(95)), Text("a".repeat(96)));
    assert_eq!(codec::decode(&codec::try_encode(&largest).unwrap()), Ok(largest));
    let too_large = || CodecError::TooLarge { kind: Kind::Token, size: 101, limit: 100 };
    assert_eq!(codec::try_encode(&over), Err(too_large()));
    assert_eq!(codec::decode::<Text>(&codec::encode(&over)), Err(too_large()));
}

#[test]
fn nine_bytes_that_claim_a_tebibyte_are_refused() {
    assert!(is_malformed::<Text>(&forged::<Text>(1u64 << 40)));
    assert!(is_malformed::<Numbers>(&forged::<Numbers>(1u64 << 40)));
}

#[test]
fn small_integers_that_widen_eightfold_read_back() {
    for count in [64 * KIB - 8, 2 * MIB - 8] {
        let bytes = codec::encode(&Numbers(vec![1; count]));
        assert_eq!(codec::decode(&bytes).map(|Numbers(numbers)| numbers.len()), Ok(count));
    }
}

#[test]
fn frames_are_read_one_by_one_up_to_a_torn_one() {
    let bytes = ["a", "b", "torn"].map(|text| codec::frame(&Text(text.into()))).concat();
    let mut stream = &bytes[..bytes.len() - 1];
    let mut next = || codec::read_frame(&mut stream).map(|Text(text)| text).map_err(|error| error.kind());
    assert_eq!([next(), next(), next()], [Ok("a".into()), Ok("b".into()), Err(ErrorKind::UnexpectedEof)]);
}

#[test]
fn an_oversized_frame_is_refused_by_its_length_alone() {
    assert_eq!(codec::read_frame::<Text>(&mut &[0xff; 4][..]).unwrap_err().kind(), ErrorKind::InvalidData);
}
