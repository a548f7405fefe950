//! What the pages are rendered from. It holds no annotation or override, as those may hold secrets.

use std::sync::Arc;

use anyhow::Context as _;
use confed_api::{Labels, MemberClusterSpec, MemberEntry, Problem, Rollout, Source};
use confed_inspect::{Leader, MemberRow, PropagationRow};
use confed_model::Owner;
use confed_planner::rollout::{Commands, commands::PAUSED};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::tone::Tone;

pub(crate) struct Snapshot {
    /// The host's address.
    pub(crate) host: String,
    /// The one namespace that is watched, if not all are.
    pub(crate) namespace: Option<String>,
    pub(crate) propagations: Vec<Arc<Propagation>>,
    /// `None` if the caller may not list them.
    pub(crate) members: Option<Vec<Arc<Member>>>,
    /// Whether a first list is still under way, so that what is absent may yet exist.
    pub(crate) is_loading: bool,
    pub(crate) outage: Option<Outage>,
    pub(crate) operator: Leader,
}

/// Why the snapshot may be out of date.
#[derive(Clone, PartialEq)]
pub(crate) struct Outage {
    pub(crate) since: Timestamp,
    pub(crate) cause: String,
}

impl Snapshot {
    pub(crate) fn propagation(&self, owner: &Owner) -> anyhow::Result<&Propagation> {
        self.propagations.iter().map(Arc::as_ref).find(|it| it.owner == *owner).with_context(|| {
            format!("There is no {}, or it is not among those that are shown.", owner.describe())
        })
    }

    pub(crate) fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().flatten().map(Arc::as_ref).find(|it| it.row.name == name)
    }
}

#[derive(PartialEq)]
pub(crate) struct Propagation {
    pub(crate) owner: Owner,
    pub(crate) row: PropagationRow,
    pub(crate) labels: Labels,
    pub(crate) sources: Vec<Source>,
    pub(crate) rollout: Option<Rollout>,
    /// The annotation that pauses it, if it has that.
    pause: Labels,
    /// The members that its status reports a trouble in, each with its tone.
    pub(crate) troubles: Vec<(String, Tone)>,
    pub(crate) unlisted: Unlisted,
}

/// What a status tells of a member that it does not list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unlisted {
    NotPlaced,
    /// It is well, or not placed.
    NoProblem,
    NotKnown,
}

impl Unlisted {
    pub(crate) fn of(row: &PropagationRow) -> Self {
        if row.ready().is_none() || row.status.member_counts.is_none() {
            Self::NotKnown
        } else if !row.is_capped() {
            Self::NotPlaced
        // The worst come first, so a list with room for a well member leaves out only well ones.
        } else if row.status.members.iter().any(|it| Tone::of_entry(it).is_well()) {
            Self::NoProblem
        } else {
            Self::NotKnown
        }
    }
}

/// A problem may name a member that is in sync, such as a canary whose workload crashes, and that
/// the list of members therefore has no room for.
fn troubles(row: &PropagationRow) -> Vec<(String, Tone)> {
    let listed = row.status.members.iter().map(|it| (&it.name, Tone::of_entry(it)));
    let named = problems(row).map(|it| (&it.member, Tone::Warning));
    let troubles = listed.chain(named).filter(|(name, tone)| !tone.is_well() && !name.is_empty());
    troubles.unique_by(|(name, _)| *name).map(|(name, tone)| (name.clone(), tone)).collect()
}

impl Propagation {
    pub(crate) fn of(object: &Value) -> Self {
        let (row, metadata, spec) =
            (PropagationRow::of(object), &object["metadata"], &object["spec"]);
        let pause = metadata["annotations"][PAUSED].as_str();
        Self {
            owner: row.owner(),
            troubles: troubles(&row),
            unlisted: Unlisted::of(&row),
            row,
            labels: Labels::deserialize(&metadata["labels"]).unwrap_or_default(),
            sources: Vec::deserialize(&spec["sources"]).unwrap_or_default(),
            rollout: Rollout::deserialize(&spec["rollout"]).ok(),
            pause: pause.map(|value| (PAUSED.to_owned(), value.to_owned())).into_iter().collect(),
        }
    }

    pub(crate) fn is_paused(&self) -> bool {
        Commands(&self.pause).paused(Timestamp::now())
    }

    pub(crate) fn entry(&self, member: &str) -> Option<&MemberEntry> {
        self.row.status.members.iter().find(|entry| entry.name == member)
    }

    /// The first problem that names `member`, unless its entry already shows that it is not well.
    pub(crate) fn other_problem(&self, member: &str) -> Option<&Problem> {
        let is_shown = self.entry(member).is_some_and(|it| !Tone::of_entry(it).is_well());
        problems(&self.row).find(|it| it.member == member).filter(|_| !is_shown)
    }
}

/// The object of `source` as a status writes it, unless it is selected by labels.
pub(crate) fn named_object(owner: &Owner, source: &Source) -> Option<String> {
    let (kind, name) = (source.group_kind(), source.name.as_ref()?);
    Some(match owner.namespace().or(source.namespace.as_deref()) {
        Some(namespace) => format!("{kind} {namespace}/{name}"),
        None => format!("{kind} {name}"),
    })
}

/// The problems with the content, and then those with its health.
pub(crate) fn problems(row: &PropagationRow) -> impl Iterator<Item = &Problem> {
    row.status.problems.iter().chain(&row.status.health_problems)
}

#[derive(PartialEq)]
pub(crate) struct Member {
    pub(crate) row: MemberRow,
    /// `None` if it cannot be decoded, which its status reports.
    pub(crate) spec: Option<MemberClusterSpec>,
}

impl Member {
    pub(crate) fn of(object: &Value) -> Self {
        let spec = MemberClusterSpec::deserialize(&object["spec"]).ok();
        Self { row: MemberRow::of(object), spec }
    }
}
