//! Propagation and ClusterPropagation.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    DNS_LABEL, DNS_NAME, GoDuration, HealthRule, Labels, Override, PropagationStatus, Rollout,
    Selector, Source,
};

/// What to copy, where to, and how.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "confed.dev",
    version = "v1alpha1",
    kind = "Propagation",
    namespaced,
    shortname = "prop",
    category = "confed",
    status = "PropagationStatus",
    derive = "PartialEq",
    doc = "Copies objects of its own namespace to the namespace of the same name in member clusters."
)]
#[serde(rename_all = "camelCase")]
pub struct PropagationSpec {
    /// The objects on the host to copy.
    #[schemars(length(max = 256))]
    pub sources: Vec<Source>,
    /// The members to copy them to.
    pub placement: Placement,
    /// The namespaces to copy them to in each member. If absent: the source's. For a ClusterPropagation only.
    pub target: Option<Target>,
    /// Enforce keeps copies right. CreateOnce creates them, then leaves them to the member. Observe only reports.
    #[serde(default)]
    pub mode: Mode,
    /// For a target that exists and is not confed's: Report leaves it, Adopt takes it if its content is the same,
    /// and Overwrite takes it in any case.
    #[serde(default)]
    pub on_conflict: OnConflict,
    /// If true, a missing namespace is created in the member, with the host namespace's Pod Security labels.
    #[serde(default = "yes")]
    pub create_namespace: bool,
    /// If true, copies that this resource no longer wants are deleted. Deleting the resource never deletes a copy.
    #[serde(default)]
    pub prune: bool,
    /// How long a copy must have been unwanted before it is pruned.
    #[serde(default = "one_minute")]
    pub prune_after: GoDuration,
    /// The brake: if more than 20 copies, and more than this, are unwanted, they wait for `confed prune`.
    /// A percentage of all of this resource's copies, or a number.
    #[serde(default)]
    pub prune_limit: PruneLimit,
    /// If true, confed reports on the copies and writes nothing.
    #[serde(default)]
    pub suspend: bool,
    /// Changes to the copies in some members. All that match apply, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub overrides: Vec<Override>,
    /// Names the condition that says whether a copy works, or leaves a copy's health out. The first that matches applies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub health: Vec<HealthRule>,
    /// Rolls changes out in stages, and back on failure. If absent: every member at once, no history, no restarts.
    pub rollout: Option<Rollout>,
}

fn yes() -> bool {
    true
}

fn one_minute() -> GoDuration {
    GoDuration::from_secs(60)
}

/// What to copy, where to, and how.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "confed.dev",
    version = "v1alpha1",
    kind = "ClusterPropagation",
    shortname = "cprop",
    category = "confed",
    status = "PropagationStatus",
    derive = "PartialEq",
    doc = "Copies objects of any namespace, and cluster-scoped ones, to member clusters. For administrators."
)]
#[serde(transparent)]
pub struct ClusterPropagationSpec(pub PropagationSpec);

/// Members: those that are named, and those that are selected.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.members) || has(self.selector)", "message": "give members or selector; selector: {} is all members"},
]))]
pub struct Placement {
    /// MemberClusters by name.
    #[schemars(length(max = 4096), inner(length(max = 253), regex(pattern = DNS_NAME)))]
    pub members: Option<Vec<String>>,
    /// MemberClusters by label. The empty selector is all of them.
    pub selector: Option<Selector>,
}

impl Placement {
    /// The members that are given by name.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        self.members.iter().flatten().map(String::as_str)
    }

    /// Whether the member with this name and these labels is named or selected.
    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
            || self.named().any(|named| named == name)
    }
}

/// Namespaces in a member: those that are named, and those that are selected.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.namespaces) || has(self.namespaceSelector)", "message": "give namespaces or namespaceSelector; namespaceSelector: {} is all namespaces"},
]))]
pub struct Target {
    /// Namespaces by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4096), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub namespaces: Vec<String>,
    /// Namespaces by their labels in each member.
    pub namespace_selector: Option<Selector>,
}

/// What confed does about a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Mode {
    /// Create it, and keep it right.
    #[default]
    Enforce,
    /// Create it, then leave it to the member.
    CreateOnce,
    /// Only report whether it is right.
    Observe,
}

/// What confed does about a target that exists and is not its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum OnConflict {
    /// Leave it, and report a conflict.
    #[default]
    Report,
    /// Take it if its content is the same.
    Adopt,
    /// Take it.
    Overwrite,
}

/// How many copies may be pruned without `confed prune`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "Value")]
#[schemars(inline, extend("x-kubernetes-int-or-string" = true, "x-kubernetes-validations" = [{
    "rule": "type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')",
    "message": "write a percentage from 0% to 100%, or a number of copies",
}]))]
#[non_exhaustive]
pub enum PruneLimit {
    /// A share of all of the Propagation's copies.
    Percent(u8),
    /// A number of copies.
    Count(u64),
}

impl Default for PruneLimit {
    fn default() -> Self {
        Self::Percent(50)
    }
}

impl PruneLimit {
    /// Whether pruning `unwanted` of `all` copies goes past the limit.
    pub fn is_exceeded(self, unwanted: u64, all: u64) -> bool {
        match self {
            Self::Percent(percent) => unwanted * 100 > all * u64::from(percent),
            Self::Count(count) => unwanted > count,
        }
    }
}

impl TryFrom<Value> for PruneLimit {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let percent =
            || value.as_str()?.strip_suffix('%')?.parse().ok().filter(|percent| *percent <= 100);
        (value.as_u64().map(Self::Count).or_else(|| percent().map(Self::Percent))).ok_or_else(
            || format!("{value} is not a percentage such as 50%, or a number of copies"),
        )
    }
}

impl From<PruneLimit> for Value {
    fn from(limit: PruneLimit) -> Self {
        match limit {
            PruneLimit::Percent(percent) => format!("{percent}%").into(),
            PruneLimit::Count(count) => count.into(),
        }
    }
}
