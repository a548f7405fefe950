//! Parses what a server sends.

use std::collections::HashMap;

use confed_model::UNREADABLE;
use serde_json::{Map, Value, json, value::RawValue};

use crate::{Cause, Error};

/// The most bytes that one object may take as JSON. etcd stores far less.
const LARGEST_OBJECT: usize = 32 << 20;

/// The most memory that one parsed object may take. That holds a CRD of all the 1.5 MiB that etcd stores.
const LARGEST_PARSED: usize = 48 << 20;
/// No request that an API server accepts has more fields.
const MOST_FIELDS: usize = 500_000;
/// A text of this size cannot come near either limit.
const SMALL: usize = 64 << 10;

/// What a parsed map costs, even with one entry, and what each further value costs.
const MAP_COST: usize = 640;
const VALUE_COST: usize = 64;

/// About the memory that the structure of `text` takes once parsed, and its number of fields.
/// Many small objects take eighty times their text.
fn measure(text: &[u8]) -> (usize, usize) {
    let (mut cost, mut fields, mut rest) = (0, 0, text);
    while let Some((byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'{' => cost += MAP_COST,
            b'[' | b',' => cost += VALUE_COST,
            b':' => fields += 1,
            b'"' => {
                while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
                    let is_end = rest[at] == b'"';
                    rest = rest.get(at + if is_end { 1 } else { 2 }..).unwrap_or_default();
                    if is_end {
                        break;
                    }
                }
            }
            _ => {}
        }
    }
    (cost, fields)
}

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
    parse_or(text, || salvage(text))
}

/// A watch event, whose object may be [`UNREADABLE`].
pub(crate) fn parse_event(text: &[u8]) -> Result<Value, Error> {
    let by_parts = || {
        let fields = shallow(text)?;
        let mut event =
            json!({"type": serde_json::from_str::<String>(fields.get("type")?.get()).ok()?});
        event["object"] = parse_object(fields.get("object")?.get().as_bytes()).ok()?;
        Some(event)
    };
    parse_or(text, by_parts)
}

/// The object in `text`, or what `remains` makes of one that is too deep or too large to hold.
fn parse_or(text: &[u8], remains: impl FnOnce() -> Option<Value>) -> Result<Value, Error> {
    let (cost, fields) = if text.len() > SMALL { measure(text) } else { (0, 0) };
    if fields > MOST_FIELDS {
        let message = "the server sent an object of more than 500,000 fields";
        return Err(Error::new(Cause::Server, message));
    }
    let whole = (cost <= LARGEST_PARSED).then(|| serde_json::from_slice(text).ok()).flatten();
    whole.filter(Value::is_object).or_else(remains).ok_or_else(not_json)
}

fn salvage(text: &[u8]) -> Option<Value> {
    let (fields, mut room) = (shallow(text)?, LARGEST_PARSED / 4);
    let mut readable = |raw: &RawValue| {
        room = room.checked_sub(2 * VALUE_COST + measure(raw.get().as_bytes()).0)?;
        serde_json::from_str::<Value>(raw.get()).ok()
    };
    // managedFields nests as deep as the object does.
    let mut metadata = shallow(fields.get("metadata")?.get().as_bytes())?;
    metadata.remove("managedFields");
    let metadata: Map<_, _> =
        metadata.into_iter().filter_map(|(key, raw)| Some((key, readable(raw)?))).collect();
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

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(items: &str, count: usize) -> String {
        let items = vec![items; count].join(",");
        format!(r#"{{"metadata": {{"name": "a"}}, "spec": [{items}]}}"#)
    }

    #[test]
    fn many_small_objects_are_never_parsed() {
        let error = parse_object(holding(r#"{"a":0}"#, 600_000).as_bytes()).unwrap_err();
        assert!(error.to_string().contains("500,000 fields"), "{error}");
        let remains = json!({"metadata": {"name": "a"}, UNREADABLE: true});
        for item in [r#"{"a":0}"#, "[[[[0]]]]"] {
            let object = holding(item, 200_000);
            assert_eq!(parse_object(object.as_bytes()).unwrap(), remains);
            let event = format!(r#"{{"type": "ADDED", "object": {object}}}"#);
            assert_eq!(parse_event(event.as_bytes()).unwrap()["object"], remains);
        }
    }

    #[test]
    fn json_inside_a_string_is_only_text() {
        let file = Value::from(holding(r#"{"a":"\\"}"#, 100_000)).to_string();
        assert!(parse_object(holding(&file, 1).as_bytes()).unwrap()["spec"][0].is_string());
    }
}
