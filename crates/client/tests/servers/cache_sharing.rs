//! What the source cache holds, and what that costs in requests.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use confed_client::{Query, WatchMetrics};
use confed_model::Kind;
use confed_source_cache::{Change, Reference, SourceCache};
use confed_testbed::{
    Exchange, Fault, PATIENCE, config_map, eventually, eventually_eq, holds_for, labelled,
};
use futures::future::join_all;
use prometheus::Registry;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{Bed, scrape};

pub(crate) const MOMENT: Duration = Duration::from_millis(500);

pub(crate) fn cache(bed: &Bed) -> (SourceCache, Registry) {
    let registry = Registry::new();
    (SourceCache::new(bed.cluster.clone(), WatchMetrics::register(&registry), &registry), registry)
}

/// A list of the test's own namespace, which the watch's look at the current version is not.
pub(crate) fn is_fetch(request: &Exchange) -> bool {
    request.is_list() && request.path.contains("/namespaces/")
}

pub(crate) fn names(objects: &[Arc<Value>]) -> Vec<String> {
    objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

pub(crate) struct Changes(mpsc::UnboundedReceiver<Change>);

impl Changes {
    pub(crate) async fn next(&mut self) -> Change {
        tokio::time::timeout(PATIENCE, self.0.recv()).await.expect("a change in time").unwrap()
    }
}

/// A loaded reference whose listener has heard its first `Reloaded`.
pub(crate) async fn follow(cache: &SourceCache, query: Query) -> (Reference, Changes) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let reference = cache.register(query, move |change| drop(sender.send(change)));
    reference.load();
    let mut changes = Changes(receiver);
    assert_eq!(changes.next().await, Change::Reloaded);
    (reference, changes)
}

/// Loads `reference`, and waits until its objects are known.
pub(crate) async fn objects(reference: &Reference) -> Vec<Arc<Value>> {
    reference.load();
    eventually("the objects", || async { reference.peek().objects }).await
}

fn held(registry: &Registry) -> f64 {
    scrape(registry).sum("confed_source_cache_objects", &[])
}

#[tokio::test]
async fn registering_and_unregistering_never_touch_the_network() {
    let bed = Bed::new().await;
    let (cache, _) = cache(&bed);
    let kept = cache.register(bed.query(), drop);
    drop(cache.register(bed.query().named("a"), drop));
    holds_for("no request", MOMENT, || async { bed.proxy.requests().is_empty() }).await;
    assert!(kept.peek().objects.is_none() && !kept.is_known());
}

#[tokio::test]
async fn objects_and_the_watch_last_exactly_as_long_as_a_reference() {
    let bed = Bed::new().await;
    let (cache, registry) = cache(&bed);
    bed.put("a", "1").await;
    let old = cache.register(bed.query(), drop);
    let object = Arc::downgrade(&objects(&old).await[0]);

    let new = cache.register(bed.query(), drop);
    drop(old);
    assert!(Arc::ptr_eq(&new.get(&bed.key("a")).unwrap(), &object.upgrade().unwrap()));
    bed.put("b", "1").await;
    eventually_eq("the objects held", 2.0, || async { held(&registry) }).await;
    assert_eq!((bed.proxy.count(is_fetch), bed.proxy.count(Exchange::is_watch)), (1, 1));

    drop(new);
    eventually("all to be let go", || async {
        let is_watching = scrape(&registry).text().contains("confed_watch");
        object.upgrade().is_none() && held(&registry) == 0.0 && !is_watching
    })
    .await;
}

#[tokio::test]
async fn equal_queries_and_concurrent_loads_share_one_fetch() {
    let bed = Bed::new().await;
    let (cache, registry) = cache(&bed);
    bed.put("a", "1").await;
    let references: Vec<_> = (0..10).map(|_| cache.register(bed.query(), drop)).collect();
    let reads = join_all(references.iter().chain(&references).map(objects)).await;
    assert!(reads.iter().all(|read| Arc::ptr_eq(&read[0], &reads[0][0])));
    references[0].load();
    let (latecomer, _) = follow(&cache, bed.query().at_version("v1")).await;
    assert!(latecomer.is_known());
    assert_eq!((bed.proxy.count(is_fetch), held(&registry)), (1, 1.0));
}

#[tokio::test]
async fn changes_arrive_by_the_watch_alone_and_unrelated_objects_are_not_held() {
    let bed = Bed::new().await;
    let (cache, registry) = cache(&bed);
    let (reference, mut changes) =
        follow(&cache, bed.query().with_label("ours", Some("yes"))).await;
    let (_named, _) = follow(&cache, bed.query().named("absent")).await;
    let put = async |name, ours, value| {
        let mut object =
            labelled(config_map(&bed.ns, name, json!({"v": value})), json!({"ours": ours}));
        object["metadata"]["annotations"] =
            json!({"kubectl.kubernetes.io/last-applied-configuration": "{}"});
        bed.server.apply(object).await
    };
    put("unrelated", "no", "1").await;
    put("a", "yes", "1").await;
    assert_eq!(changes.next().await, Change::Added(bed.key("a")));
    put("a", "yes", "2").await;
    assert_eq!(changes.next().await, Change::Modified(bed.key("a")));
    let object = reference.get(&bed.key("a")).unwrap();
    assert_eq!((&object["data"]["v"], held(&registry)), (&json!("2"), 1.0));
    assert_eq!(
        (object["metadata"].get("managedFields"), object["metadata"].get("annotations")),
        (None, None)
    );
    put("a", "no", "2").await;
    assert_eq!(changes.next().await, Change::Removed(bed.key("a")));

    let is_read = |request: &Exchange| !request.is_watch() && request.query != "limit=1";
    assert_eq!((bed.proxy.count(is_fetch), bed.proxy.count(is_read)), (2, 2));
}

#[tokio::test]
async fn a_listener_sees_the_change_and_may_use_the_cache() {
    let bed = Bed::new().await;
    let (cache, _) = cache(&bed);
    let own = Arc::new(OnceLock::<Reference>::new());
    let (sender, mut seen) = mpsc::unbounded_channel();
    let (weak, inner, query) = (Arc::downgrade(&own), cache.clone(), bed.query());
    let listener = move |_| {
        inner.register(query.clone().named("other"), drop).load();
        drop(inner.register(query.clone(), drop));
        sender.send(weak.upgrade().unwrap().get().unwrap().peek().objects.unwrap().len()).unwrap();
    };
    own.get_or_init(|| cache.register(bed.query(), listener)).load();
    assert_eq!(seen.recv().await, Some(0));
    bed.put("a", "1").await;
    assert_eq!(seen.recv().await, Some(1));
}

#[tokio::test]
async fn events_are_selected_exactly_as_the_server_selects() {
    let bed = Bed::new().await;
    let (cache, _) = cache(&bed);
    let term = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let selectors: [confed_model::Selector; _] = [
        json!({"matchExpressions": [term("a", "Exists", &[])]}),
        json!({"matchExpressions": [term("a", "DoesNotExist", &[])]}),
        json!({"matchLabels": {"a": "1"}}),
        json!({"matchLabels": {"a": ""}}),
        json!({"matchExpressions": [term("a", "In", &["1", "2"])]}),
        json!({"matchExpressions": [term("a", "NotIn", &["1", "2"])]}),
        json!({"matchExpressions": [term("a", "In", &[""])]}),
        json!({"matchExpressions": [term("a", "In", &["1", "x"]), term("b", "DoesNotExist", &[])]}),
        json!({"matchLabels": {"x.io/b": "in"}, "matchExpressions": [term("a", "Exists", &[])]}),
        json!({"matchExpressions": [term("in", "In", &["in"])]}),
    ]
    .map(|selector| serde_json::from_value(selector).unwrap());
    let mut references = Vec::new();
    for selector in &selectors {
        references.push(follow(&cache, bed.query().labelled(selector).metadata_only()).await.0);
    }
    let (all, _) = follow(&cache, bed.query()).await;
    let labels = [
        json!({}),
        json!({"a": "1"}),
        json!({"a": "2", "x.io/b": "in"}),
        json!({"a": ""}),
        json!({"a": "x", "b": "1"}),
        json!({"in": "in"}),
    ];
    for (n, labels) in labels.into_iter().enumerate() {
        bed.server
            .create(labelled(config_map(&bed.ns, &format!("n{n}"), json!({"v": "1"})), labels))
            .await;
    }
    eventually("the last event", || async { all.get(&bed.key("n5")) }).await;
    for (selector, reference) in selectors.iter().zip(references) {
        let mut listed = Vec::new();
        bed.cluster
            .list(&bed.query().labelled(selector), |object| listed.push(Arc::new(object)))
            .await
            .unwrap();
        let held = reference.peek().objects.unwrap();
        assert_eq!(names(&held), names(&listed), "{selector}");
        assert!(held.iter().all(|object| object.get("data").is_none()));
    }
}

#[tokio::test]
async fn cluster_scoped_objects_are_followed_too() {
    let bed = Bed::new().await;
    let (cache, _) = cache(&bed);
    let (reference, mut changes) =
        follow(&cache, Query::new(Kind::namespace()).named(&bed.ns)).await;
    bed.server.patch("Namespace", "", &bed.ns, json!({"metadata": {"labels": {"a": "b"}}})).await;
    let Change::Modified(key) = changes.next().await else { panic!("it was not modified") };
    assert_eq!(reference.get(&key).unwrap()["metadata"]["labels"]["a"], "b");
}

#[tokio::test]
async fn many_queries_share_a_watch_and_fill_a_few_at_a_time() {
    let bed = Bed::new().await;
    let (cache, _) = cache(&bed);
    bed.proxy.inject(Fault::Delay(PATIENCE), is_fetch);
    let references: Vec<_> =
        (0..100).map(|n| cache.register(bed.query().named(format!("n{n}")), drop)).collect();
    references.iter().for_each(Reference::load);
    eventually_eq("the fetches", 16, || async { bed.proxy.count(is_fetch) }).await;
    holds_for("no more fetches", MOMENT, || async { bed.proxy.count(is_fetch) == 16 }).await;
    bed.proxy.heal();
    join_all(references.iter().map(objects)).await;
    assert_eq!((bed.proxy.count(is_fetch), bed.proxy.count(Exchange::is_watch)), (100, 1));
}
