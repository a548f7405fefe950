//! `config/samples/rollout.yaml`, and the statuses that `argocd-health.yaml` tells apart.

use std::fs;

use confed_testbed::{condition, repository};
use serde_json::json;

use crate::rollouts::shop::*;

/// Waits until Ready has this reason, and says whether the Propagation is stalled.
async fn is_stalled_at(shop: &Shop, reason: &str) -> bool {
    let object = shop.fleet.host.wait_reason("Propagation", &shop.namespace, "shop", reason).await;
    condition(&object, "Stalled")["status"] == "True"
}

#[tokio::test]
async fn the_sample_rolls_out_and_the_ready_reason_names_each_phase() {
    let shop = Shop::new().await;
    let sample = fs::read_to_string(repository().join("config/samples/rollout.yaml")).unwrap();
    let sample = sample.replace("namespace: shop", &format!("namespace: {}", shop.namespace));
    shop.fleet.host.apply(sample.as_str()).await;
    shop.says("soaking until").await;
    assert!(!is_stalled_at(&shop, "Progressing").await);

    let soaks = [0, 1].map(|stage| format!("/spec/rollout/stages/{stage}/soak"));
    let no_soak = json!(soaks.map(|path| json!({"op": "remove", "path": path})));
    shop.fleet.host.patch("Propagation", &shop.namespace, "shop", no_soak).await;
    assert!(!is_stalled_at(&shop, "AwaitingApproval").await);
    shop.command("promote").await.success();
    assert!(!is_stalled_at(&shop, "Synced").await);

    shop.command("pause").await.success();
    shop.edit("v2").await;
    assert!(is_stalled_at(&shop, "Paused").await);
    shop.command("undo").await.success();
    assert!(is_stalled_at(&shop, "RolledBack").await);
}
