//! Consumers of other kinds, and those that move to a new name.

use confed_testbed::{NAMESPACE, config_map, eventually, labelled};
use serde_json::{Value, json};

use crate::rollouts::{
    shop::*,
    workloads::{text, workload},
};

/// A kind like Argo's Rollout. Its group is its own, since CRDs outlast a test.
const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: canaries.consumers.example.com}
spec:
  group: consumers.example.com
  names: {kind: Canary, plural: canaries}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

#[tokio::test]
async fn a_kind_in_the_settings_is_restarted_and_judged_where_it_is_served() {
    let fleet = options().members(2).private().await;
    let settings = "consumerKinds: [Canary.consumers.example.com, Absent.consumers.example.com]";
    fleet
        .host
        .apply(config_map(NAMESPACE, "confed-settings", json!({"settings.yaml": settings})))
        .await;
    let is_active = |it: &Value| it["data"]["active"].as_str().is_some_and(|it| it != "defaults");
    fleet.host.wait_for("ConfigMap", NAMESPACE, "confed-settings-status", is_active).await;
    fleet.members[0].apply(CRD).await;
    let shop = Shop::within(fleet).await;
    let mut canary = workload("Canary", &shop.namespace, "web");
    canary["apiVersion"] = "consumers.example.com/v1alpha1".into();
    let created =
        eventually("the kind to be served", || shop.fleet.members[0].try_create(&canary)).await;
    shop.workloads[0].control("Canary");
    let is_running =
        |it: &Value| it["status"]["observedGeneration"] == created["metadata"]["generation"];
    shop.fleet.members[0].wait_for("Canary", &shop.namespace, "web", is_running).await;
    shop.start(judged()).await;

    shop.edit("crash").await;
    let message = text(&shop.phase("RolledBack", "canary").await["message"]);
    assert!(
        message.contains("Canary.consumers.example.com") && message.contains("crashing"),
        "{message}"
    );
    shop.restarted_with(0, &["crash", "v1"]).await;
    assert_eq!(shop.values().await, ["v1", "v1"]);
}

#[tokio::test]
async fn a_workload_that_moves_to_a_new_hashed_name_is_judged() {
    let shop = Shop::new().await.with_consumers().await;
    let (fleet, ns) = (&shop.fleet, shop.namespace.as_str());
    shop.start(judged()).await;
    let generated =
        json!({"kind": "ConfigMap", "selector": {"matchLabels": {"generated": "true"}}});
    let publish = async |name: &str, value: &str| {
        let object = config_map(ns, name, json!({"v": value}));
        fleet.host.apply(labelled(object, json!({"generated": "true"}))).await;
    };
    let deploy = async |member: usize, name: &str| {
        fleet.members[member].wait_exists("ConfigMap", ns, name).await;
        let variable =
            json!({"name": "V", "valueFrom": {"configMapKeyRef": {"name": name, "key": "v"}}});
        let containers = json!([{"name": "app", "image": "app", "env": [variable]}]);
        let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}});
        fleet.members[member].patch("Deployment", ns, "web", patch).await;
    };

    publish("web-5f7k2", "good").await;
    shop.patch(json!({"sources": [{"kind": "ConfigMap", "name": "app"}, generated]})).await;
    shop.says("no consumer in stage canary").await;
    deploy(0, "web-5f7k2").await;
    shop.says("no consumer in stage rest").await;
    deploy(1, "web-5f7k2").await;
    shop.phase("Complete", "").await;

    publish("web-9d8m4", "crash").await;
    shop.says("no consumer in stage canary").await;
    deploy(0, "web-9d8m4").await;
    shop.says("failed in stage canary").await;
    assert_eq!(shop.problem("CrashLoop").await["member"], "eu-1");
    assert!(!fleet.members[1].exists("ConfigMap", ns, "web-9d8m4").await);
}
