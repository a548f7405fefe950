//! When a request may be sent again.

use std::time::Duration;

use http::{HeaderMap, Method, Response, StatusCode, header::RETRY_AFTER};
use tower::BoxError;

/// A request that got no response.
pub(super) struct Failure {
    pub(super) error: BoxError,
    /// The server did not act on it, or it only reads.
    pub(super) may_repeat: bool,
}

/// The `Retry-After` of a request that is safe to repeat. A write that got a 5xx may have
/// happened, so it is not repeated.
pub(super) fn safe_pause<B>(method: &Method, response: &Response<B>) -> Option<Duration> {
    let code = response.status();
    let is_safe =
        code == StatusCode::TOO_MANY_REQUESTS || code.is_server_error() && method.is_safe();
    retry_after(response.headers()).filter(|_| is_safe)
}

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}
