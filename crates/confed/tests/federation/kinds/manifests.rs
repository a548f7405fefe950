//! A fleet that copies the common kinds, and shorthands for their manifests.

use confed_testbed::{Api, Fleet, FleetOptions};
use serde_json::{Value, json};

use crate::federation::setup::*;

const KINDS: [&str; 11] = [
    "DaemonSet.apps",
    "StatefulSet.apps",
    "Deployment.apps",
    "Ingress.networking.k8s.io",
    "Job.batch",
    "Lock.example.com",
    "NetworkPolicy.networking.k8s.io",
    "PersistentVolumeClaim",
    "Service",
    "ServiceAccount",
    "ValidatingWebhookConfiguration.admissionregistration.k8s.io",
];

/// A shared fleet of one member, and a namespace that both it and the host have.
pub(crate) async fn common_kinds(prefix: &str) -> (Fleet, String) {
    let options = KINDS.into_iter().fold(options().members(1), FleetOptions::allow_kind);
    let (fleet, namespace) = in_namespace(options.shared("federation").await, prefix).await;
    fleet.members[0].ensure_namespace(&namespace).await;
    (fleet, namespace)
}

/// The source that names `object`.
pub(crate) fn source(object: &Value) -> Value {
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": object["metadata"]["name"]})
}

/// The spec that copies `object`, with the fields of `more`.
pub(crate) fn copying(object: &Value, more: Value) -> Value {
    spec(json!([source(object)]), more)
}

/// The part of a spec that applies one patch operation everywhere.
pub(crate) fn patched(op: &str, path: &str, value: Value) -> Value {
    json!({"overrides": [{"patch": [{"op": op, "path": path, "value": value}]}]})
}

/// An object named `web`.
pub(crate) fn manifest(api_version: &str, kind: &str, namespace: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "web", "namespace": namespace}, "spec": spec})
}

pub(crate) fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

/// Patches `object`, or a subresource of it, as the field manager `manager`.
pub(crate) async fn patch_as(
    cluster: &Api,
    manager: &str,
    object: &Value,
    subresource: &str,
    patch: Value,
) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let [kind, namespace, name] =
        [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]].map(text);
    let path = cluster.path(&kind, &namespace, &name).await;
    cluster
        .request("PATCH", &format!("{path}{subresource}?fieldManager={manager}"), &patch)
        .await
        .unwrap();
}

/// Runs `kubectl apply` on `object`, in the client-side way that is its default.
pub(crate) async fn kubectl_apply(cluster: &Api, object: &Value) {
    let file = confed_testbed::scratch_folder("manifest").join("object.json");
    std::fs::write(&file, object.to_string()).unwrap();
    cluster.kubectl(&["apply", "--validate=false", "-f", file.to_str().unwrap()]).await.success();
}
