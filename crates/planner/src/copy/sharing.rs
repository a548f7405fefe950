//! Holding equal content once. Nothing here changes a result, only the memory and time that it takes.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, LazyLock, Mutex, PoisonError, Weak},
};

use bytes::Bytes;
use confed_api::Source;
use confed_model::{Digest, Kind, budget::weight};
use serde_json::{Value, json};

/// Below this many bytes, sharing costs about as much as it saves.
pub(super) const WORTH_SHARING: usize = 8 << 10;
const SECTIONS: [&str; 2] = ["data", "binaryData"];

/// The bodies in use, by their stored digests.
static BY_CONTENT: LazyLock<Pool<Digest, ()>> = LazyLock::new(Pool::new);
/// The same, by the address of the source and the rule that each was built from. The weak reference
/// to the source keeps any other object from getting that address.
static BY_ORIGIN: LazyLock<Pool<(usize, Digest), Weak<Value>>> = LazyLock::new(Pool::new);

/// What the clones of a [`Body`](super::Body) share.
pub(super) struct Shared {
    /// The content, but for what is `borrowed`.
    pub(super) json: Bytes,
    pub(super) borrowed: Option<Borrowed>,
    /// The content with the values that no author set, if the source has any.
    pub(super) marked: Option<Bytes>,
    pub(super) digest: Digest,
    pub(super) stored_digest: Digest,
    /// The length of all the content, as JSON.
    pub(super) size: usize,
}

impl Shared {
    /// An equal body that is in use, or else this one.
    pub(super) fn pooled(self) -> Arc<Self> {
        if self.size < WORTH_SHARING {
            return Arc::new(self);
        }
        // A borrower takes no memory, while an earlier one may be all that keeps its source alive.
        let known = BY_CONTENT.get(&self.stored_digest).filter(|_| self.borrowed.is_none());
        known.unwrap_or_else(|| {
            let shared = Arc::new(self);
            BY_CONTENT.insert(shared.stored_digest, &shared, ());
            shared
        })
    }
}

/// The data of a ConfigMap or Secret, read from its source when it is needed.
pub(super) struct Borrowed {
    source: Arc<Value>,
    /// Each is a section, and for less than all of it a key in the copy and in the source.
    parts: Vec<(&'static str, Option<(String, String)>)>,
}

impl Borrowed {
    /// Takes out of `content` the data that `source` has too. A small part of a large source is
    /// left, since an old revision would keep all of that in memory for it.
    pub(super) fn take(
        content: &mut Value,
        source: &Arc<Value>,
        rule: Option<&Source>,
    ) -> Option<Self> {
        let size: usize = SECTIONS.iter().map(|section| weight(&content[section])).sum();
        if size < WORTH_SHARING || size < weight(source) / 2 {
            return None;
        }
        let mut parts = Vec::new();
        for section in SECTIONS {
            let (Some(own), Some(theirs)) = (content.get_mut(section), source.get(section)) else {
                continue;
            };
            if own == theirs {
                own.take();
                parts.push((section, None));
                continue;
            }
            for mapping in rule.iter().flat_map(|rule| rule.keys.iter().flatten()) {
                let name = mapping.rename.as_ref().unwrap_or(&mapping.key);
                if let Some(value) = own.get_mut(name).filter(|it| **it == theirs[&mapping.key]) {
                    value.take();
                    parts.push((section, Some((name.clone(), mapping.key.clone()))));
                }
            }
        }
        Some(Self { source: Arc::clone(source), parts })
    }

    /// Undoes [`take`](Self::take).
    pub(super) fn restore(&self, content: &mut Value) {
        for (section, keys) in &self.parts {
            match keys {
                None => content[section] = self.source[section].clone(),
                Some((name, key)) => content[section][name] = self.source[section][key].clone(),
            }
        }
    }
}

/// The body that `rule` makes of `source`. While that is in use, `build` is not called again.
pub(super) fn built_once<E>(
    kind: &Kind,
    source: &Arc<Value>,
    rule: Option<&Source>,
    build: impl FnOnce() -> Result<Arc<Shared>, E>,
) -> Result<Arc<Shared>, E> {
    if weight(source) < WORTH_SHARING {
        return build();
    }
    // Where a source is found and what its copy is called have no bearing on the body.
    let shaping = rule.map(|rule| Source {
        name: None,
        selector: None,
        namespace: None,
        namespace_selector: None,
        rename: None,
        ..rule.clone()
    });
    let origin = (Arc::as_ptr(source).addr(), Digest::of(&json!([kind.as_str(), shaping])));
    if let Some(known) = BY_ORIGIN.get(&origin) {
        return Ok(known);
    }
    build().inspect(|built| BY_ORIGIN.insert(origin, built, Arc::downgrade(source)))
}

/// Weak references to bodies, each with a value that lasts as long as its entry.
struct Pool<K, V>(Mutex<HashMap<K, (Weak<Shared>, V)>>);

impl<K: Eq + Hash, V> Pool<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: &K) -> Option<Arc<Shared>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(key)?.0.upgrade()
    }

    fn insert(&self, key: K, body: &Arc<Shared>, value: V) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.len() == entries.capacity() {
            entries.retain(|_, (body, _)| body.strong_count() > 0);
            let living = entries.len();
            entries.reserve(living);
        }
        entries.insert(key, (Arc::downgrade(body), value));
    }
}
