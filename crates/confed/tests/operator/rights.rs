//! The rights that join grants are enough for the operator, and no more.

use confed_testbed::{NAMESPACE, config_map, propagation, secret, yaml};
use serde_json::json;

use crate::operator::setup::Pair;

#[tokio::test]
async fn the_default_rights_reach_no_further_than_the_job() {
    let pair = Pair::new().await;
    pair.join(&[]).await.success();
    let (confed, account) = (pair.as_operator().await, pair.account());
    let claim = format!("leases/confed-claim-{}", pair.federation);
    let can = async |question: &str| {
        let words: Vec<_> = ["auth", "can-i"].into_iter().chain(question.split(' ')).collect();
        confed.kubectl(&words).await.stdout.trim() == "yes"
    };
    for allowed in [
        format!("create serviceaccounts/{account} --subresource=token -n {NAMESPACE}"),
        format!("update {claim} -n {NAMESPACE}"),
    ] {
        assert!(can(&allowed).await, "{allowed}");
    }
    for refused in [
        &format!("create serviceaccounts/default --subresource=token -n {NAMESPACE}"),
        &format!("update leases/confed -n {NAMESPACE}"),
        &format!("update {claim} -n kube-system"),
        &format!("update clusterroles/{account}"),
        "delete clusterroles/view",
        "delete namespaces",
        "delete pods -A",
        "patch deployments -A",
        "create flowschemas",
    ] {
        assert!(!can(refused).await, "{refused}");
    }
}

#[tokio::test]
async fn the_operator_does_its_whole_job_without_one_refusal() {
    let pair = Pair::new().await;
    let rbac = "rbac.authorization.k8s.io";
    let kinds = format!("Deployment.apps,Role.{rbac},RoleBinding.{rbac}");
    let operator = pair.operator().allow_kind(&kinds).start().await;
    operator.wait_leading().await;
    let mark = pair.member.mark();
    let said = pair.join(&["--flow-control", "--restart-workloads"]).await;
    assert!(said.stderr.contains("bind and escalate"), "{said:?}");
    said.success();

    let ns = pair.host.namespace("rights").await;
    pair.host.apply(config_map(&ns, "app", json!({"v": "1"}))).await;
    pair.host.apply(secret(&ns, "app", json!({"v": "1"}))).await;
    for object in [
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: app}, spec: {
            selector: {matchLabels: {a: b}},
            template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}",
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: app},
            rules: [{apiGroups: [batch], resources: [jobs], verbs: [create]}]}",
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: app},
            roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: app},
            subjects: [{kind: ServiceAccount, name: app}]}",
    ] {
        pair.host.apply_in(&ns, yaml(object)).await;
    }
    let rbac = format!("{rbac}/v1");
    let sources = [
        ("v1", "ConfigMap"),
        ("v1", "Secret"),
        ("apps/v1", "Deployment"),
        (&rbac, "Role"),
        (&rbac, "RoleBinding"),
    ]
    .map(|(api, kind)| json!({"apiVersion": api, "kind": kind, "namespace": ns, "name": "app"}));
    let spec = json!({"sources": sources, "placement": {"selector": {}}});
    pair.host.apply(propagation("", "all", spec)).await;
    pair.host.wait_ready("ClusterPropagation", "", "all").await;
    pair.host.apply(config_map(&ns, "app", json!({"v": "2"}))).await;
    pair.member.wait_data(&ns, "app", json!({"v": "2"})).await;
    pair.member.wait_exists("FlowSchema", "", &pair.account()).await;

    let user = format!("system:serviceaccount:{NAMESPACE}:{}", pair.account());
    let own = pair.member.requests_since(mark).await.matching(|request| request.user == user);
    assert!(own.iter().any(|request| request.resource == "rolebindings" && request.code == 201));
    // Join itself asks for kube-system until the new binding is in force.
    own.matching(|request| request.code == 403 && request.name != "kube-system").assert_none();
}
