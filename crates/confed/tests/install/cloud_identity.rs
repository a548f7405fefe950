//! The pod's cloud identity in the chart, and a member that is reached by one. The exchanges with each
//! cloud are tested in `cluster-registry`.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use confed_testbed::{
    ApiServer, Cli, Handler, Listener, NAMESPACE, Operator, Process, condition, config_map,
    json_reply, propagation, scratch_file, secret,
};
use serde_json::{Value, json};

use crate::install::{
    CONFED,
    chart::everything,
    helm::{HELM_3, find},
};

const MEMBER: &str = "MemberCluster";

#[tokio::test]
async fn each_cloud_is_given_a_token_for_its_own_audience() {
    let objects = HELM_3.render(&everything()).await;
    let pod = &find(&objects, "Deployment", "confed")["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let variable = |name: &str| {
        let mut variables = container["env"].as_array().unwrap().iter();
        variables.find(|it| it["name"] == name).map(|it| it["value"].clone()).unwrap_or_default()
    };
    let folder = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
    let audience = |file: &Value| {
        let sources = pod["volumes"][0]["projected"]["sources"].as_array().unwrap().iter();
        let mut tokens = sources.filter_map(|it| it.get("serviceAccountToken"));
        let token = tokens.find(|it| *file == format!("{folder}/{}", it["path"].as_str().unwrap()));
        token.unwrap()["audience"].clone()
    };
    assert_eq!(audience(&variable("AWS_WEB_IDENTITY_TOKEN_FILE")), "sts.amazonaws.com");
    assert_eq!(audience(&variable("AZURE_FEDERATED_TOKEN_FILE")), "api://AzureADTokenExchange");
    assert_eq!(variable("GOOGLE_APPLICATION_CREDENTIALS"), format!("{folder}/google.json"));
    assert_eq!(variable("GCE_METADATA_HOST"), Value::Null);
    let google = &find(&objects, "ConfigMap", "confed-cloud-identity")["data"]["google.json"];
    let google: Value = google.as_str().unwrap().parse().unwrap();
    let provider = format!("https:{}", google["audience"].as_str().unwrap());
    assert_eq!(audience(&google["credential_source"]["file"]), provider);

    let china = "api://AzureADTokenExchangeChina";
    let aks = json!({"clientID": "client", "tenantID": "tenant", "audience": china});
    let objects = HELM_3.render(&json!({"cloudIdentity": {"aks": aks}})).await;
    let pod = &find(&objects, "Deployment", "confed")["spec"]["template"]["spec"];
    let source = &pod["volumes"][0]["projected"]["sources"][0];
    assert_eq!(source["serviceAccountToken"]["audience"], china);

    let half = json!({"cloudIdentity": {"aks": {"clientID": "client"}}});
    assert!(HELM_3.template(&half).await.failure().contains("needs a tenantID"));
}

#[tokio::test]
async fn an_imported_member_is_reached_with_no_stored_credential() {
    let start = || ApiServer::options().without_audit().start();
    let (host, member) = tokio::join!(start(), start());
    HELM_3.deploy(&host, &json!({})).await;
    let access = member.kubeconfig();
    let granted = json!({"access_token": access.token(), "expires_in": 3599});
    let handler: Handler = Arc::new(move |_| {
        let reply = json_reply(200, &granted);
        Box::pin(async move { Ok(reply) })
    });
    let certificate = host.authority().server(&["127.0.0.1"]);
    let entra = Listener::start(&certificate, true, move || handler.clone());
    let file = |content: &str| scratch_file("identity", content).display().to_string();
    let operator = Operator::options(CONFED, &host.kubeconfig(), "default")
        .env("SSL_CERT_FILE", &file(&host.authority().pem()))
        .env("AZURE_AUTHORITY_HOST", &entra.url())
        .env("AZURE_TENANT_ID", "tenant")
        .env("AZURE_CLIENT_ID", "client")
        .env("AZURE_FEDERATED_TOKEN_FILE", &file("pod"));
    let operator = operator.start().await;

    let config = json!({
        "execProviderConfig": {"command": "argocd-k8s-auth", "args": ["azure"]},
        "tlsClientConfig": {"caData": BASE64_STANDARD.encode(member.authority().pem())},
    });
    let inventory = json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": "aks", "labels": {"argocd.argoproj.io/secret-type": "cluster"}},
        "stringData": {"server": access.server(), "config": config.to_string()},
    });
    let cli = Cli::new(CONFED, &host.kubeconfig());
    operator.wait_leading().await;
    for outcome in ["registered", "unchanged"] {
        let import = ["import", "argocd", "-f", "-", "--cloud-identity", "--apply"];
        let printed = cli.run_with_input(&import, &inventory.to_string()).await.success();
        assert!(printed.contains(outcome), "{printed}");
    }
    host.wait_ready(MEMBER, "", "aks").await;
    let ns = host.namespace("shop").await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    let spec = json!({"sources": sources, "placement": {"members": ["aks"]}});
    host.apply(json!([config_map(&ns, "app", json!({"a": "b"})), propagation(&ns, "app", spec)]))
        .await;
    member.wait_data(&ns, "app", json!({"a": "b"})).await;

    // A command has no pod, and acts as its caller.
    let output = cli.run(&["diff", "-n", &ns]).await;
    assert!(output.code != 0 && (output.stdout + &output.stderr).contains("CONFED_AKS_TOKEN"));
    let as_caller = async |arguments: &[&str]| {
        let mut command = cli.command(arguments);
        Process::spawn(command.env("CONFED_AKS_TOKEN", access.token())).wait().await.success()
    };
    as_caller(&["diff", "-n", &ns]).await;

    // A MemberCluster alone cannot have the token sent to a server.
    let other = json!({
        "apiVersion": "confed.dev/v1alpha1", "kind": MEMBER, "metadata": {"name": "other"},
        "spec": {"credentials": {"secretName": "other", "provider": "AKS"}},
    });
    host.apply(json!([secret(NAMESPACE, "other", json!({"kubeconfig": access.text()})), other]))
        .await;
    let refused = host.wait_reason(MEMBER, "", "other", "InvalidKubeconfig").await;
    let message = condition(&refused, "Ready")["message"].to_string();
    assert!(message.contains("does not allow AKS tokens"), "{message}");

    // Nor to another server in a Secret that allows one.
    let both = json!({"provider": "AKS", "kubeconfig": access.text(), "second": access.text()});
    let second = json!({
        "apiVersion": "confed.dev/v1alpha1", "kind": MEMBER, "metadata": {"name": "second"},
        "spec": {"credentials": {"secretName": "both", "key": "second", "provider": "AKS"}},
    });
    host.apply(json!([secret(NAMESPACE, "both", both), second])).await;
    let refused = host.wait_reason(MEMBER, "", "second", "InvalidKubeconfig").await;
    let message = condition(&refused, "Ready")["message"].to_string();
    assert!(message.contains("only for the server in its key kubeconfig"), "{message}");

    as_caller(&["unjoin", "aks"]).await;
    assert!(!host.exists("Secret", NAMESPACE, "aks").await);
    assert!(!operator.logs().contains(access.token()));
}
