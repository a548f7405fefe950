//! The source cache when the host is slow, fails or refuses.

use std::time::Duration;

use confed_client::{Cause, Query, WatchMetrics};
use confed_model::Kind;
use confed_source_cache::{Change, SourceCache};
use confed_testbed::{Exchange, Fault, PATIENCE, eventually, holds_for};
use prometheus::Registry;
use serde_json::json;

use crate::{
    Bed,
    cache_sharing::{MOMENT, cache, follow, is_fetch, names},
    connect,
};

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
    let objects = reference.read().await.unwrap();
    assert_eq!(names(&objects), ["edited", "last"]);
    assert_eq!(objects[0]["data"]["v"], "new");
}

#[tokio::test]
async fn a_failed_first_fetch_is_unknown_and_a_failed_refresh_serves_the_last_copy() {
    let bed = Bed::new().await;
    let (cache, _) = cache(&bed);
    bed.put("a", "1").await;
    bed.proxy.inject(Fault::Status(500), is_fetch);
    let (reference, mut changes) = follow(&cache, bed.query()).await;
    assert_eq!(reference.read().await.unwrap_err().cause(), Cause::Server);
    assert!(reference.peek().objects.is_none());
    bed.proxy.heal();
    assert_eq!(changes.next().await, Change::Reloaded);
    assert!(reference.is_known() && reference.error().is_none());

    bed.proxy.inject(Fault::Status(500), is_fetch);
    assert_eq!(names(&cache.register(bed.query(), drop).read().await.unwrap()), ["a"]);
    assert_eq!(changes.next().await, Change::Reloaded);
    let view = reference.peek();
    assert_eq!((view.objects.unwrap().len(), view.error.unwrap().cause()), (1, Cause::Server));
    bed.proxy.heal();
    assert_eq!(changes.next().await, Change::Reloaded);
    assert_eq!(reference.error(), None);
}

#[tokio::test]
async fn an_absence_is_remembered_even_through_a_failed_refresh() {
    let bed = Bed::new().await;
    let (cache, _) = cache(&bed);
    bed.put("a", "1").await;
    let (reference, mut changes) = follow(&cache, bed.query().named("a")).await;
    bed.server.delete("ConfigMap", &bed.ns, "a").await;
    assert_eq!(changes.next().await, Change::Removed(bed.key("a")));
    assert!(reference.read().await.unwrap().is_empty());
    assert_eq!(bed.proxy.count(is_fetch), 1);

    bed.proxy.inject(Fault::Status(500), is_fetch);
    assert!(cache.register(bed.query().named("a"), drop).read().await.unwrap().is_empty());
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
    assert_eq!(names(&eager.read().await.unwrap()), ["a"]);
    holds_for("the 404", MOMENT, || async { patient.read().await.unwrap().is_empty() }).await;

    let unnamed = cache(PATIENCE).register(bed.query(), drop);
    assert_eq!(unnamed.read().await.unwrap_err().cause(), Cause::Forbidden);
}

#[tokio::test]
async fn a_kind_that_is_not_served_is_an_error_until_it_is_and_again_after() {
    let bed = Bed::new().await;
    let cache = cache(&bed).0.with_ttl(Duration::from_secs(3600));
    let group = format!("{}.example.com", bed.ns);
    let (reference, _) = follow(&cache, Query::new(Kind::new(&group, "Widget"))).await;
    assert_eq!(reference.read().await.unwrap_err().cause(), Cause::KindMissing);

    bed.serve_widgets(&group).await;
    let metadata = json!({"namespace": bed.ns, "name": "a"});
    let is_live = |request: &Exchange| request.is_watch() && request.status == Some(200);
    eventually("the watch", || async { bed.proxy.count(is_live) > 0 }).await;
    bed.server
        .create(
            json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": metadata}),
        )
        .await;
    eventually("the widget", || async { reference.read().await.is_ok_and(|all| all.len() == 1) })
        .await;

    bed.server.delete("CustomResourceDefinition", "", &format!("widgets.{group}")).await;
    eventually("the error", || async {
        reference.error().is_some_and(|error| error.cause() == Cause::KindMissing)
    })
    .await;
}
