//! A name is not ownership.

use confed_testbed::{config_map, labelled, propagation};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::federation::setup::*;

fn owner(copy: &Value) -> &str {
    copy["metadata"]["annotations"]["confed.dev/owner"].as_str().unwrap_or_default()
}

#[tokio::test]
async fn someone_elses_object_is_a_conflict_and_is_neither_written_nor_pruned() {
    let (fleet, ns) = shared("conflict").await;
    let member = &fleet.members[0];
    member.ensure_namespace(&ns).await;
    let theirs = member.create(config_map(&ns, "c0", v("theirs"))).await;
    member.create(config_map(&ns, "c1", v("theirs"))).await;
    fill(&fleet.host, &ns, 2, "1").await;
    declare(&fleet, &ns, selected(pruning())).await;
    let status = wait_count(&fleet, &ns, "conflicts", 2).await;
    assert_eq!(
        status["members"][0],
        json!({"name": "eu-1", "state": "Conflict", "reason": "Conflict"})
    );
    let mark = member.mark();

    fleet.host.delete("ConfigMap", &ns, "c0").await;
    fleet.members[1].wait_gone("ConfigMap", &ns, "c0").await;
    member.delete("ConfigMap", &ns, "c1").await;
    member.wait_data(&ns, "c1", v(1)).await;
    assert_eq!(member.get("ConfigMap", &ns, "c0").await, theirs);
    assert_eq!(
        member.writes_since(mark).await.in_namespace(&ns).summary(),
        ["create configmaps c1"]
    );
}

#[tokio::test]
async fn adopt_takes_the_same_content_and_overwrite_any_but_never_a_controlled_object() {
    let (fleet, ns) = shared("adopt").await;
    let member = &fleet.members[0];
    member.ensure_namespace(&ns).await;
    let helm = json!({"app.kubernetes.io/managed-by": "Helm", "local": "x"});
    let mut controlled = config_map(&ns, "c2", v(1));
    controlled["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Pod", "name": "boss", "uid": "1", "controller": true}]);
    let others = labelled(config_map(&ns, "c3", v(1)), json!({"confed.dev/federation": "other"}));
    member
        .create(vec![
            labelled(config_map(&ns, "c0", v(1)), helm.clone()),
            labelled(config_map(&ns, "c1", v(2)), helm),
            controlled,
            others,
        ])
        .await;
    let uids = [uid(member, &ns, "c0").await, uid(member, &ns, "c1").await];
    fill(&fleet.host, &ns, 4, "1").await;

    for (policy, conflicts) in [("Adopt", 3), ("Overwrite", 2)] {
        declare(&fleet, &ns, selected(json!({"onConflict": policy}))).await;
        status_of(&fleet, &ns, "p", |status| {
            status["copyCounts"]["conflicts"] == conflicts
                && status["copyCounts"]["synced"] == 12 - conflicts
        })
        .await;
    }
    for (name, uid) in ["c0", "c1"].into_iter().zip(uids) {
        let copy = member.get("ConfigMap", &ns, name).await;
        assert_eq!((&copy["metadata"]["uid"], &copy["data"]), (&uid, &v(1)));
        assert_eq!(
            copy["metadata"]["labels"],
            json!({"send": "yes", "local": "x", "confed.dev/federation": fleet.federation})
        );
    }
    let status = wait_count(&fleet, &ns, "conflicts", 2).await;
    assert_says(&status["problems"][0], "controlled by Pod boss");
    assert_says(&status["problems"][1], "federation other");
}

#[tokio::test]
async fn overwrite_leaves_a_helm_release_record() {
    let (fleet, ns) = shared("record").await;
    let name = "sh.helm.release.v1.app.v1";
    fleet.members[0].ensure_namespace(&ns).await;
    fleet.members[0].create(labelled(config_map(&ns, name, v(1)), json!({"owner": "helm"}))).await;
    fleet.host.apply(config_map(&ns, name, v(2))).await;
    declare(&fleet, &ns, named(name, json!({"onConflict": "Overwrite"}))).await;
    assert_says(&wait_problem(&fleet, &ns, "Conflict").await, "Helm release record");
    assert_eq!(fleet.members[0].get("ConfigMap", &ns, name).await["data"], v(1));
}

#[tokio::test]
async fn of_two_that_want_one_target_one_wins_for_good_unless_they_agree() {
    let (fleet, ns) = shared("rivals").await;
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    fleet.propagate(&ns, "z-first", named("app", json!({}))).await;
    let mark = fleet.members[0].mark();
    fleet.propagate(&ns, "p", named("app", json!({}))).await;
    declare(
        &fleet,
        &ns,
        named("app", json!({"overrides": [{"data": v(2)}], "onConflict": "Overwrite"})),
    )
    .await;
    assert_says(&wait_problem(&fleet, &ns, "Conflict").await, &format!("Propagation {ns}/z-first"));
    sleep(QUIET).await;
    fleet.members[0].writes_since(mark).await.in_namespace(&ns).assert_none();

    let sources = json!([{"kind": "ConfigMap", "namespace": ns, "name": "app"}]);
    fleet.propagate("", &ns, spec(sources, json!({"overrides": [{"data": v(3)}]}))).await;
    assert_eq!(owner(&fleet.members[0].wait_data(&ns, "app", v(3)).await), ns);
    fleet.host.wait_reason("Propagation", &ns, "z-first", "Conflict").await;
    assert_eq!(
        fleet.members[0].writes_since(mark).await.in_namespace(&ns).summary(),
        ["update configmaps app"]
    );
}

#[tokio::test]
async fn a_renamed_propagations_copies_keep_their_uids() {
    let (fleet, ns) = shared("rename").await;
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.propagate(&ns, "old", selected(pruning())).await;
    let member = &fleet.members[0];
    let before = uid(member, &ns, "c0").await;
    let passes_to = |name: &str| {
        let expected = format!("{ns}/{name}");
        member.wait_for("ConfigMap", &ns, "c0", move |copy| owner(copy) == expected)
    };

    fleet.host.delete("Propagation", &ns, "old").await;
    fleet.propagate(&ns, "new", selected(pruning())).await;
    passes_to("new").await;
    // Here the owner lives on, would prune at once, and lets go while another wants the copy.
    fleet.propagate(&ns, "newer", selected(json!({}))).await;
    fleet.host.apply(propagation(&ns, "new", spec(json!([]), pruning()))).await;
    assert_eq!(passes_to("newer").await["metadata"]["uid"], before);
}

#[tokio::test]
async fn a_clone_of_a_copy_is_not_confeds() {
    let (fleet, ns) = shared("clone").await;
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.propagate(&ns, "p", selected(pruning())).await;
    let member = &fleet.members[0];
    let mut clone = member.get("ConfigMap", &ns, "c0").await;
    clone["metadata"] = json!({"name": "backup", "namespace": ns, "labels": clone["metadata"]["labels"], "annotations": clone["metadata"]["annotations"]});
    member.create(clone).await;
    fleet.host.delete("ConfigMap", &ns, "c0").await;
    member.wait_gone("ConfigMap", &ns, "c0").await;
    sleep(QUIET).await;
    assert!(member.exists("ConfigMap", &ns, "backup").await);
}

#[tokio::test]
async fn a_host_that_is_its_own_member_never_has_a_source_written_to() {
    let (fleet, ns) = in_namespace(options().members(0).private().await, "own-member").await;
    fleet.host.register_member("host", &fleet.host.kubeconfig(), &json!({})).await;
    let sources = [
        fleet.host.apply(config_map(&ns, "a", v(1))).await,
        fleet.host.apply(config_map(&ns, "b", v(2))).await,
    ];
    let rules = json!([{"kind": "ConfigMap", "selector": {}}, {"kind": "ConfigMap", "name": "a", "as": "c"}]);
    fleet
        .propagate(
            &ns,
            "all",
            spec(rules, json!({"onConflict": "Overwrite", "overrides": [{"data": v(3)}]})),
        )
        .await;
    fleet.host.wait_data(&ns, "c", v(3)).await;
    let onto_b = json!([{"kind": "ConfigMap", "namespace": ns, "name": "a", "as": "b"}]);
    fleet.host.apply(propagation("", &ns, spec(onto_b, json!({"onConflict": "Overwrite"})))).await;
    let status = status_of(&fleet, "", &ns, |status| status["copyCounts"]["conflicts"] == 1).await;
    assert_says(&status["problems"][0], "sources are never written to");
    assert_eq!(fleet.host.list("ConfigMap", &ns).await[..2], sources);
}
