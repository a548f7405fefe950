//! confed's own lane in a member.

use confed_testbed::{Exchange, Fault, Fleet, QUIET, condition, eventually, holds_for};
use serde_json::{Value, json};

use crate::members::{MEMBER, assert_says, edit, federated_namespace, fleet, hasten, join};

const SCHEMA: &str = "FlowSchema.flowcontrol.apiserver.k8s.io";
const LEVEL: &str = "PriorityLevelConfiguration.flowcontrol.apiserver.k8s.io";

/// A running fleet with one proxied member to join, and the name of its lane.
async fn unjoined() -> (Fleet, String) {
    let fleet = fleet(1).proxied().unregistered().stopped().private().await;
    hasten(&fleet.host).await;
    fleet.operator.restart().await;
    let name = format!("confed-{}", fleet.federation);
    (fleet, name)
}

async fn turn(fleet: &Fleet, on: bool) {
    fleet.host.patch(MEMBER, "", "eu-1", json!({"spec": {"flowControl": on}})).await;
}

async fn wait_condition(fleet: &Fleet, reason: Value) -> Value {
    let matches = |it: &Value| condition(it, "FlowControl")["reason"] == reason;
    fleet.host.wait_for(MEMBER, "", "eu-1", matches).await
}

fn shares(count: u32) -> Value {
    json!({"spec": {"limited": {"nominalConcurrencyShares": count}}})
}

#[tokio::test]
async fn writes_travel_in_a_lane_whose_schema_is_mandatory_and_whose_values_are_suggested() {
    let (fleet, name) = unjoined().await;
    let member = &fleet.members[0];
    join(&fleet, &["--flow-control"]).await;
    let schema = member.wait_exists(SCHEMA, "", &name).await;
    let level = member.get(LEVEL, "", &name).await;
    let ns = federated_namespace(&fleet, "lane").await;
    let in_lane = |it: &Exchange| {
        let uid = |header| it.response_headers.get(header).and_then(|uid| uid.to_str().ok());
        it.is_for("configmaps")
            && it.is_write()
            && uid("x-kubernetes-pf-flowschema-uid") == schema["metadata"]["uid"].as_str()
            && uid("x-kubernetes-pf-prioritylevel-uid") == level["metadata"]["uid"].as_str()
    };
    eventually("a reply from the lane", || async {
        edit(&fleet.host, &ns, &confed_testbed::unique("value")).await;
        member.proxy().count(in_lane) > 0
    })
    .await;

    let tuned = member.patch(LEVEL, "", &name, shares(7)).await;
    member.patch(SCHEMA, "", &name, json!({"spec": {"matchingPrecedence": 9999}})).await;
    member.wait_for(SCHEMA, "", &name, |it| it["spec"] == schema["spec"]).await;
    member.delete(SCHEMA, "", &name).await;
    member.wait_exists(SCHEMA, "", &name).await;
    assert_eq!(member.get(LEVEL, "", &name).await["spec"], tuned["spec"]);
    member.delete(LEVEL, "", &name).await;
    assert_eq!(member.wait_exists(LEVEL, "", &name).await["spec"], level["spec"]);

    // What the server defaulted is not drift: further checks, and a restart, ask and change nothing.
    let about_lane =
        |it: &Exchange| it.path.contains("flowcontrol") || it.is_for("selfsubjectreviews");
    let count = |write| member.proxy().count(|it| about_lane(it) && it.is_write() == write);
    let (reads, writes) = (count(false), count(true));
    fleet.operator.restart().await;
    eventually("two more checks", || async { count(false) >= reads + 6 }).await;
    assert_eq!(count(true), writes);

    fleet.operator.terminate().await;
    turn(&fleet, false).await;
    fleet.operator.start().await;
    wait_condition(&fleet, Value::Null).await;
    assert!(!member.exists(SCHEMA, "", &name).await && !member.exists(LEVEL, "", &name).await);
}

#[tokio::test]
async fn a_crash_part_way_through_set_up_is_resumed() {
    let (fleet, name) = unjoined().await;
    let member = &fleet.members[0];
    let last_step = |it: &Exchange| it.is_for("flowschemas") && it.is_write();
    member.proxy().inject(Fault::Hang, last_step);
    fleet.register(member).await;
    turn(&fleet, true).await;
    eventually("the last step", || async { member.proxy().count(last_step) > 0 }).await;
    fleet.crash_operator().await;
    let tuned = member.patch(LEVEL, "", &name, shares(7)).await;
    assert!(!member.exists(SCHEMA, "", &name).await);

    member.proxy().heal();
    fleet.operator.start().await;
    wait_condition(&fleet, "Ready".into()).await;
    let subjects = member.get(SCHEMA, "", &name).await["spec"]["rules"][0]["subjects"].take();
    assert_eq!(subjects, json!([{"kind": "User", "user": {"name": "admin"}}]));
    assert_eq!(member.get(LEVEL, "", &name).await["spec"], tuned["spec"]);
}

#[tokio::test]
async fn without_the_rights_it_is_reported_and_copies_still_arrive() {
    let (fleet, name) = unjoined().await;
    let member = &fleet.members[0];
    join(&fleet, &[]).await;
    turn(&fleet, true).await;
    let status = wait_condition(&fleet, "Forbidden".into()).await;
    assert_says(
        condition(&status, "FlowControl")["message"].as_str().unwrap(),
        &["--flow-control"],
    );
    assert_eq!(condition(&status, "Ready")["status"], "True");
    let ns = federated_namespace(&fleet, "laneless").await;
    member.wait_exists("ConfigMap", &ns, "app").await;
    assert!(!member.exists(LEVEL, "", &name).await);

    turn(&fleet, false).await;
    wait_condition(&fleet, Value::Null).await;
    let asked = || member.proxy().count(|it| it.path.contains("flowcontrol"));
    let before = asked();
    holds_for("no more requests", QUIET, || async { asked() == before }).await;
}
