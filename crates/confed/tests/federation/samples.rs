//! `config/samples/`, applied with kubectl as they are.

use confed_testbed::{FleetOptions, config_map, repository, secret_value};
use serde_json::json;

use crate::federation::setup::*;

#[tokio::test]
async fn each_sample_does_its_job() {
    let kinds = [
        "Deployment.apps",
        "Role.rbac.authorization.k8s.io",
        "RoleBinding.rbac.authorization.k8s.io",
        "NetworkPolicy.networking.k8s.io",
    ];
    let fleet = kinds
        .into_iter()
        .fold(options().members(1).own_server(0), FleetOptions::allow_kind)
        .private()
        .await;
    let member = &fleet.members[0];
    for namespace in ["shop", "platform", "baseline", "other"] {
        fleet.host.ensure_namespace(namespace).await;
    }
    let labels = json!({"example.com/team": "a", "example.com/trust": "internal"});
    member.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team-a", "labels": labels}})).await;
    let apply = async |sample: &str, kind: &str, namespace: &str, name: &str| {
        let path = repository().join(format!("config/samples/{sample}.yaml"));
        fleet.host.kubectl(&["apply", "-f", path.to_str().unwrap()]).await.success();
        fleet.host.wait_ready(kind, namespace, name).await;
    };

    apply("basic", "Propagation", "shop", "basic").await;
    member.wait_data("shop", "app", json!({"greeting": "hello"})).await;

    apply("pull-secret", "ClusterPropagation", "", "pull-secret").await;
    member.ensure_namespace("just-created").await;
    for namespace in ["default", "just-created"] {
        assert_eq!(
            member.wait_exists("Secret", namespace, "pull-secret").await["type"],
            "kubernetes.io/dockerconfigjson"
        );
    }

    apply("ca-bundle", "ClusterPropagation", "", "ca-bundle").await;
    let bundle = member.get("Secret", "team-a", "ca-bundle").await;
    assert_eq!(
        (
            bundle["data"].as_object().unwrap().len(),
            secret_value(&bundle, "ca.pem").unwrap().as_str()
        ),
        (1, "the CA's certificate")
    );
    assert!(!member.exists("Secret", "default", "ca-bundle").await);

    apply("regional-endpoints", "Propagation", "shop", "endpoints").await;
    member
        .wait_data(
            "shop",
            "endpoints",
            json!({"api": "https://api.eu.example.com", "cluster": "eu-1", "logLevel": "debug"}),
        )
        .await;

    apply("tunable-defaults", "Propagation", "shop", "tuning").await;
    member.patch("ConfigMap", "shop", "tuning", json!({"data": {"workers": "9"}})).await;

    apply("baseline", "ClusterPropagation", "", "baseline").await;
    for (kind, name) in
        [("Role", "on-call"), ("RoleBinding", "on-call"), ("NetworkPolicy", "deny-ingress")]
    {
        assert_eq!(member.names(kind, "team-a").await, [name]);
    }

    apply("deployment", "Propagation", "shop", "web").await;
    assert_eq!(member.get("Deployment", "shop", "web").await["spec"]["replicas"], 3);
    assert!(
        member.exists("ConfigMap", "shop", "web-config").await
            && member.exists("Secret", "shop", "web-database").await
    );
    assert_eq!(member.get("ConfigMap", "shop", "tuning").await["data"]["workers"], "9");

    member.ensure_namespace("other").await;
    member.apply(config_map("other", "app", v("theirs"))).await;
    fleet
        .host
        .apply(vec![config_map("other", "app", v(1)), config_map("kube-public", "hosts-own", v(1))])
        .await;
    apply("every-configmap", "ClusterPropagation", "", "every-configmap").await;
    member.wait_data("other", "app", v(1)).await;
    assert!(!member.exists("ConfigMap", "kube-public", "hosts-own").await);
}
