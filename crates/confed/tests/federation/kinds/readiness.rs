//! Ready means that a copy is what creating it afresh in that member would give.

use confed_testbed::{Admission, Webhook, config_map, eventually};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::manifests::*;
use crate::federation::setup::*;

fn is_stalled(status: &Value, reason: &str) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Stalled" && condition["reason"] == reason)
}

#[tokio::test]
async fn overwrite_leaves_nothing_of_the_old_content_and_rolls_the_pods_once() {
    let (fleet, ns) = common_kinds("overwrite").await;
    let member = &fleet.members[0];
    let mut sources = Vec::new();
    for name in ["created", "applied", "unrecorded"] {
        let mut wanted = deployment(&ns, json!({}), json!({}));
        wanted["metadata"]["name"] = name.into();
        let mut old = wanted.clone();
        wanted["spec"]["strategy"] = json!({"type": "Recreate"});
        let containers = json!([{"name": "old", "image": "old"}]);
        old["spec"]["template"]["spec"] =
            json!({"containers": containers, "serviceAccountName": "old"});
        match name {
            "applied" => member.apply(old).await,
            _ => member.create(old).await,
        };
        sources.push(source(&fleet.host.apply(wanted).await));
    }
    member
        .patch("Deployment", &ns, "unrecorded", json!({"metadata": {"managedFields": [{}]}}))
        .await;
    fleet.propagate(&ns, "p", spec(json!(sources), json!({"onConflict": "Overwrite"}))).await;
    for copy in member.list("Deployment", &ns).await {
        let name = copy["metadata"]["name"].as_str().unwrap();
        assert_eq!(copy["spec"], fleet.host.get("Deployment", &ns, name).await["spec"], "{name}");
        // One generation for the marks, and one for the content.
        assert_eq!(copy["metadata"]["generation"], 3, "{name}");
    }
}

#[tokio::test]
async fn a_list_item_whose_key_was_changed_is_repaired_and_an_added_one_stays() {
    let (fleet, ns) = common_kinds("rekeyed").await;
    let member = &fleet.members[0];
    let service = manifest("v1", "Service", &ns, json!({"ports": [{"name": "http", "port": 80}]}));
    let probe = json!({"httpGet": {"port": 80}});
    let workload = deployment(
        &ns,
        json!({"ports": [{"containerPort": 80}], "livenessProbe": probe}),
        json!({}),
    );
    fleet.host.apply(vec![service.clone(), workload.clone()]).await;
    fleet.propagate(&ns, "p", spec(json!([source(&service), source(&workload)]), json!({}))).await;

    patch_as(
        member,
        "alice",
        &service,
        "",
        json!([{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]),
    )
    .await;
    let ports = json!([{"name": "http", "port": 80, "protocol": "TCP", "targetPort": 80}]);
    member.wait_for("Service", &ns, "web", |copy| copy["spec"]["ports"] == ports).await;

    // The source leaves this one to its default.
    patch_as(
        member,
        "alice",
        &service,
        "",
        json!([{"op": "replace", "path": "/spec/ports/0/targetPort", "value": 9999}]),
    )
    .await;
    member.wait_for("Service", &ns, "web", |copy| copy["spec"]["ports"] == ports).await;

    let at = "/spec/template/spec/containers/0";
    let edits = json!([
        {"op": "replace", "path": format!("{at}/ports/0/containerPort"), "value": 81},
        {"op": "replace", "path": format!("{at}/livenessProbe"), "value": {"exec": {"command": ["true"]}}},
        {"op": "add", "path": format!("{at}/env"), "value": [{"name": "LOCAL", "value": "1"}]},
    ]);
    patch_as(member, "alice", &workload, "", edits).await;
    let mut expected = container(&fleet.host.get("Deployment", &ns, "web").await).clone();
    expected["env"] = json!([{"name": "LOCAL", "value": "1"}]);
    member.wait_for("Deployment", &ns, "web", |copy| *container(copy) == expected).await;
}

#[tokio::test]
async fn the_count_returns_to_the_sources_once_the_autoscaler_is_gone() {
    let (fleet, ns) = common_kinds("unscaled").await;
    let member = &fleet.members[0];
    let workload = fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    fleet.propagate(&ns, "p", copying(&workload, json!({}))).await;
    member.kubectl(&["autoscale", "-n", &ns, "deployment/web", "--max=10"]).await.success();
    patch_as(
        member,
        "kube-controller-manager",
        &workload,
        "/scale",
        json!({"spec": {"replicas": 7}}),
    )
    .await;
    sleep(QUIET).await;
    assert_eq!(member.get("Deployment", &ns, "web").await["spec"]["replicas"], 7);
    // It never scales a workload up from zero.
    member.kubectl(&["scale", "-n", &ns, "deployment/web", "--replicas=0"]).await.success();
    member.wait_for("Deployment", &ns, "web", |copy| copy["spec"]["replicas"] == 2).await;
    patch_as(
        member,
        "kube-controller-manager",
        &workload,
        "/scale",
        json!({"spec": {"replicas": 7}}),
    )
    .await;
    sleep(QUIET).await;
    member.delete("HorizontalPodAutoscaler", &ns, "web").await;
    member.wait_for("Deployment", &ns, "web", |copy| copy["spec"]["replicas"] == 2).await;
}

#[tokio::test]
async fn a_default_that_nobody_set_is_the_members_and_follows_what_it_comes_from() {
    let (fleet, ns) = common_kinds("defaults").await;
    let member = &fleet.members[0];
    let named = |name: &str| {
        let mut workload = deployment(&ns, json!({}), json!({}));
        workload["metadata"]["name"] = name.into();
        workload["spec"]["template"]["spec"]["containers"][0]["image"] = "nginx".into();
        workload
    };
    fleet.host.apply(named("server-side")).await;
    kubectl_apply(&fleet.host, &named("client-side")).await;
    let mut explicit = named("explicit");
    explicit["spec"]["template"]["spec"]["containers"][0]["imagePullPolicy"] = "Always".into();
    kubectl_apply(&fleet.host, &explicit).await;
    let sources = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "selector": {}}]);
    for (image, default) in
        [("nginx:1.17", "IfNotPresent"), ("nginx:latest", "Always"), ("nginx:1.18", "IfNotPresent")]
    {
        let image = patched("replace", "/spec/template/spec/containers/0/image", image.into());
        fleet.propagate(&ns, "p", spec(sources.clone(), image)).await;
        let copies = member.list("Deployment", &ns).await;
        let policies: Vec<_> =
            copies.iter().map(|copy| &container(copy)["imagePullPolicy"]).collect();
        assert_eq!(policies, [default, "Always", default]);
    }

    // A patch may still name a default, and what it sets is no longer one.
    let policy = "/spec/template/spec/containers/0/imagePullPolicy";
    fleet.propagate(&ns, "p", spec(sources, patched("replace", policy, "Never".into()))).await;
    let copies = member.list("Deployment", &ns).await;
    assert!(copies.iter().all(|copy| container(copy)["imagePullPolicy"] == "Never"));
}

#[tokio::test]
async fn adopt_compares_with_what_the_member_would_create_and_a_refusal_names_the_fields() {
    let (fleet, ns) = common_kinds("adopt-defaults").await;
    let member = &fleet.members[0];
    let mut theirs = deployment(&ns, json!({}), json!({}));
    theirs["spec"].as_object_mut().unwrap().remove("replicas");
    let mut on_host = theirs.clone();
    on_host["spec"]["replicas"] = 0.into();
    on_host["spec"]["template"]["spec"]["containers"][0]["image"] = "web".into();
    fleet.host.apply(&on_host).await;
    theirs["spec"]["minReadySeconds"] = 5.into();
    member.create(theirs).await;
    let mut more = patched("replace", "/spec/template/spec/containers/0/image", "web:1".into());
    more["overrides"][0]["patch"]
        .as_array_mut()
        .unwrap()
        .push(json!({"op": "remove", "path": "/spec/replicas"}));
    more["onConflict"] = "Adopt".into();
    declare(&fleet, &ns, copying(&on_host, more)).await;
    assert_says(&wait_problem(&fleet, &ns, "Conflict").await, "in spec.minReadySeconds, so");
    let diff = fleet.confed(&["diff", "-n", &ns]).await;
    let lines: Vec<_> = diff.stdout.lines().filter(|line| line.starts_with(['-', '+'])).collect();
    assert_eq!(lines, ["-   minReadySeconds: 5"]);

    let before =
        member.patch("Deployment", &ns, "web", json!({"spec": {"minReadySeconds": null}})).await;
    fleet.host.wait_ready("Propagation", &ns, "p").await;
    let after = member.get("Deployment", &ns, "web").await;
    assert_eq!(
        (&after["metadata"]["uid"], &after["spec"]),
        (&before["metadata"]["uid"], &before["spec"])
    );
}

#[tokio::test]
async fn what_kubectl_could_create_is_copied_and_what_it_could_not_is_invalid() {
    let (fleet, ns) = common_kinds("lenient").await;
    let member = &fleet.members[0];
    let with_env = |values: &[&str]| {
        let env: Vec<_> = values.iter().map(|value| json!({"name": "A", "value": value})).collect();
        deployment(&ns, json!({"env": env}), json!({}))
    };
    let workload = fleet.host.create(with_env(&["1", "2"])).await;
    fleet.propagate(&ns, "p", copying(&workload, json!({}))).await;
    let follows = async |values: &[&str]| {
        let env = container(&with_env(values))["env"].clone();
        member.wait_for("Deployment", &ns, "web", |copy| container(copy)["env"] == env).await
    };
    follows(&["1", "2"]).await;
    member.kubectl(&["set", "image", "-n", &ns, "deployment/web", "web=drifted"]).await.success();
    member.wait_for("Deployment", &ns, "web", |copy| container(copy)["image"] == "web:1").await;
    for values in [&["3"][..], &["4", "5"]] {
        fleet.host.replace(with_env(values)).await;
        follows(values).await;
    }

    fleet.host.replace(with_env(&["6"])).await;
    for (path, cause) in [("/spec/replicas", "replicas"), ("/spec/replicsa", "replicsa")] {
        declare(&fleet, &ns, copying(&workload, patched("add", path, "3".into()))).await;
        let status = status_of(&fleet, &ns, "p", |status| is_stalled(status, "Invalid")).await;
        assert_says(problem(&status, "Invalid").unwrap(), cause);
    }
}

#[tokio::test]
async fn a_warning_of_the_member_is_in_the_status_for_as_long_as_it_holds() {
    let (fleet, ns) = common_kinds("warned").await;
    let level = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    fleet.members[0].patch("Namespace", "", &ns, level).await;
    let workload = fleet.host.apply(deployment(&ns, json!({}), json!({"hostPID": true}))).await;
    declare(&fleet, &ns, copying(&workload, json!({}))).await;
    assert_says(
        &wait_problem(&fleet, &ns, "ServerWarning").await,
        "would violate PodSecurity \"baseline",
    );
    fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    status_of(&fleet, &ns, "p", |status| status["problems"].is_null()).await;
}

#[tokio::test]
async fn a_job_that_was_just_applied_shows_no_difference() {
    let (fleet, ns) = common_kinds("job-diff").await;
    let job = |image: &str| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": image}]});
        manifest("batch/v1", "Job", &ns, json!({"template": {"spec": pod}}))
    };
    fleet.host.create(job("a:1")).await;
    fleet.propagate(&ns, "p", copying(&job("a:1"), json!({}))).await;
    let arguments = ["diff", "-n", &ns, "-f", "-"];
    let same = fleet.cli.run_with_input(&arguments, &job("a:1").to_string()).await;
    assert_eq!(
        (same.code, same.stdout.contains("web")),
        (0, false),
        "{}{}",
        same.stdout,
        same.stderr
    );
    let other = fleet.cli.run_with_input(&arguments, &job("a:2").to_string()).await;
    assert_eq!((other.code, other.stdout.contains("replace")), (1, true), "{}", other.stdout);
}

#[tokio::test]
async fn a_copy_whose_label_was_removed_stays_released_until_it_has_the_label_again() {
    let (fleet, ns) = common_kinds("released").await;
    let member = &fleet.members[0];
    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    fleet.propagate(&ns, "p", named("app", json!({"onConflict": "Overwrite"}))).await;
    let label = |value| json!({"metadata": {"labels": {"confed.dev/federation": value}}, "data": v("local")});
    let released = member.patch("ConfigMap", &ns, "app", label(Value::Null)).await;
    assert_says(&wait_problem(&fleet, &ns, "Conflict").await, "it was released");
    assert_eq!(member.get("ConfigMap", &ns, "app").await, released);
    member.patch("ConfigMap", &ns, "app", label(fleet.federation.as_str().into())).await;
    member.wait_data(&ns, "app", v(1)).await;
}

#[tokio::test]
async fn what_admission_does_only_on_creation_survives_an_edit() {
    let (fleet, ns) = common_kinds("create-only").await;
    let member = &fleet.members[0];
    let _webhook = Webhook::install(&member.server, &ns, "deployments", |object| {
        let image = format!("mirror/{}", container(object)["image"].as_str().unwrap());
        match object["metadata"]["uid"] {
            Value::Null => Admission::Patch(json!([{"op": "add", "path": "/spec/template/spec/containers/0/image", "value": image}])),
            _ => Admission::Allow,
        }
    })
    .await;
    let workload = fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    fleet.propagate(&ns, "p", copying(&workload, json!({}))).await;
    fleet.host.apply(deployment(&ns, json!({"args": ["edited"]}), json!({}))).await;
    let copy =
        member.wait_for("Deployment", &ns, "web", |copy| container(copy)["args"].is_array()).await;
    assert_eq!(container(&copy)["image"], "mirror/web:1");
}

#[tokio::test]
async fn a_copy_that_cannot_be_updated_stays_unless_its_source_says_replace() {
    let (fleet, ns) = common_kinds("immutable-kinds").await;
    let member = &fleet.members[0];
    let volume = json!({"type": "string", "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "it is fixed"}]});
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": {"volume": volume, "free": free}}}});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "locks.example.com"}, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "Lock", "plural": "locks"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
    }});
    tokio::join!(fleet.host.apply(&crd), member.apply(&crd));
    let lock =
        manifest("example.com/v1", "Lock", &ns, json!({"volume": "a", "free": {"none": null}}));
    eventually("the CRD", || fleet.host.try_create(&lock)).await;
    let service = fleet
        .host
        .apply(manifest(
            "v1",
            "Service",
            &ns,
            json!({"clusterIP": "None", "ports": [{"port": 80}]}),
        ))
        .await;
    let overrides = json!([
        {"source": {"kind": "Lock"}, "patch": [{"op": "replace", "path": "/spec/volume", "value": "b"}]},
        {"source": {"kind": "Service"}, "patch": [{"op": "remove", "path": "/spec/clusterIP"}]},
    ]);
    let mut sources = json!([source(&lock), source(&service)]);
    fleet.propagate(&ns, "p", spec(sources.clone(), json!({}))).await;
    let copies = async || {
        [member.get("Lock.example.com", &ns, "web").await, member.get("Service", &ns, "web").await]
    };
    let before = copies().await;
    assert_eq!(before[0]["spec"], lock["spec"]);

    declare(&fleet, &ns, spec(sources.clone(), json!({"overrides": overrides}))).await;
    let status = status_of(&fleet, &ns, "p", |it| {
        it["copyCounts"]["failed"] == 2 && is_stalled(it, "Immutable")
    })
    .await;
    status["problems"]
        .as_array()
        .unwrap()
        .iter()
        .for_each(|problem| assert_says(problem, "replace: true"));
    assert_eq!(copies().await, before);

    sources.as_array_mut().unwrap().iter_mut().for_each(|source| source["replace"] = true.into());
    fleet.propagate(&ns, "p", spec(sources, json!({"overrides": overrides}))).await;
    let [lock, service] = copies().await;
    assert_eq!(
        (&lock["spec"]["volume"], service["spec"]["clusterIP"] == "None"),
        (&json!("b"), false)
    );
    eventually("the event", || async {
        fleet
            .host
            .list("Event", &ns)
            .await
            .iter()
            .any(|event| event["reason"] == "ReplaceInCluster")
    })
    .await;
}

#[tokio::test]
async fn a_field_that_the_source_drops_gets_what_admission_gives_a_new_object() {
    let (fleet, ns) = common_kinds("dropped-class").await;
    let member = &fleet.members[0];
    let _webhook =
        Webhook::install(
            &member.server,
            &ns,
            "ingresses",
            |object| match object["metadata"]["uid"].is_null()
                && object["spec"]["ingressClassName"].is_null()
            {
                true => Admission::Patch(
                    json!([{"op": "add", "path": "/spec/ingressClassName", "value": "default"}]),
                ),
                false => Admission::Allow,
            },
        )
        .await;
    let mut ingress = manifest(
        "networking.k8s.io/v1",
        "Ingress",
        &ns,
        json!({"rules": [{"host": "a.example.com"}], "ingressClassName": "named"}),
    );
    fleet.host.apply(&ingress).await;
    fleet.propagate(&ns, "p", copying(&ingress, json!({}))).await;
    ingress["spec"].as_object_mut().unwrap().remove("ingressClassName");
    fleet.host.apply(&ingress).await;
    let copy = member
        .wait_for("Ingress", &ns, "web", |copy| copy["spec"]["ingressClassName"] != "named")
        .await;
    assert_eq!(copy["spec"]["ingressClassName"], "default");
}

#[tokio::test]
async fn a_chosen_node_port_and_an_empty_pod_selector_are_kept_right() {
    let (fleet, ns) = common_kinds("chosen").await;
    let member = &fleet.members[0];
    // A server allocates ports this low last.
    let service = manifest(
        "v1",
        "Service",
        &ns,
        json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30007}]}),
    );
    let policy = manifest(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        &ns,
        json!({"podSelector": {}, "policyTypes": ["Ingress"]}),
    );
    tokio::join!(kubectl_apply(&fleet.host, &service), kubectl_apply(&fleet.host, &policy));
    fleet.propagate(&ns, "p", spec(json!([source(&service), source(&policy)]), json!({}))).await;
    assert_eq!(member.get("Service", &ns, "web").await["spec"]["ports"][0]["nodePort"], 30007);
    patch_as(
        member,
        "alice",
        &policy,
        "",
        json!({"spec": {"podSelector": {"matchLabels": {"app": "none"}}}}),
    )
    .await;
    member
        .wait_for("NetworkPolicy", &ns, "web", |copy| copy["spec"]["podSelector"] == json!({}))
        .await;
}

#[tokio::test]
async fn an_update_strategy_that_the_source_leaves_to_its_default_is_repaired() {
    let (fleet, ns) = common_kinds("strategy").await;
    let (member, labels) = (&fleet.members[0], json!({"app": "web"}));
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}});
    for kind in ["DaemonSet", "StatefulSet"] {
        let spec = json!({"selector": {"matchLabels": labels}, "template": pod});
        let workload = manifest("apps/v1", kind, &ns, spec);
        kubectl_apply(&fleet.host, &workload).await;
        fleet.propagate(&ns, "p", copying(&workload, json!({}))).await;
        let fresh = member.get(kind, &ns, "web").await["spec"]["updateStrategy"].take();
        let on_delete =
            json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}});
        patch_as(member, "alice", &workload, "", on_delete).await;
        member.wait_for(kind, &ns, "web", |copy| copy["spec"]["updateStrategy"] == fresh).await;
    }
}

#[tokio::test]
async fn a_value_given_to_an_empty_variable_is_drift() {
    let (fleet, ns) = common_kinds("empty-variable").await;
    let member = &fleet.members[0];
    let workload = deployment(&ns, json!({"env": [{"name": "A", "value": ""}]}), json!({}));
    fleet.host.apply(workload.clone()).await;
    fleet.propagate(&ns, "p", copying(&workload, json!({}))).await;
    member.kubectl(&["set", "env", "-n", &ns, "deployment/web", "A=1", "B=2"]).await.success();
    let repaired = json!([{"name": "A"}, {"name": "B", "value": "2"}]);
    member.wait_for("Deployment", &ns, "web", |copy| container(copy)["env"] == repaired).await;
}

#[tokio::test]
async fn a_job_that_drops_its_parallelism_gets_the_completions_of_a_new_one() {
    let (fleet, ns) = common_kinds("parallelism").await;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "web", "image": "web"}]});
    let job = |parallelism: Value| {
        manifest(
            "batch/v1",
            "Job",
            &ns,
            json!({"parallelism": parallelism, "template": {"spec": pod}}),
        )
    };
    kubectl_apply(&fleet.host, &job(json!(2))).await;
    fleet.propagate(&ns, "p", copying(&job(json!(2)), json!({}))).await;
    fleet.host.kubectl(&["delete", "-n", &ns, "job/web"]).await.success();
    kubectl_apply(&fleet.host, &job(Value::Null)).await;
    let is_fresh =
        |copy: &Value| copy["spec"]["parallelism"] == 1 && copy["spec"]["completions"] == 1;
    fleet.members[0].wait_for("Job", &ns, "web", is_fresh).await;
}

#[tokio::test]
async fn a_list_reordered_while_the_operator_is_down_is_repaired_beside_admission_on_creation() {
    let options = options().members(1).allow_kind("StatefulSet.apps");
    let (fleet, ns) = in_namespace(options.private().await, "reordered").await;
    let member = &fleet.members[0];
    let _webhook = Webhook::install(&member.server, &ns, "statefulsets", |object| {
        let class = "/spec/volumeClaimTemplates/0/spec/storageClassName";
        match object["metadata"]["uid"] {
            Value::Null => Admission::Patch(json!([{"op": "add", "path": class, "value": "fast"}])),
            _ => Admission::Allow,
        }
    })
    .await;
    let named = |names: [&str; 2]| names.map(|name| json!({"name": name, "image": "web:1"}));
    let mut workload = deployment(&ns, json!({}), json!({"initContainers": named(["a", "b"])}));
    workload["kind"] = json!("StatefulSet");
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    workload["spec"]["volumeClaimTemplates"] =
        json!([{"metadata": {"name": "data"}, "spec": claim}]);
    fleet.host.apply(workload.clone()).await;
    fleet.propagate(&ns, "p", copying(&workload, json!({}))).await;

    fleet.operator.terminate().await;
    let pod = json!({"spec": {"initContainers": named(["b", "a"])}});
    patch_as(member, "alice", &workload, "", json!({"spec": {"template": pod}})).await;
    fleet.operator.start().await;
    let is_in_order =
        |copy: &Value| copy["spec"]["template"]["spec"]["initContainers"][0]["name"] == "a";
    member.wait_for("StatefulSet", &ns, "web", is_in_order).await;
}
