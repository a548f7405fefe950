//! Members come, change and go while the operator runs.

use confed_testbed::{Fault, NAMESPACE, Proxy, QUIET, condition, eventually, holds_for, never};
use serde_json::json;
use tokio::time::sleep;

use crate::members::{
    MEMBER, assert_says, edit, federated_namespace, fleet, hasten, not_ready, propagate,
};

#[tokio::test]
async fn a_member_gets_what_its_labels_ask_for_and_keeps_it_when_it_goes() {
    let fleet = fleet(1).proxied().unregistered().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let ns = fleet.namespace("comes").await;
    let first = edit(host, &ns, "first").await;
    propagate(host, &ns, json!({"matchLabels": {"tier": "gold"}})).await;

    fleet.register(member).await;
    let status = host.wait_ready(MEMBER, "", &member.name).await["status"].take();
    let system = member.get("Namespace", "", "kube-system").await;
    assert_eq!(status["clusterID"], system["metadata"]["uid"]);
    let version = member.request("GET", "/version", &json!(null)).await.unwrap();
    assert_eq!(status["kubernetesVersion"], version["gitVersion"]);
    assert!(!member.exists("ConfigMap", &ns, "app").await);

    host.patch(MEMBER, "", &member.name, json!({"metadata": {"labels": {"tier": "gold"}}})).await;
    member.wait_data(&ns, "app", first.clone()).await;
    let labels = [("member", member.name.as_str())];
    assert_eq!(fleet.operator.metric("confed_member_ready", &labels).await, 1.0);
    assert_eq!(fleet.operator.metric("confed_member_claimed", &labels).await, 1.0);

    host.delete(MEMBER, "", &member.name).await;
    eventually("its series to go", || async {
        !fleet.operator.metrics().await.text().contains("member=\"eu-1\"")
    })
    .await;
    let requests = member.proxy().count(|_| true);
    edit(host, &ns, "second").await;
    sleep(QUIET).await;
    assert_eq!(member.proxy().count(|_| true), requests);
    assert_eq!(member.get("ConfigMap", &ns, "app").await["data"], first);
}

#[tokio::test]
async fn a_member_pointed_at_another_cluster_fills_that_one() {
    let fleet = fleet(2).unregistered().private().await;
    let (host, [old, new]) = (&fleet.host, &fleet.members[..]) else { unreachable!() };
    let ns = federated_namespace(&fleet, "repointed").await;
    host.register_member("a", &old.kubeconfig(), &json!({})).await;
    old.wait_exists("ConfigMap", &ns, "app").await;

    host.register_member("a", &new.kubeconfig(), &json!({})).await;
    new.wait_exists("ConfigMap", &ns, "app").await;
    new.wait_data(&ns, "app", edit(host, &ns, "second").await).await;
    assert_eq!(old.get("ConfigMap", &ns, "app").await["data"]["key"], "first");
    let id = new.get("Namespace", "", "kube-system").await["metadata"]["uid"].take();
    host.wait_for(MEMBER, "", "a", |it| it["status"]["clusterID"] == id).await;
}

#[tokio::test]
async fn the_second_name_of_a_cluster_is_refused_even_if_the_first_is_down_at_a_restart() {
    let fleet = fleet(1).proxied().private().await;
    let (host, first) = (&fleet.host, &fleet.members[0]);
    let second = Proxy::start(first);
    host.register_member("alias", &second.kubeconfig(), &json!({})).await;
    assert_says(&not_ready(host, "alias", "DuplicateCluster").await, &["eu-1"]);
    let ns = federated_namespace(&fleet, "twice").await;
    first.wait_exists("ConfigMap", &ns, "app").await;

    fleet.operator.terminate().await;
    first.proxy().inject(Fault::Hang, |_| true);
    let data = edit(host, &ns, "second").await;
    fleet.operator.start().await;
    eventually("a verdict on the alias", || async {
        fleet.operator.metrics().await.get("confed_member_ready", &[("member", "alias")])
    })
    .await;
    holds_for("the refusal", QUIET, || async {
        condition(&host.get(MEMBER, "", "alias").await, "Ready")["reason"] == "DuplicateCluster"
    })
    .await;
    assert_eq!(second.count(|it| it.is_write() || it.is_watch()), 0);

    host.delete(MEMBER, "", &first.name).await;
    host.wait_ready(MEMBER, "", "alias").await;
    first.wait_data(&ns, "app", data).await;
}

#[tokio::test]
async fn a_member_registered_as_suspended_is_not_even_claimed() {
    let fleet = fleet(1).proxied().stopped().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let spec = |suspend| json!({"spec": {"suspend": suspend, "flowControl": suspend}});
    host.patch(MEMBER, "", &member.name, spec(true)).await;
    let ns = federated_namespace(&fleet, "suspended").await;
    fleet.operator.start().await;
    host.wait_reason(MEMBER, "", &member.name, "Suspended").await;
    never("a write", QUIET, || async { member.proxy().count(|it| it.is_write()) > 0 }).await;

    host.patch(MEMBER, "", &member.name, spec(false)).await;
    member.wait_exists("ConfigMap", &ns, "app").await;
}

#[tokio::test]
async fn an_idle_fleet_and_a_restart_write_nothing_to_members_and_no_status() {
    let fleet = fleet(2).proxied().stopped().private().await;
    let host = &fleet.host;
    hasten(host).await;
    host.patch(MEMBER, "", "eu-1", json!({"spec": {"flowControl": true}})).await;
    host.register_member("revoked", &fleet.members[0].kubeconfig().with_token("x"), &json!({}))
        .await;
    let ns = federated_namespace(&fleet, "idle").await;
    fleet.operator.start().await;
    fleet.wait_data(&ns, "app", json!({"key": "first"})).await;
    host.wait_for(MEMBER, "", "eu-1", |it| condition(it, "FlowControl")["status"] == "True").await;
    not_ready(host, "revoked", "Unauthorized").await;
    fleet.wait_members_ready().await;
    fleet.operator.terminate().await;

    // A SelfSubjectReview is a question, though it is sent as a POST.
    let is_write =
        |it: &confed_testbed::Exchange| it.is_write() && !it.is_for("selfsubjectreviews");
    let writes = || fleet.members.iter().map(|it| it.proxy().count(is_write)).sum::<usize>();
    let probes = || fleet.members[1].proxy().count(|it| it.path.ends_with("/kube-system"));
    let (before, probed, mark) = (writes(), probes(), host.mark());
    fleet.operator.restart().await;
    eventually("several probes", || async { probes() >= probed + 5 }).await;
    assert_eq!(writes(), before);
    let on_host = host.writes_since(mark).await;
    on_host
        .matching(|it| it.resource.starts_with("memberclusters") || it.name == "confed-progress")
        .assert_none();
    assert!(host.exists("Lease", NAMESPACE, "confed-progress").await);
}

#[tokio::test]
async fn a_member_without_the_namespace_gets_it_with_its_claim() {
    let fleet = fleet(1).own_server(0).unregistered().private().await;
    let member = &fleet.members[0];
    assert!(!member.exists("Namespace", "", NAMESPACE).await);
    fleet.host.register_member("a", &member.certificate_kubeconfig(), &json!({})).await;
    let status = fleet.host.wait_ready(MEMBER, "", "a").await["status"].take();
    assert!(status["credentialsExpireAt"].is_string());
    let claim = member.get("Lease", NAMESPACE, &format!("confed-claim-{}", fleet.federation)).await;
    let host_id = &fleet.host.get("Namespace", "", "kube-system").await["metadata"]["uid"];
    assert_eq!(&claim["spec"]["holderIdentity"], host_id);
}
