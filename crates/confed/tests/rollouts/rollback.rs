//! Bad revisions: where they stop, and what follows.

use confed_testbed::QUIET;
use serde_json::json;

use crate::rollouts::{shop::*, workloads::text};

#[tokio::test]
async fn a_crashing_revision_stops_at_the_canary_is_undone_and_is_not_tried_again() {
    let shop = Shop::new().await.with_consumers().await;
    let good = shop.start(judged()).await;
    shop.edit("crash").await;
    let (marks, host_mark) = (shop.marks(), shop.fleet.host.mark());
    let rollout = shop.phase("RolledBack", "canary").await;
    assert_eq!(rollout["lastKnownGoodRevision"], good);
    assert_eq!(rollout["history"][0]["outcome"], "RolledBack");
    assert!(text(&shop.problem("CrashLoop").await["object"]).ends_with("/web"));
    assert!(!shop.is_ready().await);

    shop.keep_holding_for(QUIET, &["v1", "v1", "v1"]).await;
    assert_eq!(shop.workloads[0].restarts("web"), ["crash", "v1"]);
    assert_eq!([shop.writes(1, &marks).await, shop.writes(2, &marks).await], [[""; 0]; 2]);
    let host_writes = shop.fleet.host.writes_since(host_mark).await;
    host_writes.in_namespace(&shop.namespace).of("configmaps").assert_none();
    assert!(shop.events("RolloutFailed").await[0].contains("keeps crashing"));
    assert_eq!(shop.events("RolledBack").await.len(), 1);
    let (name, metrics) = (format!("{}/shop", shop.namespace), shop.fleet.operator.metrics().await);
    let series = |metric, label| metrics.get(metric, &[("propagation", &name), label]);
    assert_eq!(series("confed_rollout_phase", ("phase", "RolledBack")), Some(1.0));
    assert_eq!(series("confed_rollout_phase", ("phase", "Complete")), Some(0.0));
    assert_eq!(series("confed_rollouts_total", ("outcome", "rolled_back")), Some(1.0));
    assert!(metrics.sum("confed_workload_restarts_total", &[("member", "eu-1")]) >= 2.0);

    shop.edit("v2").await;
    shop.completes_with("v2").await;
    shop.restarted_with(2, &["v2"]).await;
}

#[tokio::test]
async fn a_revision_that_misses_its_deadline_in_a_later_stage_is_taken_from_every_member() {
    let shop = Shop::new().await.with_consumers().await;
    shop.start(judged()).await;
    shop.workloads[2].halt(true);
    shop.edit("v2").await;
    shop.hold(&["v2", "v2", "v2"]).await;
    shop.says("in us-1 to be healthy").await;
    shop.patch(json!({"rollout": {"progressDeadline": "2s"}})).await;
    shop.phase("RolledBack", "rest").await;
    assert_eq!(shop.values().await, ["v1", "v1", "v1"]);
    assert_eq!(shop.problem("DeadlineExceeded").await["member"], "us-1");
    shop.problem("NotRecovered").await;
    shop.restarted_with(0, &["v2", "v1"]).await;

    shop.workloads[2].halt(false);
    shop.patch(json!({"rollout": {"progressDeadline": "10m"}})).await;
    shop.command("retry --watch").await.success();
    assert_eq!(shop.values().await, ["v2", "v2", "v2"]);
}

#[tokio::test]
async fn a_bad_revision_that_supersedes_another_is_judged_against_the_health_before_the_first() {
    let shop = Shop::new().await.with_consumers().await;
    shop.start(with_canary(json!({"restartWorkloads": true, "allowNoConsumers": true}))).await;
    let marks = shop.marks();
    shop.edit("hang").await;
    shop.restarted_with(0, &["hang"]).await;
    // Not a crash loop, which would count even against a workload that was unsettled before.
    shop.edit("hang-2").await;
    shop.restarted_with(0, &["hang", "hang-2"]).await;
    shop.patch(json!({"rollout": {"progressDeadline": "2s"}})).await;
    let rollout = shop.phase("RolledBack", "canary").await;
    assert_eq!(rollout["history"][1]["outcome"], "Superseded");
    shop.restarted_with(0, &["hang", "hang-2", "v1"]).await;
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);
}

#[tokio::test]
async fn a_workload_that_was_unhealthy_beforehand_is_reported_and_proves_nothing() {
    let shop = Shop::new().await.with_consumers().await;
    shop.start(judged()).await;
    shop.workloads[0].set_available("web", 0).await;
    shop.edit("crash").await;
    shop.restarted_with(0, &["crash"]).await;
    assert_eq!(shop.problem("UnhealthyBefore").await["member"], "eu-1");
    shop.phase("AwaitingApproval", "canary").await;
    shop.patch(json!({"rollout": {"progressDeadline": "1s"}})).await;
    shop.keep_holding(&["crash", "v1", "v1"]).await;

    // The revision that mends it needs no approval.
    shop.patch(json!({"rollout": {"progressDeadline": "10m"}})).await;
    shop.edit("v2").await;
    shop.completes_with("v2").await;
}

#[tokio::test]
async fn with_no_last_known_good_a_failure_pauses_until_it_is_resumed() {
    let shop = Shop::new().await.with_consumers().await;
    let foreign = confed_testbed::config_map(&shop.namespace, "app", json!({"v": "theirs"}));
    shop.fleet.members[0].create(foreign).await;
    shop.apply(with_canary(json!({}))).await;
    shop.status(|status| status["copyCounts"]["conflicts"] == 1).await;
    shop.patch(json!({"rollout": {"progressDeadline": "1s"}})).await;
    let rollout = shop.phase("Paused", "canary").await;
    for words in ["no last known good", &format!("ConfigMap {}/app: ", shop.namespace)] {
        assert!(text(&rollout["message"]).contains(words), "{rollout}");
    }
    assert!(shop.command("undo").await.failure().contains("none to return to"));

    shop.patch(json!({"onConflict": "Overwrite", "rollout": {"progressDeadline": "10m"}})).await;
    shop.keep_holding(&["v1", "", ""]).await;
    shop.command("resume --watch").await.success();
    assert_eq!(shop.values().await, ["v1", "v1", "v1"]);
}

#[tokio::test]
async fn on_failure_pause_leaves_the_canary_and_a_revert_to_the_last_known_good_skips_the_gates() {
    let shop = Shop::new().await.with_consumers().await;
    let gated = json!({"name": "canary", "placement": {"members": ["eu-1"]}, "approval": "Manual", "soak": "1h"});
    let good = shop
        .start(json!({"restartWorkloads": true, "onFailure": "Pause", "stages": [gated]}))
        .await;
    shop.edit("crash").await;
    shop.phase("AwaitingApproval", "canary").await;
    shop.command("promote").await.success();
    shop.phase("Paused", "canary").await;
    assert_eq!(shop.values().await, ["crash", "v1", "v1"]);
    shop.patch(json!({"rollout": {"progressDeadline": "10s"}})).await;
    shop.rotate("t1").await;
    shop.token_arrives(2, "t1").await;

    shop.edit("v1").await;
    assert_eq!(shop.completes_with("v1").await, good);
    assert_eq!(shop.workloads[0].restarts("web").last().unwrap(), "v1+t1");
}

#[tokio::test]
async fn a_secret_that_is_rotated_in_mid_rollout_stays_rotated_when_the_rollout_is_undone() {
    let shop = Shop::new().await.with_consumers().await;
    shop.rotate("revoked").await;
    let soaking = json!({"name": "canary", "placement": {"members": ["eu-1"]}, "soak": "1h"});
    shop.start(json!({"restartWorkloads": true, "stages": [soaking]})).await;
    shop.edit("v2").await;
    shop.restarted_with(0, &["v2+revoked"]).await;

    shop.patch(json!({"rollout": {"progressDeadline": "10s"}})).await;
    shop.rotate("fresh").await;
    shop.restarted_with(0, &["v2+revoked", "v2+fresh"]).await;
    shop.restarted_with(2, &["v1+fresh"]).await;
    shop.status(|it| it["rollout"]["forward"].is_null()).await;
    let marks = shop.marks();
    shop.command("undo --watch").await.success();
    assert_eq!(shop.workloads[0].restarts("web"), ["v2+revoked", "v2+fresh", "v1+fresh"]);
    assert_eq!(shop.writes(0, &marks).await, ["update configmaps app", "patch deployments web"]);
    assert_eq!(shop.writes(2, &marks).await, [""; 0]);
}

#[tokio::test]
async fn a_rollback_deletes_no_copy_that_was_there_before_the_revision() {
    let shop = Shop::new().await.with_consumers().await;
    let (host, canary) = (&shop.fleet.host, &shop.fleet.members[0]);
    shop.rotate("t1").await;
    shop.start(judged()).await;
    host.apply(confed_testbed::config_map(&shop.namespace, "added", json!({}))).await;
    // The Secret was forward, so the last known good does not have it.
    let staged = json!({"kind": "Secret", "selector": {}, "rollout": "Staged"});
    let sources = json!([{"kind": "ConfigMap", "selector": {}}, staged]);
    let spec = json!({"sources": sources, "prune": true, "pruneAfter": "0s"});
    let marks = shop.marks();
    tokio::join!(shop.edit("crash"), shop.patch(spec));
    shop.phase("RolledBack", "canary").await;
    shop.keep_holding(&["v1", "v1", "v1"]).await;
    for member in 0..3 {
        let writes = shop.writes(member, &marks).await;
        assert!(!writes.iter().any(|write| write.starts_with("delete secrets")), "{writes:?}");
    }
    assert!(!canary.exists("ConfigMap", &shop.namespace, "added").await);
}
