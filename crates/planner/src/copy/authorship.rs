//! Which parts of an object its authors wrote, and which its cluster filled in.

use confed_model::marks::LAST_APPLIED;
use serde_json::Value;

use super::{
    field_set::{children, is_named, item_name},
    managers::{Authors, managers},
    unset,
};
use crate::kinds::{
    defaults::is_never_recorded,
    platform::{CA_BUNDLE, asks_for_ca_injection, is_injected_field},
};

/// These field managers hold the defaults too, but keep the manifest that they sent in [`LAST_APPLIED`].
const CLIENT_SIDE_APPLIERS: [&str; 3] =
    ["kubectl-client-side-apply", "argocd-controller", "argocd-application-controller"];

/// What one field manager holds in and beneath one field.
#[derive(Clone, Copy)]
struct Holder<'a> {
    fields: &'a Value,
    is_author: bool,
    is_principal: bool,
    /// Its labels and annotations describe this cluster's object, even if it is an author.
    is_controller: bool,
    /// The field in its manifest, if that is known.
    manifest: Option<&'a Value>,
}

/// Marks what no author of `object` set in `content`, which is `object` or a part of its fields.
pub(super) fn mark_unset(object: &Value, content: &mut Value) {
    let authors = Authors::of(object);
    if authors.are_on_record() {
        let manifest = object["metadata"]["annotations"][LAST_APPLIED].as_str();
        let manifest: Option<Value> = manifest.and_then(|text| serde_json::from_str(text).ok());
        let manifest = manifest.filter(|manifest| manifest["apiVersion"] == object["apiVersion"]);
        let holders = managers(object).map(|manager| Holder {
            fields: manager.fields(),
            is_author: authors.include(manager),
            is_principal: authors.is_principal(manager),
            is_controller: authors.is_controller(manager),
            manifest: (manifest.as_ref())
                .filter(|_| !manager.applies() && CLIENT_SIDE_APPLIERS.contains(&manager.name())),
        });
        mark_object(content, &holders.collect::<Vec<_>>());
    }
    if asks_for_ca_injection(object) {
        mark_ca_bundles(content);
    }
}

/// Gives `stored`, which is what a server made of `manifest`, the records of a `kubectl apply` of it.
pub fn as_applied(mut stored: Value, manifest: &Value) -> Value {
    let fields = super::field_set::FieldSet::of(&stored).to_value();
    let entry = serde_json::json!({
        "manager": CLIENT_SIDE_APPLIERS[0],
        "operation": "Update",
        "apiVersion": stored["apiVersion"],
        "fieldsV1": fields,
    });
    let metadata = super::object_field(&mut stored, "metadata");
    metadata["managedFields"] = vec![entry].into();
    super::object_field(metadata, "annotations")[LAST_APPLIED] = manifest.to_string().into();
    stored
}

/// `object` with only what its manifest has, as far as that is on record. An edit by hand does not
/// count, since it sends back values that the server had chosen.
pub(super) fn from_manifest(object: &Value) -> Value {
    let mut records = object.clone();
    let entries =
        managers(object).filter(|it| !["kubectl-edit", "kubectl-patch"].contains(&it.name()));
    super::object_field(&mut records, "metadata")["managedFields"] =
        entries.map(|it| it.0.clone()).collect();
    if !Authors::of(&records).are_on_record() {
        return Value::Null;
    }
    let mut content = object.clone();
    mark_unset(&records, &mut content);
    unset::dropped(content)
}

fn mark_object(content: &mut Value, holders: &[Holder]) {
    for (name, field) in content.as_object_mut().into_iter().flatten() {
        let inner = in_field(holders, name);
        match name.as_str() {
            "apiVersion" | "kind" => {}
            "metadata" => {
                for section in ["labels", "annotations"] {
                    let entries = field.get_mut(section).and_then(Value::as_object_mut);
                    let mut inner = in_field(&inner, section);
                    inner.retain(|holder| !holder.is_controller);
                    for (key, value) in entries.into_iter().flatten() {
                        mark(value, &in_field(&inner, key), &Value::Null);
                    }
                }
            }
            _ => mark(field, &inner, &Value::Null),
        }
    }
}

/// `key` has the fields that name `value` in its list, if it is an item. Those always stay.
fn mark(value: &mut Value, holders: &[Holder], key: &Value) {
    if !holders.iter().any(|holder| holder.is_author) {
        return unset::mark(value);
    }
    // The value is atomic: no manager holds a part of it.
    if holders.iter().all(|holder| children(holder.fields).next().is_none()) {
        return;
    }
    match value {
        Value::Object(fields) => {
            let stays = |name: &str| is_never_recorded(name) || key.get(name).is_some();
            for (name, field) in fields.iter_mut().filter(|(name, _)| !stays(name)) {
                mark(field, &in_field(holders, name), &Value::Null);
            }
        }
        Value::Array(items) => {
            let named = holders.iter().flat_map(|holder| {
                children(holder.fields)
                    .filter_map(move |(step, fields)| Some((item_name(step)?, holder, fields)))
            });
            let named: Vec<_> = named.collect();
            for item in items {
                let own: Vec<_> = named.iter().filter(|(name, ..)| is_named(item, name)).collect();
                let inner = own.iter().map(|(name, holder, fields)| {
                    let listed = holder.manifest.and_then(Value::as_array);
                    let manifest =
                        listed.and_then(|list| list.iter().find(|it| is_named(it, name)));
                    Holder { fields, manifest, ..**holder }
                });
                let key = own.first().map_or(&Value::Null, |(name, ..)| name);
                mark(item, &inner.collect::<Vec<_>>(), key);
            }
        }
        _ => {}
    }
}

fn in_field<'a>(holders: &[Holder<'a>], name: &str) -> Vec<Holder<'a>> {
    let step = format!("f:{name}");
    let inner = holders.iter().filter_map(|holder| {
        let manifest = holder.manifest.map(|manifest| &manifest[name]);
        let is_author = holder.is_author
            && !manifest.is_some_and(Value::is_null)
            && (holder.is_principal || !is_injected_field(name));
        Some(Holder { fields: holder.fields.get(&step)?, is_author, manifest, ..*holder })
    });
    inner.collect()
}

fn mark_ca_bundles(value: &mut Value) {
    match value {
        _ if unset::is_marked(value) => {}
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| match name.as_str() {
            CA_BUNDLE if field.is_string() => unset::mark(field),
            _ => mark_ca_bundles(field),
        }),
        Value::Array(items) => items.iter_mut().for_each(mark_ca_bundles),
        _ => {}
    }
}
