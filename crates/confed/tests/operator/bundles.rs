//! Bundles, with just the rights that `join` and `grant` give.

use confed_testbed::{Cli, config_map, eventually, propagation, secret_value};
use serde_json::{Value, json};

use crate::operator::setup::{CONFED, Pair, assert_refused};

const KINDS: [&str; 6] = [
    "ClusterRole.rbac.authorization.k8s.io",
    "CustomResourceDefinition.apiextensions.k8s.io",
    "Deployment.apps",
    "Job.batch",
    "Namespace",
    "ValidatingWebhookConfiguration.admissionregistration.k8s.io",
];

/// What `confed pack` prints for a version of the add-on. Its CRD is too large for `kubectl apply`.
async fn packed(pair: &Pair, namespace: &str, version: &str) -> String {
    let input = (include_str!("addon.yaml").replace("NAMESPACE", namespace))
        .replace("VERSION", version)
        .replace("DESCRIPTION", &"A long text. ".repeat(25_000));
    let arguments = ["pack", "addon", "-f", "-", "-n", namespace, "--all-members", "--prune"];
    Cli::new(CONFED, &pair.host.kubeconfig()).run_with_input(&arguments, &input).await.success()
}

#[tokio::test]
async fn an_add_on_is_granted_installed_upgraded_and_removed_without_running_on_the_host() {
    let pair = Pair::new().await;
    let (host, member) = (&pair.host, &pair.member);
    let ns = host.namespace("addon").await;
    let gizmo = format!("Gizmo.{ns}.example.com");
    pair.join(&[]).await.success();
    let kinds = KINDS.into_iter().chain([gizmo.as_str()]);
    let operator = kinds.fold(pair.operator(), |it, kind| it.allow_kind(kind)).start().await;
    operator.wait_leading().await;

    let (mark, cli) = (member.mark(), Cli::new(CONFED, &host.kubeconfig()));
    let install = packed(&pair, &ns, "1").await;
    let diff = cli.run_with_input(&["diff", "-f", "-"], &install).await;
    assert!(diff.stdout.contains(&format!("create {gizmo} default")), "{diff:?}");
    host.apply(install).await;
    // The Deployment can be watched, and is not written before its Namespace.
    let refused = [&KINDS[..2], &KINDS[3..]].concat().join(", ");
    host.wait_for("ClusterPropagation", "", "addon", |it| {
        let problems = &it["status"]["problems"];
        let said = problems[0]["message"].as_str().unwrap_or_default();
        problems[1].is_null() && said.contains("confed grant") && said.ends_with(&refused)
    })
    .await;
    let shown = pair.confed(&["status", "addon"]).await.success();
    let rows = |reason| Vec::from_iter(shown.lines().filter(|it| it.starts_with(reason)));
    assert!(matches!(rows("Forbidden")[..], [row] if row.contains("confed grant")), "{shown}");
    assert!(rows("NotSynced").is_empty(), "{shown}");
    assert_eq!(pair.confed(&["grant", "--dry-run"]).await.code, 1);
    let wrong = format!("--member-kubeconfig={}", host.kubeconfig().file().display());
    assert_refused(pair.confed(&["grant", &wrong]).await, "1 of 1 members");
    let right = format!("--member-kubeconfig={}", member.kubeconfig().file().display());
    assert!(pair.confed(&["grant", &right]).await.success().starts_with("eu-1: granted"));
    let ready = host.wait_ready("ClusterPropagation", "", "addon").await;
    assert_eq!(ready["status"]["problems"], Value::Null);
    assert_eq!(pair.confed(&["grant"]).await.success(), "eu-1: unchanged\n");

    let order = async |mark, verb: &str| {
        let writes = member.writes_since(mark).await.succeeded().verb(verb);
        let writes = writes.matching(|it| it.uri.contains(&ns) && !it.uri.contains("dryRun"));
        let mut resources: Vec<_> = writes.iter().map(|it| it.resource.clone()).collect();
        // Within a phase there is no order, so one kind stands for each.
        resources
            .retain(|it| !["jobs", "namespaces", "configmaps", "secrets"].contains(&it.as_str()));
        resources
    };
    let phases = [
        "customresourcedefinitions",
        "clusterroles",
        "deployments",
        "gizmos",
        "validatingwebhookconfigurations",
    ];
    assert_eq!(order(mark, "patch").await, phases);
    assert_eq!(member.names("Job", &ns).await, ["certify"]);
    let controller = member.get("Deployment", &ns, "controller").await;
    assert_eq!(controller["metadata"]["labels"]["app.kubernetes.io/managed-by"], "Helm");
    assert!(
        host.names("Deployment", &ns).await.is_empty()
            && !host.exists("ClusterRole", "", &ns).await
    );
    let explained = pair.confed(&["explain", "gizmo/default"]).await.success();
    assert!(explained.contains(&format!("unpacks it from ConfigMap {ns}/addon")), "{explained}");

    // What the add-on's own Job would write outlasts the upgrade.
    let inject =
        json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E="}]);
    member.patch("ValidatingWebhookConfiguration", "", &ns, inject).await;
    member.patch("Secret", &ns, "certificate", json!({"stringData": {"key": "local"}})).await;
    pair.confed(&["diff"]).await.success();
    let upgrade = packed(&pair, &ns, "2").await;
    let diff = cli.run_with_input(&["diff", "-f", "-"], &upgrade).await;
    assert!(diff.code == 1 && diff.stdout.contains("localhost/controller:2"), "{diff:?}");
    host.apply(upgrade).await;
    let ready = host.wait_ready("ClusterPropagation", "", "addon").await;
    assert_eq!(ready["status"]["problems"], Value::Null);
    let job = member.get("Job", &ns, "certify").await;
    assert_eq!(job["spec"]["template"]["spec"]["containers"][0]["image"], "localhost/certify:2");
    let certificate = member.get("Secret", &ns, "certificate").await;
    assert_eq!(certificate["metadata"]["labels"]["version"], "2");
    assert_eq!(secret_value(&certificate, "key").unwrap(), "local");
    let webhook = member.get("ValidatingWebhookConfiguration", "", &ns).await;
    assert_eq!(webhook["webhooks"][0]["clientConfig"]["caBundle"], "Y2E=");

    let mark = member.mark();
    let removal = json!({"spec": {"sources": [], "pruneAfter": "0s"}});
    host.patch("ClusterPropagation", "", "addon", removal).await;
    member.wait_gone("ClusterRole", "", &ns).await;
    let reversed: Vec<_> = phases[1..].iter().rev().copied().collect();
    assert_eq!(order(mark, "delete").await, reversed);
    member.wait_gone("ConfigMap", &ns, "controller").await;
    assert!(member.exists("Secret", &ns, "certificate").await);
    host.delete("ClusterPropagation", "", "addon").await;
    pair.confed(&["prune", "--include-protected", "--yes"]).await.success();
    member.wait_gone("CustomResourceDefinition", "", &format!("gizmos.{ns}.example.com")).await;
}

#[tokio::test]
async fn a_tenants_bundle_is_overridden_held_while_broken_and_undone_from_a_checkpoint() {
    let pair = Pair::new().await;
    let (host, member) = (&pair.host, &pair.member);
    let ns = host.namespace("tenant").await;
    pair.join(&[]).await.success();
    let operator = pair.leader().await;
    let set = async |level: &str| {
        let text = format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: app}}\ndata: {{level: {level}}}"
        );
        host.apply(config_map(&ns, "bundle", json!({"app.yaml": text}))).await
    };
    let holds = |level| member.wait_data(&ns, "app", json!({"level": level, "member": "eu-1"}));
    set("one").await;
    let spec = json!({
        "sources": [{"kind": "ConfigMap", "name": "bundle", "unpack": {"kinds": ["ConfigMap"]}}],
        "placement": {"selector": {}},
        "overrides": [{"source": {"name": "app"}, "data": {"member": "${member.name}"}}],
        "rollout": {"stages": [{"name": "all", "placement": {"selector": {}}, "soak": "0s"}]},
    });
    host.apply(propagation(&ns, "p", spec)).await;
    holds("one").await;
    host.wait_ready("Propagation", &ns, "p").await;

    let mark = member.mark();
    set("[").await;
    let stalled = host.wait_reason("Propagation", &ns, "p", "InvalidBundle").await;
    assert!(
        stalled["status"]["problems"][0]["message"].as_str().unwrap().starts_with("app.yaml:4: ")
    );
    // A gate does not report the fault of an earlier edit.
    set("1").await;
    let gate =
        pair.confed(&["status", "p", "-n", &ns, "--stored", "--check", "--timeout=60s"]).await;
    assert!(gate.code == 1 && gate.stdout.contains("data.level must be text"), "{gate:?}");
    member.writes_since(mark).await.in_namespace(&ns).assert_none();
    set("two").await;
    holds("two").await;
    host.wait_for("Propagation", &ns, "p", |it| {
        let rollout = &it["status"]["rollout"];
        rollout["phase"] == "Complete" && rollout["history"][1].is_object()
    })
    .await;

    operator.restart().await;
    eventually("the undo to be taken", || async {
        pair.confed(&["rollout", "undo", "p", "-n", &ns]).await.code == 0
    })
    .await;
    holds("one").await;
    assert_eq!(member.names("ConfigMap", &ns).await, ["app"]);
}

#[tokio::test]
async fn a_custom_resource_moves_to_a_new_version_of_its_crd_with_a_new_field() {
    let pair = Pair::new().await;
    let (host, member) = (&pair.host, &pair.member);
    let ns = host.namespace("versions").await;
    let (group, kind) = (format!("{ns}.example.com"), format!("Dial.{ns}.example.com"));
    pair.join(&["--allow-kind", KINDS[1], "--allow-kind", &kind]).await.success();
    let operator = pair.operator().allow_kind(KINDS[1]).allow_kind(&kind).start().await;
    operator.wait_leading().await;
    let versions = [("v1beta1", "old"), ("v1", "new")];
    for (at, (version, field)) in versions.into_iter().enumerate() {
        let served = versions[..=at].iter().map(|&(name, field)| {
            let spec = json!({"type": "object", "properties": {field: {"type": "string"}}});
            let schema = json!({"type": "object", "properties": {"spec": spec}});
            json!({"name": name, "served": true, "storage": name == version, "schema": {"openAPIV3Schema": schema}})
        });
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("dials.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": "Dial", "plural": "dials"},
                "versions": Vec::from_iter(served),
            },
        });
        let dial = json!({
            "apiVersion": format!("{group}/{version}"), "kind": "Dial", "metadata": {"name": "d"}, "spec": {field: "1"},
        });
        let arguments = ["pack", "dials", "-f", "-", "-n", &ns, "--all-members"];
        let cli = Cli::new(CONFED, &host.kubeconfig());
        let packed = cli.run_with_input(&arguments, &format!("{definition}\n{dial}")).await;
        let packed = packed.success();
        if at > 0 {
            let diff = cli.run_with_input(&["diff", "-f", "-"], &packed).await;
            assert!(diff.code == 1 && diff.stdout.contains("its CRD is written first"), "{diff:?}");
            assert!(!diff.stdout.contains("refuses"), "{diff:?}");
        }
        host.apply(packed).await;
        host.wait_ready("ClusterPropagation", "", "dials").await;
    }
    // Discovery lags, and the old version does not show the new field.
    let path = format!("/apis/{group}/v1/namespaces/{ns}/dials/d");
    let dial = member.request("GET", &path, &json!(null)).await.unwrap();
    assert_eq!(dial["spec"], json!({"new": "1"}));
    host.delete("ClusterPropagation", "", "dials").await;
    pair.confed(&["prune", "dials", "--include-protected", "--yes"]).await.success();
}
