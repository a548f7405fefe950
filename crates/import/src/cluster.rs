//! A cluster that an inventory lists, and the credentials that were found for it.

use std::collections::HashMap;

use confed_api::{API_VERSION, Labels, Selector};
use confed_client::{Cluster, LocalAccess, Typed, current_config, member_config, parse_kubeconfig};
use confed_cluster_registry::CloudIdentity;
use confed_enroll::{KEPT, allowed_namespaces, kubeconfig_document};
use confed_manifest::to_yaml;
use confed_model::marks;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{
    Inventory, Options, Tool,
    argocd::{self, FoundIdentity},
    capi, clusterprofile,
    host::HostObject,
    inventory::InventoryObject,
    is_blank, kubefed,
    message::Reporter,
};

/// Tracking labels. With one of them, a GitOps tool would prune the MemberCluster as its own.
const TRACKING: [&str; 12] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/part-of",
    "argocd.argoproj.io/instance",
    argocd::TYPE,
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "kapp.k14s.io/app",
    "kapp.k14s.io/association",
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "objectset.rio.cattle.io/hash",
];

pub(super) struct FoundCluster {
    pub(super) subject: String,
    pub(super) name: String,
    pub(super) labels: Labels,
    /// The only host namespaces whose Propagations may reach it, if the other tool limits it.
    pub(super) allowed_namespaces: Option<Vec<String>>,
    /// Its kubeconfig, or why there is none.
    pub(super) found: Result<SecretString, String>,
    /// The kubeconfig's exec plugin is the caller's own, and it names no file.
    pub(super) has_own_plugin: bool,
    /// The cloud identity that is to take the place of its credentials.
    pub(super) identity: Option<FoundIdentity>,
    pub(super) notes: Vec<String>,
}

/// A kubeconfig with just this `cluster` and this `user`. Blank fields are dropped.
pub(super) fn kubeconfig(mut cluster: Value, mut user: Value) -> SecretString {
    for fields in [&mut cluster, &mut user].into_iter().filter_map(Value::as_object_mut) {
        fields.retain(|_, value| !is_blank(value));
    }
    to_yaml(&kubeconfig_document(&cluster, &user)).into()
}

impl FoundCluster {
    pub(super) fn new(
        entry: &InventoryObject,
        name: &str,
        found: Result<SecretString, String>,
    ) -> Self {
        let mut candidate = Self {
            subject: entry.to_string(),
            name: name.to_owned(),
            labels: Labels::new(),
            allowed_namespaces: None,
            found,
            has_own_plugin: false,
            identity: None,
            notes: Vec::new(),
        };
        entry.labels().iter().for_each(|(key, value)| candidate.add_label(key, value));
        candidate
    }

    /// Adds a label, unless there is one with this key.
    pub(super) fn add_label(&mut self, key: &str, value: &str) {
        if Selector::default().and(key, Some(value)).validate().is_ok() {
            self.labels.entry(key.to_owned()).or_insert_with(|| value.to_owned());
        } else {
            self.notes
                .push(format!("{key} is dropped, because a label cannot have its name or value"));
        }
    }

    /// The client configuration. Unless `options` trusts it, it runs no program and reads no file.
    pub(super) fn config(&self, options: &Options) -> Result<kube::Config, String> {
        let bytes = self.found.as_ref()?.expose_secret().as_bytes();
        let refusal = match member_config(bytes) {
            Ok(config) => return Ok(config),
            Err(refusal) => refusal.to_string(),
        };
        match confed_client::local_access(bytes) {
            None => Err(refusal),
            Some(_) if options.trust_credentials || self.has_own_plugin => parse_kubeconfig(bytes)
                .and_then(|kubeconfig| current_config(&kubeconfig))
                .map_err(|error| error.to_string()),
            Some(LocalAccess { field, .. }) => Err(format!(
                "the kubeconfig sets {field}, which would run a program or read a file on this \
                 machine; pass --trust-credentials to allow that"
            )),
        }
    }

    /// The MemberCluster, as a preview shows it.
    pub(super) fn member(&self) -> Value {
        let mut member = json!({
            "apiVersion": API_VERSION,
            "kind": "MemberCluster",
            "metadata": {"name": self.name},
            "spec": {"credentials": {"secretName": self.name}},
        });
        if let Some(identity) = &self.identity {
            member["spec"]["credentials"]["provider"] = json!(identity.provider);
        }
        if !self.labels.is_empty() {
            member["metadata"]["labels"] = json!(self.labels);
        }
        if let Some(names) = &self.allowed_namespaces {
            member["spec"]["allowedNamespaces"] = allowed_namespaces(names);
        }
        member
    }

    /// The member's Secret, if the operator could use it, and `host` has no other of that name.
    /// It holds the cloud identity's address, or else the credentials as they were found.
    pub(super) async fn secret(
        &self,
        host: Option<&Cluster>,
        namespace: &str,
    ) -> Result<HostObject, String> {
        let found = match &self.identity {
            Some(identity) => kubeconfig(identity.cluster.clone(), json!({})),
            None => self.found.clone()?,
        };
        let found = found.expose_secret();
        let config = member_config(found.as_bytes()).map_err(|error| error.to_string())?;
        let mut secret = Secret::named(&self.name).with_label(marks::INTERNAL, KEPT);
        secret.metadata.namespace = Some(namespace.into());
        let data = secret.data.insert([("kubeconfig".into(), ByteString(found.into()))].into());
        if let Some(FoundIdentity { provider, keys, .. }) = &self.identity {
            data.insert("provider".into(), ByteString(provider.as_str().into()));
            data.extend(
                keys.iter().map(|(key, it)| (key.to_string(), ByteString(it.clone().into()))),
            );
            CloudIdentity::of(*provider, &secret, &config)
                .map_err(|why| format!("the member's Secret {why}"))?;
        }
        let mut secret = HostObject::new(json!(secret));
        if let Some(host) = host
            && secret.compare(host).await.is_err()
        {
            let key = secret.key;
            return Err(format!("{key} exists on the host with other content, or cannot be read"));
        }
        Ok(secret)
    }
}

impl Inventory {
    /// The clusters that can be members, each with a valid name of its own.
    pub(super) fn candidates(&self, report: &mut Reporter) -> Vec<FoundCluster> {
        let mut candidates = Vec::new();
        let mut uses = HashMap::<String, usize>::new();
        // A KubeFed placement may select by one of them.
        let selectors: String = kubefed::federated(self)
            .map(|entry| entry.object["spec"]["placement"]["clusterSelector"].to_string())
            .collect();
        let unused_tracking =
            Vec::from_iter(TRACKING.into_iter().filter(|key| !selectors.contains(key)));
        for entry in self.clusters() {
            let mut candidate = match self.tool {
                Tool::KubeFed => kubefed::candidate(self, entry),
                Tool::ArgoCd => argocd::candidate(entry, &self.options),
                Tool::ClusterApi => capi::candidate(self, entry),
                Tool::ClusterProfile => clusterprofile::candidate(self, entry),
            };
            candidate.labels.retain(|key, _| !unused_tracking.contains(&key.as_str()));
            let given = format!("{}{}", self.options.prefix, candidate.name);
            candidate.name = valid_name(&given);
            if entry.is_terminating() {
                report.left_out(entry, "it is being deleted");
            } else if candidate.name.is_empty() {
                report.left_out(entry, "its name has no letter or digit; rename it");
            } else {
                if candidate.name != given {
                    candidate.notes.push(format!("its member is named {}", candidate.name));
                }
                *uses.entry(candidate.name.clone()).or_default() += 1;
                candidates.push(candidate);
            }
        }
        candidates.retain(|FoundCluster { subject, name, notes, .. }| {
            let is_unique = uses.get(name) == Some(&1);
            if is_unique {
                notes.iter().for_each(|note| report.note(subject, note));
            } else {
                let why = format!(
                    "another cluster would be named {name} too; rename one, or import one namespace at a \
                     time with --prefix"
                );
                report.left_out(subject, why);
            }
            is_unique
        });
        candidates
    }
}

/// `text` as a DNS name: in lower case, with a dash for each other character.
pub(super) fn valid_name(text: &str) -> String {
    let plain =
        |c: char| if c.is_ascii_alphanumeric() || c == '.' { c.to_ascii_lowercase() } else { '-' };
    let text: String = text.chars().map(plain).take(253).collect();
    let parts = text.split('.').map(|part| part.trim_matches('-')).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join(".")
}

/// An address as Go's client takes it, which may have no scheme.
pub(super) fn server_url(address: &str) -> String {
    let address = address.trim();
    if address.is_empty() || address.contains("://") {
        address.to_owned()
    } else {
        format!("https://{address}")
    }
}
