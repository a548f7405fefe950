//! SIG Multicluster's ClusterProfiles. One holds no credentials: they come from an exec plugin of
//! the caller's, or from a Secret that the cluster manager puts beside it.

use confed_client::Query;
use confed_model::Kind;
use serde_json::{Value, json};

use super::{
    Inventory,
    candidate::{Candidate, Found},
    inventory::Entry,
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

pub(super) fn secrets_of(profile: &Entry) -> Query {
    Query::new(Kind::secret()).in_namespace(profile.key.namespace()).labelled(PROFILE)
}

pub(super) fn candidate(inventory: &Inventory, profile: &Entry) -> Candidate {
    let status = &profile.object["status"];
    let found = from_provider(&inventory.options.providers, status)
        .or_else(|| from_secret(inventory, profile));
    let found = found.ok_or_else(|| {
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
    let mut candidate = Candidate::new(profile, profile.key.name(), found);
    for property in items(&status["properties"]) {
        candidate.add_label(text(&property["name"]), text(&property["value"]));
    }
    candidate
}

fn offered(status: &Value) -> impl Iterator<Item = &Value> {
    items(&status["accessProviders"]).chain(items(&status["credentialProviders"]))
}

fn from_provider(own: &Value, status: &Value) -> Option<Found> {
    items(&own["providers"]).find_map(|plugin| {
        let offer = offered(status).find(|offer| offer["name"] == plugin["name"])?;
        let cluster =
            CLUSTER_FIELDS.into_iter().map(|field| (field, offer["cluster"][field].clone()));
        let mut exec = plugin["execConfig"].as_object()?.clone();
        exec.entry("interactiveMode").or_insert_with(|| "Never".into());
        Some(Found::from_parts(cluster.collect(), json!({"exec": exec})).with_own_plugin())
    })
}

fn from_secret(inventory: &Inventory, profile: &Entry) -> Option<Found> {
    let secrets = inventory.scoped(Kind::secret()).filter(|secret| {
        secret.key.namespace() == profile.key.namespace()
            && secret.label(PROFILE) == profile.key.name()
    });
    secrets.filter_map(|secret| secret.secret_text("Config")).next().map(Found::whole)
}
