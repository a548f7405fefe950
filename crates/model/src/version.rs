//! Resource versions.

use derive_more::{Display, From};
use serde_json::Value;

/// A `resourceVersion`. Versions of one kind in one cluster are ordered: later is greater.
#[derive(Clone, Copy, Debug, Default, Display, From, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ResourceVersion(u64);

impl ResourceVersion {
    /// The version of an object or a list. One that is missing is older than any other.
    pub fn of(object: &Value) -> Self {
        Self::parse(object["metadata"]["resourceVersion"].as_str().unwrap_or_default())
    }

    /// Reads a version. Text that is not a number is older than any version.
    pub fn parse(text: &str) -> Self {
        Self(text.parse().unwrap_or_default())
    }
}
