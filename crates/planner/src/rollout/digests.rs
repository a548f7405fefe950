//! What the pods in one member could read of a release, reduced to digests.

use std::{collections::BTreeMap, sync::Arc};

use confed_model::{Digest, ObjectKey, json};
use serde_json::{Value, json};

use super::{KeyChange, workload_kinds};
use crate::{Content, Member, copy::Body};

/// What a key takes besides its name.
const KEY_BYTES: usize = 64;

/// The ConfigMaps, Secrets and workloads of some content, as rendered for a member.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContentDigests {
    /// The copies, by their keys in the member. One that cannot be rendered is left out.
    pub entries: BTreeMap<ObjectKey, CopyDigests>,
    /// A digest of all their data.
    pub digest: Digest,
}

/// One copy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyDigests {
    /// The digest of its data or its pod template. Labels and annotations restart nothing.
    pub data: Digest,
    /// The digest of each value of a ConfigMap or Secret, unless there was no room for them.
    keys: Option<Arc<BTreeMap<String, Digest>>>,
    /// The digest that the copy is marked with.
    pub body: Digest,
    /// For a workload: the digest of its pod template as it is written now, and every mark under
    /// which its copy is left as it is. `data` has the host's defaults, as stored fingerprints do.
    written: Option<(Digest, Vec<Digest>)>,
    /// It is a workload that is written after its configuration.
    pub ordered: bool,
}

impl CopyDigests {
    /// The entry of `object`, which is a body or a live object at `key`, and has the mark `body`.
    pub fn of(key: &ObjectKey, object: &Value, body: Digest) -> Self {
        let values = json::data(object).filter(|_| key.kind().is_config());
        let keys = values
            .map(|(section, name, value)| (name.to_owned(), Digest::of(&json!([section, value]))));
        let (data, keys) = (Self::data_of(key, object), Some(Arc::new(keys.collect())));
        Self { data, keys, body, written: None, ordered: false }
    }

    fn of_body(key: &ObjectKey, body: &Body) -> Self {
        let entry = Self::of(key, &body.to_value(), body.digest());
        if key.kind().is_config() {
            return entry;
        }
        let data = Self::data_of(key, &body.as_first_released(key.kind()).to_value());
        Self { data, written: Some((entry.data, body.marks(key.kind()).collect())), ..entry }
    }

    /// Whether a copy with `mark` has this content.
    pub fn has_mark(&self, mark: Digest) -> bool {
        mark == self.body || self.written.as_ref().is_some_and(|(_, marks)| marks.contains(&mark))
    }

    /// Whether a workload that was `before` gets another pod template.
    pub fn rewrites(&self, before: &Self) -> bool {
        let template = |entry: &Self| entry.written.as_ref().map(|(template, _)| *template);
        let is_same = self.has_mark(before.body) || before.has_mark(self.body);
        template(self) != template(before) && !is_same
    }

    /// Takes the bytes of its keys from `room`. If they do not fit, it keeps none of them.
    pub fn within(mut self, room: &mut usize) -> Self {
        let names = self.keys.iter().flat_map(|keys| keys.keys());
        match room.checked_sub(names.map(|name| KEY_BYTES + name.len()).sum()) {
            Some(left) => *room = left,
            None => self.keys = None,
        }
        self
    }

    /// How the keys differ from those of `before`. Where they are not known, all do.
    pub fn change_from(&self, before: &Self) -> KeyChange {
        let (Some(keys), Some(before)) = (&self.keys, &before.keys) else {
            return KeyChange::default();
        };
        let removed = || before.keys().filter(|key| !keys.contains_key(*key)).cloned();
        let written = keys.iter().filter(|(key, value)| before.get(*key) != Some(value));
        let changed = written.map(|(key, _)| key.clone()).chain(removed());
        KeyChange { changed: Some(changed.collect()), removed: removed().map(Some).collect() }
    }

    fn data_of(key: &ObjectKey, object: &Value) -> Digest {
        if !key.kind().is_config() {
            return Digest::of(&object["spec"]["template"]);
        }
        let pairs = json::data(object).map(|(section, name, it)| (format!("{section}/{name}"), it));
        Digest::of(&pairs.collect())
    }
}

impl ContentDigests {
    /// Whether members can differ in what `content` gives them.
    pub fn varies(content: &Content) -> bool {
        let mut items = content.items.values();
        !content.overrides.is_empty()
            || content.target.as_ref().is_some_and(|target| target.namespace_selector.is_some())
            || items.any(|item| item.substitute || item.shape.is_some() || item.parts.is_some())
    }

    /// The digests of `content` in `member`. `known` gives the entry of a body that was seen before.
    pub fn of(
        content: &Content,
        member: &Member,
        mut known: impl FnMut(&ObjectKey, Digest) -> Option<CopyDigests>,
    ) -> Self {
        let workloads = workload_kinds();
        let items = (content.items.values())
            .filter(|item| item.key.kind().is_config() || workloads.contains(item.key.kind()));
        let mut entries = BTreeMap::new();
        for item in items {
            for key in content.keys_in(member, &item.key) {
                let Ok(body) = content.render(item, member, &key) else { continue };
                let entry =
                    known(&key, body.digest()).unwrap_or_else(|| CopyDigests::of_body(&key, &body));
                entries.insert(key, CopyDigests { ordered: !item.needs.is_empty(), ..entry });
            }
        }
        let listed: String =
            entries.iter().map(|(key, entry)| format!("{key} {}\n", entry.data)).collect();
        Self { digest: Digest::of_bytes(listed.as_bytes()), entries }
    }
}
