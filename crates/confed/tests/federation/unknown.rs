//! Unknown is not absent.

use std::time::Duration;

use confed_testbed::{Exchange, Fault, config_map, eventually, eventually_eq, never, propagation};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::federation::setup::*;

#[tokio::test]
async fn cutting_off_the_host_and_then_a_member_deletes_nothing() {
    let (fleet, ns) = private("cut").await;
    fill(&fleet.host, &ns, 5, "1").await;
    fleet.propagate(&ns, "p", selected(pruning())).await;
    let marks = [fleet.members[0].mark(), fleet.members[1].mark()];
    for (value, outlasts_the_lease) in [("2", false), ("3", true)] {
        // The host is cut off for two pauses, and a leader stands down 8 to 10 s into that.
        let pause = if outlasts_the_lease { QUIET } else { QUIET / 2 };
        for proxy in [fleet.host_proxy(), fleet.members[0].proxy()] {
            proxy.cut().await;
            sleep(pause).await;
        }
        if outlasts_the_lease {
            let leader = || fleet.operator.metric("confed_leader", &[]);
            eventually_eq("confed_leader", 0.0, leader).await;
        }
        fleet.host_proxy().heal();
        fleet.members[0].proxy().heal();
        fill(&fleet.host, &ns, 1, value).await;
        fleet.wait_data(&ns, "c0", v(value)).await;
    }
    sleep(QUIET).await;
    for (member, mark) in fleet.members.iter().zip(marks) {
        assert_eq!(
            member.writes_since(mark).await.in_namespace(&ns).summary(),
            ["update configmaps c0"; 2]
        );
    }
}

#[tokio::test]
async fn a_start_while_the_hosts_lists_are_slow_writes_nothing() {
    let (fleet, ns) = private("slow").await;
    fill(&fleet.host, &ns, 5, "1").await;
    fleet.propagate(&ns, "p", selected(pruning())).await;
    // It would take the copies over, if their owner seemed gone or seemed not to want them.
    fleet
        .host
        .apply(propagation(&ns, "rival", named("c0", json!({"overrides": [{"data": v(2)}]}))))
        .await;
    fleet.operator.terminate().await;
    let (host, mark) = (fleet.host_proxy(), fleet.members[0].mark());
    let lists_sources = |request: &Exchange| {
        request.is_list()
            && request.is_for("configmaps")
            && request.parameter("labelSelector").is_some()
    };
    let earlier = host.count(lists_sources);
    host.inject(Fault::Delay(2 * QUIET), lists_sources);
    for (resource, delay) in [("memberclusters", QUIET), ("propagations", 2 * QUIET)] {
        host.inject_times(1, Fault::Delay(delay), move |request| {
            request.is_list() && request.is_for(resource)
        });
    }
    fleet.operator.start().await;
    never("readiness", QUIET, || async {
        fleet.operator.metric("confed_propagation_ready", &[]).await > 0.0
    })
    .await;
    fleet.operator.wait_leading().await;
    eventually("a list of sources", || async { host.count(lists_sources) > earlier }).await;
    eventually("the copies to be compared", || async {
        fleet.operator.metric("confed_copies", &[("state", "synced")]).await == 10.0
    })
    .await;
    fleet.members[0].writes_since(mark).await.in_namespace(&ns).assert_none();
}

#[tokio::test]
async fn a_propagation_that_cannot_be_decoded_keeps_its_copies_and_stops_no_other() {
    let (fleet, ns) = private("undecodable").await;
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.propagate(&ns, "p", selected(pruning())).await;
    // As a later release might have it.
    let modes = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/mode/enum/-";
    fleet
        .host
        .patch(
            "CustomResourceDefinition",
            "",
            "propagations.confed.dev",
            json!([{"op": "add", "path": modes, "value": "Future"}]),
        )
        .await;
    eventually("the new schema", || {
        fleet.host.try_patch("Propagation", &ns, "p", json!({"spec": {"mode": "Future"}}))
    })
    .await;
    assert_says(&wait_problem(&fleet, &ns, "Undecodable").await, "spec.mode");
    let mark = fleet.members[0].mark();

    fleet.operator.restart().await;
    fleet
        .host
        .apply(propagation(&ns, "rival", named("c0", json!({"overrides": [{"data": v(2)}]}))))
        .await;
    fleet.host.apply(config_map(&ns, "other", v(1))).await;
    fleet.propagate(&ns, "other", named("other", json!({}))).await;
    fleet.host.wait_reason("Propagation", &ns, "rival", "Conflict").await;
    assert_eq!(
        fleet.members[0].writes_since(mark).await.in_namespace(&ns).summary(),
        ["create configmaps other"]
    );
}

#[tokio::test]
async fn a_relist_after_compaction_notices_deletions_on_the_host_and_in_a_member() {
    let (fleet, ns) =
        in_namespace(options().members(1).own_server(0).proxied().private().await, "compact").await;
    fill(&fleet.host, &ns, 2, "1").await;
    fleet.propagate(&ns, "p", selected(pruning())).await;
    let member = &fleet.members[0];
    member.proxy().cut().await;
    member.delete("ConfigMap", &ns, "c0").await;
    member.compact().await;
    member.proxy().heal();
    member.wait_data(&ns, "c0", v(1)).await;

    fleet.host_proxy().cut().await;
    fleet.host.delete("ConfigMap", &ns, "c1").await;
    fleet.host.compact().await;
    fleet.host_proxy().heal();
    member.wait_gone("ConfigMap", &ns, "c1").await;
}

#[tokio::test]
async fn silently_dropped_watches_are_noticed_within_a_minute_and_counted() {
    let (fleet, ns) = private("silent").await;
    fill(&fleet.host, &ns, 2, "1").await;
    fleet.propagate(&ns, "p", selected(json!({}))).await;
    let member = &fleet.members[0];
    let counted = async |cluster| {
        let labels = [("member", cluster), ("reason", "silent")];
        fleet.operator.metric("confed_watch_restarts_total", &labels).await > 0.0
    };
    // A watch that is being renewed at that instant escapes, so it may take another round.
    for value in ["2", "3", "4"] {
        fleet.host_proxy().silence_watches();
        member.proxy().silence_watches();
        fill(&fleet.host, &ns, 1, value).await;
        member.delete("ConfigMap", &ns, "c1").await;
        confed_testbed::eventually_within("both to converge", Duration::from_secs(60), || async {
            member.exists("ConfigMap", &ns, "c1").await
                && member.get("ConfigMap", &ns, "c0").await["data"] == v(value)
        })
        .await;
        if counted("(host)").await && counted("eu-1").await {
            return;
        }
    }
    panic!("no silent watch was counted");
}

#[tokio::test]
async fn a_propagation_that_is_nested_too_deeply_to_parse_gets_one_status() {
    let (fleet, ns) = shared("deep").await;
    let patch = json!([{"op": "add", "path": "/data/x", "value": "DEEP"}]);
    let object = propagation(&ns, "p", named("app", json!({"overrides": [{"patch": patch}]})));
    let text =
        object.to_string().replace("\"DEEP\"", &format!("{}{}", "[".repeat(200), "]".repeat(200)));
    let (file, mark) = (confed_testbed::scratch_file("deep.json", text), fleet.host.mark());
    fleet.host.kubectl(&["create", "-f", file.to_str().unwrap()]).await.success();
    let stalled = ["wait", "--for=condition=Stalled", "--timeout=90s", "-n", &ns, "propagation/p"];
    fleet.host.kubectl(&stalled).await.success();
    sleep(QUIET).await;
    assert_eq!(
        fleet.host.writes_since(mark).await.in_namespace(&ns).summary(),
        ["update propagations/status p"]
    );
    fleet.host.kubectl(&["delete", "-n", &ns, "propagation/p"]).await.success();
}

#[tokio::test]
async fn a_copy_does_not_go_back_when_it_passes_to_a_propagation_whose_source_is_stale() {
    let (fleet, ns) = private("behind").await;
    let (host, member) = (fleet.host_proxy(), &fleet.members[0]);
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.propagate(&ns, "p", selected(json!({}))).await;
    // Every watch is opened again, and those of ConfigMaps are never answered.
    host.inject(Fault::Hang, |request| request.is_watch() && request.is_for("configmaps"));
    host.reset_connections().await;
    fill(&fleet.host, &ns, 1, "2").await;
    let by_name = json!([{"kind": "ConfigMap", "namespace": ns, "name": "c0"}]);
    fleet.propagate("", "rival", spec(by_name, json!({}))).await;
    member.wait_data(&ns, "c0", v(2)).await;

    fleet.host.delete("ClusterPropagation", "", "rival").await;
    let owner = format!("{ns}/p");
    let passed =
        |copy: &serde_json::Value| copy["metadata"]["annotations"]["confed.dev/owner"] == owner;
    assert_eq!(member.wait_for("ConfigMap", &ns, "c0", passed).await["data"], v(2));
}

#[tokio::test]
async fn a_host_that_cannot_show_its_record_holds_writes_back_and_blames_no_claim() {
    let (fleet, ns) = private("undecided").await;
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.propagate(&ns, "p", selected(json!({}))).await;
    fleet.host_proxy().inject(Fault::Status(500), |it| it.path.ends_with("/confed-progress"));
    let reason = |status: &Value| status["members"][0]["reason"].clone();
    let status = status_of(&fleet, &ns, "p", |status| reason(status).is_string()).await;
    assert_eq!(reason(&status), "Connecting");
    let mark = fleet.members[0].mark();
    fill(&fleet.host, &ns, 1, "2").await;
    sleep(QUIET).await;
    fleet.members[0].writes_since(mark).await.in_namespace(&ns).assert_none();
    fleet.host_proxy().heal();
    fleet.members[0].wait_data(&ns, "c0", v(2)).await;
}

#[tokio::test]
async fn watches_that_keep_failing_end_ready_with_the_cause() {
    let (fleet, ns) = private("unwatched").await;
    let (host, member) = (fleet.host_proxy(), &fleet.members[0]);
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.propagate(&ns, "p", selected(json!({}))).await;
    let source = json!([{"kind": "ConfigMap", "namespace": ns, "name": "c0", "as": "wide"}]);
    let target = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns}}});
    fleet.propagate("", "wide", spec(source, json!({"target": target}))).await;

    // With 200, the watch is accepted and then breaks.
    for (code, resource, kind, namespace, name) in [
        (503, "configmaps", "Propagation", &*ns, "p"),
        (200, "configmaps", "Propagation", &ns, "p"),
        (429, "namespaces", "ClusterPropagation", "", "wide"),
    ] {
        member.proxy().inject(Fault::Status(code), move |it| it.is_watch() && it.is_for(resource));
        member.proxy().reset_connections().await;
        let failed = fleet.host.wait_reason(kind, namespace, name, "WatchFailed").await;
        assert_eq!(failed["status"]["memberCounts"]["synced"], 1, "{code}");
        member.proxy().heal();
        fleet.host.wait_ready(kind, namespace, name).await;
    }
    let logs = fleet.operator.logs();
    assert!(logs.lines().any(|it| it.contains("WARN") && it.contains("cannot watch")), "{logs}");

    // On the host, sources are polled instead, for as long as that works.
    host.inject(Fault::Status(200), |it| it.is_watch() && it.is_for("configmaps"));
    host.reset_connections().await;
    fill(&fleet.host, &ns, 1, "2").await;
    member.wait_data(&ns, "c0", v(2)).await;
    host.inject(Fault::Status(503), |it| it.is_list() && it.is_for("configmaps"));
    let stale = fleet.host.wait_reason("Propagation", &ns, "p", "SourceUnreadable").await;
    assert_eq!(stale["status"]["memberCounts"]["synced"], 0);
    host.heal();
    fleet.host.wait_ready("Propagation", &ns, "p").await;
}

#[tokio::test]
async fn a_stored_ready_stands_after_a_restart_only_until_a_source_is_edited() {
    let (fleet, ns) = private("restart").await;
    fill(&fleet.host, &ns, 1, "1").await;
    fleet.propagate(&ns, "p", selected(json!({}))).await;
    fleet.operator.terminate().await;
    let slow = Fault::Delay(Duration::from_secs(3600));
    fleet.members[1].proxy().inject(slow, |it| it.is_list() && it.is_for("configmaps"));
    let mark = fleet.host.mark();
    fleet.operator.restart().await;
    sleep(2 * QUIET).await;
    fleet.host.writes_since(mark).await.in_namespace(&ns).assert_none();

    fill(&fleet.host, &ns, 1, "2").await;
    let edited = std::time::Instant::now();
    fleet.host.wait_reason("Propagation", &ns, "p", "Progressing").await;
    // Loose, for a loaded machine, and yet well inside the 30 s for which a status can stand.
    assert!(edited.elapsed().as_secs() < 12, "{:?}", edited.elapsed());
}
