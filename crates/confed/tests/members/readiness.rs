//! The Ready condition names the cause.

use confed_testbed::{
    Authority, Fault, NAMESPACE, Port, Proxy, condition, eventually, eventually_eq, scratch_file,
    secret, unique,
};
use serde_json::json;

use crate::members::{
    MEMBER, assert_says, edit, events, federated_namespace, fleet, hasten, not_ready,
};

#[tokio::test]
async fn each_way_to_be_unreachable_has_its_reason_and_harms_no_other_member() {
    let fleet = fleet(1).private().await;
    let (host, server) = (&fleet.host, &fleet.members[0]);
    let good = server.kubeconfig();
    let closed = Port::reserve();
    let (throttling, failing) = (Proxy::start(server), Proxy::start(server));
    throttling.inject(Fault::Status(429), |_| true);
    failing.inject(Fault::Status(500), |_| true);
    // A label too long for DNS fails in the resolver itself, so no query leaves this machine.
    let nameless = good.clone().with_server(&format!("https://{}.invalid", "a".repeat(70)));
    let cases = [
        (
            "dns",
            nameless.with_cluster_field("tls-server-name", "localhost"),
            "DNSFailed",
            "resolve",
        ),
        (
            "closed",
            good.clone().with_server(&format!("https://{}", closed.address())),
            "ConnectionFailed",
            "refused",
        ),
        ("tls", good.clone().with_ca(&Authority::generate().pem()), "TLSFailed", "certificate"),
        ("revoked", good.clone().with_token("wrong-token"), "Unauthorized", "401"),
        ("anonymous", good.clone().with_user(json!({})), "Forbidden", "403"),
        ("throttled", throttling.kubeconfig(), "Throttled", "429"),
        ("failing", failing.kubeconfig(), "ServerError", "500"),
    ];
    for (name, credentials, ..) in &cases {
        host.register_member(name, credentials, &json!({})).await;
    }
    for (name, _, reason, word) in cases {
        assert_says(&not_ready(host, name, reason).await, &[word]);
        eventually_eq("its events", [format!("Warning {reason}")], || events(host, name)).await;
        let ready = fleet.operator.metrics().await.get("confed_member_ready", &[("member", name)]);
        assert_eq!(ready, Some(0.0), "{name}");
    }
    let ns = federated_namespace(&fleet, "reasons").await;
    server.wait_data(&ns, "app", edit(host, &ns, "second").await).await;

    let tries = throttling.requests();
    let seconds = tries[0].at.elapsed().as_secs() as usize;
    assert!(tries.len() <= 2 * seconds + 2, "{} tries in {seconds} s", tries.len());
    assert!(!fleet.operator.logs().contains("wrong-token"));
}

#[tokio::test]
async fn a_kubeconfig_that_runs_programs_or_reads_files_is_refused_before_any_use() {
    let fleet = fleet(1).proxied().unregistered().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let good = member.credentials();
    let file = scratch_file("token", good.token());
    let witness = file.with_file_name(unique("ran"));
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [witness]});
    let user = |field: &str, value| good.clone().with_user(json!({field: value}));
    let cases = [
        ("exec", user("exec", exec)),
        ("auth-provider", user("auth-provider", json!({"name": "oidc", "config": {}}))),
        ("tokenFile", user("tokenFile", json!(file))),
        ("client-certificate", user("client-certificate", json!(file))),
        ("client-key", user("client-key", json!(file))),
        (
            "certificate-authority",
            good.clone().with_cluster_field("certificate-authority", json!(file)),
        ),
    ];
    for (field, credentials) in &cases {
        host.register_member(&field.to_lowercase(), credentials, &json!({})).await;
    }
    for (field, _) in cases {
        assert_says(&not_ready(host, &field.to_lowercase(), "InvalidKubeconfig").await, &[field]);
    }
    let stalled = host.get(MEMBER, "", "exec").await;
    assert_eq!(condition(&stalled, "Stalled")["status"], "True");
    assert!(!witness.exists());
    assert_eq!(member.proxy().count(|_| true), 0);
}

#[tokio::test]
async fn a_missing_secret_is_named_and_each_mending_is_picked_up() {
    let fleet = fleet(2).stopped().private().await;
    let (host, [a, b]) = (&fleet.host, &fleet.members[..]) else { unreachable!() };
    host.delete("Secret", NAMESPACE, &b.name).await;
    let ns = federated_namespace(&fleet, "missing").await;
    fleet.operator.start().await;
    a.wait_exists("ConfigMap", &ns, "app").await;
    assert_says(&not_ready(host, &b.name, "SecretMissing").await, &["confed-system/eu-2"]);

    host.apply(secret(NAMESPACE, &b.name, json!({"value": "token: [hunter2"}))).await;
    assert_says(&not_ready(host, &b.name, "SecretKeyMissing").await, &["kubeconfig"]);

    host.patch(MEMBER, "", &b.name, json!({"spec": {"credentials": {"key": "value"}}})).await;
    let message = not_ready(host, &b.name, "InvalidKubeconfig").await;
    assert!(!(message + &fleet.operator.logs()).contains("hunter2"));

    host.apply(secret(NAMESPACE, &b.name, json!({"value": b.kubeconfig().text()}))).await;
    let member = host.wait_ready(MEMBER, "", &b.name).await;
    assert_eq!(member["status"]["conditions"].as_array().unwrap().len(), 1);
    b.wait_exists("ConfigMap", &ns, "app").await;
}

#[tokio::test]
async fn a_blip_goes_unreported_and_a_hung_member_times_out_and_comes_back() {
    let fleet = fleet(1).proxied().stopped().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    hasten(host).await;
    fleet.operator.start().await;
    let ns = federated_namespace(&fleet, "hung").await;
    eventually_eq("its events", ["Normal Ready"], || events(host, &member.name)).await;

    let is_probe = |it: &confed_testbed::Exchange| it.path.ends_with("/kube-system");
    let (proxy, mark) = (member.proxy(), host.mark());
    let probes = proxy.count(is_probe);
    proxy.inject_times(1, Fault::Status(503), is_probe);
    eventually("more probes", || async { proxy.count(is_probe) >= probes + 4 }).await;
    host.writes_since(mark).await.of("memberclusters/status").assert_none();

    proxy.inject(Fault::Hang, |_| true);
    proxy.silence_connections();
    not_ready(host, &member.name, "Timeout").await;
    let data = edit(host, &ns, "meanwhile").await;
    proxy.heal();
    host.wait_ready(MEMBER, "", &member.name).await;
    member.wait_data(&ns, "app", data).await;
    let story = ["Normal Ready", "Warning Timeout", "Normal Ready"];
    eventually_eq("its events", story, || events(host, &member.name)).await;
}

#[tokio::test]
async fn a_member_that_refuses_the_claim_is_only_reported_on() {
    let fleet = fleet(1).proxied().stopped().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    member.proxy().inject(Fault::Status(403), |it| it.is_for("leases") && it.is_write());
    let ns = federated_namespace(&fleet, "unclaimed").await;
    fleet.operator.start().await;
    assert_says(&not_ready(host, &member.name, "ClaimFailed").await, &["Lease", "403"]);
    host.wait_for("Propagation", &ns, "all", |it| condition(it, "Ready")["status"] == "False")
        .await;
    assert_eq!(member.proxy().count(|it| it.is_write() && !it.is_for("leases")), 0);

    member.proxy().heal();
    member.wait_exists("ConfigMap", &ns, "app").await;
}

#[tokio::test]
async fn an_operator_that_may_not_read_the_secret_says_so() {
    let fleet = fleet(1).proxied().stopped().private().await;
    fleet.host_proxy().inject(Fault::Status(403), |it| it.is_for("secrets"));
    fleet.operator.start().await;
    assert_says(&not_ready(&fleet.host, "eu-1", "SecretUnreadable").await, &["confed-system/eu-1"]);
    fleet.host_proxy().heal();
    fleet.wait_members_ready().await;
}
