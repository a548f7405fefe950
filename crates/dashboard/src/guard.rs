//! Which requests are answered.
//!
//! The secret is the first segment of every path. It is not a cookie, because a browser sends a
//! cookie to every port of a host, and so to any other user who listens on loopback.

use std::{io, net::IpAddr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{
    Method,
    header::{HOST, ORIGIN},
    request::Parts,
    uri::Authority,
};
use ring::{
    digest::{SHA256, digest},
    rand::{SecureRandom, SystemRandom},
};

pub(crate) struct Guard {
    pub(crate) secret: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("The dashboard answers only as localhost or a loopback address.")]
    Host,
    #[error("The dashboard takes no request from another site.")]
    Origin,
    #[error("Open the whole link that `confed dashboard` printed. It is new for each run.")]
    Secret,
}

impl Guard {
    pub(crate) fn new() -> io::Result<Self> {
        let mut bytes = [0; 24];
        let filled = SystemRandom::new().fill(&mut bytes);
        filled.map_err(|_| io::Error::other("the system gives no random numbers"))?;
        Ok(Self { secret: BASE64_URL_SAFE_NO_PAD.encode(bytes) })
    }

    /// The path after the secret, if the request may be answered.
    pub(crate) fn admit<'a>(&self, request: &'a Parts) -> Result<&'a str, Refusal> {
        let host = request.headers.get(HOST).and_then(|host| host.to_str().ok());
        let host = host.filter(|host| is_loopback(host)).ok_or(Refusal::Host)?;
        let is_own = match request.headers.get(ORIGIN) {
            Some(origin) => origin.as_bytes().strip_prefix(b"http://") == Some(host.as_bytes()),
            None => matches!(request.method, Method::GET | Method::HEAD),
        };
        if !is_own {
            return Err(Refusal::Origin);
        }
        let path = request.uri.path().strip_prefix('/').and_then(|path| path.split_once('/'));
        let (given, rest) = path.ok_or(Refusal::Secret)?;
        // How long a comparison of digests takes tells nothing of the secret.
        let [given, secret] = [given, &self.secret].map(|text| digest(&SHA256, text.as_bytes()));
        if given.as_ref() == secret.as_ref() { Ok(rest) } else { Err(Refusal::Secret) }
    }
}

/// Any port will do, since `ssh -L` may change it. A name that DNS could rebind will not.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        !host.contains('@')
            && (name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(
        method: &str,
        path: &str,
        host: &str,
        origin: Option<&str>,
    ) -> Result<String, Refusal> {
        let mut request = http::Request::builder().method(method).uri(path).header(HOST, host);
        if let Some(origin) = origin {
            request = request.header(ORIGIN, origin);
        }
        let (request, ()) = request.body(()).unwrap().into_parts();
        Guard { secret: "key".into() }.admit(&request).map(Into::into)
    }

    #[test]
    fn only_the_whole_secret_admits() {
        assert_eq!(admit("GET", "/key/member?name=a", "127.0.0.1:1", None).unwrap(), "member");
        for path in ["/", "//", "/ke/", "/keys/", "/style.css", "/x/key/", "/?key"] {
            assert_eq!(admit("GET", path, "127.0.0.1:1", None), Err(Refusal::Secret), "{path}");
        }
        assert_ne!(Guard::new().unwrap().secret, Guard::new().unwrap().secret);
    }

    #[test]
    fn a_rebound_name_is_refused_even_with_the_secret() {
        for host in ["localhost:9", "[::1]:9", "127.0.0.2"] {
            assert!(admit("GET", "/key/", host, None).is_ok(), "{host}");
        }
        for host in
            ["a.test:1", "localhost.a.test", "127.0.0.1.a.test", "a@localhost", "0.0.0.0", ""]
        {
            assert_eq!(admit("GET", "/key/", host, None), Err(Refusal::Host), "{host}");
        }
    }

    #[test]
    fn only_the_dashboards_own_pages_may_act() {
        let post = |origin| admit("POST", "/key/confirm", "localhost:1", origin);
        assert!(post(Some("http://localhost:1")).is_ok());
        for origin in [None, Some("null"), Some("http://localhost:2"), Some("http://a.test")] {
            assert_eq!(post(origin), Err(Refusal::Origin), "{origin:?}");
        }
        assert_eq!(
            admit("GET", "/key/", "localhost:1", Some("http://a.test")),
            Err(Refusal::Origin)
        );
    }
}
