//! `kubectl apply -k config`, and the files that are generated for it and for the chart.

use std::{env, fs};

use confed_testbed::{ApiServer, Manifest, NAMESPACE, Process, command, repository, tool};
use serde_json::{Value, json};

use crate::install::{
    helm::{HELM_4, copy_of},
    release::the_pods_meet_the_restricted_level,
};

#[tokio::test]
async fn the_generated_files_are_fresh() {
    let root = copy_of(&["charts", "config"]).await;
    let helm = tool("helm4");
    let path = format!("{}:{}", helm.parent().unwrap().display(), env::var("PATH").unwrap());
    let mut generate = command(repository().join("scripts/generate-manifests.sh"));
    Process::spawn(generate.env("PATH", path).arg(&root)).wait().await.success();

    for folder in ["charts", "config"] {
        let mut diff = command("diff");
        diff.arg("-ru").arg(repository().join(folder)).arg(root.join(folder));
        let diff = Process::spawn(&mut diff).wait().await;
        assert_eq!(diff.code, 0, "run `make generate`:\n{}{}", diff.stdout, diff.stderr);
    }
}

#[tokio::test]
async fn the_overlay_in_the_manual_installs_what_the_chart_does() {
    let manual = fs::read_to_string(repository().join("docs/install.md")).unwrap();
    let (_, overlay) = manual.split_once("# mine/kustomization.yaml\n").unwrap();
    let folder = copy_of(&["config"]).await.join("mine");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("kustomization.yaml"), overlay.split("```").next().unwrap()).unwrap();
    let folder = folder.to_str().unwrap();

    let host = ApiServer::options().without_audit().start().await;
    let by_kustomize = essence(host.kubectl(&["kustomize", folder]).await.success().objects());
    let values = json!({"image": {"repository": "registry.example.com/confed"}});
    let by_helm = essence(HELM_4.render(&values).await);
    assert_eq!(by_kustomize.len(), by_helm.len());
    for (left, right) in by_kustomize.iter().zip(&by_helm) {
        assert_eq!(left, right);
    }

    let applied = host.kubectl(&["apply", "-k", folder]).await;
    assert_eq!(applied.stderr, "");
    applied.success();
    let labels = &host.get("Namespace", "", NAMESPACE).await["metadata"]["labels"];
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "restricted");
    the_pods_meet_the_restricted_level(&host).await;
}

/// The objects in order, without the namespace and without what only Helm needs.
fn essence(mut objects: Vec<Value>) -> Vec<Value> {
    objects.retain(|object| object["kind"] != "Namespace");
    for object in &mut objects {
        let metadata = &object["metadata"];
        object["metadata"] = json!([metadata["namespace"], metadata["name"]]);
        if let Some(Value::Object(labels)) = object.pointer_mut("/spec/template/metadata/labels") {
            labels.retain(|key, _| key != "helm.sh/chart" && !key.ends_with("/managed-by"));
        }
    }
    objects.sort_by_key(|object| format!("{}{}", object["kind"], object["metadata"]));
    objects
}
