//! Moving to confed from other tools: their clusters become members, and KubeFed's Federated objects
//! become sources and Propagations.
//!
//! An [`Inventory`] is read from a cluster or from files, and then previewed or applied. One object
//! that cannot be carried over never stops the others: it is reported as a [`Message`].

mod apply;
mod argocd;
mod capi;
mod cluster;
mod clusterprofile;
mod host;
mod inventory;
mod kubefed;
mod members;
mod message;
mod preview;
#[cfg(test)]
mod tests;

use confed_client::is_blank;
use confed_enroll::Access;
use confed_model::{
    Kind,
    json::{entries, items, text},
};
use serde_json::Value;

pub use self::{
    inventory::Inventory,
    message::{Message, Severity},
};

/// What to import from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// KubeFedClusters and Federated objects.
    KubeFed,
    /// Argo CD's cluster Secrets.
    ArgoCd,
    /// Cluster API's Clusters.
    ClusterApi,
    /// SIG Multicluster's ClusterProfiles.
    ClusterProfile,
}

/// Which namespaces' clusters to import.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ClusterNamespaces {
    /// The only one that has any. Several are an error, because whoever can write to one of them
    /// could have a cluster of their own joined, and be sent the fleet's Secrets.
    #[default]
    Sole,
    /// This one.
    Namespace(String),
    /// All.
    All,
}

impl ClusterNamespaces {
    fn namespace(&self) -> Option<&str> {
        if let Self::Namespace(namespace) = self { Some(namespace) } else { None }
    }
}

/// The options of one import.
#[derive(Clone, Debug)]
pub struct Options {
    /// The operator's namespace on the host.
    pub confed_namespace: String,
    /// What confed is to do in the members. Other kinds than it allows are not applied.
    pub access: Access,
    /// Where the clusters are listed.
    pub scope: ClusterNamespaces,
    /// The namespace of objects in files that name none.
    pub default_namespace: String,
    /// Put before each member's name.
    pub prefix: String,
    /// Run the exec plugins, and read the files, that found credentials name.
    pub trust_credentials: bool,
    /// Store the found credentials, instead of using them once to make a service account.
    pub keep_credentials: bool,
    /// Give the operator's cloud identity to the clusters that Argo CD reaches by its own.
    pub cloud_identity: bool,
    /// Let a preview hold Secrets.
    pub show_secrets: bool,
    /// The caller's exec plugins for ClusterProfiles: `{"providers": [{"name", "execConfig"}]}`.
    pub providers: Value,
    /// Convert only the Federated objects of this namespace.
    pub only_namespace: Option<String>,
    /// Put after each source's name. `None` is `-source` if the host is a member, and else nothing.
    pub source_suffix: Option<String>,
    /// Take over ConfigMaps and Secrets whose content differs, too.
    pub overwrite: bool,
}

impl Options {
    fn allows(&self, kind: &Kind) -> bool {
        kind.is_config() || self.access.kinds.contains(kind)
    }
}
