//! What a cluster fills in is that cluster's.

use confed_testbed::{config_map, labelled, propagation, secret};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::manifests::*;
use crate::federation::setup::*;

const INSTANCE: &str = "app.kubernetes.io/instance";

#[tokio::test]
async fn the_instance_label_goes_only_where_argo_cd_tracks_by_it() {
    let (fleet, ns) = common_kinds("instance").await;
    let member = &fleet.members[0];
    let service = labelled(
        manifest("v1", "Service", &ns, json!({"ports": [{"port": 80}]})),
        json!({INSTANCE: "shop"}),
    );
    tokio::join!(fleet.host.create(&service), member.create(&service));
    let tracked = fleet.host.create(config_map(&ns, "app", v(1))).await;
    patch_as(
        &fleet.host,
        "argocd-controller",
        &tracked,
        "",
        json!({"metadata": {"labels": {INSTANCE: "shop"}}}),
    )
    .await;
    let sources = json!([source(&service), source(&tracked)]);
    fleet.propagate(&ns, "p", spec(sources, json!({"onConflict": "Adopt"}))).await;
    assert_eq!(member.get("Service", &ns, "web").await["metadata"]["labels"][INSTANCE], "shop");
    assert_eq!(
        member.get("ConfigMap", &ns, "app").await["metadata"]["labels"][INSTANCE],
        Value::Null
    );
}

#[tokio::test]
async fn what_a_platform_publishes_stays_home_and_is_never_overwritten() {
    let (fleet, ns) = common_kinds("published").await;
    let member = &fleet.members[0];
    let bundle = labelled(
        config_map(&ns, "roots", v("host")),
        json!({"trust.cert-manager.io/bundle": "roots"}),
    );
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": ns}});
    fleet
        .host
        .apply(vec![
            config_map(&ns, "istio-ca-root-cert", v("host")),
            config_map(&ns, "app", v(1)),
            bundle,
            account,
        ])
        .await;
    let everything =
        json!([{"kind": "ConfigMap", "selector": {}}, {"kind": "ServiceAccount", "selector": {}}]);
    let status = &fleet.propagate(&ns, "p", spec(everything, json!({}))).await["status"];
    assert_eq!(
        (member.names("ConfigMap", &ns).await, &status["copyCounts"]["desired"]),
        (vec!["app".into()], &json!(1))
    );

    let own = member
        .create(labelled(
            config_map(&ns, "roots", v("own")),
            json!({"trust.cert-manager.io/bundle": "roots"}),
        ))
        .await;
    let sources = json!([
        {"kind": "ConfigMap", "name": "istio-ca-root-cert"},
        {"kind": "ConfigMap", "name": "istio-ca-root-cert", "as": "host-root"},
        {"kind": "ConfigMap", "name": "roots"},
    ]);
    declare(&fleet, &ns, spec(sources, json!({"onConflict": "Overwrite"}))).await;
    wait_problem(&fleet, &ns, "SourceRefused").await;
    assert_says(&wait_problem(&fleet, &ns, "Conflict").await, "platform publishes it");
    member.wait_data(&ns, "host-root", v("host")).await;
    assert_eq!(member.get("ConfigMap", &ns, "roots").await, own);
    assert!(!member.exists("ConfigMap", &ns, "istio-ca-root-cert").await);
}

#[tokio::test]
async fn each_cluster_keeps_the_ca_that_its_injector_wrote() {
    const KIND: &str = "ValidatingWebhookConfiguration";
    let (fleet, name) = common_kinds("injected").await;
    let member = &fleet.members[0];
    let configuration = |timeout: u32| {
        let metadata =
            json!({"name": name, "annotations": {"cert-manager.io/inject-ca-from": "shop/ca"}});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": KIND, "metadata": metadata, "webhooks": [{
            "name": "a.example.com", "clientConfig": {"url": "https://127.0.0.1:1"}, "timeoutSeconds": timeout,
            "admissionReviewVersions": ["v1"], "sideEffects": "None",
        }]})
    };
    let inject =
        |ca: &str| json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": ca}]);
    let on_host = fleet.host.apply(configuration(1)).await;
    patch_as(&fleet.host, "an-injector", &on_host, "", inject("aG9zdA==")).await;
    fleet.propagate("", &name, copying(&on_host, json!({}))).await;
    assert_eq!(
        member.get(KIND, "", &name).await["webhooks"][0]["clientConfig"]["caBundle"],
        Value::Null
    );
    patch_as(member, "an-injector", &on_host, "", inject("b3du")).await;
    fleet.host.apply(configuration(2)).await;
    let copy =
        member.wait_for(KIND, "", &name, |copy| copy["webhooks"][0]["timeoutSeconds"] == 2).await;
    assert_eq!(copy["webhooks"][0]["clientConfig"]["caBundle"], "b3du");
}

#[tokio::test]
async fn what_controllers_and_admission_wrote_on_the_host_is_not_copied() {
    let (fleet, ns) = common_kinds("host-written").await;
    let service = fleet
        .host
        .create(manifest(
            "v1",
            "Service",
            &ns,
            json!({"type": "LoadBalancer", "ports": [{"port": 80}]}),
        ))
        .await;
    let annotate = |key: &str| json!({"metadata": {"annotations": {key: "1"}}});
    patch_as(
        &fleet.host,
        "example-cloud-controller-manager",
        &service,
        "",
        annotate("example.com/id"),
    )
    .await;
    patch_as(&fleet.host, "balancer", &service, "", annotate("example.com/pool")).await;
    patch_as(
        &fleet.host,
        "balancer",
        &service,
        "/status",
        json!({"status": {"loadBalancer": {"ingress": [{"ip": "127.0.0.9"}]}}}),
    )
    .await;
    let ranges = json!({"spec": {"loadBalancerSourceRanges": ["127.0.0.0/8"]}});
    patch_as(&fleet.host, "balancer", &service, "", ranges).await;
    patch_as(&fleet.host, "alice", &service, "", annotate("example.com/note")).await;

    let default =
        json!({"name": ns, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    fleet.host.create(json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": default, "provisioner": "example.com/none"})).await;
    let claim = manifest(
        "v1",
        "PersistentVolumeClaim",
        &ns,
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}),
    );
    confed_testbed::eventually("the host's default class", || async {
        let path = format!("/api/v1/namespaces/{ns}/persistentvolumeclaims?dryRun=All");
        fleet.host.request("POST", &path, &claim).await.unwrap()["spec"]["storageClassName"] == *ns
    })
    .await;
    fleet.host.create(&claim).await;
    fleet.host.delete("StorageClass", "", &ns).await;

    fleet.propagate(&ns, "p", spec(json!([source(&service), source(&claim)]), json!({}))).await;
    let copy = fleet.members[0].get("Service", &ns, "web").await;
    assert_eq!(copy["spec"]["loadBalancerSourceRanges"], json!(["127.0.0.0/8"]));
    let annotations = copy["metadata"]["annotations"].as_object().unwrap().keys();
    assert_eq!(
        annotations.filter(|key| key.starts_with("example.com/")).collect::<Vec<_>>(),
        ["example.com/note"]
    );
    assert_eq!(
        fleet.members[0].get("PersistentVolumeClaim", &ns, "web").await["spec"]["storageClassName"],
        Value::Null
    );
}

#[tokio::test]
async fn a_pull_secret_that_the_member_appends_stays_through_edits_of_the_source() {
    let (fleet, ns) = common_kinds("appended").await;
    let member = &fleet.members[0];
    let list = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Value>();
    let account = |names: &[&str]| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "web", "namespace": ns}, "imagePullSecrets": list(names)});
    fleet.host.apply(account(&["a", "web-dockercfg-host"])).await;
    fleet.propagate(&ns, "p", copying(&account(&[]), json!({}))).await;
    let mark = member.mark();
    patch_as(
        member,
        "platform",
        &account(&[]),
        "",
        json!([{"op": "add", "path": "/imagePullSecrets/-", "value": {"name": "local"}}]),
    )
    .await;
    sleep(QUIET).await;
    member.writes_since(mark).await.in_namespace(&ns).assert_none();
    for (names, expected) in
        [(&["b"][..], &["b", "local"][..]), (&[], &["local"]), (&["c"], &["c", "local"])]
    {
        fleet.host.apply(account(names)).await;
        member
            .wait_for("ServiceAccount", &ns, "web", |copy| {
                copy["imagePullSecrets"] == list(expected)
            })
            .await;
    }
}

#[tokio::test]
async fn a_workload_needs_no_pull_secret_on_the_host_and_brings_the_secrets_of_its_volumes() {
    let (fleet, ns) = common_kinds("volume-secrets").await;
    let member = &fleet.members[0];
    let pod = json!({
        "imagePullSecrets": [{"name": "local"}, {"name": "pull"}],
        "volumes": [
            {"name": "a", "azureFile": {"secretName": "azure", "shareName": "a"}},
            {"name": "b", "flexVolume": {"driver": "example.com/a", "secretRef": {"name": "flex"}}},
        ],
    });
    let mut workload = source(&fleet.host.apply(deployment(&ns, json!({}), pod)).await);
    workload["withDependencies"] = true.into();
    fleet.host.apply(["azure", "flex", "pull"].map(|name| secret(&ns, name, v(1))).to_vec()).await;
    fleet.propagate(&ns, "p", spec(json!([workload]), pruning())).await;
    assert!(member.exists("Deployment", &ns, "web").await);

    // The workload still names it.
    fleet.host.delete("Secret", &ns, "pull").await;
    wait_count(&fleet, &ns, "desired", 3).await;
    sleep(QUIET).await;
    assert_eq!(member.names("Secret", &ns).await, ["azure", "flex", "pull"]);
}

#[tokio::test]
async fn an_override_adds_to_a_map_or_list_that_the_source_lacks() {
    let (fleet, ns) = common_kinds("missing-parent").await;
    let workload = fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    let at = "/spec/template";
    let patch = json!([
        {"op": "add", "path": format!("{at}/metadata/annotations/example.com~1a"), "value": "1"},
        {"op": "add", "path": format!("{at}/spec/containers/0/args/-"), "value": "-v"},
        {"op": "add", "path": format!("{at}/spec/containers/0/resources/limits/cpu"), "value": "1"},
    ]);
    fleet.propagate(&ns, "p", copying(&workload, json!({"overrides": [{"patch": patch}]}))).await;
    let copy = fleet.members[0].get("Deployment", &ns, "web").await;
    assert_eq!(copy["spec"]["template"]["metadata"]["annotations"], json!({"example.com/a": "1"}));
    assert_eq!(
        [&container(&copy)["args"], &container(&copy)["resources"]],
        [&json!(["-v"]), &json!({"limits": {"cpu": "1"}})]
    );

    let made_up = patched("add", &format!("{at}/spec/initContainers/0/image"), "a".into());
    fleet.host.apply(propagation(&ns, "p", copying(&workload, made_up))).await;
    wait_problem(&fleet, &ns, "OverrideFailed").await;
}

#[tokio::test]
async fn a_headless_service_gets_the_ip_families_that_go_with_its_selector() {
    let (fleet, ns) = common_kinds("headless").await;
    let service =
        manifest("v1", "Service", &ns, json!({"clusterIP": "None", "ports": [{"port": 80}]}));
    fleet.host.create(&service).await;
    fleet.propagate(&ns, "p", spec(json!([source(&service)]), json!({}))).await;
    let steps = [(json!({"app": "web"}), json!(["IPv4"])), (Value::Null, json!(["IPv4", "IPv6"]))];
    for (selector, families) in steps {
        let more = match selector {
            Value::Null => json!({}),
            _ => patched("add", "/spec/selector", selector.clone()),
        };
        fleet.propagate(&ns, "p", copying(&service, more)).await;
        let copy = fleet.members[0].get("Service", &ns, "web").await;
        assert_eq!(
            (&copy["spec"]["selector"], &copy["spec"]["ipFamilies"]),
            (&selector, &families)
        );
    }
}
