//! The live and the desired content of a copy, in forms that can be compared.

use base64::{Engine, prelude::BASE64_STANDARD};
use confed_client::is_blank;
use confed_model::{Kind, marks};
use confed_planner::{
    copy::{Body, managed_content},
    with_extras,
};
use itertools::Itertools;
use serde_json::{Map, Value};

use crate::compare::Comparison;

/// What a member holds, and what it should. A side that does not exist is null.
#[derive(Default)]
pub(crate) struct ContentDiff {
    pub(crate) before: Value,
    pub(crate) after: Value,
    /// The member's admission makes `after` something else than was asked for.
    pub(crate) altered: bool,
}

impl ContentDiff {
    /// The object of `compared` against `wanted`, with the member's defaults in neither or in both.
    pub(crate) fn of(kind: &Kind, compared: &Comparison, wanted: &Body) -> Self {
        let asked = wanted.to_value();
        let before = match (&compared.object, &compared.copy) {
            (None, _) => Value::Null,
            (Some(object), Some(_)) if kind.is_config() => managed_content(kind, object.clone()),
            (Some(object), None) if !kind.is_config() => {
                trim(object, &with_extras(kind, object, wanted, compared.fresh.as_ref()))
            }
            (Some(object), _) => comparable(kind, object, &asked),
        };
        // The reply to a write that only sends marks says nothing of the content to come.
        let answered = compared.write.as_ref().and_then(|(write, reply)| {
            let sends_content = !matches!(write.operation.action, confed_model::Action::Patch(_));
            Some((write, reply.as_ref().ok().filter(|_| sends_content && write.body == *wanted)?))
        });
        let Some((write, reply)) = answered else {
            return Self { before, after: asked, altered: false };
        };
        if kind.is_config() {
            let after = managed_content(kind, reply.clone());
            return Self { before, altered: after != asked, after };
        }
        let altered = !write.was_kept_in(reply);
        match &compared.object {
            Some(object) => Self { before: whole(object), after: whole(reply), altered },
            None => Self { before, after: comparable(kind, reply, &asked), altered },
        }
    }

    /// The paths at which the sides differ, such as `data.colour`.
    pub(crate) fn paths(&self) -> Vec<String> {
        fn walk(path: &str, before: &Value, after: &Value, found: &mut Vec<String>) {
            let is_map = |value: &Value| value.is_object() || value.is_null();
            if before == after {
                return;
            }
            if !is_map(before) || !is_map(after) {
                return found.push(path.trim_start_matches('.').into());
            }
            let maps = [before, after].into_iter().filter_map(Value::as_object);
            for key in maps.flat_map(Map::keys).sorted().dedup() {
                walk(&format!("{path}.{key}"), &before[key], &after[key], found);
            }
        }
        let mut found = Vec::new();
        walk("", &self.before, &self.after, &mut found);
        found
    }

    /// The diff as it may be shown for an object of `kind`.
    pub(crate) fn for_display(mut self, kind: &Kind, show_secrets: bool) -> Self {
        match kind.is_secret() {
            true if show_secrets => self.reveal(),
            true => self.mask(),
            false => {}
        }
        self
    }

    /// Replaces a Secret's values with text that tells only whether each changes. Annotations count
    /// as values, since tools copy the data there.
    fn mask(&mut self) {
        for section in ["/data", "/stringData", "/metadata/annotations"] {
            let [old, new] = [&self.before, &self.after]
                .map(|side| side.pointer(section).cloned().unwrap_or_default());
            for (side, other, changed) in
                [(&mut self.before, new, "*** (before)"), (&mut self.after, old, "*** (after)")]
            {
                match side.pointer_mut(section) {
                    Some(Value::Object(values)) => values.iter_mut().for_each(|(key, value)| {
                        let differs = other.get(key).is_some_and(|other| other != value);
                        *value = if differs { changed } else { "***" }.into();
                    }),
                    Some(malformed) => *malformed = "***".into(),
                    None => {}
                }
            }
        }
    }

    /// Moves a Secret's values that are text to `stringData`, where they can be read.
    fn reveal(&mut self) {
        for side in [&mut self.before, &mut self.after].into_iter().filter_map(Value::as_object_mut)
        {
            let Some(Value::Object(data)) = side.remove("data") else { continue };
            for (key, value) in data {
                let bytes = value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
                let (section, value) = match bytes.and_then(|bytes| String::from_utf8(bytes).ok()) {
                    Some(text) => ("stringData", text.into()),
                    None => ("data", value),
                };
                if let Value::Object(values) = side.entry(section).or_insert(Map::new().into()) {
                    values.insert(key, value);
                }
            }
        }
    }
}

/// `object` as far as `asked` goes. A ConfigMap's or Secret's data is exact, so all of that stays.
fn comparable(kind: &Kind, object: &Value, asked: &Value) -> Value {
    if !kind.is_config() {
        return trim(object, asked);
    }
    let mut object = object.clone();
    let metadata = &asked["metadata"];
    object["metadata"] =
        if metadata.is_object() { trim(&object["metadata"], metadata) } else { Value::Null };
    Body::new(kind, object).map(|body| body.to_value()).unwrap_or_default()
}

/// `value` without the fields that `shape` does not have.
fn trim(value: &Value, shape: &Value) -> Value {
    match (value, shape) {
        (Value::Object(fields), Value::Object(shape)) => {
            let kept = shape.iter().filter_map(|(name, inner)| match fields.get(name) {
                Some(field) => Some((name.clone(), trim(field, inner))),
                // The server leaves out most zero values.
                None => is_blank(inner).then(|| (name.clone(), inner.clone())),
            });
            kept.collect::<Map<_, _>>().into()
        }
        (Value::Array(items), Value::Array(shapes)) => {
            let shape_of = |at: usize, item: &Value| {
                let named =
                    |shape: &&Value| item["name"].is_string() && shape["name"] == item["name"];
                shapes.iter().find(named).or(shapes.get(at)).unwrap_or(&Value::Null)
            };
            items.iter().enumerate().map(|(at, item)| trim(item, shape_of(at, item))).collect()
        }
        _ => value.clone(),
    }
}

/// `object` without its identity, its status and confed's marks.
fn whole(object: &Value) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields
        .retain(|name, _| !matches!(name.as_str(), "apiVersion" | "kind" | "metadata" | "status"));
    for section in ["labels", "annotations"] {
        let mut entries = object["metadata"][section].as_object().cloned().unwrap_or_default();
        entries.retain(|key, _| !marks::RESERVED.contains(&key.as_str()));
        if !entries.is_empty() {
            fields.entry("metadata").or_insert(Value::Null)[section] = entries.into();
        }
    }
    fields.into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mask_tells_which_values_change_and_nothing_else() {
        let before = json!({"data": {"same": "a", "changed": "b", "gone": "c"}, "metadata": {"annotations": {"x": "b"}}});
        let after = json!({"data": {"same": "a", "changed": "d", "new": "e"}});
        let mut diff = ContentDiff { before, after, altered: false };
        diff.mask();
        let masked = json!({"same": "***", "changed": "*** (before)", "gone": "***"});
        assert_eq!(diff.before, json!({"data": masked, "metadata": {"annotations": {"x": "***"}}}));
        assert_eq!(
            diff.after,
            json!({"data": {"same": "***", "changed": "*** (after)", "new": "***"}})
        );
    }

    #[test]
    fn defaults_are_trimmed_but_an_added_item_is_not() {
        let asked = json!({"paused": false, "containers": [{"name": "web", "image": "a"}]});
        let live = json!({"dnsPolicy": "ClusterFirst", "containers": [{"name": "web", "image": "b", "tty": true}, {"name": "proxy"}]});
        let expected = json!({"paused": false, "containers": [{"name": "web", "image": "b"}, {"name": "proxy"}]});
        assert_eq!(trim(&live, &asked), expected);
    }

    #[test]
    fn someone_elses_annotations_are_no_part_of_a_comparison() {
        let theirs = json!({"metadata": {"annotations": {"last-applied": "x"}}, "data": {"a": "1", "b": "2"}});
        let compared = comparable(&Kind::config_map(), &theirs, &json!({"data": {"a": "1"}}));
        assert_eq!(compared, json!({"data": {"a": "1", "b": "2"}}));
    }
}
