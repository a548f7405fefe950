//! The content of a copy.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use confed_api::Problem;
use confed_model::{Digest, Kind, ObjectKey};
use serde_json::{Map, Value};

/// The largest request that an API server takes.
pub(crate) const LARGEST: usize = 3 << 20;

/// What confed asks of a copy: its labels, annotations and content, without its identity or marks.
///
/// Equal content has an equal digest. It is cheap to clone, and cannot be printed.
#[derive(Clone)]
pub struct Body {
    json: Bytes,
    digest: Digest,
}

impl Body {
    /// Brings `content` to its one normal form.
    pub fn new(kind: &Kind, mut content: Value) -> Result<Self, Problem> {
        normalize(kind, &mut content);
        let json = content.to_string();
        if json.len() > LARGEST {
            return Err(too_large());
        }
        Ok(Self { digest: Digest::of(&content), json: json.into_bytes().into_boxed_slice().into() })
    }

    /// The digest of the content.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The length of the content, as JSON.
    pub(crate) fn size(&self) -> usize {
        self.json.len()
    }

    /// The content.
    pub fn to_value(&self) -> Value {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }
}

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Body({} bytes)", self.json.len())
    }
}

pub(super) fn too_large() -> Problem {
    Problem::new("TooLarge", "the copy would be larger than 3 MiB")
}

/// Removes the object's identity, and every way to write the same content twice.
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
    if !kind.is_config() {
        return drop_nulls(content);
    }
    if fields.get("immutable") == Some(&Value::Bool(false)) {
        fields.remove("immutable");
    }
    if kind.is_secret() {
        fields.entry("type").or_insert_with(|| "Opaque".into());
    }
    for section in ["data", "binaryData"] {
        // The server may answer an empty byte string with null.
        let values = fields.get_mut(section).and_then(Value::as_object_mut).into_iter().flatten();
        values.filter(|(_, value)| value.is_null()).for_each(|(_, value)| *value = "".into());
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(Map::is_empty)
}

fn drop_nulls(value: &mut Value) {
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

pub(crate) fn api_version(kind: &Kind, version: &str) -> String {
    match kind.group() {
        "" => version.to_owned(),
        group => format!("{group}/{version}"),
    }
}

/// `namespace/name`, or the name of a cluster-scoped object.
pub(crate) fn path_of(key: &ObjectKey) -> String {
    match key.namespace() {
        "" => key.name().to_owned(),
        namespace => format!("{namespace}/{}", key.name()),
    }
}

pub(super) fn encode(bytes: impl AsRef<[u8]>) -> Value {
    BASE64.encode(bytes).into()
}

pub(super) fn decode(value: &Value) -> Option<Vec<u8>> {
    BASE64.decode(value.as_str()?).ok()
}
