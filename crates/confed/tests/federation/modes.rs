//! CreateOnce, Observe and suspension.

use confed_testbed::config_map;
use serde_json::json;
use tokio::time::sleep;

use crate::federation::setup::*;

#[tokio::test]
async fn create_once_leaves_the_copy_to_the_member_and_prunes_it_only_if_unchanged() {
    let (fleet, ns) = shared("once").await;
    fill(&fleet.host, &ns, 1, "1").await;
    let mut more = pruning();
    more["mode"] = json!("CreateOnce");
    fleet.propagate(&ns, "p", selected(more)).await;
    let [tuned, plain, emptied] = [0, 1, 2].map(|index| &fleet.members[index]);
    tuned.patch("ConfigMap", &ns, "c0", json!({"data": v("tuned")})).await;
    fill(&fleet.host, &ns, 2, "2").await;
    wait_count(&fleet, &ns, "synced", 6).await;
    emptied.delete("ConfigMap", &ns, "c0").await;
    emptied.wait_data(&ns, "c0", v(2)).await;
    assert_eq!(plain.get("ConfigMap", &ns, "c0").await["data"], v(1));

    fleet.host.delete("ConfigMap", &ns, "c0").await;
    plain.wait_gone("ConfigMap", &ns, "c0").await;
    assert_says(&wait_problem(&fleet, &ns, "NotPruned").await, "the member changed this copy");
    assert_eq!(tuned.get("ConfigMap", &ns, "c0").await["data"], v("tuned"));
}

#[tokio::test]
async fn observe_reports_what_differs_and_writes_nothing() {
    let (fleet, ns) = shared("observe").await;
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    let marks: Vec<_> = fleet.members.iter().map(|member| member.mark()).collect();
    for (member, value) in fleet.members.iter().zip([1, 2]) {
        member.ensure_namespace(&ns).await;
        member.apply(config_map(&ns, "app", v(value))).await;
    }
    declare(&fleet, &ns, named("app", json!({"mode": "Observe", "onConflict": "Overwrite"}))).await;
    let status = status_of(&fleet, &ns, "p", |status| {
        status["copyCounts"]["drifted"] == 2 && status["copyCounts"]["synced"] == 1
    })
    .await;
    assert_eq!(
        (
            &problem(&status, "Differs").unwrap()["member"],
            &problem(&status, "Missing").unwrap()["member"]
        ),
        (&json!("eu-2"), &json!("us-1"))
    );

    fleet.members[1].apply(config_map(&ns, "app", v(1))).await;
    wait_count(&fleet, &ns, "synced", 2).await;
    for (member, mark) in fleet.members.iter().zip(marks) {
        member.writes_since(mark).await.in_namespace(&ns).assert_none();
    }
}

#[tokio::test]
async fn suspending_a_propagation_or_a_member_stops_writes_until_it_ends() {
    let (fleet, ns) = private("suspend").await;
    fill(&fleet.host, &ns, 2, "1").await;
    fleet.propagate(&ns, "p", selected(pruning())).await;
    fleet.host.patch("Propagation", &ns, "p", json!({"spec": {"suspend": true}})).await;
    fleet.host.wait_ready("Propagation", &ns, "p").await;
    let mark = fleet.members[1].mark();
    fill(&fleet.host, &ns, 1, "2").await;
    fleet.host.delete("ConfigMap", &ns, "c1").await;
    fleet.host.wait_reason("Propagation", &ns, "p", "Suspended").await;
    assert_eq!(fleet.members[0].get("ConfigMap", &ns, "c0").await["data"], v(1));

    fleet.host.patch("MemberCluster", "", "eu-2", json!({"spec": {"suspend": true}})).await;
    wait_problem(&fleet, &ns, "MemberSuspended").await;
    fleet.host.patch("Propagation", &ns, "p", json!({"spec": {"suspend": false}})).await;
    fleet.members[0].wait_data(&ns, "c0", v(2)).await;
    wait_held(&fleet.members[0], &ns, 1).await;
    sleep(QUIET).await;
    fleet.members[1].writes_since(mark).await.in_namespace(&ns).assert_none();

    fleet.host.patch("MemberCluster", "", "eu-2", json!({"spec": {"suspend": false}})).await;
    fleet.members[1].wait_data(&ns, "c0", v(2)).await;
    wait_held(&fleet.members[1], &ns, 1).await;
}
