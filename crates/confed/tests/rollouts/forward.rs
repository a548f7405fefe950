//! Secrets, which go through the stages by themselves.

use base64::prelude::{BASE64_STANDARD, Engine};
use confed_testbed::{QUIET, condition, eventually, secret, secret_value};
use serde_json::{Value, json};

use crate::rollouts::{
    shop::*,
    upgrade::{document, stop_before_upgrade},
    workloads::text,
};

/// Whether anything that the rollout keeps on the host has this value of a Secret.
async fn is_stored(shop: &Shop, value: &str) -> bool {
    let mut secrets = Vec::new();
    for role in ["checkpoint", "forward-values", "rollout-state"] {
        secrets.extend(shop.stored(role).await);
    }
    secrets.iter().any(|secret| document(secret).contains(&BASE64_STANDARD.encode(value)))
}

async fn tokens(shop: &Shop) -> Vec<String> {
    let mut tokens = Vec::new();
    for member in &shop.fleet.members {
        let copy = member.get("Secret", &shop.namespace, "token").await;
        tokens.extend(secret_value(&copy, "v"));
    }
    tokens
}

#[tokio::test]
async fn a_bad_secret_stops_at_the_canary_and_a_good_one_leaves_no_trace_of_the_old() {
    let shop = Shop::new().await.with_consumers().await;
    let namespace = shop.namespace.as_str();
    shop.rotate("first-token").await;
    let first = shop.start(judged()).await;
    let marks = shop.marks();
    shop.rotate("crash-token").await;
    let rollout = shop.phase("RolledBack", "canary").await;
    assert_eq!(tokens(&shop).await, ["first-token"; 3]);
    assert_eq!(shop.workloads[0].restarts("web"), ["v1+crash-token", "v1+first-token"]);
    assert_eq!([shop.writes(1, &marks).await, shop.writes(2, &marks).await], [[""; 0]; 2]);
    assert_eq!(rollout["history"].as_array().unwrap().len(), 1);
    assert_eq!(rollout["history"][0]["outcome"], "Completed");
    assert_eq!(rollout["forward"][0]["source"], format!("Secret {namespace}/token"));
    let object = shop.object().await;
    let ready = condition(&object, "Ready");
    assert!(ready["status"] == "False" && text(&ready["message"]).contains("keeps crashing"));
    assert!(!object.to_string().contains("-token") && !is_stored(&shop, "crash-token").await);
    assert_eq!(shop.command("status").await.code, 1);
    let diff = shop.fleet.confed(&["diff", "-n", namespace]).await;
    assert!(diff.code == 0 && format!("{diff:?}").contains("not the newest content"), "{diff:?}");
    let explained = shop.fleet.confed(&["explain", "secret/token", "-n", namespace]).await;
    assert!(explained.stdout.contains("has not released"), "{explained:?}");

    // Neither another Secret nor a revision waits for it.
    shop.fleet.host.apply(secret(namespace, "other", json!({"v": "other"}))).await;
    shop.edit("v2").await;
    shop.fleet.members[2].wait_exists("Secret", namespace, "other").await;
    shop.status(|it| it["rollout"]["lastKnownGoodRevision"] != first).await;
    assert_eq!(shop.workloads[2].restarts("web"), ["v2+first-token"]);

    shop.rotate("second-token").await;
    shop.token_arrives(2, "second-token").await;
    shop.ready().await;
    assert!(is_stored(&shop, "second-token").await && !is_stored(&shop, "first-token").await);
    shop.command("undo --watch").await.success();
    assert_eq!(tokens(&shop).await, ["second-token"; 3]);
    let members = shop.object().await["status"]["members"].take();
    assert!(members.as_array().unwrap().iter().all(|it| it["state"] == "Synced"), "{members}");
}

#[tokio::test]
async fn a_bad_secret_is_taken_back_by_an_operator_that_never_saw_the_old_one() {
    let shop = Shop::private(2).await.with_consumers().await;
    shop.rotate("t1").await;
    shop.start(judged()).await;
    let marks = shop.marks();
    shop.workloads[0].halt(true);
    shop.fleet.crash_operator().await;
    shop.rotate("crash").await;
    shop.fleet.operator.restart().await;
    shop.token_arrives(0, "crash").await;
    shop.fleet.crash_operator().await;
    shop.workloads[0].halt(false);
    shop.fleet.operator.restart().await;
    shop.phase("RolledBack", "canary").await;
    assert_eq!(tokens(&shop).await, ["t1", "t1"]);
    assert_eq!(shop.workloads[0].restarts("web"), ["v1+crash", "v1+t1"]);
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);
}

#[tokio::test]
async fn an_override_of_a_secret_goes_through_the_stages_and_an_immediate_secret_does_not() {
    let shop = Shop::new().await.with_consumers().await;
    shop.rotate("t1").await;
    shop.start(judged()).await;
    let marks = shop.marks();
    let patch = json!([{"op": "add", "path": "/stringData/v", "value": "crash"}]);
    shop.patch(json!({"overrides": [{"source": {"kind": "Secret"}, "patch": patch}]})).await;
    shop.problem("ForwardStopped").await;
    assert_eq!(tokens(&shop).await, ["t1"; 3]);
    assert_eq!(shop.writes(2, &marks).await, [""; 0]);

    let immediate = json!({"kind": "Secret", "name": "token", "rollout": "Immediate"});
    shop.patch(json!({"sources": [{"kind": "ConfigMap", "name": "app"}, immediate]})).await;
    shop.token_arrives(2, "crash").await;
    eventually("the values to go", || async { shop.stored("forward-values").await.is_empty() })
        .await;
}

#[tokio::test]
async fn a_state_from_before_forward_secrets_restarts_nothing_and_retries_nothing() {
    let shop = Shop::private(2).await.with_consumers().await;
    let host = &shop.fleet.host;
    shop.rotate("t1").await;
    shop.start(judged()).await;
    shop.edit("crash").await;
    let before = shop.phase("RolledBack", "canary").await;
    stop_before_upgrade(&shop).await;

    let (marks, host_mark) = (shop.marks(), host.mark());
    shop.fleet.operator.restart().await;
    eventually("the Secret to be stored", || is_stored(&shop, "t1")).await;
    shop.keep_holding_for(QUIET, &["v1", "v1"]).await;
    assert_eq!([shop.writes(0, &marks).await, shop.writes(1, &marks).await], [[""; 0]; 2]);
    host.writes_since(host_mark).await.in_namespace(&shop.namespace).of("events").assert_none();
    assert_eq!(shop.phase("RolledBack", "canary").await, before);
}

#[tokio::test]
async fn a_secret_that_is_deleted_and_created_anew_with_a_bad_value_is_taken_back() {
    let shop = Shop::new().await.with_consumers().await;
    shop.rotate("t1").await;
    shop.start(judged()).await;
    shop.fleet.host.delete("Secret", &shop.namespace, "token").await;
    shop.status(|status| status["copyCounts"]["desired"] == 3).await;
    shop.rotate("crash").await;
    shop.phase("RolledBack", "canary").await;
    assert_eq!(tokens(&shop).await, ["t1"; 3]);
    assert_eq!(shop.workloads[0].restarts("web"), ["v1+crash", "v1+t1"]);
    assert_eq!(shop.workloads[2].restarts("web"), [""; 0]);
}

#[tokio::test]
async fn a_mistyped_selector_deletes_no_secret_and_its_correction_restarts_nothing() {
    let shop = Shop::new().await.with_consumers().await;
    shop.rotate("t1").await;
    shop.start(judged()).await;
    let marks = shop.marks();
    let sources = |labels: Value| {
        let secrets = json!({"kind": "Secret", "selector": {"matchLabels": labels}});
        json!([{"kind": "ConfigMap", "name": "app"}, secrets])
    };
    let mistyped = sources(json!({"mistyped": "true"}));
    shop.patch(json!({"sources": mistyped, "prune": true, "pruneAfter": "0s"})).await;
    shop.says("to be pruned in").await;
    let gate = shop.command("status --watch").await;
    assert!(gate.code == 1 && gate.stdout.contains("sources[1] has matched nothing"), "{gate:?}");
    shop.patch(json!({"sources": sources(json!({}))})).await;
    shop.ready().await;
    shop.keep_holding(&["v1"; 3]).await;
    for member in 0..3 {
        assert_eq!(shop.writes(member, &marks).await, [""; 0]);
    }
}
