//! Members in which confed has rights in some namespaces only.

use confed_testbed::{Api, NAMESPACE, condition, config_map, eventually, propagation};
use serde_json::{Value, json};

use crate::members::{MEMBER, assert_says, edit, federated_namespace, fleet, join};

/// Waits until the Propagation has a problem of that reason, and returns its message.
async fn problem(host: &Api, namespace: &str, name: &str, reason: &str) -> String {
    let kind = if namespace.is_empty() { "ClusterPropagation" } else { "Propagation" };
    eventually(reason, || async {
        let object = host.get(kind, namespace, name).await;
        let problems = object["status"]["problems"].as_array().into_iter().flatten();
        let mut found = problems.filter(|it| it["reason"] == reason);
        let found = found.next().filter(|_| condition(&object, "Ready")["status"] == "False");
        found.map(|it| it["message"].to_string()).ok_or(object["status"].to_string())
    })
    .await
}

async fn may(account: &Api, question: &str) -> bool {
    let question: Vec<_> = ["auth", "can-i"].into_iter().chain(question.split(' ')).collect();
    account.kubectl(&question).await.stdout == "yes\n"
}

#[tokio::test]
async fn a_confined_member_gets_copies_in_its_namespaces_and_the_rest_is_reported() {
    let kind = "PriorityClass.scheduling.k8s.io";
    let fleet = fleet(1).allow_kind(kind).unregistered().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let (shop, bank) = (federated_namespace(&fleet, "shop").await, fleet.namespace("bank").await);
    let other = federated_namespace(&fleet, "other").await;
    let mark = member.mark();
    join(&fleet, &["--member-namespace", &shop, "--member-namespace", &bank]).await;
    assert_eq!(host.get(MEMBER, "", "eu-1").await["spec"]["namespaces"], json!([shop, bank]));
    member.wait_data(&shop, "app", json!({"key": "first"})).await;
    host.wait_ready("Propagation", &shop, "all").await;
    assert_says(&problem(host, &other, "all", "NamespaceNotAllowed").await, &[&other]);

    // A selector sees the member's own namespaces, and a rollout watches all of them for consumers.
    let everywhere = json!({
        "sources": [{"kind": "ConfigMap", "namespace": other, "name": "app", "as": "shared"}],
        "placement": {"selector": {}},
        "target": {"namespaceSelector": {}},
        "rollout": {},
    });
    host.apply(propagation("", "everywhere", everywhere)).await;
    member.wait_data(&bank, "shared", json!({"key": "first"})).await;
    member.wait_data(&bank, "shared", edit(host, &other, "second").await).await;
    let ready = host.wait_ready("ClusterPropagation", "", "everywhere").await;
    assert_eq!(ready["status"]["copyCounts"]["desired"], 2);
    let api_version = "scheduling.k8s.io/v1";
    let class = json!({"apiVersion": api_version, "kind": "PriorityClass", "metadata": {"name": bank}, "value": 1});
    host.apply(class).await;
    let sources = json!([{"apiVersion": api_version, "kind": "PriorityClass", "name": bank}]);
    host.apply(propagation(
        "",
        "class",
        json!({"sources": sources, "placement": {"selector": {}}}),
    ))
    .await;
    assert_says(&problem(host, "", "class", "NamespaceNotAllowed").await, &["cluster-scoped"]);

    member.apply(config_map(&shop, "app", json!({"key": "drifted"}))).await;
    member.wait_data(&shop, "app", json!({"key": "first"})).await;
    fleet.confed(&["diff", "-n", &shop]).await.success();
    let diff = fleet.confed(&["diff", "-n", &other]).await;
    assert_ne!(diff.code, 0);
    assert_says(&(diff.stdout + &diff.stderr), &["spec.namespaces"]);
    assert_says(&fleet.confed(&["doctor"]).await.stdout, &["confed has all that it needs"]);
    host.delete("ConfigMap", &shop, "app").await;
    host.apply(config_map(&shop, "next", json!({}))).await;
    member.wait_gone("ConfigMap", &shop, "app").await;

    let name = format!("confed-{}", fleet.federation);
    let requests = member.requests_since(mark).await;
    let is_refused = |it: &confed_testbed::Audited| it.code == 403 && it.user.ends_with(&name);
    // Join itself waits out the first refusals, while the new binding spreads.
    requests.matching(|it| is_refused(it) && it.name != "kube-system").assert_none();

    // One namespace without its Role does not stop the other.
    member.delete("RoleBinding", &bank, &name).await;
    fleet.operator.restart().await;
    member.wait_data(&shop, "app", edit(host, &shop, "third").await).await;
    problem(host, "", "everywhere", "Forbidden").await;
    assert_says(&fleet.confed(&["doctor"]).await.stdout, &["confed may not", &bank]);
}

#[tokio::test]
async fn joining_again_narrows_keeps_or_moves_the_rights() {
    let fleet = fleet(1).unregistered().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let shop = federated_namespace(&fleet, "shop").await;
    let bank = federated_namespace(&fleet, "bank").await;
    let name = format!("confed-{}", fleet.federation);
    join(&fleet, &["--restart-workloads"]).await;
    host.wait_ready("Propagation", &bank, "all").await;
    let token = member.service_account_token(NAMESPACE, &name, 600).await;
    let account = Api::new(member.kubeconfig().with_token(&token));

    join(&fleet, &["--member-namespace", &shop]).await;
    join(&fleet, &[]).await;
    problem(host, &bank, "all", "NamespaceNotAllowed").await;
    member.wait_data(&shop, "app", edit(host, &shop, "second").await).await;
    assert!(may(&account, &format!("patch deployments -n {shop}")).await);
    for question in [&format!("get secrets -n {bank}"), "list namespaces", "list pods -A"] {
        assert!(!may(&account, question).await, "{question}");
    }

    let data: Value = edit(host, &bank, "second").await;
    join(&fleet, &["--member-namespace", &bank]).await;
    member.wait_data(&bank, "app", data).await;
    problem(host, &shop, "all", "NamespaceNotAllowed").await;
    assert!(
        !member.exists("Role", &shop, &name).await
            && member.exists("ConfigMap", &shop, "app").await
    );

    let file = member.credentials().file();
    let flags = ["eu-1", "--member-kubeconfig", file.to_str().unwrap()];
    let own =
        fleet.confed(&[&["join"], &flags[..], &["--member-namespace", NAMESPACE]].concat()).await;
    assert_says(&own.failure(), &["cannot be a --member-namespace"]);
    fleet.confed(&[&["unjoin"], &flags[..]].concat()).await.success();
    assert!(!member.exists("RoleBinding", &bank, &name).await);
}
