//! confed's custom resources, without a client. `config/crd/` is generated from these types.

mod check;
pub mod conditions;
mod crd;
mod duration;
mod health;
mod hold;
mod member;
mod overrides;
mod propagation;
mod request;
mod rollout;
mod source;
mod status;
mod window;

pub use check::{Check, CheckState, CheckStatus};
pub use confed_model::{Labels, Reason, Requirement, Selector, SelectorOperator};
pub use crd::crd_files;
pub use duration::GoDuration;
pub use health::HealthRule;
pub use hold::Hold;
pub use member::{
    AllowedNamespaces, Credentials, MemberCluster, MemberClusterSpec, MemberClusterStatus,
    MemberLimits, Provider, member_key, member_kind,
};
pub use overrides::{FilePatch, ImageRewrite, Override, PatchOperation, PatchVerb, SourceFilter};
pub use propagation::{
    ClusterPropagation, ClusterPropagationSpec, Mode, OnConflict, Placement, Propagation,
    PropagationSpec, PruneLimit, Target,
};
pub use request::{TenantAction, TenantRequest, TenantRequestSpec, TenantRequestStatus};
pub use rollout::{
    Approval, ApprovalPolicy, ForwardStatus, HistoryEntry, OnFailure, RevisionChange, Rollout,
    RolloutPhase, RolloutStatus, Share, Stage, StageStatus,
};
pub use source::{KeyMapping, Source, SourceRollout, Unpack};
pub use status::{CopyCounts, HealthCounts, MemberCounts, MemberEntry, Problem, PropagationStatus};
pub use window::{Window, WindowKind};

/// The `apiVersion` of every resource here.
pub const API_VERSION: &str = "confed.dev/v1alpha1";

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const DNS_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
const DATA_KEY: &str = "^[-._a-zA-Z0-9]+$";
const OBJECT_NAME: &str = "^[^/%\\s]+$";
const KIND_NAME: &str = "^[A-Z][A-Za-z0-9]*$";
