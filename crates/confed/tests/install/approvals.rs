//! The chart's option `tenancy.approvalVerb`.

use confed_testbed::{Api, ApiError, ApiServer, eventually, propagation};
use serde_json::{Value, json};

use crate::install::{helm::HELM_4, tenant_commands::person};

const NS: &str = "shop";
const PATH: &str = "/apis/confed.dev/v1alpha1/namespaces/shop/propagations";

fn gated() -> Value {
    let stages = json!([
        {"name": "canary", "placement": {"members": ["eu"]}, "soak": "5m", "maxConcurrent": 2},
        {"name": "prod", "placement": {"selector": {}}, "approval": "Manual"},
    ]);
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    json!({"sources": sources, "placement": {"selector": {}}, "rollout": {"stages": stages}})
}

/// Tries a JSON patch of one operation, as a dry run. A null `value` removes the field.
async fn try_change(user: &Api, path: &str, value: &Value) -> Result<(), ApiError> {
    let op = if value.is_null() { "remove" } else { "add" };
    let patch = json!([{"op": op, "path": path, "value": value}]);
    user.request("PATCH", &format!("{PATH}/app?dryRun=All"), &patch).await.map(drop)
}

#[track_caller]
fn needs_the_verb<T>(what: &str, result: Result<T, ApiError>, because: &str) {
    let Err(error) = result else { panic!("{what} was admitted") };
    let says = |words| error.message.contains(words);
    assert!(error.code == 403 && says(because) && says("the verb \"approve\""), "{what}: {error}");
}

#[tokio::test]
async fn an_author_may_tighten_a_rollout_and_only_an_approver_may_loosen_it() {
    let host = ApiServer::options().without_audit().start().await;
    HELM_4.deploy(&host, &json!({"tenancy": {"approvalVerb": true}})).await;
    host.ensure_namespace(NS).await;
    let verbs = ["get", "create", "update", "delete"];
    let author =
        person(&host, NS, "author", &["confed:tenant"], &["configmaps", "secrets"], &verbs).await;
    let lead =
        person(&host, NS, "lead", &["confed:approver"], &["configmaps", "secrets"], &verbs).await;
    let reviewer =
        person(&host, NS, "reviewer", &["confed:approver"], &["configmaps"], &["get"]).await;
    let object = propagation(NS, "app", gated());
    eventually("the CRD to be served", || author.request("POST", PATH, &object)).await;
    let annotation = |name: &str, value: &str| json!({format!("confed.dev/{name}"): value});
    let approval = annotation("approve", "r1:prod");
    eventually("the policies to be in force", || async {
        let approved = try_change(&author, "/metadata/annotations", &approval).await;
        let paused =
            try_change(&reviewer, "/metadata/annotations", &annotation("paused", "true")).await;
        approved.is_err() && paused.is_err()
    })
    .await;

    let stage = json!({"name": "more", "placement": {"selector": {}}});
    let looser = [
        ("/metadata/annotations", approval.clone(), "approving"),
        ("/metadata/annotations", annotation("skip", "r1:eu"), "skipping"),
        ("/metadata/annotations", annotation("allow-broken-files", "r1"), "broken files"),
        ("/spec/rollout/approvals", json!([{"stage": "prod", "revision": "r1"}]), "approving"),
        ("/spec/rollout", Value::Null, "removing a rollout"),
        ("/spec/rollout/allowNoConsumers", json!(true), "rollout.allowNoConsumers"),
        ("/spec/rollout/allowBrokenFiles", json!(true), "rollout.allowBrokenFiles"),
        ("/spec/rollout/onFailure", json!("Pause"), "rollout.onFailure"),
        ("/spec/rollout/progressDeadline", json!("1s"), "rollout.progressDeadline"),
        ("/spec/rollout/stages", Value::Null, "stage canary"),
        ("/spec/rollout/stages/0", stage.clone(), "stage canary"),
        ("/spec/rollout/stages/1", Value::Null, "stage prod"),
        ("/spec/rollout/stages/0/soak", json!("299s"), "stage canary"),
        ("/spec/rollout/stages/0/maxConcurrent", Value::Null, "stage canary"),
        ("/spec/rollout/stages/0/placement", json!({"selector": {}}), "stage canary"),
        ("/spec/rollout/stages/1/approval", json!("Automatic"), "stage prod"),
        ("/spec/sources/0/rollout", json!("Immediate"), "not Staged"),
        ("/spec/sources/-", json!({"kind": "Secret", "name": "db"}), "not Staged"),
        ("/spec/placement", json!({"members": ["eu"]}), "placement"),
        ("/spec/mode", json!("Observe"), "mode"),
        ("/spec/health", json!([{"kind": "Job", "ignore": true}]), "health"),
    ];
    for (path, value, because) in looser {
        needs_the_verb(path, try_change(&author, path, &value).await, because);
        try_change(&lead, path, &value).await.unwrap_or_else(|error| panic!("{path}: {error}"));
    }
    let tighter = [
        ("/metadata/annotations", annotation("paused", "true")),
        ("/metadata/annotations", annotation("order", "undo r2 r1")),
        ("/spec/rollout/historyLimit", json!(3)),
        ("/spec/rollout/stages/-", stage),
        ("/spec/rollout/stages/0/soak", json!("1h")),
        ("/spec/rollout/stages/0/maxConcurrent", json!(1)),
        ("/spec/rollout/stages/0/approval", json!("Manual")),
        ("/spec/sources/-", json!({"kind": "ConfigMap", "name": "more"})),
        ("/spec/overrides", json!([{"data": {"a": "b"}}])),
    ];
    for (path, value) in tighter {
        try_change(&author, path, &value).await.unwrap_or_else(|error| panic!("{path}: {error}"));
    }

    // Approving takes no right to write the sources, and an undo may withdraw it.
    reviewer.patch("Propagation", NS, "app", json!({"metadata": {"annotations": approval}})).await;
    try_change(&author, "/metadata/annotations", &Value::Null).await.unwrap();
    let mut approved = propagation(NS, "other", gated());
    approved["metadata"]["annotations"] = approval;
    needs_the_verb("a create", author.request("POST", PATH, &approved).await, "approving");
    let delete = async || author.request("DELETE", &format!("{PATH}/app"), &json!({})).await;
    needs_the_verb("a delete", delete().await, "removing a rollout");

    // The most stages that a rollout can have stay within the server's cost limits.
    let stages = |soak: &str| -> Value {
        (0..32)
            .map(|n| json!({"name": format!("s{n}"), "placement": {"selector": {}}, "soak": soak}))
            .collect()
    };
    let patch = json!({"spec": {"rollout": {"stages": stages("1m")}}});
    lead.patch("Propagation", NS, "app", patch).await;
    try_change(&author, "/spec/rollout/stages", &stages("2m")).await.unwrap();

    let mut cluster_wide = gated();
    cluster_wide["sources"][0]["namespace"] = NS.into();
    host.apply(propagation("", "app", cluster_wide)).await;
    host.delete("ClusterPropagation", "", "app").await;
    host.delete("Namespace", "", NS).await;
    eventually("a delete in a namespace that is being deleted", delete).await;
}
