//! MemberCluster.
#![allow(clippy::duplicated_attributes, reason = "printer columns of one type repeat `type_`")]

use confed_model::{Kind, Limits, ObjectKey, marks};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DATA_KEY, DNS_LABEL, DNS_NAME, Selector, Window, conditions::Condition};

/// How to reach a member cluster, and what confed may do in it.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "confed.dev",
    version = "v1alpha1",
    kind = "MemberCluster",
    shortname = "member",
    shortname = "members",
    category = "confed",
    status = "MemberClusterStatus",
    derive = "PartialEq",
    doc = "A cluster that confed copies objects to. Placements select it by its name and labels.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.kubernetesVersion"),
    printcolumn(name = "Suspended", type_ = "boolean", json_path = ".spec.suspend"),
    printcolumn(name = "Orphans", type_ = "integer", json_path = ".status.orphans"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Expires",
        type_ = "string",
        json_path = ".status.credentialsExpireAt",
        priority = 1
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
pub struct MemberClusterSpec {
    /// Where the member's kubeconfig is.
    pub credentials: Credentials,
    /// If true, confed watches and reports on the member, and writes nothing to it.
    #[serde(default)]
    pub suspend: bool,
    /// The host namespaces whose Propagations may reach this member. If absent: all but kube-* and confed's own.
    pub allowed_namespaces: Option<AllowedNamespaces>,
    /// The only namespaces of the member in which confed reads and writes. A copy for any other, or a cluster-scoped one, fails. If absent: the whole cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 64), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub namespaces: Vec<String>,
    /// If true, confed keeps a FlowSchema and a priority level for its own traffic in the member.
    #[serde(default)]
    pub flow_control: bool,
    /// How hard confed may drive the member. What is absent comes from the operator's settings.
    pub limits: Option<MemberLimits>,
    /// When changes may reach the member, from any Propagation. Rollbacks, drift repair and Secrets do not wait.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub windows: Vec<Window>,
}

/// The kind MemberCluster.
pub fn member_kind() -> Kind {
    Kind::new(marks::GROUP, "MemberCluster")
}

/// The key of the MemberCluster `name`.
pub fn member_key(name: &str) -> ObjectKey {
    ObjectKey::new(member_kind(), "", name)
}

impl MemberClusterSpec {
    /// The defaults, with the kubeconfig in this Secret.
    pub fn with_secret(name: &str) -> Self {
        Self {
            credentials: Credentials {
                secret_name: name.into(),
                key: default_key(),
                provider: None,
            },
            suspend: false,
            allowed_namespaces: None,
            namespaces: Vec::new(),
            flow_control: false,
            limits: None,
            windows: Vec::new(),
        }
    }

    /// The member's own limits, filled in from `defaults`.
    pub fn limits_or(&self, mut defaults: Limits) -> Limits {
        if let Some(own) = &self.limits {
            defaults.qps = own.qps.unwrap_or(defaults.qps);
            defaults.burst = own.burst.unwrap_or(defaults.burst);
            defaults.concurrency = own.concurrency.unwrap_or(defaults.concurrency);
        }
        defaults
    }
}

/// A kubeconfig in a Secret. Its credentials must be inline: no exec plugin, auth provider or file path.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// The name of a Secret in the operator's namespace.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME))]
    pub secret_name: String,
    /// The Secret's key that holds the kubeconfig.
    #[serde(default = "default_key")]
    #[schemars(length(max = 253), regex(pattern = DATA_KEY))]
    pub key: String,
    /// Where tokens come from, in place of the kubeconfig's user. HostIssuer: the host's service-account issuer, for the audience confed:SECRETNAME. EKS, GKE, AKS: the operator's identity in that cloud; the Secret's key provider must say the same.
    pub provider: Option<Provider>,
}

/// A source of short-lived tokens.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Provider {
    /// The host's service-account issuer.
    HostIssuer,
    /// An AWS IAM role.
    #[serde(rename = "EKS")]
    Eks,
    /// A Google Cloud workload identity.
    #[serde(rename = "GKE")]
    Gke,
    /// A Microsoft Entra workload identity.
    #[serde(rename = "AKS")]
    Aks,
}

impl Provider {
    /// Its name in a MemberCluster.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::HostIssuer => "HostIssuer",
            Self::Eks => "EKS",
            Self::Gke => "GKE",
            Self::Aks => "AKS",
        }
    }
}

fn default_key() -> String {
    "kubeconfig".into()
}

/// Host namespaces: those that are named, and those that are selected. With neither, none.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AllowedNamespaces {
    /// Namespaces by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4096), inner(length(max = 63), regex(pattern = DNS_LABEL)))]
    pub names: Vec<String>,
    /// Namespaces by their labels on the host. It never selects kube-* or confed's own.
    pub selector: Option<Selector>,
}

/// Limits on confed's requests to one member.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MemberLimits {
    /// Requests per second, sustained.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub qps: Option<u32>,
    /// Requests that may go at once before qps applies.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub burst: Option<u32>,
    /// Requests in flight.
    #[schemars(range(min = 1, max = 1024))]
    pub concurrency: Option<u32>,
}

/// What confed last saw of the member.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberClusterStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready says whether confed can work with the member; its reason names the cause if not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The UID of the member's kube-system namespace. A second member with the same one is refused.
    #[serde(rename = "clusterID")]
    pub cluster_id: Option<String>,
    /// The version of the member's API server.
    pub kubernetes_version: Option<String>,
    /// When the stored token or certificate runs out, if it does.
    pub credentials_expire_at: Option<Time>,
    /// Copies in the member whose Propagation is gone. `confed prune` removes them.
    #[serde(default)]
    pub orphans: u32,
}
