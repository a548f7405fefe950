//! KubeFed's overrides, as patches that have the same result on a stored source.

use std::{collections::HashSet, mem::discriminant};

use confed_model::Kind;
use confed_planner::copy::escape_placeholders;
use serde_json::{Value, json};

use super::placement::{FederatedPlacement, is_cluster_name};
use crate::{is_blank, items, text};

/// What KubeFed carries over from the copy before it applies the overrides.
const RETAINED: [&str; 4] =
    ["/metadata/annotations", "/spec/replicas", "/spec/clusterIP", "/secrets"];

/// The patch for one member, and the object that it gives.
pub(super) struct MemberPatch {
    pub(super) member: String,
    pub(super) patch: Vec<Value>,
    pub(super) result: Value,
}

pub(super) fn add(path: &str, mut value: Value) -> Value {
    // They are plain text to KubeFed.
    escape_placeholders(&mut value);
    json!({"op": "add", "path": path, "value": value})
}

pub(super) fn remove(path: &str) -> Value {
    json!({"op": "remove", "path": path})
}

/// `key` as one step of a JSON pointer.
pub(super) fn token(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// The pointer to the parent of `path`, and the key in it.
pub(super) fn split(path: &str) -> (&str, String) {
    let (parent, last) = path.rsplit_once('/').unwrap_or_default();
    (parent, last.replace("~1", "/").replace("~0", "~"))
}

/// Passes the patched form of `object` for each entry of `overrides` to `each`, one at a time.
pub(super) fn for_each_patch(
    kind: &Kind,
    object: &Value,
    overrides: &Value,
    placement: &FederatedPlacement,
    notes: &mut Vec<String>,
    mut each: impl FnMut(MemberPatch) -> Result<(), String>,
) -> Result<(), String> {
    if !overrides.is_array() && !overrides.is_null() {
        return Err("spec.overrides is not a list".into());
    }
    if items(overrides).count() > 1000 {
        return Err("it has overrides for more than 1000 clusters".into());
    }
    let mut seen = HashSet::new();
    for entry in items(overrides) {
        let member = entry["clusterName"].as_str().ok_or("an override has no clusterName")?;
        if !seen.insert(member) {
            return Err(format!(
                "KubeFed refuses it, because {member} has two entries in spec.overrides"
            ));
        }
        if !is_cluster_name(member, notes) {
            continue;
        }
        let mut patched = MemberPatch {
            member: member.to_owned(),
            patch: Vec::new(),
            result: with_empty_maps(kind, object),
        };
        match patched.apply_all(kind, &entry["clusterOverrides"], notes) {
            Ok(()) => each(patched)?,
            Err(why) if placement.excludes(member) => {
                notes.push(format!(
                    "the override for {member}, where it is not placed, is dropped: {why}"
                ));
            }
            Err(why) => return Err(format!("in the override for {member}, {why}")),
        }
    }
    Ok(())
}

/// `object` with the mappings that confed makes before it patches.
fn with_empty_maps(kind: &Kind, object: &Value) -> Value {
    let mut object = object.clone();
    object["metadata"]["annotations"] = json!({});
    let sections = ["data", if kind.is_secret() { "stringData" } else { "binaryData" }];
    for section in sections.into_iter().filter(|_| kind.is_config()) {
        if !object[section].is_object() {
            object[section] = json!({});
        }
    }
    object
}

impl MemberPatch {
    fn apply_all(
        &mut self,
        kind: &Kind,
        steps: &Value,
        notes: &mut Vec<String>,
    ) -> Result<(), String> {
        if !steps.is_array() && !steps.is_null() {
            return Err("clusterOverrides is not a list".into());
        }
        let mut seen = HashSet::new();
        for step in items(steps) {
            let path = text(&step["path"]);
            if !seen.insert(path) {
                return Err(format!("{path} appears twice, which KubeFed refuses"));
            }
            match path.split('/').collect::<Vec<_>>()[..] {
                ["", "metadata", "finalizers" | "ownerReferences", ..] | ["", "status", ..] => {
                    notes.push(format!("the override of {path} for {} is dropped, because copies never get that field", self.member));
                }
                ["", "metadata", "labels" | "annotations", ..] => self.apply(kind, step, notes)?,
                ["", "apiVersion" | "kind" | "metadata", ..] => {
                    return Err(format!("{path} cannot be changed"));
                }
                ["", _, ref rest @ ..] if path.len() <= 1024 && rest.len() <= 50 => {
                    self.apply(kind, step, notes)?
                }
                _ => Err(format!(
                    "the path {path:.100} is not a JSON pointer, such as /spec/replicas"
                ))?,
            }
        }
        Ok(())
    }

    fn apply(&mut self, kind: &Kind, step: &Value, notes: &mut Vec<String>) -> Result<(), String> {
        let (path, value, member) = (text(&step["path"]), step["value"].clone(), &self.member);
        let op = step["op"].as_str().filter(|op| !op.is_empty()).unwrap_or("replace");
        if !["add", "remove", "replace"].contains(&op) {
            return Err(format!("the op for {path} is none of add, remove and replace"));
        }
        if op != "remove" && value.is_null() {
            return Err(format!("{op} {path} has no value"));
        }
        let (parent_path, key) = split(path);
        let missing = || format!("{op} {path} leads to nothing in the template");
        let parent = self.result.pointer_mut(parent_path).ok_or_else(missing)?;
        // The host's API server drops most empty fields, so the patch first adds those that it needs.
        let may_vanish = !kind.is_config() && !path.starts_with("/metadata/");
        let (grandparent, _) = split(parent_path);
        let refill = (may_vanish && is_blank(parent)).then(|| parent.clone());
        let retained = RETAINED.iter().any(|retained| path.starts_with(retained));
        let mut patch = Vec::new();
        match (parent, op) {
            (Value::Object(fields), "remove") => match fields.remove(&key) {
                Some(old) if may_vanish && is_blank(&old) => {
                    patch = vec![add(path, old), remove(path)]
                }
                Some(_) => patch.push(remove(path)),
                None if retained => notes.push(format!(
                    "{path} is not removed in {member}, because confed leaves what the member adds"
                )),
                None => return Err(missing()),
            },
            (Value::Object(fields), _) => {
                let old = fields.insert(key, value.clone());
                if old.is_none() && op == "replace" && !retained {
                    notes.push(format!(
                        "{path} is not in the template to replace, so it is added for {member}"
                    ));
                }
                if old
                    .is_some_and(|old| !old.is_null() && discriminant(&old) != discriminant(&value))
                {
                    notes.push(format!("{path} has another type for {member} than in the template; check its quotes"));
                }
                patch.push(add(path, value));
            }
            (Value::Array(list), _) => {
                let index = key.parse().ok().filter(|index: &usize| index.to_string() == key);
                let index = if key == "-" { Some(list.len()) } else { index };
                match (op, index) {
                    ("add", Some(index)) if index <= list.len() => {
                        list.insert(index, value.clone())
                    }
                    ("replace", Some(index)) if index < list.len() => list[index] = value.clone(),
                    ("remove", Some(index)) if index < list.len() => drop(list.remove(index)),
                    _ => return Err(missing()),
                }
                let mut step = if op == "remove" { remove(path) } else { add(path, value) };
                step["op"] = op.into();
                patch.push(step);
            }
            _ => return Err(missing()),
        }
        if self.result.pointer(grandparent).is_some_and(Value::is_object) {
            self.patch.extend(refill.map(|blank| add(parent_path, blank)));
        }
        self.patch.extend(patch);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_with_a_default_or_a_conversion_stays_text() {
        let added = |text: &str| add("/a", text.into())["value"].take();
        for ours in [
            "${member.name}",
            "${member.labels.zone:-a|b}",
            "${member.labels.size | number}",
            "${member.annotations.on:-true|bool}",
            "${target.namespace:-${HOME}}",
        ] {
            assert_eq!(added(&format!("x {ours} y")), format!("x ${ours} y"));
        }
        for other in
            ["${HOME:-/}", "${member.size|number}", "${member.labels.:-a}", "${member.name"]
        {
            assert_eq!(added(other), other);
        }
    }
}
