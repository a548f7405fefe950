//! Watches that die without a word, or lose their place.

use std::time::{Duration, Instant};

use confed_client::{Cause, Cluster, Query, WatchMetrics};
use confed_model::{Kind, ObjectKey};
use confed_source_cache::{Reference, SourceCache};
use confed_testbed::{
    ApiServer, Exchange, Port, Proxy, ProxyOptions, config_map, eventually, eventually_eq,
};
use futures::StreamExt;
use prometheus::Registry;
use serde_json::json;

use crate::{Bed, connect, default_namespace, events_until, scrape};

const RESTARTS: &str = "confed_watch_restarts_total";

/// Each case waits out a real deadline, so they run side by side.
#[tokio::test]
async fn silence_is_noticed_within_a_minute_and_quiet_is_not_taken_for_it() {
    tokio::join!(
        recovers(Proxy::options(), Proxy::silence_watches, Cause::Timeout, "silent"),
        recovers(Proxy::options(), Proxy::silence_connections, Cause::Connect, "failed"),
        recovers(
            Proxy::options().http1_only(),
            Proxy::silence_connections,
            Cause::Timeout,
            "silent"
        ),
        a_quiet_watch_is_renewed_unnoticed(),
        a_mute_server_times_out(),
    );
}

async fn recovers(options: ProxyOptions, silence: fn(&Proxy), cause: Cause, reason: &str) {
    let bed = Bed::new().await;
    let (proxy, registry) = (options.start(&bed.server), Registry::new());
    let mut watch =
        connect(&proxy.kubeconfig()).await.watch(bed.query(), WatchMetrics::register(&registry));
    events_until(&mut watch, "Synced").await;
    bed.put("before", "1").await;
    events_until(&mut watch, "Applied before").await;

    silence(&proxy);
    let silenced = Instant::now();
    bed.put("after", "1").await;
    assert_eq!(
        events_until(&mut watch, "Applied after").await,
        [&format!("Failed {cause:?}"), "Resumed", "Applied after"]
    );
    assert!(silenced.elapsed() < Duration::from_secs(60));
    assert_eq!(scrape(&registry).sum(RESTARTS, &[("member", "(host)"), ("reason", reason)]), 1.0);
}

async fn a_quiet_watch_is_renewed_unnoticed() {
    let (bed, registry) = (Bed::new().await, Registry::new());
    let mut watch = bed.cluster.watch(bed.query(), WatchMetrics::register(&registry));
    events_until(&mut watch, "Synced").await;
    let renewed = eventually("a renewal", || async { bed.proxy.count(Exchange::is_watch) == 2 });
    tokio::select! {
        event = watch.next() => panic!("nothing happened, yet there was {event:?}"),
        () = renewed => {}
    }
    bed.put("a", "1").await;
    assert_eq!(events_until(&mut watch, "Applied a").await, ["Applied a"]);
    assert_eq!(
        bed.proxy.count(|request| request.is_list() && !request.query.ends_with("limit=1")),
        1
    );
    assert_eq!(scrape(&registry).get(RESTARTS, &[]), Some(0.0));
}

async fn a_mute_server_times_out() {
    let port = Port::reserve();
    let _never_accepts = std::net::TcpListener::bind(port.address()).unwrap();
    let kubeconfig =
        ApiServer::shared(0).await.kubeconfig().with_server(&format!("https://{}", port.address()));
    let error = connect(&kubeconfig).await.get(&default_namespace()).await.unwrap_err();
    assert_eq!(error.cause(), Cause::Timeout);
    assert!(error.to_string().starts_with("cannot connect"), "{error}");
}

fn query() -> Query {
    Query::new(Kind::config_map()).in_namespace("shop")
}

async fn cached(cluster: &Cluster) -> Reference {
    let cache = SourceCache::new(cluster.clone(), WatchMetrics::default(), &Registry::new());
    // With no polling, only a refill can bring it up to date.
    let reference = cache.with_ttl(Duration::from_secs(3600)).register(query(), drop);
    reference.read().await.unwrap();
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
