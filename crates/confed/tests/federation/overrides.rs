//! Per-member content.

use confed_testbed::{config_map, eventually, secret, secret_value};
use serde_json::json;
use tokio::time::sleep;

use crate::federation::setup::*;

#[tokio::test]
async fn overrides_apply_in_order_to_the_members_and_sources_that_they_match() {
    let (fleet, ns) = shared("overrides").await;
    fleet.host.apply(config_map(&ns, "app", json!({"debug": "on", "raw": "${member.name}"}))).await;
    fleet
        .host
        .apply(secret(
            &ns,
            "app",
            json!({"user": "${member.name}@${target.namespace}", "ca.crt": "ca", "key": "k"}),
        ))
        .await;
    let sources = json!([
        {"kind": "ConfigMap", "name": "app", "as": "renamed"},
        {"kind": "Secret", "name": "app", "substitute": true, "keys": [{"key": "user"}, {"key": "ca.crt", "as": "ca.pem"}, {"key": "x", "optional": true}]},
    ]);
    let overrides = json!([
        {"data": {"url": "https://${member.labels.region}.example.com", "shell": "${HOME} $${member.name}"}},
        {"placement": {"members": ["us-1"]}, "source": {"kind": "ConfigMap", "name": "app"}, "data": {"url": "last"}, "patch": [{"op": "remove", "path": "/data/debug"}]},
        {"source": {"kind": "Secret"}, "patch": [{"op": "add", "path": "/stringData/stage", "value": "${member.labels.stage}"}]},
    ]);
    fleet.propagate(&ns, "p", spec(sources, json!({"overrides": overrides}))).await;

    let (raw, shell) = ("${member.name}", "${HOME} ${member.name}");
    let data =
        async |member| fleet.member(member).get("ConfigMap", &ns, "renamed").await["data"].take();
    assert_eq!(
        data("eu-1").await,
        json!({"debug": "on", "raw": raw, "shell": shell, "url": "https://eu.example.com"})
    );
    assert_eq!(data("us-1").await, json!({"raw": raw, "shell": shell, "url": "last"}));
    let expected = secret(
        &ns,
        "app",
        json!({"user": format!("eu-1@{ns}"), "ca.pem": "ca", "stage": "canary"}),
    );
    assert_eq!(fleet.member("eu-1").get("Secret", &ns, "app").await["data"], expected["data"]);
}

#[tokio::test]
async fn an_override_that_can_never_apply_is_pointed_out_and_holds_nothing_up() {
    let (fleet, ns) = shared("idle-override").await;
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    let overrides = json!([
        {"source": {"name": "ap"}, "data": v(2)},
        {"source": {"name": "app"}, "data": v(3)},
        {"placement": {"members": ["eu1"]}, "data": v(4)},
    ]);
    let ready = fleet.propagate(&ns, "p", named("app", json!({"overrides": overrides}))).await;
    let problems = ready["status"]["problems"].as_array().unwrap();
    let told: Vec<_> =
        problems.iter().map(|problem| [&problem["reason"], &problem["object"]]).collect();
    assert_eq!(told, [["OverrideUnused", "overrides[0]"], ["OverrideUnused", "overrides[2]"]]);
}

#[tokio::test]
async fn a_change_to_a_members_labels_rewrites_just_what_depends_on_it() {
    let (fleet, ns) = private("relabel").await;
    fill(&fleet.host, &ns, 3, "1").await;
    let overrides =
        json!([{"source": {"name": "c1"}, "data": {"v": "${member.annotations.note}"}}]);
    let text = "\", \"injected\": \"${member.name}\n- x: y";
    fleet
        .host
        .patch("MemberCluster", "", "eu-1", json!({"metadata": {"annotations": {"note": text}}}))
        .await;
    declare(&fleet, &ns, selected(json!({"overrides": overrides}))).await;
    let status = status_of(&fleet, &ns, "p", |status| {
        status["copyCounts"]["synced"] == 5 && status["copyCounts"]["failed"] == 1
    })
    .await;
    assert_eq!(status["problems"][0]["member"], "eu-2");
    assert_says(&status["problems"][0], "no annotation note");
    fleet.members[0].wait_data(&ns, "c1", v(text)).await;

    let marks = [fleet.members[0].mark(), fleet.members[1].mark()];
    fleet
        .host
        .patch(
            "MemberCluster",
            "",
            "eu-2",
            json!({"metadata": {"labels": {"new": "x"}, "annotations": {"note": "2"}}}),
        )
        .await;
    fleet.host.wait_ready("Propagation", &ns, "p").await;
    fleet.members[0].writes_since(marks[0]).await.in_namespace(&ns).assert_none();
    assert_eq!(
        fleet.members[1].writes_since(marks[1]).await.in_namespace(&ns).summary(),
        ["create configmaps c1"]
    );
}

#[tokio::test]
async fn an_override_cannot_change_what_a_copy_is_or_whose() {
    let (fleet, ns) = shared("refused").await;
    fleet.host.apply(secret(&ns, "app", v(1))).await;
    let sources = json!([{"kind": "Secret", "name": "app"}]);
    fleet.propagate(&ns, "p", spec(sources.clone(), json!({}))).await;
    let mark = fleet.members[0].mark();
    for (operation, complaint) in [
        (
            json!({"op": "replace", "path": "/metadata", "value": {"name": "app", "namespace": "kube-system"}}),
            "kind, name or namespace",
        ),
        (
            json!({"op": "move", "from": "/kind", "path": "/stringData/x"}),
            "kind, name or namespace",
        ),
        (
            json!({"op": "add", "path": "/metadata/annotations/confed.dev~1owner", "value": "x"}),
            "confed's mark",
        ),
        (
            json!({"op": "add", "path": "/metadata/finalizers", "value": ["a/b"]}),
            "metadata.finalizers",
        ),
        (
            json!({"op": "replace", "path": "/type", "value": "kubernetes.io/service-account-token"}),
            "service-account token",
        ),
        (json!({"op": "add", "path": "/data/x", "value": "not base64"}), "/stringData"),
        (json!({"op": "add", "path": "/stringData/x", "value": 5}), "in quotes"),
    ] {
        declare(&fleet, &ns, spec(sources.clone(), json!({"overrides": [{"patch": [operation]}]})))
            .await;
        assert_says(&wait_problem(&fleet, &ns, "OverrideRefused").await, complaint);
    }
    fleet.members[0].writes_since(mark).await.in_namespace(&ns).assert_none();
    assert_eq!(secret_value(&fleet.members[0].get("Secret", &ns, "app").await, "v").unwrap(), "1");
}

#[tokio::test]
async fn when_one_of_three_sources_fails_to_render_all_copies_survive_and_the_others_update() {
    let (fleet, ns) = shared("one-of-three").await;
    fill(&fleet.host, &ns, 4, "1").await;
    let mut more = pruning();
    more["overrides"] = json!([{"source": {"name": "c0"}, "patch": [{"op": "test", "path": "/data/v", "value": "1"}]}]);
    fleet.propagate(&ns, "p", selected(more)).await;
    fill(&fleet.host, &ns, 3, "2").await;
    assert_says(&wait_problem(&fleet, &ns, "OverrideFailed").await, "overrides[0]: test /data/v");
    fleet.host.delete("ConfigMap", &ns, "c3").await;
    wait_problem(&fleet, &ns, "PruneHeld").await;
    sleep(QUIET).await;
    for (name, value) in [("c0", 1), ("c1", 2), ("c2", 2), ("c3", 1)] {
        fleet.wait_data(&ns, name, v(value)).await;
    }
    fill(&fleet.host, &ns, 1, "1").await;
    wait_held(&fleet.members[0], &ns, 3).await;
}

#[tokio::test]
async fn ten_thousand_failing_copies_leave_the_status_small_and_its_counts_right() {
    let (fleet, ns) = shared("many-failures").await;
    fill(&fleet.host, &ns, 34, "1").await;
    let sources = json!([{"kind": "ConfigMap", "namespace": ns, "selector": {}}]);
    let targets: Vec<_> = (0..100).map(|n| format!("{ns}-{n}")).collect();
    let more = json!({"target": {"namespaces": targets}, "overrides": [{"data": {"v": "${member.labels.absent}"}}]});
    fleet.host.apply(confed_testbed::propagation("", &ns, spec(sources, more))).await;
    let status =
        status_of(&fleet, "", &ns, |status| status["copyCounts"]["failed"] == 10_200).await;
    assert_eq!(
        (status["copyCounts"]["desired"].as_u64(), status["problems"].as_array().unwrap().len()),
        (Some(10_200), 20)
    );
    assert!(status.to_string().len() < 8192);
    fleet.host.delete("ClusterPropagation", "", &ns).await;
}

#[tokio::test]
async fn files_images_and_numbers_reach_the_members_and_explain_names_their_labels() {
    let (fleet, ns) = shared("real-values").await;
    fleet.host.apply(config_map(&ns, "app", json!({"app.yaml": "kind: a # ours\n"}))).await;
    fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}, {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}]);
    let replace = |path, value| json!([{"op": "replace", "path": path, "value": value}]);
    let overrides = json!([
        {"files": [{"key": "app.yaml", "patch": replace("/kind", "${member.labels.region}")}]},
        {"images": [{"to": "${member.labels.region}.example.com"}]},
        {"source": {"kind": "Deployment"}, "patch": replace("/spec/replicas", "${member.labels.size:-5|number}")},
    ]);
    fleet.propagate(&ns, "p", spec(sources, json!({"overrides": overrides}))).await;
    let member = fleet.member("us-1");
    assert_eq!(
        member.get("ConfigMap", &ns, "app").await["data"]["app.yaml"],
        "kind: \"us\" # ours\n"
    );
    let web = member.get("Deployment", &ns, "web").await["spec"].take();
    assert_eq!(web["replicas"], 5);
    assert_eq!(web["template"]["spec"]["containers"][0]["image"], "us.example.com/library/web:1");
    let said = fleet.confed(&["explain", "cm/app", "-n", &ns, "-m", "us-1"]).await.success();
    assert!(said.contains("app.yaml: /kind from the member's label region=us"), "{said}");
}

#[tokio::test]
async fn each_member_gets_its_own_secret_through_a_rollout_a_restart_and_a_new_label() {
    let (fleet, ns) = private("own-source").await;
    let own = |name: &str, value: &str| secret(&ns, &format!("db-{name}"), v(value));
    let holds = async |member: usize, value: &str| {
        let has = |copy: &serde_json::Value| secret_value(copy, "v").as_deref() == Some(value);
        fleet.members[member].wait_for("Secret", &ns, "db", has).await
    };
    let relabel = async |member: &str, site: &str| {
        let labels = json!({"metadata": {"labels": {"site": site}}});
        fleet.host.patch("MemberCluster", "", member, labels).await
    };
    fleet.host.apply(own("eu-1", "one")).await;
    let sources = |name: &str| json!([{"kind": "Secret", "name": name, "as": "db"}]);
    declare(&fleet, &ns, spec(sources("db-${member.name}"), json!({}))).await;
    let missing = wait_problem(&fleet, &ns, "SourceMissing").await;
    assert_eq!(missing["member"], "eu-2");
    let copy = holds(0, "one").await;
    assert_eq!(copy["metadata"]["annotations"]["confed.dev/source"], format!("{ns}/db-eu-1"));
    assert!(!fleet.members[1].exists("Secret", &ns, "db").await);

    fleet.host.apply(own("eu-2", "two")).await;
    holds(1, "two").await;
    let rollout =
        json!({"rollout": {"stages": [{"name": "first", "placement": {"members": ["eu-1"]}}]}});
    fleet.propagate(&ns, "p", spec(sources("db-${member.name}"), rollout.clone())).await;
    let mark = fleet.members[0].mark();
    fleet.operator.restart().await;
    fleet.host.apply(own("eu-2", "rotated")).await;
    holds(1, "rotated").await;
    fleet.host.wait_ready("Propagation", &ns, "p").await;
    eventually("the check to pass", || async {
        fleet.confed(&["status", "p", "-n", &ns, "--check"]).await.code == 0
    })
    .await;
    fleet.members[0].writes_since(mark).await.in_namespace(&ns).of("secrets").assert_none();
    let said = fleet.confed(&["explain", "secret/db-eu-2", "-n", &ns]).await.success();
    assert!(said.contains(&format!("its source in this member is Secret {ns}/db-eu-2")), "{said}");

    fleet.host.apply(vec![own("any", "any"), own("lab", "lab")]).await;
    declare(&fleet, &ns, spec(sources("db-${member.labels.site:-any}"), rollout)).await;
    holds(1, "any").await;
    relabel("eu-2", "lab").await;
    holds(1, "lab").await;
    holds(0, "any").await;
}
