//! SIG Multicluster's ClusterProfiles. One holds no credentials: they come from an exec plugin of
//! the caller's, or from a Secret that the cluster manager puts beside it.

use std::collections::BTreeMap;

use confed_client::Query;
use confed_model::Kind;
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Inventory, Options,
    cluster::{FoundCluster, kubeconfig},
    inventory::InventoryObject,
    items, text,
};

/// The label on a Secret that names its ClusterProfile.
const PROFILE: &str = "x-k8s.io/cluster-profile";

/// What is taken of an access provider's cluster. None of these names a file.
const CLUSTER_FIELDS: [&str; 6] = [
    "server",
    "certificate-authority-data",
    "insecure-skip-tls-verify",
    "tls-server-name",
    "proxy-url",
    "extensions",
];

pub(super) fn secrets_of(profile: &InventoryObject) -> Query {
    Query::new(Kind::secret()).in_namespace(profile.key.namespace()).with_label(PROFILE, None)
}

pub(super) fn candidate(inventory: &Inventory, profile: &InventoryObject) -> FoundCluster {
    let status = &profile.object["status"];
    let mut notes = Vec::new();
    let provided = from_provider(&inventory.options, status, &mut notes);
    let has_own_plugin = provided.is_some();
    let found = provided.or_else(|| from_secret(inventory, profile).map(Ok)).ok_or_else(|| {
        let offered: Vec<_> = offered(status).map(|provider| text(&provider["name"])).collect();
        let missing = format!(
            "no Secret beside it has the label {PROFILE}={} and the key Config",
            profile.key.name()
        );
        match offered.join(" or ").as_str() {
            "" => format!("it has no access provider, and {missing}"),
            names => format!("--providers has no plugin named {names}, and {missing}"),
        }
    });
    let mut candidate = FoundCluster::new(profile, profile.key.name(), found.flatten());
    candidate.has_own_plugin = has_own_plugin;
    candidate.notes.extend(notes);
    for property in items(&status["properties"]) {
        candidate.add_label(text(&property["name"]), text(&property["value"]));
    }
    candidate
}

fn offered(status: &Value) -> impl Iterator<Item = &Value> {
    items(&status["accessProviders"]).chain(items(&status["credentialProviders"]))
}

fn from_provider(
    options: &Options,
    status: &Value,
    notes: &mut Vec<String>,
) -> Option<Result<SecretString, String>> {
    let (provider, cluster) = items(&options.providers["providers"]).find_map(|provider| {
        let offer = offered(status).find(|offer| offer["name"] == provider["name"])?;
        provider["execConfig"].is_object().then_some((provider, &offer["cluster"]))
    })?;
    let fields = CLUSTER_FIELDS.into_iter().map(|field| (field, cluster[field].clone()));
    let exec = plugin(provider, cluster, options.trust_credentials, notes);
    Some(exec.map(|exec| kubeconfig(fields.collect(), json!({"exec": exec}))))
}

/// The caller's plugin, with what the profile adds to it. An argument or a variable can make a plugin
/// do anything, so that takes the provider's policy or `is_trusted`.
fn plugin(
    provider: &Value,
    cluster: &Value,
    is_trusted: bool,
    notes: &mut Vec<String>,
) -> Result<Value, String> {
    // The first of the `known` policies is the default for a trusted inventory.
    let mut policy = |extension: &str, field: &str, known: &[&'static str]| {
        let (given, default) = (text(&provider[field]), known[0]);
        if given.is_empty() && !is_trusted {
            notes.push(format!("its {extension} are not passed to your plugin; set {field} to {default} in --providers"));
            return Ok("Ignore");
        }
        let found = known.iter().copied().find(|it| given.is_empty() || *it == given);
        found.ok_or_else(|| format!("{field} in --providers must be {}", known.join(" or ")))
    };
    let mut exec = provider["execConfig"].clone();
    if let Some(more) = extension::<Vec<String>>(cluster, "additional-args")?
        && policy("additional-args", "profileSourcedCLIArgsPolicy", &["Append", "Ignore"])?
            == "Append"
    {
        exec["args"] =
            items(&exec["args"]).cloned().chain(more.into_iter().map(Value::from)).collect();
    }
    if let Some(more) = extension::<BTreeMap<String, String>>(cluster, "additional-envs")? {
        let own = Vec::from_iter(items(&exec["env"]).cloned());
        let more =
            Vec::from_iter(more.iter().map(|(name, value)| json!({"name": name, "value": value})));
        let known = ["AppendIfNotExists", "Replace", "Ignore"];
        // Of two variables with one name, the later counts.
        exec["env"] = match policy("additional-envs", "profileSourcedEnvVarsPolicy", &known)? {
            "AppendIfNotExists" => [more, own].concat(),
            "Replace" => [own, more].concat(),
            _ => own,
        }
        .into();
    }
    if exec["interactiveMode"].is_null() {
        exec["interactiveMode"] = "Never".into();
    }
    Ok(exec)
}

fn extension<T: DeserializeOwned>(cluster: &Value, name: &str) -> Result<Option<T>, String> {
    let key = format!("clusterprofiles.multicluster.x-k8s.io/exec/{name}");
    let found = items(&cluster["extensions"]).find(|it| it["name"] == *key);
    let decoded = found.map(|it| serde_json::from_value(it["extension"].clone())).transpose();
    decoded.map_err(|_| format!("its extension {key} does not hold just strings"))
}

fn from_secret(inventory: &Inventory, profile: &InventoryObject) -> Option<SecretString> {
    let secrets = inventory.scoped(Kind::secret()).filter(|secret| {
        secret.key.namespace() == profile.key.namespace()
            && secret.labels().get(PROFILE).is_some_and(|name| name == profile.key.name())
    });
    secrets.filter_map(|secret| secret.secret_text("Config")).next().map(Into::into)
}
