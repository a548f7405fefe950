//! What people ask of a rollout through annotations, which GitOps tools leave alone.

use confed_api::Labels;
use jiff::Timestamp;

use super::Revision;

/// `true` keeps every revision from reaching another member. A time in RFC 3339 does so until then.
pub const PAUSED: &str = "confed.dev/paused";

/// `REVISION:STAGE` pairs with commas, like `spec.rollout.approvals`.
pub const APPROVE: &str = "confed.dev/approve";

/// `REVISION:MEMBER` pairs with commas: that revision's rollout does not wait for that member.
pub const SKIP: &str = "confed.dev/skip";

/// `REVISION`: that revision goes on although one of its files no longer parses.
pub const ALLOW_BROKEN_FILES: &str = "confed.dev/allow-broken-files";

/// A [`Command`] and a time. It is carried out once for each value.
pub const ORDER: &str = "confed.dev/order";

/// Something to do once. It names the assigned revision, and is void for any other.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command {
    /// `undo REVISION TO`: return every member to `to`.
    Undo {
        /// The assigned revision.
        revision: Revision,
        /// A revision that once passed every stage.
        to: Revision,
    },
    /// `retry REVISION`: try a revision again that failed or was undone.
    Retry(Revision),
}

impl Command {
    /// The value of [`ORDER`] that gives this command at `now`.
    pub fn given_at(&self, now: Timestamp) -> String {
        match self {
            Self::Undo { revision, to } => format!("undo {revision} {to} {now:.3}"),
            Self::Retry(revision) => format!("retry {revision} {now:.3}"),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["undo", revision, to, ..] => {
                Some(Self::Undo { revision: revision.into(), to: to.into() })
            }
            ["retry", revision, ..] => Some(Self::Retry(revision.into())),
            _ => None,
        }
    }
}

/// A Propagation's annotations, read as commands.
#[derive(Clone, Copy, Debug)]
pub struct Commands<'a>(pub &'a Labels);

impl<'a> Commands<'a> {
    /// Whether a person has paused the rollout, and that has not ended at `now`.
    pub fn paused(self, now: Timestamp) -> bool {
        let text = self.text(PAUSED);
        // A mistyped time must not let a revision through.
        let is_mistyped = text.len() > 1 && text.starts_with(|c: char| c.is_ascii_digit());
        self.pause_end().map_or(text == "true" || is_mistyped, |end| now < end)
    }

    /// When the pause ends by itself, if it does.
    pub fn pause_end(self) -> Option<Timestamp> {
        self.text(PAUSED).parse().ok()
    }

    /// Whether a person has let `revision` go on with files that no longer parse.
    pub fn allows_broken_files(self, revision: &Revision) -> bool {
        self.text(ALLOW_BROKEN_FILES) == revision.as_str()
    }

    /// The names that the list `annotation` pairs with `revision`.
    pub fn listed(self, annotation: &str, revision: &str) -> impl Iterator<Item = &'a str> {
        let pairs = self.text(annotation).split(',').filter_map(|pair| pair.trim().split_once(':'));
        pairs.filter(move |(listed, _)| *listed == revision).map(|(_, name)| name)
    }

    /// The list `annotation` with `names` added for `revision`, and without other revisions' pairs.
    pub fn adding(self, annotation: &str, revision: &str, names: &[&'a str]) -> String {
        let mut names: Vec<_> = self.listed(annotation, revision).chain(names.to_vec()).collect();
        names.sort_unstable();
        names.dedup();
        names.iter().map(|name| format!("{revision}:{name}")).collect::<Vec<_>>().join(",")
    }

    /// The value of [`ORDER`], cut to a length that fits in a status.
    pub fn order(self) -> &'a str {
        let text = self.text(ORDER);
        &text[..text.floor_char_boundary(200)]
    }

    fn text(self, annotation: &str) -> &'a str {
        self.0.get(annotation).map_or("", String::as_str)
    }
}
