//! Builds the body for an object that exists only as a manifest in a bundle.
//!
//! No cluster has filled anything in, so all of it is its author's, Helm's labels included.

use confed_manifest::normalize_data;
use confed_model::{ObjectKey, marks};
use serde_json::Value;

use super::{Body, body::drop_nulls, build::matches, object_field};
use crate::kinds::{
    platform::{CA_BUNDLE, asks_for_ca_injection, never_copied, published_by_platform},
    rbac, remove,
};

/// What manifests put where a CA is to be injected: nothing, or a line feed in base64.
const CA_PLACEHOLDERS: [&str; 2] = ["", "Cg=="];

/// The fields of `ObjectMeta`.
const METADATA: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The body for copies of the manifest `object` at `key`, without the `excluded` labels and
/// annotations. The error quotes no value.
pub fn from_manifest(
    key: &ObjectKey,
    mut object: Value,
    excluded: &[String],
) -> Result<Body, String> {
    let kind = key.kind();
    let refused = never_copied(kind, key.name(), &object)
        .or(published_by_platform(key, &Value::Null).map(|_| "each cluster publishes its own"))
        .or((kind.group() == marks::GROUP).then_some("it is confed's own"));
    if let Some(why) = refused {
        return Err(format!("it is never copied: {why}"));
    }
    // As `kubectl apply` does. Templates leave null for what has no value, and a CRD's schema refuses it.
    drop_nulls(&mut object);
    check_metadata(&object)?;
    normalize_data(kind, &mut object)?;
    remove(&mut object, "", &["status"]);
    if kind.group() == rbac::GROUP {
        rbac::strip_aggregated_rules(&mut object);
    }
    let is_injected = asks_for_ca_injection(&object);
    strip_ca_placeholders(&mut object, is_injected);
    for section in ["labels", "annotations"] {
        let entries = object_field(&mut object, "metadata").get_mut(section);
        let Some(Value::Object(entries)) = entries else { continue };
        entries.retain(|name, _| {
            name != marks::LAST_APPLIED
                && !marks::RESERVED.contains(&name.as_str())
                && !excluded.iter().any(|glob| matches(glob, name))
        });
    }
    Body::new(kind, object).map_err(|problem| problem.message)
}

/// A body keeps only labels and annotations, so no member would get to refuse a misspelt field.
fn check_metadata(object: &Value) -> Result<(), String> {
    let mut fields = object["metadata"].as_object().into_iter().flat_map(|it| it.keys());
    match fields.find(|field| !METADATA.contains(&field.as_str())) {
        Some(field) => {
            Err(format!("metadata has no field {field:.63}; check its spelling and indentation"))
        }
        None => Ok(()),
    }
}

/// Leaves `caBundle` to whatever injects it in the member. To keep the placeholder would undo that.
fn strip_ca_placeholders(object: &mut Value, is_injected: bool) {
    let strip = |parent: &mut Value| {
        let given = parent[CA_BUNDLE].as_str();
        if given.is_some_and(|it| is_injected || CA_PLACEHOLDERS.contains(&it)) {
            remove(parent, "", &[CA_BUNDLE]);
        }
    };
    let webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
    webhooks.filter_map(|webhook| webhook.get_mut("clientConfig")).for_each(strip);
    let path = match object["kind"].as_str() {
        Some("APIService") => "/spec",
        Some("CustomResourceDefinition") => "/spec/conversion/webhook/clientConfig",
        _ => return,
    };
    object.pointer_mut(path).into_iter().for_each(strip);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn body(kind: &str, object: Value) -> Result<Value, String> {
        let key = ObjectKey::new(kind.parse().unwrap(), "shop", "app");
        from_manifest(&key, object, &[]).map(|body| body.to_value())
    }

    #[test]
    fn a_field_with_no_value_is_left_out() {
        let spec = json!({"size": null, "rules": [{"a": null, "b": 1}], "empty": {}});
        let widget = json!({"metadata": {"labels": {"a": null}}, "spec": spec});
        let wanted = json!({"spec": {"rules": [{"b": 1}], "empty": {}}});
        assert_eq!(body("Widget.example.com", widget), Ok(wanted));
        let config = json!({"data": {"a": null, "b": ""}});
        assert_eq!(body("ConfigMap", config), Ok(json!({"data": {"b": ""}})));
    }

    #[test]
    fn a_misspelt_field_of_the_metadata_is_refused() {
        let refusal = body("Service", json!({"metadata": {"lables": {"a": "b"}}})).unwrap_err();
        assert!(refusal.starts_with("metadata has no field lables;"), "{refusal}");
        assert!(body("Service", json!({"metadata": {"uid": "1", "finalizers": ["a"]}})).is_ok());
    }
}
