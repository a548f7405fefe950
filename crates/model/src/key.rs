//! Names of members, kinds and objects. All are cheap to clone.

use std::{
    borrow::Borrow,
    fmt,
    str::FromStr,
    sync::{Arc, LazyLock},
};

use derive_more::{Debug, Display, From};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The name of a MemberCluster.
#[derive(
    Clone, Debug, Display, From, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[from(&str)]
#[serde(transparent)]
pub struct MemberName(Arc<str>);

impl MemberName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for MemberName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// A kind and its API group, written `ConfigMap` or `Deployment.apps`.
///
/// It has no version, because every version of a kind names the same objects.
#[derive(Clone, Debug, Display, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[debug("{self}")]
#[serde(transparent)]
pub struct Kind(Arc<str>);

impl Kind {
    /// The kind `name` in `group`. The core group is the empty string.
    pub fn new(group: &str, name: &str) -> Self {
        static COMMON: LazyLock<[Arc<str>; 3]> =
            LazyLock::new(|| ["ConfigMap".into(), "Secret".into(), "Namespace".into()]);
        if !group.is_empty() {
            return Self(format!("{name}.{group}").into());
        }
        let common = COMMON.iter().find(|common| ***common == *name);
        Self(common.map_or_else(|| name.into(), Arc::clone))
    }

    /// The kind that an `apiVersion` and a `kind` field name.
    pub fn from_api_version(api_version: &str, name: &str) -> Self {
        Self::new(api_version.split_once('/').map_or("", |(group, _)| group), name)
    }

    /// `ConfigMap`.
    pub fn config_map() -> Self {
        Self::new("", "ConfigMap")
    }

    /// `Secret`.
    pub fn secret() -> Self {
        Self::new("", "Secret")
    }

    /// `Namespace`.
    pub fn namespace() -> Self {
        Self::new("", "Namespace")
    }

    /// The kind without its group: `Deployment`.
    pub fn name(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(name, _)| name)
    }

    /// The API group, empty for the core group.
    pub fn group(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, group)| group)
    }

    /// The kind with its group: `Deployment.apps`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether objects of this kind hold values that must never be shown.
    pub fn is_secret(&self) -> bool {
        self.as_str() == "Secret"
    }

    /// Whether this is ConfigMap or Secret, whose copies are written whole and match exactly.
    pub fn is_config(&self) -> bool {
        matches!(self.as_str(), "ConfigMap" | "Secret")
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, group) = text.split_once('.').unwrap_or((text, ""));
        let valid = name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| c.is_ascii_alphanumeric())
            && group.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-'));
        if valid {
            Ok(Self::new(group, name))
        } else {
            Err(format!("{text:?} is not KIND or KIND.GROUP, such as Service or Deployment.apps"))
        }
    }
}

/// One object in some cluster, written `ConfigMap shop/app`. It is one pointer wide.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[debug("{self}")]
#[serde(transparent)]
pub struct ObjectKey(Arc<KeyParts>);

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
struct KeyParts {
    kind: Kind,
    namespace: Box<str>,
    name: Box<str>,
}

impl ObjectKey {
    /// A key. The namespace of a cluster-scoped object is the empty string.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self(Arc::new(KeyParts { kind, namespace: namespace.into(), name: name.into() }))
    }

    /// The key of `object`, which is of `kind`. `None` if it has no name.
    pub fn of(kind: &Kind, object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or_default();
        Some(Self::new(kind.clone(), namespace, metadata["name"].as_str()?))
    }

    /// The key of the same kind and name in another namespace.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self::new(self.kind().clone(), namespace, self.name())
    }

    /// The object's kind.
    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    /// The object's namespace, empty if it is cluster-scoped.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            "" => write!(f, "{} {}", self.kind(), self.name()),
            namespace => write!(f, "{} {namespace}/{}", self.kind(), self.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_splits_at_its_first_dot() {
        let kind: Kind = "Role.rbac.authorization.k8s.io".parse().unwrap();
        assert_eq!((kind.name(), kind.group()), ("Role", "rbac.authorization.k8s.io"));
        assert_eq!(kind, Kind::from_api_version("rbac.authorization.k8s.io/v1", "Role"));
        assert_eq!(Kind::from_api_version("v1", "Secret"), Kind::secret());
    }

    #[test]
    fn a_resource_name_is_not_a_kind() {
        for text in ["deployments.apps", "", "apps/v1", "Deployment.apps/v1"] {
            assert!(text.parse::<Kind>().unwrap_err().contains("Deployment.apps"), "{text}");
        }
    }
}
