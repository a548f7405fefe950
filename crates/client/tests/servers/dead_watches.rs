//! Watches whose resource version the server no longer has.

use std::time::Duration;

use confed_client::{Cluster, Query, WatchMetrics};
use confed_model::{Kind, ObjectKey};
use confed_source_cache::{Reference, SourceCache};
use confed_testbed::{ApiServer, Proxy, config_map, eventually_eq};
use prometheus::Registry;
use serde_json::json;

use crate::{connect, events_until, scrape};

const RESTARTS: &str = "confed_watch_restarts_total";

fn query() -> Query {
    Query::new(Kind::config_map()).in_namespace("shop")
}

async fn cached(cluster: &Cluster) -> Reference {
    let cache = SourceCache::new(cluster.clone(), WatchMetrics::default(), &Registry::new());
    // With no polling, only a refill can bring it up to date.
    let reference = cache.with_ttl(Duration::from_secs(3600)).register(query(), drop);
    crate::cache_sharing::objects(&reference).await;
    reference
}

async fn wait_names(reference: &Reference, expected: &[&str]) {
    let names = || async { crate::cache_sharing::names(&reference.peek().objects.unwrap()) };
    eventually_eq("the cached names", expected, names).await;
}

#[tokio::test]
async fn a_relist_notices_what_was_deleted_before_a_compaction() {
    let server = ApiServer::options().without_watch_cache().start().await;
    server.ensure_namespace("shop").await;
    server
        .apply(["deleted", "kept"].map(|name| config_map("shop", name, json!({}))).to_vec())
        .await;
    let (proxy, registry) = (Proxy::start(&server), Registry::new());
    let cluster = connect(&proxy.kubeconfig()).await;
    let reference = cached(&cluster).await;
    let mut watch = cluster.watch(query(), WatchMetrics::register(&registry));
    events_until(&mut watch, "Synced").await;

    proxy.cut().await;
    server.delete("ConfigMap", "shop", "deleted").await;
    server.compact().await;
    proxy.heal();

    events_until(&mut watch, "Listing").await;
    assert_eq!(events_until(&mut watch, "Synced").await, ["Listed kept", "Synced"]);
    assert_eq!(scrape(&registry).sum(RESTARTS, &[("reason", "expired")]), 1.0);
    wait_names(&reference, &["kept"]).await;
}

#[tokio::test]
async fn a_restored_etcd_is_listed_again_and_then_followed() {
    let server = confed_testbed::Host::take().await;
    server.ensure_namespace("shop").await;
    server.apply(config_map("shop", "old", json!({}))).await;
    let snapshot = server.snapshot().await;
    // Far enough that the restarted server's own writes do not catch up.
    for n in 0..100 {
        server.apply(config_map("shop", "lost", json!({"n": n.to_string()}))).await;
    }
    let (cluster, registry) = (connect(&server.kubeconfig()).await, Registry::new());
    let reference = cached(&cluster).await;
    assert!(reference.get(&ObjectKey::new(Kind::config_map(), "shop", "lost")).is_some());
    let mut watch = cluster.watch(query(), WatchMetrics::register(&registry));
    events_until(&mut watch, "Synced").await;

    server.restore(&snapshot).await;
    assert!(
        events_until(&mut watch, "Synced")
            .await
            .ends_with(&["Listing", "Listed old", "Synced"].map(String::from))
    );
    assert_eq!(scrape(&registry).sum(RESTARTS, &[("reason", "rewound")]), 1.0);
    wait_names(&reference, &["old"]).await;

    server.apply(config_map("shop", "new", json!({}))).await;
    events_until(&mut watch, "Applied new").await;
    wait_names(&reference, &["new", "old"]).await;
}
