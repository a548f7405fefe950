//! `confed explain`.

use confed_testbed::{config_map, labelled};
use serde_json::{Value, json};

use super::{amend, assert_output, deployment, edit, everywhere, run, shared};

#[tokio::test]
async fn a_wrong_value_is_traced_to_its_cause_in_one_command() {
    let (ns, fleet) = ("explain", shared("explain").await);
    fleet.host.apply(config_map(ns, "app", json!({"colour": "red", "debug": "on"}))).await;
    let eu = json!({"selector": {"matchLabels": {"region": "eu"}}});
    let overrides = json!([
        {"placement": {"members": ["eu-2"]}, "patch": [{"op": "remove", "path": "/data/debug"}]},
        {"data": {"here": "${member.name}"}},
    ]);
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    fleet
        .propagate(ns, "web", json!({"sources": sources, "placement": eu, "overrides": overrides}))
        .await;
    let sources = json!([{"kind": "ConfigMap", "selector": {"matchLabels": {"shared": "true"}}}]);
    fleet.propagate(ns, "shared", json!({"sources": sources, "placement": eu})).await;
    amend(&fleet, ns, "web", json!({"suspend": true})).await;
    edit(&fleet.members[0], ns, "app", json!({"colour": "green"})).await;
    fleet.members[0].apply(deployment(ns, "shop")).await;
    fleet.members[2].ensure_namespace(ns).await;
    fleet.members[2].apply(config_map(ns, "app", json!({"colour": "black"}))).await;

    assert_output!("explain_drift", run(&fleet, "explain configmap/app -n explain").await);
    let json = run(&fleet, "explain cm/app -n explain --member eu-1 -o json").await.success();
    let members = &serde_json::from_str::<Value>(&json).unwrap()["propagations"][0]["members"];
    assert_eq!(members.as_array().unwrap().len(), 1);
    assert_eq!(members[0]["copies"][0]["differsIn"], json!(["data.colour"]));
}

#[tokio::test]
async fn a_renamed_copy_leads_back_to_its_source_and_leftovers_are_named() {
    let (ns, fleet) = ("explain-left", shared("explain-left").await);
    fleet.host.apply(labelled(config_map(ns, "app", json!({"a": "1"})), json!({"x": "y"}))).await;
    let mut spec = everywhere("app");
    spec["sources"][0]["as"] = "settings".into();
    fleet.propagate(ns, "web", spec).await;
    amend(&fleet, ns, "web", json!({"placement": {"selector": null, "members": ["eu-1", "eu-3"]}}))
        .await;
    assert_output!(
        "explain_renamed",
        run(&fleet, "explain cm/settings -n explain-left -m eu-1,eu-2").await
    );

    fleet.host.delete("Propagation", ns, "web").await;
    assert_output!("explain_orphan", run(&fleet, "explain cm/app -n explain-left -m eu-1").await);
}
