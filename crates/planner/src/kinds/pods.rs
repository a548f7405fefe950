//! Pods, and the pod templates in any kind.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use confed_model::{Kind, json::items};
use serde_json::Value;

use super::is_built_in;
use crate::copy::field_set::{FieldPath, FieldSet, usual_key};

/// Where kinds keep the spec of their pod template.
const TEMPLATES: [&str; 3] =
    ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec", "/template/spec"];

/// The lists of a pod in which Kubernetes accepts two items with one key, or an item with none.
const LENIENT_LISTS: [&str; 5] =
    ["env", "hostAliases", "imagePullSecrets", "ports", "volumeMounts"];

/// Whether `path` leads to the annotation by which a rollout restarts a workload, or to its map.
pub(crate) fn is_restart_stamp(path: &[String]) -> bool {
    let (map, rest) = path.split_at(path.len().min(4));
    map == ["f:spec", "f:template", "f:metadata", "f:annotations"]
        && rest.iter().all(|name| name.starts_with("f:restart.confed.dev/"))
}

/// A ConfigMap or Secret that a pod names, in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dependency {
    /// ConfigMap or Secret.
    pub kind: Kind,
    /// Its name.
    pub name: String,
    /// The pod starts without it.
    pub optional: bool,
    /// It is among the pod's `imagePullSecrets`.
    pub pulls_images: bool,
}

/// The spec of a pod, or of the pod template in any other kind.
fn pod_spec(workload: &Value) -> Option<&Value> {
    let mut specs = TEMPLATES.into_iter().chain(["/spec"]).filter_map(|it| workload.pointer(it));
    specs.find(|spec| spec["containers"].is_array())
}

pub(crate) fn images(workload: &Value) -> impl Iterator<Item = &str> {
    let lists =
        pod_spec(workload).into_iter().flat_map(|it| [&it["containers"], &it["initContainers"]]);
    lists.flat_map(items).filter_map(|container| container["image"].as_str())
}

/// Visits the image of every container and image volume in `value`. Custom kinds keep pod templates anywhere.
pub(crate) fn visit_images(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit_images(item, visit)),
        Value::Object(fields) => {
            for (name, field) in fields {
                let path = match name.as_str() {
                    "containers" | "initContainers" | "ephemeralContainers" => "/image",
                    "volumes" => "/image/reference",
                    _ => {
                        visit_images(field, visit);
                        continue;
                    }
                };
                for item in field.as_array_mut().into_iter().flatten() {
                    match item.pointer_mut(path) {
                        Some(Value::String(image)) if !image.is_empty() => visit(image),
                        _ => {}
                    }
                }
            }
        }
        _ => {}
    }
}

/// What the pods of `workload` name, in order and once each. `None` if it has no pod template.
pub fn dependencies(workload: &Value) -> Option<Vec<Dependency>> {
    let pod = pod_spec(workload)?;
    let mut found = BTreeMap::new();
    let mut note = |kind: fn() -> Kind, reference: &Value, name_field: &str| {
        if let Some(name) = reference[name_field].as_str().filter(|name| !name.is_empty()) {
            *found.entry((kind(), name.to_owned())).or_insert(true) &=
                reference["optional"] == true;
        }
    };
    let lists = ["containers", "initContainers", "ephemeralContainers"];
    for container in lists.into_iter().flat_map(|list| items(&pod[list])) {
        for variable in items(&container["env"]) {
            note(Kind::config_map, &variable["valueFrom"]["configMapKeyRef"], "name");
            note(Kind::secret, &variable["valueFrom"]["secretKeyRef"], "name");
        }
        for source in items(&container["envFrom"]) {
            note(Kind::config_map, &source["configMapRef"], "name");
            note(Kind::secret, &source["secretRef"], "name");
        }
    }
    for volume in items(&pod["volumes"]) {
        note(Kind::config_map, &volume["configMap"], "name");
        note(Kind::secret, &volume["secret"], "secretName");
        note(Kind::secret, &volume["azureFile"], "secretName");
        note(Kind::secret, &volume["csi"]["nodePublishSecretRef"], "name");
        for driver in ["cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos"] {
            note(Kind::secret, &volume[driver]["secretRef"], "name");
        }
        for source in items(&volume["projected"]["sources"]) {
            note(Kind::config_map, &source["configMap"], "name");
            note(Kind::secret, &source["secret"], "name");
        }
    }
    let pull_secrets = items(&pod["imagePullSecrets"]).filter_map(|secret| secret["name"].as_str());
    let pull_secrets: BTreeSet<_> = pull_secrets.filter(|name| !name.is_empty()).collect();
    for name in &pull_secrets {
        found.entry((Kind::secret(), (*name).to_owned())).or_insert(true);
    }
    let dependency = |((kind, name), optional): ((Kind, String), bool)| {
        let pulls_images = kind.is_secret() && pull_secrets.contains(name.as_str());
        Dependency { kind, name, optional, pulls_images }
    };
    Some(found.into_iter().map(dependency).collect())
}

/// `kubectl rollout restart` concerns one cluster. Copying its annotation would undo a restart in the member.
pub(super) fn strip_restart_annotation(object: &mut Value) {
    const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
    let Some(Value::Object(metadata)) = object.pointer_mut("/spec/template/metadata") else {
        return;
    };
    // An empty map would be applied as confed's, and another manager's annotation would look like drift.
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations")
        && annotations.remove(RESTARTED_AT).is_some()
        && annotations.is_empty()
    {
        metadata.remove("annotations");
    }
}

/// Whether server-side apply refuses `object` for the keys in a list, although a create takes it.
pub(crate) fn has_ambiguous_lists(kind: &Kind, object: &Value) -> bool {
    fn within(value: &Value) -> bool {
        let is_ambiguous = |list: &Value| {
            let mut keys = HashSet::new();
            items(list).any(|item| usual_key(item).is_none_or(|key| !keys.insert(key.to_string())))
        };
        match value {
            Value::Object(fields) => fields.iter().any(|(name, field)| {
                (LENIENT_LISTS.contains(&name.as_str()) && is_ambiguous(field)) || within(field)
            }),
            Value::Array(items) => items.iter().any(within),
            _ => false,
        }
    }
    let pod = TEMPLATES.into_iter().chain((kind.as_str() == "Pod").then_some("/spec"));
    is_built_in(kind) && pod.filter_map(|path| object.pointer(path)).any(within)
}

/// Where the values of the `held` environment variables are. A server stores no empty value, so a
/// value that someone gives such a variable is a change, although it looks like an addition.
pub(crate) fn env_values(held: &FieldSet) -> Vec<FieldPath> {
    let variables = held.0.iter().filter(
        |path| matches!(&path[..], [.., list, item] if list == "f:env" && item.starts_with("k:")),
    );
    variables
        .flat_map(|path| ["f:value", "f:valueFrom"].map(|it| [&path[..], &[it.into()]].concat()))
        .collect()
}
