//! Others that write to the copies.

use std::time::Duration;

use confed_testbed::{Admission, Webhook, config_map, eventually};
use serde_json::json;
use tokio::time::sleep;

use crate::federation::setup::*;

#[tokio::test]
async fn admission_that_alters_a_copy_is_reported_and_writes_settle_even_across_a_restart() {
    let (fleet, ns) = private("admission").await;
    let member = &fleet.members[0];
    let patch = json!([{"op": "add", "path": "/data/added", "value": "x"}, {"op": "add", "path": "/data/v", "value": "rewritten"}]);
    let _webhook = Webhook::install(&member.server, &ns, "configmaps", move |_| {
        Admission::Patch(patch.clone())
    })
    .await;
    let mark = member.mark();
    fleet.host.apply(config_map(&ns, "app", json!({"v": "1", "other": "1"}))).await;
    fleet.propagate(&ns, "p", named("app", json!({}))).await;
    assert_eq!(wait_problem(&fleet, &ns, "AlteredByAdmission").await["member"], "eu-1");
    fleet.operator.restart().await;
    eventually("the copies to be compared", || async {
        fleet.operator.metric("confed_copies", &[("state", "synced")]).await == 2.0
    })
    .await;
    assert_eq!(
        member.writes_since(mark).await.in_namespace(&ns).summary(),
        ["create configmaps app"]
    );

    // Real drift while the operator is away is still told from admission's doing.
    fleet.operator.terminate().await;
    member.patch("ConfigMap", &ns, "app", json!({"data": {"other": "drift"}})).await;
    fleet.operator.start().await;
    member.wait_data(&ns, "app", json!({"v": "rewritten", "other": "1", "added": "x"})).await;
}

#[tokio::test]
async fn a_controller_that_keeps_reverting_a_copy_gets_backoff_and_a_report() {
    let (fleet, ns) = shared("fight").await;
    let member = &fleet.members[0];
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    fleet.propagate(&ns, "p", named("app", json!({}))).await;
    let mark = member.mark();
    let controller = async {
        loop {
            member.patch("ConfigMap", &ns, "app", json!({"data": v("theirs")})).await;
            sleep(Duration::from_millis(20)).await;
        }
    };
    let report = async {
        wait_problem(&fleet, &ns, "Contested").await;
        sleep(QUIET).await;
    };
    tokio::select! {
        () = controller => {}
        () = report => {}
    }
    let writes = member.writes_since(mark).await.in_namespace(&ns).len();
    assert!(writes <= 20, "{writes} writes");
    fleet.host.apply(config_map(&ns, "app", v(2))).await;
    member.wait_data(&ns, "app", v(2)).await;
}

#[tokio::test]
async fn admission_that_takes_the_marks_off_causes_no_loop() {
    let (fleet, ns) = shared("unmarked").await;
    let member = &fleet.members[0];
    let strip = |_: &serde_json::Value| {
        Admission::Patch(json!([{"op": "add", "path": "/metadata/labels", "value": {}}]))
    };
    let _webhook = Webhook::install(&member.server, &ns, "configmaps", strip).await;
    let mark = member.mark();
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    declare(&fleet, &ns, named("app", json!({"onConflict": "Overwrite"}))).await;
    wait_problem(&fleet, &ns, "MarksRemoved").await;
    sleep(QUIET).await;
    let writes = member.writes_since(mark).await.in_namespace(&ns).len();
    assert!(writes <= 20, "{writes} writes");
}
