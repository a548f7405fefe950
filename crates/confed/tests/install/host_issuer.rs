//! A member that trusts the host's service-account issuer, set up as docs/identity.md says.

use std::fs;

use confed_testbed::{
    Api, ApiServer, Cli, NAMESPACE, Operator, condition, config_map, propagation, repository,
    scratch_file, secret, yaml,
};
use serde_json::{Value, json};

use crate::install::{CONFED, helm::HELM_3};

const MEMBER: &str = "MemberCluster";

/// The YAML blocks of the page, which are indented as part of a list.
fn documented() -> Vec<Value> {
    let page = fs::read_to_string(repository().join("docs/identity.md")).unwrap();
    let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.map(yaml).collect()
}

fn binding(name: &str, role: &str, kind: &str, subject: &str) -> Value {
    let group = "rbac.authorization.k8s.io";
    json!({
        "apiVersion": format!("{group}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": group, "kind": kind, "name": subject}],
    })
}

#[tokio::test]
async fn a_member_is_reached_with_the_hosts_tokens_for_its_own_audience_alone() {
    let [mut authentication, mut resource] = documented().try_into().unwrap();
    let issuer = &mut authentication["jwt"][0]["issuer"];
    let flag = format!("--service-account-issuer={}", issuer["url"].as_str().unwrap());
    let host = ApiServer::options().without_audit().flag(&flag).start().await;
    let discovery = "system:service-account-issuer-discovery";
    host.apply(binding("discovery", discovery, "Group", "system:unauthenticated")).await;
    // The page's issuer is only a name here: the keys are fetched on loopback.
    issuer["discoveryURL"] = format!("{}/.well-known/openid-configuration", host.url()).into();
    issuer["certificateAuthority"] = host.authority().pem().into();
    let file = scratch_file("authentication.json", authentication.to_string());
    let flag = format!("--authentication-config={}", file.display());
    let values = json!({});
    let (member, _) = tokio::join!(
        ApiServer::options().without_audit().flag(&flag).start(),
        HELM_3.deploy(&host, &values),
    );
    let user = "host:system:serviceaccount:confed-system:confed-member";
    member.apply(binding("confed", "cluster-admin", "User", user)).await;

    let token = host.service_account_token(NAMESPACE, "confed", 3600).await;
    let account = Api::new(host.kubeconfig().with_token(&token));
    let operator = Operator::options(CONFED, &account.kubeconfig(), "default").start().await;
    operator.wait_leading().await;
    let address = json!({"kubeconfig": member.kubeconfig().with_user(json!({})).text()});
    host.apply(json!([secret(NAMESPACE, "eu-1", address), resource])).await;
    let says = async |name, reason, words| {
        let member = host.wait_reason(MEMBER, "", name, reason).await;
        let message = condition(&member, "Ready")["message"].to_string();
        assert!(message.contains::<&str>(words), "{message}");
    };
    says("eu-1", "InvalidKubeconfig", "hostIssuer.enabled").await;

    HELM_3.deploy(&host, &json!({"hostIssuer": {"enabled": true}})).await;
    host.wait_ready(MEMBER, "", "eu-1").await;
    let ns = host.namespace("shop").await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    let spec = json!({"sources": sources, "placement": {"members": ["eu-1"]}});
    host.apply(json!([config_map(&ns, "app", json!({"a": "b"})), propagation(&ns, "app", spec)]))
        .await;
    member.wait_data(&ns, "app", json!({"a": "b"})).await;
    let cli = Cli::new(CONFED, &host.kubeconfig());
    cli.run(&["diff", "-n", &ns]).await.success();

    // The same server under another Secret gets another audience, and the stored token is not used.
    resource["metadata"]["name"] = "other".into();
    resource["spec"]["credentials"]["secretName"] = "other".into();
    let with_token = json!({"kubeconfig": member.kubeconfig().text()});
    host.apply(json!([secret(NAMESPACE, "other", with_token), resource])).await;
    says("other", "Unauthorized", "confed:other").await;
    let doctor = cli.run(&["doctor"]).await.stdout;
    assert!(doctor.contains("confed:other") && !doctor.contains("confed join"), "{doctor}");
    host.delete(MEMBER, "", "other").await;

    cli.run(&["unjoin", "eu-1"]).await.success();
    assert!(!member.exists("Lease", NAMESPACE, "confed-claim-default").await);
}
