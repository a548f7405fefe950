//! ConfigMaps and Secrets.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use confed_api::{KeyMapping, Override, Problem, Reason};
use confed_model::Kind;
use serde_json::{Map, Value};

use crate::copy::{object_field, require_strings};

pub(crate) fn takes_data_overrides(kind: &Kind) -> bool {
    kind.as_str() == "ConfigMap"
}

/// Whether the `files` of `rule` apply to this kind. A Secret must be asked for.
pub(crate) fn takes_file_patches(kind: &Kind, rule: &Override) -> bool {
    let names_kind = rule.source.as_ref().is_some_and(|source| source.kind.is_some());
    takes_data_overrides(kind) || (kind.is_secret() && names_kind)
}

/// Sets one key of a ConfigMap, which may have been binary.
pub(crate) fn set_data(config_map: &mut Value, key: &str, text: String) {
    super::remove(config_map, "/binaryData", &[key]);
    object_field(config_map, "data")[key] = text.into();
}

pub(crate) fn text_at(kind: &Kind, object: &Value, key: &str) -> Result<String, &'static str> {
    let (plain, encoded) =
        if kind.is_secret() { ("stringData", "data") } else { ("data", "binaryData") };
    match (object[plain][key].as_str(), object[encoded].get(key)) {
        (Some(text), _) => Ok(text.into()),
        (_, Some(value)) => decode(value)
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .ok_or("it is not UTF-8 text"),
        _ => Err("the copy has no such key; correct it, or name the source that has it"),
    }
}

pub(crate) fn set_text(kind: &Kind, object: &mut Value, key: &str, text: String) {
    if kind.is_secret() {
        super::remove(object, "/stringData", &[key]);
        object_field(object, "data")[key] = BASE64.encode(text).into();
    } else {
        set_data(object, key, text);
    }
}

/// Rewrites each value of a Secret that is text once it is decoded, given its key.
pub(crate) fn rewrite_secret_texts(
    secret: &mut Value,
    mut rewrite: impl FnMut(&str, &str) -> Result<String, Problem>,
) -> Result<(), Problem> {
    for (key, value) in secret.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten()
    {
        if let Some(text) = decode(value).and_then(|bytes| String::from_utf8(bytes).ok()) {
            *value = BASE64.encode(rewrite(key, &text)?).into();
        }
    }
    Ok(())
}

/// Picks one form wherever the API server accepts two for the same content.
pub(crate) fn normalize(kind: &Kind, fields: &mut Map<String, Value>) {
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

pub(crate) fn data_sections(kind: &Kind) -> &'static [&'static str] {
    match kind.as_str() {
        "ConfigMap" => &["data", "binaryData"],
        "Secret" => &["data", "stringData"],
        _ => &[],
    }
}

/// Keeps only the entries that a source's `keys` name, under their new names.
pub(crate) fn select_keys(content: &mut Value, keys: &[KeyMapping]) -> Result<(), Problem> {
    const SECTIONS: [&str; 2] = ["data", "binaryData"];
    let all = SECTIONS.map(|it| (it, std::mem::replace(&mut content[it], Map::new().into())));
    for KeyMapping { key, rename, optional } in keys {
        let name = rename.as_ref().unwrap_or(key);
        match all.iter().find_map(|(section, entries)| Some((section, entries.get(key)?))) {
            Some(_) if SECTIONS.iter().any(|section| content[section].get(name).is_some()) => {
                let message = format!("two entries of keys would both be named {name}");
                return Err(Problem::new(Reason::InvalidSource, message));
            }
            Some((section, value)) => content[section][name] = value.clone(),
            None if *optional => {}
            None => {
                let message = format!("the source has no key {key}; add it, or mark it optional");
                return Err(Problem::new(Reason::KeyMissing, message));
            }
        }
    }
    Ok(())
}

/// Checks what the overrides made of a ConfigMap or Secret, and folds `stringData` into `data`.
pub(crate) fn check(kind: &Kind, object: &mut Value) -> Result<(), String> {
    for (field, value) in object.as_object().into_iter().flatten() {
        match field.as_str() {
            section if data_sections(kind).contains(&section) => require_strings(section, value)?,
            "apiVersion" | "kind" | "metadata" => {}
            "immutable" if value.is_boolean() => {}
            "type" if kind.is_secret() && value.is_string() => {}
            "immutable" | "type" => {
                return Err(format!("a {kind} cannot have this value of {field}"));
            }
            _ => return Err(format!("a {kind} has no field {field}")),
        }
    }
    let encoded = if kind.is_secret() { "data" } else { "binaryData" };
    let mut entries = object[encoded].as_object().into_iter().flatten();
    if let Some((name, _)) = entries.find(|(_, value)| decode(value).is_none()) {
        let hint = if kind.is_secret() { "/stringData" } else { "/data" };
        return Err(format!("{encoded}.{name} is not base64; for plain text, patch {hint}"));
    }
    // The server would fold stringData into data, and the copy would then never look like its request.
    if let Value::Object(texts) = object["stringData"].take() {
        for (name, text) in texts {
            object_field(object, "data")[name] =
                BASE64.encode(text.as_str().unwrap_or_default()).into();
        }
    }
    Ok(())
}

fn decode(value: &Value) -> Option<Vec<u8>> {
    BASE64.decode(value.as_str()?).ok()
}
