//! The test bed's own tests: every other test relies on these faults and records being real.

mod fetch;
mod proxy;
mod server;

use confed_testbed::Api;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

/// Watches a namespace's ConfigMaps from a version.
async fn watch(api: &Api, namespace: &str, from: &Value) -> Incoming {
    let version = from["metadata"]["resourceVersion"].as_str().unwrap();
    let path =
        format!("/api/v1/namespaces/{namespace}/configmaps?watch=1&resourceVersion={version}");
    api.stream(&path, &[]).await.unwrap().into_body()
}

async fn next_event(watch: &mut Incoming) -> Value {
    let mut line = Vec::new();
    while !line.ends_with(b"\n") {
        line.extend(watch.frame().await.unwrap().unwrap().into_data().unwrap());
    }
    serde_json::from_slice(&line).unwrap()
}
