//! What one namespace brings cannot hurt the others.

use std::{ops::Range, time::Duration};

use confed_testbed::{
    Exchange, Fleet, config_map, eventually_within, holds_for, labelled, propagation,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::federation::{memory::peak, setup::*};

const LARGE: usize = 900 << 10;
const SLOW: Duration = Duration::from_secs(240);

async fn create_large(fleet: &Fleet, namespace: &str, numbers: Range<usize>) {
    let template = sent(namespace, "NAME", v(format!("NAME{}", "x".repeat(LARGE)))).to_string();
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    for n in numbers {
        let body = template.replacen("NAME", &format!("c{n}"), 2);
        fleet
            .host
            .send("POST", &path, &[("content-type", "application/json")], body)
            .await
            .unwrap();
    }
}

async fn wait_status(fleet: &Fleet, namespace: &str, what: &str, wanted: impl Fn(&Value) -> bool) {
    eventually_within(what, SLOW, || async {
        wanted(&fleet.host.get("Propagation", namespace, "p").await["status"])
    })
    .await;
}

#[tokio::test]
async fn the_worst_tenant_fails_alone_keeps_its_copies_and_stays_within_the_memory_limit() {
    let (fleet, neighbour) = in_namespace(options().members(1).private().await, "neighbour").await;
    let (hoarder, member) = (fleet.namespace("hoarder").await, &fleet.members[0]);
    let edit_arrives = async |value: u32| {
        fleet.host.apply(config_map(&neighbour, "app", v(value))).await;
        member.wait_data(&neighbour, "app", v(value)).await;
    };
    let has_copies = |count: u32| {
        move |status: &Value| {
            status["copyCounts"]["synced"] == count && status["copyCounts"]["unwanted"] == 0
        }
    };
    declare(&fleet, &neighbour, named("app", json!({}))).await;
    edit_arrives(1).await;
    let idle = peak(fleet.operator.process().id());

    // Large sources, which are read once more before one of them is pruned.
    create_large(&fleet, &hoarder, 0..200).await;
    declare(&fleet, &hoarder, selected(pruning())).await;
    edit_arrives(2).await;
    wait_status(&fleet, &hoarder, "200 copies", has_copies(200)).await;
    fleet.host.delete("ConfigMap", &hoarder, "c199").await;
    wait_status(&fleet, &hoarder, "the prune", has_copies(199)).await;
    assert!(!member.exists("ConfigMap", &hoarder, "c199").await);
    let taken = peak(fleet.operator.process().id()) - idle;
    println!("200 sources took {} MiB", taken >> 20);
    assert!(taken < 200 * LARGE * 3 / 2, "{} MiB", taken >> 20);

    // One of them under 1,190 names, and all of them 256 times.
    for p in 0..70 {
        let name = |n| json!({"kind": "ConfigMap", "name": "c0", "as": format!("p{p}-{n}")});
        let spec = json!({"sources": Vec::from_iter((0..17).map(name)), "placement": {"members": ["none"]}});
        fleet.host.create(propagation(&hoarder, &format!("names{p}"), spec)).await;
    }
    let repeated = vec![selected(json!({}))["sources"][0].clone(); 256];
    let spec = json!({"sources": repeated, "placement": {"members": ["none"]}});
    fleet.host.create(propagation(&hoarder, "repeated", spec)).await;
    edit_arrives(3).await;
    assert!(peak(fleet.operator.process().id()) < 1 << 30);

    // The operator starts beside more than the budget.
    fleet.operator.terminate().await;
    let mark = member.mark();
    create_large(&fleet, &hoarder, 200..295).await;
    fleet.operator.restart().await;
    edit_arrives(4).await;
    let is_refused = |status: &Value| problem(status, "OverBudget").is_some();
    wait_status(&fleet, &hoarder, "the refusal", is_refused).await;
    edit_arrives(5).await;
    member.writes_since(mark).await.in_namespace(&hoarder).assert_none();

    for n in 200..295 {
        fleet.host.delete("ConfigMap", &hoarder, &format!("c{n}")).await;
    }
    let has_recovered = |status: &Value| !is_refused(status);
    wait_status(&fleet, &hoarder, "the recovery", has_recovered).await;
    assert!(peak(fleet.operator.process().id()) < 1 << 30);
}

#[tokio::test]
async fn hundreds_of_selectors_share_their_lists_and_a_restart_changes_no_status() {
    const COUNT: usize = 300;
    let (fleet, ns) = in_namespace(options().members(1).proxied().private().await, "many").await;
    stream::iter(0..COUNT)
        .for_each_concurrent(8, async |n| {
            let (name, labels) = (format!("c{n}"), json!({"app": n.to_string()}));
            let sources = json!([{"kind": "ConfigMap", "selector": {"matchLabels": labels}}]);
            fleet.host.create(labelled(config_map(&ns, &name, v(n)), labels)).await;
            fleet.host.create(propagation(&ns, &name, spec(sources, json!({})))).await;
        })
        .await;
    eventually_within("each to have its one copy", SLOW, || async {
        let all = fleet.host.list("Propagation", &ns).await;
        all.iter().map(|it| &it["status"]).all(|status| {
            status["copyCounts"]["synced"] == 1 && status["conditions"][0]["status"] == "True"
        })
    })
    .await;

    let path = format!("/namespaces/{ns}/configmaps");
    let is_fetch = |it: &Exchange| it.is_list() && it.path.contains(&path);
    let (before, mark) = (fleet.host_proxy().count(is_fetch), fleet.host.mark());
    fleet.operator.restart().await;
    fleet.members[0].delete("ConfigMap", &ns, "c299").await;
    fleet.members[0].wait_exists("ConfigMap", &ns, "c299").await;
    holds_for("no other status to be written", QUIET, || async {
        let writes = fleet.host.writes_since(mark).await.in_namespace(&ns).except("events");
        writes.matching(|it| it.name != "c299").summary().is_empty()
    })
    .await;
    let lists = fleet.host_proxy().count(is_fetch) - before;
    assert!(lists < COUNT / 5, "{lists} lists");

    let mark = fleet.host.mark();
    fleet.confed(&["diff", "-n", &ns]).await.success();
    let requests = fleet.host.requests_since(mark).await.in_namespace(&ns).of("configmaps");
    assert!(requests.summary().len() < 5, "{:?}", requests.summary());
}
