//! Why a request failed.

use std::{error::Error as StdError, fmt::Display, sync::Arc, time::Duration};

use confed_model::Reason;

/// The most characters that a message keeps.
const LONGEST_MESSAGE: usize = 512;

/// A failed request. It displays as one line of bounded length that holds no Secret's value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    cause: Cause,
    message: Arc<str>,
    retry_after: Option<Duration>,
    fields: Box<[String]>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The kubeconfig is malformed or not allowed, or its credentials cannot be loaded.
    Kubeconfig,
    /// The server's or the proxy's name does not resolve.
    Dns,
    /// No connection could be made, or it broke.
    Connect,
    /// The TLS handshake failed.
    Tls,
    /// No answer came in time. A write may still have happened.
    Timeout,
    /// 401: the credentials are not accepted.
    Unauthorized,
    /// 403: RBAC, a quota or admission refused.
    Forbidden,
    /// 404: the object does not exist.
    NotFound,
    /// 404 on a create: the object's namespace does not exist.
    NamespaceMissing,
    /// The cluster does not serve the kind, or not in that version.
    KindMissing,
    /// 409 on a create: the name is taken.
    AlreadyExists,
    /// 409: a precondition does not hold.
    Conflict,
    /// 410: the resource version is too old.
    Expired,
    /// 422: the write changes a field that cannot change.
    Immutable,
    /// The request or its object is not acceptable.
    Invalid,
    /// 429: the server asks for fewer requests.
    Throttled,
    /// The server failed, or its answer makes no sense.
    Server,
    /// The leader gate was closed, so the request was not sent.
    Withheld,
}

impl Cause {
    /// The cause as the reason of a condition or an event.
    pub fn reason(self) -> Reason {
        match self {
            Self::Kubeconfig => Reason::InvalidKubeconfig,
            Self::Dns => Reason::DNSFailed,
            Self::Connect => Reason::ConnectionFailed,
            Self::Tls => Reason::TLSFailed,
            Self::Timeout => Reason::Timeout,
            Self::Unauthorized => Reason::Unauthorized,
            Self::Forbidden => Reason::Forbidden,
            Self::NotFound => Reason::NotFound,
            Self::NamespaceMissing => Reason::NamespaceMissing,
            Self::KindMissing => Reason::KindMissing,
            Self::AlreadyExists => Reason::AlreadyExists,
            Self::Conflict => Reason::Conflict,
            Self::Expired => Reason::Expired,
            Self::Immutable => Reason::Immutable,
            Self::Invalid => Reason::Invalid,
            Self::Throttled => Reason::Throttled,
            Self::Server => Reason::ServerError,
            Self::Withheld => Reason::Withheld,
        }
    }

    /// Whether another writer came first, so that the object has to be read again.
    pub fn is_race(self) -> bool {
        matches!(self, Self::Conflict | Self::AlreadyExists)
    }

    /// Whether the server was not reached, or did not answer.
    pub fn is_unreachable(self) -> bool {
        matches!(self, Self::Dns | Self::Connect | Self::Tls | Self::Timeout)
    }
}

impl Error {
    /// An error with `message`, which is cut to one line of at most 512 characters.
    pub fn new(cause: Cause, message: impl AsRef<str>) -> Self {
        let mut rest = message.as_ref().chars().map(|c| if c.is_control() { ' ' } else { c });
        let mut line: String = rest.by_ref().take(LONGEST_MESSAGE - 3).collect();
        if rest.next().is_some() {
            line.push_str("...");
        }
        Self { cause, message: line.trim().into(), retry_after: None, fields: Box::default() }
    }

    /// The same error, with the pause that the server asked for.
    pub fn with_retry_after(self, pause: Duration) -> Self {
        Self { retry_after: Some(pause), ..self }
    }

    /// The same error, prefixed with the step that failed.
    pub fn during(self, step: impl Display) -> Self {
        Self { message: format!("{step}: {self}").into(), ..self }
    }

    pub(crate) fn with_fields(self, fields: Box<[String]>) -> Self {
        Self { fields, ..self }
    }

    /// The fields that the server found fault with, such as `spec.ports[1].name`. None for a Secret.
    pub fn fields(&self) -> &[String] {
        &self.fields
    }

    /// The class of the failure.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// The pause that the server asked for. It is not capped.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// `result`, with a failure for the `harmless` cause turned into `None`.
    pub fn unless<T>(harmless: Cause, result: Result<T, Self>) -> Result<Option<T>, Self> {
        match result {
            Err(error) if error.cause == harmless => Ok(None),
            result => result.map(Some),
        }
    }

    /// Classifies a failure below HTTP, which happened during `step`.
    pub(crate) fn transport(step: &str, error: &(dyn StdError + 'static)) -> Self {
        let mut innermost = error;
        for link in std::iter::successors(Some(error), |link| beneath(*link)) {
            if let Some(known) = link.downcast_ref::<Self>() {
                return known.clone();
            } else if let Some(tls) = link.downcast_ref::<rustls::Error>() {
                let hint = crate::transport::tls_hint(tls);
                return Self::new(Cause::Tls, format!("{step}: TLS: {link}{hint}"));
            }
            innermost = link;
        }
        Self::new(Cause::Connect, format!("{step}: {innermost}"))
    }
}

/// `io::Error::source` skips the error that it wraps, which is the one that tells the cause.
fn beneath<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    let io = error.downcast_ref::<std::io::Error>();
    let io = io.or_else(|| error.downcast_ref::<h2::Error>()?.get_io());
    match io.and_then(std::io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_one_bounded_line() {
        let text = Error::new(Cause::Invalid, "é\n\u{1b}".repeat(10_000)).to_string();
        assert_eq!(text.chars().count(), LONGEST_MESSAGE);
        assert!(!text.contains(char::is_control));
    }
}
