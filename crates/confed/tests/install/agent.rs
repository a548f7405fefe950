//! The agent's chart, and the operator's listener for it.

use std::{fs, path::PathBuf};

use confed_testbed::{
    ApiServer, Cli, Fleet, Mark, NAMESPACE, Port, config_map, repository, scratch_file, yaml,
};
use serde_json::{Value, json};

use crate::install::{
    CONFED,
    chart::everything,
    helm::{HELM_3, HELM_4, find},
};

fn chart() -> PathBuf {
    repository().join("charts/confed-agent")
}

#[tokio::test]
async fn both_helms_lint_the_agents_chart_and_it_has_the_version_of_the_program() {
    let all = json!({
        "existingSecret": "token",
        "url": "wss://confed.example.com/a#b",
        "caBundle": "-----BEGIN CERTIFICATE-----\n",
        "federation": "123",
        "rbac": {"create": false},
        "listen": {"address": "::"},
        "podAnnotations": {"example.com/note": "true"},
        "extraEnv": [{"name": "HTTPS_PROXY", "value": "http://proxy.test"}],
    });
    for values in [json!({}), all] {
        for helm in [HELM_3, HELM_4] {
            helm.on_chart(None, &["lint", "--strict"], &chart(), &values).await.success();
        }
    }
    let mistake = json!({"token": "eyJhbGciOi"});
    let refused = HELM_3.on_chart(None, &["template", "agent"], &chart(), &mistake).await;
    assert!(refused.code != 0 && refused.stderr.contains("token"));
    let chart = yaml(&fs::read_to_string(chart().join("Chart.yaml")).unwrap());
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[tokio::test]
async fn the_operator_listens_for_agents_only_if_asked_to() {
    let default = Value::from(HELM_3.render(&json!({})).await).to_string();
    assert!(!default.contains("tunnel-listen") && !default.contains("confed-tunnel"));

    let objects = HELM_3.render(&everything()).await;
    let container =
        &find(&objects, "Deployment", "confed")["spec"]["template"]["spec"]["containers"][0];
    assert!(container["args"].as_array().unwrap().contains(&json!("--tunnel-listen=[::]:8443")));
    let port = &find(&objects, "Service", "confed-tunnel")["spec"]["ports"][0];
    assert_eq!(container["ports"][1], json!({"name": port["targetPort"], "containerPort": 8443}));
    let admitted = &find(&objects, "NetworkPolicy", "confed")["spec"]["ingress"][1];
    assert_eq!(*admitted, json!({"ports": [{"port": "tunnel"}]}));
    let rule = &find(&objects, "Ingress", "confed-tunnel")["spec"]["rules"][0];
    assert_eq!(rule["http"]["paths"][0]["backend"]["service"]["port"]["name"], port["name"]);
}

#[tokio::test]
async fn the_agents_chart_grants_what_the_operator_needs_and_no_more() {
    run_with_the_charts_rights(&[]).await;
}

#[tokio::test]
async fn the_agents_chart_can_grant_that_in_some_namespaces_alone() {
    run_with_the_charts_rights(&["bank", "shop"]).await;
}

async fn run_with_the_charts_rights(namespaces: &[&str]) {
    let kinds = ["StatefulSet.apps", "RoleBinding.rbac.authorization.k8s.io"];
    let options = Fleet::options(CONFED).members(1).own_server(0).unregistered().stopped();
    let fleet = kinds.iter().fold(options, |it, kind| it.allow_kind(kind)).private().await;
    let (member, port): (&ApiServer, _) = (&fleet.members[0], Port::reserve());
    let listen = format!("--tunnel-listen={}", port.address());
    let operator = fleet.operator.replica().argument(&listen).start().await;
    operator.wait_leading().await;
    let url = format!("http://{}", port.address());
    let mut invite = vec!["invite", "edge", "--url", &url];
    for namespace in namespaces {
        member.ensure_namespace(namespace).await;
        invite.extend(["--member-namespace", namespace]);
    }
    let token = fleet.confed(&invite).await.success();
    let wanted = json!({
        "metadata": {"annotations": {"confed.dev/restart-workloads": "true"}},
        "spec": {"flowControl": true},
    });
    fleet.host.patch("MemberCluster", "", "edge", wanted).await;

    let values = json!({
        "token": token,
        "federation": fleet.federation,
        "allowedKinds": kinds,
        "memberNamespaces": namespaces,
        "restartWorkloads": true,
        "flowControl": true,
    });
    let install = ["install", "--create-namespace", "confed-agent"];
    HELM_3.on_chart(Some(member), &install, &chart(), &values).await.success();
    let name = format!("confed-agent-{}", fleet.federation);
    let pod = member.get("Deployment", NAMESPACE, &name).await["spec"]["template"].clone();
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let restricted = member.namespace("restricted").await;
    member.patch("Namespace", "", &restricted, json!({"metadata": {"labels": labels}})).await;
    member.service_account_token(&restricted, &name, 600).await;
    let probe = json!({"metadata": {"name": "probe"}, "spec": pod["spec"]});
    let path = format!("/api/v1/namespaces/{restricted}/pods?dryRun=All");
    member.request("POST", &path, &probe).await.unwrap();

    // The agent as its pod would run it, with the token that its volume would hold.
    let volume = pod["spec"]["volumes"][0]["secret"]["secretName"].as_str().unwrap();
    let stored = member.get("Secret", NAMESPACE, volume).await;
    let file = scratch_file("token", confed_testbed::secret_value(&stored, "token").unwrap());
    let file = format!("--token-file={}", file.display());
    let arguments = pod["spec"]["containers"][0]["args"].as_array().unwrap().iter();
    let arguments: Vec<_> = (arguments.map(|it| it.as_str().unwrap()))
        .filter(|it| !it.starts_with("--listen="))
        .map(|it| if it.starts_with("--token-file=") { &file } else { it })
        .collect();
    let account = pod["spec"]["serviceAccountName"].as_str().unwrap();
    let account = member.service_account_token(NAMESPACE, account, 3600).await;
    let account = member.kubeconfig().with_token(&account);
    let _agent = Cli::new(CONFED, &account).spawn(&arguments);

    fleet.host.wait_ready("MemberCluster", "", "edge").await;
    let ns = "shop".to_owned();
    fleet.host.ensure_namespace(&ns).await;
    fleet.host.apply(config_map(&ns, "app", json!({"key": "value"}))).await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    fleet.propagate(&ns, "app", json!({"sources": sources, "placement": {"selector": {}}})).await;
    member.wait_data(&ns, "app", json!({"key": "value"})).await;
    let flow_schema = format!("confed-{}", fleet.federation);
    member.wait_exists("FlowSchema", "", &flow_schema).await;
    let doctor = fleet.confed(&["doctor"]).await.stdout;
    assert!(doctor.contains("confed has all that it needs"), "{doctor}");

    fleet.confed(&["unjoin", "edge"]).await.success();
    assert!(!member.exists("FlowSchema", "", &flow_schema).await);
    let requests = member.requests_since(Mark::default()).await;
    requests.matching(|it| it.code == 403 && it.user.ends_with(&name)).assert_none();
    let account = confed_testbed::Api::new(account);
    let elsewhere = account.kubectl(&["auth", "can-i", "get", "secrets", "-n", NAMESPACE]).await;
    assert_eq!(elsewhere.stdout == "yes\n", namespaces.is_empty());
    for forbidden in
        ["create pods", "delete namespaces", "impersonate users", "update leases/other"]
    {
        let question: Vec<_> = ["auth", "can-i"].into_iter().chain(forbidden.split(' ')).collect();
        assert_eq!(account.kubectl(&question).await.stdout, "no\n", "{forbidden}");
    }
}
