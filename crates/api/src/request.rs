//! TenantRequest.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What is asked for.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "confed.dev",
    version = "v1alpha1",
    kind = "TenantRequest",
    namespaced,
    status = "TenantRequestStatus",
    doc = "A request to the operator about this namespace, from someone who may not read the operator's. The confed command creates and deletes these."
)]
#[serde(rename_all = "camelCase")]
pub struct TenantRequestSpec {
    /// DiffRevisions, ListOrphans or DeleteOrphans.
    pub action: TenantAction,
    /// The Propagation in this namespace. For orphans it may be gone, and if absent means any.
    #[schemars(length(min = 1, max = 253), regex(pattern = crate::DNS_NAME))]
    pub propagation: Option<String>,
    /// The kinds whose content is shown or whose copies are deleted, as KIND or KIND.GROUP. The author needs get or delete on each.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(max = 320)))]
    pub kinds: Vec<String>,
    /// DiffRevisions: the older revision. If absent: no content.
    #[schemars(length(max = 63))]
    pub from: Option<String>,
    /// DiffRevisions: the newer revision.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub to: String,
    /// For orphans: the members to look in. If absent: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4096), inner(length(max = 253)))]
    pub members: Vec<String>,
    /// For orphans: if true, also the copies that a Propagation no longer wants.
    #[serde(default)]
    pub unwanted: bool,
    /// DeleteOrphans: the IDs of the copies, from the answer to ListOrphans. A copy that has changed since has another ID.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4096), inner(length(max = 64)))]
    pub copies: Vec<String>,
}

/// What a tenant can ask of the operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TenantAction {
    /// What changes from one revision of a rollout to another.
    #[default]
    DiffRevisions,
    /// The copies that `confed prune` would delete.
    ListOrphans,
    /// Delete some of those.
    DeleteOrphans,
}

/// The operator's answer. It has one of its fields.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantRequestStatus {
    /// The result, as JSON for the confed command.
    pub result: Option<String>,
    /// Why there is none.
    pub error: Option<String>,
}
