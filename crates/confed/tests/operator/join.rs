//! `confed join` and `confed takeover`.

use confed_testbed::{
    ApiServer, Cli, Fault, Host, NAMESPACE, Operator, Port, Proxy, config_map, eventually,
    propagation, scratch_file, secret, secret_value,
};
use serde_json::json;

use crate::operator::setup::{CONFED, Pair, assert_refused};

#[tokio::test]
async fn an_exec_plugin_is_used_once_and_only_an_expiring_token_is_stored() {
    let pair = Pair::new().await;
    let _operator = pair.leader().await;
    let admin = pair.member.kubeconfig();
    let api = "client.authentication.k8s.io/v1";
    let reply =
        json!({"apiVersion": api, "kind": "ExecCredential", "status": {"token": admin.token()}});
    let script = scratch_file("plugin", format!("echo '{reply}'"));
    let exec =
        json!({"apiVersion": api, "command": "sh", "args": [script], "interactiveMode": "Never"});
    let file = admin.clone().with_user(json!({"exec": exec})).file();

    // The federation's name comes from the operator.
    let join = ["join", "eu-1", "--member-kubeconfig", file.to_str().unwrap()];
    let said = pair.confed(&join).await.success();
    assert!(said.starts_with("eu-1 joined, ") && said.ends_with("eu-1 is Ready\n"), "{said}");
    let stored = pair.stored().await;
    let user = stored["users"][0]["user"].as_object().unwrap();
    assert_eq!(user.keys().collect::<Vec<_>>(), ["token"]);
    assert_ne!(user["token"], admin.token());
    let member = pair.host.get("MemberCluster", "", "eu-1").await;
    assert!(member["status"]["credentialsExpireAt"].is_string(), "{member}");
}

#[tokio::test]
async fn a_healthy_member_is_not_joined_to_an_installation_that_is_not_there() {
    let pair = Pair::new().await;
    let _operator = pair.leader().await;
    let said = pair.join(&[]).await;
    assert!(said.code == 0 && !said.stderr.contains("the host itself"), "{said:?}");
    let stored = pair.stored().await;

    let file = format!("--member-kubeconfig={}", pair.member.kubeconfig().file().display());
    let other = pair.confed(&["join", "eu-1", &file, "--federation=prod"]).await;
    assert_refused(other, "leave out --federation");
    assert_refused(pair.join(&["--confed-namespace=astray"]).await, "check --confed-namespace");
    assert!(!pair.host.exists("Namespace", "", "astray").await);
    assert_eq!(pair.stored().await, stored);

    let said = pair.join_as("home", &pair.host.kubeconfig(), &["--timeout=0"]).await;
    assert!(said.code == 0 && said.stderr.contains("home is the host itself"), "{said:?}");
    pair.confed(&["unjoin", "home"]).await.success();
}

#[tokio::test]
async fn joining_again_keeps_what_was_set_and_mends_a_dead_token() {
    let pair = Pair::new().await;
    let proxy = Proxy::start(&pair.member);
    let direct = pair
        .member
        .kubeconfig()
        .with_ca(&(pair.member.kubeconfig().ca() + &proxy.kubeconfig().ca()));
    let first = ["--label=region=eu", "--allow-kind=Service", "--server", proxy.url()];
    let said = pair.join_as("eu-1", &direct, &first).await;
    assert!(said.stderr.contains("no operator runs"), "{said:?}");
    said.success();
    let rules = pair.member.get("ClusterRole", "", &pair.account()).await["rules"].take();
    let dead = proxy.kubeconfig().with_token("expired").text();
    pair.host.apply(secret(NAMESPACE, "eu-1", json!({"kubeconfig": dead}))).await;
    pair.host.patch("MemberCluster", "", "eu-1", json!({"spec": {"limits": {"qps": 7}}})).await;
    let _operator = pair.leader().await;
    pair.host.wait_reason("MemberCluster", "", "eu-1", "Unauthorized").await;

    let mark = pair.member.mark();
    let said = pair.join_as("eu-1", &direct, &["--label=stage=canary"]).await.success();
    assert!(said.contains("joined again") && said.ends_with("is Ready\n"), "{said}");
    let member = pair.host.get("MemberCluster", "", "eu-1").await;
    assert_eq!(member["metadata"]["labels"], json!({"region": "eu", "stage": "canary"}));
    assert_eq!(member["spec"]["limits"]["qps"], 7);
    assert_eq!(pair.stored().await["clusters"][0]["cluster"]["server"], proxy.url());
    assert_eq!(pair.member.get("ClusterRole", "", &pair.account()).await["rules"], rules);
    let writes = pair.member.writes_since(mark).await.named(&pair.account());
    writes.matching(|write| !write.uri.contains("/token")).assert_none();
}

#[tokio::test]
async fn a_server_is_checked_if_it_can_be_reached_and_trusted_if_not() {
    let pair = Pair::new().await;
    let admin = pair.member.kubeconfig();
    let trusting = admin.clone().with_ca(&(admin.ca() + &pair.host.kubeconfig().ca()));
    let elsewhere = pair.join_as("eu-1", &trusting, &["--server", pair.host.url()]).await;
    assert_refused(elsewhere, &format!("the server {}", pair.host.url()));
    assert!(!pair.host.exists("Secret", NAMESPACE, "eu-1").await);

    // The member is Ready at its old address, and that must not be taken for the answer.
    let _operator = pair.leader().await;
    pair.join(&[]).await.success();
    let closed = Port::reserve();
    let url = format!("https://{}", closed.address());
    let said = pair.join(&["--server", &url, "--token-lifetime=1h", "--timeout=2s"]).await;
    assert!(said.stderr.contains("only the operator can tell"), "{said:?}");
    assert!(said.code == 1 && said.stdout.contains("not Ready"), "{said:?}");
    assert_eq!(pair.stored().await["clusters"][0]["cluster"]["server"], url);
    pair.host.wait_reason("MemberCluster", "", "eu-1", "ConnectionFailed").await;
}

#[tokio::test]
async fn being_ready_with_kept_credentials_does_not_vouch_for_a_new_token() {
    let pair = Pair::new().await;
    let _operator = pair.leader().await;
    pair.join(&["--keep-credentials"]).await.success();
    let closed = Port::reserve();
    let url = format!("https://{}", closed.address());
    let said = pair.join(&["--server", &url, "--timeout=2s"]).await;
    assert!(said.code == 1 && said.stdout.contains("not Ready"), "{said:?}");
}

#[tokio::test]
async fn credentials_are_kept_for_a_proxy_that_refuses_service_accounts() {
    let pair = Pair::new().await;
    let _operator = pair.leader().await;
    let proxy = Proxy::start(&pair.member);
    let admin = format!("Bearer {}", proxy.kubeconfig().token());
    proxy.inject(Fault::Status(401), move |it| it.headers["authorization"] != admin);
    assert_refused(pair.join_as("eu-1", &proxy.kubeconfig(), &[]).await, "--keep-credentials");
    assert!(!pair.host.exists("MemberCluster", "", "eu-1").await);

    let token = scratch_file("token", format!("{}\n", proxy.kubeconfig().token()));
    let by_file = proxy.kubeconfig().with_user(json!({"tokenFile": token}));
    let said = pair.join_as("eu-1", &by_file, &["--keep-credentials"]).await.success();
    assert!(said.ends_with("is Ready\n"), "{said}");
    assert_eq!(
        pair.stored().await["users"][0]["user"],
        json!({"token": proxy.kubeconfig().token()})
    );
}

#[tokio::test]
async fn a_secret_that_another_tool_keeps_is_used_but_never_written_or_deleted() {
    let pair = Pair::new().await;
    let rules = json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}]);
    let weak = pair.member.user(&format!("{}-weak", pair.federation), rules).await.kubeconfig();
    let theirs =
        pair.host.apply(secret(NAMESPACE, "eu-1", json!({"kubeconfig": weak.text()}))).await;
    assert_refused(pair.join(&[]).await, "confed-system/eu-1 on the host was not made by");

    let said = pair.join(&["--keep-credentials"]).await;
    assert!(said.stderr.contains("the credentials may not: create configmaps,"), "{said:?}");
    said.success();
    assert!(!pair.member.exists("ServiceAccount", NAMESPACE, &pair.account()).await);
    pair.confed(&["unjoin", "eu-1"]).await.success();
    assert_eq!(pair.host.get("Secret", NAMESPACE, "eu-1").await, theirs);
}

#[tokio::test]
async fn one_cluster_has_one_name_and_one_name_one_cluster() {
    let pair = Pair::new().await;
    pair.join(&[]).await.success();
    let stored = pair.stored().await;
    let again = pair.join_as("eu-2", &pair.member.kubeconfig(), &[]).await;
    assert_refused(again, "already the member \"eu-1\"");
    let other = pair.join_as("eu-1", &ApiServer::shared(1).await.kubeconfig(), &[]).await;
    assert_refused(other, "the member \"eu-1\" is another cluster");
    assert_eq!(pair.host.names("MemberCluster", "").await, ["eu-1"]);
    assert_eq!(pair.stored().await, stored);
}

#[tokio::test]
async fn bad_input_is_refused_before_anything_is_written() {
    let pair = Pair::new().await;
    let admin = pair.member.kubeconfig();
    let stranger = admin.clone().with_token("wrong");
    let theirs = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": NAMESPACE, "name": pair.account()}});
    pair.member.ensure_namespace(NAMESPACE).await;
    pair.member.apply(theirs).await;
    let (on_host, in_member) = (pair.host.mark(), pair.member.mark());
    for (name, way, flag, cause) in [
        ("EU_1", &admin, "--timeout=0", "\"EU_1\" is not a valid name"),
        ("eu-1", &admin, "--label=region", "KEY=VALUE"),
        ("eu-1", &admin, "--label=region=not valid", "metadata.labels"),
        ("eu-1", &admin, "--allow-kind=deployments", "Deployment.apps"),
        ("eu-1", &admin, "--allow-kind=Deployment", "serves the kind Deployment"),
        ("eu-1", &admin, "--server=127.0.0.1:6443", "not an address such as https://"),
        ("eu-1", &admin, "--token-lifetime=5m", "at least 10m"),
        ("eu-1", &stranger, "--timeout=0", "401 Unauthorized"),
        ("eu-1", &stranger, "--timeout=0", "cannot log in to the member"),
        ("eu-1", &admin, "--timeout=0", "in the member was not made by `confed join`"),
    ] {
        assert_refused(pair.join_as(name, way, &[flag]).await, cause);
    }
    pair.host.writes_since(on_host).await.assert_none();
    pair.member.writes_since(in_member).await.named(&pair.account()).assert_none();
}

#[tokio::test]
async fn a_second_host_is_told_to_take_over_and_the_first_then_leaves_the_account() {
    let (pair, second) = tokio::join!(Pair::new(), Host::take());
    let _first = pair.leader().await;
    pair.join(&[]).await.success();
    let operator = Operator::options(CONFED, &second.kubeconfig(), &pair.federation).start().await;
    operator.wait_leading().await;
    let cli = Cli::new(CONFED, &second.kubeconfig());
    let file = pair.member.kubeconfig().file();
    let said = cli.run(&["join", "eu-1", "--member-kubeconfig", file.to_str().unwrap()]).await;
    assert!(said.code == 1 && said.stdout.contains("confed takeover"), "{said:?}");

    assert_refused(cli.run(&["takeover", "eu-2"]).await, "there is no MemberCluster eu-2");
    let said = cli.run(&["takeover"]).await;
    assert!(said.stderr.contains("waiting up to 30s"), "{said:?}");
    assert_eq!(said.success(), "eu-1 is held by this host\n");
    let said = pair.confed(&["unjoin", "eu-1"]).await;
    assert!(said.code == 0 && said.stderr.contains("another host holds"), "{said:?}");

    let ns = second.namespace("moved").await;
    second.apply(config_map(&ns, "app", json!({"from": "second"}))).await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    second
        .apply(propagation(&ns, "app", json!({"sources": sources, "placement": {"selector": {}}})))
        .await;
    pair.member.wait_data(&ns, "app", json!({"from": "second"})).await;
}

#[tokio::test]
async fn join_warns_of_a_guessed_federation_and_does_not_wait_for_a_dead_operator() {
    let pair = Pair::new().await;
    pair.host.ensure_namespace(NAMESPACE).await;
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"namespace": NAMESPACE, "name": "confed"},
        "spec": {"holderIdentity": "dead", "leaseDurationSeconds": 15, "renewTime": "2020-01-01T00:00:00.000000Z"},
    });
    pair.host.apply(lease).await;
    let file = format!("--member-kubeconfig={}", pair.member.kubeconfig().file().display());
    let said = pair.confed(&["join", "eu-1", &file, "--keep-credentials"]).await;
    assert!(said.code == 0 && said.stderr.contains("no operator runs"), "{said:?}");
    assert!(said.stderr.contains("the federation is taken to be \"default\""), "{said:?}");
}

#[tokio::test]
async fn doctor_misses_a_right_of_the_account_and_an_admission_binding() {
    let pair = Pair::new().await;
    pair.join(&[]).await.success();
    let mut rules = pair.member.get("Role", NAMESPACE, &pair.account()).await["rules"].take();
    rules.as_array_mut().unwrap().retain(|it| it["resources"][0] != "serviceaccounts/token");
    pair.member.patch("Role", NAMESPACE, &pair.account(), json!({"rules": rules})).await;
    let (kind, name) = ("ValidatingAdmissionPolicyBinding", "confed-allowed-kinds");
    let binding = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"policyName": name, "validationActions": ["Deny"]},
    });
    pair.host.apply(binding).await;
    let doctor = async || pair.confed(&["doctor", "--federation", &pair.federation]).await.stdout;
    let said = eventually("the lost right to be named", || async {
        Some(doctor().await).filter(|it| it.contains("may not: create serviceaccounts/token"))
    });
    let said = said.await;
    pair.host.delete(kind, "", name).await;
    let unbound = "not bound: confed-overwrite, confed-restart-workloads, confed-rights-configmap, confed-requests-configmap, confed-rights-secret, confed-requests-secret";
    assert!(said.contains(unbound), "{said}");
}

#[tokio::test]
async fn joining_again_keeps_the_way_to_the_member_until_it_is_reset() {
    let pair = Pair::new().await;
    let closed = Port::reserve();
    let proxy = format!("http://{}", closed.address());
    let proxy_with_password = format!("http://me:hunter2@{}", closed.address());
    let server = format!("https://{}", closed.address());
    pair.join(&["--server", &server]).await.success();
    let mut stored = pair.stored().await;
    stored["clusters"][0]["cluster"]["proxy-url"] = proxy_with_password.into();
    stored["clusters"][0]["cluster"]["tls-server-name"] = "inside.test".into();
    let data = json!({"stringData": {"kubeconfig": stored.to_string()}});
    pair.host.patch("Secret", NAMESPACE, "eu-1", data).await;

    let said = pair.join(&[]).await;
    let kept = format!("the server {server}, the proxy {proxy}, the TLS server name inside.test;");
    assert!(said.code == 0 && said.stderr.contains(&kept), "{said:?}");
    assert!(!said.stderr.contains("hunter2"), "{said:?}");
    assert_eq!(pair.stored().await["clusters"], stored["clusters"]);

    let said = pair.join(&["--reset-connection"]).await;
    assert!(said.code == 0 && said.stderr.contains("the operator now uses"), "{said:?}");
    let said = pair.join(&[]).await;
    assert!(said.code == 0 && !said.stderr.contains("kept"), "{said:?}");
    let cluster = pair.stored().await["clusters"][0]["cluster"].take();
    assert_eq!(cluster["server"], pair.member.url());
    assert!(cluster["proxy-url"].is_null() && cluster["tls-server-name"].is_null(), "{cluster}");

    // A Secret without its MemberCluster may be left from another cluster of that name.
    let data = json!({"stringData": {"kubeconfig": stored.to_string()}});
    pair.host.patch("Secret", NAMESPACE, "eu-1", data).await;
    pair.host.delete("MemberCluster", "", "eu-1").await;
    pair.join(&[]).await.success();
    assert_eq!(pair.stored().await["clusters"][0]["cluster"], cluster);
}

#[tokio::test]
async fn doctors_remedy_for_a_member_in_plain_yaml_works_as_printed() {
    let pair = Pair::new().await;
    let _operator = pair.leader().await;
    let gateway = Proxy::start(&pair.member);
    let dead = gateway.kubeconfig().with_token("expired").text();
    let theirs = pair.host.apply(secret(NAMESPACE, "eu-1", json!({"kubeconfig": dead}))).await;
    pair.host.apply(secret(NAMESPACE, "eu-1-confed", json!({"unrelated": "yes"}))).await;
    let windows = json!([{"kind": "Deny", "schedule": "0 0 30 2 *", "duration": "12h"}]);
    let member = json!({
        "apiVersion": confed_api::API_VERSION,
        "kind": "MemberCluster",
        "metadata": {"name": "eu-1"},
        "spec": {"credentials": {"secretName": "eu-1"}, "windows": windows},
    });
    pair.host.apply(member).await;

    let said = pair.confed(&["doctor"]).await.stdout;
    assert!(said.contains("FAIL  windows"), "{said}");
    let (_, remedy) = said.split_once("join again: `confed ").expect(&said);
    let file = pair.member.kubeconfig().file();
    let remedy = remedy.split('`').next().unwrap().replace("FILE", file.to_str().unwrap());
    let said = pair.confed(&Vec::from_iter(remedy.split(' '))).await;
    assert!(said.code == 0 && said.stdout.ends_with("is Ready\n"), "{said:?}");
    // The member never answered, so nothing shows that the old address leads to this cluster.
    let ours = pair.host.get("Secret", NAMESPACE, "eu-1-confed-2").await;
    let stored = secret_value(&ours, "kubeconfig").unwrap();
    assert!(stored.contains(pair.member.url()) && !stored.contains(gateway.url()));
    assert_eq!(pair.host.get("Secret", NAMESPACE, "eu-1").await, theirs);
}
