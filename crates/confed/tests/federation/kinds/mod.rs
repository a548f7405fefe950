//! Kinds that the server defaults, or that other controllers share.

mod fields;
mod manifests;
mod readiness;

use confed_testbed::{Admission, Fault, Webhook, config_map, eventually, propagation};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::federation::{content::AWKWARD, setup::*};

fn web(more: Value) -> Value {
    spec(json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}]), more)
}

pub(crate) fn crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.example.com")}, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }})
}

pub(crate) fn custom(kind: &str, namespace: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "one", "namespace": namespace}, "spec": spec})
}

#[tokio::test]
async fn a_deployment_is_kept_right_while_restarts_and_what_others_add_are_left_alone() {
    let (fleet, ns) = shared("deployment").await;
    let member = &fleet.members[0];
    fleet
        .host
        .apply(deployment(
            &ns,
            json!({"env": [{"name": "A", "value": "1"}], "ports": [{"containerPort": 80}]}),
            json!({}),
        ))
        .await;
    fleet.host.kubectl(&["rollout", "restart", "-n", &ns, "deployment/web"]).await.success();
    fleet.propagate(&ns, "p", web(json!({}))).await;
    let mark = member.mark();
    member.kubectl(&["rollout", "restart", "-n", &ns, "deployment/web"]).await.success();
    member.patch("Deployment", &ns, "web/status", json!({"status": {"replicas": 2}})).await;
    sleep(QUIET).await;
    member.writes_since(mark).await.in_namespace(&ns).assert_none();

    let image = |copy: &Value| copy["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    member.kubectl(&["set", "image", "-n", &ns, "deployment/web", "web=drifted"]).await.success();
    member.wait_for("Deployment", &ns, "web", |copy| image(copy) == "web:1").await;
    member.kubectl(&["scale", "-n", &ns, "deployment/web", "--replicas=9"]).await.success();
    member.wait_for("Deployment", &ns, "web", |copy| copy["spec"]["replicas"] == 2).await;
    fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    let copy = member
        .wait_for("Deployment", &ns, "web", |copy| {
            copy["spec"]["template"]["spec"]["containers"][0]["env"].is_null()
        })
        .await;
    assert!(
        copy["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"]
            .is_string()
    );
}

#[tokio::test]
async fn replicas_under_an_autoscaler_are_the_members_own() {
    let (fleet, ns) = shared("autoscaled").await;
    let member = &fleet.members[0];
    fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    fleet.propagate(&ns, "p", web(json!({}))).await;
    member.kubectl(&["autoscale", "-n", &ns, "deployment/web", "--max=10"]).await.success();
    let replicas_after_edit = async |edit: &str| {
        fleet.host.apply(deployment(&ns, json!({"args": [edit]}), json!({}))).await;
        let edited =
            |copy: &Value| copy["spec"]["template"]["spec"]["containers"][0]["args"][0] == edit;
        member.wait_for("Deployment", &ns, "web", edited).await["spec"]["replicas"].take()
    };
    assert_eq!(replicas_after_edit("a").await, 2);
    member.patch("Deployment", &ns, "web/scale", json!({"spec": {"replicas": 7}})).await;
    assert_eq!(replicas_after_edit("b").await, 7);
    let mark = member.mark();
    member.patch("Deployment", &ns, "web/scale", json!({"spec": {"replicas": 5}})).await;
    sleep(QUIET).await;
    member.writes_since(mark).await.in_namespace(&ns).assert_none();
}

#[tokio::test]
async fn what_each_server_allocates_is_its_own_and_a_restart_writes_nothing() {
    let kinds = [
        "Service",
        "ServiceAccount",
        "Job.batch",
        "Deployment.apps",
        "HorizontalPodAutoscaler.autoscaling",
    ];
    let options =
        kinds.into_iter().fold(options().members(1), |options, kind| options.allow_kind(kind));
    let (fleet, ns) = in_namespace(options.private().await, "allocated").await;
    let member = &fleet.members[0];
    let sidecar = json!([{"op": "add", "path": "/spec/template/spec/containers/0/image", "value": "mirror/web:1"}]);
    let _webhook = Webhook::install(&member.server, &ns, "deployments", move |_| {
        Admission::Patch(sidecar.clone())
    })
    .await;
    let objects = "
        {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, ports: [{port: 80}]}}\n---
        {apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None}}\n---
        {apiVersion: v1, kind: ServiceAccount, metadata: {name: web}, secrets: [{name: host-token}]}\n---
        {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: x}, spec: {maxReplicas: 3, targetCPUUtilizationPercentage: 50, scaleTargetRef: {kind: Deployment, name: x, apiVersion: apps/v1}}}\n---
        {apiVersion: batch/v1, kind: Job, metadata: {name: web}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}";
    fleet.host.apply_in(&ns, objects).await;
    fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    let port = fleet.host.get("Service", &ns, "web").await["spec"]["ports"][0]["nodePort"].take();
    // Whether or not the port is free in this shared member, it is taken after this.
    _ = member.try_create(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "taken", "namespace": ns}, "spec": {"type": "NodePort", "ports": [{"port": 1, "nodePort": port}]}})).await;
    let versions = [
        ("v1", "Service"),
        ("v1", "ServiceAccount"),
        ("batch/v1", "Job"),
        ("apps/v1", "Deployment"),
        ("autoscaling/v1", "HorizontalPodAutoscaler"),
    ];
    let sources: Vec<_> = versions
        .into_iter()
        .map(|(version, kind)| json!({"apiVersion": version, "kind": kind, "selector": {}}))
        .collect();
    let status = &fleet.propagate(&ns, "p", spec(json!(sources), json!({}))).await["status"];
    assert_eq!(status["problems"].as_array().unwrap().len(), 1, "{status}");
    assert_eq!(
        problem(status, "AlteredByAdmission").unwrap()["object"],
        format!("Deployment.apps {ns}/web")
    );

    let job = member.get("Job", &ns, "web").await;
    assert_eq!(
        job["spec"]["selector"]["matchLabels"]["batch.kubernetes.io/controller-uid"],
        job["metadata"]["uid"]
    );
    assert_eq!(member.get("Service", &ns, "headless").await["spec"]["clusterIP"], "None");
    assert_eq!(member.get("ServiceAccount", &ns, "web").await.get("secrets"), None);
    let before = member.get("Service", &ns, "web").await;
    fleet.host.patch("Service", &ns, "web", json!({"spec": {"selector": {"app": "web"}}})).await;
    let after =
        member.wait_for("Service", &ns, "web", |copy| copy["spec"]["selector"].is_object()).await;
    assert_eq!(
        (&after["spec"]["ports"], &after["spec"]["clusterIP"]),
        (&before["spec"]["ports"], &before["spec"]["clusterIP"])
    );
    // This kind is watched in a newer version than it is written in.
    member.patch("HorizontalPodAutoscaler", &ns, "x", json!({"spec": {"metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 9}}}]}})).await;
    member
        .wait_for("HorizontalPodAutoscaler", &ns, "x", |copy| {
            copy["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"] == 50
        })
        .await;

    let mark = member.mark();
    member
        .patch("ServiceAccount", &ns, "web", json!({"secrets": [{"name": "member-token"}]}))
        .await;
    fleet.operator.restart().await;
    eventually("the copies to be compared", || async {
        fleet.operator.metric("confed_copies", &[("state", "synced")]).await == 6.0
    })
    .await;
    member.writes_since(mark).await.in_namespace(&ns).assert_none();
}

#[tokio::test]
async fn a_namespace_and_a_crd_go_before_what_needs_them_and_are_never_pruned() {
    let (fleet, ns) = shared("ordered").await;
    fleet.host.patch("Namespace", "", &ns, json!({"metadata": {"labels": {"team": "shop"}}})).await;
    fleet.host.apply(crd("Widget")).await;
    eventually("the CRD", || {
        fleet.host.try_create(custom(
            "Widget",
            &ns,
            json!({"text": AWKWARD, "list": [1, {"a": 2.5}]}),
        ))
    })
    .await;
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    let mark = fleet.members[0].mark();
    let sources = json!([
        {"apiVersion": "example.com/v1", "kind": "Widget", "namespace": ns, "name": "one"},
        {"kind": "ConfigMap", "namespace": ns, "name": "app"},
        {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "name": "widgets.example.com"},
        {"kind": "Namespace", "name": ns},
    ]);
    let mut more = pruning();
    more["createNamespace"] = json!(false);
    fleet.propagate("", &ns, spec(sources, more.clone())).await;
    let member = &fleet.members[0];
    assert_eq!(
        member.get("Widget.example.com", &ns, "one").await["spec"],
        json!({"text": AWKWARD, "list": [1, {"a": 2.5}]})
    );
    assert_eq!(member.get("Namespace", "", &ns).await["metadata"]["labels"]["team"], "shop");
    member
        .writes_since(mark)
        .await
        .in_namespace(&ns)
        .matching(|write| write.code >= 400)
        .assert_none();

    fleet.host.apply(propagation("", &ns, spec(json!([]), more))).await;
    member.wait_gone("Widget.example.com", &ns, "one").await;
    let status = status_of(&fleet, "", &ns, |status| status["copyCounts"]["unwanted"] == 6).await;
    assert_says(problem(&status, "NotPruned").unwrap(), "never pruned");
    assert!(member.get("Namespace", "", &ns).await["metadata"]["deletionTimestamp"].is_null());
    assert!(member.exists("CustomResourceDefinition", "", "widgets.example.com").await);
}

#[tokio::test]
async fn a_copy_waits_for_a_federated_namespace_that_the_host_is_slow_to_show() {
    let options = options().members(1).proxied().allow_kind("Namespace");
    let (fleet, ns) = in_namespace(options.private().await, "late").await;
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    fleet.host_proxy().inject(Fault::Delay(QUIET), |it| it.is_list() && it.is_for("namespaces"));
    let mark = fleet.members[0].mark();
    let sources = json!([{"kind": "ConfigMap", "namespace": ns, "name": "app"}, {"kind": "Namespace", "name": ns}]);
    fleet.propagate("", &ns, spec(sources, json!({"createNamespace": false}))).await;
    let writes = fleet.members[0].writes_since(mark).await;
    writes.in_namespace(&ns).matching(|write| write.code >= 400).assert_none();
}

#[tokio::test]
async fn a_member_that_lacks_a_kind_or_the_right_to_it_says_so_and_holds_up_nothing() {
    let options = options().members(3).proxied().allow_kind("Gadget.example.com");
    let (fleet, ns) = in_namespace(options.private().await, "lacking").await;
    for cluster in [&***fleet.host, &**fleet.members[0], &**fleet.members[1]] {
        cluster.apply(crd("Gadget")).await;
    }
    fleet.members[1].proxy().inject(Fault::Status(403), |request| request.is_for("gadgets"));
    eventually("the CRD", || fleet.host.try_create(custom("Gadget", &ns, v(1)))).await;
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    let sources = json!([{"apiVersion": "example.com/v1", "kind": "Gadget", "name": "one"}, {"kind": "ConfigMap", "name": "app"}]);
    declare(&fleet, &ns, spec(sources, json!({}))).await;
    let reasons = |status: &Value| [0, 1].map(|index| status["members"][index]["reason"].clone());
    status_of(&fleet, &ns, "p", |status| {
        status["copyCounts"]["synced"] == 4 && reasons(status) == ["Forbidden", "KindMissing"]
    })
    .await;

    fleet.members[1].proxy().heal();
    fleet.members[2].apply(crd("Gadget")).await;
    fleet.host.wait_ready("Propagation", &ns, "p").await;
}

#[tokio::test]
async fn an_existing_workload_is_adopted_in_place_and_a_job_is_replaced() {
    let (fleet, ns) = shared("adopt-workload").await;
    let member = &fleet.members[0];
    member.ensure_namespace(&ns).await;
    let theirs = member.create(deployment(&ns, json!({}), json!({}))).await;
    fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    let job = |image| json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once", "namespace": ns}, "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": image}]}}}});
    fleet.host.create(job("a:1")).await;
    let sources = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, {"apiVersion": "batch/v1", "kind": "Job", "name": "once"}]);
    fleet.propagate(&ns, "p", spec(sources, json!({"onConflict": "Adopt"}))).await;
    let copy = member.get("Deployment", &ns, "web").await;
    assert_eq!(
        (&copy["metadata"]["uid"], &copy["spec"]),
        (&theirs["metadata"]["uid"], &theirs["spec"])
    );

    fleet
        .host
        .request(
            "DELETE",
            &fleet.host.path("Job", &ns, "once").await,
            &json!({"propagationPolicy": "Background"}),
        )
        .await
        .unwrap();
    fleet.host.create(job("a:2")).await;
    member
        .wait_for("Job", &ns, "once", |copy| {
            copy["spec"]["template"]["spec"]["containers"][0]["image"] == "a:2"
        })
        .await;
}
