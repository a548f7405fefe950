//! A request as the proxy saw it.

use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, Method, Version};

/// One request, and the head of its reply once there is one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exchange {
    /// When it arrived.
    pub at: Instant,
    /// The connection that carried it, counted from 0.
    pub connection: usize,
    /// HTTP/2 or HTTP/1.1.
    pub version: Version,
    /// Its method.
    pub method: Method,
    /// Its path, without the query or the proxy's prefix.
    pub path: String,
    /// Its query, still encoded.
    pub query: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
    /// The status of the reply, even a lost one.
    pub status: Option<u16>,
    /// The headers of the reply.
    pub response_headers: HeaderMap,
}

impl Exchange {
    /// The decoded value of a query parameter.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.query.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// Whether it opens a watch.
    pub fn is_watch(&self) -> bool {
        self.parameter("watch").is_some_and(|value| value == "true" || value == "1")
    }

    /// Whether it lists a collection.
    pub fn is_list(&self) -> bool {
        self.method == Method::GET && !self.is_watch() && self.target().len() == 1
    }

    /// Whether it would change something: not a read, and not a dry run.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET && self.parameter("dryRun").is_none()
    }

    /// Whether it is about this resource, such as `configmaps`.
    pub fn is_for(&self, resource: &str) -> bool {
        self.target().first() == Some(&resource)
    }

    /// The resource, name and subresource, as far as the path has them.
    fn target(&self) -> Vec<&str> {
        let segments: Vec<_> = self.path.split('/').filter(|segment| !segment.is_empty()).collect();
        match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => match rest {
                ["namespaces", _, inner @ ..] if !inner.is_empty() => inner.to_vec(),
                _ => rest.to_vec(),
            },
            _ => Vec::new(),
        }
    }
}
