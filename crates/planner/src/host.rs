//! What planning needs to know about the host.

use std::{collections::BTreeSet, sync::Arc};

use confed_api::{Selector, Source};
use confed_model::{Kind, ObjectKey};
use serde_json::Value;

use crate::{Member, Policy, Usage};

/// The facts of one installation of confed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installation {
    /// The installation's name, which every copy carries.
    pub federation: String,
    /// The operator's namespace.
    pub namespace: String,
    /// The kinds that may be copied.
    pub allowed_kinds: BTreeSet<Kind>,
}

impl Installation {
    /// An installation that allows ConfigMaps, Secrets and `kinds`.
    pub fn new(federation: &str, namespace: &str, kinds: impl IntoIterator<Item = Kind>) -> Self {
        let allowed_kinds = kinds.into_iter().chain([Kind::config_map(), Kind::secret()]).collect();
        Self { federation: federation.into(), namespace: namespace.into(), allowed_kinds }
    }

    /// Whether a namespace is Kubernetes' or confed's own, and so is only ever chosen by name.
    pub(crate) fn is_system(&self, namespace: &str) -> bool {
        namespace.starts_with("kube-") || namespace == self.namespace
    }
}

/// Objects on the host that a plan is made from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    /// Their kind.
    pub kind: Kind,
    /// The API version to read them in.
    pub version: String,
    /// Their namespace; `None` for a cluster-scoped kind.
    pub namespace: Option<String>,
    /// The name of the one object, if only one is meant.
    pub name: Option<String>,
    /// A label selector; empty for none.
    pub labels: Selector,
}

impl Lookup {
    /// The objects that `rule` chooses in `namespace`.
    pub(crate) fn of(rule: &Source, namespace: Option<&str>) -> Self {
        let (kind, version, name) = (rule.group_kind(), rule.version().into(), rule.name.clone());
        let labels = rule.selector.clone().unwrap_or_default();
        Self { kind, version, namespace: namespace.map(Into::into), name, labels }
    }

    /// The one Namespace, ConfigMap or Secret at `key`.
    pub(crate) fn core(key: &ObjectKey) -> Self {
        let namespace = (*key.kind() != Kind::namespace()).then(|| key.namespace().into());
        let (kind, name) = (key.kind().clone(), Some(key.name().into()));
        Self { kind, version: "v1".into(), namespace, name, labels: Default::default() }
    }
}

/// The answer to a [`Lookup`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Found {
    /// Not known yet.
    Loading,
    /// Not known, for this reason.
    Failed(String),
    /// Not known, since the sources in its namespace take more memory than they may.
    OverBudget,
    /// Exactly these objects exist.
    Objects(Vec<Arc<Value>>),
}

/// The host, as far as it is known. An implementation answers at once, from memory.
pub trait Host {
    /// What is known for `lookup`. The lookups of one [`resolve`](crate::resolve) are all that its plan depends on.
    fn look_up(&mut self, lookup: &Lookup) -> Found;

    /// Whether a MemberCluster takes its credentials from this Secret in the operator's namespace.
    fn holds_credentials(&self, secret: &str) -> bool;

    /// Every member, if they are known. It is asked only for a Propagation with a source for each member.
    fn members(&self) -> Option<Arc<[Member]>> {
        None
    }

    /// What [`Snapshot::spent_before`](crate::Snapshot::spent_before) says, if that is known. It only
    /// makes a plan that will be refused stop earlier.
    fn spent_before(&self, _policy: &Policy) -> Usage {
        Usage::default()
    }
}
