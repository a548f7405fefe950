//! Why something could not be done, in the words of a status condition.

use std::fmt::Display;

use confed_client::Cause;

/// A failure with a named cause. It never holds a secret value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Fault {
    /// One of [`reasons`](crate::reasons), or the reason of a request's [`Cause`].
    pub reason: &'static str,
    /// One line for people, with the remedy where there is one.
    pub message: String,
}

impl Fault {
    pub(crate) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// Whether this is a request that failed for `cause`.
    pub fn is(&self, cause: Cause) -> bool {
        self.reason == cause.reason()
    }

    /// Whether the server understood the request and will go on refusing it.
    pub(crate) fn is_refusal(&self) -> bool {
        self.is(Cause::Forbidden) || self.is(Cause::Invalid)
    }

    /// Whether the server was not reached, or did not answer.
    pub(crate) fn is_unreachable(&self) -> bool {
        [Cause::Dns, Cause::Connect, Cause::Tls, Cause::Timeout].into_iter().any(|it| self.is(it))
    }

    /// The same fault, with what was being done in front.
    pub(crate) fn during(self, step: impl Display) -> Self {
        Self { message: format!("{step}: {}", self.message), ..self }
    }

    /// The same fault, with what to do about it behind.
    pub(crate) fn remedy(self, remedy: impl Display) -> Self {
        Self { message: format!("{}; {remedy}", self.message.trim_end_matches('.')), ..self }
    }
}

impl From<confed_client::Error> for Fault {
    fn from(error: confed_client::Error) -> Self {
        Self::new(error.cause().reason(), error.to_string())
    }
}
