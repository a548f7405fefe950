//! `confed unjoin`.

use confed_testbed::{
    ApiServer, Cli, Exchange, Fault, NAMESPACE, Proxy, Signal, config_map, eventually, propagation,
};
use serde_json::json;

use crate::operator::setup::{CONFED, Pair, assert_refused};

/// The kinds of the objects with the account's name that the member has.
async fn traces(pair: &Pair) -> Vec<&'static str> {
    let mut found = Vec::new();
    for (kind, namespace) in [
        ("ClusterRole", ""),
        ("ServiceAccount", NAMESPACE),
        ("ClusterRoleBinding", ""),
        ("Role", NAMESPACE),
        ("RoleBinding", NAMESPACE),
        ("FlowSchema", ""),
        ("PriorityLevelConfiguration", ""),
    ] {
        if pair.member.exists(kind, namespace, &pair.account()).await {
            found.push(kind);
        }
    }
    found
}

#[tokio::test]
async fn the_account_removes_itself_and_the_copies_stay() {
    let pair = Pair::new().await;
    let _operator = pair.leader().await;
    pair.join(&["--flow-control"]).await.success();
    let ns = pair.host.namespace("unjoin").await;
    pair.host.apply(config_map(&ns, "app", json!({"v": "1"}))).await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    let spec = json!({"sources": sources, "placement": {"selector": {}}, "prune": true, "pruneAfter": "1s"});
    pair.host.apply(propagation(&ns, "app", spec)).await;
    let copy = pair.member.wait_data(&ns, "app", json!({"v": "1"})).await;
    pair.member.wait_exists("FlowSchema", "", &pair.account()).await;
    let owner = pair.member.get("ClusterRole", "", &pair.account()).await["metadata"]["uid"].take();
    let confed = pair.as_operator().await;

    let said = pair.confed(&["unjoin", "eu-1"]).await;
    assert!(!said.stderr.contains("warning"), "{said:?}");
    assert_eq!(said.success(), "eu-1 unjoined; its copies stay\n");
    assert!(!pair.host.exists("MemberCluster", "", "eu-1").await);
    assert!(!pair.host.exists("Secret", NAMESPACE, "eu-1").await);
    let claim = format!("confed-claim-{}", pair.federation);
    assert!(!pair.member.exists("Lease", NAMESPACE, &claim).await);
    let refused = async || confed.try_get("ConfigMap", &ns, "app").await.is_err();
    eventually("the token to stop working", refused).await;
    assert_eq!(pair.member.get("ConfigMap", &ns, "app").await, copy);

    // These servers have no garbage collector, so what it would remove is still there.
    assert_eq!(traces(&pair).await, ["ClusterRoleBinding", "Role", "RoleBinding"]);
    for (kind, namespace) in
        [("ClusterRoleBinding", ""), ("Role", NAMESPACE), ("RoleBinding", NAMESPACE)]
    {
        let object = pair.member.get(kind, namespace, &pair.account()).await;
        assert_eq!(object["metadata"]["ownerReferences"][0]["uid"], owner, "{kind}");
    }
}

#[tokio::test]
async fn the_callers_kubeconfig_removes_everything_but_only_from_the_right_cluster() {
    let pair = Pair::new().await;
    pair.join(&[]).await.success();
    let unjoin = async |cluster: &ApiServer| {
        let file = format!("--member-kubeconfig={}", cluster.kubeconfig().file().display());
        pair.confed(&["unjoin", "eu-1", &file]).await
    };
    assert_refused(unjoin(&pair.host).await, "leads to another cluster");
    assert_eq!(traces(&pair).await.len(), 5);
    unjoin(&pair.member).await.success();
    assert_eq!(traces(&pair).await, [""; 0]);
}

#[tokio::test]
async fn a_member_that_never_answers_is_unjoined_and_the_rest_is_spelled_out() {
    let pair = Pair::new().await;
    let proxy = Proxy::start(&pair.member);
    pair.join_as("eu-1", &proxy.kubeconfig(), &[]).await.success();
    proxy.inject(Fault::Hang, |_| true);
    let said = pair.confed(&["unjoin", "eu-1"]).await;
    assert!(said.code == 1 && said.stderr.contains("no answer within 10s"), "{said:?}");
    assert!(!pair.host.exists("MemberCluster", "", "eu-1").await);
    assert!(!pair.host.exists("Secret", NAMESPACE, "eu-1").await);

    for command in said.stderr.lines().filter_map(|line| line.strip_prefix("  kubectl ")) {
        pair.member.kubectl(&command.split(' ').collect::<Vec<_>>()).await.success();
    }
    assert_eq!(traces(&pair).await, [""; 0]);
}

#[tokio::test]
async fn unjoining_a_duplicate_leaves_the_first_name_its_access() {
    let pair = Pair::new().await;
    pair.join(&[]).await.success();
    pair.host.register_member("twin", &pair.member.kubeconfig(), &json!({})).await;
    let said = pair.confed(&["unjoin", "twin", "--federation", &pair.federation]).await;
    assert!(said.code == 0 && said.stderr.contains("still the member \"eu-1\""), "{said:?}");
    assert_eq!(traces(&pair).await.len(), 5);
}

#[tokio::test]
async fn a_wrong_namespace_is_refused_and_a_rerun_removes_what_was_left() {
    let pair = Pair::new().await;
    let operator = pair.leader().await;
    pair.join(&["--flow-control"]).await.success();
    pair.member.wait_exists("FlowSchema", "", &pair.account()).await;
    operator.terminate().await;
    let astray = pair.confed(&["unjoin", "eu-1", "--confed-namespace=default", "-n=other"]).await;
    assert!(astray.stderr.contains("-n has no effect"), "{astray:?}");
    assert_refused(astray, "check --confed-namespace");

    pair.host.delete("MemberCluster", "", "eu-1").await;
    let again = ["unjoin", "eu-1", "--federation", &pair.federation];
    pair.confed(&again).await.success();
    assert!(!pair.host.exists("Secret", NAMESPACE, "eu-1").await);
    assert_eq!(traces(&pair).await, ["ClusterRoleBinding", "Role", "RoleBinding"]);
    assert_refused(pair.confed(&again).await, "there is no member");
}

#[tokio::test]
async fn a_purge_needs_the_right_cluster_and_a_suspension_of_its_own() {
    let pair = Pair::new().await;
    pair.join(&[]).await.success();
    let purge = async |name: &str, more: &[&str]| {
        let common = ["unjoin", name, "--purge", "--dry-run", "--federation", &pair.federation];
        pair.confed(&[&common, more].concat()).await
    };
    let host = format!("--member-kubeconfig={}", pair.host.kubeconfig().file().display());
    assert_refused(purge("eu-1", &[&host]).await, "lead to another cluster");
    pair.host.register_member("unseen", &pair.member.kubeconfig(), &json!({})).await;
    assert_refused(purge("unseen", &[&host]).await, "not known which cluster");
    assert_refused(
        purge("eu-1", &["--allow-kind=Servise"]).await,
        "cannot search eu-1 for Servise",
    );

    let edit = async |patch| pair.host.patch("MemberCluster", "", "eu-1", patch).await;
    let purged_at = |at: &str| json!({"metadata": {"annotations": {"confed.dev/purging": at}}, "spec": {"suspend": true}});
    edit(purged_at("1")).await;
    assert_refused(purge("eu-1", &[]).await, "suspended");
    edit(purged_at("2")).await;
    let member = format!("--member-kubeconfig={}", pair.member.kubeconfig().file().display());
    let said = purge("eu-1", &[&member, "--allow-kind=Service"]).await;
    assert!(said.code == 0 && said.stderr.contains("ConfigMap, Secret, Service"), "{said:?}");
}

#[tokio::test]
async fn an_account_that_may_not_delete_itself_fails_the_unjoin() {
    let pair = Pair::new().await;
    pair.join(&[]).await.success();
    let confed = pair.as_operator().await;
    let mut rules = pair.member.get("Role", NAMESPACE, &pair.account()).await["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["serviceaccounts"]));
    pair.member.patch("Role", NAMESPACE, &pair.account(), json!({"rules": rules})).await;
    let is_refused =
        async || confed.try_get("ServiceAccount", NAMESPACE, &pair.account()).await.is_err();
    eventually("the right to go", is_refused).await;

    let said = pair.confed(&["unjoin", "eu-1"]).await;
    assert!(said.code == 1 && said.stderr.contains("may still be valid"), "{said:?}");
    assert!(traces(&pair).await.contains(&"ServiceAccount"));
}

#[tokio::test]
async fn an_interrupted_purge_says_that_the_member_is_suspended_and_can_be_run_again() {
    let pair = Pair::new().await;
    let (_operator, proxy) = (pair.leader().await, Proxy::start(&pair.member));
    pair.join_as("eu-1", &proxy.kubeconfig(), &[]).await.success();
    let ns = pair.host.namespace("interrupted").await;
    pair.host.apply(config_map(&ns, "app", json!({"v": "1"}))).await;
    let spec =
        json!({"sources": [{"kind": "ConfigMap", "name": "app"}], "placement": {"selector": {}}});
    pair.host.apply(propagation(&ns, "app", spec)).await;
    pair.member.wait_data(&ns, "app", json!({"v": "1"})).await;

    let is_delete = |it: &Exchange| it.is_write() && it.is_for("configmaps");
    let before = proxy.count(is_delete);
    proxy.inject(Fault::Hang, is_delete);
    let arguments = ["unjoin", "eu-1", "--purge", "--yes"];
    let purge = Cli::new(CONFED, &pair.host.kubeconfig()).spawn(&arguments);
    eventually("the delete", || async { proxy.count(is_delete) > before }).await;
    purge.signal(Signal::INT);
    assert_refused(purge.wait().await, "interrupted. eu-1 may be left suspended");
    assert_eq!(pair.host.get("MemberCluster", "", "eu-1").await["spec"]["suspend"], true);

    proxy.heal();
    pair.confed(&arguments).await.success();
    assert!(!pair.member.exists("ConfigMap", &ns, "app").await);
}
