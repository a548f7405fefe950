//! `withDependencies`.

use confed_testbed::{config_map, propagation, secret};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::federation::setup::*;

fn workload(name: &str) -> Value {
    spec(
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "withDependencies": true}]),
        pruning(),
    )
}

#[tokio::test]
async fn a_workload_brings_all_that_it_names_before_itself() {
    let (fleet, ns) = shared("brings").await;
    let member = &fleet.members[0];
    let container = json!({
        "env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "env", "key": "v"}}}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "env", "key": "v"}}}],
        "envFrom": [{"configMapRef": {"name": "optional", "optional": true}}],
    });
    let pod = json!({
        "initContainers": [{"name": "init", "image": "i", "envFrom": [{"configMapRef": {"name": "init"}}, {"secretRef": {"name": "init"}}]}],
        "imagePullSecrets": [{"name": "pull"}],
        "volumes": [
            {"name": "a", "configMap": {"name": "volume"}},
            {"name": "b", "secret": {"secretName": "volume"}},
            {"name": "c", "projected": {"sources": [{"configMap": {"name": "projected"}}, {"secret": {"name": "projected"}}, {"configMap": {"name": "kube-root-ca.crt"}}]}},
        ],
    });
    fleet.host.apply(deployment(&ns, container, pod)).await;
    for name in ["env", "init", "projected", "unrelated"] {
        fleet.host.apply(vec![config_map(&ns, name, v(1)), secret(&ns, name, v(1))]).await;
    }
    fleet.host.apply(vec![config_map(&ns, "volume", v(1)), secret(&ns, "pull", v(1))]).await;
    let mark = member.mark();
    declare(&fleet, &ns, workload("web")).await;
    assert_eq!(
        wait_problem(&fleet, &ns, "SourceMissing").await["object"],
        format!("Secret {ns}/volume")
    );
    wait_count(&fleet, &ns, "synced", 24).await;
    assert!(!member.exists("Deployment", &ns, "web").await);

    fleet.host.apply(secret(&ns, "volume", v(1))).await;
    fleet.host.wait_ready("Propagation", &ns, "p").await;
    assert_eq!(
        member.writes_since(mark).await.in_namespace(&ns).summary().last().unwrap(),
        "patch deployments web"
    );
    assert_eq!(member.names("ConfigMap", &ns).await, ["env", "init", "projected", "volume"]);
    assert_eq!(member.names("Secret", &ns).await, ["env", "init", "projected", "pull", "volume"]);
    fleet.host.apply(config_map(&ns, "optional", v(1))).await;
    member.wait_data(&ns, "optional", v(1)).await;
}

#[tokio::test]
async fn a_shared_dependency_is_released_when_its_last_user_goes() {
    let (fleet, ns) = shared("shared-dependency").await;
    let member = &fleet.members[0];
    fleet.host.apply(config_map(&ns, "common", v(1))).await;
    let user = |name: &str, container| {
        let mut object = deployment(&ns, container, json!({}));
        object["metadata"]["name"] = json!(name);
        object
    };
    for name in ["a", "b"] {
        fleet
            .host
            .apply(user(name, json!({"envFrom": [{"configMapRef": {"name": "common"}}]})))
            .await;
        fleet.propagate(&ns, name, workload(name)).await;
    }
    let before = uid(member, &ns, "common").await;
    fleet.host.apply(propagation(&ns, "a", spec(json!([]), pruning()))).await;
    member.wait_gone("Deployment", &ns, "a").await;
    sleep(QUIET).await;
    assert_eq!(uid(member, &ns, "common").await, before);
    fleet.host.apply(user("b", json!({}))).await;
    member.wait_gone("ConfigMap", &ns, "common").await;
}
