//! Installing, upgrading and uninstalling.

use std::fs;

use confed_testbed::{Api, ApiError, ApiServer, NAMESPACE, eventually, propagation};
use serde_json::{Value, json};

use crate::install::{
    chart::everything,
    helm::{HELM_3, HELM_4, Helm, chart, copy_of},
};

const CRD: &str = "CustomResourceDefinition";

#[tokio::test]
async fn helm_3_upgrades_the_crds_and_uninstalling_keeps_them() {
    install_upgrade_and_uninstall(HELM_3).await;
}

#[tokio::test]
async fn helm_4_upgrades_the_crds_and_uninstalling_keeps_them() {
    install_upgrade_and_uninstall(HELM_4).await;
}

async fn install_upgrade_and_uninstall(helm: Helm) {
    let host = ApiServer::options().without_audit().start().await;
    let notes = helm.deploy(&host, &json!({})).await;
    assert!(notes.contains("No image is published") && notes.contains("confed join"), "{notes}");
    the_pods_meet_the_restricted_level(&host).await;

    let spec = json!({"sources": [{"kind": "Secret", "name": "a"}], "placement": {"selector": {}}});
    let created = || host.try_create(propagation("default", "kept", spec.clone()));
    let uid = eventually("the CRD to be served", created).await["metadata"]["uid"].clone();

    // The next release's CRD has a new short name, and its description looks like a template.
    let next = copy_of(&["charts"]).await.join("charts/confed");
    let file = next.join("files/crd/propagations.yaml");
    let mut crd = confed_testbed::yaml(&fs::read_to_string(&file).unwrap());
    crd["spec"]["names"]["shortNames"] = json!(["next"]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "{{ .Values }}".into();
    fs::write(file, crd.to_string()).unwrap();

    // The two that are left out need the Prometheus Operator's CRDs.
    let mut values = everything();
    values["serviceMonitor"]["enabled"] = false.into();
    values["prometheusRule"]["enabled"] = false.into();
    let upgrade = helm.on_chart(Some(&host), &["upgrade", "confed"], &next, &values).await;
    assert!(!upgrade.stderr.contains("unknown field"), "{}", upgrade.stderr);
    upgrade.success();
    let upgraded = host.get(CRD, "", "propagations.confed.dev").await;
    assert_eq!(upgraded["spec"]["names"]["shortNames"], json!(["next"]));
    let schema = &upgraded["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    assert_eq!(schema["description"], "{{ .Values }}");
    assert!(host.exists("NetworkPolicy", NAMESPACE, "confed").await);
    the_pods_meet_the_restricted_level(&host).await;

    helm.run(Some(&host), &["uninstall", "confed"]).await.success();
    assert!(!host.exists("Deployment", NAMESPACE, "confed").await);
    assert!(!host.exists("ClusterRoleBinding", "", "confed:operator").await);
    assert_eq!(host.names("ValidatingAdmissionPolicy", "").await, [""; 0]);
    let kept = host.list(CRD, "").await;
    assert_eq!(kept.iter().filter(|crd| crd["metadata"]["deletionTimestamp"].is_null()).count(), 4);

    helm.on_chart(Some(&host), &["install", "confed"], &chart(), &json!({})).await.success();
    assert_eq!(host.get("Propagation", "default", "kept").await["metadata"]["uid"], uid);
}

/// Asks the server's own Pod Security admission about the pod that the Deployment would make.
pub(crate) async fn the_pods_meet_the_restricted_level(host: &Api) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    host.patch("Namespace", "", NAMESPACE, json!({"metadata": {"labels": labels}})).await;
    let mut pod = host.get("Deployment", NAMESPACE, "confed").await["spec"]["template"].clone();
    pod["metadata"]["name"] = "probe".into();
    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All");

    let mut lax = pod.clone();
    lax["spec"]["securityContext"] = Value::Null;
    eventually("the level to be enforced", || async {
        let refusal = host.request("POST", &path, &lax).await.err();
        refusal.filter(|ApiError { message, .. }| message.contains("PodSecurity"))
    })
    .await;
    host.request("POST", &path, &pod).await.unwrap();
}
