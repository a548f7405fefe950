//! Which kind a federated type stands for.

use std::collections::HashMap;

use confed_bundle::Scopes;
use confed_model::Kind;
use serde_json::Value;

use super::{TYPES, core};
use crate::{Inventory, inventory::InventoryObject, text};

/// The kinds to assume where the input has no FederatedTypeConfig.
const BUILT_IN: [(&str, &[&str]); 7] = [
    (
        "v1",
        &[
            "ConfigMap",
            "LimitRange",
            "Namespace",
            "PersistentVolumeClaim",
            "ResourceQuota",
            "Secret",
            "Service",
            "ServiceAccount",
        ],
    ),
    ("apps/v1", &["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"]),
    ("batch/v1", &["CronJob", "Job"]),
    ("networking.k8s.io/v1", &["Ingress", "NetworkPolicy"]),
    ("policy/v1", &["PodDisruptionBudget"]),
    ("rbac.authorization.k8s.io/v1", &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"]),
    ("apiextensions.k8s.io/v1", &["CustomResourceDefinition"]),
];

/// The type of a Federated object's copies.
pub(super) struct TargetType {
    pub(super) api_version: String,
    pub(super) kind: Kind,
    pub(super) namespaced: bool,
}

pub(super) fn federated_kind(config: &Value) -> Kind {
    let federated = &config["spec"]["federatedType"];
    Kind::new(federated["group"].as_str().unwrap_or(TYPES), text(&federated["kind"]))
}

/// The spec of each FederatedTypeConfig, by its federated kind.
pub(super) fn configured(inventory: &Inventory) -> HashMap<Kind, &Value> {
    let configs = inventory.scoped(core("FederatedTypeConfig"));
    configs.map(|config| (federated_kind(&config.object), &config.object["spec"])).collect()
}

pub(super) fn target(
    entry: &InventoryObject,
    config: Option<&Value>,
) -> Result<TargetType, String> {
    let federated = entry.key.kind().name();
    let (name, api_version, namespaced) = match config {
        Some(config) if config["propagation"] == "Disabled" => {
            return Err(format!(
                "KubeFed does not copy it, because propagation is disabled for {federated}"
            ));
        }
        Some(config) => {
            let target = &config["targetType"];
            let api_version = format!("{}/{}", text(&target["group"]), text(&target["version"]));
            let api_version = api_version.trim_start_matches('/').to_owned();
            (text(&target["kind"]), api_version, target["scope"] != "Cluster")
        }
        None => {
            let name = federated.strip_prefix("Federated").unwrap_or(federated);
            let (api_version, _) = BUILT_IN.iter().find(|(_, names)| names.contains(&name)).ok_or_else(|| {
                format!("what {federated} stands for is not known; add its FederatedTypeConfig to the input")
            })?;
            let scope = Scopes::default().is_namespaced(&Kind::from_api_version(api_version, name));
            (name, (*api_version).to_owned(), scope == Some(true))
        }
    };
    let own = entry.object["spec"]["template"]["apiVersion"].as_str().filter(|own| !own.is_empty());
    let api_version = own.map_or(api_version, str::to_owned);
    let kind = Kind::from_api_version(&api_version, name);
    let has_version = !api_version.is_empty() && !api_version.ends_with('/');
    if !has_version || kind.as_str().parse::<Kind>().is_err() {
        let culprit = "its template's apiVersion, or its FederatedTypeConfig's targetType,";
        return Err(format!("{culprit} is not valid"));
    }
    Ok(TargetType { api_version, kind, namespaced })
}
