//! `confed diff` against what is applied.

use confed_testbed::{Admission, Webhook, config_map, propagation, secret};
use serde_json::json;

use super::{amend, assert_output, deployment, edit, everywhere, run, shared};

#[tokio::test]
async fn what_a_suspension_holds_back_is_shown_and_nothing_is_written() {
    let (ns, fleet) = ("diff-held", shared("diff-held").await);
    let data = json!({"colour": "red", "app.conf": "a\nb\nc\nd\ne\nf\ng\nh\n"});
    fleet.host.apply(config_map(ns, "app", data)).await;
    fleet.propagate(ns, "web", everywhere("app")).await;
    let same = run(&fleet, "diff -n diff-held").await;
    assert_eq!((same.code, same.stdout.as_str(), same.stderr.as_str()), (0, "", ""));

    amend(&fleet, ns, "web", json!({"suspend": true})).await;
    edit(&fleet.members[0], ns, "app", json!({"colour": "\u{1b}[2Jgreen", "extra": "x"})).await;
    edit(&fleet.members[1], ns, "app", json!({"app.conf": "a\nB\nc\nd\ne\nf\ng\nh\n"})).await;
    fleet.members[2].delete("ConfigMap", ns, "app").await;
    let mark = fleet.members[0].mark();
    let before = fleet.members[0].get("ConfigMap", ns, "app").await;
    assert_output!("diff_held", run(&fleet, "diff web -n diff-held").await);
    assert_eq!(fleet.members[0].get("ConfigMap", ns, "app").await, before);
    fleet.members[0].writes_since(mark).await.in_namespace(ns).assert_none();

    let one = run(&fleet, "diff web -n diff-held --member us-1").await;
    assert!(one.stdout.contains("us-1") && !one.stdout.contains("eu-"), "{one:?}");
}

#[tokio::test]
async fn secret_values_are_masked_unless_asked_for() {
    let (ns, fleet) = ("diff-secret", shared("diff-secret").await);
    let mut theirs = secret(ns, "key", json!({"token": "theirs-1"}));
    theirs["metadata"]["annotations"] = json!({"last-applied": "theirs-1"});
    fleet.members[2].ensure_namespace(ns).await;
    fleet.members[2].apply(theirs).await;
    fleet.host.apply(secret(ns, "key", json!({"token": "hunter2", "user": "root"}))).await;
    let spec =
        json!({"sources": [{"kind": "Secret", "name": "key"}], "placement": {"selector": {}}});
    fleet.host.apply(propagation(ns, "web", spec)).await;
    for member in &fleet.members[..2] {
        member.wait_exists("Secret", ns, "key").await;
    }
    amend(&fleet, ns, "web", json!({"suspend": true})).await;
    fleet.host.apply(secret(ns, "key", json!({"token": "hunter3", "user": "root"}))).await;

    assert_output!("diff_secret_masked", run(&fleet, "diff -n diff-secret").await);
    assert_output!(
        "diff_secret_shown",
        run(&fleet, "diff -n diff-secret --show-secrets -m eu-1").await
    );
}

#[tokio::test]
async fn a_members_defaults_are_no_difference_but_its_admission_is() {
    let (ns, fleet) = ("diff-admission", shared("diff-admission").await);
    let mut web = deployment(ns, "web");
    web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "A", "value": "1"}]);
    fleet.host.apply(web).await;
    // The variable comes without its defaults, so the member's copy is not what confed sent.
    let variable = json!({"op": "add", "path": "/spec/template/spec/containers/0/env/-",
        "value": {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}});
    let sources = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}]);
    let spec = json!({"sources": sources, "placement": {"members": ["eu-1"]}, "overrides": [{"patch": [variable]}]});
    fleet.propagate(ns, "web", spec).await;
    let same = run(&fleet, "diff web -n diff-admission").await;
    assert_eq!((same.code, same.stdout.as_str()), (0, ""), "{same:?}");
    amend(&fleet, ns, "web", json!({"suspend": true})).await;
    fleet.members[0].patch("Deployment", ns, "web", json!({"spec": {"replicas": 5}})).await;

    let rewrite = json!([{"op": "replace", "path": "/data/image", "value": "mirror/web"}]);
    let _webhook = Webhook::install(&fleet.members[1], ns, "configmaps", move |_| {
        Admission::Patch(rewrite.clone())
    })
    .await;
    fleet.host.apply(config_map(ns, "app", json!({"image": "hub/web"}))).await;
    fleet.propagate(ns, "app", everywhere("app")).await;
    assert_output!("diff_admission", run(&fleet, "diff -n diff-admission").await);
}

#[tokio::test]
async fn under_a_rollout_members_are_compared_with_what_they_are_due() {
    let (ns, fleet) = ("diff-rollout", shared("diff-rollout").await);
    fleet.host.apply(config_map(ns, "app", json!({"colour": "red"}))).await;
    let mut spec = everywhere("app");
    spec["rollout"] = json!({"allowNoConsumers": true});
    fleet.propagate(ns, "web", spec).await;
    let stages = json!([
        {"name": "canary", "placement": {"members": ["eu-1"]}},
        {"name": "prod", "placement": {"selector": {}}, "approval": "Manual"},
    ]);
    amend(&fleet, ns, "web", json!({"rollout": {"stages": stages}})).await;
    fleet.host.apply(config_map(ns, "app", json!({"colour": "blue"}))).await;
    fleet.members[0].wait_data(ns, "app", json!({"colour": "blue"})).await;
    let waits = |it: &serde_json::Value| it["status"]["rollout"]["phase"] == "AwaitingApproval";
    fleet.host.wait_for("Propagation", ns, "web", waits).await;

    assert_output!("diff_rollout", run(&fleet, "diff -n diff-rollout").await);
    let explained = run(&fleet, "explain cm/app -n diff-rollout").await.success();
    assert!(explained.contains("is AwaitingApproval"), "{explained}");
    assert_eq!(
        explained.matches("the rollout has not released to this member").count(),
        2,
        "{explained}"
    );
    let status = run(&fleet, "status web -n diff-rollout --check").await;
    assert!(status.code == 1 && status.stdout.contains("canary"), "{status:?}");

    let file = config_map(ns, "app", json!({"colour": "green"})).to_string();
    assert_output!(
        "diff_rollout_file",
        fleet.cli.run_with_input(&["diff", "-f", "-"], &file).await
    );
}
