//! What a copy holds, and what it does not.

use base64::{Engine, engine::general_purpose::STANDARD};
use confed_testbed::{
    Admission, Fault, Webhook, config_map, eventually, labelled, secret, secret_value,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::federation::setup::*;

pub(crate) const AWKWARD: &str = "a\r\nb\r\u{85}\u{7f}\u{9b}\0\u{fffe}\u{2028}😀 ${HOME} \"\\\t \n";

#[tokio::test]
async fn content_arrives_byte_for_byte_and_then_rests() {
    let (fleet, ns) = shared("bytes").await;
    let bytes = STANDARD.encode((0..=255).collect::<Vec<u8>>());
    let mut map = config_map(&ns, "app", json!({"text": AWKWARD, "empty": "", "number": "007"}));
    map["binaryData"] = json!({"all": bytes, "none": ""});
    map["metadata"]["annotations"] = json!({"note": AWKWARD, "empty": ""});
    let mut opaque = secret(
        &ns,
        "app",
        json!({"text": AWKWARD, "empty": "", "large": "x".repeat((1 << 20) - 100)}),
    );
    opaque["metadata"]["labels"] = json!({"empty": ""});
    fleet
        .host
        .create(vec![map.clone(), opaque.clone(), config_map(&ns, "nothing", json!({}))])
        .await;
    let mark = fleet.members[0].mark();
    fleet
        .propagate(
            &ns,
            "p",
            spec(
                json!([{"kind": "ConfigMap", "selector": {}}, {"kind": "Secret", "name": "app"}]),
                json!({}),
            ),
        )
        .await;

    for edited in [false, true] {
        for (kind, source) in [("ConfigMap", &mut map), ("Secret", &mut opaque)] {
            if edited {
                source["data"]["edit"] = json!("AAAA");
                fleet.host.replace(&*source).await;
            }
            let source = fleet.host.get(kind, &ns, "app").await;
            let copy = fleet.members[0]
                .wait_for(kind, &ns, "app", |copy| copy["data"] == source["data"])
                .await;
            assert_eq!(copy["binaryData"], source["binaryData"]);
            assert_eq!(
                copy["metadata"]["annotations"]["note"],
                source["metadata"]["annotations"]["note"]
            );
        }
    }
    assert_eq!(fleet.members[0].get("ConfigMap", &ns, "app").await["data"]["text"], AWKWARD);
    sleep(QUIET).await;
    assert_eq!(
        fleet.members[0].writes_since(mark).await.in_namespace(&ns).except("namespaces").len(),
        5
    );
    assert_eq!(wait_count(&fleet, &ns, "synced", 9).await["problems"], Value::Null);
}

#[tokio::test]
async fn the_marks_of_other_tools_are_left_behind() {
    let (fleet, ns) = shared("marks").await;
    let mut source = secret(&ns, "app", v(1));
    source["metadata"] = json!({
        "name": "app", "namespace": ns,
        "finalizers": ["example.com/keep"],
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": true}],
        "labels": {
            "app.kubernetes.io/name": "app", "app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/instance": "shop",
            "helm.sh/chart": "app-1", "kustomize.toolkit.fluxcd.io/name": "apps", "controller.cert-manager.io/fao": "true",
            "reconcile.external-secrets.io/managed": "true", "example.com/internal": "x",
        },
        "annotations": {
            "note": "kept", "meta.helm.sh/release-name": "app", "argocd.argoproj.io/tracking-id": "shop:/Secret:shop/app",
            "kubectl.kubernetes.io/last-applied-configuration": "{}", "cert-manager.io/issuer-name": "ca",
            "replicator.v1.mittwald.de/replicate-to": "x", "confed.dev/owner": "someone/else",
        },
    });
    let source = fleet.host.create(source).await;
    fleet
        .propagate(
            &ns,
            "p",
            spec(
                json!([{"kind": "Secret", "name": "app", "excludeMetadata": ["example.com/*"]}]),
                json!({}),
            ),
        )
        .await;
    let metadata = &fleet.members[0].get("Secret", &ns, "app").await["metadata"];
    let foreign = |section: &str| -> Vec<_> {
        metadata[section]
            .as_object()
            .unwrap()
            .keys()
            .filter(|key| !key.starts_with("confed.dev/"))
            .collect()
    };
    assert_eq!([foreign("labels"), foreign("annotations")], [["app.kubernetes.io/name"], ["note"]]);
    assert_eq!(metadata["annotations"]["confed.dev/owner"], format!("{ns}/p"));
    assert_eq!((metadata.get("finalizers"), metadata.get("ownerReferences")), (None, None));
    assert_eq!(fleet.host.get("Secret", &ns, "app").await, source);
}

#[tokio::test]
async fn root_cas_tokens_helm_releases_and_copies_are_never_copied() {
    let (fleet, ns) = shared("never").await;
    let typed = |name, type_| {
        let mut object = secret(&ns, name, v(1));
        object["type"] = json!(type_);
        object["metadata"]["annotations"] =
            json!({"kubernetes.io/service-account.name": "default"});
        object
    };
    let copy = labelled(config_map(&ns, "copy", v(1)), json!({"confed.dev/federation": "other"}));
    let secrets = [
        typed("token", "kubernetes.io/service-account-token"),
        typed("release", "helm.sh/release.v1"),
        typed("plain", "Opaque"),
    ];
    fleet
        .host
        .create(
            [config_map(&ns, "kube-root-ca.crt", v(1)), config_map(&ns, "plain", v(1)), copy]
                .into_iter()
                .chain(secrets)
                .collect::<Vec<_>>(),
        )
        .await;
    let all = json!([{"kind": "ConfigMap", "selector": {}}, {"kind": "Secret", "selector": {}}]);
    fleet.propagate(&ns, "p", spec(all, json!({}))).await;

    for source in [
        json!({"kind": "Secret", "name": "token", "type": "Opaque"}),
        json!({"kind": "ConfigMap", "name": "plain", "as": "kube-root-ca.crt"}),
    ] {
        declare(&fleet, &ns, spec(json!([source]), json!({}))).await;
        assert_says(&wait_problem(&fleet, &ns, "SourceRefused").await, "never copied");
    }
    for kind in ["ConfigMap", "Secret"] {
        assert_eq!(fleet.members[0].names(kind, &ns).await, ["plain"]);
    }
}

#[tokio::test]
async fn credentials_are_never_copied() {
    let (fleet, ns) = shared("credentials").await;
    let sources = json!([{"kind": "Secret", "namespace": "confed-system", "name": "eu-1"}]);
    fleet
        .host
        .apply(confed_testbed::propagation(
            "",
            &ns,
            spec(sources, json!({"target": {"namespaces": [ns]}})),
        ))
        .await;
    let status =
        status_of(&fleet, "", &ns, |status| problem(status, "SourceRefused").is_some()).await;
    assert_says(&status["problems"][0], "credentials");
    assert!(fleet.members[0].names("Secret", &ns).await.is_empty());
}

fn immutable(namespace: &str, value: u32) -> Value {
    let mut object = config_map(namespace, "app", v(value));
    object["immutable"] = json!(true);
    object
}

#[tokio::test]
async fn an_immutable_copy_is_replaced_once_and_a_crash_in_between_heals() {
    let (fleet, ns) = private("immutable").await;
    fleet.host.create(immutable(&ns, 1)).await;
    fleet.propagate(&ns, "p", named("app", json!({}))).await;
    let [whole, torn] = [&fleet.members[0], &fleet.members[1]];
    let mark = whole.mark();
    torn.proxy().inject(Fault::Hang, |request| {
        request.is_write() && request.is_for("configmaps") && request.method == "POST"
    });
    fleet.host.delete("ConfigMap", &ns, "app").await;
    fleet.host.create(immutable(&ns, 2)).await;
    whole.wait_data(&ns, "app", v(2)).await;
    torn.wait_gone("ConfigMap", &ns, "app").await;

    fleet.crash_operator().await;
    torn.proxy().heal();
    fleet.operator.start().await;
    torn.wait_data(&ns, "app", v(2)).await;
    assert_eq!(
        whole.writes_since(mark).await.in_namespace(&ns).succeeded().summary(),
        ["delete configmaps app", "create configmaps app"]
    );
}

#[tokio::test]
async fn a_copy_is_replaced_for_a_new_type_only_if_the_new_one_would_be_accepted() {
    let (fleet, ns) = shared("retype").await;
    fleet.host.create(secret(&ns, "app", json!({"username": "a"}))).await;
    let typed = |type_| spec(json!([{"kind": "Secret", "name": "app", "type": type_}]), json!({}));
    fleet.propagate(&ns, "p", typed("Opaque")).await;
    let before = fleet.members[0].get("Secret", &ns, "app").await;
    declare(&fleet, &ns, typed("kubernetes.io/tls")).await;
    wait_count(&fleet, &ns, "failed", 3).await;
    assert_eq!(fleet.members[0].get("Secret", &ns, "app").await, before);

    fleet.propagate(&ns, "p", typed("kubernetes.io/basic-auth")).await;
    assert_eq!(
        fleet.members[0].get("Secret", &ns, "app").await["type"],
        "kubernetes.io/basic-auth"
    );
}

#[tokio::test]
async fn a_secret_that_a_member_echoes_is_in_no_log_status_or_event() {
    let (fleet, ns) = shared("echo").await;
    let echo = |object: &Value| {
        Admission::Deny(format!("{} {}", object["data"], secret_value(object, "v").unwrap()))
    };
    let _webhook = Webhook::install(&fleet.members[0].server, &ns, "secrets", echo).await;
    fleet.host.apply(secret(&ns, "app", v("hunter2-echoed"))).await;
    declare(&fleet, &ns, spec(json!([{"kind": "Secret", "name": "app"}]), json!({}))).await;
    let status = wait_count(&fleet, &ns, "failed", 1).await;
    let events = eventually("a warning", || async {
        Some(fleet.host.list("Event", &ns).await)
            .filter(|events| events.iter().any(|event| event["type"] == "Warning"))
    })
    .await;
    let shown = format!(
        "{status} {events:?} {} {}",
        fleet.operator.logs(),
        fleet.operator.metrics().await.text()
    );
    assert!(
        !shown.contains("hunter2-echoed") && !shown.contains(&STANDARD.encode("hunter2-echoed"))
    );
}
