//! Seeing what a revision changes, and stopping one that is broken.

use confed_testbed::{Cli, config_map, eventually};
use serde_json::{Value, json};

use crate::rollouts::{shop::*, workloads::text};

#[tokio::test]
async fn a_pipeline_stops_at_an_approval_and_shows_what_is_to_be_approved() {
    let shop = Shop::new().await;
    let (fleet, ns) = (&shop.fleet, shop.namespace.as_str());
    shop.rotate("first-secret").await;
    shop.start(json!({})).await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}, {"kind": "Secret", "name": "token", "rollout": "Staged"}]);
    shop.patch(json!({"sources": sources})).await;
    shop.command("status --stop-at-approval").await.success();
    let first = shop.ready().await;
    let late = json!({"name": "late", "placement": {"selector": {}}, "approval": "Manual"});
    shop.patch(json!({"rollout": with_canary(json!({"stages": [late]}))})).await;
    assert_eq!(shop.command("diff").await.success(), "");

    shop.rotate("second-secret").await;
    let cause = json!({"annotations": {"kubernetes.io/change-cause": "CHG-7"}});
    let path = format!("/api/v1/namespaces/{ns}/configmaps/app?fieldManager=alice");
    fleet
        .host
        .request("PATCH", &path, &json!({"metadata": cause, "data": {"v": "v2"}}))
        .await
        .unwrap();
    let stopped = shop.command("status --stop-at-approval -o json").await;
    assert_eq!(stopped.code, 3, "{stopped:?}");
    let status: Value = serde_json::from_str(&stopped.stdout).unwrap();
    assert_eq!([&status["phase"], &status["stage"]], ["AwaitingApproval", "late"]);
    assert_eq!(
        (&status["lastKnownGoodRevision"], &status["ready"]),
        (&json!(first), &json!(false))
    );
    let second = text(&status["assignedRevision"]);

    let diff = shop.command("diff").await;
    assert_eq!(diff.code, 1, "{diff:?}");
    for line in ["-   v: v1", "+   v: v2", "*** (after)"] {
        assert!(diff.stdout.contains(line), "no {line:?} in {diff:?}");
    }
    assert!(
        !diff.stdout.contains("second-secret") && !diff.stdout.contains("c2Vjb25k"),
        "{diff:?}"
    );
    assert!(shop.command("diff --show-secrets").await.stdout.contains("second-secret"));
    assert!(shop.command(&format!("diff {second} {first}")).await.stdout.contains("+   v: v1"));
    assert!(shop.command("diff r1").await.failure().contains("r1 is not in the history"));
    let members = fleet.confed(&["diff", "shop", "-n", ns]).await;
    assert!(members.stderr.contains(&format!("`confed rollout diff shop -n {ns}`")), "{members:?}");

    let history = shop.command("history").await.success();
    let newest = history.lines().nth(1).unwrap();
    for fact in [&second, "alice", &format!("ConfigMap {ns}/app: data.v"), "(CHG-7)"] {
        assert!(newest.contains(fact), "no {fact:?} in {history}");
    }
    shop.command("promote --stop-at-approval").await.success();
    assert_eq!(shop.values().await, ["v2", "v2", "v2"]);
}

#[tokio::test]
async fn a_broken_file_reaches_no_member_until_it_is_overruled() {
    let shop = Shop::new().await;
    let (fleet, ns) = (&shop.fleet, shop.namespace.as_str());
    let app =
        |value: &str, file: &str| config_map(ns, "app", json!({"v": value, "app.yaml": file}));
    fleet.host.apply(app("v1", "a: 1\n")).await;
    shop.start(with_canary(json!({}))).await;
    assert!(shop.command("allow-broken-files").await.failure().contains("no broken file"));

    let (broken, says) =
        (app("v2", "a: 1\nb: c: d\n"), "app.yaml is no longer valid YAML, at line 2");
    let cli = Cli::new(env!("CARGO_BIN_EXE_confed"), &fleet.host.kubeconfig());
    let preview = cli.run_with_input(&["diff", "-f", "-"], &broken.to_string()).await;
    assert!(preview.code == 1 && preview.stderr.contains(says), "{preview:?}");
    fleet.host.apply(&broken).await;
    let watch = shop.command("status --watch").await;
    assert!(watch.code == 1 && watch.stdout.contains(says), "{watch:?}");
    fleet.host.wait_reason("Propagation", ns, "shop", "BrokenFile").await;
    shop.keep_holding(&["v1", "v1", "v1"]).await;

    fleet.host.apply(app("v3", "a: 2\n")).await;
    shop.command("status --watch").await.success();
    fleet.host.apply(&broken).await;
    shop.problem("BrokenFile").await;
    shop.command("allow-broken-files --watch").await.success();
    assert_eq!(shop.values().await, ["v2", "v2", "v2"]);
}

#[tokio::test]
async fn a_rollback_is_in_the_metrics_with_its_cause_until_the_next_revision() {
    let shop = Shop::new().await.with_consumers().await;
    shop.start(judged()).await;
    shop.edit("crash").await;
    let revision = text(&shop.phase("RolledBack", "canary").await["assignedRevision"]);
    let owner = format!("{}/shop", shop.namespace);
    let sum = async |labels: &[(&str, &str)]| {
        shop.fleet.operator.metrics().await.sum("confed_rollout_rollback", labels)
    };
    let labels = [
        ("propagation", &*owner),
        ("revision", &revision),
        ("stage", "canary"),
        ("member", "eu-1"),
        ("cause", "CrashLoop"),
    ];
    assert_eq!(sum(&labels).await, 1.0);
    shop.edit("v2").await;
    eventually("the series to go", || async { sum(&labels[..1]).await == 0.0 }).await;
}
