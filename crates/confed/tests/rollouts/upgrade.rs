//! Rollouts whose state release 0.1 stored, which had no forward sources.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use confed_model::Digest;
use confed_testbed::{NAMESPACE, config_map, propagation, secret};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde_json::{Value, json};

use crate::rollouts::{shop::*, workloads::text};

pub(crate) fn document(secret: &Value) -> String {
    let payload = BASE64_STANDARD.decode(text(&secret["data"]["payload"])).unwrap();
    let mut document = String::new();
    GzDecoder::new(&payload[..]).read_to_string(&mut document).unwrap();
    document
}

/// Stops the operator, and leaves what such a release would have stored.
pub(crate) async fn stop_before_upgrade(shop: &Shop) {
    let host = &shop.fleet.host;
    shop.fleet.operator.terminate().await;
    let values = shop.stored("forward-values").await.remove(0);
    host.delete("Secret", NAMESPACE, &text(&values["metadata"]["name"])).await;
    let state = shop.stored("rollout-state").await.remove(0);
    let mut old: Value = serde_json::from_str(&document(&state)).unwrap();
    for field in ["forward", "followsValues"] {
        old["state"].as_object_mut().unwrap().remove(field).unwrap();
    }
    let (old, mut packed) = (old.to_string(), GzEncoder::new(Vec::new(), Compression::fast()));
    packed.write_all(old.as_bytes()).unwrap();
    let packed = packed.finish().unwrap();
    let digest = Digest::of_bytes(&packed).to_string();
    let header = json!({"digest": digest, "format": 1, "parts": 1, "size": old.len()});
    let data = json!({
        "header": BASE64_STANDARD.encode(header.to_string()),
        "payload": BASE64_STANDARD.encode(packed),
    });
    host.patch("Secret", NAMESPACE, &text(&state["metadata"]["name"]), json!({"data": data})).await;
}

#[tokio::test]
async fn a_bad_secret_that_is_edited_during_an_upgrade_stops_at_the_canary() {
    let shop = Shop::private(2).await.with_consumers().await;
    shop.rotate("t1").await;
    shop.start(judged()).await;
    stop_before_upgrade(&shop).await;
    let marks = shop.marks();
    shop.rotate("crash").await;
    shop.fleet.operator.restart().await;
    shop.says("members hold the previous value").await;
    shop.token_arrives(0, "t1").await;
    assert_eq!(shop.workloads[0].restarts("web"), ["v1+crash", "v1+t1"]);
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);
}

#[tokio::test]
async fn a_rollout_that_was_stored_at_its_canary_goes_on_under_its_name() {
    const STORED: [&str; 2] = [
        include_str!("../../../rollout/fixtures/state-1.json"),
        include_str!("../../../rollout/fixtures/checkpoint-1.json"),
    ];
    let (ns, revision, earlier) = ("shop-39", "ra845a239ef", "r9b8ae89eea");
    let fleet = options().stopped().private().await;
    let (host, value) = (&fleet.host, "v2 \u{85}\r\n🙂");
    host.ensure_namespace(ns).await;
    host.create(config_map(ns, "app", json!({"v": value}))).await;
    host.create(secret(ns, "token", json!({"v": "not a real secret"}))).await;
    let stages = json!([
        {"name": "canary", "placement": {"members": ["eu-1"]}},
        {"name": "prod", "placement": {"selector": {}}, "approval": "Manual"},
    ]);
    let spec = json!({
        "sources": [
            {"kind": "ConfigMap", "name": "app", "substitute": true},
            {"kind": "Secret", "name": "token", "rollout": "Staged"},
        ],
        "overrides": [{
            "placement": {"selector": {"matchLabels": {"region": "eu"}}},
            "source": {"kind": "ConfigMap"},
            "data": {"at": "${member.name}"},
            "patch": [{"op": "add", "path": "/data/x", "value": "y"}],
        }],
        "placement": {"selector": {}},
        "rollout": {"stages": stages},
    });
    let uid = host.create(propagation(ns, "shop", spec)).await["metadata"]["uid"].take();
    for stored in STORED {
        let stored = stored.replace("8591bc38-e775-4ff1-b6e1-61886a8d01e8", uid.as_str().unwrap());
        host.create(serde_json::from_str::<Value>(&stored).unwrap()).await;
    }

    fleet.operator.start().await;
    let reaches = async |phase: &str| {
        let has_phase = |it: &Value| it["status"]["rollout"]["phase"] == phase;
        host.wait_for("Propagation", ns, "shop", has_phase).await["status"]["rollout"].take()
    };
    let waiting = reaches("AwaitingApproval").await;
    assert_eq!(waiting["assignedRevision"], revision);
    assert_eq!(waiting["lastKnownGoodRevision"], earlier);
    assert!(!fleet.member("us-1").exists("ConfigMap", ns, "app").await);

    let approval = json!({"approvals": [{"stage": "prod", "revision": revision}]});
    host.patch("Propagation", ns, "shop", json!({"spec": {"rollout": approval}})).await;
    assert_eq!(reaches("Complete").await["lastKnownGoodRevision"], revision);
    fleet.member("us-1").wait_data(ns, "app", json!({"v": value})).await;
}
