//! What `kubectl apply` refuses, and what it fills in.

use confed_testbed::propagation;
use serde_json::json;

use crate::federation::setup::*;

#[tokio::test]
async fn mistakes_are_refused_with_their_remedy() {
    let (fleet, ns) = shared("schema").await;
    let source = |source| spec(json!([source]), json!({}));
    let patch = |operation| named("a", json!({"overrides": [{"patch": [operation]}]}));
    for (spec, remedy) in [
        (source(json!({"kind": "ConfigMap"})), "give either name or selector"),
        (
            source(json!({"kind": "ConfigMap", "name": "a", "selector": {}})),
            "give either name or selector",
        ),
        (
            source(json!({"kind": "ConfigMap", "selector": {}, "as": "b"})),
            "needs name instead of selector",
        ),
        (
            source(json!({"kind": "ConfigMap", "name": "a", "as": "App_Config"})),
            "lower-case letters",
        ),
        (source(json!({"kind": "Service", "name": "a", "as": "a.b"})), "has no '.'"),
        (source(json!({"kind": "configmap", "name": "a"})), "kind"),
        (source(json!({"kind": "ConfigMap", "name": "../../x"})), "name"),
        (
            source(json!({"kind": "ConfigMap", "name": "a", "type": "Opaque"})),
            "type is for Secrets only",
        ),
        (
            source(
                json!({"kind": "Secret", "name": "a", "type": "kubernetes.io/service-account-token"}),
            ),
            "never copied",
        ),
        (
            source(json!({"kind": "Service", "name": "a", "keys": [{"key": "a"}]})),
            "keys is for ConfigMaps and Secrets",
        ),
        (
            source(json!({"kind": "Secret", "name": "a", "withDependencies": true})),
            "withDependencies is for workloads",
        ),
        (
            source(json!({"kind": "Secret", "name": "a", "namespace": "kube-system"})),
            "use a ClusterPropagation",
        ),
        (
            source(json!({"kind": "Secret", "name": "a", "namespaceSelector": {}})),
            "use a ClusterPropagation",
        ),
        (
            source(
                json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "name": "a"}),
            ),
            "RBAC kinds need a ClusterPropagation",
        ),
        (
            source(
                json!({"kind": "Secret", "selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}),
            ),
            "In and NotIn need values",
        ),
        (named("a", json!({"target": {"namespaces": ["other"]}})), "use a ClusterPropagation"),
        (named("a", json!({"placement": {}})), "selector: {} is all members"),
        (named("a", json!({"mode": "enforce"})), "\"Enforce\""),
        (named("a", json!({"pruneAfter": "1d"})), "such as 30s"),
        (named("a", json!({"pruneAfter": "-5s"})), "such as 30s"),
        (named("a", json!({"pruneLimit": "150%"})), "from 0% to 100%"),
        (
            named("a", json!({"overrides": [{"source": {"kind": "Secret"}, "data": {"a": "b"}}]})),
            "use patch for other kinds",
        ),
        (named("a", json!({"overrides": [{}]})), "needs data or patch"),
        (
            patch(json!({"op": "replace", "path": "/metadata/namespace", "value": "x"})),
            "cannot change a copy's kind, name or namespace",
        ),
        (patch(json!({"op": "move", "path": "/data/a"})), "move and copy need from"),
    ] {
        let error = fleet
            .host
            .try_create(propagation(&ns, "p", spec.clone()))
            .await
            .expect_err(&spec.to_string());
        assert!(error.code == 422 && error.message.contains(remedy), "{spec}: {error}");
    }
    let error =
        fleet.host.try_create(propagation("", &ns, named("a", json!({})))).await.unwrap_err();
    assert!(error.message.contains("give namespace or namespaceSelector"), "{error}");
}

#[tokio::test]
async fn defaults_are_filled_in_and_kubectl_can_wait_and_show() {
    let (fleet, ns) = shared("defaults").await;
    let stored = fleet.host.create(propagation(&ns, "p", selected(json!({})))).await;
    let defaults = json!({"mode": "Enforce", "onConflict": "Report", "createNamespace": true, "prune": false, "pruneAfter": "60s", "pruneLimit": "50%", "suspend": false});
    for (field, value) in defaults.as_object().unwrap() {
        assert_eq!(stored["spec"][field], *value, "{field}");
    }
    fleet
        .host
        .kubectl(&["wait", "--for=condition=Ready", "--timeout=90s", "-n", &ns, "propagation/p"])
        .await
        .success();
    let table =
        fleet.host.kubectl(&["get", "propagations", "-n", &ns, "--no-headers"]).await.success();
    assert_eq!(
        table.split_whitespace().take(6).collect::<Vec<_>>(),
        ["p", "True", "Synced", "3", "0", "0"]
    );
}

#[tokio::test]
async fn a_bad_duration_gets_one_plain_message() {
    let (fleet, ns) = shared("durations").await;
    let window = |length| json!([{"kind": "Deny", "schedule": "@daily", "duration": length}]);
    let check =
        |it| json!([{"name": "a", "provider": "a", "query": "up", "max": 1, "interval": it}]);
    let malformed = "the largest unit is h";
    for (length, remedy) in [
        ("2d", malformed),
        ("87601h", malformed),
        ("9999999h", malformed),
        ("500ms", "must be at least 1s"),
    ] {
        let staged = json!({"stages": [{"name": "a", "placement": {"selector": {}}, "windows": window(length)}]});
        let checked = json!({"checks": check(length)});
        let member = json!({
            "apiVersion": confed_api::API_VERSION,
            "kind": "MemberCluster",
            "metadata": {"name": ns},
            "spec": {"credentials": {"secretName": "a"}, "windows": window(length)},
        });
        let with = |rollout| propagation(&ns, "p", named("a", json!({"rollout": rollout})));
        for object in [member, with(staged), with(checked)] {
            let error = fleet.host.try_create(object).await.unwrap_err().message;
            assert!(error.contains(remedy) && !error.contains("evaluating rule"), "{error}");
            assert_eq!(error.matches("Invalid value").count(), 1, "{error}");
        }
    }
}
