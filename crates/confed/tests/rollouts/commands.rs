//! `confed rollout`, and its equivalents in the spec.

use confed_testbed::{Cli, eventually, unique};
use serde_json::{Value, json};

use crate::rollouts::{shop::*, workloads::text};

#[tokio::test]
async fn a_tenant_steers_a_rollout_by_annotations_and_watches_it_live() {
    let shop = Shop::new().await;
    let late = json!({"name": "late", "placement": {"selector": {}}, "approval": "Manual"});
    let first = shop.start(with_canary(json!({"stages": [late]}))).await;
    let rules = json!([{"apiGroups": ["confed.dev"], "resources": ["propagations"], "verbs": ["get", "list", "watch", "patch"]}]);
    let tenant = shop.fleet.host.user(&unique("tenant"), rules).await;
    let cli = Cli::new(env!("CARGO_BIN_EXE_confed"), &tenant.kubeconfig());
    let run = async |command: &str| cli.run(&shop.arguments(command)).await;
    let spec = shop.object().await["spec"].take();

    run("pause").await.success();
    shop.edit("v2").await;
    let second = text(&shop.phase("Paused", "canary").await["assignedRevision"]);
    assert_eq!(shop.values().await, ["v1", "v1", "v1"]);
    assert_eq!(run("status").await.code, 1);
    let watch = cli.spawn(&shop.arguments("resume --watch"));
    eventually("the watch to show the gate", || async {
        watch.stdout().contains("waits until it is promoted")
    })
    .await;

    let status = run("status").await.success();
    let rows: Vec<_> =
        status.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        "canary 1/1 Passed",
        "late 0/2 AwaitingApproval",
        &format!("us-1 late {first} {first} Progressing AwaitingStage"),
    ] {
        assert!(rows.iter().any(|found| found == row), "no {row:?} in\n{status}");
    }
    assert_eq!(run("status --watch --timeout 1s").await.code, 1);
    assert!(run("promote --stage prod").await.failure().contains("the stages are canary, late"));
    assert!(run(&format!("promote --revision {first}")).await.failure().contains(&second));
    run("promote").await.success();
    let progress = watch.wait().await.success();
    assert!(progress.lines().last().unwrap().contains("canary 1/1  late 2/2"), "{progress}");

    run("undo --watch").await.success();
    shop.keep_holding(&["v1", "v1", "v1"]).await;
    let history = run("history").await.success();
    let lines: Vec<_> = history.lines().collect();
    assert!(lines[1].starts_with(&second) && lines[1].contains("Undone"), "{history}");
    assert!(lines[2].starts_with(&first) && lines[2].contains("last known good"), "{history}");
    assert!(run("undo").await.failure().contains("already undone"));
    run("retry").await.success();
    shop.phase("AwaitingApproval", "late").await;
    assert_eq!(shop.object().await["spec"], spec);
}

#[tokio::test]
async fn a_watch_right_after_an_edit_ends_with_that_edit() {
    let shop = Shop::new().await;
    shop.start(with_canary(json!({}))).await;
    shop.edit("v2").await;
    shop.command("status --watch").await.success();
    assert_eq!(shop.values().await, ["v2", "v2", "v2"]);

    shop.patch(json!({"sources": [{"kind": "ConfigMap", "name": "absent"}]})).await;
    let said = shop.command("status --watch --timeout 60s").await;
    assert!(said.code == 1 && said.stdout.contains("absent"), "{said:?}");
}

#[tokio::test]
async fn a_pinned_revision_holds_the_fleet_until_it_is_unpinned() {
    let shop = Shop::new().await;
    let first = shop.start(with_canary(json!({}))).await;
    shop.edit("v2").await;
    shop.completes_with("v2").await;

    shop.patch(json!({"rollout": {"pinnedRevision": "r0000000000"}})).await;
    shop.problem("UnknownRevision").await;
    shop.patch(json!({"rollout": {"pinnedRevision": first}})).await;
    shop.edit("v3").await;
    shop.keep_holding(&["v1", "v1", "v1"]).await;
    shop.fleet.host.wait_reason("Propagation", &shop.namespace, "shop", "Pinned").await;
    shop.patch(json!({"rollout": {"pinnedRevision": null}})).await;
    shop.completes_with("v3").await;
}

#[tokio::test]
async fn a_request_that_makes_no_sense_is_refused_with_the_reason() {
    let shop = Shop::new().await;
    assert!(shop.command("status").await.failure().contains("there is no Propagation"));
    shop.apply(Value::Null).await;
    assert!(shop.command("pause").await.failure().contains("has no spec.rollout"));
    shop.start(json!({})).await;
    for (command, reason) in [
        ("promote", "waits for no approval"),
        ("retry", "has not failed"),
        ("undo", "none to return to"),
        ("undo --to-revision r1", "not an earlier revision"),
    ] {
        let error = shop.command(command).await.failure();
        assert!(error.contains(reason), "{command}: {error}");
    }
    let order = json!({"metadata": {"annotations": {"confed.dev/order": "undo everything"}}});
    shop.fleet.host.patch("Propagation", &shop.namespace, "shop", order).await;
    assert!(text(&shop.problem("OrderRefused").await["message"]).contains("undo REVISION TO"));
    assert!(shop.is_ready().await);
}
