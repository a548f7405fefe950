//! `confed hold`.

use confed_testbed::{Output, config_map, eventually};
use serde_json::{Value, json};

use crate::rollouts::{shop::*, workloads::text};

async fn hold(shop: &Shop, flags: &str) -> Output {
    let words = ["hold", "cm/app", "-n", &shop.namespace].into_iter().chain(flags.split(' '));
    shop.fleet.confed(&words.collect::<Vec<_>>()).await
}

#[tokio::test]
async fn a_hot_fix_stands_under_overwrite_until_its_hold_ends_by_itself() {
    let shop = Shop::new().await;
    let (fleet, ns) = (&shop.fleet, shop.namespace.as_str());
    shop.apply(Value::Null).await;
    shop.patch(json!({"onConflict": "Overwrite"})).await;
    shop.ready().await;
    assert!(hold(&shop, "--member nowhere --for 1h").await.failure().contains("no member"));
    assert!(hold(&shop, "--member eu-1 --release").await.failure().contains("is not held"));

    assert!(hold(&shop, "--member eu-1 --for 1h").await.success().contains("is held until"));
    assert_eq!(shop.problem("Held").await["member"], "eu-1");
    assert!(shop.is_ready().await);
    // A replace takes confed's marks away too.
    fleet.members[0].replace(config_map(ns, "app", json!({"v": "fix"}))).await;
    shop.edit("v2").await;
    shop.keep_holding(&["fix", "v2", "v2"]).await;
    fleet.host.wait_reason("Propagation", ns, "shop", "Held").await;
    let explained = fleet.confed(&["explain", "cm/app", "-n", ns, "--member", "eu-1"]).await;
    assert!(explained.stdout.contains("held until"), "{explained:?}");
    let owner = format!("{ns}/shop");
    let held =
        async || fleet.operator.metric("confed_held_copies", &[("propagation", &owner)]).await;
    assert_eq!(held().await, 1.0);

    hold(&shop, "--member eu-1 --for 2s").await.success();
    shop.hold(&["v2", "v2", "v2"]).await;
    shop.status(|status| status["holds"].is_null() && status["problems"].is_null()).await;
    eventually("the metric to fall", || async { held().await == 0.0 }).await;

    let damaged = json!({"metadata": {"annotations": {"confed.dev/hold": "eu-1"}}});
    fleet.host.patch("Propagation", ns, "shop", damaged).await;
    assert!(text(&shop.problem("InvalidHold").await["message"]).contains("confed.dev/hold"));
}

#[tokio::test]
async fn a_held_copy_makes_its_stage_wait_and_fails_no_revision() {
    let shop = Shop::new().await;
    shop.start(with_canary(json!({"progressDeadline": "2s"}))).await;
    hold(&shop, "--member eu-1 --for 1h").await.success();
    shop.edit("v2").await;
    shop.says("it is held until").await;
    shop.keep_holding(&["v1", "v1", "v1"]).await;
    shop.phase("Progressing", "canary").await;
    shop.patch(json!({"rollout": {"progressDeadline": "10m"}})).await;
    hold(&shop, "--member eu-1 --release").await.success();
    shop.completes_with("v2").await;
}
