use std::time::Duration;

use confed_testbed::{Api, ApiServer, Exchange, Fault, Proxy, config_map, eventually};
use serde_json::json;
use tokio::time::timeout;

use crate::{next_event, watch};

const A_WHILE: Duration = Duration::from_millis(500);

async fn proxied() -> (ApiServer, Proxy, Api, String) {
    let server = ApiServer::shared(0).await;
    let proxy = Proxy::start(&server);
    let (api, ns) = (Api::new(proxy.kubeconfig()), server.namespace("proxy").await);
    (server, proxy, api, ns)
}

#[tokio::test]
async fn a_refused_write_is_not_applied_but_one_with_a_lost_reply_is() {
    let (server, proxy, api, ns) = proxied().await;
    proxy.inject_times(1, Fault::Throttle(7), Exchange::is_write);
    proxy.inject_times(1, Fault::Reset, Exchange::is_write);
    proxy.inject_times(1, Fault::LoseReply, Exchange::is_write);
    let mut codes = Vec::new();
    for name in ["throttled", "reset", "lost", "fine"] {
        codes.push(api.try_create(config_map(&ns, name, json!({}))).await.err().map(|e| e.code));
    }
    assert_eq!(codes, [Some(429), Some(0), Some(0), None]);
    assert_eq!(server.names("ConfigMap", &ns).await, ["fine", "lost"]);
    let writes: Vec<_> = proxy.requests().into_iter().filter(Exchange::is_write).collect();
    assert_eq!(writes[0].response_headers["retry-after"], "7");
    assert!(writes[2].response_headers.contains_key("audit-id"));
}

#[tokio::test]
async fn a_delay_holds_only_matching_requests_until_healed() {
    let (_server, proxy, api, ns) = proxied().await;
    proxy.inject(Fault::Delay(Duration::from_secs(3600)), Exchange::is_list);
    let mut list = std::pin::pin!(api.list("ConfigMap", &ns));
    assert!(timeout(A_WHILE, &mut list).await.is_err());
    api.create(config_map(&ns, "a", json!({}))).await;
    api.get("ConfigMap", &ns, "a").await;
    proxy.heal();
    assert_eq!(list.await.len(), 1);
}

#[tokio::test]
async fn a_silenced_watch_neither_delivers_nor_ends_and_a_new_one_works() {
    let (server, proxy, api, ns) = proxied().await;
    let first = server.create(config_map(&ns, "a", json!({}))).await;
    let mut open = watch(&api, &ns, &first).await;
    proxy.silence_watches();
    server.create(config_map(&ns, "b", json!({}))).await;
    let event = next_event(&mut watch(&api, &ns, &first).await).await;
    assert_eq!(event["object"]["metadata"]["name"], "b");
    assert!(timeout(A_WHILE, next_event(&mut open)).await.is_err());
}

#[tokio::test]
async fn a_silenced_connection_hangs_and_a_cut_refuses_until_healed() {
    let (_server, proxy, api, ns) = proxied().await;
    api.get("Namespace", "", &ns).await;
    proxy.silence_connections();
    assert!(timeout(A_WHILE, api.try_get("Namespace", "", &ns)).await.is_err());
    Api::new(proxy.kubeconfig()).get("Namespace", "", &ns).await;
    proxy.cut().await;
    let refused = Api::new(proxy.kubeconfig()).send("GET", "/version", &[], "").await;
    assert!(refused.unwrap_err().message.contains("refused"));
    proxy.heal();
    eventually("the proxy to work", || api.try_get("Namespace", "", &ns)).await;
}

#[tokio::test]
async fn kubectl_works_over_http1_under_a_path_and_a_server_name() {
    let server = ApiServer::shared(0).await;
    let options = Proxy::options().http1_only().under_path("/clusters/a").server_name("api.test");
    let proxy = options.start(&server);
    Api::new(proxy.kubeconfig()).kubectl(&["get", "namespace", "default"]).await.success();
    let last = proxy.requests().pop().unwrap();
    assert_eq!((last.version, &*last.path), (http::Version::HTTP_11, "/api/v1/namespaces/default"));
}
