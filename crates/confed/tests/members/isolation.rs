//! What one member sends or stores stops only that member.

use confed_testbed::{NAMESPACE, config_map, eventually};
use serde_json::json;

use crate::members::{assert_says, edit, federated_namespace, fleet, not_ready};

#[tokio::test]
async fn a_forged_mark_stops_writes_to_its_own_member_alone() {
    let fleet = fleet(2).private().await;
    let [forger, other] = &fleet.members[..] else { unreachable!() };
    let ns = federated_namespace(&fleet, "forged").await;
    fleet.wait_data(&ns, "app", json!({"key": "first"})).await;

    let claim = format!("confed-claim-{}", fleet.federation);
    let forged = json!({"metadata": {"annotations": {"confed.dev/progress": "0.999999.1"}}});
    forger.patch("Lease", NAMESPACE, &claim, forged).await;
    assert_says(&not_ready(&fleet.host, &forger.name, "HostRestored").await, &["confed takeover"]);
    let second = edit(&fleet.host, &ns, "second").await;
    other.wait_data(&ns, "app", second.clone()).await;
    assert_eq!(forger.get("ConfigMap", &ns, "app").await["data"]["key"], "first");

    fleet.confed(&["takeover", &forger.name]).await.success();
    forger.wait_data(&ns, "app", second).await;
}

#[tokio::test]
async fn a_member_past_its_budget_fails_alone_and_comes_back_by_itself() {
    let fleet = fleet(2).private().await;
    let [flooder, other] = &fleet.members[..] else { unreachable!() };
    let ns = federated_namespace(&fleet, "flood").await;
    fleet.wait_data(&ns, "app", json!({"key": "first"})).await;

    let names: Vec<_> = (0..270).map(|number| format!("flood-{number}")).collect();
    fleet.operator.terminate().await;
    for name in &names[..] {
        let mut copy = config_map(&ns, name, json!({}));
        copy["metadata"]["labels"] = json!({"confed.dev/federation": fleet.federation});
        copy["metadata"]["annotations"] = json!({"confed.dev/owner": "x".repeat(200_000)});
        flooder.create(copy).await;
    }
    fleet.operator.start().await;
    let second = edit(&fleet.host, &ns, "second").await;
    other.wait_data(&ns, "app", second.clone()).await;
    eventually("the member's budget in the status", || async {
        let status = fleet.host.get("Propagation", &ns, "all").await["status"].take();
        let mut problems = status["problems"].as_array().into_iter().flatten();
        problems.any(|problem| {
            problem["member"] == *flooder.name && problem.to_string().contains("more objects than")
        })
    })
    .await;

    for name in &names {
        flooder.delete("ConfigMap", &ns, name).await;
    }
    flooder.wait_data(&ns, "app", second).await;
}
