//! The part of a shared object that is confed's, by server-side apply's own records.

use confed_model::marks;
use serde_json::{Map, Value};

fn applied_entry(object: &Value) -> Option<&Value> {
    let ours =
        |entry: &&Value| entry["manager"] == marks::FIELD_MANAGER && entry["operation"] == "Apply";
    object["metadata"]["managedFields"].as_array()?.iter().find(ours)
}

/// The set of fields that confed applied and still holds, in the API server's `FieldsV1` form.
pub(crate) fn applied_fields(object: &Value) -> Option<&Value> {
    Some(&applied_entry(object)?["fieldsV1"])
}

/// The values of those fields.
pub(super) fn applied_part(object: &Value) -> Value {
    let Some(entry) = applied_entry(object) else { return Value::Null };
    let mut part = project(object, &entry["fieldsV1"]);
    // In another API version the paths may lead nowhere, but drift still shows as a loss of fields.
    if entry["apiVersion"] != object["apiVersion"] {
        part["confed.dev/fields"] = entry["fieldsV1"].to_string().into();
    }
    part
}

/// What `value` has in `fields`. When someone else changes or removes a field, it leaves the set.
fn project(value: &Value, fields: &Value) -> Value {
    let Some(fields) = fields.as_object().filter(|fields| !fields.is_empty()) else {
        return value.clone();
    };
    match value {
        Value::Object(entries) => {
            let owned = fields.iter().filter_map(|(field, inner)| {
                let (name, entry) = entries.get_key_value(field.strip_prefix("f:")?)?;
                Some((name.clone(), project(entry, inner)))
            });
            owned.collect::<Map<_, _>>().into()
        }
        Value::Array(items) => {
            // An item is named by its key fields (`k:`), or is a member of a set (`v:`).
            let names: Vec<(Value, &Value)> = (fields.iter())
                .filter_map(|(field, inner)| {
                    let name = field.strip_prefix("k:").or_else(|| field.strip_prefix("v:"))?;
                    Some((serde_json::from_str(name).ok()?, inner))
                })
                .collect();
            let owned = items.iter().filter_map(|item| {
                let (_, inner) = names.iter().find(|(name, _)| contains(item, name))?;
                Some(project(item, inner))
            });
            owned.collect()
        }
        scalar => scalar.clone(),
    }
}

/// Whether `whole` has every value of `part`. It may have more, as after defaulting.
pub(crate) fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(name, field)| contains(&whole[name], field)),
        Value::Array(items) => {
            let mut candidates = whole.as_array().into_iter().flatten();
            items.iter().all(|item| candidates.any(|candidate| contains(candidate, item)))
        }
        Value::Null => true,
        // The server leaves out most zero values.
        _ if whole.is_null() => *part == false || *part == 0 || *part == "",
        scalar => whole == scalar,
    }
}
