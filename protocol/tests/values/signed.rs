use gridmoot_protocol::{
    codec::{self, CodecError, Enveloped},
    ids::FederationId,
    membership::Member,
    signed::{Signed, VerifyError},
    spec::Spec,
};
use serde::{Deserialize, Serialize};

use crate::samples::{key, spec};

const FEDERATION: FederationId = FederationId([1; 32]);

/// A signed value on its way, which the receiver may take for any type.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Carried<T>(Signed<T>);

impl<T> Enveloped for Carried<T> {
    const KIND: codec::Kind = codec::Kind::Message;
    const VERSION: u16 = 1;
    const MAX_BYTES: usize = codec::MIB;
}

fn sent() -> Vec<u8> {
    codec::encode(&Carried(key(1).sign(FEDERATION, &spec()).unwrap()))
}

fn received<T>(bytes: &[u8]) -> Result<Signed<T>, CodecError> {
    codec::decode(bytes).map(|Carried(signed)| signed)
}

#[test]
fn a_signed_value_arrives_with_its_signer() {
    let signed = received::<Spec>(&sent()).unwrap();
    assert_eq!((signed.signer(), signed.verify(FEDERATION)), (key(1).id(), Ok(spec())));
}

#[test]
fn a_signature_is_void_in_another_federation() {
    assert_eq!(received::<Spec>(&sent()).unwrap().verify(FederationId([2; 32])), Err(VerifyError::Signature));
}

#[test]
fn a_signed_spec_cannot_pass_for_a_certificate() {
    let verdict = received::<Member>(&sent()).unwrap().verify(FEDERATION);
    assert!(matches!(verdict, Err(VerifyError::Codec(CodecError::WrongKind { .. }))), "{verdict:?}");
}

#[test]
fn a_change_to_any_byte_is_noticed() {
    let sent = sent();
    for at in 0..sent.len() {
        let mut bytes = sent.clone();
        bytes[at] ^= 1 << (at % 8);
        if let Ok(signed) = received::<Spec>(&bytes) {
            assert_eq!(signed.verify(FEDERATION), Err(VerifyError::Signature), "byte {at}");
        }
    }
}

#[test]
fn a_value_too_large_to_read_back_is_not_signed() {
    let huge = Spec { name: "a".repeat(Spec::MAX_BYTES), ..spec() };
    assert!(matches!(key(1).sign(FEDERATION, &huge), Err(CodecError::TooLarge { .. })));
}
