//! Deleting is opt-in, and guarded.

use std::time::Duration;

use confed_testbed::{Fault, eventually, propagation};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::federation::setup::*;

#[tokio::test]
async fn a_copy_goes_after_the_grace_when_its_source_or_its_member_leaves() {
    let (fleet, ns) = shared("prune").await;
    fill(&fleet.host, &ns, 2, "1").await;
    fleet.propagate(&ns, "p", selected(json!({"prune": true, "pruneAfter": "3s"}))).await;
    let start = Instant::now();
    fleet.host.patch("ConfigMap", &ns, "c0", json!({"metadata": {"labels": {"send": "no"}}})).await;
    fleet.members[0].wait_gone("ConfigMap", &ns, "c0").await;
    assert!(start.elapsed().as_secs() >= 3);

    fleet
        .host
        .patch(
            "Propagation",
            &ns,
            "p",
            json!({"spec": {"placement": {"selector": {"matchLabels": {"region": "eu"}}}}}),
        )
        .await;
    wait_held(fleet.member("us-1"), &ns, 0).await;
    assert_eq!(fleet.member("eu-2").names("ConfigMap", &ns).await, ["c1"]);
    eventually("an event", || async {
        fleet.host.list("Event", &ns).await.iter().any(|event| event["reason"] == "DeleteInCluster")
    })
    .await;
}

#[tokio::test]
async fn a_named_source_that_vanishes_and_a_misspelt_member_are_errors_not_wishes() {
    let (fleet, ns) = shared("vanish").await;
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.propagate(&ns, "p", named("c0", pruning())).await;
    let mark = fleet.members[0].mark();
    fleet.host.delete("ConfigMap", &ns, "c0").await;
    assert_says(&wait_problem(&fleet, &ns, "SourceMissing").await, "its copies stay");
    sleep(QUIET).await;
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.host.wait_ready("Propagation", &ns, "p").await;

    fleet
        .host
        .patch(
            "Propagation",
            &ns,
            "p",
            json!({"spec": {"placement": {"selector": null, "members": ["eu-l", "eu-2", "us-1"]}}}),
        )
        .await;
    wait_problem(&fleet, &ns, "PruneHeld").await;
    sleep(QUIET).await;
    fleet.members[0].writes_since(mark).await.in_namespace(&ns).assert_none();
}

#[tokio::test]
async fn losing_most_copies_sets_off_the_brake_and_status_says_how_to_release_it() {
    let (fleet, ns) = shared("brake").await;
    fill(&fleet.host, &ns, 100, "1").await;
    let mut more = pruning();
    more["placement"] = json!({"members": ["eu-1"]});
    fleet.propagate(&ns, "p", selected(more.clone())).await;
    declare(&fleet, &ns, spec(json!([]), more)).await;
    let problem = wait_problem(&fleet, &ns, "PruneBraked").await;
    assert_says(&problem, "100 of 100 copies");
    assert_says(&problem, "confed prune");
    sleep(QUIET).await;
    assert_eq!(fleet.members[0].names("ConfigMap", &ns).await.len(), 100);

    fleet.host.patch("Propagation", &ns, "p", json!({"spec": {"pruneLimit": "100%"}})).await;
    wait_held(&fleet.members[0], &ns, 0).await;
}

#[tokio::test]
async fn a_member_that_loses_its_labels_for_less_than_the_grace_keeps_its_copies() {
    let (fleet, ns) = private("flap").await;
    fill(&fleet.host, &ns, 1, "1").await;
    let placement = json!({"selector": {"matchLabels": {"region": "eu"}}});
    fleet
        .propagate(
            &ns,
            "p",
            selected(json!({"prune": true, "pruneAfter": "10s", "placement": placement})),
        )
        .await;
    let before = uid(&fleet.members[0], &ns, "c0").await;
    let past_the_grace = sleep(Duration::from_secs(10) + QUIET);
    for (region, unwanted) in [(json!(null), 1), (json!("eu"), 0)] {
        fleet
            .host
            .patch("MemberCluster", "", "eu-1", json!({"metadata": {"labels": {"region": region}}}))
            .await;
        wait_count(&fleet, &ns, "unwanted", unwanted).await;
    }
    past_the_grace.await;
    assert_eq!(uid(&fleet.members[0], &ns, "c0").await, before);
}

#[tokio::test]
async fn a_member_that_was_offline_when_the_source_went_is_pruned_by_a_later_operator() {
    let (fleet, ns) = in_namespace(
        options().members(2).proxied().allow_kind("ServiceAccount").private().await,
        "offline",
    )
    .await;
    fleet.host.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot", "namespace": ns}})).await;
    fleet
        .propagate(&ns, "p", spec(json!([{"kind": "ServiceAccount", "name": "robot"}]), pruning()))
        .await;
    fleet.members[1].proxy().cut().await;
    declare(&fleet, &ns, spec(json!([]), pruning())).await;
    fleet.members[0].wait_gone("ServiceAccount", &ns, "robot").await;
    fleet.operator.restart().await;
    assert!(fleet.members[1].exists("ServiceAccount", &ns, "robot").await);
    fleet.members[1].proxy().heal();
    fleet.members[1].wait_gone("ServiceAccount", &ns, "robot").await;
    // With the last source and the last copy of the kind, its watches go too.
    eventually("the watches to end", || async {
        !fleet.operator.metrics().await.text().contains("ServiceAccount")
    })
    .await;
}

#[tokio::test]
async fn deleting_a_namespace_a_member_the_propagation_or_the_crds_deletes_no_copy() {
    let (fleet, ns) = private("cascade").await;
    let (doomed, wide) = (fleet.namespace("doomed").await, fleet.namespace("wide").await);
    for namespace in [&ns, &doomed, &wide] {
        fill(&fleet.host, namespace, 1, "1").await;
    }
    for (namespace, name) in [(&ns, "p"), (&doomed, "p")] {
        fleet.propagate(namespace, name, selected(pruning())).await;
    }
    fleet
        .propagate(
            "",
            "wide",
            spec(json!([{"kind": "ConfigMap", "namespace": wide, "selector": {}}]), pruning()),
        )
        .await;

    // The namespace controller would do this: the sources go while the Propagation still lives.
    for namespace in [&doomed, &wide] {
        fleet.host.delete("Namespace", "", namespace).await;
        fleet.host.delete("ConfigMap", namespace, "c0").await;
    }
    wait_count(&fleet, &doomed, "unwanted", 2).await;
    status_of(&fleet, "", "wide", |status| problem(status, "NotPruned").is_some()).await;
    fleet.host.delete("MemberCluster", "", "eu-1").await;
    fleet.host.apply(propagation(&ns, "second", spec(json!([]), pruning()))).await;
    fleet.host.delete("Propagation", &ns, "p").await;
    sleep(QUIET).await;
    for crd in ["propagations", "clusterpropagations", "memberclusters"]
        .map(|plural| format!("{plural}.confed.dev"))
    {
        fleet.host.delete("CustomResourceDefinition", "", &crd).await;
        fleet.host.wait_gone("CustomResourceDefinition", "", &crd).await;
    }
    sleep(QUIET).await;
    for member in &fleet.members {
        for namespace in [&ns, &doomed, &wide] {
            assert_eq!(
                member.get("ConfigMap", namespace, "c0").await["metadata"].get("finalizers"),
                None
            );
        }
    }
}

#[tokio::test]
async fn a_stale_cache_deletes_nothing_because_a_live_read_has_to_agree() {
    let (fleet, ns) = private("stale").await;
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.propagate(&ns, "p", selected(json!({"prune": true, "pruneAfter": "10s"}))).await;
    let before = uid(&fleet.members[0], &ns, "c0").await;
    fleet.host.delete("ConfigMap", &ns, "c0").await;
    wait_count(&fleet, &ns, "unwanted", 2).await;
    let host = fleet.host_proxy();
    host.inject(Fault::Hang, |request| request.is_watch());
    host.silence_watches();
    let confirmations =
        || host.count(|request| request.is_list() && request.is_for("memberclusters"));
    let earlier = confirmations();
    fill(&fleet.host, &ns, 1, "1").await;
    eventually("a live read", || async { confirmations() > earlier }).await;
    sleep(QUIET).await;
    assert_eq!(uid(&fleet.members[0], &ns, "c0").await, before);
}

#[tokio::test]
async fn a_mistyped_selector_deletes_nothing_but_a_last_source_that_goes_is_pruned() {
    let (fleet, ns) = private("typo").await;
    let (staged, gone) = (fleet.namespace("typo-staged").await, fleet.namespace("gone").await);
    let mut rollout = pruning();
    rollout["rollout"] = json!({"allowNoConsumers": true});
    for (ns, more) in [(&ns, pruning()), (&staged, rollout), (&gone, pruning())] {
        fill(&fleet.host, ns, 1, "1").await;
        fleet.propagate(ns, "p", selected(more)).await;
    }
    let typo = json!([{"kind": "ConfigMap", "selector": {"matchLabels": {"send": "yse"}}}]);
    let typo = json!({"spec": {"sources": typo}});
    fleet.host.patch("Propagation", &staged, "p", typo.clone()).await;
    wait_problem(&fleet, &staged, "PruneBraked").await;

    fleet.operator.terminate().await;
    fleet.host.patch("Propagation", &ns, "p", typo).await;
    fleet.host.delete("ConfigMap", &gone, "c0").await;
    fleet.operator.restart().await;
    let problem = wait_problem(&fleet, &ns, "PruneBraked").await;
    assert_says(&problem, "sources[0] has matched nothing");
    wait_held(&fleet.members[0], &gone, 0).await;
    sleep(QUIET).await;
    for ns in [&ns, &staged] {
        let pruned = fleet.confed(&["prune", "p", "-n", ns, "--yes"]).await.success();
        assert!(pruned.ends_with("2 copies deleted\n"), "{pruned}");
    }
}

#[tokio::test]
async fn a_kind_stays_on_record_while_anything_of_it_is_left_and_is_not_inherited() {
    let (fleet, ns) = shared("former").await;
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.host.apply(confed_testbed::secret(&ns, "key", v(1))).await;
    let map = json!({"kind": "ConfigMap", "name": "c0"});
    let key = json!({"kind": "Secret", "name": "key", "rollout": "Staged"});
    let wait_kinds = async |kinds: &[&str]| {
        status_of(&fleet, &ns, "p", |status| status["kinds"] == json!(kinds)).await;
    };
    let holds_key = async || fleet.members[0].exists("Secret", &ns, "key").await;

    // A checkpoint holds it, and no member does.
    let mut staged = pruning();
    staged["rollout"] = json!({"allowNoConsumers": true});
    fleet.propagate(&ns, "p", spec(json!([map, key]), staged.clone())).await;
    declare(&fleet, &ns, spec(json!([map]), staged)).await;
    eventually("the prune", || async { !holds_key().await }).await;
    sleep(QUIET).await;
    wait_kinds(&["ConfigMap", "Secret"]).await;
    fleet.host.delete("Propagation", &ns, "p").await;

    // The members hold it, and a new Propagation of the name gets the copies.
    let key = json!({"kind": "Secret", "name": "key"});
    fleet.propagate(&ns, "p", spec(json!([map, key]), json!({}))).await;
    declare(&fleet, &ns, spec(json!([map]), json!({}))).await;
    sleep(QUIET).await;
    wait_kinds(&["ConfigMap", "Secret"]).await;
    fleet.host.delete("Propagation", &ns, "p").await;
    declare(&fleet, &ns, spec(json!([map]), pruning())).await;
    assert_says(&wait_problem(&fleet, &ns, "PruneBraked").await, "an earlier Propagation");
    wait_kinds(&["ConfigMap"]).await;
    assert!(holds_key().await);

    // An author who may list the kind may also prune it, and then the record lets go.
    fleet.propagate(&ns, "p", spec(json!([map, key]), pruning())).await;
    declare(&fleet, &ns, spec(json!([map]), pruning())).await;
    wait_kinds(&["ConfigMap"]).await;
    assert!(!holds_key().await);
}

#[tokio::test]
async fn a_status_without_kinds_gets_those_of_its_copies_and_checkpoints() {
    let (fleet, copied) = private("unrecorded").await;
    let staged = fleet.namespace("unrecorded-staged").await;
    let map = json!({"kind": "ConfigMap", "name": "c0"});
    let key = json!({"kind": "Secret", "name": "key", "rollout": "Staged"});
    let mut rollout = pruning();
    rollout["rollout"] = json!({"allowNoConsumers": true});
    for (ns, more) in [(&copied, json!({})), (&staged, rollout)] {
        fill(&fleet.host, ns, 1, "1").await;
        fleet.host.apply(confed_testbed::secret(ns, "key", v(1))).await;
        fleet.propagate(ns, "p", spec(json!([map, key]), more.clone())).await;
        fleet.propagate(ns, "p", spec(json!([map]), more)).await;
    }
    for member in &fleet.members {
        member.wait_gone("Secret", &staged, "key").await;
    }
    fleet.operator.terminate().await;
    for ns in [&copied, &staged] {
        let as_released = json!({"kinds": null, "sourcesDigest": null, "provenSelectors": null});
        fleet.host.patch("Propagation", ns, "p/status", json!({"status": as_released})).await;
    }
    fleet.operator.restart().await;
    for ns in [&copied, &staged] {
        status_of(&fleet, ns, "p", |it| it["kinds"] == json!(["ConfigMap", "Secret"])).await;
    }
}
