//! Whether copies work. These servers run no controllers, so the tests write the copies' statuses.

use std::time::{Duration, Instant};

use confed_testbed::{Api, Cli, Fleet, condition, config_map};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::federation::setup::*;

fn web(more: Value) -> Value {
    spec(json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}]), more)
}

async fn set_available(member: &Api, namespace: &str, available: u32) {
    let copy = member.wait_exists("Deployment", namespace, "web").await;
    let status = json!({
        "observedGeneration": copy["metadata"]["generation"],
        "replicas": 2, "updatedReplicas": 2, "readyReplicas": available, "availableReplicas": available,
    });
    member.patch("Deployment", namespace, "web/status", json!({"status": status})).await;
}

/// Waits until the Healthy condition of `p` has this reason, and returns the Propagation.
async fn wait_health(fleet: &Fleet, namespace: &str, reason: &str) -> Value {
    let has_reason = |it: &Value| {
        let healthy = condition(it, "Healthy");
        healthy["reason"] == reason && healthy["observedGeneration"] == it["metadata"]["generation"]
    };
    fleet.host.wait_for("Propagation", namespace, "p", has_reason).await
}

fn job(namespace: &str, mut spec: Value) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": "job:1"}]});
    spec["template"] = json!({"spec": pod});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job", "namespace": namespace}, "spec": spec})
}

/// Waits for the Job with this image, and ends it.
async fn end_job(member: &Api, namespace: &str, image: &str, succeeds: bool) {
    let has_image = |it: &Value| it["spec"]["template"]["spec"]["containers"][0]["image"] == image;
    let time =
        member.wait_for("Job", namespace, "job", has_image).await["metadata"]["creationTimestamp"]
            .take();
    let types =
        if succeeds { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] };
    let conditions = types.map(|type_| json!({"type": type_, "status": "True"}));
    let status = json!({"startTime": time, "completionTime": succeeds.then_some(&time), "conditions": conditions});
    member.patch("Job", namespace, "job/status", json!({"status": status})).await;
}

#[tokio::test]
async fn status_tells_administrators_and_tenants_where_a_workload_is_down_and_what_it_runs() {
    let (fleet, ns) = shared("health").await;
    fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    let patch = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "web:2"}]);
    let overrides = json!([{"placement": {"members": ["us-1"]}, "patch": patch}]);
    fleet.propagate(&ns, "p", web(json!({"overrides": overrides}))).await;
    wait_health(&fleet, &ns, "Progressing").await;
    for (member, available) in fleet.members.iter().zip([2, 2, 0]) {
        set_available(member, &ns, available).await;
    }
    let is_settled =
        |it: &Value| it["healthCounts"]["healthy"] == 2 && it["healthCounts"]["unhealthy"] == 1;
    let stored = status_of(&fleet, &ns, "p", is_settled).await;
    assert_eq!(
        stored["members"][0],
        json!({"name": "us-1", "state": "Synced", "health": "Unhealthy", "images": ["web:2"]})
    );
    let label = format!("{ns}/p");
    let labels = [("propagation", label.as_str()), ("health", "unhealthy")];
    assert_eq!(fleet.operator.metric("confed_copy_health", &labels).await, 1.0);

    let rules = json!([{"apiGroups": ["confed.dev"], "resources": ["propagations"], "verbs": ["get", "list", "watch", "patch"]}]);
    let tenant =
        Cli::new(env!("CARGO_BIN_EXE_confed"), &fleet.host.user(&ns, rules).await.kubeconfig());
    let check = ["status", "p", "-n", &ns, "--check"];
    for cli in [&fleet.cli, &tenant] {
        let said = cli.run(&check).await;
        let text = said.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(said.code, 1, "{text}");
        for line in [
            "us-1 Synced Unhealthy web:2",
            "eu-1 Synced Healthy web:1",
            "0 of 2 pods are available",
        ] {
            assert!(text.contains(line), "{text}");
        }
        let shown = cli.run(&["status", "p", "-n", &ns, "-o", "json"]).await.success();
        let shown: Value = serde_json::from_str(&shown).unwrap();
        assert_eq!(shown["status"]["members"], stored["members"]);
    }
    assert_eq!(fleet.confed(&["status", "-n", &ns, "--check"]).await.code, 1);

    set_available(&fleet.members[2], &ns, 2).await;
    wait_health(&fleet, &ns, "Healthy").await;
    fleet.cli.run(&check).await.success();
    tenant.run(&check).await.success();

    let rule = json!({"health": [{"kind": "Deployment", "condition": "Serving"}]});
    fleet.host.patch("Propagation", &ns, "p", json!({"spec": rule})).await;
    let waiting = wait_health(&fleet, &ns, "Progressing").await;
    assert_says(condition(&waiting, "Healthy"), "it has no condition Serving yet");

    fleet.host.apply(config_map(&ns, "app", v(1))).await;
    let plain = fleet.propagate(&ns, "plain", named("app", json!({}))).await;
    assert!(!plain["status"].to_string().to_lowercase().contains("health"), "{plain}");
}

#[tokio::test]
async fn a_flapping_workload_costs_one_status_write_in_five_seconds_and_its_last_state_is_told() {
    let (fleet, ns) = shared("flapping").await;
    fleet.host.apply(deployment(&ns, json!({}), json!({}))).await;
    fleet.propagate(&ns, "p", web(json!({"placement": {"members": ["eu-1"]}}))).await;
    let (member, start) = (&fleet.members[0], Instant::now());
    let marks = (fleet.host.mark(), member.mark());
    while start.elapsed() < Duration::from_secs(8) {
        for available in [2, 0, 1] {
            set_available(member, &ns, available).await;
            sleep(Duration::from_millis(150)).await;
        }
    }
    set_available(member, &ns, 2).await;
    wait_health(&fleet, &ns, "Healthy").await;
    let writes = fleet.host.writes_since(marks.0).await.in_namespace(&ns).of("propagations/status");
    let writes = writes.succeeded().summary();
    assert!(writes.len() as u64 <= 1 + start.elapsed().as_secs() / 5, "{writes:?}");
    member.writes_since(marks.1).await.in_namespace(&ns).of("deployments").assert_none();
}

#[tokio::test]
async fn a_job_that_failed_stays_unhealthy_after_it_has_expired() {
    let (fleet, ns) = shared("expired").await;
    fleet.host.apply(job(&ns, json!({"ttlSecondsAfterFinished": 0}))).await;
    let sources = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "job"}]);
    fleet.propagate(&ns, "p", spec(sources, json!({}))).await;
    for (member, succeeds) in fleet.members.iter().zip([false, true, true]) {
        end_job(member, &ns, "job:1", succeeds).await;
        let path = member.path("Job", &ns, "job").await;
        member.request("DELETE", &path, &json!({"propagationPolicy": "Background"})).await.unwrap();
    }
    let status = status_of(&fleet, &ns, "p", |status| {
        status["healthProblems"][0]["message"] == "it failed, and has been deleted since"
            && status["healthCounts"]["healthy"] == 2
    })
    .await;
    // The command has only what is stored in the member, as a restarted operator has.
    let live = fleet.confed(&["status", "p", "-n", &ns, "-o", "json"]).await.success();
    let live: Value = serde_json::from_str(&live).unwrap();
    assert_eq!(live["status"]["healthProblems"], status["healthProblems"]);
}

#[tokio::test]
async fn a_job_that_fails_at_the_canary_rolls_its_revision_back() {
    let (fleet, ns) = shared("judged").await;
    fleet.host.apply(job(&ns, json!({}))).await;
    let sources = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "job"}]);
    let rollout = json!({"stages": [{"name": "canary", "placement": {"members": ["eu-1"]}}]});
    let more = json!({"rollout": rollout, "placement": {"members": ["eu-1", "eu-2"]}});
    declare(&fleet, &ns, spec(sources, more)).await;
    let (canary, later) = (&fleet.members[0], &fleet.members[1]);
    end_job(canary, &ns, "job:1", true).await;
    end_job(later, &ns, "job:1", true).await;
    fleet.host.wait_ready("Propagation", &ns, "p").await;

    let mark = later.mark();
    let patch = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "job:2"}]);
    fleet
        .host
        .patch("Propagation", &ns, "p", json!({"spec": {"overrides": [{"patch": patch}]}}))
        .await;
    end_job(canary, &ns, "job:2", false).await;
    end_job(canary, &ns, "job:1", true).await;
    let status = status_of(&fleet, &ns, "p", |it| it["rollout"]["phase"] == "RolledBack").await;
    assert_eq!(problem(&status, "JobFailed").unwrap()["member"], "eu-1");
    later.writes_since(mark).await.in_namespace(&ns).of("jobs").assert_none();
}
