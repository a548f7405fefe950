//! One host at a time: restored hosts, second hosts and takeover.

use confed_testbed::{
    Api, Cli, Exchange, Fleet, Host, Member, NAMESPACE, Operator, Proxy, QUIET, config_map,
    eventually, never,
};
use serde_json::{Value, json};

use crate::members::{
    BINARY, MEMBER, assert_says, edit, events, federated_namespace, fleet, not_ready, propagate,
};

const REQUEST: &str = "confed.dev/takeover";

async fn claim(fleet: &Fleet, member: &Member) -> Value {
    member.wait_exists("Lease", NAMESPACE, &format!("confed-claim-{}", fleet.federation)).await
}

async fn mark(fleet: &Fleet, member: &Member) -> Value {
    claim(fleet, member).await["metadata"]["annotations"]["confed.dev/progress"].take()
}

/// Edits `app` until the member has a mark that was recorded after this call began.
async fn write_and_mark(fleet: &Fleet, member: &Member, ns: &str) {
    let record = fleet.host.get("Lease", NAMESPACE, "confed-progress").await;
    let record = record["metadata"]["annotations"]["confed.dev/record"].as_str().unwrap();
    let count = serde_json::from_str::<Value>(record).unwrap()["count"].as_u64().unwrap();
    member.wait_data(ns, "app", edit(&fleet.host, ns, "after the backup").await).await;
    eventually("a later mark", || async {
        let mark = mark(fleet, member).await;
        mark.as_str().unwrap().split('.').nth(1).unwrap().parse::<u64>().unwrap() > count
    })
    .await;
}

/// Counts the requests that could change a member, from now on.
fn writes_from_now(proxy: &Proxy) -> impl Fn() -> usize {
    let before = proxy.count(Exchange::is_write);
    move || proxy.count(Exchange::is_write) - before
}

async fn ask_for_takeover(host: &Api) -> Value {
    let client = confed_client::Cluster::from_config(host.kubeconfig().config().await).unwrap();
    confed_cluster_registry::request_takeover(&client, "eu-1").await.unwrap();
    host.get(MEMBER, "", "eu-1").await["metadata"]["annotations"][REQUEST].take()
}

async fn wait_ignored(host: &Api, times: usize) {
    eventually("the request to be ignored", || async {
        let events = events(host, "eu-1").await;
        events.iter().filter(|event| *event == "Warning TakeoverIgnored").count() == times
    })
    .await;
}

#[tokio::test]
async fn a_host_restored_from_a_snapshot_writes_to_no_member_until_each_is_taken_over() {
    let fleet = fleet(2).proxied().private().await;
    let (host, [changed, untouched]) = (&fleet.host, &fleet.members[..]) else { unreachable!() };
    let everywhere = federated_namespace(&fleet, "everywhere").await;
    let ns = fleet.namespace("canary").await;
    let old = edit(host, &ns, "in the backup").await;
    propagate(host, &ns, json!({"matchLabels": {"stage": "canary"}})).await;
    changed.wait_data(&ns, "app", old.clone()).await;
    fleet.wait_data(&everywhere, "app", json!({"key": "first"})).await;
    fleet.operator.terminate().await;
    let snapshot = host.snapshot().await;

    fleet.operator.restart().await;
    host.apply(config_map(&ns, "later", json!({}))).await;
    changed.wait_exists("ConfigMap", &ns, "later").await;
    write_and_mark(&fleet, changed, &ns).await;
    fleet.operator.terminate().await;
    host.restore(&snapshot).await;

    let writes = [changed, untouched].map(|member| writes_from_now(member.proxy()));
    fleet.operator.start().await;
    for member in &fleet.members {
        let message = not_ready(host, &member.name, "HostRestored").await;
        assert_says(&message, &[&format!("confed takeover {}", member.name)]);
    }
    assert_eq!(fleet.operator.metric("confed_member_claimed", &[]).await, 0.0);
    let newer = edit(host, &everywhere, "second").await;
    never("a write", QUIET, || async { writes.iter().any(|count| count() > 0) }).await;

    // The host now makes new marks, and is restarted; neither may unfence the other member.
    fleet.confed(&["takeover", &untouched.name]).await.success();
    untouched.wait_data(&everywhere, "app", newer).await;
    write_and_mark(&fleet, untouched, &everywhere).await;
    fleet.operator.restart().await;
    untouched.wait_data(&everywhere, "app", edit(host, &everywhere, "third").await).await;
    never("a write", QUIET, || async { writes[0]() > 0 }).await;
    assert!(changed.exists("ConfigMap", &ns, "later").await);

    fleet.confed(&["takeover"]).await.success();
    changed.wait_data(&ns, "app", old).await;
    changed.wait_gone("ConfigMap", &ns, "later").await;
}

#[tokio::test]
async fn a_host_restored_under_a_running_operator_is_fenced_despite_a_request_in_the_backup() {
    let fleet = fleet(1).proxied().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let ns = federated_namespace(&fleet, "live").await;
    member.wait_exists("ConfigMap", &ns, "app").await;
    fleet.operator.terminate().await;
    ask_for_takeover(host).await;
    let snapshot = host.snapshot().await;

    fleet.operator.start().await;
    host.wait_for(MEMBER, "", "eu-1", |it| it["metadata"]["annotations"][REQUEST].is_null()).await;
    write_and_mark(&fleet, member, &ns).await;
    let mark = member.mark();
    host.restore(&snapshot).await;
    not_ready(host, "eu-1", "HostRestored").await;
    wait_ignored(host, 1).await;
    tokio::time::sleep(QUIET).await;
    member.writes_since(mark).await.in_namespace(&ns).assert_none();

    fleet.confed(&["takeover"]).await.success();
    member.wait_data(&ns, "app", json!({"key": "first"})).await;
}

#[tokio::test]
async fn a_rebuilt_host_takes_its_copies_back_in_place_and_the_old_one_stops() {
    let (fleet, second) = tokio::join!(fleet(1).proxied().private(), Host::take());
    let (first, member) = (&fleet.host, &fleet.members[0]);
    let ns = federated_namespace(&fleet, "rebuilt").await;
    let copy = member.wait_exists("ConfigMap", &ns, "app").await;
    fleet.operator.terminate().await;
    let spent = ask_for_takeover(first).await;
    fleet.operator.start().await;
    first.wait_for(MEMBER, "", "eu-1", |it| it["metadata"]["annotations"][REQUEST].is_null()).await;

    // The second host is filled from Git, where the first one's request was exported too.
    let route = Proxy::start(member);
    second.ensure_namespace(&ns).await;
    let data = edit(&second, &ns, "from the second host").await;
    propagate(&second, &ns, json!({})).await;
    second.register_member("eu-1", &route.kubeconfig(), &member.labels).await;
    let annotate = json!({"metadata": {"annotations": {REQUEST: spent}}});
    second.patch(MEMBER, "", "eu-1", annotate.clone()).await;
    let operator = Operator::options(BINARY, &second.kubeconfig(), &fleet.federation).start().await;
    let holder = claim(&fleet, member).await["spec"]["holderIdentity"].take();
    let message = not_ready(&second, "eu-1", "ClaimedByAnotherHost").await;
    assert_says(&message, &[holder.as_str().unwrap(), "confed takeover eu-1"]);
    wait_ignored(&second, 1).await;
    never("a write", QUIET, || async { route.count(Exchange::is_write) > 0 }).await;

    Cli::new(BINARY, &second.kubeconfig()).run(&["takeover"]).await.success();
    let taken = member.wait_data(&ns, "app", data.clone()).await;
    assert_eq!(taken["metadata"]["uid"], copy["metadata"]["uid"]);
    not_ready(first, "eu-1", "ClaimedByAnotherHost").await;

    // Nor does its own spent request give the member back to the first host.
    fleet.operator.terminate().await;
    let writes = writes_from_now(member.proxy());
    first.patch(MEMBER, "", "eu-1", annotate).await;
    edit(first, &ns, "from the first host").await;
    fleet.operator.start().await;
    wait_ignored(first, 1).await;
    never("a write", QUIET, || async { writes() > 0 }).await;
    assert_eq!(member.get("ConfigMap", &ns, "app").await["data"], data);
    assert_eq!(operator.metric("confed_member_claimed", &[]).await, 1.0);
}
