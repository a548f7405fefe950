//! Argo CD's cluster Secrets.

use serde_json::{Value, json};

use super::{
    candidate::{Candidate, Found, server_url},
    inventory::Entry,
    items,
};

/// The label whose value is `cluster` on them.
pub(super) const TYPE: &str = "argocd.argoproj.io/secret-type";

const EXEC_VERSION: &str = "client.authentication.k8s.io/v1beta1";

pub(super) fn candidate(secret: &Entry) -> Candidate {
    // Argo CD falls back on the address, which makes a poor name.
    let name = secret.secret_text("name").filter(|name| !name.contains("://"));
    let name = name.as_deref().map_or(secret.key.name(), str::trim);
    let mut candidate = Candidate::new(secret, name, credentials(secret));
    for limit in
        ["namespaces", "project"].into_iter().filter(|key| secret.secret_text(key).is_some())
    {
        candidate.notes.push(format!(
            "Argo CD limits it by {limit}, and confed does not; set spec.allowedNamespaces on the member"
        ));
    }
    candidate
}

fn credentials(secret: &Entry) -> Result<Found, String> {
    let server = server_url(&secret.secret_text("server").ok_or("it has no key server")?);
    if server.starts_with("https://kubernetes.default.svc") {
        return Err(
            "it is the cluster that Argo CD runs in, and has no address from outside".into()
        );
    }
    let config = secret.secret_text("config").ok_or("it has no key config")?;
    let config: Value = serde_json::from_str(config.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("its key config is not valid JSON, at line {}", error.line()))?;
    let tls = &config["tlsClientConfig"];
    let cluster = json!({
        "server": server,
        "certificate-authority-data": tls["caData"],
        "insecure-skip-tls-verify": tls["insecure"],
        "tls-server-name": tls["serverName"],
        "proxy-url": config["proxyUrl"],
    });
    let mut user = match plugin(&config) {
        Some(exec) => json!({"exec": exec}),
        None => {
            json!({"token": config["bearerToken"], "username": config["username"], "password": config["password"]})
        }
    };
    user["client-certificate-data"] = tls["certData"].clone();
    user["client-key-data"] = tls["keyData"].clone();
    Ok(Found::from_parts(cluster, user))
}

fn plugin(config: &Value) -> Option<Value> {
    let (aws, exec) = (&config["awsAuthConfig"], &config["execProviderConfig"]);
    if aws.is_object() {
        // Argo CD's own helper is only in its image. The AWS command line gives the same token.
        let mut args = vec!["eks", "get-token", "--output", "json"];
        for (flag, field) in
            [("--cluster-name", "clusterName"), ("--role-arn", "roleARN"), ("--profile", "profile")]
        {
            args.extend(
                aws[field]
                    .as_str()
                    .filter(|value| !value.is_empty())
                    .into_iter()
                    .flat_map(|value| [flag, value]),
            );
        }
        return Some(
            json!({"apiVersion": EXEC_VERSION, "command": "aws", "args": args, "interactiveMode": "Never"}),
        );
    }
    let variables = exec["env"].as_object().into_iter().flatten();
    exec.is_object().then(|| {
        json!({
            "apiVersion": exec["apiVersion"].as_str().unwrap_or(EXEC_VERSION),
            "command": exec["command"],
            "args": Vec::from_iter(items(&exec["args"])),
            "env": Vec::from_iter(variables.map(|(name, value)| json!({"name": name, "value": value}))),
            "interactiveMode": "Never",
        })
    })
}
