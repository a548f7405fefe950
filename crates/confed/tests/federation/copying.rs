//! The main job.

use confed_testbed::{condition, config_map, eventually, eventually_eq, secret, secret_value};
use serde_json::json;
use tokio::time::sleep;

use crate::federation::setup::*;

#[tokio::test]
async fn creating_editing_and_removing_a_key_each_cost_one_write() {
    let (fleet, ns) = shared("edit").await;
    let mark = fleet.members[0].mark();
    fleet.host.apply(config_map(&ns, "app", json!({"a": "1", "b": "2"}))).await;
    let ready = fleet.propagate(&ns, "p", named("app", json!({}))).await;
    assert_eq!(
        ready["status"]["memberCounts"],
        json!({"placed": 3, "synced": 3, "unreachable": 0})
    );
    assert_eq!(ready["status"]["copyCounts"]["synced"], 3);
    let copy = fleet.members[0].get("ConfigMap", &ns, "app").await;
    assert_eq!(copy["metadata"]["labels"], json!({"confed.dev/federation": fleet.federation}));

    for data in [json!({"a": "3", "b": "2"}), json!({"a": "3"})] {
        fleet.host.apply(config_map(&ns, "app", data.clone())).await;
        fleet.wait_data(&ns, "app", data).await;
    }
    let requests = fleet.members[0].requests_since(mark).await.in_namespace(&ns).of("configmaps");
    assert_eq!(
        requests.summary(),
        ["create configmaps app", "update configmaps app", "update configmaps app"]
    );
    for reason in ["CreateInCluster", "UpdateInCluster"] {
        eventually(reason, || async {
            fleet.host.list("Event", &ns).await.iter().any(|event| event["reason"] == reason)
        })
        .await;
    }
}

#[tokio::test]
async fn a_selector_takes_secrets_as_they_come_and_nothing_is_pruned_by_default() {
    let (fleet, ns) = shared("select").await;
    let sources = json!([{"kind": "Secret", "selector": {"matchExpressions": [{"key": "send", "operator": "Exists"}]}}]);
    fleet.propagate(&ns, "p", spec(sources, json!({"placement": {"members": ["us-1"], "selector": {"matchLabels": {"stage": "canary"}}}}))).await;
    for name in ["private", "shared"] {
        fleet.host.apply(secret(&ns, name, v(name))).await;
    }
    fleet.host.patch("Secret", &ns, "shared", json!({"metadata": {"labels": {"send": ""}}})).await;
    wait_count(&fleet, &ns, "synced", 2).await;
    for (member, names) in [("eu-1", &["shared"][..]), ("eu-2", &[]), ("us-1", &["shared"])] {
        assert_eq!(fleet.member(member).names("Secret", &ns).await, names);
    }
    fleet.host.delete("Secret", &ns, "shared").await;
    wait_count(&fleet, &ns, "unwanted", 2).await;
    assert_eq!(
        secret_value(&fleet.member("us-1").get("Secret", &ns, "shared").await, "v").unwrap(),
        "shared"
    );
}

#[tokio::test]
async fn drift_is_repaired_and_a_deleted_copy_comes_back() {
    let (fleet, ns) = shared("drift").await;
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    fleet.propagate(&ns, "p", named("app", json!({}))).await;
    let member = &fleet.members[1];
    for drift in [json!({"v": "other"}), json!({"added": "x"}), json!({"v": null})] {
        member.patch("ConfigMap", &ns, "app", json!({"data": drift})).await;
        member.wait_data(&ns, "app", v(1)).await;
    }
    member.delete("ConfigMap", &ns, "app").await;
    member.wait_data(&ns, "app", v(1)).await;
}

#[tokio::test]
async fn metadata_added_in_the_member_stays_and_that_removed_from_the_source_goes() {
    let (fleet, ns) = shared("metadata").await;
    let mut source = sent(&ns, "app", v(1));
    source["metadata"]["annotations"] = json!({"note": "from the host"});
    fleet.host.apply(source).await;
    fleet.propagate(&ns, "p", named("app", json!({}))).await;
    let member = &fleet.members[0];
    let owners = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}]);
    let theirs = json!({"labels": {"local": "a", "send": "drifted"}, "annotations": {"local": "b"}, "finalizers": ["example.com/x"], "ownerReferences": owners});
    member.patch("ConfigMap", &ns, "app", json!({"metadata": theirs})).await;
    member
        .wait_for("ConfigMap", &ns, "app", |copy| copy["metadata"]["labels"]["send"] == "yes")
        .await;

    fleet.host.apply(config_map(&ns, "app", v(2))).await;
    let metadata = &member.wait_data(&ns, "app", v(2)).await["metadata"];
    assert_eq!(
        metadata["labels"],
        json!({"local": "a", "confed.dev/federation": fleet.federation})
    );
    assert_eq!(
        (&metadata["annotations"]["local"], metadata["annotations"].get("note")),
        (&json!("b"), None)
    );
    assert_eq!(
        (&metadata["finalizers"], &metadata["ownerReferences"]),
        (&theirs["finalizers"], &owners)
    );
}

#[tokio::test]
async fn the_namespace_is_created_with_its_pod_security_labels_unless_that_is_turned_off() {
    let (fleet, ns) = shared("create-namespace").await;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted", "team": "shop"});
    fleet.host.patch("Namespace", "", &ns, json!({"metadata": {"labels": labels}})).await;
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    declare(&fleet, &ns, named("app", json!({"createNamespace": false}))).await;
    wait_problem(&fleet, &ns, "NamespaceMissing").await;
    assert!(!fleet.members[0].exists("Namespace", "", &ns).await);
    eventually("a warning", || async {
        fleet
            .host
            .list("Event", &ns)
            .await
            .iter()
            .any(|event| event["reason"] == "CreateInClusterFailed" && event["type"] == "Warning")
    })
    .await;

    fleet.propagate(&ns, "p", named("app", json!({}))).await;
    let labels = &fleet.members[0].get("Namespace", "", &ns).await["metadata"]["labels"];
    assert_eq!(
        *labels,
        json!({"pod-security.kubernetes.io/enforce": "restricted", "kubernetes.io/metadata.name": ns})
    );
}

#[tokio::test]
async fn a_missing_source_and_an_unknown_member_are_named_and_harm_nothing_else() {
    let (fleet, ns) = shared("bad-input").await;
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    let sources =
        json!([{"kind": "ConfigMap", "name": "app"}, {"kind": "Secret", "name": "absent"}]);
    declare(&fleet, &ns, spec(sources, json!({"placement": {"members": ["eu-1", "eu-l"]}}))).await;
    fleet.member("eu-1").wait_data(&ns, "app", v(1)).await;
    let object = fleet.host.wait_reason("Propagation", &ns, "p", "SourceMissing").await;
    assert_says(condition(&object, "Stalled"), &format!("Secret {ns}/absent"));
    assert_says(problem(&object["status"], "UnknownMember").unwrap(), "no MemberCluster eu-l");

    fleet.host.apply(secret(&ns, "absent", v(1))).await;
    let object = fleet.host.wait_ready("Propagation", &ns, "p").await;
    assert_eq!(object["status"]["conditions"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_late_member_gets_all_that_it_is_due_and_its_series_go_when_it_does() {
    let (fleet, ns) =
        in_namespace(options().members(2).unregistered().private().await, "late").await;
    fill(&fleet.host, &ns, 30, "1").await;
    declare(&fleet, &ns, selected(json!({}))).await;
    fleet.host.wait_reason("Propagation", &ns, "p", "NoMembers").await;
    for (member, copies) in fleet.members.iter().zip([30, 60]) {
        fleet.register(member).await;
        wait_count(&fleet, &ns, "synced", copies).await;
        wait_held(member, &ns, 30).await;
    }
    let name = format!("{ns}/p");
    assert_eq!(
        fleet
            .operator
            .metric("confed_copies", &[("propagation", &name), ("state", "synced")])
            .await,
        60.0
    );

    fleet.host.delete("MemberCluster", "", "eu-2").await;
    wait_count(&fleet, &ns, "desired", 30).await;
    fleet.host.delete("Propagation", &ns, "p").await;
    eventually_eq("the series that are left", Vec::<String>::new(), || async {
        let metrics = fleet.operator.metrics().await;
        metrics
            .text()
            .lines()
            .filter(|line| line.contains("eu-2") || line.contains(&name))
            .map(String::from)
            .collect::<Vec<_>>()
    })
    .await;
    fleet
        .host
        .wait_for("MemberCluster", "", "eu-1", |member| member["status"]["orphans"] == 30)
        .await;
}

#[tokio::test]
async fn five_hundred_objects_in_sync_cause_no_write_anywhere_even_across_a_restart() {
    let (fleet, ns) = in_namespace(options().members(2).private().await, "idle").await;
    fleet
        .host
        .apply(config_map(
            "confed-system",
            "confed-settings",
            json!({"settings.yaml": "resync: 4s"}),
        ))
        .await;
    fill(&fleet.host, &ns, 500, "1").await;
    let (start, clock) = (fleet.host.mark(), std::time::Instant::now());
    fleet.propagate(&ns, "p", selected(json!({}))).await;
    // Events may be gathered for five seconds.
    sleep(2 * QUIET).await;
    let told = fleet.host.writes_since(start).await.in_namespace(&ns);
    // A status and an event every four seconds, however long the copies take.
    assert!(told.len() as u64 <= 4 + clock.elapsed().as_secs() / 2, "{:?}", told.summary());

    let (host_mark, marks) = (fleet.host.mark(), [0, 1].map(|n| fleet.members[n].mark()));
    // At least two resyncs, and a probe of each member.
    sleep(2 * QUIET).await;
    fleet.operator.restart().await;
    eventually("the restarted operator to have compared everything", || async {
        fleet.operator.metric("confed_copies", &[("state", "synced")]).await == 1000.0
    })
    .await;
    sleep(QUIET).await;
    let ours = |write: &confed_testbed::Audited| {
        write.namespace == ns || write.name.ends_with(&fleet.federation)
    };
    for (member, mark) in fleet.members.iter().zip(marks) {
        member.writes_since(mark).await.matching(ours).assert_none();
    }
    fleet
        .host
        .writes_since(host_mark)
        .await
        // The leader's Lease, and the record of the settings' trial.
        .matching(|write| !["confed", "confed-settings-status"].contains(&write.name.as_str()))
        .assert_none();
}
