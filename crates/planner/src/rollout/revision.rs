//! The names of revisions.

use std::sync::Arc;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use confed_model::{Digest, Kind};

use crate::{Content, copy::Body};

/// The name of some staged content, such as `r7f3a20c91e`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(transparent)]
pub struct Revision(Arc<str>);

impl Revision {
    /// The name of `content`. How it is computed is a stored format.
    ///
    /// Where the content has a Secret, `salt` goes into the name, so that it cannot be used to test
    /// a guess. Other content has the same name in every installation.
    pub fn of(content: &Content, salt: &str) -> Self {
        Self::with_digests(content, salt, |_, body| body.digest())
    }

    /// The name that version 0.1 gave to the same sources.
    pub(super) fn as_first_released(content: &Content, salt: &str) -> Self {
        Self::with_digests(content, salt, |kind, body| body.as_first_released(kind).digest())
    }

    fn with_digests(content: &Content, salt: &str, digest: fn(&Kind, &Body) -> Digest) -> Self {
        let mut items: Vec<_> = content.items.values().collect();
        items.sort_unstable_by_key(|item| &item.key);
        let salt = items.iter().any(|item| item.key.kind().is_secret()).then_some(salt);
        let items: Vec<Value> = (items.into_iter())
            .map(|item| {
                let body =
                    item.body.as_ref().ok().map(|body| digest(item.key.kind(), body).to_string());
                let entry =
                    json!([item.key, item.source, item.version, body, item.substitute, item.needs]);
                if item.bundle.is_some() { json!([entry, item.bundle]) } else { entry }
            })
            .collect();
        let digest = Digest::of(&json!([salt, items, content.overrides, content.target]));
        Self(format!("r{:.10}", digest.to_string()).into())
    }

    /// The name of the content alone, which is that of its checkpoint.
    pub fn base(&self) -> Self {
        self.0.split_once('-').map_or_else(|| self.clone(), |(base, _)| base.into())
    }

    /// The name of the same content for members whose labels and annotations have `digest`.
    pub(super) fn variant(&self, digest: Digest) -> Self {
        Self(format!("{self}-{:.6}", digest.to_string()).into())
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
