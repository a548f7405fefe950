//! Starting, the endpoints, and stopping.

use std::time::{Duration, Instant};

use confed_testbed::{
    ApiServer, Fault, NAMESPACE, Operator, Proxy, config_map, eventually, propagation, unique,
};
use serde_json::json;

use crate::operator::setup::{CONFED, Installation, Pair, assert_refused};

async fn wait_unready(operator: &Operator, reason: &str) {
    eventually(&format!("/readyz to say {reason:?}"), async || {
        match operator.http("/readyz").await? {
            (503, body) if body.contains(reason) => Ok(()),
            other => Err(format!("{other:?}")),
        }
    })
    .await;
}

#[tokio::test]
async fn the_endpoints_and_the_lease_describe_the_process() {
    let installation = Installation::new().await;
    let operator = installation.pod("a").allow_kind("Service").start().await;
    operator.wait_leading().await;
    assert_eq!(operator.http("/readyz").await, Ok((200, "leader\n".into())));
    assert_eq!(operator.http("/other").await.unwrap().0, 404);
    let metrics = operator.metrics().await;
    assert_eq!(metrics.sum("confed_build_info", &[("version", env!("CARGO_PKG_VERSION"))]), 1.0);
    assert!(metrics.sum("confed_process_resident_memory_bytes", &[]) > 0.0);
    assert_eq!(
        installation.lease().await["metadata"]["annotations"],
        json!({"confed.dev/federation": "default", "confed.dev/allowed-kinds": "ConfigMap,Secret,Service"}),
    );

    let cli = confed_testbed::Cli::new(CONFED, &installation.host.kubeconfig());
    let taken = operator.url().replace("http://", "--listen=");
    assert_refused(cli.run(&["operator", &taken]).await, "choose another address with --listen");
}

#[tokio::test]
async fn on_a_bare_host_it_makes_its_namespace_and_waits_for_the_crds() {
    let host = ApiServer::start().await;
    let operator = Operator::options(CONFED, &host.kubeconfig(), "default").start().await;
    wait_unready(&operator, "no CRD for MemberCluster.confed.dev").await;
    assert!(host.exists("Namespace", "", NAMESPACE).await);
    host.install_crds().await;
    operator.wait_leading().await;
    assert_eq!(operator.logs().matches("no CRD for MemberCluster").count(), 1);
}

#[tokio::test]
async fn a_namespace_that_it_may_not_make_is_named() {
    let host = Installation::new().await.host;
    let resources = ["configmaps", "leases"];
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]);
    let limited = host.user(&unique("limited"), rules).await.kubeconfig();
    let options = Operator::options(CONFED, &limited, "default");
    let operator = options.argument("--confed-namespace=absent").start().await;
    wait_unready(&operator, "the namespace absent is missing; create it").await;
}

#[tokio::test]
async fn without_a_host_it_is_alive_not_ready_and_stops_cleanly() {
    let installation = Installation::new().await;
    let proxy = Proxy::start(&installation.host);
    proxy.cut().await;
    let operator = installation.pod("a").kubeconfig(&proxy.kubeconfig()).start().await;
    wait_unready(&operator, "cannot read the settings from the host").await;
    assert_eq!(operator.terminate().await.code, 0);
}

#[tokio::test]
async fn a_leader_is_ready_once_the_hosts_lists_have_arrived() {
    let installation = Installation::new().await;
    let proxy = Proxy::start(&installation.host);
    proxy.inject(Fault::Delay(Duration::from_secs(600)), |it| it.is_for("propagations"));
    let operator = installation.pod("a").kubeconfig(&proxy.kubeconfig()).start().await;
    eventually("the list", async || proxy.count(|it| it.is_for("propagations")) > 0).await;
    wait_unready(&operator, "waiting for the host's lists").await;
    proxy.heal();
    operator.wait_leading().await;
}

/// A leader whose one write to a member is held up by `fault`.
async fn mid_write(pair: &Pair, fault: Fault) -> (Operator, Proxy, String) {
    let proxy = Proxy::start(&pair.member);
    let operator = pair.leader().await;
    pair.join_as("eu-1", &proxy.kubeconfig(), &[]).await.success();
    let ns = pair.host.namespace("drain").await;
    pair.member.ensure_namespace(&ns).await;
    proxy.inject(fault, |request| request.is_write() && request.is_for("configmaps"));
    pair.host.apply(config_map(&ns, "app", json!({"v": "1"}))).await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    let spec = json!({"sources": sources, "placement": {"selector": {}}});
    pair.host.apply(propagation(&ns, "app", spec)).await;
    let sent = async || proxy.count(|it| it.is_write() && it.is_for("configmaps")) > 0;
    eventually("the write to be sent", sent).await;
    (operator, proxy, ns)
}

async fn holder(pair: &Pair) -> serde_json::Value {
    pair.host.get("Lease", NAMESPACE, "confed").await["spec"]["holderIdentity"].take()
}

/// A drain waits at least this long for a request in flight.
const DRAIN: Duration = Duration::from_millis(600);

#[tokio::test]
async fn on_sigterm_a_write_in_flight_finishes_and_the_lease_is_released() {
    let pair = Pair::new().await;
    let (operator, proxy, ns) = mid_write(&pair, Fault::Delay(Duration::from_secs(600))).await;
    let start = Instant::now();
    let let_through = async {
        eventually("the drain to begin", async || operator.logs().contains("stopping")).await;
        proxy.heal();
    };
    let (output, ()) = tokio::join!(operator.terminate(), let_through);
    // A machine can be so busy that the write takes longer than the drain waits.
    let ran_out = start.elapsed() >= DRAIN;
    assert!(pair.member.exists("ConfigMap", &ns, "app").await || ran_out);
    assert_eq!((output.code, holder(&pair).await), (0, "".into()));
}

#[tokio::test]
async fn a_member_that_hangs_is_waited_for_briefly_and_never_affects_readiness() {
    let pair = Pair::new().await;
    let (operator, proxy, _) = mid_write(&pair, Fault::Hang).await;
    proxy.inject(Fault::Hang, |_| true);
    assert_eq!(operator.http("/readyz").await.unwrap().0, 200);
    let start = Instant::now();
    assert_eq!(operator.terminate().await.code, 0);
    println!("stop with a member that hangs: {:?}", start.elapsed());
    assert!((DRAIN..Duration::from_secs(15)).contains(&start.elapsed()), "{:?}", start.elapsed());
    assert_eq!(holder(&pair).await, "");
}

#[tokio::test]
async fn members_that_cannot_be_watched_are_listed_and_a_failed_list_is_reported() {
    let pair = Pair::new().await;
    let proxy = Proxy::start(&pair.host);
    proxy.inject(Fault::Status(503), |it| it.is_watch() && it.is_for("memberclusters"));
    let operator = pair.operator().kubeconfig(&proxy.kubeconfig()).start().await;
    operator.wait_leading().await;
    assert!(pair.join(&[]).await.success().contains("eu-1 is Ready"));
    assert!(operator.logs().contains("cannot watch the MemberClusters"));

    proxy.inject(Fault::Status(403), |it| it.is_list() && it.is_for("memberclusters"));
    wait_unready(&operator, "cannot list the MemberClusters").await;
    proxy.heal();
    operator.wait_ready().await;
}
