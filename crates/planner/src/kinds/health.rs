//! The health of the kinds whose status says more, or something else, than the kstatus conditions.

use confed_model::{Health, Kind, Reason};
use serde_json::Value;

use crate::health::conditions::{by_condition, describe, find, find_true};

/// The health of `object`, if its kind has rules of its own.
pub(crate) fn by_kind(kind: &Kind, object: &Value) -> Option<Health> {
    Some(match kind.as_str() {
        "APIService.apiregistration.k8s.io" => by_condition(object, "Available"),
        "CustomResourceDefinition.apiextensions.k8s.io" => definition(object),
        "DaemonSet.apps" => daemon_set(object),
        "Deployment.apps" => deployment(object),
        "Ingress.networking.k8s.io" => load_balancer(object),
        "Job.batch" => job(object),
        "PersistentVolumeClaim" => claim(object),
        "Pod" => pod(object),
        "ReplicaSet.apps" | "ReplicationController" => replica_set(object),
        "Service" if object["spec"]["type"] == "LoadBalancer" => load_balancer(object),
        "StatefulSet.apps" => stateful_set(object),
        _ => return None,
    })
}

/// The health of a workload by its counts of pods. The `outdated` still have to be replaced or removed.
fn by_pods(object: &Value, desired: u64, outdated: u64, available: u64) -> Health {
    let message = format!("{available} of {desired} pods are available");
    if object["status"]["observedGeneration"].is_null() {
        Health::progressing("its controller has not seen it yet")
    } else if outdated > 0 {
        Health::progressing(&format!("{message}, and {outdated} are yet to be updated"))
    } else if desired == 0 {
        Health::assumed()
    } else if available >= desired {
        Health::confirmed()
    } else if available > 0 || is_starting(object) {
        Health::progressing(&message)
    } else {
        Health::unhealthy(Reason::Unavailable, &message)
    }
}

/// Only a Deployment tells pods that are starting from pods that were up, and went down.
fn is_starting(workload: &Value) -> bool {
    find(workload, "Progressing").is_some_and(|it| it["reason"] != "NewReplicaSetAvailable")
}

fn count(object: &Value, field: &str) -> u64 {
    object["status"][field].as_u64().unwrap_or_default()
}

fn replicas(object: &Value) -> u64 {
    object["spec"]["replicas"].as_u64().unwrap_or(1)
}

fn updates_on_delete(object: &Value) -> bool {
    object["spec"]["updateStrategy"]["type"] == "OnDelete"
}

/// `health`, unless a quota or an admission policy refuses the pods that the workload lacks.
fn unless_refused(object: &Value, health: Health) -> Health {
    let failure = find_true(object, "ReplicaFailure").filter(|_| !health.is_healthy());
    failure.map_or(health, |it| Health::unhealthy(Reason::Unavailable, &describe(it)))
}

/// Its conditions stay true while an old pod covers for a new one that crashes, so the counts decide.
fn deployment(object: &Value) -> Health {
    let progress = find(object, "Progressing");
    if let Some(stuck) = progress.filter(|it| it["reason"] == "ProgressDeadlineExceeded") {
        return Health::unhealthy(Reason::ProgressDeadlineExceeded, &describe(stuck));
    }
    let desired = replicas(object);
    let stale =
        desired.max(count(object, "replicas")).saturating_sub(count(object, "updatedReplicas"));
    let outdated = if object["spec"]["paused"] == true { 0 } else { stale };
    unless_refused(object, by_pods(object, desired, outdated, count(object, "availableReplicas")))
}

fn replica_set(object: &Value) -> Health {
    unless_refused(object, by_pods(object, replicas(object), 0, count(object, "availableReplicas")))
}

fn stateful_set(object: &Value) -> Health {
    let desired = replicas(object);
    let partition = object["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_u64();
    let to_update = match updates_on_delete(object) {
        true => 0,
        false => desired.saturating_sub(partition.unwrap_or_default()),
    };
    let outdated = (to_update.saturating_sub(count(object, "updatedReplicas")))
        .max(count(object, "replicas").saturating_sub(desired));
    let waits = object["spec"]["minReadySeconds"].as_u64().is_some_and(|seconds| seconds > 0);
    let ready = if waits { 0 } else { count(object, "readyReplicas") };
    let available = count(object, "availableReplicas").max(ready);
    by_pods(object, desired, outdated, available)
}

fn daemon_set(object: &Value) -> Health {
    let desired = count(object, "desiredNumberScheduled");
    let outdated = match updates_on_delete(object) {
        true => 0,
        false => desired.saturating_sub(count(object, "updatedNumberScheduled")),
    };
    by_pods(object, desired, outdated, count(object, "numberAvailable"))
}

fn job(object: &Value) -> Health {
    match find_true(object, "Failed").or_else(|| find_true(object, "FailureTarget")) {
        Some(failure) => Health::unhealthy(Reason::JobFailed, &describe(failure)),
        None if find_true(object, "Complete").is_some() => Health::confirmed(),
        None if object["spec"]["suspend"] == true => Health::assumed(),
        None => Health::progressing("it has not finished"),
    }
}

fn pod(object: &Value) -> Health {
    let status = &object["status"];
    let lists = ["initContainerStatuses", "containerStatuses"];
    let mut containers = lists.iter().filter_map(|list| status[list].as_array()).flatten();
    let looping = containers.find(|it| it["state"]["waiting"]["reason"] == "CrashLoopBackOff");
    match (status["phase"].as_str(), looping) {
        (Some("Succeeded"), _) => Health::confirmed(),
        (Some("Failed"), _) => Health::unhealthy(Reason::PodFailed, "it has failed"),
        (_, Some(container)) => {
            let name = container["name"].as_str().unwrap_or_default();
            Health::unhealthy(Reason::CrashLoop, &format!("its container {name} keeps crashing"))
        }
        _ if find_true(object, "Ready").is_some() => Health::confirmed(),
        _ => Health::progressing("it is not ready"),
    }
}

fn claim(object: &Value) -> Health {
    match object["status"]["phase"].as_str() {
        Some("Bound") => Health::confirmed(),
        Some("Lost") => Health::unhealthy(Reason::ClaimLost, "its volume is gone"),
        _ => Health::progressing("it is not bound to a volume"),
    }
}

fn load_balancer(object: &Value) -> Health {
    match object["status"]["loadBalancer"]["ingress"][0].is_object() {
        true => Health::confirmed(),
        false => Health::progressing("its load balancer has no address"),
    }
}

fn definition(object: &Value) -> Health {
    match find(object, "NamesAccepted").filter(|it| it["status"] == "False") {
        Some(refusal) => Health::unhealthy(Reason::NamesNotAccepted, &describe(refusal)),
        None if find_true(object, "Established").is_some() => Health::confirmed(),
        None => Health::progressing("it is not established"),
    }
}
