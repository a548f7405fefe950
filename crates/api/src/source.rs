//! What a Propagation copies.

use std::{collections::BTreeSet, ops::Not};

use confed_model::Kind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DATA_KEY, DNS_LABEL, KIND_NAME, OBJECT_NAME, Selector};

/// Objects on the host to copy: one by name, or many by label.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.name) != has(self.selector)", "message": "give either name or selector; selector: {} takes all of the kind"},
    {"rule": "!has(self.__as__) || has(self.name)", "message": "as renames one object, so it needs name instead of selector"},
    {"rule": "!has(self.__as__) || self.apiVersion.startsWith('rbac.authorization.k8s.io/') || self.__as__.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')", "message": "as must be a name that Kubernetes takes: lower-case letters, digits, '-' and '.', with a letter or digit at each end"},
    {"rule": "!has(self.__as__) || self.apiVersion != 'v1' || !(self.kind in ['Service', 'Namespace']) || (size(self.__as__) <= 63 && !self.__as__.contains('.'))", "message": "as must be a name that Kubernetes takes: that of a Service or Namespace has no '.' and at most 63 characters"},
    {"rule": "!has(self.type) || self.kind == 'Secret'", "message": "type is for Secrets only; remove it"},
    {"rule": "!has(self.type) || self.type != 'kubernetes.io/service-account-token'", "message": "service-account token Secrets are never copied; choose another type"},
    {"rule": "!has(self.keys) || self.kind == 'Secret' || self.kind == 'ConfigMap'", "message": "keys is for ConfigMaps and Secrets only; remove it"},
    {"rule": "!has(self.withDependencies) || !self.withDependencies || (self.kind != 'Secret' && self.kind != 'ConfigMap')", "message": "withDependencies is for workloads, which have a pod template; remove it"},
    {"rule": "!has(self.__namespace__) || !has(self.namespaceSelector)", "message": "give either namespace or namespaceSelector"},
    {"rule": "!has(self.unpack) || (self.apiVersion == 'v1' && self.kind in ['ConfigMap', 'Secret'])", "message": "unpack is for a ConfigMap or Secret that holds manifests; remove it"},
    {"rule": "!has(self.unpack) || !(has(self.__as__) || has(self.keys) || has(self.type) || has(self.namespaceSelector))", "message": "unpack does not go with as, keys, type or namespaceSelector"},
    {"rule": "!has(self.unpack) || !has(self.unpack.digest) || has(self.name)", "message": "a digest pins one bundle, so it needs name instead of selector"},
]))]
pub struct Source {
    /// The API version of the objects, such as apps/v1.
    #[serde(default = "core_version")]
    #[schemars(length(max = 317), regex(pattern = "^([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*$"))]
    pub api_version: String,
    /// The kind of the objects, such as ConfigMap. The administrator must have allowed it.
    #[schemars(length(max = 63), regex(pattern = KIND_NAME))]
    pub kind: String,
    /// The name of one object. It is an error while the object is missing, and its copies stay.
    /// With ${member.name} in it, each member gets an object of its own, which no other member receives.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: Option<String>,
    /// The labels of the objects. The empty selector takes all of the kind.
    pub selector: Option<Selector>,
    /// The host namespace to read. For a ClusterPropagation only.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL))]
    pub namespace: Option<String>,
    /// The host namespaces to read, by label; never kube-* or confed's own. For a ClusterPropagation only.
    pub namespace_selector: Option<Selector>,
    /// The name of the copy, if it is not the source's.
    #[serde(rename = "as")]
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub rename: Option<String>,
    /// If true, ${member.name}, ${member.labels.KEY}, ${member.annotations.KEY} and ${target.namespace} in the
    /// object's values are replaced for each copy. Write $${ for a literal ${ before one of these.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub substitute: bool,
    /// Labels and annotations to leave off the copies, by key. A * matches any text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 317)))]
    pub exclude_metadata: Vec<String>,
    /// The type of a Secret's copies, if it is not the source's.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 253))]
    pub secret_type: Option<String>,
    /// The keys of a ConfigMap or Secret to copy. If absent: all.
    #[schemars(length(min = 1, max = 256))]
    pub keys: Option<Vec<KeyMapping>>,
    /// If true, a workload brings the ConfigMaps and Secrets that its pod template names, before itself.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub with_dependencies: bool,
    /// If true, a copy that cannot be updated is deleted and created again. A StatefulSet leaves its pods and claims
    /// to its successor. ConfigMaps, Secrets, bindings and Jobs are replaced without it, and namespaces, CRDs, volumes and
    /// claims are never replaced.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub replace: bool,
    /// Under a rollout: Staged goes through the stages and can be rolled back; Immediate skips them and never is.
    /// Forward goes through the stages by itself, waits for no person, and never returns to a value that was replaced
    /// everywhere. Secrets default to Forward, and all else to Staged.
    pub rollout: Option<SourceRollout>,
    /// Makes the ConfigMap or Secret a bundle: its values are manifests, and the objects in them are copied in its
    /// place. A value is YAML or JSON, or gzip of that under a key that ends in .gz.
    pub unpack: Option<Unpack>,
}

fn core_version() -> String {
    "v1".into()
}

impl Source {
    /// The kind, with its group.
    pub fn group_kind(&self) -> Kind {
        Kind::from_api_version(&self.api_version, &self.kind)
    }

    /// Whether its name has a placeholder, so that each member has a source of its own.
    pub fn is_per_member(&self) -> bool {
        self.name.as_deref().is_some_and(|name| name.contains("${"))
    }

    /// The kinds of its copies, as far as it says: for a bundle, those in `unpack.kinds`.
    pub fn copied_kinds(&self) -> BTreeSet<Kind> {
        match &self.unpack {
            Some(unpack) => unpack.kinds().unwrap_or_default(),
            None => [self.group_kind()].into(),
        }
    }

    /// The version in `apiVersion`, without the group.
    pub fn version(&self) -> &str {
        self.api_version.split_once('/').map_or(&self.api_version, |(_, version)| version)
    }
}

/// What may come out of a bundle.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Unpack {
    /// The kinds that the bundle may hold, as KIND or KIND.GROUP. A Propagation must give them. For a
    /// ClusterPropagation, if absent: every allowed kind.
    #[schemars(length(min = 1, max = 128), inner(length(max = 317), regex(pattern = GROUP_KIND)))]
    pub kinds: Option<Vec<String>>,
    /// The digest that the bundle must have, as `confed pack` writes it. A ClusterPropagation must give it, unless the
    /// bundle is in the operator's namespace.
    #[schemars(length(max = 71), regex(pattern = "^sha256:[0-9a-f]{64}$"))]
    pub digest: Option<String>,
}

/// One spelling for each kind, so that the admission policy and the operator read it alike.
const GROUP_KIND: &str = "^[A-Z][A-Za-z0-9]*([.][a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$";

impl Unpack {
    /// The listed kinds, if there is a list.
    pub fn kinds(&self) -> Option<BTreeSet<Kind>> {
        Some(self.kinds.as_ref()?.iter().filter_map(|kind| kind.parse().ok()).collect())
    }
}

/// One key to copy.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyMapping {
    /// The key in the source.
    #[schemars(length(max = 253), regex(pattern = DATA_KEY))]
    pub key: String,
    /// The key in the copy, if it is another.
    #[serde(rename = "as")]
    #[schemars(length(max = 253), regex(pattern = DATA_KEY))]
    pub rename: Option<String>,
    /// If true, the source may lack the key.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub optional: bool,
}

/// How a source's changes travel under a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum SourceRollout {
    /// Through the stages, as part of a revision.
    Staged,
    /// To every member at once, outside the revisions.
    Immediate,
    /// Through the stages, outside the revisions. Once a value has passed, the old one is not kept.
    Forward,
}
