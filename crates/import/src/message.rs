//! The messages that an import reports.

use std::fmt;

/// How much a [`Message`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// An object is on the host.
    Done,
    /// Something is carried over with a difference, or needs attention.
    Note,
    /// Something is not carried over.
    LeftOut,
}

/// One line about one object. It holds no credential, and no value of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{subject}: {text}")]
pub struct Message {
    /// How much it matters.
    pub severity: Severity,
    /// The object, with its file and line if it has them.
    pub subject: String,
    /// The message.
    pub text: String,
}

/// Passes messages on as they are made.
pub(super) struct Reporter<'a>(pub(super) &'a mut dyn FnMut(Message));

impl Reporter<'_> {
    pub(super) fn done(&mut self, subject: impl fmt::Display, text: impl fmt::Display) {
        self.add(Severity::Done, subject, text);
    }

    pub(super) fn note(&mut self, subject: impl fmt::Display, text: impl fmt::Display) {
        self.add(Severity::Note, subject, text);
    }

    pub(super) fn left_out(&mut self, subject: impl fmt::Display, text: impl fmt::Display) {
        self.add(Severity::LeftOut, subject, text);
    }

    fn add(&mut self, severity: Severity, subject: impl fmt::Display, text: impl fmt::Display) {
        (self.0)(Message { severity, subject: subject.to_string(), text: text.to_string() });
    }
}
