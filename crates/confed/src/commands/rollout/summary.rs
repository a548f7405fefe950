//! A rollout for programs: `confed rollout status -o json`.

use confed_api::{Hold, MemberEntry, Problem, RolloutStatus};
use serde::Serialize;

use super::subject::Subject;

/// `status.rollout`, with what else a script needs to know.
#[derive(Serialize)]
pub(super) struct Summary<'a> {
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    name: &'a str,
    /// The status describes the present spec.
    current: bool,
    ready: bool,
    #[serde(flatten)]
    rollout: &'a RolloutStatus,
    members: &'a [MemberEntry],
    problems: &'a [Problem],
    holds: &'a [Hold],
}

impl<'a> Summary<'a> {
    pub(super) fn of(subject: &'a Subject) -> Self {
        let Subject { owner, status, rollout, is_current, .. } = subject;
        Self {
            kind: owner.kind_name(),
            namespace: owner.namespace(),
            name: owner.name(),
            current: *is_current,
            ready: *is_current && subject.ready().is_some_and(|ready| ready.is_true()),
            rollout,
            members: &status.members,
            problems: &status.problems,
            holds: &status.holds,
        }
    }
}
