//! Memory follows what is federated, not what is in the clusters.

use confed_testbed::{labelled, secret};
use serde_json::json;

use crate::federation::setup::*;

const MIB: usize = 1 << 20;

const UNRELATED_MIB: usize = 500;

/// The most resident memory that the process has had, in bytes.
pub(crate) fn peak(pid: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

#[tokio::test]
async fn unrelated_secrets_in_the_host_and_a_member_cost_no_memory() {
    let (fleet, ns) = in_namespace(options().members(0).private().await, "bulk").await;
    // The host is its own member, so that the same Secrets are in both.
    fleet.host.register_member("self", &fleet.host.kubeconfig(), &json!({})).await;
    let small = |value| labelled(secret(&ns, "small", v(value)), json!({"send": "yes"}));
    fleet.host.apply(small(1)).await;
    let sources = json!([
        {"kind": "Secret", "name": "small", "as": "copy"},
        {"kind": "Secret", "selector": {"matchLabels": {"send": "also"}}},
    ]);
    fleet.propagate(&ns, "p", spec(sources, json!({}))).await;
    // The edit is behind all else in the host's watch.
    let peak_after = async |edit: u32| {
        let data = fleet.host.apply(small(edit)).await["data"].take();
        fleet.host.wait_for("Secret", &ns, "copy", |copy| copy["data"] == data).await;
        peak(fleet.operator.process().id())
    };
    let before = peak_after(2).await;
    assert!(before > MIB);

    let large = secret(&ns, "NAME", v("x".repeat(MIB / 4))).to_string();
    let path = format!("/api/v1/namespaces/{ns}/secrets");
    for n in 0..UNRELATED_MIB * 4 {
        let body = large.replacen("NAME", &format!("large{n}"), 1);
        fleet
            .host
            .send("POST", &path, &[("content-type", "application/json")], body)
            .await
            .unwrap();
    }
    let watching = peak_after(3).await;
    fleet.operator.restart().await;
    let listing = peak_after(4).await;
    let most = before + 16 * MIB;
    assert!(watching.max(listing) < most, "{before} bytes, then {watching}, then {listing}");
}
