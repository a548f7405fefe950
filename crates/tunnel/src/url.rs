//! Where the operator's listener is.

use std::str::FromStr;

use http::Uri;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// The address that agents and commands dial. `wss` and `ws` are taken as `https` and `http`.
#[derive(
    Clone, Debug, PartialEq, Eq, derive_more::Display, SerializeDisplay, DeserializeFromStr,
)]
pub struct TunnelUrl(Uri);

impl TunnelUrl {
    pub(crate) fn uri(&self) -> &Uri {
        &self.0
    }

    /// The same address, with the scheme `ws` or `wss`.
    pub(crate) fn websocket(&self) -> String {
        self.to_string().replacen("http", "ws", 1)
    }
}

impl FromStr for TunnelUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXAMPLE: &str = "give a URL such as https://confed.example.com";
        let uri: Uri = match text.split_once("://").ok_or(EXAMPLE)? {
            ("https" | "wss", rest) => format!("https://{rest}").parse().map_err(|_| EXAMPLE)?,
            ("http" | "ws", rest) => format!("http://{rest}").parse().map_err(|_| EXAMPLE)?,
            _ => return Err(EXAMPLE),
        };
        let authority = uri.authority().filter(|it| !it.host().is_empty()).ok_or(EXAMPLE)?;
        if authority.as_str().contains('@') {
            return Err("the URL cannot have a user name or a password");
        }
        if authority.as_str() != authority.host() && authority.port_u16().is_none() {
            return Err("the URL's port must be a number up to 65535");
        }
        Ok(Self(uri))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_needs_a_known_scheme_and_a_host() {
        for (given, dialed) in [
            ("https://a.test", "wss://a.test/"),
            ("wss://a.test:8443/confed", "wss://a.test:8443/confed"),
            ("ws://[::1]:1", "ws://[::1]:1/"),
        ] {
            assert_eq!(given.parse::<TunnelUrl>().unwrap().websocket(), dialed);
        }
        for bad in ["", "a.test:443", "ftp://a", "https://", "https://u:p@a", "http://a:99999"] {
            assert!(bad.parse::<TunnelUrl>().is_err(), "{bad}");
        }
    }
}
