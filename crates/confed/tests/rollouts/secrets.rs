//! Secrets with no stored value, and Secrets that come or go with a revision.

use confed_testbed::{eventually, secret};
use serde_json::{Value, json};

use crate::rollouts::{
    shop::*,
    workloads::{text, workload},
};

/// Puts the Deployment `web` on the host, with a variable from the Secret `name`, or with none.
async fn deploy(shop: &Shop, name: Option<&str>) {
    let mut web = workload("Deployment", &shop.namespace, "web");
    let from = name.map(|name| json!({"secretKeyRef": {"name": name, "key": "v"}}));
    let variables = Vec::from_iter(from.map(|from| json!({"name": "V", "valueFrom": from})));
    web["spec"]["template"]["spec"]["containers"][0]["env"] = variables.into();
    shop.fleet.host.apply(web).await;
}

/// A shop whose `web` is federated, and reads the Secret `first`.
async fn federated(sources: Value) -> Shop {
    let shop = Shop::new().await;
    shop.workloads.iter().for_each(|it| it.control("Deployment"));
    shop.rotate("t1").await;
    shop.fleet.host.apply(secret(&shop.namespace, "first", json!({"v": "one"}))).await;
    deploy(&shop, Some("first")).await;
    let spec = json!({
        "sources": sources,
        "placement": {"members": ["eu-1", "eu-2"]},
        "prune": true,
        "pruneAfter": "0s",
        "rollout": judged(),
    });
    shop.fleet.propagate(&shop.namespace, "shop", spec).await;
    shop
}

#[tokio::test]
async fn with_no_stored_value_a_failed_canary_returns_to_what_its_copy_held() {
    let shop = Shop::new().await.with_consumers().await;
    shop.rotate("t1").await;
    shop.apply(Value::Null).await;
    shop.ready().await;
    shop.patch(json!({"suspend": true})).await;
    shop.status(|_| true).await;
    let marks = shop.marks();
    shop.rotate("crash").await;
    let sources = json!([{"kind": "Secret", "name": "token"}]);
    shop.patch(json!({"suspend": false, "sources": sources, "rollout": judged()})).await;
    shop.says("members hold the previous value").await;
    shop.token_arrives(0, "t1").await;
    assert_eq!(shop.workloads[0].restarts("web"), ["v1+crash", "v1+t1"]);
    assert_eq!([shop.writes(1, &marks).await, shop.writes(2, &marks).await], [[""; 0]; 2]);
}

#[tokio::test]
async fn a_removal_waits_for_the_revision_that_stops_using_the_secret() {
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let shop = federated(json!([web, {"kind": "Secret", "selector": {}}])).await;
    let late = json!({"name": "late", "placement": {"selector": {}}, "approval": "Manual"});
    shop.patch(json!({"rollout": with_canary(json!({"stages": [late]}))})).await;
    shop.ready().await;
    let marks = shop.marks();
    deploy(&shop, None).await;
    shop.fleet.host.delete("Secret", &shop.namespace, "first").await;
    let rollout = shop.phase("AwaitingApproval", "late").await;
    assert!(text(&rollout["forward"][0]["message"]).contains("stops using it"), "{rollout}");
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);

    shop.command("promote --watch").await.success();
    shop.fleet.members[1].wait_gone("Secret", &shop.namespace, "first").await;
    assert_eq!(shop.workloads[1].restarts("web"), ["t1"]);
}

#[tokio::test]
async fn a_new_dependency_comes_with_its_revision_and_leaves_with_the_rollback() {
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "withDependencies": true});
    let shop = federated(json!([web])).await;
    let (namespace, marks) = (&shop.namespace, shop.marks());
    for (name, value) in [("bad", "crash"), ("good", "two")] {
        shop.fleet.host.apply(secret(namespace, name, json!({"v": value}))).await;
    }
    deploy(&shop, Some("bad")).await;
    shop.phase("RolledBack", "canary").await;
    assert!(!shop.fleet.members[0].exists("Secret", namespace, "bad").await);
    assert_eq!(shop.workloads[0].restarts("web"), ["v1+t1+crash", "v1+t1+one"]);
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);

    deploy(&shop, Some("good")).await;
    eventually("the second member to roll", || async {
        shop.workloads[1].restarts("web") == ["v1+t1+two"]
    })
    .await;
    let writes = shop.writes(1, &marks).await;
    assert!(writes.iter().all(|write| !write.ends_with(" bad")), "{writes:?}");
}
