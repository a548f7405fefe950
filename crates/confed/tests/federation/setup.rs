//! The fleets and the shorthands that these tests share.

pub(crate) use confed_testbed::QUIET;
use confed_testbed::{Api, Fleet, FleetOptions, config_map, labelled, propagation};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

const KINDS: [&str; 5] = [
    "CustomResourceDefinition.apiextensions.k8s.io",
    "Deployment.apps",
    "Job.batch",
    "Namespace",
    "Widget.example.com",
];

pub(crate) fn options() -> FleetOptions {
    Fleet::options(env!("CARGO_BIN_EXE_confed"))
}

/// The shared fleet, and a namespace in its host.
pub(crate) async fn shared(prefix: &str) -> (Fleet, String) {
    in_namespace(
        KINDS.into_iter().fold(options(), FleetOptions::allow_kind).shared("federation").await,
        prefix,
    )
    .await
}

/// A fleet of two members that the test may disturb, and a namespace in its host.
pub(crate) async fn private(prefix: &str) -> (Fleet, String) {
    in_namespace(options().members(2).proxied().private().await, prefix).await
}

pub(crate) async fn in_namespace(fleet: Fleet, prefix: &str) -> (Fleet, String) {
    let namespace = fleet.namespace(prefix).await;
    (fleet, namespace)
}

/// A spec that sends `sources` to every member, with the fields of `more`.
pub(crate) fn spec(sources: Value, more: Value) -> Value {
    let mut spec = json!({"sources": sources, "placement": {"selector": {}}});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    spec
}

/// The spec for one ConfigMap.
pub(crate) fn named(name: &str, more: Value) -> Value {
    spec(json!([{"kind": "ConfigMap", "name": name}]), more)
}

/// The spec for the ConfigMaps that [`fill`] makes.
pub(crate) fn selected(more: Value) -> Value {
    spec(json!([{"kind": "ConfigMap", "selector": {"matchLabels": {"send": "yes"}}}]), more)
}

pub(crate) fn pruning() -> Value {
    json!({"prune": true, "pruneAfter": "0s"})
}

pub(crate) fn v(value: impl ToString) -> Value {
    json!({"v": value.to_string()})
}

pub(crate) fn sent(namespace: &str, name: &str, data: Value) -> Value {
    labelled(config_map(namespace, name, data), json!({"send": "yes"}))
}

/// Applies the ConfigMaps `c0` and up, which [`selected`] takes.
pub(crate) async fn fill(host: &Api, namespace: &str, count: usize, value: &str) {
    stream::iter(0..count)
        .for_each_concurrent(8, |n| async move {
            drop(host.apply(sent(namespace, &format!("c{n}"), v(value))).await)
        })
        .await;
}

/// Applies the Propagation `p`, without waiting for it.
pub(crate) async fn declare(fleet: &Fleet, namespace: &str, spec: Value) {
    fleet.host.apply(propagation(namespace, "p", spec)).await;
}

/// Waits until `wanted` accepts the status of the present generation of the Propagation `name`.
pub(crate) async fn status_of(
    fleet: &Fleet,
    namespace: &str,
    name: &str,
    wanted: impl Fn(&Value) -> bool,
) -> Value {
    let kind = if namespace.is_empty() { "ClusterPropagation" } else { "Propagation" };
    let current =
        |object: &Value| object["status"]["observedGeneration"] == object["metadata"]["generation"];
    fleet
        .host
        .wait_for(kind, namespace, name, |object| current(object) && wanted(&object["status"]))
        .await["status"]
        .take()
}

/// Waits until the count `field` of the copies of `p` is `count`.
pub(crate) async fn wait_count(fleet: &Fleet, namespace: &str, field: &str, count: u32) -> Value {
    status_of(fleet, namespace, "p", |status| status["copyCounts"][field] == count).await
}

/// Waits until `p` has a problem with this reason, and returns it.
pub(crate) async fn wait_problem(fleet: &Fleet, namespace: &str, reason: &str) -> Value {
    let status = status_of(fleet, namespace, "p", |status| problem(status, reason).is_some()).await;
    problem(&status, reason).unwrap().clone()
}

pub(crate) fn problem<'a>(status: &'a Value, reason: &str) -> Option<&'a Value> {
    status["problems"].as_array()?.iter().find(|problem| problem["reason"] == reason)
}

#[track_caller]
pub(crate) fn assert_says(problem: &Value, text: &str) {
    assert!(problem["message"].as_str().unwrap().contains(text), "{problem} does not say {text:?}");
}

pub(crate) async fn uid(cluster: &Api, namespace: &str, name: &str) -> Value {
    cluster.get("ConfigMap", namespace, name).await["metadata"]["uid"].take()
}

/// Waits until the namespace has so many ConfigMaps.
pub(crate) async fn wait_held(cluster: &Api, namespace: &str, count: usize) {
    confed_testbed::eventually_eq("the ConfigMaps", count, || async {
        cluster.names("ConfigMap", namespace).await.len()
    })
    .await;
}

/// A Deployment `web` whose one container has the fields of `container`, and whose pod those of `pod`.
pub(crate) fn deployment(namespace: &str, mut container: Value, mut pod: Value) -> Value {
    (container["name"], container["image"]) = (json!("web"), json!("web:1"));
    pod["containers"] = json!([container]);
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": namespace}, "spec": {
        "replicas": 2,
        "selector": {"matchLabels": {"app": "web"}},
        "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod},
    }})
}
