//! The order in which the objects of a bundle are written. They are removed in the opposite one.

use confed_model::Kind;
use serde_json::Value;

use super::rbac;

/// When an object is written, from first to last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WritePhase {
    /// Namespaces and CRDs, which other objects cannot exist without.
    Foundation,
    /// What workloads use.
    Support,
    /// What runs pods.
    Workload,
    /// Custom resources, and what points at a workload. One of these may be refused until a later object exists.
    Dependent,
    /// Webhooks and API services, which make the API server call a workload.
    Extension,
}

impl WritePhase {
    /// The phase of objects of `kind`.
    pub fn of(kind: &Kind) -> Self {
        match (kind.group(), kind.name()) {
            ("", "Namespace") | ("apiextensions.k8s.io", _) => Self::Foundation,
            ("", "Pod" | "ReplicationController") | ("apps" | "batch", _) => Self::Workload,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Self::Extension,
            ("networking.k8s.io", "IngressClass" | "NetworkPolicy")
            | ("" | "node.k8s.io" | "scheduling.k8s.io" | "storage.k8s.io" | rbac::GROUP, _) => {
                Self::Support
            }
            _ => Self::Dependent,
        }
    }
}

/// Whether `kind` is CustomResourceDefinition.
pub fn is_definition(kind: &Kind) -> bool {
    kind.as_str() == "CustomResourceDefinition.apiextensions.k8s.io"
}

/// Whether the API server has yet to serve the kind that `definition` defines, and may still do so.
pub fn is_being_established(definition: &Value) -> bool {
    let mut conditions = definition["status"]["conditions"].as_array().into_iter().flatten();
    !conditions.any(|it| {
        (it["type"] == "Established" && it["status"] == "True")
            || (it["type"] == "NamesAccepted" && it["status"] == "False")
    })
}

pub(crate) fn defines(definition: &Value, kind: &Kind) -> bool {
    let spec = &definition["spec"];
    spec["group"] == kind.group() && spec["names"]["kind"] == kind.name()
}
