//! Paged lists.

use confed_client::{Cause, WatchMetrics};
use confed_model::ResourceVersion;
use confed_testbed::{Exchange, Fault, config_map};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::{Bed, events_until};

async fn fill(bed: &Bed, count: usize, size: usize) {
    let object = |n| config_map(&bed.ns, &format!("n{n:03}"), json!({"v": "x".repeat(size)}));
    stream::iter(0..count).map(|n| bed.server.create(object(n))).buffer_unordered(8).count().await;
}

fn limits(bed: &Bed) -> Vec<usize> {
    bed.proxy
        .requests()
        .iter()
        .filter_map(|request| request.parameter("limit")?.parse().ok())
        .collect()
}

fn is_later_page(request: &Exchange) -> bool {
    request.parameter("continue").is_some()
}

#[tokio::test]
async fn small_objects_take_two_pages_and_say_what_they_are() {
    let bed = Bed::new().await;
    fill(&bed, 199, 10).await;
    let last = bed.put("z", "1").await;
    for (query, has_data) in [(bed.query(), true), (bed.query().metadata_only(), false)] {
        let mut objects = Vec::new();
        let version = bed.cluster.list(&query, |object| objects.push(object)).await.unwrap();
        assert!(version >= ResourceVersion::of(&last));
        assert_eq!(objects.len(), 200);
        for object in objects {
            assert_eq!(
                (&object["apiVersion"], &object["kind"]),
                (&json!("v1"), &json!("ConfigMap"))
            );
            assert_eq!(object["data"].is_object(), has_data);
        }
    }
    assert_eq!(limits(&bed), [50, 1000, 50, 1000]);
}

#[tokio::test]
async fn large_objects_get_small_pages() {
    // Its own server, or every watch on all ConfigMaps in the other tests would have to read these.
    let server = confed_testbed::Host::take().await;
    let proxy = confed_testbed::Proxy::start(&server);
    let cluster = crate::connect(&proxy.kubeconfig()).await;
    let bed =
        Bed { ns: server.namespace("large").await, server: (*server).clone(), proxy, cluster };
    fill(&bed, 52, 200_000).await;
    let mut sizes = Vec::new();
    let measure =
        |object: serde_json::Value| sizes.push(object["data"]["v"].as_str().unwrap().len());
    bed.cluster.list(&bed.query(), measure).await.unwrap();
    assert_eq!(sizes, [200_000; 52]);
    assert!(matches!(limits(&bed)[..], [50, 80..=84]), "{:?}", limits(&bed));
}

#[tokio::test]
async fn a_list_that_loses_a_page_fails_and_is_never_synced() {
    let bed = Bed::new().await;
    fill(&bed, 60, 1).await;
    bed.proxy.inject_times(1, Fault::Status(410), is_later_page);
    assert_eq!(bed.cluster.list(&bed.query(), drop).await.unwrap_err().cause(), Cause::Expired);
    // The proxy's answer is a Status, which is JSON but no list.
    bed.proxy.inject_times(1, Fault::Status(200), |_| true);
    assert_eq!(bed.cluster.list(&bed.query(), drop).await.unwrap_err().cause(), Cause::Server);

    bed.proxy.inject_times(1, Fault::Status(500), is_later_page);
    bed.proxy.inject_times(1, Fault::Status(410), is_later_page);
    let events =
        events_until(&mut bed.cluster.watch(bed.query(), WatchMetrics::default()), "Synced").await;
    let attempts: Vec<_> = events.split(|event| event == "Listing").skip(1).collect();
    let ends: Vec<_> =
        attempts.iter().map(|events| (events.len(), &**events.last().unwrap())).collect();
    assert_eq!(ends, [(51, "Failed Server"), (50, "Listed n049"), (61, "Synced")]);
}
