//! What credentials say about themselves. Nothing here is verified: the member does that.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use x509_parser::pem::parse_x509_pem;

/// The user of a kubeconfig's current context.
#[derive(Default)]
pub(crate) struct Identity {
    /// When the token or the certificate expires; the earlier, if there are both.
    pub(crate) expires: Option<Timestamp>,
    /// The token, if it is a service account's and expires.
    pub(crate) token: Option<AccountToken>,
}

/// An expiring service-account token.
pub(crate) struct AccountToken {
    pub(crate) text: SecretString,
    pub(crate) username: String,
    pub(crate) issued: Timestamp,
    pub(crate) expires: Timestamp,
}

#[derive(Default, Deserialize)]
struct Claims {
    sub: Option<String>,
    iat: Option<i64>,
    exp: Option<i64>,
}

impl Identity {
    /// Reads what it can. Credentials that are opaque have an empty identity.
    pub(crate) fn of(kubeconfig: &[u8]) -> Self {
        let Ok(config) = confed_client::member_config(kubeconfig) else { return Self::default() };
        let user = config.auth_info;
        let claims = user.token.as_ref().and_then(claims).unwrap_or_default();
        let time = |second: Option<i64>| Timestamp::from_second(second?).ok();
        let certificate = user.client_certificate_data.as_deref().and_then(not_after);
        let token = || {
            Some(AccountToken {
                text: user.token.clone()?,
                username: claims.sub.clone().filter(|name| service_account(name).is_some())?,
                issued: time(claims.iat)?,
                expires: time(claims.exp)?,
            })
        };
        let expires = time(claims.exp).into_iter().chain(certificate).min();
        Self { expires, token: token() }
    }
}

/// The namespace and name in a service account's username.
pub(crate) fn service_account(username: &str) -> Option<(&str, &str)> {
    let plain = |part: &str| {
        !part.is_empty() && part.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-'))
    };
    let (namespace, name) = username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    (plain(namespace) && plain(name)).then_some((namespace, name))
}

fn claims(token: &SecretString) -> Option<Claims> {
    let payload = token.expose_secret().split('.').nth(1)?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

/// The end of the validity of the first certificate in `client-certificate-data`.
fn not_after(data: &str) -> Option<Timestamp> {
    let (_, pem) = parse_x509_pem(&BASE64_STANDARD.decode(data).ok()?).ok()?;
    Timestamp::from_second(pem.parse_x509().ok()?.validity().not_after.timestamp()).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn identity(user: Value) -> Identity {
        let kubeconfig = json!({
            "current-context": "used",
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1"}}],
            "contexts": [
                {"name": "other", "context": {"cluster": "c", "user": "other"}},
                {"name": "used", "context": {"cluster": "c", "user": "used"}},
            ],
            "users": [{"name": "other", "user": {"token": "x"}}, {"name": "used", "user": user}],
        });
        Identity::of(kubeconfig.to_string().as_bytes())
    }

    fn jwt(claims: Value) -> Value {
        json!({"token": format!("h.{}.s", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))})
    }

    #[test]
    fn a_service_account_token_names_its_account_and_its_life() {
        let found = identity(jwt(json!({"sub": "system:serviceaccount:a:b", "iat": 5, "exp": 9})));
        let token = found.token.unwrap();
        assert_eq!(service_account(&token.username), Some(("a", "b")));
        assert_eq!((token.issued.as_second(), token.expires.as_second()), (5, 9));
        assert_eq!(found.expires, Some(token.expires));
    }

    #[test]
    fn other_tokens_may_expire_but_cannot_be_renewed() {
        for subject in ["alice", "system:serviceaccount:a:../b"] {
            let found = identity(jwt(json!({"sub": subject, "iat": 5, "exp": 9})));
            assert!(found.expires.is_some() && found.token.is_none(), "{subject}");
        }
    }

    #[test]
    fn opaque_credentials_have_no_expiry() {
        assert_eq!(identity(json!({"token": "a.b.c"})).expires, None);
        assert_eq!(identity(jwt(json!({"exp": i64::MAX}))).expires, None);
        assert_eq!(identity(json!({"client-certificate-data": "AAAA"})).expires, None);
        assert_eq!(Identity::of(b"\xff").expires, None);
    }

    #[test]
    fn a_certificate_expires_in_either_of_its_time_formats() {
        for year in [1999, 2031, 2077] {
            let mut params = rcgen::CertificateParams::default();
            params.not_after = rcgen::date_time_ymd(year, 3, 4);
            let pem = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
            let found = identity(json!({"client-certificate-data": BASE64_STANDARD.encode(pem)}));
            assert_eq!(found.expires.unwrap().to_string(), format!("{year}-03-04T00:00:00Z"));
        }
    }
}
