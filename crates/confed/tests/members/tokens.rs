//! Service-account tokens of any age, signed with a test server's own key.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use confed_testbed::{ApiServer, Kubeconfig};
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use serde_json::Value;

fn claims(token: &str) -> Value {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
    serde_json::from_slice(&payload).unwrap()
}

/// When the token runs out, as the status shows it.
pub(crate) fn expiry(token: &str) -> String {
    jiff::Timestamp::from_second(claims(token)["exp"].as_i64().unwrap()).unwrap().to_string()
}

/// In seconds.
pub(crate) fn life(token: &str) -> i64 {
    let claims = claims(token);
    claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap()
}

/// The credentials as if `server` had issued their token so many seconds earlier.
pub(crate) fn aged(server: &ApiServer, credentials: &Kubeconfig, seconds: i64) -> Kubeconfig {
    let token = credentials.token();
    let mut claims = claims(token);
    for time in ["iat", "nbf", "exp"] {
        claims[time] = (claims[time].as_i64().unwrap() - seconds).into();
    }
    let header = token.split('.').next().unwrap();
    let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
    let key = pem::parse(std::fs::read(server.signing_key_file()).unwrap()).unwrap();
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.contents(), &random);
    let signature = key.unwrap().sign(&random, signed.as_bytes()).unwrap();
    credentials
        .clone()
        .with_token(&format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
