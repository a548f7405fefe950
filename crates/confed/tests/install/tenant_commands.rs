//! The commands that the operator serves for someone with rights in one namespace.

use confed_testbed::{Api, Cli, NAMESPACE, config_map, eventually, secret};
use serde_json::{Value, json};

use crate::install::{CONFED, rights::Installation};

/// Someone with the ClusterRoles `roles` in `namespace`, and `verbs` on the core `resources` there.
pub(crate) async fn person(
    host: &Api,
    namespace: &str,
    name: &str,
    roles: &[&str],
    resources: &[&str],
    verbs: &[&str],
) -> Api {
    let rbac = |kind: &str, name: String, mut object: Value| {
        (object["apiVersion"], object["kind"]) =
            ("rbac.authorization.k8s.io/v1".into(), kind.into());
        object["metadata"] = json!({"namespace": namespace, "name": name});
        object
    };
    let token = host.service_account_token(namespace, name, 3600).await;
    let rules = json!([
        {"apiGroups": [""], "resources": resources, "verbs": verbs},
        {"apiGroups": [""], "resources": ["limitranges"], "verbs": ["list"]},
    ]);
    host.apply(rbac("Role", name.into(), json!({"rules": rules}))).await;
    let roles = roles.iter().map(|role| ("ClusterRole", *role)).chain([("Role", name)]);
    for (position, (kind, role)) in roles.enumerate() {
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
        });
        host.apply(rbac("RoleBinding", format!("{name}-{position}"), binding)).await;
    }
    let api = Api::new(host.kubeconfig().with_token(&token));
    let path = format!("/api/v1/namespaces/{namespace}/limitranges");
    eventually("the rights", || api.send("GET", &path, &[], "")).await;
    api
}

#[tokio::test]
async fn a_tenant_previews_reviews_and_prunes_within_their_own_rights() {
    let it = Installation::start().await;
    let (host, ns) = (&it.host, it.namespace.as_str());
    let verbs = ["get", "create", "update", "delete"];
    let tenant = person(host, ns, "ann", &["confed:tenant"], &["configmaps"], &verbs).await;
    assert_eq!(tenant.try_get("Lease", NAMESPACE, "confed").await.unwrap_err().code, 403);
    let cli = Cli::new(CONFED, &tenant.kubeconfig());
    let run = async |line: &str, input: &str| {
        let words: Vec<_> = line.split(' ').chain(["-n", ns]).collect();
        cli.run_with_input(&words, input).await
    };
    let app = |file: &str| config_map(ns, "app", json!({"app.json": file}));

    host.apply(json!([app("[1]"), secret(ns, "key", json!({"key": "first"}))])).await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    it.propagate("app", json!({"sources": sources, "rollout": {}})).await;
    let preview = run("diff -f -", &app("[2").to_string()).await;
    assert!(preview.code == 1 && preview.stdout.contains("update ConfigMap"), "{preview:?}");
    assert!(preview.stderr.contains("app.json is no longer valid JSON"), "{preview:?}");
    assert_eq!(run("diff -f -", &app("[1]").to_string()).await.success(), "");

    // A revision that waits, and has a Secret that the tenant may not read.
    let stages = json!([{"name": "prod", "placement": {"selector": {}}, "approval": "Manual"}]);
    host.patch("Propagation", ns, "app", json!({"spec": {"rollout": {"stages": stages}}})).await;
    host.apply(app("[2]")).await;
    assert_eq!(run("rollout status app --stop-at-approval", "").await.code, 3);
    let diff = run("rollout diff app", "").await;
    assert!(
        diff.code == 1 && diff.stdout.contains("[1]") && diff.stdout.contains("[2]"),
        "{diff:?}"
    );
    assert!(run("rollout diff app --show-secrets", "").await.failure().contains("--show-secrets"));
    let sources = json!([sources[0], {"kind": "Secret", "name": "key", "rollout": "Staged"}]);
    host.patch("Propagation", ns, "app", json!({"spec": {"sources": sources}})).await;
    let diff = eventually("the Secret to be in the revision", || async {
        Some(run("rollout diff app", "").await).filter(|diff| diff.code == 2)
    })
    .await;
    assert!(
        diff.stderr.contains("you may not read its kind") && !diff.stdout.contains("Secret"),
        "{diff:?}"
    );

    // Orphans: the tenant's ConfigMap and Secret, and one from another namespace.
    it.edit("old", "1").await;
    let sources = json!([{"kind": "ConfigMap", "name": "old"}, {"kind": "Secret", "name": "key", "as": "old"}]);
    it.propagate("old", json!({"sources": sources})).await;
    let other = host.namespace("other").await;
    host.apply(config_map(&other, "old", json!({}))).await;
    let spec = json!({"sources": [sources[0]], "placement": {"selector": {}}});
    host.apply(confed_testbed::propagation(&other, "old", spec)).await;
    host.wait_ready("Propagation", &other, "old").await;
    for namespace in [ns, &other] {
        host.delete("Propagation", namespace, "old").await;
    }
    let pruned = run("prune --yes", "").await;
    assert!(pruned.code == 1 && pruned.stdout.contains("1 copy deleted"), "{pruned:?}");
    assert!(pruned.stdout.contains("keep: you may not delete a Secret"), "{pruned:?}");
    assert!(!it.member.exists("ConfigMap", ns, "old").await);
    for (kind, namespace, name) in
        [("Secret", ns, "old"), ("ConfigMap", &other, "old"), ("ConfigMap", ns, "app")]
    {
        assert!(it.member.exists(kind, namespace, name).await, "{kind} {namespace}/{name}");
    }
    assert_eq!(host.names("TenantRequest", ns).await, [""; 0]);
}
