//! Which workloads are restarted, when, and how many at once.

use std::time::{Duration, Instant};

use confed_testbed::{
    Admission, Webhook, config_map, eventually, eventually_eq, holds_for, secret,
};
use serde_json::{Value, json};

use crate::rollouts::{
    shop::*,
    workloads::{text, workload},
};

fn is_stamped(workload: &Value) -> bool {
    workload["spec"]["template"]["metadata"]["annotations"]
        .as_object()
        .is_some_and(|it| !it.is_empty())
}

/// A shop with all kinds of workloads, after ten edits. `None` if the machine was too busy to make
/// them in quick succession.
async fn after_ten_quick_edits() -> Option<Shop> {
    let shop = Shop::new().await.with_consumers().await;
    let (canary, namespace) = (&shop.workloads[0], &shop.namespace);
    canary.add(workload("StatefulSet", namespace, "db")).await;
    canary.add(workload("DaemonSet", namespace, "agent")).await;
    let mut exempt = workload("Deployment", namespace, "exempt");
    exempt["metadata"]["annotations"] = json!({"confed.dev/restart": "false"});
    canary.add(exempt).await;
    let mut other = workload("Deployment", namespace, "other");
    other["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([]);
    canary.add(other).await;
    shop.start(json!({"restartWorkloads": true})).await;

    for edit in 1..=10 {
        let start = Instant::now();
        shop.edit(&format!("edit-{edit}")).await;
        shop.rotate(&format!("t{edit}")).await;
        if start.elapsed() > Duration::from_millis(800) {
            return None;
        }
    }
    Some(shop)
}

#[tokio::test]
async fn ten_quick_edits_restart_each_kind_of_consumer_once_and_no_other_workload() {
    let shop = eventually("ten edits with no pause", after_ten_quick_edits).await;
    let (canary, namespace) = (&shop.workloads[0], &shop.namespace);
    shop.completes_with("edit-10").await;
    for name in ["web", "db", "agent"] {
        assert_eq!(canary.restarts(name), ["edit-10+t10"], "{name}");
    }
    assert_eq!([canary.restarts("exempt"), canary.restarts("other")], [[""; 0]; 2]);
    assert_eq!(shop.stored("checkpoint").await.len(), 2);
    let told = eventually("an event on the workload", || async {
        let mut events = shop.fleet.members[0].list("Event", namespace).await;
        events.retain(|it| it["involvedObject"]["name"] == "web");
        Some(events).filter(|events| !events.is_empty())
    })
    .await;
    assert_eq!((told.len(), &told[0]["reason"]), (1, &json!("ConfigChanged")));
    assert!(text(&told[0]["message"]).contains(&format!("Propagation {namespace}/shop")));
}

#[tokio::test]
async fn a_run_of_edits_that_is_not_rolled_out_yet_is_not_ready() {
    let shop = Shop::new().await;
    shop.start(json!({})).await;
    let edits = std::sync::atomic::AtomicU32::new(0);
    confed_testbed::eventually("Ready to be false while the edits go on", || async {
        shop.edit(&edits.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_string()).await;
        let object = shop.fleet.host.get("Propagation", &shop.namespace, "shop").await;
        let ready = confed_testbed::condition(&object, "Ready");
        let told = ready["status"] == "False" && text(&ready["message"]).contains("about to be");
        told.then_some(()).ok_or_else(|| object["status"].to_string())
    })
    .await;
    shop.edit("last").await;
    shop.completes_with("last").await;
}

#[tokio::test]
async fn turning_restarts_on_a_new_consumer_a_new_label_and_drift_restart_nothing() {
    let shop = Shop::new().await.with_consumers().await;
    let (canary, namespace) = (&shop.fleet.members[0], &shop.namespace);
    shop.rotate("t1").await;
    let marks = shop.marks();
    let mut last = String::new();
    for rollout in [Value::Null, json!({}), json!({"restartWorkloads": true})] {
        shop.apply(rollout).await;
        last = shop.ready().await;
    }
    shop.workloads[0].add(workload("Deployment", namespace, "late")).await;
    canary.patch("ConfigMap", namespace, "app", json!({"data": {"v": "drift"}})).await;
    let label = json!({"metadata": {"labels": {"team": "a"}}});
    shop.fleet.host.patch("ConfigMap", namespace, "app", label).await;
    shop.status(|it| it["rollout"]["lastKnownGoodRevision"] != last).await;
    shop.completes_with("v1").await;
    canary.writes_since(marks[0]).await.in_namespace(namespace).of("deployments").assert_none();
}

#[tokio::test]
async fn one_change_restarts_two_hundred_consumers_under_the_cap() {
    let shop = Shop::new().await;
    let (canary, namespace) = (&shop.fleet.members[0], &shop.namespace);
    let roll = async |workload: &Value| {
        let (name, generation) =
            (text(&workload["metadata"]["name"]), &workload["metadata"]["generation"]);
        let status = json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
        canary
            .patch("Deployment", namespace, &format!("{name}/status"), json!({"status": status}))
            .await;
    };
    for number in 0..200 {
        roll(&canary.create(workload("Deployment", namespace, &format!("web-{number}"))).await)
            .await;
    }
    shop.start(
        json!({"restartWorkloads": true, "allowNoConsumers": true, "maxConcurrentRestarts": 20}),
    )
    .await;
    let restarting = async || {
        let mut all = canary.list("Deployment", namespace).await;
        all.retain(|it| it["status"]["observedGeneration"] != it["metadata"]["generation"]);
        assert!(all.len() <= 20, "{} restart at once", all.len());
        all
    };
    let marks = shop.marks();
    shop.edit("v2").await;
    eventually_eq("the restarts under way", 20, || async { restarting().await.len() }).await;
    holds_for("the cap", A_WHILE, || async { restarting().await.len() == 20 }).await;
    let mut rolled = 0;
    while rolled < 200 {
        for workload in eventually("a restart", || async {
            Some(restarting().await).filter(|it| !it.is_empty())
        })
        .await
        {
            roll(&workload).await;
            rolled += 1;
        }
    }
    shop.completes_with("v2").await;
    assert_eq!(shop.writes(0, &marks).await.len(), 1 + 200);
}

#[tokio::test]
async fn a_rollback_leaves_alone_the_consumers_that_the_bad_revision_never_restarted() {
    let shop = Shop::new().await.with_consumers().await;
    shop.workloads[0].add(workload("Deployment", &shop.namespace, "worker")).await;
    shop.start(with_canary(json!({"restartWorkloads": true, "maxConcurrentRestarts": 1}))).await;
    shop.edit("crash").await;
    shop.phase("RolledBack", "canary").await;
    assert_eq!(shop.workloads[0].restarts("web"), ["crash", "v1"]);
    assert_eq!(shop.workloads[0].restarts("worker"), [""; 0]);
}

#[tokio::test]
async fn a_stamp_that_keeps_being_reverted_is_retried_three_times_then_reported() {
    let shop = Shop::new().await.with_consumers().await;
    let (canary, namespace) = (&shop.fleet.members[0], &shop.namespace);
    shop.start(judged()).await;
    shop.workloads[0].halt(true);
    let marks = shop.marks();
    shop.edit("v2").await;
    for _ in 0..3 {
        canary.wait_for("Deployment", namespace, "web", is_stamped).await;
        let revert = json!({"spec": {"template": {"metadata": {"annotations": null}}}});
        canary.patch("Deployment", namespace, "web", revert).await;
    }
    assert_eq!(shop.problem("RestartReverted").await["member"], "eu-1");
    shop.phase("AwaitingApproval", "canary").await;
    assert_eq!(
        canary
            .writes_since(marks[0])
            .await
            .in_namespace(namespace)
            .of("deployments")
            .summary()
            .len(),
        3
    );
    assert_eq!(shop.values().await, ["v2", "v1", "v1"]);
}

#[tokio::test]
async fn no_consumer_restarts_until_the_member_holds_all_of_the_revision() {
    let shop = Shop::new().await.with_consumers().await;
    let (canary, namespace) = (&shop.fleet.members[0], &shop.namespace);
    shop.start(json!({"restartWorkloads": true})).await;
    let refusal = Webhook::install(canary, namespace, "configmaps", |object| {
        if object["metadata"]["name"] == "second" {
            Admission::Deny("not yet".into())
        } else {
            Admission::Allow
        }
    })
    .await;
    shop.fleet.host.apply(config_map(namespace, "second", json!({"a": "b"}))).await;
    let sources = json!({"sources": [{"kind": "ConfigMap", "selector": {}}]});
    tokio::join!(shop.edit("v2"), shop.patch(sources));
    shop.keep_holding(&["v2", "v2", "v2"]).await;
    assert!(!is_stamped(&canary.get("Deployment", namespace, "web").await));
    drop(refusal);
    shop.restarted_with(0, &["v2"]).await;
}

#[tokio::test]
async fn an_immediate_copy_that_is_stuck_holds_up_no_revision_and_restarts_once_it_arrives() {
    let shop = Shop::new().await.with_consumers().await;
    let (canary, namespace) = (&shop.fleet.members[0], &shop.namespace);
    shop.start(judged()).await;
    canary.create(secret(namespace, "token", json!({"v": "theirs"}))).await;
    shop.rotate("t1").await;
    shop.restarted_with(1, &["v1+t1"]).await;
    shop.edit("crash").await;
    shop.phase("RolledBack", "canary").await;
    assert_eq!(shop.workloads[0].restarts("web"), ["crash+theirs", "v1+theirs"]);

    shop.patch(json!({"onConflict": "Overwrite"})).await;
    shop.restarted_with(0, &["crash+theirs", "v1+theirs", "v1+t1"]).await;
}

#[tokio::test]
async fn the_consumers_of_an_object_that_confed_never_wrote_are_not_restarted() {
    let shop = Shop::new().await;
    let (canary, namespace) = (&shop.fleet.members[0], &shop.namespace);
    let mut theirs = workload("Deployment", namespace, "web");
    theirs["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "taken"}}]);
    shop.workloads[0].add(theirs).await;
    canary.create(config_map(namespace, "taken", json!({"v": "theirs"}))).await;
    shop.fleet.host.apply(config_map(namespace, "taken", json!({"v": "ours"}))).await;
    shop.start(judged()).await;
    shop.patch(json!({"sources": [{"kind": "ConfigMap", "selector": {}}]})).await;
    shop.status(|status| status["copyCounts"]["conflicts"] == 1).await;
    shop.command("undo --watch").await.success();
    shop.keep_holding(&["v1", "v1", "v1"]).await;
    assert!(!is_stamped(&canary.get("Deployment", namespace, "web").await));
}
