//! What the pods in one member could read of a release, reduced to digests.

use std::collections::BTreeMap;

use confed_model::{Digest, ObjectKey};
use serde_json::{Value, json};

use super::workload_kinds;
use crate::{Content, Member};

/// The ConfigMaps, Secrets and workloads of some content, as rendered for a member.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Manifest {
    /// The copies, by their keys in the member. One that cannot be rendered is left out.
    pub entries: BTreeMap<ObjectKey, Entry>,
    /// Stands for all of them.
    pub digest: Digest,
}

/// One copy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The digest of its data or its pod template. Labels and annotations restart nothing.
    pub data: Digest,
    /// The digest that the copy is marked with.
    pub body: Digest,
    /// It is a workload that is written after its configuration.
    pub ordered: bool,
}

impl Entry {
    /// [`data`](Self::data) for `object`, which is a body or a live object at `key`.
    pub fn data_of(key: &ObjectKey, object: &Value) -> Digest {
        if !key.kind().is_config() {
            return Digest::of(&object["spec"]["template"]);
        }
        // A live object may have an empty map where a body has none, and null for an empty value.
        let pairs = ["data", "binaryData"].into_iter().flat_map(|section| {
            let values = object[section].as_object().into_iter().flatten();
            values.map(move |(name, value)| {
                (format!("{section}/{name}"), json!(value.as_str().unwrap_or_default()))
            })
        });
        Digest::of(&Value::Object(pairs.collect()))
    }
}

impl Manifest {
    /// Whether members can differ in what `content` gives them.
    pub fn varies(content: &Content) -> bool {
        !content.overrides.is_empty()
            || content.target.as_ref().is_some_and(|target| target.namespace_selector.is_some())
            || content.items.values().any(|item| item.substitute)
    }

    /// The manifest of `content` in `member`. `known` gives the data digest of a body that was seen before.
    pub fn of(
        content: &Content,
        member: &Member,
        mut known: impl FnMut(&ObjectKey, Digest) -> Option<Digest>,
    ) -> Self {
        let workloads = workload_kinds();
        let items = (content.items.values())
            .filter(|item| item.key.kind().is_config() || workloads.contains(item.key.kind()));
        let mut entries = BTreeMap::new();
        for item in items {
            for key in content.keys_in(member, &item.key) {
                let Ok(body) = content.render(item, member, &key) else { continue };
                let data = known(&key, body.digest())
                    .unwrap_or_else(|| Entry::data_of(&key, &body.to_value()));
                let entry = Entry { data, body: body.digest(), ordered: !item.needs.is_empty() };
                entries.insert(key, entry);
            }
        }
        let listed: String =
            entries.iter().map(|(key, entry)| format!("{key} {}\n", entry.data)).collect();
        Self { digest: Digest::of_bytes(listed.as_bytes()), entries }
    }
}
