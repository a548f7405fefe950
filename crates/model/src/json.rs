//! Reading untyped objects, in which a field that is absent or of another type counts as empty.

use serde_json::Value;

/// The text at `value`.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The entries of the map at `value`.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The items of the list at `value`.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The section, key and text of each value of a ConfigMap or Secret. Base64 is not decoded.
pub fn data(object: &Value) -> impl Iterator<Item = (&'static str, &str, &str)> {
    ["data", "binaryData"].into_iter().flat_map(|section| {
        entries(&object[section]).map(move |(key, value)| (section, key.as_str(), text(value)))
    })
}
