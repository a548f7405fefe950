//! KubeFed's objects, and what has the same effect in confed.

mod clusters;
mod convert;
mod overrides;
mod placement;
mod secrets;
mod template;
mod types;

use std::collections::BTreeMap;

use confed_client::{Cause, Cluster, Query};
use confed_cluster_registry::StoredMember;
use confed_enroll::{During, Error};
use confed_model::{Kind, ObjectKey};
use kube::ResourceExt;

pub(super) use self::{
    clusters::{candidate, check_stopped, secret_of},
    convert::Conversion,
};
use super::{Inventory, inventory::InventoryObject, items, message::Reporter, text};

/// The label on KubeFed's copies.
pub(super) const MANAGED: &str = "kubefed.io/managed";

const TYPES: &str = "types.kubefed.io";
const SCHEDULING: &str = "scheduling.kubefed.io";
const PREFERENCE: &str = "ReplicaSchedulingPreference";
const DNS: &str = "multiclusterdns.kubefed.io";

/// What configures KubeFed, or is its own bookkeeping.
const CORE_KINDS: [&str; 6] = [
    "ClusterPropagatedVersion",
    "FederatedServiceStatus",
    "FederatedTypeConfig",
    "KubeFedCluster",
    "KubeFedConfig",
    "PropagatedVersion",
];

pub(super) fn core(name: &str) -> Kind {
    Kind::new("core.kubefed.io", name)
}

/// Whether `kind` is KubeFed's. A federated type can be made in any group.
pub(super) fn owns(kind: &Kind) -> bool {
    kind.group().ends_with(".kubefed.io") || kind.name().starts_with("Federated")
}

pub(super) fn is_namespace(kind: &Kind) -> bool {
    kind.group() == TYPES && kind.name() == "FederatedNamespace"
}

/// `key` without its group.
pub(super) fn short_name(key: &ObjectKey) -> ObjectKey {
    ObjectKey::new(Kind::new("", key.kind().name()), key.namespace(), key.name())
}

/// The Federated objects to convert.
pub(super) fn federated(inventory: &Inventory) -> impl Iterator<Item = &InventoryObject> {
    let configured = types::configured(inventory);
    chosen(inventory).filter(move |entry| {
        entry.key.kind().group() == TYPES || configured.contains_key(entry.key.kind())
    })
}

fn chosen(inventory: &Inventory) -> impl Iterator<Item = &InventoryObject> {
    let only = inventory.options.only_namespace.as_deref();
    inventory.entries().filter(move |entry| {
        // A live object without a namespace is cluster-scoped. A file may just omit the namespace.
        let is_cluster_scoped =
            inventory.cluster.is_some() && entry.object["metadata"]["namespace"].is_null();
        only.is_none_or(|only| entry.key.namespace() == only && !is_cluster_scoped)
    })
}

/// All that there is to read in `cluster`, besides the KubeFedClusters and their Secrets.
pub(super) async fn queries(cluster: &Cluster, inventory: &Inventory) -> Result<Vec<Query>, Error> {
    let [configs, settings] = ["FederatedTypeConfig", "KubeFedConfig"]
        .map(|name| inventory.in_scope(Query::new(core(name))));
    let mut kinds = vec![
        Kind::new(SCHEDULING, PREFERENCE),
        Kind::new(DNS, "ServiceDNSRecord"),
        Kind::new(DNS, "IngressDNSRecord"),
    ];
    let listed = cluster.list(&configs, |config| kinds.push(types::federated_kind(&config))).await;
    confed_client::Error::unless(Cause::KindMissing, listed)
        .during("list the FederatedTypeConfigs")?;
    match cluster.get_path(&format!("/apis/{TYPES}/v1beta1")).await {
        Err(error) if matches!(error.cause(), Cause::NotFound | Cause::KindMissing) => {}
        served => {
            let served = served.during("list the federated types")?;
            let resources =
                items(&served["resources"]).filter(|it| !text(&it["name"]).contains('/'));
            kinds.extend(resources.map(|it| Kind::new(TYPES, text(&it["kind"]))));
        }
    }
    kinds.retain(|kind| kind.as_str().parse::<Kind>().is_ok());
    kinds.sort();
    kinds.dedup();
    Ok([configs, settings].into_iter().chain(kinds.into_iter().map(Query::new)).collect())
}

/// A source and a Propagation for each Federated object. `members` are those that confed has already.
pub(super) fn convert(
    inventory: &Inventory,
    members: &BTreeMap<String, StoredMember>,
    suffix: &str,
    report: &mut Reporter,
) -> Vec<Conversion> {
    let members = members.iter().map(|(name, it)| (name, it.member.labels()));
    let mut labels: BTreeMap<_, _> =
        inventory.clusters().map(|entry| (entry.key.name().to_owned(), entry.labels())).collect();
    let is_new = |name: &String| !labels.is_empty() && !labels.contains_key(name);
    let only_confeds: Vec<_> = members.clone().filter(|(name, _)| is_new(name)).collect();
    for (name, own) in members {
        labels.entry(name.clone()).or_insert_with(|| own.clone());
    }
    let (types, labels) = (&types::configured(inventory), &labels);
    let mut conversions = Vec::new();
    for entry in federated(inventory) {
        let mut notes = Vec::new();
        let converter = convert::Converter { inventory, types, labels, suffix, entry };
        match converter.convert(&mut notes) {
            Ok(None) => {}
            Ok(Some(conversion)) => {
                let reached = only_confeds
                    .iter()
                    .filter(|(name, labels)| conversion.placement.matches(name, labels));
                notes.extend(reached.map(|(name, _)| {
                    format!("it also reaches the member {name}, which KubeFed does not have")
                }));
                notes.iter().for_each(|note| report.note(entry, note));
                conversions.push(conversion);
            }
            Err(why) => report.left_out(entry, why),
        }
    }
    for entry in chosen(inventory) {
        let kind = entry.key.kind();
        match kind.group() {
            SCHEDULING => report.left_out(
                entry,
                "confed does not schedule replicas; the counts that KubeFed last wrote as \
                 overrides stay",
            ),
            DNS => report.left_out(entry, "confed keeps no DNS records"),
            "" | TYPES => {}
            _ if types.contains_key(kind) => {}
            _ if CORE_KINDS.iter().any(|name| core(name) == *kind) => {}
            _ => {
                let remedy = "check its spelling, or add its FederatedTypeConfig";
                report.left_out(entry, format_args!("{kind} is not known; {remedy}"));
            }
        }
    }
    // A namespace should have its labels before anything starts in it.
    conversions.sort_by_key(|conversion| *conversion.copy.key.kind() != Kind::namespace());
    conversions
}
