//! Staged rollouts.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Check, CheckStatus, DNS_LABEL, GoDuration, Placement, Reason, Window};

/// How a change reaches the members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// If true, the workloads that use a changed ConfigMap or Secret are restarted. The change is judged by their health either way.
    #[serde(default)]
    pub restart_workloads: bool,
    /// With restartWorkloads: if true, a stage passes although no workload in it proves the revision healthy; otherwise it
    /// waits for approval. Without: if true, a stage also passes where confed may not watch the workloads.
    #[serde(default)]
    pub allow_no_consumers: bool,
    /// If true, a revision goes on although a key named *.json, *.yaml, *.yml or *.toml parsed in the last known good, and no
    /// longer does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_broken_files: bool,
    /// How many workloads restart at once in one member.
    #[serde(default = "five")]
    #[schemars(range(min = 1, max = 1000))]
    pub max_concurrent_restarts: u32,
    /// The stages, in order. A member is in the first that matches it; the rest go last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub stages: Vec<Stage>,
    /// Queries that judge a revision in each member that has it, until it is complete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub checks: Vec<Check>,
    /// How long a revision is judged in every member after the last stage, before it is the last known good.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bake: GoDuration,
    /// Each lets one revision enter one stage.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub approvals: Vec<Approval>,
    /// Holds every member at this revision from the history.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub pinned_revision: String,
    /// How long a member may take to hold a revision, and each restarted workload to be healthy.
    #[serde(default = "ten_minutes")]
    pub progress_deadline: GoDuration,
    /// When a stage fails: Rollback returns to the last known good revision, and Pause waits for a person.
    #[serde(default)]
    pub on_failure: OnFailure,
    /// How many revisions are kept. The last known good and those that members hold are never dropped.
    #[serde(default = "ten")]
    #[schemars(range(min = 1, max = 100))]
    pub history_limit: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn ten_minutes() -> GoDuration {
    GoDuration::from_secs(600)
}

fn five() -> u32 {
    5
}

fn ten() -> u32 {
    10
}

/// Members that get a revision together.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    /// The stage's name.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub name: String,
    /// The members in it.
    pub placement: Placement,
    /// Takes only so many of them that this share of the placement is in this stage or an earlier one, and at least one.
    pub share: Option<Share>,
    /// How long its workloads must stay healthy before the next stage starts.
    #[serde(default)]
    pub soak: GoDuration,
    /// How many of its members change at once. If absent: all.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_concurrent: Option<u32>,
    /// Automatic, or Manual: a revision enters the stage only once it is approved.
    #[serde(default)]
    pub approval: ApprovalPolicy,
    /// The stage goes on without this many unreachable members. They get the revision when they return.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub max_unreachable: u32,
    /// When its members may be given a revision. If absent: always.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub windows: Vec<Window>,
}

/// A percentage from 1% to 100%.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline, extend("maxLength" = 8, "x-kubernetes-validations" = [{
    "rule": "self.matches('^(100|[1-9][0-9]?)%$')",
    "message": "write a whole percentage from 1% to 100%",
}]))]
pub struct Share(u8);

impl Share {
    /// This share of `count`, rounded up.
    pub fn of(self, count: usize) -> usize {
        (count * usize::from(self.0)).div_ceil(100)
    }
}

impl TryFrom<String> for Share {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let percent = text.strip_suffix('%').and_then(|number| number.parse().ok());
        (percent.filter(|percent| (1..=100).contains(percent)).map(Self))
            .ok_or_else(|| format!("{text:?} is not a whole percentage from 1% to 100%"))
    }
}

impl From<Share> for String {
    fn from(share: Share) -> Self {
        format!("{}%", share.0)
    }
}

/// Whether a stage waits for a person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ApprovalPolicy {
    /// A revision enters once the stage before has passed.
    #[default]
    Automatic,
    /// A revision also needs an approval.
    Manual,
}

/// Lets a revision enter a stage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// The stage's name.
    #[schemars(length(min = 1, max = 63))]
    pub stage: String,
    /// The revision, from status.rollout.assignedRevision.
    #[schemars(length(min = 1, max = 63))]
    pub revision: String,
}

/// What follows a failed stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum OnFailure {
    /// Members return to the last known good revision.
    #[default]
    Rollback,
    /// Members stay as they are.
    Pause,
}

/// Where the rollout stands.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// Complete, Progressing, AwaitingApproval, Paused, RollingBack or RolledBack. Once the assigned revision is complete,
    /// that of the first entry in forward, if there is one.
    pub phase: RolloutPhase,
    /// The stage that is under way or waiting.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stage: String,
    /// What the rollout is doing or waiting for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// What holds the rollout, if that is a check, a window or the bake, as one CamelCase word.
    #[serde(default, skip_serializing_if = "Reason::is_empty")]
    #[schemars(with = "String")]
    pub reason: Reason,
    /// When the window opens, or the pause, the soak or the bake ends.
    pub waiting_until: Option<Time>,
    /// The last results of the checks, the worst first. At most 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckStatus>,
    /// The revision that is being rolled out, or last was. The same content has the same revision.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub assigned_revision: String,
    /// The newest revision that passed every stage.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub last_known_good_revision: String,
    /// The stages, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// The last value of the annotation confed.dev/order that was acted on.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub observed_order: String,
    /// The revisions that are kept, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    /// The Forward sources whose newest value has not passed every stage, those that failed first. At most 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forward: Vec<ForwardStatus>,
}

/// How far the newest value of one Forward source has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ForwardStatus {
    /// The source, by the name of its copies.
    pub source: String,
    /// Progressing, RollingBack or RolledBack.
    pub phase: RolloutPhase,
    /// The stage that is under way, or that it failed in.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stage: String,
    /// What it waits for, or why it failed.
    pub message: String,
}

/// How far the assigned revision has come in one stage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StageStatus {
    /// The stage's name.
    pub name: String,
    /// Its members.
    pub members: u32,
    /// Of those, the members that hold the assigned revision.
    pub updated: u32,
    /// Whether the assigned revision has passed it.
    pub passed: bool,
}

/// The phases of a rollout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum RolloutPhase {
    /// The assigned revision has passed every stage.
    Complete,
    /// The assigned revision is on its way.
    #[default]
    Progressing,
    /// The next stage needs an approval.
    AwaitingApproval,
    /// A person, or a failure, has stopped it.
    Paused,
    /// Members are returning to the last known good revision.
    RollingBack,
    /// Members have returned to the last known good revision.
    RolledBack,
}

/// One revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryEntry {
    /// The revision.
    pub revision: String,
    /// When it was last assigned.
    pub time: Time,
    /// What came of it: Progressing, Completed, Superseded, Failed, RolledBack or Undone.
    pub outcome: String,
    /// How it differs from the revision that was assigned before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<RevisionChange>,
}

/// One object that a revision changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionChange {
    /// The object on the host.
    pub object: String,
    /// added, removed, or the fields that changed.
    pub change: String,
    /// The field managers that wrote those fields. A removal leaves no record.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub by: String,
    /// The object's annotation kubernetes.io/change-cause, if that changed too.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cause: String,
}

impl HistoryEntry {
    /// An entry. Its time is cut to the second, as the API stores it.
    pub fn at(revision: String, time: Timestamp, outcome: String) -> Self {
        let time = Time(Timestamp::from_second(time.as_second()).unwrap_or(time));
        Self { revision, time, outcome, changes: Vec::new() }
    }
}
