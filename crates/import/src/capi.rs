//! Cluster API's Clusters.

use confed_model::{Kind, ObjectKey};

use super::{Inventory, cluster::FoundCluster, inventory::InventoryObject};

/// The Secret with the administrator's kubeconfig for `cluster`.
pub(super) fn secret_of(cluster: &InventoryObject) -> ObjectKey {
    let name = format!("{}-kubeconfig", cluster.key.name());
    ObjectKey::new(Kind::secret(), cluster.key.namespace(), &name)
}

pub(super) fn candidate(inventory: &Inventory, cluster: &InventoryObject) -> FoundCluster {
    let key = secret_of(cluster);
    let found = match inventory.get(&key) {
        Some(secret) => {
            secret.secret_text("value").ok_or_else(|| format!("{key} has no key value"))
        }
        None => Err(format!("{key} is missing, as it is until the control plane is up")),
    };
    FoundCluster::new(cluster, cluster.key.name(), found.map(Into::into))
}
