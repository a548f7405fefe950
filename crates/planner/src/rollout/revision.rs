//! The names of revisions.

use std::{fmt, sync::Arc};

use confed_model::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Content;

/// The name of some staged content, such as `r7f3a20c91e`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Revision(Arc<str>);

impl Revision {
    /// The name of `content`. How it is computed is a stored format.
    ///
    /// Where the content has a Secret, `salt` goes into the name, so that it cannot be used to test
    /// a guess. Other content has the same name in every installation.
    pub fn of(content: &Content, salt: &str) -> Self {
        let mut items: Vec<_> = content.items.values().collect();
        items.sort_unstable_by_key(|item| &item.key);
        let salt = items.iter().any(|item| item.key.kind().is_secret()).then_some(salt);
        let items: Vec<Value> = (items.into_iter())
            .map(|item| {
                let body = item.body.as_ref().ok().map(|body| body.digest().to_string());
                json!([item.key, item.source, item.version, body, item.substitute, item.needs])
            })
            .collect();
        let digest = Digest::of(&json!([salt, items, content.overrides, content.target]));
        Self(format!("r{:.10}", digest.to_string()).into())
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Revision {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
