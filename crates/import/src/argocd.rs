//! Argo CD's cluster Secrets.

use confed_api::Provider;
use secrecy::SecretString;
use serde_json::{Map, Value, json};

use super::{
    Options,
    cluster::{FoundCluster, kubeconfig, server_url},
    inventory::InventoryObject,
    items, text,
};

/// The label whose value is `cluster` on them.
pub(super) const TYPE: &str = "argocd.argoproj.io/secret-type";

/// A plugin that is only in Argo CD's image.
const HELPER: &str = "argocd-k8s-auth";

const EXEC_VERSION: &str = "client.authentication.k8s.io/v1beta1";

/// The application that every AKS cluster takes tokens for.
const AKS_SERVER_ID: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";

/// The values of `AAD_LOGIN_METHOD` that use the identity of Argo CD's pod.
const POD_LOGINS: [&str; 3] = ["", "workloadidentity", "msi"];

/// A cluster that the operator is to reach by its cloud identity. The import never contacts it.
pub(super) struct FoundIdentity {
    pub(super) provider: Provider,
    /// The `cluster` of a kubeconfig.
    pub(super) cluster: Value,
    /// The provider's keys in the Secret.
    pub(super) keys: Vec<(&'static str, String)>,
}

impl FoundIdentity {
    pub(super) fn has_proxy_password(&self) -> bool {
        text(&self.cluster["proxy-url"]).contains('@')
    }

    pub(super) fn next_step(&self) -> String {
        let (name, server) = (self.provider.as_str(), text(&self.cluster["server"]));
        format!(
            "the operator sends its {name} tokens to {server}; bind confed's roles to its identity there"
        )
    }
}

pub(super) fn candidate(secret: &InventoryObject, options: &Options) -> FoundCluster {
    let confed_namespace = options.confed_namespace.as_str();
    // Argo CD falls back on the address, which makes a poor name.
    let name = secret.secret_text("name").filter(|name| !name.contains("://"));
    let name = name.as_deref().map_or(secret.key.name(), str::trim);
    let found = connection(secret);
    let identity = found.as_ref().ok().and_then(|(cluster, config)| identity(cluster, config));
    let has_provider = options.cloud_identity && identity.is_some();
    let dropped = found.as_ref().ok().and_then(|(_, it)| dropped_variables(it, has_provider));
    let found = found.and_then(|(cluster, config)| credentials(cluster, &config));
    let mut candidate = FoundCluster::new(secret, name, found);
    candidate.notes.extend(dropped);
    if options.cloud_identity {
        candidate.identity = identity;
    } else if identity.is_some() && !options.trust_credentials {
        candidate.notes.push(
            "Argo CD reaches it by a cloud identity; with --cloud-identity, so does the operator"
                .into(),
        );
    }
    if let Some(list) = secret.secret_text("namespaces") {
        // Naming these would allow more than a member does by default.
        let is_tenants =
            |name: &&str| !name.starts_with("kube-") && !["", confed_namespace].contains(name);
        let names = list.split(',').map(str::trim).filter(is_tenants);
        candidate.allowed_namespaces = Some(names.map(str::to_owned).collect());
        candidate.notes.push("Argo CD limits it by namespaces, so a new member takes Propagations only from those; ClusterPropagations reach it all the same".into());
    } else if secret.secret_text("project").is_some() {
        candidate.allowed_namespaces = Some(Vec::new());
        candidate.notes.push("Argo CD limits it to a project, so a new member takes only ClusterPropagations; name the project's namespaces in spec.allowedNamespaces".into());
    }
    candidate
}

/// The `cluster` of a kubeconfig, and Argo CD's `config`.
fn connection(secret: &InventoryObject) -> Result<(Value, Value), String> {
    let server = server_url(&secret.secret_text("server").ok_or("it has no key server")?);
    if server.starts_with("https://kubernetes.default.svc") {
        return Err(
            "it is the cluster that Argo CD runs in, and has no address from outside".into()
        );
    }
    let config = secret.secret_text("config").ok_or("it has no key config")?;
    let config: Value = serde_json::from_str(&config)
        .map_err(|error| format!("its key config is not valid JSON, at line {}", error.line()))?;
    let tls = &config["tlsClientConfig"];
    let cluster = json!({
        "server": server,
        "certificate-authority-data": tls["caData"],
        "insecure-skip-tls-verify": tls["insecure"],
        "tls-server-name": tls["serverName"],
        "proxy-url": config["proxyUrl"],
    });
    Ok((cluster, config))
}

fn credentials(cluster: Value, config: &Value) -> Result<SecretString, String> {
    let tls = &config["tlsClientConfig"];
    let mut user = match plugin(config)? {
        Some(exec) => json!({"exec": exec}),
        None => {
            json!({"token": config["bearerToken"], "username": config["username"], "password": config["password"]})
        }
    };
    user["client-certificate-data"] = tls["certData"].clone();
    user["client-key-data"] = tls["keyData"].clone();
    Ok(kubeconfig(cluster, user))
}

/// The provider that logs in as Argo CD does, if that is by the identity of its pod.
fn identity(cluster: &Value, config: &Value) -> Option<FoundIdentity> {
    let (aws, exec) = (&config["awsAuthConfig"], &config["execProviderConfig"]);
    let variable = |name: &str| text(&exec["env"][name]);
    let found = |provider, keys| FoundIdentity { provider, cluster: cluster.clone(), keys };
    let eks = |name: &str, role: &str, profile: &str| {
        let keys = [("clusterName", name), ("roleARN", role), ("region", variable("AWS_REGION"))];
        let keys = keys.into_iter().filter(|(_, it)| !it.is_empty());
        // A profile is in a file of Argo CD's, and may name any identity.
        profile
            .is_empty()
            .then(|| found(Provider::Eks, keys.map(|(key, it)| (key, it.into())).collect()))
    };
    if aws.is_object() {
        return eks(text(&aws["clusterName"]), text(&aws["roleARN"]), text(&aws["profile"]));
    }
    let has_own_keys = ["AWS_ACCESS_KEY_ID", "AWS_PROFILE", "GOOGLE_APPLICATION_CREDENTIALS"]
        .iter()
        .any(|name| !variable(name).is_empty());
    if has_own_keys || text(&exec["command"]).rsplit('/').next() != Some(HELPER) {
        return None;
    }
    let args = Vec::from_iter(items(&exec["args"]).map(text));
    let flag = |name: &str| {
        let joined = args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='));
        let apart = args.windows(2).find(|pair| pair[0] == name).map(|pair| pair[1]);
        joined.or(apart).unwrap_or_default()
    };
    match *args.first()? {
        "aws" => eks(flag("--cluster-name"), flag("--role-arn"), flag("--profile")),
        "gcp" => Some(found(Provider::Gke, Vec::new())),
        "azure" => (POD_LOGINS.contains(&variable("AAD_LOGIN_METHOD"))
            && ["", AKS_SERVER_ID].contains(&variable("AAD_SERVER_APPLICATION_ID")))
        .then(|| found(Provider::Aks, Vec::new())),
        _ => None,
    }
}

/// A note on the variables of Argo CD's plugin that do not reach the login which takes its place.
/// It has their names alone, since a value may be secret.
fn dropped_variables(config: &Value, has_provider: bool) -> Option<String> {
    // These are carried over in another form, or mean nothing outside Argo CD's pod.
    const REPLACED: [&str; 4] = [
        "AWS_REGION",
        "AAD_LOGIN_METHOD",
        "AAD_SERVER_APPLICATION_ID",
        "AZURE_FEDERATED_TOKEN_FILE",
    ];
    let plugin = plugin(config).ok()??;
    let is_passed_on = |name: &str| items(&plugin["env"]).any(|it| it["name"] == name);
    let variables = config["execProviderConfig"]["env"].as_object()?.iter();
    let mut names: Vec<_> = variables
        .filter(|(_, value)| !text(value).is_empty())
        .map(|(name, _)| name.as_str())
        .filter(|name| !REPLACED.contains(name) && (has_provider || !is_passed_on(name)))
        .collect();
    names.sort_unstable();
    let instead = if has_provider {
        "the operator logs in with its own cloud identity, which this cluster must accept"
    } else {
        "your `az login` takes the place of that identity, and must be in the cluster's tenant"
    };
    (!names.is_empty()).then(|| format!("not carried over: {}; {instead}", names.join(", ")))
}

fn plugin(config: &Value) -> Result<Option<Value>, String> {
    let (aws, exec) = (&config["awsAuthConfig"], &config["execProviderConfig"]);
    let mut variables = exec["env"].as_object().cloned().unwrap_or_default();
    let mut words = vec![text(&exec["command"])];
    words.extend(items(&exec["args"]).map(text));
    if aws.is_object() {
        let fields = [
            ("--cluster-name", "clusterName"),
            ("--role-arn", "roleARN"),
            ("--profile", "profile"),
        ];
        let flags = fields.map(|(flag, field)| [flag, text(&aws[field])]);
        words = vec![HELPER, "aws"];
        words.extend(flags.into_iter().filter(|[_, value]| !value.is_empty()).flatten());
    } else if !exec.is_object() {
        return Ok(None);
    }
    let (words, version, hint) = if words[0].rsplit('/').next() == Some(HELPER) {
        (instead_of_helper(&words[1..], &mut variables)?, None, None)
    } else {
        (owned(&words), exec["apiVersion"].as_str(), exec["installHint"].as_str())
    };
    let variables = variables.iter().map(|(name, value)| json!({"name": name, "value": value}));
    Ok(Some(json!({
        "apiVersion": version.unwrap_or(EXEC_VERSION),
        "command": words[0],
        "args": words[1..],
        "env": Vec::from_iter(variables),
        "installHint": hint,
        "interactiveMode": "Never",
    })))
}

/// Each cloud's own plugin gives the same token as the helper.
fn instead_of_helper(
    args: &[&str],
    variables: &mut Map<String, Value>,
) -> Result<Vec<String>, String> {
    match args {
        ["aws", flags @ ..] => {
            Ok(owned(&[&["aws", "eks", "get-token", "--output", "json"], flags].concat()))
        }
        ["gcp", ..] => Ok(owned(&["gke-gcloud-auth-plugin"])),
        ["azure", ..] => {
            // These identities belong to Argo CD's pod, so the caller's own login takes their place.
            let method = variables.get("AAD_LOGIN_METHOD").map_or("", text);
            if POD_LOGINS.contains(&method) {
                variables.retain(|name, _| {
                    ["AAD_SERVER_APPLICATION_ID", "AAD_ENVIRONMENT_NAME"].contains(&name.as_str())
                });
            }
            let get = |name: &str| variables.get(name).and_then(Value::as_str);
            let server = get("AAD_SERVER_APPLICATION_ID").unwrap_or(AKS_SERVER_ID);
            let login = get("AAD_LOGIN_METHOD").unwrap_or("azurecli");
            let mut words = vec!["kubelogin", "get-token", "--server-id", server, "--login", login];
            let environment = get("AAD_ENVIRONMENT_NAME").map(|it| ["--environment", it]);
            words.extend(environment.into_iter().flatten());
            Ok(owned(&words))
        }
        _ => {
            Err(format!("it runs {HELPER}, which only Argo CD has, and not for aws, azure or gcp"))
        }
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
