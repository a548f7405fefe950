//! The content of a copy.

use std::sync::Arc;

use bytes::Bytes;
use confed_api::{Problem, Reason, Source};
use confed_model::{Digest, Kind, ObjectKey};
use serde_json::{Map, Value};

use super::{
    foreign_marks::INSTANCE_LABEL,
    sharing::{Borrowed, Shared, built_once},
    unset,
};
use crate::kinds::{config, defaults::sure_default, is_built_in, remove, services};

/// The largest request that an API server takes.
pub(crate) const LARGEST: usize = 3 << 20;

/// What confed asks of a copy: its labels, annotations and content, without its identity or marks.
///
/// Equal content has an equal digest, and is held once. It is cheap to clone, and cannot be printed.
#[derive(Clone, derive_more::Debug)]
#[debug("Body({} bytes)", self.size())]
pub struct Body {
    shared: Arc<Shared>,
    has_host_values: bool,
}

impl Body {
    /// Brings `content` to its one normal form.
    pub fn new(kind: &Kind, content: Value) -> Result<Self, Problem> {
        Self::borrowing(kind, content, |_| None)
    }

    /// The body that `rule` makes of `source`. `content` is called only if no such body is in use.
    pub(super) fn of_source(
        kind: &Kind,
        source: &Arc<Value>,
        rule: Option<&Source>,
        content: impl FnOnce() -> Result<Value, Problem>,
    ) -> Result<Self, Problem> {
        let borrow = |it: &mut Value| kind.is_config().then(|| Borrowed::take(it, source, rule))?;
        let build = || Self::borrowing(kind, content()?, borrow).map(|body| body.shared);
        built_once(kind, source, rule, build).map(|shared| Self { shared, has_host_values: false })
    }

    fn borrowing(
        kind: &Kind,
        mut content: Value,
        borrow: impl FnOnce(&mut Value) -> Option<Borrowed>,
    ) -> Result<Self, Problem> {
        normalize(kind, &mut content);
        let mut marked = None;
        if !kind.is_config() && unset::has_marks(&content) {
            marked = Some(bytes(&content));
            content = if is_built_in(kind) {
                unset::resolved(content, sure_default)
            } else {
                unset::dropped(content)
            };
            normalize(kind, &mut content);
        }
        let (digest, whole) = (Digest::of(&content), bytes(&content));
        if whole.len() > LARGEST {
            return Err(too_large());
        }
        let borrowed = borrow(&mut content);
        let stored_digest = marked.as_deref().map_or(digest, Digest::of_bytes);
        let size = whole.len() + marked.as_ref().map_or(0, Bytes::len);
        let json = if borrowed.is_some() { bytes(&content) } else { whole };
        let shared = Shared { json, borrowed, marked, digest, stored_digest, size };
        Ok(Self { shared: shared.pooled(), has_host_values: false })
    }

    fn of_normal(content: &Value) -> Self {
        let (digest, json) = (Digest::of(content), bytes(content));
        let (stored_digest, size) = (digest, json.len());
        let shared = Shared { json, borrowed: None, marked: None, digest, stored_digest, size };
        Self { shared: shared.pooled(), has_host_values: false }
    }

    /// The same content, with the host's values wherever nobody set one.
    pub fn with_host_values(&self) -> Self {
        match self.shared.marked {
            Some(_) => Self::of_normal(&unset::restored(self.to_stored())),
            None => self.clone(),
        }
    }

    /// The body that release 0.1 made of the same source: it has the host's values, and lacks a Service's
    /// own node ports and [`INSTANCE_LABEL`]. Its digest is in the revisions that users have stored.
    pub fn as_first_released(&self, kind: &Kind) -> Self {
        self.without_ports(kind).without_instance_label(kind)
    }

    /// The body to keep in a copy whose digest annotation is `mark`, if release 0.1 wrote it from this content.
    pub(crate) fn as_marked(&self, kind: &Kind, mark: Digest) -> Option<Self> {
        let fits = |body: &Self| {
            body.digest() == mark || body.without_instance_label(kind).digest() == mark
        };
        let body = [self.with_host_values(), self.without_ports(kind)].into_iter().find(fits)?;
        Some(Self { has_host_values: true, ..body })
    }

    /// The digests that a copy with this content may be marked with, the present one first.
    pub fn marks(&self, kind: &Kind) -> impl Iterator<Item = Digest> {
        let earlier = std::iter::once_with(|| [self.with_host_values(), self.without_ports(kind)]);
        let earlier = earlier.take(usize::from(!kind.is_config())).flatten();
        let earlier =
            earlier.flat_map(|body| [body.digest(), body.without_instance_label(kind).digest()]);
        std::iter::once(self.digest()).chain(earlier)
    }

    /// Whether it came from [`as_marked`](Self::as_marked).
    pub(crate) fn has_host_values(&self) -> bool {
        self.has_host_values
    }

    fn without_ports(&self, kind: &Kind) -> Self {
        let body = self.with_host_values();
        services::without_chosen_ports(kind, &body).map_or(body, |it| Self::of_normal(&it))
    }

    fn without_instance_label(&self, kind: &Kind) -> Self {
        let mut content = self.to_value();
        remove(&mut content, "/metadata/labels", &[INSTANCE_LABEL]);
        normalize(kind, &mut content);
        Self::of_normal(&content)
    }

    /// The digest of the content.
    pub fn digest(&self) -> Digest {
        self.shared.digest
    }

    /// Equal for bodies whose [stored forms](Self::to_stored) are.
    pub fn stored_digest(&self) -> Digest {
        self.shared.stored_digest
    }

    /// The length of the content, as JSON.
    pub fn size(&self) -> usize {
        self.shared.size
    }

    /// The memory that it takes besides its source.
    pub fn own_size(&self) -> usize {
        self.shared.json.len() + self.shared.marked.as_ref().map_or(0, Bytes::len)
    }

    /// Whether both are held in the same memory.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// The content.
    pub fn to_value(&self) -> Value {
        let mut content = serde_json::from_slice(&self.shared.json).unwrap_or_default();
        self.shared.borrowed.iter().for_each(|borrowed| borrowed.restore(&mut content));
        content
    }

    /// The form from which [`new`](Self::new) makes this body again, for any overrides. It has the
    /// values that no author set: see [`unset`].
    pub fn to_stored(&self) -> Value {
        match &self.shared.marked {
            Some(marked) => serde_json::from_slice(marked).unwrap_or_default(),
            None => self.to_value(),
        }
    }
}

/// `value` as JSON, with no spare room.
pub(crate) fn bytes(value: &Value) -> Bytes {
    value.to_string().into_bytes().into_boxed_slice().into()
}

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

pub(super) fn too_large() -> Problem {
    Problem::new(Reason::TooLarge, "the copy would be larger than 3 MiB")
}

/// Removes the object's identity, and picks one form wherever equal content can be written in two.
pub(super) fn normalize(kind: &Kind, content: &mut Value) {
    let Some(fields) = content.as_object_mut() else { return };
    fields.remove("apiVersion");
    fields.remove("kind");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|field, value| {
            matches!(field.as_str(), "labels" | "annotations") && !is_empty(value)
        });
    }
    fields.retain(|field, value| !(is_empty(value) && (kind.is_config() || field == "metadata")));
    if kind.is_config() {
        config::normalize(kind, fields);
    } else if is_built_in(kind) {
        // In a custom resource, null can be a value.
        drop_nulls(content);
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(Map::is_empty)
}

pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The object under `field`, made if `parent` or the field is anything else.
pub(crate) fn object_field<'a>(parent: &'a mut Value, field: &str) -> &'a mut Value {
    if !parent.is_object() {
        *parent = Map::new().into();
    }
    let value = &mut parent[field];
    if !value.is_object() {
        *value = Map::new().into();
    }
    value
}

/// Sets the `apiVersion`, `kind`, name and namespace of `object`.
pub(crate) fn set_identity(key: &ObjectKey, version: &str, object: &mut Value) {
    let metadata = object_field(object, "metadata");
    metadata["name"] = key.name().into();
    if !key.namespace().is_empty() {
        metadata["namespace"] = key.namespace().into();
    }
    object["kind"] = key.kind().name().into();
    object["apiVersion"] = match key.kind().group() {
        "" => version.into(),
        group => format!("{group}/{version}").into(),
    };
}

/// `namespace/name`, or the name of a cluster-scoped object.
pub(crate) fn path_of(key: &ObjectKey) -> String {
    match key.namespace() {
        "" => key.name().to_owned(),
        namespace => format!("{namespace}/{}", key.name()),
    }
}
