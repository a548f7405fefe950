//! What an operator tells the command line about itself.

use confed_client::{Cluster, Error};
use confed_model::{Kind, ObjectKey, marks};
use serde_json::Value;

const ALLOWED_KINDS: &str = "confed.dev/allowed-kinds";

/// The key of the Lease that the operators in `namespace` compete for.
pub fn lease_key(namespace: &str) -> ObjectKey {
    ObjectKey::new(Kind::new("coordination.k8s.io", "Lease"), namespace, "confed")
}

/// An installation's name and the kinds that it federates. The leader keeps both on its Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Installation {
    /// The name that marks its copies.
    pub federation: String,
    /// The kinds that it may copy, sorted. ConfigMap and Secret are always among them.
    pub allowed_kinds: Vec<Kind>,
}

impl Default for Installation {
    fn default() -> Self {
        Self::new("default", &[])
    }
}

impl Installation {
    /// The installation `federation`, which allows ConfigMap, Secret and `kinds`.
    pub fn new(federation: &str, kinds: &[Kind]) -> Self {
        let mut allowed_kinds = [&[Kind::config_map(), Kind::secret()], kinds].concat();
        allowed_kinds.sort();
        allowed_kinds.dedup();
        Self { federation: federation.to_owned(), allowed_kinds }
    }

    /// What the operator in `namespace` published. `None` if none has led there yet.
    pub async fn read(host: &Cluster, namespace: &str) -> Result<Option<Self>, Error> {
        Ok(host.get(&lease_key(namespace)).await?.as_ref().and_then(Self::of_lease))
    }

    fn of_lease(lease: &Value) -> Option<Self> {
        let annotations = &lease["metadata"]["annotations"];
        let kinds = annotations[ALLOWED_KINDS].as_str().unwrap_or_default();
        let kinds: Vec<_> = kinds.split(',').filter_map(|kind| kind.parse().ok()).collect();
        Some(Self::new(annotations[marks::FEDERATION].as_str()?, &kinds))
    }

    /// Writes the installation into the annotations of `lease`.
    pub(crate) fn publish_on(&self, lease: &mut Value) {
        let kinds: Vec<_> = self.allowed_kinds.iter().map(Kind::as_str).collect();
        let annotations = &mut lease["metadata"]["annotations"];
        annotations[marks::FEDERATION] = self.federation.as_str().into();
        annotations[ALLOWED_KINDS] = kinds.join(",").into();
    }
}
