//! Which changes concern a workload.

use confed_model::{Digest, Kind, ObjectKey};
use serde_json::{Value, json};

use crate::rollout::{CopyDigests, KeyChange, Workload};

#[test]
fn a_workload_is_affected_only_by_the_keys_that_it_reads() {
    let app = ObjectKey::new(Kind::config_map(), "shop", "app");
    let entry = |data: Value| CopyDigests::of(&app, &json!({"data": data}), Digest::of_bytes(b""));
    let before = entry(json!({"mine": "1", "theirs": "1"}));
    let changes = [json!({"mine": "2", "theirs": "1"}), json!({"mine": "1", "theirs": "2"})]
        .map(|data| entry(data).change_from(&before));
    let variable = json!([{"valueFrom": {"configMapKeyRef": {"name": "app", "key": "mine"}}}]);
    let whole = json!({"name": "v", "configMap": {"name": "app"}});
    let items = |items: Value| json!({"name": "app", "items": items});
    let mine = items(json!([{"key": "mine", "path": "file"}]));
    let both = items(json!([{"key": "mine", "path": "a/b"}, {"key": "theirs", "path": "c"}]));
    let mount = |path: &str| json!({"name": "v", "subPath": path});
    for (container, volume, by_theirs) in [
        (json!({"env": variable}), json!({}), false),
        (json!({"env": variable, "envFrom": [{"configMapRef": {"name": "app"}}]}), json!({}), true),
        (json!({}), whole.clone(), true),
        (json!({}), json!({"name": "v", "configMap": mine}), false),
        (json!({}), json!({"name": "v", "projected": {"sources": [{"configMap": mine}]}}), false),
        (json!({"volumeMounts": [mount("mine")]}), whole.clone(), false),
        (json!({"volumeMounts": [mount("mine"), {"name": "v"}]}), whole, true),
        (json!({"volumeMounts": [mount("a")]}), json!({"name": "v", "configMap": both}), false),
    ] {
        let pod = json!({"containers": [container], "volumes": [volume]});
        let key = ObjectKey::new(Kind::new("apps", "Deployment"), "shop", "web");
        let workload = Workload::of(&key, json!({"spec": {"template": {"spec": pod}}}));
        let affected = changes.each_ref().map(|change| workload.is_affected(&app, change));
        assert_eq!(affected, [true, by_theirs], "{pod}");
        assert!(workload.is_affected(&app, &KeyChange::default()));
    }
}

#[test]
fn a_summary_does_not_grow_with_the_product_of_mounts_and_sources() {
    let mounts = (0..2000).map(|n| json!({"name": "v", "subPath": n.to_string()}));
    let sources = (0..2000).map(|n| json!({"configMap": {"name": n.to_string()}}));
    let pod = json!({
        "containers": [{"volumeMounts": Value::from_iter(mounts)}],
        "volumes": [{"name": "v", "projected": {"sources": Value::from_iter(sources)}}],
    });
    let key = ObjectKey::new(Kind::new("apps", "Deployment"), "shop", "web");
    let workload = Workload::of(&key, json!({"spec": {"template": {"spec": pod}}}));
    assert!(workload.weight() < 2 << 20, "{}", workload.weight());
    assert_eq!(workload.uses().count(), 2000);
}

#[test]
fn a_copy_whose_key_names_do_not_fit_changes_as_a_whole() {
    let app = ObjectKey::new(Kind::config_map(), "shop", "app");
    let entry = |data: Value| CopyDigests::of(&app, &json!({"data": data}), Digest::of_bytes(b""));
    let (new, live, mut room) = (entry(json!({"a": "1"})), entry(json!({"a": "1", "b": "1"})), 200);
    let first = new.change_from(&live.clone().within(&mut room));
    assert_eq!(first.removed, [Some("b".to_owned())].into());
    assert_eq!(new.change_from(&live.within(&mut room)), KeyChange::default());
}
