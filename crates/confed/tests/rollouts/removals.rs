//! Objects that a change adds or removes.

use confed_testbed::{config_map, labelled, propagation, secret, unique};
use serde_json::{Value, json};

use crate::rollouts::{
    shop::*,
    workloads::{text, workload},
};

fn shared(object: Value) -> Value {
    labelled(object, json!({"shared": "true"}))
}

/// The sources `app`, and whatever is [`shared`].
fn sources() -> Value {
    let selector = json!({"matchLabels": {"shared": "true"}});
    let selected = ["ConfigMap", "Secret"].map(|kind| json!({"kind": kind, "selector": selector}));
    json!([{"kind": "ConfigMap", "name": "app"}, selected[0], selected[1]])
}

/// The Deployment `web`, with a variable that comes `from` there.
fn reading(namespace: &str, from: &Value) -> Value {
    let mut web = workload("Deployment", namespace, "web");
    web["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "V", "valueFrom": from}]);
    web
}

/// A shop in which `web` also reads `from`, and whose Propagation has `spec`.
async fn shop_reading(from: Value, objects: impl Fn(&str) -> Vec<Value>, mut spec: Value) -> Shop {
    let shop = Shop::new().await;
    for object in objects(&shop.namespace) {
        shop.fleet.host.apply(shared(object)).await;
    }
    (spec["sources"], spec["placement"]) = (sources(), json!({"selector": {}}));
    spec["rollout"] = json!({});
    shop.fleet.propagate(&shop.namespace, "shop", spec).await;
    let web = reading(&shop.namespace, &from);
    for workloads in &shop.workloads {
        workloads.add(web.clone()).await;
    }
    shop.patch(json!({"rollout": judged()})).await;
    shop.ready().await;
    shop
}

#[tokio::test]
async fn a_rollback_deletes_what_the_revision_created_and_nothing_that_it_adopted() {
    let optional = json!({"configMapKeyRef": {"name": "added", "key": "v", "optional": true}});
    let shop = shop_reading(optional, |_| Vec::new(), json!({"onConflict": "Adopt"})).await;
    let (host, canary, namespace) = (&shop.fleet.host, &shop.fleet.members[0], &shop.namespace);
    let theirs = canary.create(config_map(namespace, "adopted", json!({"v": "theirs"}))).await;
    let marks = shop.marks();
    host.apply(shared(config_map(namespace, "adopted", json!({"v": "theirs"})))).await;
    host.apply(shared(config_map(namespace, "added", json!({"v": "crash"})))).await;
    shop.phase("RolledBack", "canary").await;
    assert!(!canary.exists("ConfigMap", namespace, "added").await);
    assert_eq!(shop.workloads[0].restarts("web"), ["v1+crash", "v1"]);
    let adopted = canary.get("ConfigMap", namespace, "adopted").await;
    assert_eq!(adopted["metadata"]["uid"], theirs["metadata"]["uid"]);
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);

    // An undo also takes back what a revision that passed has created.
    host.apply(shared(config_map(namespace, "added", json!({"v": "good"})))).await;
    shop.fleet.members[2].wait_exists("ConfigMap", namespace, "added").await;
    shop.ready().await;
    shop.command("undo --watch").await.success();
    for member in &shop.fleet.members {
        assert!(!member.exists("ConfigMap", namespace, "added").await);
    }
    assert!(canary.exists("ConfigMap", namespace, "adopted").await);
}

#[tokio::test]
async fn a_rollback_reports_the_object_that_the_revision_wrote_over() {
    let optional = json!({"configMapKeyRef": {"name": "own", "key": "v", "optional": true}});
    let shop = shop_reading(optional, |_| Vec::new(), json!({"onConflict": "Overwrite"})).await;
    let namespace = &shop.namespace;
    shop.fleet.members[0].create(config_map(namespace, "own", json!({"v": "mine"}))).await;
    shop.fleet.host.apply(shared(config_map(namespace, "own", json!({"v": "new"})))).await;
    shop.edit("crash").await;
    let object = format!("ConfigMap {namespace}/own");
    assert!(text(&shop.phase("RolledBack", "canary").await["message"]).contains(&object));
    let problem = shop.problem("NotRestored").await;
    assert_eq!([&problem["member"], &problem["object"]], ["eu-1", &object]);
}

#[tokio::test]
async fn a_new_secret_that_fails_is_deleted_again() {
    let optional = json!({"secretKeyRef": {"name": "added", "key": "v", "optional": true}});
    let shop = shop_reading(optional, |_| Vec::new(), json!({})).await;
    shop.fleet.host.apply(shared(secret(&shop.namespace, "added", json!({"v": "crash"})))).await;
    shop.phase("RolledBack", "canary").await;
    assert_eq!(shop.workloads[0].restarts("web"), ["v1+crash", "v1"]);
    for member in &shop.fleet.members {
        assert!(!member.exists("Secret", &shop.namespace, "added").await);
    }
}

#[tokio::test]
async fn a_source_that_workloads_need_is_removed_from_the_canary_alone_and_put_back() {
    let case = async |kind: &str, field: &str, object: fn(&str, &str, Value) -> Value| {
        let needed = json!({field: {"name": "needed", "key": "v"}});
        let objects = |namespace: &str| {
            ["needed", "spare"].map(|name| object(namespace, name, json!({"v": "here"}))).to_vec()
        };
        let shop = shop_reading(needed, objects, json!({"prune": true, "pruneAfter": "0s"})).await;
        let marks = shop.marks();
        shop.fleet.host.delete(kind, &shop.namespace, "needed").await;
        shop.phase("RolledBack", "canary").await;
        assert!(text(&shop.problem("CrashLoop").await["message"]).contains("ContainerConfigError"));
        assert_eq!(shop.workloads[0].restarts("web"), ["v1+missing", "v1+here"]);
        assert_eq!(shop.writes(2, &marks).await, [""; 0]);
    };
    tokio::join!(
        case("ConfigMap", "configMapKeyRef", config_map),
        case("Secret", "secretKeyRef", secret)
    );
}

#[tokio::test]
async fn only_a_key_that_a_workload_reads_restarts_it_and_its_removal_fails_at_once() {
    let mine = json!({"configMapKeyRef": {"name": "keys", "key": "mine"}});
    let keys =
        |namespace: &str| vec![config_map(namespace, "keys", json!({"mine": "1", "theirs": "1"}))];
    let shop = shop_reading(mine, keys, json!({})).await;
    let edit =
        |data| shop.fleet.host.patch("ConfigMap", &shop.namespace, "keys", json!({"data": data}));
    edit(json!({"theirs": "2"})).await;
    shop.says("no consumer in stage canary proves").await;
    assert_eq!(shop.workloads[0].restarts("web"), [""; 0]);

    edit(json!({"mine": null})).await;
    shop.phase("RolledBack", "canary").await;
    assert_eq!(shop.workloads[0].restarts("web"), ["v1+missing", "v1+1"]);
}

#[tokio::test]
async fn an_undo_deletes_no_kind_that_holds_data() {
    let fleet = options().allow_kind("StatefulSet.apps").members(1).private().await;
    let shop = Shop::within(fleet).await;
    let (member, namespace) = (&shop.fleet.members[0], &shop.namespace);
    shop.start(json!({})).await;
    let mut sources = vec![json!({"kind": "ConfigMap", "name": "app"})];
    for kind in ["Deployment", "StatefulSet"] {
        shop.fleet.host.apply(workload(kind, namespace, "new")).await;
        sources.push(json!({"apiVersion": "apps/v1", "kind": kind, "name": "new"}));
    }
    shop.patch(json!({"sources": sources})).await;
    shop.says("to be healthy").await;
    shop.workloads[0].control("StatefulSet");
    shop.command("undo --watch").await.success();
    assert!(!member.exists("Deployment", namespace, "new").await);
    assert!(member.exists("StatefulSet", namespace, "new").await);
}

#[tokio::test]
async fn a_target_that_leaves_out_a_namespace_takes_its_secret_from_the_canary_alone() {
    let shop = Shop::new().await;
    let (host, namespace, name) = (&shop.fleet.host, &shop.namespace, unique("fleet-wide"));
    let home = shop.fleet.namespace("platform").await;
    host.apply(secret(&home, "needed", json!({"v": "here"}))).await;
    let mut spec = json!({
        "sources": [{"kind": "Secret", "namespace": home, "name": "needed"}],
        "placement": {"selector": {}},
        "target": {"namespaces": [home, namespace]},
        "prune": true,
        "pruneAfter": "0s",
        "rollout": with_canary(json!({"restartWorkloads": true, "allowNoConsumers": true})),
    });
    shop.fleet.propagate("", &name, spec.clone()).await;
    shop.workloads[0]
        .add(reading(namespace, &json!({"secretKeyRef": {"name": "needed", "key": "v"}})))
        .await;
    let marks = shop.marks();
    spec["target"]["namespaces"] = json!([home]);
    host.apply(propagation("", &name, spec)).await;
    host.wait_reason("ClusterPropagation", "", &name, "RolledBack").await;
    shop.restarted_with(0, &["missing", "here"]).await;
    assert_eq!(shop.writes(2, &marks).await, [""; 0]);
    host.delete("ClusterPropagation", "", &name).await;
}

#[tokio::test]
async fn without_restarts_the_removal_of_a_required_key_fails_although_the_pods_still_run() {
    let mine = json!({"configMapKeyRef": {"name": "keys", "key": "mine"}});
    let keys = |namespace: &str| vec![config_map(namespace, "keys", json!({"mine": "1"}))];
    let shop = shop_reading(mine, keys, json!({})).await;
    shop.patch(json!({"rollout": {"restartWorkloads": false, "progressDeadline": "10s"}})).await;
    let marks = shop.marks();
    shop.fleet.host.patch("ConfigMap", &shop.namespace, "keys", json!({"data": null})).await;
    assert!(text(&shop.problem("MissingConfiguration").await["message"]).contains("key mine"));
    shop.phase("RolledBack", "canary").await;
    assert_eq!(shop.writes(0, &marks).await, ["update configmaps keys"; 2]);
    assert_eq!(shop.writes(1, &marks).await, [""; 0]);
}
