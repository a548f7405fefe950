//! The source cache when the host is slow, fails or refuses.

use std::time::Duration;

use confed_client::{Cause, Query, WatchMetrics};
use confed_model::Kind;
use confed_source_cache::{Change, Reference, SourceCache};
use confed_testbed::{Exchange, Fault, PATIENCE, eventually, holds_for};
use prometheus::Registry;
use serde_json::json;

use crate::{
    Bed,
    cache_sharing::{Changes, MOMENT, cache, follow, is_fetch, names, objects},
    connect,
};

/// Follows `query` in a cache that does not poll, and that has seen its watch refused.
async fn follow_unwatched(bed: &Bed, query: Query) -> (SourceCache, Reference, Changes) {
    let cache = cache(bed).0.with_ttl(Duration::from_secs(3600));
    bed.proxy.inject(Fault::Status(403), Exchange::is_watch);
    let (reference, changes) = follow(&cache, query).await;
    eventually("a second attempt to watch", || async { bed.proxy.count(Exchange::is_watch) > 1 })
        .await;
    (cache, reference, changes)
}

#[tokio::test]
async fn a_late_reply_never_replaces_a_newer_version() {
    let bed = Bed::new().await;
    let (cache, _) = cache(&bed);
    bed.put("deleted", "1").await;
    bed.put("edited", "old").await;
    let (_witness, mut witnessed) = follow(&cache, bed.query().named("last")).await;

    bed.proxy.inject(Fault::DelayReply(PATIENCE), is_fetch);
    let reference = cache.register(bed.query(), drop);
    reference.load();
    let answered = |request: &Exchange| is_fetch(request) && request.status.is_some();
    eventually("the reply to be held up", || async { bed.proxy.count(answered) == 2 }).await;
    bed.put("edited", "new").await;
    bed.server.delete("ConfigMap", &bed.ns, "deleted").await;
    bed.put("last", "1").await;
    witnessed.next().await;
    assert!(reference.peek().objects.is_none());

    bed.proxy.heal();
    let objects = objects(&reference).await;
    assert_eq!(names(&objects), ["edited", "last"]);
    assert_eq!(objects[0]["data"]["v"], "new");
}

#[tokio::test]
async fn a_failed_first_fetch_is_unknown() {
    let bed = Bed::new().await;
    let (cache, _) = cache(&bed);
    bed.put("a", "1").await;
    bed.proxy.inject(Fault::Status(500), is_fetch);
    let (reference, mut changes) = follow(&cache, bed.query()).await;
    assert_eq!(reference.error().unwrap().cause(), Cause::Server);
    assert!(reference.peek().objects.is_none());
    bed.proxy.heal();
    assert_eq!(changes.next().await, Change::Reloaded);
    assert!(reference.is_known() && reference.error().is_none());
}

#[tokio::test]
async fn loading_while_the_watch_is_not_live_fetches_again() {
    let bed = Bed::new().await;
    bed.put("a", "old").await;
    let (cache, first, mut changes) = follow_unwatched(&bed, bed.query().named("a")).await;
    bed.put("a", "new").await;

    assert_eq!(objects(&first).await[0]["data"]["v"], "old");
    let (second, _) = follow(&cache, bed.query().named("a")).await;
    assert_eq!(changes.next().await, Change::Modified(bed.key("a")));
    assert_eq!(objects(&second).await[0]["data"]["v"], "new");
    assert_eq!(bed.proxy.count(is_fetch), 2);
}

#[tokio::test]
async fn a_failed_refresh_serves_the_last_copy() {
    let bed = Bed::new().await;
    bed.put("a", "1").await;
    let (cache, reference, mut changes) = follow_unwatched(&bed, bed.query()).await;
    bed.proxy.inject(Fault::Status(500), is_fetch);
    let (second, _) = follow(&cache, bed.query()).await;
    assert_eq!(changes.next().await, Change::Reloaded);
    assert_eq!(names(&objects(&second).await), ["a"]);
    let view = reference.peek();
    assert_eq!((view.objects.unwrap().len(), view.error.unwrap().cause()), (1, Cause::Server));
    bed.proxy.heal();
    assert_eq!(changes.next().await, Change::Reloaded);
    assert_eq!(reference.error(), None);
}

#[tokio::test]
async fn a_deletion_is_known_without_a_fetch() {
    let bed = Bed::new().await;
    let (cache, _) = cache(&bed);
    bed.put("a", "1").await;
    let (reference, mut changes) = follow(&cache, bed.query().named("a")).await;
    bed.server.delete("ConfigMap", &bed.ns, "a").await;
    assert_eq!(changes.next().await, Change::Removed(bed.key("a")));
    assert!(objects(&reference).await.is_empty());
    assert_eq!(bed.proxy.count(is_fetch), 1);
}

#[tokio::test]
async fn an_absence_is_remembered_even_through_a_failed_refresh() {
    let bed = Bed::new().await;
    let (cache, _first, mut changes) = follow_unwatched(&bed, bed.query().named("a")).await;
    bed.proxy.inject(Fault::Status(500), is_fetch);
    let (second, _) = follow(&cache, bed.query().named("a")).await;
    assert_eq!(changes.next().await, Change::Reloaded);
    assert_eq!(second.error().unwrap().cause(), Cause::Server);
    assert!(objects(&second).await.is_empty());
}

#[tokio::test]
async fn results_have_a_ttl_only_while_the_watch_is_not_live() {
    let bed = Bed::new().await;
    let cache = cache(&bed).0.with_ttl(Duration::from_millis(100));
    bed.proxy.inject(Fault::Status(403), Exchange::is_watch);
    let (_reference, mut changes) = follow(&cache, bed.query()).await;
    bed.put("polled", "1").await;
    assert_eq!(changes.next().await, Change::Added(bed.key("polled")));

    bed.proxy.heal();
    eventually("polling to stop", || async {
        let before = bed.proxy.count(is_fetch);
        tokio::time::sleep(MOMENT).await;
        let is_live =
            bed.proxy.count(|request| request.is_watch() && request.status == Some(200)) > 0;
        is_live && bed.proxy.count(is_fetch) == before
    })
    .await;
    bed.put("watched", "1").await;
    assert_eq!(changes.next().await, Change::Added(bed.key("watched")));
}

#[tokio::test]
async fn an_account_that_may_only_get_is_served_and_its_404_lasts_for_the_ttl() {
    let bed = Bed::new().await;
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]);
    let token = bed.server.user(&bed.ns, rules).await.kubeconfig().token().to_owned();
    let cluster = connect(&bed.proxy.kubeconfig().with_token(&token)).await;
    let cache = |ttl| {
        SourceCache::new(cluster.clone(), WatchMetrics::default(), &Registry::new()).with_ttl(ttl)
    };

    let (patient, _) = follow(&cache(Duration::from_secs(3600)), bed.query().named("a")).await;
    let (eager, mut changes) =
        follow(&cache(Duration::from_millis(100)), bed.query().named("a")).await;
    bed.put("a", "1").await;
    assert_eq!(changes.next().await, Change::Added(bed.key("a")));
    assert_eq!(names(&objects(&eager).await), ["a"]);
    holds_for("the 404", MOMENT, || async { objects(&patient).await.is_empty() }).await;

    let (unnamed, _) = follow(&cache(PATIENCE), bed.query()).await;
    assert_eq!(unnamed.error().unwrap().cause(), Cause::Forbidden);
}

#[tokio::test]
async fn a_kind_that_is_not_served_is_an_error_until_it_is_and_again_after() {
    let bed = Bed::new().await;
    let cache = cache(&bed).0.with_ttl(Duration::from_secs(3600));
    let group = format!("{}.example.com", bed.ns);
    let (reference, _) = follow(&cache, Query::new(Kind::new(&group, "Widget"))).await;
    assert_eq!(reference.error().unwrap().cause(), Cause::KindMissing);

    bed.serve_widgets(&group).await;
    let metadata = json!({"namespace": bed.ns, "name": "a"});
    let is_live = |request: &Exchange| request.is_watch() && request.status == Some(200);
    eventually("the watch", || async { bed.proxy.count(is_live) > 0 }).await;
    bed.server
        .create(
            json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": metadata}),
        )
        .await;
    eventually("the widget", || async {
        reference.peek().objects.is_some_and(|all| all.len() == 1)
    })
    .await;

    bed.server.delete("CustomResourceDefinition", "", &format!("widgets.{group}")).await;
    eventually("the error", || async {
        reference.error().is_some_and(|error| error.cause() == Cause::KindMissing)
    })
    .await;
}
