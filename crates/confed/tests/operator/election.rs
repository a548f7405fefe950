//! Who leads, and how fast another takes over.

use std::time::{Duration, Instant};

use confed_testbed::{
    Fault, Operator, Proxy, QUIET, config_map, eventually, eventually_eq, holds_for, propagation,
};
use serde_json::json;

use crate::operator::setup::{Installation, Pair};

async fn leads(operator: &Operator) -> bool {
    operator.metric("confed_leader", &[]).await == 1.0
}

/// How long after `since` the standby `b` came to hold the Lease.
async fn takeover_time(installation: &Installation, since: Instant) -> Duration {
    eventually("b to hold the Lease", async || {
        let lease = installation.lease().await;
        lease["spec"]["holderIdentity"].as_str().is_some_and(|holder| holder.starts_with("b_"))
    })
    .await;
    since.elapsed()
}

#[tokio::test]
async fn a_standby_takes_over_within_2_seconds_of_a_clean_stop() {
    // A busy machine can slow one handover, but cannot speed one up.
    let mut times = Vec::new();
    while times.last().is_none_or(|time| *time >= Duration::from_secs(2)) {
        assert!(times.len() < 3, "{times:?}");
        let installation = Installation::new().await;
        let (leader, standby) = (installation.leader().await, installation.standby().await);
        assert!(!leads(&standby).await);
        assert_eq!(leader.terminate().await.code, 0);
        times.push(takeover_time(&installation, Instant::now()).await);
        standby.wait_leading().await;
        assert_eq!(installation.lease().await["spec"]["leaseTransitions"], 1);
    }
    println!("takeover after a clean stop: {times:?}");
}

#[tokio::test]
async fn a_standby_takes_over_within_20_seconds_of_a_crash_and_not_before_the_gate_shuts() {
    let installation = Installation::new().await;
    let (leader, standby) = (installation.leader().await, installation.standby().await);
    let crash = Instant::now();
    leader.kill();
    let time = takeover_time(&installation, crash).await;
    println!("takeover after a crash: {time:?}");
    assert!((10..20).contains(&time.as_secs()), "{time:?}");
    standby.wait_leading().await;
}

#[tokio::test]
async fn a_leader_cut_off_from_the_host_stands_down_and_leads_again_in_the_same_process() {
    let installation = Installation::new().await;
    let proxy = Proxy::start(&installation.host);
    let operator = installation.pod("a").kubeconfig(&proxy.kubeconfig()).start().await;
    operator.wait_leading().await;
    let cut = Instant::now();
    proxy.inject(Fault::Hang, |request| request.is_for("leases"));
    eventually("it to stand down", async || !leads(&operator).await).await;
    assert!(cut.elapsed() < Duration::from_secs(15), "{:?}", cut.elapsed());
    assert_eq!(operator.http("/healthz").await.unwrap().0, 200);
    proxy.heal();
    operator.wait_leading().await;
}

#[tokio::test]
async fn a_connection_that_dies_in_silence_is_replaced_before_the_lease_runs_out() {
    let installation = Installation::new().await;
    let proxy = Proxy::start(&installation.host);
    let operator = installation.pod("a").kubeconfig(&proxy.kubeconfig()).start().await;
    operator.wait_leading().await;
    let old = proxy.requests().iter().rfind(|it| it.is_for("leases")).unwrap().connection;
    let cut = Instant::now();
    proxy.silence_connections();
    let renewal = eventually("a renewal on a new connection", async || {
        let mut requests = proxy.requests().into_iter();
        requests.find(|it| it.is_for("leases") && it.is_write() && it.connection > old)
    });
    let pause = renewal.await.at.duration_since(cut);
    assert!(pause < Duration::from_secs(15), "{pause:?}");
}

#[tokio::test]
async fn a_thawed_leader_writes_nothing_and_stands_by() {
    let pair = Pair::new().await;
    let proxy = Proxy::start(&pair.member);
    let frozen = pair.leader().await;
    pair.join_as("eu-1", &proxy.kubeconfig(), &[]).await.success();
    let ns = pair.host.namespace("frozen").await;
    pair.host.apply(config_map(&ns, "app", json!({"v": "1"}))).await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    let spec = json!({"sources": sources, "placement": {"selector": {}}});
    pair.host.apply(propagation(&ns, "app", spec)).await;
    pair.host.wait_ready("Propagation", &ns, "app").await;
    assert!(frozen.metrics().await.get("confed_member_ready", &[]).is_some());

    // These edits wait in the frozen leader's sockets, and are the first thing that it sees.
    frozen.freeze();
    pair.host.apply(config_map(&ns, "app", json!({"v": "2"}))).await;
    pair.member.delete("ConfigMap", &ns, "app").await;
    let successor = frozen.replica().start().await;
    pair.member.wait_data(&ns, "app", json!({"v": "2"})).await;
    pair.host.apply(config_map(&ns, "app", json!({"v": "3"}))).await;
    pair.member.wait_data(&ns, "app", json!({"v": "3"})).await;
    let writes = || proxy.count(|request| request.is_write() && request.is_for("configmaps"));
    let before = writes();

    frozen.thaw();
    eventually_eq("its role", Ok((200, "standby\n".into())), || frozen.http("/readyz")).await;
    holds_for("no write", QUIET, async || writes() == before).await;
    assert_eq!(frozen.metrics().await.get("confed_member_ready", &[]), None);
    assert!(leads(&successor).await);

    successor.terminate().await;
    pair.host.apply(config_map(&ns, "app", json!({"v": "4"}))).await;
    pair.member.wait_data(&ns, "app", json!({"v": "4"})).await;
}

#[tokio::test]
async fn a_restore_of_the_host_ends_the_term() {
    let pair = Pair::new().await;
    let operator = pair.leader().await;
    let snapshot = pair.host.snapshot().await;
    let version = async || {
        pair.host.get("Lease", "confed-system", "confed").await["metadata"]["resourceVersion"]
            .take()
    };
    for _ in 0..2 {
        let seen = version().await;
        eventually("a renewal", async || version().await != seen).await;
    }
    pair.host.restore(&snapshot).await;
    // On a slow machine the restore outlasts the mandate, which ends the term as well.
    eventually("a second term", async || operator.logs().matches("became the leader").count() >= 2)
        .await;
    operator.wait_leading().await;
    let log = operator.logs();
    let reason = log.lines().find(|line| line.contains("no longer the leader")).unwrap();
    println!("{reason}");
    assert!(reason.contains("went backwards") || reason.contains("in time"), "{reason}");
}
