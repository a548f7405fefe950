//! The status of a Propagation or ClusterPropagation.

use confed_model::text::shortened;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Hold, Reason, RolloutStatus, conditions::Condition};

/// How the copies stand.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PropagationStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// Stands for the state of the sources that this status describes. It tells nothing of a Secret's values.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sources_digest: String,
    /// The last value of the annotation check.confed.dev/requested after which the sources were read anew.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub observed_check: String,
    /// Ready is true when some member is placed, and each holds the newest content. Healthy is true when the copies
    /// work in each; it is absent if all are ConfigMaps and Secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The placed members, counted.
    pub member_counts: Option<MemberCounts>,
    /// The copies in all members, counted.
    pub copy_counts: Option<CopyCounts>,
    /// The copies in all members that have a health, counted by it.
    pub health_counts: Option<HealthCounts>,
    /// The placed members, worst first; at most 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberEntry>,
    /// What is wrong, or worth knowing; at most 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// The copies that are left alone for now, from the annotation confed.dev/hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Hold>,
    /// The copies that are not healthy, worst first; at most 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub health_problems: Vec<Problem>,
    /// The kinds that a Propagation lists, or has listed and still has copies or checkpoints of. To prune or roll out,
    /// its author needs rights over them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<String>,
    /// Digests of the selectors that have matched something, or left no copy unwanted. While another matches nothing,
    /// nothing is pruned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proven_selectors: Vec<String>,
    /// Where the rollout stands, if the spec has one.
    pub rollout: Option<RolloutStatus>,
}

impl PropagationStatus {
    /// Whether it reports on copies without `sourcesDigest`, `kinds` and `provenSelectors`, as 0.1 stored it.
    pub fn lacks_records(&self) -> bool {
        self.member_counts.is_some() && self.sources_digest.is_empty()
    }
}

/// Members, counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MemberCounts {
    /// Members that the placement chooses.
    pub placed: u32,
    /// Of those, the members that hold all that they are due.
    pub synced: u32,
    /// Of those, the members that confed cannot reach.
    pub unreachable: u32,
}

/// Copies, counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CopyCounts {
    /// Copies that should exist.
    pub desired: u32,
    /// Copies that are right.
    pub synced: u32,
    /// Copies that could not be rendered or written.
    pub failed: u32,
    /// Copies whose name is taken by someone else.
    pub conflicts: u32,
    /// Copies that differ or are missing, and that confed is not repairing just now.
    pub drifted: u32,
    /// Copies that exist and are no longer wanted.
    pub unwanted: u32,
}

/// Copies other than ConfigMaps and Secrets, counted by their health.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HealthCounts {
    /// Copies that work.
    pub healthy: u32,
    /// Copies that are on their way.
    pub progressing: u32,
    /// Copies that have failed, or say that they do not work.
    pub unhealthy: u32,
    /// Copies that confed cannot see.
    pub unknown: u32,
}

/// How one member stands.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MemberEntry {
    /// The MemberCluster's name.
    pub name: String,
    /// Failed, Conflict, Unreachable, Drifted, Progressing or Synced.
    pub state: String,
    /// The cause of that state, as one CamelCase word.
    #[serde(default, skip_serializing_if = "Reason::is_empty")]
    #[schemars(with = "String")]
    pub reason: Reason,
    /// The worst health of its copies: Unhealthy, Unknown, Progressing or Healthy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub health: String,
    /// The images in the pod templates of its copies, as the member holds them; at most 16.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// How many further images there are.
    #[serde(rename = "moreImages")]
    pub more_images: Option<u32>,
    /// The member's stage, under a rollout.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stage: String,
    /// The revision that the member holds, under a rollout.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// The revision that the member is due, under a rollout.
    #[serde(default, rename = "assignedRevision", skip_serializing_if = "String::is_empty")]
    pub assigned_revision: String,
}

/// One thing that is wrong, or worth knowing.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Problem {
    /// The member that it is about, if it is about one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub member: String,
    /// The object that it is about, if it is about one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub object: String,
    /// The cause, as one CamelCase word.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// The cause and the remedy, for people.
    pub message: String,
}

impl Problem {
    const LONGEST_MESSAGE: usize = 512;

    /// A problem with the resource as a whole. A long message is cut.
    pub fn new(reason: impl Into<Reason>, message: impl Into<String>) -> Self {
        let message = shortened(&message.into(), Self::LONGEST_MESSAGE);
        Self { reason: reason.into(), message, ..Self::default() }
    }

    /// Its member, object and message on one line.
    pub fn one_line(&self) -> String {
        let parts = [self.member.as_str(), &self.object, &self.message];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    }

    /// The same problem, in one member.
    pub fn in_member(self, member: impl ToString) -> Self {
        Self { member: member.to_string(), ..self }
    }

    /// The same problem, about one object.
    pub fn about(self, object: impl ToString) -> Self {
        Self { object: object.to_string(), ..self }
    }
}
