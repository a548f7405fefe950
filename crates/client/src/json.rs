//! Parses what a server sends.

use std::collections::HashMap;

use confed_model::UNREADABLE;
use serde_json::{Map, Value, json, value::RawValue};

use crate::{Cause, Error};

/// The most bytes that one object may take as JSON. etcd stores far less.
const LARGEST_OBJECT: usize = 32 << 20;

/// Adds to the text of one object, unless that makes it implausibly large.
pub(crate) fn append(text: &mut Vec<u8>, more: &[u8]) -> Result<(), Error> {
    if text.len() + more.len() > LARGEST_OBJECT {
        return Err(Error::new(Cause::Server, "the server sent an object of more than 32 MiB"));
    }
    text.extend_from_slice(more);
    Ok(())
}

/// A JSON object, or the [`UNREADABLE`] remains of one.
pub(crate) fn parse_object(text: &[u8]) -> Result<Value, Error> {
    whole(text).or_else(|| salvage(text)).ok_or_else(not_json)
}

/// A watch event, whose object may be [`UNREADABLE`].
pub(crate) fn parse_event(text: &[u8]) -> Result<Value, Error> {
    let by_parts = || {
        let fields = shallow(text)?;
        let mut event = json!({"type": readable(fields.get("type")?)?});
        event["object"] = parse_object(fields.get("object")?.get().as_bytes()).ok()?;
        Some(event)
    };
    whole(text).or_else(by_parts).ok_or_else(not_json)
}

fn whole(text: &[u8]) -> Option<Value> {
    serde_json::from_slice(text).ok().filter(Value::is_object)
}

fn salvage(text: &[u8]) -> Option<Value> {
    let fields = shallow(text)?;
    // managedFields nests as deep as the object does.
    let metadata = shallow(fields.get("metadata")?.get().as_bytes())?.into_iter();
    let metadata: Map<_, _> =
        metadata.filter_map(|(key, raw)| Some((key, readable(raw)?))).collect();
    let mut object = json!({"metadata": metadata, UNREADABLE: true});
    for key in ["apiVersion", "kind", "status"] {
        if let Some(value) = fields.get(key).and_then(|raw| readable(raw)) {
            object[key] = value;
        }
    }
    Some(object)
}

/// An object's fields, unparsed. Skipping a value takes no recursion, so it has no limit on depth.
fn shallow(text: &[u8]) -> Option<HashMap<String, &RawValue>> {
    serde_json::from_slice(text).ok()
}

fn readable(raw: &RawValue) -> Option<Value> {
    serde_json::from_str(raw.get()).ok()
}

fn not_json() -> Error {
    Error::new(Cause::Server, "the answer is not a JSON object; check the server's URL")
}

/// Whether `value` is one that an API server leaves out.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => value.is_null() || *value == false || *value == 0 || *value == "",
    }
}
