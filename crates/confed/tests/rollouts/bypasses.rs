//! Ways in which content could reach a member without its stages, or without being judged.

use confed_testbed::{Fault, eventually, propagation, unique};
use serde_json::{Value, json};

use crate::rollouts::{
    shop::*,
    workloads::{text, workload},
};

fn gated() -> Value {
    let late = json!({"name": "late", "placement": {"selector": {}}, "approval": "Manual"});
    with_canary(json!({"stages": [late]}))
}

#[tokio::test]
async fn a_rollout_keeps_its_copy_from_a_cluster_propagation_of_the_same_source() {
    let shop = Shop::new().await;
    let (host, name) = (&shop.fleet.host, unique("fleet-wide"));
    shop.start(gated()).await;
    let sources = json!([{"kind": "ConfigMap", "name": "app", "namespace": shop.namespace}]);
    let spec = json!({"sources": sources, "placement": {"selector": {}}});
    host.apply(propagation("", &name, spec)).await;
    host.wait_ready("ClusterPropagation", "", &name).await;
    shop.edit("v2").await;
    shop.phase("AwaitingApproval", "late").await;
    shop.keep_holding(&["v2", "v1", "v1"]).await;
    host.wait_reason("ClusterPropagation", "", &name, "Conflict").await;

    host.delete("Propagation", &shop.namespace, "shop").await;
    shop.hold(&["v2"; 3]).await;
    host.delete("ClusterPropagation", "", &name).await;
}

#[tokio::test]
async fn what_a_members_label_turns_into_content_is_staged_and_rolled_back() {
    let shop = Shop::private(2).await.with_consumers().await;
    let host = &shop.fleet.host;
    let label = async |key: &str, value: &str| {
        for member in ["eu-2", "eu-1"] {
            host.patch("MemberCluster", "", member, json!({"metadata": {"labels": {key: value}}}))
                .await;
        }
    };
    label("mode", "calm").await;
    label("token", "t1").await;
    shop.rotate("${member.labels.token}").await;
    let token = json!({"kind": "Secret", "name": "token", "substitute": true});
    let spec = json!({
        "sources": [{"kind": "ConfigMap", "name": "app"}, token],
        "placement": {"selector": {}},
        "overrides": [{"data": {"v": "${member.labels.mode}"}}],
        "rollout": judged(),
    });
    shop.fleet.propagate(&shop.namespace, "shop", spec).await;
    let (first, marks) = (shop.ready().await, shop.marks());
    label("unrelated", "yes").await;
    label("mode", "crash").await;
    shop.phase("RolledBack", "canary").await;
    shop.fleet.operator.restart().await;
    shop.keep_holding(&["calm", "calm"]).await;
    label("mode", "calm").await;
    assert_eq!(shop.ready().await, first);

    label("token", "crash").await;
    shop.problem("ForwardStopped").await;
    assert_eq!(shop.workloads[0].restarts("web"), ["crash+t1", "calm+t1", "calm+crash", "calm+t1"]);
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);
    label("token", "t1").await;
    label("mode", "brisk").await;
    shop.restarted_with(1, &["brisk+t1"]).await;
}

#[tokio::test]
async fn without_restarts_a_workload_that_goes_down_in_the_soak_fails_the_stage() {
    let shop = Shop::new().await.with_consumers().await;
    let canary = json!({"name": "canary", "placement": {"members": ["eu-1"]}, "soak": "1h"});
    shop.start(json!({"stages": [canary]})).await;
    let pod = shop.workloads[0].add_pod("web").await;
    let marks = shop.marks();
    shop.edit("v2").await;
    shop.says("soaking").await;
    shop.workloads[0].crash(&pod).await;
    shop.phase("RollingBack", "canary").await;
    shop.hold(&["v1"; 3]).await;
    assert_eq!(shop.writes(0, &marks).await, ["update configmaps app"; 2]);
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);
}

#[tokio::test]
async fn without_restarts_a_stage_that_cannot_be_judged_waits_unless_that_is_allowed() {
    let shop = Shop::private(2).await;
    shop.fleet.members[0].proxy().inject(Fault::Status(403), |it| it.is_for("pods"));
    shop.apply(with_canary(json!({}))).await;
    assert!(text(&shop.problem("MissingRights").await["message"]).contains("allowNoConsumers"));
    shop.keep_holding(&["", ""]).await;
    shop.patch(json!({"rollout": {"allowNoConsumers": true}})).await;
    shop.completes_with("v1").await;
}

#[tokio::test]
async fn a_stateful_set_whose_new_pod_is_never_ready_recovers_with_the_rollback() {
    let shop = Shop::within(options().members(1).own_server(0).private().await).await;
    let (member, namespace) = (&shop.fleet.members[0], &shop.namespace);
    let _controllers = member.server.start_controllers().await;
    shop.start(json!({"restartWorkloads": true})).await;
    member.create(workload("StatefulSet", namespace, "db")).await;
    let mut seen = Vec::new();
    let mut next_pod = async |ready: &str| {
        let is_new = |pod: &Value| !seen.contains(&pod["metadata"]["uid"]);
        let pod = member.wait_for("Pod", namespace, "db-0", is_new).await;
        let since = &pod["metadata"]["creationTimestamp"];
        let conditions = json!([{"type": "Ready", "status": ready, "lastTransitionTime": since}]);
        let status = json!({"status": {"phase": "Running", "conditions": conditions}});
        member.patch("Pod", namespace, "db-0/status", status).await;
        seen.push(pod["metadata"]["uid"].clone());
    };
    next_pod("True").await;
    member
        .wait_for("StatefulSet", namespace, "db", |it| it["status"]["availableReplicas"] == 1)
        .await;

    let mark = member.mark();
    shop.edit("hang").await;
    next_pod("False").await;
    shop.command("undo").await.success();
    next_pod("True").await;
    shop.phase("RolledBack", "").await;
    let deletes = eventually("the audit log", || async {
        let writes = member.writes_since(mark).await.in_namespace(namespace).of("pods");
        Some(writes.verb("delete").summary()).filter(|deletes| !deletes.is_empty())
    });
    assert_eq!(deletes.await, ["delete pods db-0"]);
}
