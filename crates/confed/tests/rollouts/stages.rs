//! Order, approval, soak, and what each member is due.

use std::time::Instant;

use confed_testbed::{config_map, eventually_eq, labelled, propagation, unique};
use serde_json::json;

use crate::rollouts::{
    shop::*,
    workloads::{text, workload},
};

#[tokio::test]
async fn a_revision_waits_for_approval_and_drift_is_repaired_to_what_each_member_is_due() {
    let shop = Shop::new().await;
    let eu = json!({"name": "eu", "placement": {"members": ["eu-2"]}, "approval": "Manual"});
    let first = shop.start(with_canary(json!({"stages": [eu]}))).await;
    shop.edit("v2").await;
    let second = text(&shop.phase("AwaitingApproval", "eu").await["assignedRevision"]);
    assert!(!shop.is_ready().await);
    let status = shop.object().await["status"].take();
    let mut members: Vec<_> = (status["members"].as_array().unwrap().iter())
        .map(|it| ["name", "stage", "revision", "assignedRevision"].map(|field| text(&it[field])))
        .collect();
    members.sort();
    let expected = [
        ["eu-1", "canary", &second, &second],
        ["eu-2", "eu", &first, &first],
        ["us-1", "rest", &first, &first],
    ];
    assert_eq!(members, expected);
    assert_eq!(status["rollout"]["lastKnownGoodRevision"], first);

    for member in &shop.fleet.members {
        member.patch("ConfigMap", &shop.namespace, "app", json!({"data": {"v": "drift"}})).await;
    }
    shop.patch(json!({"rollout": {"approvals": [{"stage": "eu", "revision": first}]}})).await;
    shop.keep_holding(&["v2", "v1", "v1"]).await;

    shop.patch(json!({"rollout": {"approvals": [{"stage": "eu", "revision": second}]}})).await;
    assert_eq!(shop.completes_with("v2").await, second);
}

#[tokio::test]
async fn max_concurrent_members_change_at_once_and_the_next_stage_waits_for_the_soak() {
    let shop = Shop::new().await.with_consumers().await;
    let eu = json!({"name": "eu", "placement": {"members": ["eu-1", "eu-2"]}, "maxConcurrent": 1, "soak": "5s"});
    shop.start(json!({"restartWorkloads": true, "stages": [eu]})).await;
    shop.workloads[0].halt(true);
    shop.workloads[1].halt(true);
    shop.edit("v2").await;
    shop.keep_holding(&["v2", "v1", "v1"]).await;
    shop.workloads[0].halt(false);
    shop.hold(&["v2", "v2", "v1"]).await;

    // A consumer that is down while the stage soaks makes the soak start again.
    shop.workloads[0].set_available("web", 0).await;
    shop.workloads[1].halt(false);
    shop.restarted_with(1, &["v2"]).await;
    shop.keep_holding(&["v2", "v2", "v1"]).await;
    let recovered = Instant::now();
    shop.workloads[0].set_available("web", 1).await;
    shop.hold(&["v2", "v2", "v2"]).await;
    assert!(recovered.elapsed().as_secs() >= 5, "{:?}", recovered.elapsed());
}

#[tokio::test]
async fn a_stage_that_no_consumer_proves_waits_for_approval_unless_that_is_allowed() {
    let shop = Shop::new().await;
    shop.apply(judged()).await;
    shop.completes_with("v1").await;

    shop.edit("v2").await;
    let rollout = shop.phase("AwaitingApproval", "canary").await;
    assert!(text(&rollout["message"]).contains("no consumer in stage canary"), "{rollout}");
    assert_eq!(shop.values().await, ["v2", "v1", "v1"]);
    shop.command("promote").await.success();
    shop.phase("AwaitingApproval", "rest").await;
    shop.patch(json!({"rollout": {"allowNoConsumers": true}})).await;
    shop.completes_with("v2").await;
}

#[tokio::test]
async fn a_newcomer_gets_the_last_known_good_until_its_stage_is_reached() {
    let shop = Shop::new().await;
    let late =
        json!({"name": "late", "placement": {"members": ["eu-2", "us-1"]}, "approval": "Manual"});
    shop.start(with_canary(json!({"stages": [late]}))).await;
    shop.patch(json!({"placement": {"selector": null, "members": ["eu-1", "eu-2"]}})).await;
    shop.ready().await;
    shop.fleet.members[2].delete("ConfigMap", &shop.namespace, "app").await;
    shop.edit("v2").await;
    shop.phase("AwaitingApproval", "late").await;

    shop.patch(json!({"placement": {"selector": {}}})).await;
    shop.keep_holding(&["v2", "v1", "v1"]).await;
    shop.command("promote").await.success();
    shop.completes_with("v2").await;
}

#[tokio::test]
async fn a_member_that_is_registered_anew_in_its_open_stage_keeps_the_revision() {
    let shop = Shop::private(2).await;
    let stage = json!({"name": "canary", "placement": {"members": ["eu-1", "eu-2"]}, "soak": "1h"});
    shop.start(json!({"stages": [stage]})).await;
    shop.edit("v2").await;
    shop.says("soaking").await;
    let marks = shop.marks();
    shop.fleet.host.delete("MemberCluster", "", "eu-2").await;
    shop.problem("UnknownMember").await;
    shop.fleet.register(&shop.fleet.members[1]).await;
    shop.status(|it| it["rollout"]["stages"][0]["updated"] == 2).await;
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);
}

#[tokio::test]
async fn a_removed_source_is_pruned_stage_by_stage() {
    let shop = Shop::new().await;
    let (host, namespace) = (&shop.fleet.host, &shop.namespace);
    host.apply(labelled(
        config_map(namespace, "extra", json!({"a": "b"})),
        json!({"shared": "true"}),
    ))
    .await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}, {"kind": "ConfigMap", "selector": {"matchLabels": {"shared": "true"}}}]);
    let spec = json!({"sources": sources, "placement": {"selector": {}}, "prune": true, "pruneAfter": "0s", "rollout": {}});
    shop.fleet.propagate(namespace, "shop", spec).await;
    let late = json!({"name": "late", "placement": {"selector": {}}, "approval": "Manual"});
    shop.patch(json!({"rollout": with_canary(json!({"stages": [late]}))})).await;

    let marks = shop.marks();
    host.delete("ConfigMap", namespace, "extra").await;
    shop.phase("AwaitingApproval", "late").await;
    shop.keep_holding(&["v1", "v1", "v1"]).await;
    assert_eq!(shop.writes(0, &marks).await, ["delete configmaps extra"]);
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);
    shop.command("promote").await.success();
    for member in &shop.fleet.members {
        member.wait_gone("ConfigMap", namespace, "extra").await;
    }
}

#[tokio::test]
async fn a_cluster_propagation_restarts_only_where_an_override_changes_the_data() {
    let shop = Shop::new().await.with_consumers().await;
    let (host, name) = (&shop.fleet.host, unique("fleet-wide"));
    let sources = json!([{"kind": "ConfigMap", "name": "app", "namespace": shop.namespace}]);
    let mut spec = json!({"sources": sources, "placement": {"selector": {}}, "rollout": judged()});
    shop.fleet.propagate("", &name, spec.clone()).await;

    spec["overrides"] =
        json!([{"placement": {"members": ["us-1"]}, "data": {"v": "${member.name}"}}]);
    host.apply(propagation("", &name, spec)).await;
    host.wait_ready("ClusterPropagation", "", &name).await;
    assert_eq!(shop.values().await, ["v1", "v1", "us-1"]);
    let restarts: Vec<_> = shop.workloads.iter().map(|it| it.restarts("web")).collect();
    assert_eq!(restarts, [vec![], vec![], vec!["us-1"]]);
    let history = shop.fleet.confed(&["rollout", "history", &name]).await.success();
    assert_eq!(history.matches("Completed").count(), 2, "{history}");
    host.delete("ClusterPropagation", "", &name).await;
}

#[tokio::test]
async fn a_federated_deployment_rolls_once_with_its_configuration_and_is_judged_too() {
    let shop = Shop::new().await;
    let (host, namespace) = (&shop.fleet.host, &shop.namespace);
    shop.workloads.iter().for_each(|workloads| workloads.control("Deployment"));
    shop.rotate("t1").await;
    let set_image = async |image: &str| {
        let mut web = workload("Deployment", namespace, "web");
        web["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        host.apply(web).await;
    };
    set_image("app:1").await;
    let sources = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "withDependencies": true}]);
    let spec = json!({"sources": sources, "placement": {"members": ["eu-1", "eu-2"]}, "rollout": judged()});
    shop.fleet.propagate(namespace, "shop", spec).await;

    tokio::join!(shop.edit("v2"), set_image("app:2"));
    shop.hold(&["v2", "v2", ""]).await;
    shop.ready().await;
    assert_eq!(shop.workloads[0].restarts("web"), ["v2+t1"]);

    let marks = shop.marks();
    set_image("crash").await;
    shop.phase("RolledBack", "canary").await;
    eventually_eq("the canary's image", "app:2", || async {
        let web = shop.fleet.members[0].get("Deployment", namespace, "web").await;
        text(&web["spec"]["template"]["spec"]["containers"][0]["image"])
    })
    .await;

    // A Secret that comes as a dependency is staged too, and does not wait behind the failure.
    shop.rotate("crash").await;
    shop.problem("ForwardStopped").await;
    shop.token_arrives(0, "t1").await;
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);
}

#[tokio::test]
async fn a_malformed_stage_selector_holds_the_revision_and_a_misspelt_member_is_reported() {
    let shop = Shop::new().await;
    shop.start(with_canary(json!({}))).await;
    let stage =
        |placement| json!({"rollout": {"stages": [{"name": "canary", "placement": placement}]}});
    shop.patch(stage(json!({"selector": {"matchLabels": {"stage": "canary "}}}))).await;
    shop.problem("InvalidSelector").await;
    shop.edit("v2").await;
    shop.keep_holding(&["v1", "v1", "v1"]).await;

    shop.patch(stage(json!({"members": ["eu-1", "eu2"]}))).await;
    let problem = shop.problem("UnknownMember").await;
    assert_eq!([&problem["member"], &problem["object"]], ["eu2", "stage canary"]);
    shop.completes_with("v2").await;
}
