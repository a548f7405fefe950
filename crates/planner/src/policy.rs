//! A Propagation or ClusterPropagation, read into one shape.

use std::collections::BTreeSet;

use confed_api::{Hold, Labels, PropagationSpec, Source};
use confed_model::{Kind, Owner, budget::OVER_BUDGET};
use serde::Deserialize;
use serde_json::Value;

use crate::budget::TOO_MANY_SPECS;

/// A Propagation or a ClusterPropagation.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// Its kind and name.
    pub owner: Owner,
    /// Its UID.
    pub uid: String,
    /// The generation of its spec.
    pub generation: i64,
    /// When it was created, in RFC 3339 and UTC, so that text order is time order.
    pub created: String,
    /// Its annotations.
    pub annotations: Labels,
    /// Its holds. Those that have ended stay until [`at`](Self::at) is given the time.
    pub holds: Vec<Hold>,
    /// Its spec.
    pub spec: PropagationSpec,
}

impl Policy {
    /// The owner that a stored Propagation or ClusterPropagation stands for.
    pub fn owner_of(object: &Value) -> Owner {
        let metadata = &object["metadata"];
        Owner::new(metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default())
    }

    /// Reads a Propagation or ClusterPropagation. Its status is not looked at.
    pub fn decode(object: &Value) -> Result<Self, String> {
        if object.get(OVER_BUDGET).is_some() {
            return Err(TOO_MANY_SPECS.into());
        }
        let metadata = &object["metadata"];
        let text = |field: &str| metadata[field].as_str().unwrap_or_default().to_owned();
        let spec = serde_path_to_error::deserialize(&object["spec"])
            .map_err(|error| format!("spec.{error}"))?;
        let mut annotations = Labels::deserialize(&metadata["annotations"]).unwrap_or_default();
        annotations.retain(|key, _| key.starts_with("confed.dev/"));
        Ok(Self {
            owner: Self::owner_of(object),
            uid: text("uid"),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            created: text("creationTimestamp"),
            holds: Hold::listed_in(&annotations).unwrap_or_default(),
            annotations,
            spec,
        })
    }

    /// The kinds that its spec copies, as the admission policy counts them.
    pub fn listed_kinds(&self) -> BTreeSet<Kind> {
        let sources = &self.spec.sources;
        let mut kinds: BTreeSet<_> = sources.iter().flat_map(Source::copied_kinds).collect();
        if sources.iter().any(|source| source.with_dependencies) {
            kinds.extend([Kind::config_map(), Kind::secret()]);
        }
        kinds
    }

    /// Whether its plan depends on which members exist, and on their labels and annotations.
    pub fn has_member_sources(&self) -> bool {
        self.spec.sources.iter().any(Source::is_per_member)
    }

    /// The entry of `spec.sources` at `position`. A dependency has no position.
    pub(crate) fn source(&self, position: Option<usize>) -> Option<&Source> {
        self.spec.sources.get(position?)
    }

    /// The one host namespace that `rule` reads, if it has one.
    pub(crate) fn namespace_of<'a>(&'a self, rule: &'a Source) -> Option<&'a str> {
        self.owner.namespace().or(rule.namespace.as_deref())
    }

    /// Whether both are the same resource with the same spec.
    pub fn same_spec(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.uid == other.uid && self.spec == other.spec)
    }
}
