//! The labels and annotations by which other tools know an object as theirs.
//!
//! On a copy they would invite that tool, running in the member, to change or delete it.

use confed_model::Kind;

/// Every key under these domains and their subdomains.
const DOMAINS: [&str; 14] = [
    "applyset.kubernetes.io",
    "argocd.argoproj.io",
    "configmanagement.gke.io",
    "external-secrets.io",
    "fluxcd.io",
    "helm.sh",
    "kapp.k14s.io",
    "karmada.io",
    "kubed.appscode.com",
    "kubefed.io",
    "objectset.rio.cattle.io",
    "projectsveltos.io",
    "reflector.v1.k8s.emberstack.com",
    "replicator.v1.mittwald.de",
];

const KEYS: [&str; 5] = [
    // Argo CD before 3.0 tracks objects by this label.
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "config.k8s.io/owning-inventory",
    "control-plane.alpha.kubernetes.io/leader",
    "kubectl.kubernetes.io/last-applied-configuration",
];

pub(crate) fn is_foreign_mark(kind: &Kind, key: &str, value: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let under = |parent: &str| {
        domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    match key {
        // This says what a Secret is for, not whose it is.
        "argocd.argoproj.io/secret-type" => false,
        "heritage" => value == "Helm",
        // On an Ingress or a webhook, these are requests to cert-manager, and belong to the content.
        _ if under("cert-manager.io") => kind.is_config(),
        _ => KEYS.contains(&key) || DOMAINS.into_iter().any(under),
    }
}
