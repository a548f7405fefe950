//! KubeFedClusters, and KubeFed's own controller.

use base64::prelude::{BASE64_STANDARD, Engine};
use confed_client::{Cause, Cluster};
use confed_enroll::{During, Error};
use confed_model::{Kind, ObjectKey};
use k8s_openapi::api::apps::v1::Deployment;
use secrecy::SecretString;
use serde_json::json;

use crate::{
    Inventory,
    cluster::{FoundCluster, kubeconfig, server_url},
    inventory::InventoryObject,
    items,
    message::Reporter,
    text,
};

const CONTROLLER: &str = "kubefed-controller-manager";

pub(crate) fn secret_of(cluster: &InventoryObject) -> Option<ObjectKey> {
    let name =
        cluster.object["spec"]["secretRef"]["name"].as_str().filter(|name| !name.is_empty())?;
    Some(ObjectKey::new(Kind::secret(), cluster.key.namespace(), name))
}

pub(crate) fn candidate(inventory: &Inventory, cluster: &InventoryObject) -> FoundCluster {
    let disabled: Vec<_> =
        items(&cluster.object["spec"]["disabledTLSValidations"]).map(text).collect();
    let insecure = disabled.contains(&"*");
    let mut candidate =
        FoundCluster::new(cluster, cluster.key.name(), credentials(inventory, cluster, insecure));
    if !insecure && !disabled.is_empty() {
        let disabled = disabled.join(" and ");
        candidate
            .notes
            .push(format!("confed checks its certificate in full, including {disabled}"));
    }
    candidate
}

fn credentials(
    inventory: &Inventory,
    cluster: &InventoryObject,
    insecure: bool,
) -> Result<SecretString, String> {
    let spec = &cluster.object["spec"];
    let key = secret_of(cluster).ok_or("it has no spec.secretRef.name")?;
    let secret = inventory.get(&key).ok_or_else(|| format!("{key} is missing"))?;
    let token = secret.secret_text("token").ok_or_else(|| format!("{key} has no key token"))?;
    let authority = match text(&spec["caBundle"]) {
        _ if insecure => None,
        "" => secret.secret_text("ca.crt").map(|pem| BASE64_STANDARD.encode(pem)),
        bundle => Some(bundle.replace(['\n', '\r'], "")),
    };
    let cluster = json!({
        "server": server_url(text(&spec["apiEndpoint"])),
        "certificate-authority-data": authority,
        "insecure-skip-tls-verify": insecure,
        "proxy-url": spec["proxyURL"],
    });
    Ok(kubeconfig(cluster, json!({"token": token.trim()})))
}

/// Fails if KubeFed still acts on the Federated objects: it would undo each takeover.
pub(crate) async fn check_stopped(
    inventory: &Inventory,
    host: &Cluster,
    report: &mut Reporter<'_>,
) -> Result<(), Error> {
    let namespace = inventory.options.scope.namespace().unwrap_or("kube-federation-system");
    let deployments = inventory.cluster.as_ref().unwrap_or(host).api::<Deployment>(namespace);
    let controller = match deployments.get(CONTROLLER).await {
        Err(error) if error.cause() == Cause::Forbidden => {
            report.note("KubeFed", format_args!("cannot tell whether it is stopped: {error}"));
            None
        }
        read => read.during("find out whether KubeFed is stopped")?,
    };
    let replicas = controller.and_then(|it| it.spec?.replicas.max(it.status?.replicas));
    if replicas.unwrap_or_default() == 0 {
        return Ok(());
    }
    let remedy =
        format!("stop it with `kubectl -n {namespace} scale deployment {CONTROLLER} --replicas=0`");
    if inventory.cluster.is_some() {
        return Err(Error::Unusable(format!(
            "KubeFed is running, and would fight confed over every copy; {remedy}"
        )));
    }
    // In a gradual migration, KubeFed keeps running for the objects that are not in the files.
    report.note("KubeFed", format_args!("it is running; if it still has these objects, {remedy}"));
    Ok(())
}
