//! Revisions as they are stored.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use confed_client::Cluster;
use confed_planner::Installation;
use confed_rollout::{Options, Rollouts};
use confed_testbed::{NAMESPACE, eventually, eventually_eq, holds_for};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

use crate::rollouts::{shop::*, workloads::text};

async fn checkpointed(shop: &Shop) -> Vec<String> {
    let secrets = shop.stored("checkpoint").await;
    let names = secrets.iter().map(|it| text(&it["metadata"]["name"]));
    names.map(|name| name.rsplit('-').next().unwrap().to_owned()).collect()
}

/// Checkpoints are immutable, so it takes a new Secret.
async fn damage(shop: &Shop, mut secret: Value) {
    let name = text(&secret["metadata"]["name"]);
    let mut payload = BASE64_STANDARD.decode(text(&secret["data"]["payload"])).unwrap();
    payload[20] ^= 1;
    secret["data"]["payload"] = BASE64_STANDARD.encode(payload).into();
    secret["metadata"] =
        json!({"name": name, "namespace": NAMESPACE, "labels": secret["metadata"]["labels"]});
    (secret["apiVersion"], secret["kind"]) = ("v1".into(), "Secret".into());
    shop.fleet.host.delete("Secret", NAMESPACE, &name).await;
    shop.fleet.host.create(secret).await;
}

#[tokio::test]
async fn the_same_content_is_stored_once_and_history_is_trimmed_around_what_is_in_use() {
    let shop = Shop::new().await;
    let first = shop.start(json!({"historyLimit": 2})).await;
    let mark = shop.fleet.host.mark();
    shop.edit("v2").await;
    let second = shop.completes_with("v2").await;
    shop.edit("v1").await;
    assert_eq!(shop.completes_with("v1").await, first);
    let uid = text(&shop.object().await["metadata"]["uid"]);
    let creates = shop.fleet.host.writes_since(mark).await.of("secrets").verb("create");
    assert_eq!(
        creates.matching(|it| it.name.contains(&uid)).summary(),
        [format!("create secrets confed-revision-{uid}-{second}")]
    );

    let late = json!({"name": "late", "placement": {"selector": {}}, "approval": "Manual"});
    shop.apply(with_canary(json!({"historyLimit": 1, "stages": [late]}))).await;
    shop.edit("v3").await;
    let held = text(&shop.phase("AwaitingApproval", "late").await["assignedRevision"]);
    shop.command("pause").await.success();
    shop.edit("v4").await;
    let status = shop.status(|it| it["rollout"]["assignedRevision"] != held).await;
    let mut kept = [first, held, text(&status["rollout"]["assignedRevision"])];
    kept.sort();
    eventually_eq("the checkpoints", kept, || checkpointed(&shop)).await;
    assert_eq!(status["rollout"]["history"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_missing_source_blocks_a_new_revision_but_no_immediate_source() {
    let shop = Shop::new().await;
    let first = shop.start(json!({})).await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}, {"kind": "ConfigMap", "name": "absent"}, {"kind": "Secret", "selector": {}}]);
    shop.patch(json!({"sources": sources})).await;
    shop.problem("SourceMissing").await;
    shop.edit("v2").await;
    shop.rotate("t1").await;
    shop.token_arrives(0, "t1").await;
    shop.fleet.members[0].delete("ConfigMap", &shop.namespace, "app").await;
    shop.keep_holding(&["v1", "v1", "v1"]).await;
    assert_eq!(checkpointed(&shop).await, [first]);

    shop.fleet.host.apply(confed_testbed::config_map(&shop.namespace, "absent", json!({}))).await;
    shop.completes_with("v2").await;
}

#[tokio::test]
async fn a_staged_secret_of_one_mebibyte_is_rolled_back_from_its_checkpoint() {
    let shop = Shop::private(1).await;
    let (host, member, namespace) = (&shop.fleet.host, &shop.fleet.members[0], &shop.namespace);
    let mut noise = vec![0; 1 << 20];
    SystemRandom::new().fill(&mut noise).unwrap();
    let large = json!({"v": BASE64_STANDARD.encode(noise)});
    let metadata = json!({"namespace": namespace, "name": "token"});
    host.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": large}))
        .await;
    let sources = json!([{"kind": "Secret", "name": "token", "rollout": "Staged"}]);
    shop.fleet
        .propagate(
            namespace,
            "shop",
            json!({"sources": sources, "placement": {"selector": {}}, "rollout": {}}),
        )
        .await;
    let first = shop.ready().await;
    assert_eq!(shop.stored("checkpoint-body").await.len(), 2);

    shop.rotate("small").await;
    shop.status(|it| it["rollout"]["lastKnownGoodRevision"] != first).await;
    shop.fleet.operator.restart().await;
    shop.command("undo --watch").await.success();
    assert!(member.get("Secret", namespace, "token").await["data"] == large);
}

#[tokio::test]
async fn what_is_damaged_is_reported_and_never_applied_while_immediate_sources_go_on() {
    let shop = Shop::private(1).await.with_consumers().await;
    let first = shop.start(json!({"restartWorkloads": true, "allowNoConsumers": true})).await;
    let checkpoint = shop.stored("checkpoint").await.remove(0);
    shop.edit("hang").await;
    shop.restarted_with(0, &["hang"]).await;
    shop.fleet.operator.terminate().await;
    damage(&shop, checkpoint).await;
    shop.edit("crash").await;
    shop.fleet.operator.restart().await;
    assert!(text(&shop.problem("CheckpointDamaged").await["message"]).contains(&first));
    shop.says("the checkpoint of the last known good cannot be read").await;
    assert!(shop.command("undo").await.failure().contains("cannot be read"));
    shop.rotate("t1").await;
    shop.token_arrives(0, "t1").await;
    assert_eq!(shop.values().await, ["crash"]);

    shop.edit("v1").await;
    assert_eq!(shop.completes_with("v1").await, first);
    shop.events("CheckpointDamaged").await;

    shop.fleet.operator.terminate().await;
    let state = shop.stored("rollout-state").await.remove(0);
    damage(&shop, state.clone()).await;
    shop.edit("v2").await;
    shop.rotate("t2").await;
    shop.fleet.operator.restart().await;
    shop.problem("RolloutStateUnusable").await;
    shop.token_arrives(0, "t2").await;
    assert_eq!(shop.values().await, ["v1"]);
    shop.fleet.host.delete("Secret", NAMESPACE, &text(&state["metadata"]["name"])).await;
    shop.completes_with("v2").await;
}

#[tokio::test]
async fn without_a_rollout_nothing_is_stored_and_an_old_revision_never_comes_back() {
    let shop = Shop::new().await;
    shop.start(json!({})).await;
    shop.apply(Value::Null).await;
    shop.edit("v2").await;
    shop.completes_with("v2").await;
    eventually("the Secrets to go", || async {
        shop.stored("checkpoint").await.is_empty() && shop.stored("rollout-state").await.is_empty()
    })
    .await;
    assert_eq!(shop.object().await["status"]["rollout"], Value::Null);
    let (name, metrics) = (format!("{}/shop", shop.namespace), shop.fleet.operator.metrics().await);
    assert_eq!(metrics.get("confed_rollout_phase", &[("propagation", &name)]), None);

    let all = json!({"name": "all", "placement": {"selector": {}}, "approval": "Manual"});
    shop.apply(json!({"stages": [all]})).await;
    shop.phase("AwaitingApproval", "all").await;
    assert_eq!(shop.values().await, ["v2", "v2", "v2"]);
}

#[tokio::test]
async fn checkpoints_belong_to_the_uid_and_are_swept_some_time_after_it_is_gone() {
    let shop = Shop::private(1).await;
    let host = &shop.fleet.host;
    let first = shop.start(json!({})).await;
    host.delete("Propagation", &shop.namespace, "shop").await;
    shop.edit("v2").await;
    shop.start(json!({})).await;
    assert!(!checkpointed(&shop).await.contains(&first));
    shop.fleet.operator.terminate().await;

    let stored =
        async || host.list_labelled("Secret", NAMESPACE, "confed.dev/propagation-uid").await.len();
    let cluster = Cluster::from_config(host.kubeconfig().config().await).unwrap();
    let mut options = Options::new(
        &cluster,
        Installation::new(&shop.fleet.federation, NAMESPACE, []),
        &confed_client::Gate::always_open(),
    );
    options.sweep_after = Duration::from_secs(4);
    let mut rollouts = Rollouts::new(options, &prometheus::Registry::new());
    rollouts.note_unreadable(&text(&shop.object().await["metadata"]["uid"]));
    rollouts.start_sweeping();
    holds_for("the grace period", Duration::from_secs(1), || async { stored().await == 4 }).await;
    eventually_eq("the number of Secrets", 2, stored).await;
    assert_eq!(
        (shop.stored("checkpoint").await.len(), shop.stored("rollout-state").await.len()),
        (1, 1)
    );
}
