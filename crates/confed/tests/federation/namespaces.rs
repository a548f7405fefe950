//! Many namespaces, and the fences between them.

use confed_testbed::{config_map, propagation};
use serde_json::{Value, json};

use crate::federation::setup::*;

fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

#[tokio::test]
async fn a_target_selector_follows_the_namespaces_of_each_member() {
    let (fleet, ns) = shared("fan-out").await;
    let [early, late, fixed] = ["early", "late", "fixed"].map(|suffix| format!("{ns}-{suffix}"));
    let member = &fleet.members[0];
    member.apply(namespace(&early, json!({"wants": ns}))).await;
    fleet.host.apply(config_map(&ns, "ca", v("${target.namespace}"))).await;
    let mut more = pruning();
    more["target"] =
        json!({"namespaces": [fixed], "namespaceSelector": {"matchLabels": {"wants": ns}}});
    let sources = json!([{"kind": "ConfigMap", "namespace": ns, "name": "ca", "substitute": true}]);
    assert_eq!(
        fleet.propagate("", &ns, spec(sources, more)).await["status"]["copyCounts"]["synced"],
        4
    );
    fleet.wait_data(&fixed, "ca", v(&fixed)).await;
    member.wait_data(&early, "ca", v(&early)).await;

    member.apply(namespace(&late, json!({"wants": ns}))).await;
    member.wait_data(&late, "ca", v(&late)).await;
    fleet.host.apply(config_map(&ns, "ca", v(2))).await;
    member.wait_data(&late, "ca", v(2)).await;
    member.apply(namespace(&early, json!({}))).await;
    member.wait_gone("ConfigMap", &early, "ca").await;
    assert!(
        !fleet.members[1].exists("Namespace", "", &late).await
            && !member.exists("Namespace", "", &ns).await
    );
}

#[tokio::test]
async fn a_source_selector_follows_the_namespaces_of_the_host() {
    let (fleet, ns) = shared("fan-in").await;
    let sources = json!([{"kind": "ConfigMap", "namespaceSelector": {"matchLabels": {"sends": ns}}, "name": "app"}]);
    fleet.propagate("", &ns, spec(sources, json!({}))).await;
    let names = ["a", "b", "empty"].map(|suffix| format!("{ns}-{suffix}"));
    for name in &names {
        fleet.host.apply(namespace(name, json!({"sends": ns}))).await;
    }
    for name in &names[..2] {
        fleet.host.apply(config_map(name, "app", v(name))).await;
        fleet.wait_data(name, "app", v(name)).await;
    }
    fleet
        .host
        .patch("ClusterPropagation", "", &ns, json!({"spec": {"target": {"namespaces": [ns]}}}))
        .await;
    fleet.host.wait_reason("ClusterPropagation", "", &ns, "DuplicateTarget").await;
    assert!(!fleet.members[0].exists("ConfigMap", &ns, "app").await);
}

#[tokio::test]
async fn allowed_namespaces_fence_a_member_and_system_namespaces_are_shut_out_by_default() {
    let (fleet, ns) = private("fence").await;
    let fence =
        json!({"spec": {"allowedNamespaces": {"selector": {"matchLabels": {"tier": "prod"}}}}});
    fleet.host.patch("MemberCluster", "", "eu-1", fence).await;
    fleet.host.wait_ready("MemberCluster", "", "eu-1").await;
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    let status = &fleet
        .propagate(&ns, "p", named("app", json!({"placement": {"members": ["eu-1", "eu-2"]}})))
        .await["status"];
    assert_eq!(
        (
            &status["memberCounts"]["placed"],
            &problem(status, "NamespaceNotAllowed").unwrap()["member"]
        ),
        (&json!(1), &json!("eu-1"))
    );
    assert!(!fleet.members[0].exists("ConfigMap", &ns, "app").await);
    fleet.host.patch("Namespace", "", &ns, json!({"metadata": {"labels": {"tier": "prod"}}})).await;
    fleet.members[0].wait_data(&ns, "app", v(1)).await;

    for system in ["kube-public", "confed-system"] {
        fleet
            .host
            .apply(vec![
                config_map(system, &ns, v(1)),
                propagation(system, "p", named(&ns, json!({}))),
            ])
            .await;
        fleet.host.wait_reason("Propagation", system, "p", "NamespaceNotAllowed").await;
        assert!(!fleet.members[1].exists("ConfigMap", system, &ns).await);
    }
}

#[tokio::test]
async fn a_propagation_cannot_reach_a_cluster_scoped_or_unlisted_kind() {
    let (fleet, ns) = shared("scope").await;
    for (source, reason) in [
        (json!({"kind": "Namespace", "name": "kube-system"}), "SourceUnreadable"),
        (json!({"kind": "Namespace", "selector": {}}), "SourceUnreadable"),
        (json!({"kind": "Pod", "selector": {}}), "KindNotAllowed"),
    ] {
        declare(&fleet, &ns, spec(json!([source]), json!({"onConflict": "Overwrite"}))).await;
        let object = fleet.host.wait_reason("Propagation", &ns, "p", reason).await;
        assert_eq!(object["status"]["copyCounts"]["desired"], 0);
    }
}
