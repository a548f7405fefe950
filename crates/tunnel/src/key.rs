//! Ed25519 keys, and the secret of an invitation. None of them expires.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    signature::{Ed25519KeyPair, KeyPair},
};
use rustls::{
    crypto::ring::sign::any_eddsa_type, pki_types::PrivatePkcs8KeyDer, sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};

/// What precedes an Ed25519 key in DER (RFC 8410): as a SubjectPublicKeyInfo, and as PKCS #8.
const SPKI_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// 32 bytes, stored in base64url. They cannot be printed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Bytes32([u8; 32]);

impl Bytes32 {
    pub(crate) fn random() -> Self {
        let random = ring::rand::generate(&SystemRandom::new());
        Self(random.expect("the system has a source of randomness").expose())
    }

    pub(crate) fn digest(&self) -> Self {
        Self(digest(&SHA256, &self.0).as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

impl TryFrom<String> for Bytes32 {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|it| it.try_into().ok());
        bytes.map(Self).ok_or("expected 32 bytes in base64url")
    }
}

impl From<Bytes32> for String {
    fn from(bytes: Bytes32) -> Self {
        BASE64_URL_SAFE_NO_PAD.encode(bytes.0)
    }
}

/// The public half of a key. It displays as a fingerprint.
#[derive(
    Clone, Copy, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug, derive_more::Display,
)]
#[debug("{self}")]
#[display("{}", hex::encode(&_0.digest().0[..8]))]
pub struct PublicKey(Bytes32);

impl PublicKey {
    pub(crate) fn from_spki(der: &[u8]) -> Option<Self> {
        Some(Self(Bytes32(der.strip_prefix(SPKI_PREFIX)?.try_into().ok()?)))
    }

    /// The TLS server name by which a client asks the host for this key.
    pub(crate) fn server_name(&self) -> String {
        format!("k{self}.confed")
    }
}

/// A private key, stored as its seed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PrivateKey(Bytes32);

impl PrivateKey {
    pub(crate) fn generate() -> Self {
        Self(Bytes32::random())
    }

    pub(crate) fn public(&self) -> PublicKey {
        let pair = Ed25519KeyPair::from_seed_unchecked(&self.0.0).expect("any 32 bytes are a seed");
        PublicKey(Bytes32(pair.public_key().as_ref().try_into().expect("it has 32 bytes")))
    }

    /// The key as TLS presents it: raw, with no certificate (RFC 7250).
    pub(crate) fn for_tls(&self) -> Arc<CertifiedKey> {
        let der = PrivatePkcs8KeyDer::from([PKCS8_PREFIX, &self.0.0].concat());
        let signer = any_eddsa_type(&der).expect("any 32 bytes are a seed");
        let spki = [SPKI_PREFIX, &self.public().0.0].concat();
        Arc::new(CertifiedKey::new(vec![spki.into()], signer))
    }
}
