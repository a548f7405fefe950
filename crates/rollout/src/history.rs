//! Who changed what in a revision. The result is public, so it has names and never a value of the data.

use confed_api::RevisionChange;
use confed_model::{Action, ObjectKey, Operation, Owner, json};
use confed_planner::Content;
use futures::future::join_all;
use serde_json::{Map, Value};

use crate::{
    changes::{changed_objects, changed_spec, differing_paths},
    clients::HostClient,
};

const MAX_OBJECTS: usize = 5;
const MAX_NAMES: usize = 4;
const MAX_TEXT: usize = 200;
const CHANGE_CAUSE: &str = "/metadata/annotations/kubernetes.io~1change-cause";

/// Describes the step from `from` to `to`, which is what the sources of `owner` have now.
///
/// The source cache drops `managedFields`, so the changed objects are read again. One that cannot be
/// read has no author on record.
pub(crate) async fn describe_changes(
    host: &dyn HostClient,
    owner: &Owner,
    from: &Content,
    to: &Content,
) -> Vec<RevisionChange> {
    let objects = changed_objects(from, to).into_iter();
    let mut changed: Vec<_> =
        objects.map(|it| (it.source, it.bundle, it.before, it.after)).collect();
    if let Some([before, after]) = changed_spec(from, to) {
        changed.insert(0, (owner.key(), None, before, after));
    }
    let more = changed.len().saturating_sub(MAX_OBJECTS);
    changed.truncate(MAX_OBJECTS);
    let reads = changed.iter().map(|(key, bundle, ..)| {
        host.execute(Operation::new(bundle.as_ref().unwrap_or(key).clone(), Action::Read))
    });
    let mut changes = Vec::new();
    for ((key, bundle, before, after), live) in changed.iter().zip(join_all(reads).await) {
        let change = describe(key, bundle.as_ref(), before, after, &live.unwrap_or_default());
        let object = if *key == owner.key() { owner.describe() } else { change.object };
        changes.push(RevisionChange { object, ..change });
    }
    let summary = |object: String, change: &str| RevisionChange {
        object,
        change: change.into(),
        ..RevisionChange::default()
    };
    changes.extend((more > 0).then(|| summary(format!("{more} more"), "changed")));
    if changes.is_empty() && from.depends_on_members() {
        changes.push(summary("MemberClusters".into(), "labels or annotations"));
    }
    changes
}

/// `live` is the object on the host: the `bundle`, if the object at `key` is in one.
fn describe(
    key: &ObjectKey,
    bundle: Option<&ObjectKey>,
    before: &Value,
    after: &Value,
    live: &Value,
) -> RevisionChange {
    let paths = differing_paths(before, after);
    let change = match (before.is_null(), after.is_null()) {
        (true, _) => "added".into(),
        (_, true) => "removed".into(),
        _ => listed(paths.iter().map(|path| path.join(".")).collect()),
    };
    let data_paths = json::data(live).map(|(section, key, _)| vec![section, key]);
    let paths = if bundle.is_some() { data_paths.collect() } else { paths };
    let host_kind = bundle.unwrap_or(key).kind();
    let is_held = |fields, path: &[&str]| holds(fields, path, !host_kind.is_config());
    let entries = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    let writers = entries.filter(|entry| {
        entry["subresource"] != "status" && paths.iter().any(|it| is_held(&entry["fieldsV1"], it))
    });
    let mut writers: Vec<_> = writers.filter_map(|it| it["manager"].as_str()).collect();
    writers.sort_unstable();
    writers.dedup();
    // A cause that this change left as it was belongs to an earlier one.
    let cause = after.pointer(CHANGE_CAUSE).filter(|it| Some(*it) != before.pointer(CHANGE_CAUSE));
    let cause = cause.and_then(Value::as_str).filter(|_| !host_kind.is_secret());
    RevisionChange {
        object: key.to_string(),
        change,
        by: listed(writers.into_iter().filter(|_| !after.is_null()).map(Into::into).collect()),
        cause: shortened(cause.unwrap_or_default()),
    }
}

/// Whether a manager's `fields` include the one at `path`, or an atomic one above it. A map whose
/// keys have all passed to others looks atomic too.
fn holds(fields: &Value, path: &[&str], may_be_atomic: bool) -> bool {
    let Some((name, rest)) = path.split_first() else { return true };
    let inner = &fields[format!("f:{name}")];
    let is_atomic = |map: &Map<_, _>| may_be_atomic && map.is_empty();
    inner.as_object().is_some_and(|map| is_atomic(map) || holds(inner, rest, may_be_atomic))
}

fn listed(names: Vec<String>) -> String {
    let text = shortened(&names[..names.len().min(MAX_NAMES)].join(", "));
    match names.len().saturating_sub(MAX_NAMES) {
        0 => text,
        more => format!("{text} and {more} more"),
    }
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT)].into()
}

#[cfg(test)]
mod tests {
    use confed_model::Kind;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_manager_of_a_changed_field_is_named() {
        let key = ObjectKey::new(Kind::config_map(), "shop", "app");
        let live = json!({"metadata": {"managedFields": [
            {"manager": "helm", "fieldsV1": {"f:data": {".": {}, "f:same": {}}}},
            {"manager": "creator", "fieldsV1": {"f:data": {}}},
            {"manager": "alice", "fieldsV1": {"f:data": {"f:app.json": {}}}},
        ]}});
        let metadata = json!({"annotations": {"kubernetes.io/change-cause": "earlier"}});
        let before =
            json!({"metadata": metadata, "data": {"same": "1", "app.json": "1", "gone": "1"}});
        let mut after = json!({"metadata": metadata, "data": {"same": "1", "app.json": "2"}});
        let it = describe(&key, None, &before, &after, &live);
        assert_eq!([it.change, it.by, it.cause], ["data.app.json, data.gone", "alice", ""]);

        after["data"]["app.json"] = "1".into();
        *after.pointer_mut(CHANGE_CAUSE).unwrap() = "CHG-7".into();
        let it = describe(&key, None, &before, &after, &live);
        assert_eq!([it.by, it.cause], ["", "CHG-7"]);
    }

    #[test]
    fn an_object_from_a_bundle_has_the_bundles_writer_and_quotes_no_secret() {
        let key = ObjectKey::new("Deployment.apps".parse().unwrap(), "shop", "web");
        let live = json!({"data": {"all.yaml": ""}, "metadata": {"managedFields": [
            {"manager": "creator", "fieldsV1": {"f:data": {}}},
            {"manager": "labeller", "fieldsV1": {"f:metadata": {"f:labels": {}}}},
            {"manager": "ci", "fieldsV1": {"f:data": {"f:all.yaml": {}}}},
        ]}});
        let after = json!({"metadata": {"annotations": {"kubernetes.io/change-cause": "CHG-7"}}});
        for (kind, cause) in [(Kind::config_map(), "CHG-7"), (Kind::secret(), "")] {
            let bundle = ObjectKey::new(kind, "shop", "app");
            let it = describe(&key, Some(&bundle), &json!({}), &after, &live);
            assert_eq!([it.by, it.cause], ["ci", cause]);
        }
    }
}
