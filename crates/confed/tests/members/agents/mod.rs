//! Members that dial in, with the real operator, agent and commands.

mod network;

use confed_testbed::{
    Cli, Fleet, NAMESPACE, Operator, Output, Port, Process, eventually, scratch_file, secret,
    secret_value, unique,
};
use serde_json::json;

use self::network::{Network, URL};
use crate::members::{BINARY, MEMBER, assert_says, edit, federated_namespace, fleet, not_ready};

async fn replica(fleet: &Fleet, port: &Port) -> Operator {
    fleet.operator.replica().argument(&format!("--tunnel-listen={}", port.address())).start().await
}

/// An agent in the first member.
fn agent(fleet: &Fleet, state: &str, token: &str, environment: &[(&str, &str)]) -> Process {
    let file = scratch_file("token", token);
    let arguments = ["agent", "--token-file", file.to_str().unwrap(), "--state-secret", state];
    let mut command = Cli::new(BINARY, &fleet.members[0].credentials()).command(&arguments);
    Process::spawn(command.envs(environment.iter().copied()))
}

async fn logs(agent: &Process, words: &str) {
    eventually(words, || async {
        agent.stderr().contains(words).then_some(()).ok_or(agent.tail())
    })
    .await;
}

async fn run(cli: &Cli, network: &Network, line: &str) -> Output {
    let arguments: Vec<_> = line.split(' ').collect();
    Process::spawn(cli.command(&arguments).envs(network.environment())).wait().await
}

#[tokio::test]
async fn a_member_behind_a_proxy_gets_copies_and_commands_through_a_failover() {
    let fleet = fleet(1).unregistered().stopped().private().await;
    let (host, member) = (&fleet.host, &fleet.members[0]);
    let ports = [Port::reserve(), Port::reserve()];
    let first = replica(&fleet, &ports[0]).await;
    first.wait_leading().await;
    let second = replica(&fleet, &ports[1]).await;
    let network = Network::to(vec![ports[1].address(), ports[0].address()]).await;
    let confed = async |line: &str| run(&fleet.cli, &network, line).await;

    let token = confed(&format!("invite edge --url {URL} --label region=eu")).await.success();
    assert!(token.starts_with("confed1.") && token.split_whitespace().count() == 1, "{token}");
    assert_says(&not_ready(host, "edge", "ConnectionFailed").await, &["agent is not connected"]);
    let agent = agent(&fleet, &unique("agent"), &token, &network.environment());
    let ready = host.wait_ready(MEMBER, "", "edge").await;
    assert_eq!(ready["metadata"]["labels"]["region"], "eu");

    let ns = federated_namespace(&fleet, "edge").await;
    host.apply(secret(&ns, "db", json!({"password": "hunter2"}))).await;
    let sources = json!([{"kind": "Secret", "name": "db"}]);
    fleet.propagate(&ns, "db", json!({"sources": sources, "placement": {"selector": {}}})).await;
    assert_eq!(
        secret_value(&member.wait_exists("Secret", &ns, "db").await, "password").unwrap(),
        "hunter2"
    );
    member.wait_data(&ns, "app", json!({"key": "first"})).await;

    first.terminate().await;
    let data = edit(host, &ns, "second").await;
    member.wait_data(&ns, "app", data).await;
    host.wait_ready("Propagation", &ns, "all").await;
    assert_eq!(second.metric("confed_tunnel_agents", &[]).await, 1.0);
    first.start().await;

    assert_says(&confed("status").await.stdout, &["edge"]);
    confed(&format!("diff -n {ns}")).await.success();
    confed(&format!("explain configmap/app -n {ns} --member edge")).await.success();
    assert_says(&confed("doctor").await.stdout, &["its agent answers", "this host holds it"]);
    host.delete("Propagation", &ns, "db").await;
    confed("prune --member edge --yes").await.success();
    assert!(!member.exists("Secret", &ns, "db").await);

    // As with a kubeconfig, it takes the right to read the member's Secret.
    let resources = [
        "memberclusters",
        "propagations",
        "clusterpropagations",
        "configmaps",
        "namespaces",
        "leases",
    ];
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}]);
    let viewer = Cli::new(BINARY, &host.user(&unique("viewer"), rules).await.kubeconfig());
    let refused = run(&viewer, &network, "prune --member edge --yes").await;
    assert_ne!(refused.code, 0);
    assert_says(&(refused.stdout + &refused.stderr), &["may not read the members' credentials"]);

    let claim = format!("confed-claim-{}", fleet.federation);
    assert!(member.exists("Lease", NAMESPACE, &claim).await);
    confed("unjoin edge").await.success();
    logs(&agent, "key is revoked").await;
    assert!(!member.exists("Lease", NAMESPACE, &claim).await);
    assert!(
        !host.exists("Secret", NAMESPACE, "edge").await && !host.exists(MEMBER, "", "edge").await
    );
    assert!(member.exists("ConfigMap", &ns, "app").await);
    let printed = first.logs() + &second.logs() + &agent.stderr();
    assert!(!printed.contains("hunter2") && !printed.contains(token.trim()));
}

#[tokio::test]
async fn keys_are_rotated_and_revoked_from_the_command_line() {
    let fleet = fleet(1).unregistered().private().await;
    let (host, port, state) = (&fleet.host, Port::reserve(), unique("agent"));
    let url = format!("http://{}", port.address());
    let invite = async |flags: &[&str]| {
        fleet.confed(&[&["invite", "edge", "--url", &url], flags].concat()).await.success()
    };
    let token = invite(&[]).await;
    assert_says(&not_ready(host, "edge", "ConnectionFailed").await, &["--tunnel-listen"]);
    fleet.operator.terminate().await;
    let _operator = replica(&fleet, &port).await;

    fleet.confed(&["rotate-host-key"]).await.success();
    let retire = ["rotate-host-key", "--retire"];
    assert_says(&fleet.confed(&retire).await.failure(), &["still pinned by edge"]);
    let running = agent(&fleet, &state, &token, &[]);
    host.wait_ready(MEMBER, "", "edge").await;
    eventually("the earlier key to be retired", || async { fleet.confed(&retire).await.code == 0 })
        .await;
    let other = agent(&fleet, &unique("agent"), &invite(&["--token-lifetime", "1ms"]).await, &[]);
    assert_says(&other.wait().await.failure(), &["token has expired"]);
    host.wait_ready(MEMBER, "", "edge").await;

    let token = invite(&["--revoke"]).await;
    logs(&running, "key is revoked").await;
    not_ready(host, "edge", "ConnectionFailed").await;
    let doctor = fleet.confed(&["doctor"]).await;
    assert_says(&doctor.stdout, &["agent is not connected", "check the agent's log"]);
    drop(running);
    let running = agent(&fleet, &state, &token, &[]);
    host.wait_ready(MEMBER, "", "edge").await;

    host.delete(MEMBER, "", "edge").await;
    logs(&running, "no MemberCluster uses").await;
    invite(&[]).await;
    logs(&running, "key is revoked").await;
}

#[tokio::test]
async fn invite_and_join_leave_alone_what_is_not_theirs() {
    let fleet = fleet(1).stopped().private().await;
    fleet.host.apply(secret(NAMESPACE, "taken", json!({"key": "value"}))).await;
    for (line, cause) in [
        ("eu-1 --url https://a.test", "confed unjoin eu-1"),
        ("taken --url https://a.test", "has another use"),
        ("confed-tunnel --url https://a.test", "has another use"),
        ("Edge --url https://a.test", "not a valid name"),
        ("edge --url a.test", "such as https://"),
        ("edge --url https://a.test --label a=%", "cannot register"),
        ("edge --url https://a.test --token-lifetime 0s", "such as 1h"),
    ] {
        let arguments: Vec<_> = ["invite"].into_iter().chain(line.split(' ')).collect();
        let refused = fleet.confed(&arguments).await;
        assert_eq!(refused.stdout, "");
        assert_says(&refused.failure(), &[cause]);
    }
    assert_eq!(fleet.host.names("Secret", NAMESPACE).await.len(), 2);

    fleet.confed(&["invite", "edge", "--url", "https://a.test"]).await.success();
    let file = fleet.members[0].credentials().file();
    let join = ["join", "edge", "--member-kubeconfig", file.to_str().unwrap()];
    assert_says(&fleet.confed(&join).await.failure(), &["has an agent"]);
    fleet.confed(&["unjoin", "edge"]).await.success();
    assert!(!fleet.host.exists("Secret", NAMESPACE, "edge").await);
}
