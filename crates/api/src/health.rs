//! Which condition says that a copy works.

use std::ops::Not;

use confed_model::ObjectKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::OBJECT_NAME;

/// How the health of some copies is judged, instead of by the rules for their kind.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.condition) != (has(self.ignore) && self.ignore)", "message": "give either condition or ignore: true"},
]))]
pub struct HealthRule {
    /// The kind, such as Certificate or Certificate.cert-manager.io.
    #[schemars(length(max = 317), regex(pattern = "^[A-Z][A-Za-z0-9]*([.][a-z0-9][-a-z0-9.]*)?$"))]
    pub kind: String,
    /// The name of the copy in the member. If absent: all of the kind.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: Option<String>,
    /// The type of the condition in the copy's status that must be True.
    #[schemars(length(min = 1, max = 316))]
    pub condition: Option<String>,
    /// If true, the copy counts as healthy once it exists.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub ignore: bool,
}

impl HealthRule {
    /// Whether it is about the copy at `key`.
    pub fn matches(&self, key: &ObjectKey) -> bool {
        [key.kind().as_str(), key.kind().name()].contains(&self.kind.as_str())
            && self.name.as_deref().is_none_or(|name| name == key.name())
    }
}
