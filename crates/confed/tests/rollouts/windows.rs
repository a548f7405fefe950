//! Windows, shares and timed pauses.

use confed_testbed::{config_map, propagation};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::rollouts::{shop::*, workloads::text};

/// A window that closed at the start of this minute, and opens in `seconds`.
fn closed_for(seconds: i64) -> (Value, String) {
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
    let schedule = now.strftime("%M %H * * *").to_string();
    let duration = format!("{}s", now.as_second() % 60 + seconds);
    let windows = json!([{"kind": "Deny", "schedule": schedule, "duration": duration}]);
    (windows, (now + SignedDuration::from_secs(seconds)).to_string())
}

#[tokio::test]
async fn the_windows_of_a_member_hold_a_propagation_with_no_rollout_but_no_repair_or_secret() {
    let shop = Shop::private(2).await;
    shop.apply(Value::Null).await;
    shop.ready().await;
    let (host, second, namespace) = (&shop.fleet.host, &shop.fleet.members[1], &shop.namespace);
    let close = async |seconds| {
        let (windows, opening) = closed_for(seconds);
        host.patch("MemberCluster", "", "eu-2", json!({"spec": {"windows": windows}})).await;
        let is_seen =
            |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
        host.wait_for("MemberCluster", "", "eu-2", is_seen).await;
        opening
    };
    let opening = close(3600).await;
    shop.edit("v2").await;
    assert!(text(&shop.problem("WindowClosed").await["message"]).ends_with(&opening));
    shop.hold(&["v2", "v1"]).await;

    shop.rotate("t1").await;
    shop.token_arrives(1, "t1").await;
    second.patch("ConfigMap", namespace, "app", json!({"data": {"v": "drift"}})).await;
    shop.hold(&["v2", "v1"]).await;
    second.delete("ConfigMap", namespace, "app").await;
    shop.hold(&["v2", "v1"]).await;

    close(3).await;
    shop.completes_with("v2").await;
}

#[tokio::test]
async fn a_share_goes_first_and_a_pause_and_a_window_end_by_themselves() {
    let shop = Shop::new().await;
    let all = json!({"selector": {}});
    let mut stages = json!([{"name": "some", "placement": all, "share": "10%"}, {"name": "all", "placement": all}]);
    shop.start(json!({"stages": stages})).await;
    let (windows, opening) = closed_for(3600);
    stages[1]["windows"] = windows;
    shop.patch(json!({"rollout": {"stages": stages}})).await;
    assert!(
        shop.command("pause --until 2020-01-01T00:00:00Z").await.failure().contains("has passed")
    );
    shop.command("pause --for 1h").await.success();
    shop.edit("v2").await;
    shop.says("paused on request until").await;
    shop.command("pause --for 2s").await.success();

    let mut status = shop.status(|it| it["rollout"]["reason"] == "WindowClosed").await;
    assert_eq!(status["rollout"]["waitingUntil"].take(), opening);
    assert_eq!(shop.values().await.iter().filter(|value| *value == "v2").count(), 1);
    let shown = shop.command("status").await.success();
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(shown.contains("some 1/1 Passed all 0/2 WindowClosed"), "{shown}");
    stages[1]["windows"] = closed_for(2).0;
    shop.patch(json!({"rollout": {"stages": stages}})).await;
    shop.completes_with("v2").await;
}

#[tokio::test]
async fn the_host_refuses_a_bad_window_share_or_check_with_its_cause() {
    let shop = Shop::new().await;
    shop.fleet.host.apply(config_map(&shop.namespace, "unused", json!({}))).await;
    let refusal = async |rollout: Value| {
        let sources = json!([{"kind": "ConfigMap", "name": "unused"}]);
        let spec =
            json!({"sources": sources, "placement": {"members": ["eu-1"]}, "rollout": rollout});
        let result = shop.fleet.host.try_apply(propagation(&shop.namespace, "p", spec)).await;
        result.err().map(|error| format!("{error:?}"))
    };
    let stage = |field: &str, value: Value| json!({"stages": [{"name": "s", "placement": {"selector": {}}, field: value}]});
    let window = |schedule: &str, zone: &str| {
        stage(
            "windows",
            json!([{"kind": "Deny", "schedule": schedule, "duration": "64h", "timeZone": zone}]),
        )
    };
    for schedule in ["0 16 * * 5", "*/15 9-17,23 ? Jan-MAR,12 mon-fri/2", "@daily"] {
        assert_eq!(refusal(window(schedule, "Europe/Berlin")).await, None, "{schedule}");
    }
    for (rollout, cause) in [
        (window("0 16 * *", "UTC"), "five fields"),
        (window("0 24 * * 5", "UTC"), "the hour must be"),
        (window("0 1 * * 5,fry", "UTC"), "the day of the week must be"),
        (window("0 16 * * 5", "Europe/Berln"), "time zone"),
        (stage("share", "0%".into()), "from 1% to 100%"),
        (json!({"checks": [{"name": "c", "provider": "p", "query": "up"}]}), "max, min or both"),
    ] {
        let error = refusal(rollout).await.unwrap_or_default();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}
