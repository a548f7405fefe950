//! Members that cannot be reached, or that withhold rights.

use confed_testbed::{Fault, Fleet, eventually};
use serde_json::json;

use crate::rollouts::{shop::*, workloads::text};

#[tokio::test]
async fn an_unreachable_member_neither_passes_nor_fails_and_can_be_skipped() {
    let shop = Shop::private(3).await;
    let eu = json!({"name": "eu", "placement": {"members": ["eu-1", "eu-2"]}});
    shop.start(json!({"stages": [eu]})).await;
    shop.fleet.members[1].proxy().cut().await;
    shop.edit("v2").await;
    shop.says("`confed rollout skip`").await;
    shop.hold(&["v2", "v1", "v1"]).await;
    shop.status(|it| it["rollout"]["stages"][0]["updated"] == 1).await;
    shop.patch(json!({"rollout": {"progressDeadline": "1s"}})).await;
    shop.rotate("t1").await;
    shop.token_arrives(2, "t1").await;
    shop.keep_holding(&["v2", "v1", "v1"]).await;
    shop.patch(json!({"rollout": {"progressDeadline": "10m"}})).await;

    assert!(
        shop.command("skip --member nowhere").await.failure().contains("not one of its members")
    );
    shop.command("skip --member eu-2 --watch").await.success();
    assert_eq!(shop.values().await, ["v2", "v1", "v2"]);
    assert!(!shop.is_ready().await);
    shop.fleet.members[1].proxy().heal();
    shop.completes_with("v2").await;
}

#[tokio::test]
async fn a_member_that_was_down_during_a_rollback_is_never_given_the_bad_revision() {
    let shop = Shop::private(2).await.with_consumers().await;
    shop.start(json!({"restartWorkloads": true})).await;
    let (second, marks) = (shop.fleet.members[1].proxy(), shop.marks());
    second.inject(Fault::Status(503), |it| it.is_write() && it.is_for("configmaps"));
    shop.workloads[0].halt(true);
    shop.edit("crash").await;
    shop.hold(&["crash", "v1"]).await;
    second.cut().await;
    shop.status(|it| it["memberCounts"]["unreachable"] == 1).await;
    shop.workloads[0].halt(false);
    shop.restarted_with(0, &["crash", "v1"]).await;
    shop.phase("RollingBack", "rest").await;

    second.heal();
    shop.phase("RolledBack", "rest").await;
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);
}

#[tokio::test]
async fn a_gate_without_the_rights_says_so_and_does_not_pass() {
    let shop = Shop::private(2).await.with_consumers().await;
    shop.rotate("t1").await;
    shop.start(with_canary(json!({}))).await;
    let canary = shop.fleet.members[0].proxy();
    canary.inject(Fault::Status(403), |it| it.is_for("pods"));
    shop.patch(json!({"rollout": {"restartWorkloads": true, "allowNoConsumers": true}})).await;
    let problem = shop.problem("MissingRights").await;
    assert!(
        text(&problem["message"]).contains("confed join eu-1 --restart-workloads"),
        "{problem}"
    );
    shop.edit("v2").await;
    shop.rotate("t2").await;
    shop.token_arrives(0, "t2").await;
    shop.keep_holding(&["v1", "v1"]).await;

    canary.heal();
    canary.inject(Fault::Status(403), |it| it.is_write() && it.is_for("deployments"));
    shop.hold(&["v2", "v1"]).await;
    shop.problem("RestartRefused").await;
    shop.patch(json!({"rollout": {"progressDeadline": "1s"}})).await;
    shop.keep_holding(&["v2", "v1"]).await;
    shop.patch(json!({"rollout": {"progressDeadline": "10m"}})).await;
    shop.says("cannot be restarted").await;

    canary.heal();
    shop.completes_with("v2").await;
    assert_eq!(shop.workloads[0].restarts("web"), ["v2+t2"]);
}

#[tokio::test]
async fn doctor_misses_the_rights_to_restart_and_those_that_join_grants_are_enough() {
    // Where Deployments are an allowed kind, confed may patch them anyway.
    let fleet =
        Fleet::options(env!("CARGO_BIN_EXE_confed")).members(1).unregistered().private().await;
    let file = fleet.members[0].kubeconfig().file();
    let join =
        ["join", "eu-1", "--member-kubeconfig", file.to_str().unwrap(), "--restart-workloads"];
    fleet.confed(&join[..4]).await.success();
    let shop = Shop::within(fleet).await.with_consumers().await;
    shop.start(json!({})).await;
    shop.apply(json!({"restartWorkloads": true})).await;
    shop.edit("v2").await;
    shop.problem("RestartRefused").await;
    shop.keep_holding(&["v2"]).await;
    let logs = shop.fleet.operator.logs();
    let warnings = logs.lines().filter(|line| line.contains("WARN") && line.contains("/web"));
    assert_eq!(warnings.count(), 1, "{logs}");
    let doctor = shop.fleet.confed(&["doctor"]).await;
    assert!(doctor.code == 1 && doctor.stdout.contains(" --restart-workloads`"), "{doctor:?}");

    shop.fleet.confed(&join).await.success();
    shop.completes_with("v2").await;
    let creates = async || {
        let labels = [("operation", "create"), ("result", "success")];
        shop.fleet.operator.metrics().await.sum("confed_operations_total", &labels)
    };
    let before = creates().await;
    shop.edit("crash").await;
    shop.phase("RolledBack", "rest").await;
    assert_eq!(shop.fleet.members[0].list("Event", &shop.namespace).await.len(), 3);
    // The events went through the member's limits and the leader's gate, like every other write.
    assert_eq!(creates().await - before, 2.0);
}

#[tokio::test]
async fn a_canary_that_cannot_be_decoded_at_a_start_still_holds_its_stage() {
    let shop = Shop::private(2).await;
    let host = &shop.fleet.host;
    shop.start(with_canary(json!({}))).await;
    let flag = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/suspend";
    let loosen = json!([{"op": "replace", "path": flag, "value": {"x-kubernetes-preserve-unknown-fields": true}}]);
    host.patch("CustomResourceDefinition", "", "memberclusters.confed.dev", loosen).await;
    let suspend =
        |value| host.try_patch("MemberCluster", "", "eu-1", json!({"spec": {"suspend": value}}));
    eventually("the new schema", || suspend(json!("perhaps"))).await;

    shop.fleet.operator.restart().await;
    shop.edit("v2").await;
    shop.says("MemberCluster cannot be read").await;
    shop.keep_holding(&["v1", "v1"]).await;
    let live = shop.fleet.confed(&["status", "shop", "-n", &shop.namespace, "-o", "json"]).await;
    let live: serde_json::Value = serde_json::from_str(&live.success()).unwrap();
    let counts = &live["status"]["memberCounts"];
    assert_eq!(json!([live["live"], counts["placed"], counts["unreachable"]]), json!([true, 2, 1]));
    suspend(json!(false)).await.unwrap();
    shop.completes_with("v2").await;
}

#[tokio::test]
async fn a_stage_whose_member_refuses_a_repair_says_so_and_one_that_hides_its_version_passes() {
    let shop = Shop::private(2).await;
    let canary = &shop.fleet.members[0];
    let stage = |soak| json!({"stages": [{"name": "canary", "placement": {"members": ["eu-1"]}, "soak": soak}]});
    shop.start(stage("1h")).await;
    shop.edit("v2").await;
    shop.says("soaking").await;
    canary.proxy().inject(Fault::Status(403), |it| it.is_write() && it.is_for("configmaps"));
    canary.patch("ConfigMap", &shop.namespace, "app", json!({"data": {"v": "drift"}})).await;
    shop.says("`confed rollout skip`").await;

    canary.proxy().heal();
    canary.proxy().inject(Fault::Status(403), |it| it.path == "/version");
    shop.patch(json!({"rollout": stage("0s")})).await;
    shop.completes_with("v2").await;
}

#[tokio::test]
async fn a_stage_waits_for_a_member_whose_copies_cannot_be_watched() {
    let shop = Shop::private(2).await;
    shop.start(with_canary(json!({}))).await;
    let canary = shop.fleet.members[0].proxy();
    canary.inject(Fault::Status(503), |it| it.is_watch() && it.is_for("configmaps"));
    canary.reset_connections().await;
    shop.problem("WatchFailed").await;
    shop.edit("v2").await;
    shop.says("cannot watch ConfigMap").await;
    assert_eq!(shop.values().await, ["v1", "v1"]);
    canary.heal();
    shop.completes_with("v2").await;
}
