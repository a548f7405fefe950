//! Resource versions.

use std::fmt;

use serde_json::Value;

/// A `resourceVersion`. Versions of one kind in one cluster are ordered: later is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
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

impl From<u64> for ResourceVersion {
    fn from(version: u64) -> Self {
        Self(version)
    }
}

impl fmt::Display for ResourceVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
