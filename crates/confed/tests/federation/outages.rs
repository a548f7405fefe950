//! No shared fate, and state instead of events.

use std::time::Duration;

use confed_testbed::{Exchange, Fault, eventually, eventually_eq};
use serde_json::json;
use tokio::time::sleep;

use crate::federation::setup::*;

fn writes_copy(request: &Exchange) -> bool {
    request.is_write() && request.is_for("configmaps")
}

#[tokio::test]
async fn a_frozen_member_delays_nobody_and_catches_up_when_thawed() {
    let (fleet, ns) =
        in_namespace(options().members(2).own_server(1).private().await, "frozen").await;
    fill(&fleet.host, &ns, 20, "0").await;
    fleet.propagate(&ns, "p", selected(json!({}))).await;
    let [healthy, frozen] = [&fleet.members[0], &fleet.members[1]];
    let sorted_times = async |edits: std::ops::RangeInclusive<u32>| {
        let mut times = Vec::new();
        for edit in edits {
            let (name, start) = (format!("c{}", edit % 20), std::time::Instant::now());
            fleet.host.apply(sent(&ns, &name, v(edit))).await;
            healthy.wait_data(&ns, &name, v(edit)).await;
            times.push(start.elapsed());
        }
        times.sort();
        times
    };
    let before = sorted_times(1001..=1040).await;
    frozen.freeze();
    let during = sorted_times(1..=200).await;
    // Loose, for a loaded machine: the benchmark's case `frozen` has the exact ratio.
    assert!(during[100] <= 3 * before[20] + Duration::from_millis(500), "{before:?} {during:?}");
    // Waiting for the frozen member would take until a request to it timed out.
    assert!(during[199].as_secs() < 10, "{during:?}");
    let status = status_of(&fleet, &ns, "p", |status| {
        status["memberCounts"] == json!({"placed": 2, "synced": 1, "unreachable": 1})
    })
    .await;
    assert_eq!(
        status["members"][0],
        json!({"name": "eu-2", "state": "Unreachable", "reason": "Timeout"})
    );
    frozen.thaw();
    for edit in 181..=200 {
        frozen.wait_data(&ns, &format!("c{}", edit % 20), v(edit)).await;
    }

    frozen.stop();
    fill(&fleet.host, &ns, 21, "while down").await;
    fleet.host.wait_reason("Propagation", &ns, "p", "MemberUnreachable").await;
    frozen.resume().await;
    wait_count(&fleet, &ns, "synced", 42).await;
    assert!(frozen.list("ConfigMap", &ns).await.iter().all(|copy| copy["data"] == v("while down")));
}

#[tokio::test]
async fn a_member_that_always_refuses_is_retried_at_a_bounded_rate_with_a_named_cause() {
    let (fleet, ns) = private("refusals").await;
    fill(&fleet.host, &ns, 40, "0").await;
    fleet.propagate(&ns, "p", selected(json!({}))).await;
    let proxy = fleet.members[1].proxy();
    for (code, reason) in [(403, "Forbidden"), (429, "Throttled")] {
        proxy.inject(Fault::Status(code), writes_copy);
        fill(&fleet.host, &ns, 40, reason).await;
        fleet.members[0].wait_data(&ns, "c39", v(reason)).await;
        assert_eq!(wait_problem(&fleet, &ns, reason).await["member"], "eu-2");
        let (before, start) = (proxy.count(writes_copy), std::time::Instant::now());
        sleep(QUIET).await;
        let retries = proxy.count(writes_copy) - before;
        assert!(
            retries as f64 <= 40.0 + 12.0 * start.elapsed().as_secs_f64(),
            "{retries} retries after {code}"
        );
        proxy.heal();
        wait_count(&fleet, &ns, "synced", 80).await;
    }
    assert!(
        fleet
            .operator
            .metric("confed_throttled_total", &[("member", "eu-2"), ("by", "server")])
            .await
            > 0.0
    );
}

#[tokio::test]
async fn lost_replies_resets_and_server_errors_end_in_the_right_copies() {
    let (fleet, ns) = private("lossy").await;
    let member = &fleet.members[0];
    fleet.propagate(&ns, "p", selected(pruning())).await;
    for (round, fault) in [Fault::LoseReply, Fault::LoseReply, Fault::Reset, Fault::Status(500)]
        .into_iter()
        .enumerate()
    {
        member.proxy().inject_times(5, fault, writes_copy);
        fill(&fleet.host, &ns, 5, &round.to_string()).await;
        for number in 0..5 {
            member.wait_data(&ns, &format!("c{number}"), v(round)).await;
        }
    }
    assert_eq!(wait_count(&fleet, &ns, "synced", 10).await["copyCounts"]["conflicts"], 0);
    member.proxy().inject_times(1, Fault::LoseReply, writes_copy);
    fleet.host.delete("ConfigMap", &ns, "c0").await;
    status_of(&fleet, &ns, "p", |status| {
        status["copyCounts"]["desired"] == 8 && status["copyCounts"]["unwanted"] == 0
    })
    .await;
    wait_held(member, &ns, 4).await;
}

#[tokio::test]
async fn the_next_start_finishes_the_writes_and_deletes_that_a_kill_cut_short() {
    let (fleet, ns) = private("killed").await;
    let member = &fleet.members[0];
    fill(&fleet.host, &ns, 100, "1").await;
    let more = json!({"prune": true, "pruneAfter": "0s", "pruneLimit": "100%"});
    for (spec, held) in [(selected(more.clone()), 100), (spec(json!([]), more), 0)] {
        member.proxy().inject_times(50, Fault::Delay(std::time::Duration::ZERO), writes_copy);
        member.proxy().inject(Fault::Hang, writes_copy);
        declare(&fleet, &ns, spec).await;
        wait_held(member, &ns, 50).await;
        fleet.crash_operator().await;
        member.proxy().heal();
        fleet.operator.start().await;
        wait_held(member, &ns, held).await;
    }
}

#[tokio::test]
async fn a_fresh_edit_goes_ahead_of_a_catch_up() {
    let (fleet, ns) = private("priority").await;
    let member = &fleet.members[0];
    fleet.host.apply(confed_testbed::config_map(&ns, "urgent", v(1))).await;
    fleet.propagate(&ns, "urgent", named("urgent", json!({}))).await;
    fleet
        .host
        .patch(
            "MemberCluster",
            "",
            "eu-1",
            json!({"spec": {"limits": {"qps": 5, "burst": 1, "concurrency": 1}}}),
        )
        .await;
    fill(&fleet.host, &ns, 200, "1").await;
    declare(&fleet, &ns, selected(json!({}))).await;
    eventually("the catch-up to start", || async {
        member.names("ConfigMap", &ns).await.len() > 2
    })
    .await;
    fleet.host.apply(confed_testbed::config_map(&ns, "urgent", v(2))).await;
    member.wait_data(&ns, "urgent", v(2)).await;
    assert!(member.names("ConfigMap", &ns).await.len() < 150);
    assert!(fleet.operator.metric("confed_queue_depth", &[("member", "eu-1")]).await > 0.0);
}

#[tokio::test]
async fn a_write_that_a_frozen_leader_left_in_flight_is_repaired_when_it_lands() {
    let (fleet, ns) = private("flight").await;
    let member = &fleet.members[0];
    fleet.propagate(&ns, "p", selected(pruning())).await;
    member.proxy().inject_times(1, Fault::Delay(Duration::from_secs(3600)), writes_copy);
    fill(&fleet.host, &ns, 1, "1").await;
    eventually("the create to be on its way", || async { member.proxy().count(writes_copy) == 1 })
        .await;
    fleet.operator.freeze();
    fleet.host.delete("ConfigMap", &ns, "c0").await;
    let free = json!({"spec": {"holderIdentity": null}});
    fleet.host.patch("Lease", confed_testbed::NAMESPACE, "confed", free).await;
    let successor = fleet.operator.replica().start().await;
    successor.wait_leading().await;
    wait_held(&fleet.members[1], &ns, 0).await;

    let mark = member.mark();
    member.proxy().heal();
    let writes =
        || async { member.writes_since(mark).await.in_namespace(&ns).succeeded().summary() };
    eventually_eq("the writes", ["create configmaps c0", "delete configmaps c0"], writes).await;
}
