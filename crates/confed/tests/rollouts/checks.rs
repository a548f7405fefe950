//! Metric checks, against a real Prometheus and against a provider that wants credentials.

use std::sync::Arc;

use confed_testbed::{
    Api, Authority, Handler, Listener, NAMESPACE, Port, Process, command, config_map, json_reply,
    scratch_file, scratch_folder, secret, tool,
};
use serde_json::{Value, json};

use crate::rollouts::{shop::*, workloads::text};

/// Plays the application's metrics: the canary has errors while its copy says `slow`.
fn exporter(shop: &Shop) -> Listener {
    let canary = Arc::new(Api::new(shop.fleet.members[0].kubeconfig()));
    let namespace = shop.namespace.clone();
    let handler: Handler = Arc::new(move |_| {
        let (canary, namespace) = (Arc::clone(&canary), namespace.clone());
        Box::pin(async move {
            let copy = canary.try_get("ConfigMap", &namespace, "app").await.unwrap_or_default();
            let errors = if copy["data"]["v"] == "slow" { 0.25 } else { 0.0 };
            let lines =
                format!("errors{{cluster=\"eu-1\"}} {errors}\nerrors{{cluster=\"eu-2\"}} 0\n");
            let mut reply = json_reply(200, lines);
            reply
                .headers_mut()
                .insert("content-type", "text/plain; version=0.0.4".parse().unwrap());
            Ok(reply)
        })
    });
    Listener::start(&Authority::generate().server(&["127.0.0.1"]), false, move || handler.clone())
}

fn prometheus(port: &Port, exporter: &Listener) -> Process {
    let job = json!({
        "job_name": "shop",
        "scheme": "https",
        "tls_config": {"insecure_skip_verify": true},
        "static_configs": [{"targets": [exporter.url().trim_start_matches("https://")]}],
    });
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
    let mut prometheus = command(tool("prometheus"));
    prometheus.arg("--config.file").arg(scratch_file("prometheus.yml", config.to_string()));
    prometheus.arg("--storage.tsdb.path").arg(scratch_folder("prometheus"));
    prometheus.arg(format!("--web.listen-address={}", port.address()));
    Process::spawn(&mut prometheus)
}

async fn set_providers(shop: &Shop, providers: Value) {
    let file = json!({"metricProviders": providers}).to_string();
    let settings = config_map(NAMESPACE, "confed-settings", json!({"settings.yaml": file}));
    shop.fleet.host.apply(settings).await;
}

fn checks(provider: &str, query: &str) -> Value {
    json!([{"name": "errors", "provider": provider, "query": query, "max": 0.01, "interval": "1s"}])
}

const ERRORS: &str = r#"errors{cluster="${member.name}"}"#;

#[tokio::test]
async fn prometheus_holds_a_revision_while_it_is_down_and_undoes_one_whose_pods_stay_ready() {
    let shop = Shop::private(2).await.with_consumers().await;
    shop.start(judged()).await;
    let (port, exporter) = (Port::reserve(), exporter(&shop));
    let url = format!("http://{}", port.address());
    set_providers(&shop, json!({"prod": {"url": url, "namespaces": ["*"]}})).await;
    shop.patch(json!({"rollout": {"checks": checks("prod", ERRORS)}})).await;

    shop.edit("v2").await;
    shop.says("provider prod is unavailable: the connection failed").await;
    shop.keep_holding(&["v2", "v1"]).await;
    let status = shop.command("status").await.success();
    assert!(status.contains("CheckInconclusive") && !status.contains(&url), "{status}");
    let _prometheus = prometheus(&port, &exporter);
    shop.completes_with("v2").await;

    let soak = json!([{"op": "add", "path": "/spec/rollout/stages/0/soak", "value": "10m"}]);
    shop.fleet.host.patch("Propagation", &shop.namespace, "shop", soak).await;
    shop.edit("slow").await;
    let message = text(&shop.phase("RolledBack", "canary").await["message"]);
    assert!(message.contains("check errors in eu-1: 0.25 is above the max of 0.01"), "{message}");
    assert!(message.contains(r#"errors{cluster="eu-1"}"#), "{message}");
    assert_eq!(shop.values().await, ["v2", "v2"]);
    shop.restarted_with(0, &["v2", "slow", "v2"]).await;

    shop.patch(json!({"rollout": {"checks": checks("prod", "errors + * 2")}})).await;
    shop.edit("v3").await;
    let message = text(&shop.problem("InvalidCheck").await["message"]);
    assert!(message.contains("parse error at line 1, column 10"), "{message}");
    assert_eq!(shop.values().await, ["v2", "v2"]);
}

#[tokio::test]
async fn a_provider_gets_its_credentials_and_a_tenant_sees_nothing_of_its_replies() {
    let shop = Shop::private(1).await;
    shop.start(json!({})).await;
    let handler: Handler = Arc::new(|request| {
        let series = json!({"metric": {"private": "hunter2"}, "value": [1, "0"]});
        let count = if request.uri().query().unwrap().contains("everything") { 10_000 } else { 1 };
        let data = json!({"resultType": "vector", "result": vec![series; count]});
        let reply = match request.headers().get("authorization") {
            Some(header) if header == "Bearer right" => {
                json_reply(200, json!({"status": "success", "data": data}))
            }
            _ => json_reply(401, "hunter2"),
        };
        Box::pin(async { Ok(reply) })
    });
    let authority = Authority::generate();
    let provider =
        Listener::start(&authority.server(&["127.0.0.1"]), true, move || handler.clone());
    let set_token = async |token: &str| {
        let data = json!({"token": token, "ca.crt": authority.pem()});
        shop.fleet.host.apply(secret(NAMESPACE, "metrics", data)).await;
    };
    let ask = async |provider: &str, query: &str, answer: &str| {
        shop.patch(json!({"rollout": {"checks": checks(provider, query)}})).await;
        shop.says(answer).await;
        assert!(!shop.object().await.to_string().contains("hunter2"));
    };
    let service = json!({"namespace": shop.namespace, "name": "absent", "port": 9090});
    let providers = json!({
        "prod": {"url": provider.url(), "secretName": "metrics", "namespaces": [shop.namespace]},
        "local": {"service": service, "namespaces": ["*"]},
        "private": {"url": provider.url()},
    });
    set_providers(&shop, providers).await;

    shop.patch(json!({"rollout": {"checks": checks("private", ERRORS)}})).await;
    shop.edit("v2").await;
    shop.says("is not open to the namespace").await;
    ask("local", ERRORS, "provider local is unavailable: it answered with the status 404").await;
    ask("prod", ERRORS, "its Secret does not exist").await;
    set_token("wrong").await;
    ask("prod", ERRORS, "the status 401").await;
    set_token("right\n").await;
    ask("prod", "everything", "its answer is over 256 KiB").await;
    ask("prod", ERRORS, "is rolled out").await;
}
