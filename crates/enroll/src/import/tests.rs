use fastrand::Rng;
use futures::FutureExt;
use serde_json::json;

use super::*;
use crate::manifest::{fuzz, read_text};

const KUBEFED: &str = concat!(
    include_str!("../../samples/kubefed-clusters.yaml"),
    "---\n",
    include_str!("../../samples/kubefed-objects.yaml")
);
const INVENTORIES: &str = include_str!("../../samples/inventories.yaml");

struct Preview {
    objects: Vec<Value>,
    remarks: Vec<Remark>,
}

fn options() -> Options {
    let mut options = Options::new("confed-system", Access::new("default", &[]));
    options.show_secrets = true;
    options
}

fn try_preview(
    tool: Tool,
    manifests: Vec<crate::Manifest>,
    options: Options,
) -> Result<Preview, crate::Error> {
    let inventory = Inventory::from_manifests(tool, manifests, options)?;
    let mut remarks = Vec::new();
    let objects = inventory.preview(None, |remark| remarks.push(remark)).now_or_never().unwrap()?;
    Ok(Preview { objects, remarks })
}

fn federated(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "types.kubefed.io/v1beta1", "kind": format!("Federated{kind}"),
        "metadata": {"name": name, "namespace": "n"}, "spec": spec})
}

fn convert_with(objects: &[Value], options: Options) -> Preview {
    let text: String = objects.iter().map(Value::to_string).collect();
    try_preview(Tool::KubeFed, read_text(&text), options).unwrap()
}

/// One Federated object, which is placed everywhere.
fn convert(kind: &str, mut spec: Value) -> Preview {
    let everywhere = json!({"clusterSelector": {}});
    spec["placement"] = everywhere.clone();
    convert_with(
        &[
            federated("Namespace", "n", json!({"placement": everywhere})),
            federated(kind, "x", spec),
        ],
        options(),
    )
}

fn overridden(template: Value, steps: Value) -> Value {
    json!({"template": template, "overrides": [{"clusterName": "a", "clusterOverrides": steps}]})
}

impl Preview {
    fn spec(&self) -> &Value {
        &self.objects.last().unwrap_or_else(|| panic!("{:?}", self.remarks))["spec"]
    }

    fn source(&self) -> &Value {
        &self.objects[self.objects.len() - 2]
    }

    fn left_out(&self) -> String {
        self.remarks
            .iter()
            .filter(|it| it.weight == Weight::LeftOut)
            .map(|it| it.text.as_str())
            .collect()
    }
}

#[test]
fn every_pair_of_placements_reaches_the_clusters_that_both_do() {
    let clusters = [("a", "eu"), ("b", "eu"), ("c", "us")];
    let placements = [
        (json!(null), ""),
        (json!({}), ""),
        (json!({"clusters": [], "clusterSelector": {}}), ""),
        (json!({"clusters": null, "clusterSelector": {}}), "abc"),
        (json!({"clusters": [{"name": "a"}, {"name": "c"}], "clusterSelector": {}}), "ac"),
        (json!({"clusters": [{"name": "b"}, {"name": "c"}]}), "bc"),
        (json!({"clusterSelector": {"matchLabels": {"region": "eu"}}}), "ab"),
        (
            json!({"clusterSelector": {"matchLabels": {"region": "us"}, "matchExpressions": null}}),
            "c",
        ),
        (
            json!({"clusterSelector": {"matchExpressions": [{"key": "id", "operator": "NotIn", "values": ["a"]}]}}),
            "bc",
        ),
    ];
    let labels = |(name, region)| json!({"id": name, "region": region});
    for (outer, outer_reach) in &placements {
        for (inner, inner_reach) in &placements {
            let mut objects = Vec::from(clusters.map(|cluster| {
                json!({"apiVersion": "core.kubefed.io/v1beta1", "kind": "KubeFedCluster",
                    "metadata": {"name": cluster.0, "labels": labels(cluster)}})
            }));
            objects.push(federated("Namespace", "n", json!({"placement": outer})));
            objects.push(federated("ConfigMap", "x", json!({"placement": inner})));
            let placement = convert_with(&objects, options()).spec()["placement"].clone();
            let placement: confed_api::Placement = serde_json::from_value(placement).unwrap();
            for cluster @ (name, _) in clusters {
                let placed =
                    placement.matches(name, &serde_json::from_value(labels(cluster)).unwrap());
                assert_eq!(
                    placed,
                    outer_reach.contains(name) && inner_reach.contains(name),
                    "{name}: {outer} {inner}"
                );
            }
        }
    }
}

#[test]
fn a_cluster_that_opted_out_of_kubefed_is_noted_and_never_overwritten() {
    let everywhere = json!({"clusterSelector": {}});
    let named = json!({"clusters": [{"name": "a"}, {"name": "b"}]});
    for (overwrite, placement, expected) in [
        (true, &everywhere, json!({"members": ["b"]})),
        (true, &named, json!({"members": ["b"]})),
        (false, &named, json!({"members": ["a", "b"]})),
    ] {
        let mut objects = Vec::from(["a", "b"].map(|name| {
            json!({"apiVersion": "core.kubefed.io/v1beta1", "kind": "KubeFedCluster", "metadata": {"name": name}})
        }));
        let mut map = federated("ConfigMap", "x", json!({"placement": placement}));
        map["status"] =
            json!({"clusters": [{"name": "a", "status": "ManagedLabelFalse"}, {"name": "b"}]});
        objects.extend([federated("Namespace", "n", json!({"placement": everywhere})), map]);
        let mut options = options();
        options.overwrite = overwrite;
        let preview = convert_with(&objects, options);
        assert_eq!(preview.spec()["placement"], expected);
        assert!(
            preview.remarks.iter().any(|it| it.text.contains("in a has kubefed.io/managed=false"))
        );
    }
}

#[test]
fn a_control_plane_of_one_namespace_needs_no_federated_namespace() {
    let map = federated("ConfigMap", "x", json!({"placement": {"clusters": [{"name": "a"}]}}));
    assert!(
        convert_with(std::slice::from_ref(&map), options())
            .left_out()
            .contains("without the FederatedNamespace n")
    );
    let config = json!({"apiVersion": "core.kubefed.io/v1beta1", "kind": "KubeFedConfig",
        "metadata": {"name": "kubefed", "namespace": "n"}, "spec": {"scope": "Namespaced"}});
    assert_eq!(
        convert_with(&[map, config], options()).spec()["placement"],
        json!({"members": ["a"]})
    );
}

#[test]
fn a_custom_type_needs_its_config_and_leave_to_take_effect_on_the_host() {
    let widget = federated("Widget", "x", json!({"placement": {"clusterSelector": {}}}));
    let config = |propagation| {
        json!({"apiVersion": "core.kubefed.io/v1beta1", "kind": "FederatedTypeConfig", "metadata": {"name": "w"}, "spec": {
            "propagation": propagation,
            "federatedType": {"group": "types.kubefed.io", "kind": "FederatedWidget"},
            "targetType": {"group": "example.com", "version": "v2", "kind": "Widget", "scope": "Cluster"}}})
    };
    assert!(
        convert_with(std::slice::from_ref(&widget), options())
            .left_out()
            .contains("add its FederatedTypeConfig")
    );
    assert!(
        convert_with(&[widget.clone(), config("Disabled")], options())
            .left_out()
            .contains("disabled")
    );
    let objects = [widget, config("Enabled")];
    assert!(
        convert_with(&objects, options()).left_out().contains("--live-on-host Widget.example.com")
    );
    let allowed = convert_with(
        &objects,
        Options { live_on_host: vec![Kind::new("example.com", "Widget")], ..options() },
    );
    assert_eq!(
        *allowed.source(),
        json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": {"name": "x"}})
    );
    assert_eq!(allowed.objects[1]["kind"], "ClusterPropagation");
}

#[test]
fn a_source_is_switched_off_and_its_copies_on_again() {
    let pod = json!({"spec": {"template": {"spec": {"nodeSelector": {"disk": "ssd"}}}}});
    for (kind, template, field, off) in [
        ("StatefulSet", json!({"spec": {}}), "/spec/replicas", json!(0)),
        (
            "DaemonSet",
            pod,
            "/spec/template/spec/nodeSelector",
            json!({"confed.dev/source": "true"}),
        ),
        ("Job", json!({"spec": {}}), "/spec/suspend", json!(true)),
        ("CronJob", json!({"spec": {"suspend": false}}), "/spec/suspend", json!(true)),
        (
            "Ingress",
            json!({"spec": {"ingressClassName": "nginx"}}),
            "/spec/ingressClassName",
            json!("confed-source"),
        ),
        ("ClusterRoleBinding", json!({"subjects": [{"name": "eve"}]}), "/subjects", json!(null)),
    ] {
        let preview = convert(kind, json!({"template": template}));
        assert_eq!(*preview.source().pointer(field).unwrap_or_default(), off, "{kind}");
        let on = match template.pointer(field) {
            Some(value) => json!({"op": "add", "path": field, "value": value}),
            None => json!({"op": "remove", "path": field}),
        };
        assert_eq!(preview.spec()["overrides"], json!([{"patch": [on]}]), "{kind}");
    }
}

#[test]
fn an_override_that_cannot_work_leaves_its_object_out() {
    let step = json!({"path": "/data/a", "value": "hunter2"});
    for (steps, why) in [
        (json!([step, step]), "/data/a appears twice"),
        (json!([{"path": "data.a", "value": "hunter2"}]), "is not a JSON pointer"),
        (
            json!([{"path": "/metadata/name", "value": "hunter2"}]),
            "/metadata/name cannot be changed",
        ),
        (json!([{"path": "/apiVersion", "value": "hunter2"}]), "/apiVersion cannot be changed"),
        (json!([{"path": "/data/a", "op": "copy"}]), "none of add, remove and replace"),
        (json!([{"path": "/data/a"}]), "has no value"),
        (json!([{"path": "/data/b", "op": "remove"}]), "leads to nothing"),
        (json!([{"path": "/data/a", "value": ["hunter2"]}]), "data.a must be text"),
    ] {
        for kind in ["ConfigMap", "Secret"] {
            let preview = convert(kind, overridden(json!({"data": {"a": "YQ=="}}), steps.clone()));
            let said = preview.left_out();
            assert!(
                said.contains(why) && !said.contains("hunter2") && preview.objects.is_empty(),
                "{said}"
            );
        }
    }
}

#[test]
fn slips_of_the_pen_are_pointed_out() {
    let mut spec = overridden(
        json!({"spec": {"replicas": 2}}),
        json!([{"path": "/spec/replicas", "value": "4"}]),
    );
    spec["placement"] = json!({"clusters": [{"name": "a"}, {"name": "EU 2"}]});
    let preview = convert_with(
        &[
            federated("Namespace", "n", json!({"placement": {"clusterSelector": {}}})),
            federated("Deployment", "x", spec),
            federated(
                "ConfigMap",
                "x",
                json!({"placement": {"clusterSelector": {"region": "eu"}}}),
            ),
            json!({"apiVersion": "type.kubefed.io/v1beta1", "kind": "FederatedJob", "metadata": {"name": "x"}}),
            json!({"apiVersion": "V1", "kind": "LIST"}),
        ],
        options(),
    );
    assert_eq!(preview.spec()["placement"], json!({"members": ["a"]}));
    let said = format!("{:?}", preview.remarks);
    for part in [
        "check its quotes",
        "no cluster can have that name",
        "put labels under matchLabels",
        "check its spelling",
        "1 LIST (V1)",
    ] {
        assert!(said.contains(part), "{part}: {said}");
    }
}

#[test]
fn only_what_cannot_be_compared_is_overwritten_unasked() {
    let on_conflict = |kind, adopts, overwrite| {
        let config = json!({"apiVersion": "core.kubefed.io/v1beta1", "kind": "KubeFedConfig",
            "metadata": {"name": "kubefed", "namespace": "n"},
            "spec": {"scope": "Namespaced", "syncController": {"adoptResources": adopts}}});
        let objects = [config, federated(kind, "x", json!({}))];
        convert_with(&objects, Options { overwrite, ..options() }).spec()["onConflict"].clone()
    };
    assert_eq!(on_conflict("ConfigMap", "Enabled", false), "Adopt");
    assert_eq!(on_conflict("ConfigMap", "Enabled", true), "Overwrite");
    assert_eq!(on_conflict("Service", "Enabled", false), "Overwrite");
    assert_eq!(on_conflict("Service", "Disabled", false), "Adopt");
}

#[test]
fn an_override_of_replicas_beats_retain_replicas() {
    let mut spec = overridden(
        json!({"spec": {"replicas": 2, "paused": true}}),
        json!([{"path": "/spec/replicas", "value": 4}]),
    );
    spec["retainReplicas"] = true.into();
    assert_eq!(
        convert("Deployment", spec).spec()["overrides"],
        json!([
            {"patch": [{"op": "remove", "path": "/spec/replicas"}]},
            {"placement": {"members": ["a"]}, "patch": [{"op": "add", "path": "/spec/replicas", "value": 4}]},
        ])
    );
}

#[test]
fn clusters_in_several_namespaces_need_a_choice_and_names_of_their_own() {
    let both =
        || read_text(&format!("{INVENTORIES}---\n{}", INVENTORIES.replace("fleet", "tenant")));
    let refusal = try_preview(Tool::ClusterApi, both(), options()).err().unwrap().to_string();
    assert!(refusal.contains("in the namespaces fleet, tenant; choose one with -n"), "{refusal}");
    let all =
        try_preview(Tool::ClusterApi, both(), Options { scope: Scope::All, ..options() }).unwrap();
    assert!(
        all.objects.is_empty() && all.left_out().contains("another cluster would be named edge")
    );
    let one =
        Options { scope: Scope::Namespace("tenant".into()), prefix: "t-".into(), ..options() };
    let one = try_preview(Tool::ClusterApi, both(), one).unwrap();
    assert_eq!(Vec::from_iter(one.objects.iter().map(|it| &it["metadata"]["name"])), ["t-edge"]);
}

#[test]
fn an_object_that_is_given_twice_must_be_the_same() {
    assert!(
        try_preview(Tool::KubeFed, read_text(&format!("{KUBEFED}---\n{KUBEFED}")), options())
            .is_ok()
    );
    let changed = format!("{KUBEFED}---\n{}", KUBEFED.replace("retail", "sales"));
    let refusal =
        try_preview(Tool::KubeFed, read_text(&changed), options()).err().unwrap().to_string();
    assert!(
        refusal.contains("FederatedNamespace store/store (sample:")
            && refusal.contains("given again"),
        "{refusal}"
    );
}

/// Replaces, removes or repeats one part of `value`.
fn damage(rng: &mut Rng, value: &mut Value) {
    let deeper = rng.usize(..8) > 0;
    match value {
        Value::Object(fields) if deeper && !fields.is_empty() => {
            let key = rng.choice(fields.keys()).unwrap().clone();
            if rng.usize(..10) == 0 {
                drop(fields.remove(&key))
            } else {
                damage(rng, &mut fields[&key])
            }
        }
        Value::Array(items) if deeper && !items.is_empty() => {
            let at = rng.usize(..items.len());
            if rng.usize(..10) == 0 {
                items.push(items[at].clone())
            } else {
                damage(rng, &mut items[at])
            }
        }
        Value::String(text) if rng.bool() => {
            *text = String::from_utf8_lossy(&fuzz::damaged_bytes(rng, text.as_bytes())).into();
        }
        _ => *value = fuzz::value(rng, 2),
    }
}

#[test]
fn damaged_objects_never_panic_leak_or_give_much_output() {
    let samples = [read_text(KUBEFED), read_text(INVENTORIES)];
    let tools = [
        (Tool::KubeFed, 0),
        (Tool::KubeFed, 0),
        (Tool::ArgoCd, 1),
        (Tool::ClusterApi, 1),
        (Tool::ClusterProfile, 1),
    ];
    let mut with_losses = 0;
    for seed in 0..2500 {
        let (mut rng, (tool, sample)) = (Rng::with_seed(seed), tools[seed as usize % tools.len()]);
        let mut manifests = samples[sample].clone();
        for _ in 0..rng.usize(1..12) {
            let at = rng.usize(..manifests.len());
            damage(&mut rng, &mut manifests[at].object);
        }
        let Ok(Preview { objects, remarks }) = try_preview(tool, manifests, options()) else {
            continue;
        };
        with_losses +=
            usize::from(remarks.iter().filter(|it| it.weight == Weight::LeftOut).count() > 2);
        assert!(!format!("{remarks:?}").contains("hunter2"), "seed {seed}: {remarks:?}");
        assert!(json!(objects).to_string().len() < 50_000, "seed {seed}");
        for object in objects.iter().filter(|object| object["kind"] != "Secret") {
            assert!(!object.to_string().contains("hunter2"), "seed {seed}: {object}");
            if text(&object["kind"]).ends_with("Propagation") {
                let spec =
                    serde_json::from_value::<confed_api::PropagationSpec>(object["spec"].clone());
                assert!(spec.is_ok(), "seed {seed}: {object}");
            }
        }
    }
    assert!(with_losses > 300, "the damage was felt {with_losses} times");
}
