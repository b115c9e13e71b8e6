//! Signatures over the bytes as sent.

use std::{marker::PhantomData, sync::Arc};

use libp2p_identity::ed25519;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{
    codec::{self, CodecError, Enveloped},
    ids::{Digest, FederationId, SiteId},
};

const SIGNATURE_BYTES: usize = 64;

/// A site's secret key.
#[derive(Clone)]
pub struct SiteKey(ed25519::Keypair);

impl SiteKey {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(ed25519::SecretKey::try_from_bytes(seed).expect("any 32 bytes are a key").into())
    }

    /// The public key. A site's first is its id for good.
    pub fn id(&self) -> SiteId {
        SiteId(self.0.public().to_bytes())
    }

    pub fn keypair(&self) -> libp2p_identity::Keypair {
        self.0.clone().into()
    }

    pub fn sign<T: Enveloped>(&self, federation: FederationId, value: &T) -> Result<Signed<T>, CodecError> {
        let envelope = codec::try_encode(value)?;
        let signature = ByteBuf::from(self.0.sign(&covered(federation, &envelope)));
        let parts = Parts { signer: self.id(), envelope: envelope.into(), signature };
        Ok(Signed { parts: Arc::new(parts), content: PhantomData })
    }
}

/// The envelope's kind is the purpose tag, so a signed advert cannot pass for a signed spec.
fn covered(federation: FederationId, envelope: &[u8]) -> Vec<u8> {
    [b"gridmoot".as_slice(), &federation.0, &Digest::of(envelope).0].concat()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Signed<T> {
    parts: Arc<Parts>,
    #[serde(skip)]
    content: PhantomData<fn() -> T>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Parts {
    signer: SiteId,
    envelope: ByteBuf,
    signature: ByteBuf,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum VerifyError {
    #[error("the signature is not valid in this federation")]
    Signature,
    #[error(transparent)]
    Codec(#[from] CodecError),
}

impl<T: Enveloped> Signed<T> {
    /// Who claims to have signed. Only [`Self::verify`] proves it.
    pub fn signer(&self) -> SiteId {
        self.parts.signer
    }

    pub fn verify(&self, federation: FederationId) -> Result<T, VerifyError> {
        let Parts { signer, envelope, signature } = &*self.parts;
        let key = ed25519::PublicKey::try_from_bytes(&signer.0).map_err(|_| VerifyError::Signature)?;
        if !key.verify(&covered(federation, envelope), signature) {
            return Err(VerifyError::Signature);
        }
        Ok(self.peek()?)
    }

    pub fn is_well_formed(&self) -> bool {
        self.parts.signature.len() == SIGNATURE_BYTES
    }

    /// Names this very signature.
    pub fn digest(&self) -> Digest {
        Digest::of(&codec::fingerprint(self))
    }

    /// The content without a check, for what this site verified before storing it.
    pub fn peek(&self) -> Result<T, CodecError> {
        codec::decode(&self.parts.envelope)
    }
}
