//! Workloads and pods, reduced to what a rollout asks of them.

use std::time::Duration;

use confed_api::{Labels, Selector};
use confed_model::{Digest, Kind, ObjectKey, Owner, marks};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Health, clock::after};
use crate::copy::dependencies;

/// Annotation on a workload: with `false`, confed neither restarts nor judges it.
const OPT_OUT: &str = "confed.dev/restart";

const STAMP_PREFIX: &str = "restart.confed.dev/";

/// How long after a crash a pod that has crashed repeatedly still counts as ailing.
const CONVALESCENCE: Duration = Duration::from_secs(60);

/// The kinds that are restarted.
pub fn workload_kinds() -> [Kind; 3] {
    ["Deployment", "StatefulSet", "DaemonSet"].map(|name| Kind::new("apps", name))
}

/// The pod template annotation by which `owner` restarts a workload. Each Propagation has its own,
/// so that two never undo each other's.
pub fn stamp_annotation(federation: &str, owner: &Owner) -> String {
    let digest = Digest::of_bytes(format!("{federation} {owner}").as_bytes()).to_string();
    format!("{STAMP_PREFIX}{:.40}-{digest:.8}", owner.name().replace('.', "-"))
}

/// A Deployment, StatefulSet or DaemonSet.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Workload {
    /// The ConfigMaps and Secrets that its containers read.
    pub uses: Vec<ObjectKey>,
    /// Its generation.
    pub generation: i64,
    /// Its UID.
    pub uid: String,
    /// What confed last asked for, if it is a copy.
    pub requested: Option<Digest>,
    /// It has opted out, or is being deleted.
    pub exempt: bool,
    selector: Option<Selector>,
    stamps: Labels,
    template: Digest,
    inert: bool,
    rolled: bool,
    desired: u32,
    available: u32,
}

impl Workload {
    /// Reduces `object`, which is at `key`.
    pub fn of(key: &ObjectKey, mut object: Value) -> Self {
        let template = Digest::of(&object["spec"]["template"]);
        // Only the kubelet reads a pull secret, and anew for each pull.
        if let Some(Value::Object(pod)) = object.pointer_mut("/spec/template/spec") {
            pod.remove("imagePullSecrets");
        }
        let uses = dependencies(&object).into_iter().flatten();
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let count = |value: &Value| value.as_u64().and_then(|n| u32::try_from(n).ok());
        let has = |field: &str| count(&status[field]).unwrap_or_default();
        let replicas = count(&spec["replicas"]).unwrap_or(1);
        let (desired, to_update, updated, available) = match key.kind().name() {
            "DaemonSet" => {
                let desired = has("desiredNumberScheduled");
                (desired, desired, has("updatedNumberScheduled"), has("numberAvailable"))
            }
            _ => {
                let partition = count(&spec["updateStrategy"]["rollingUpdate"]["partition"]);
                let to_update = replicas.saturating_sub(partition.unwrap_or_default());
                (replicas, to_update, has("updatedReplicas"), has("availableReplicas"))
            }
        };
        let generation = metadata["generation"].as_i64().unwrap_or_default();
        let observed = status["observedGeneration"].as_i64().is_some_and(|seen| seen >= generation);
        // A Deployment's conditions stay true while an old pod covers for a crashing new one.
        let old_pods = key.kind().name() == "Deployment" && has("replicas") > updated;
        let annotation = |name: &str| metadata["annotations"][name].as_str();
        Self {
            uses: uses.map(|used| ObjectKey::new(used.kind, key.namespace(), &used.name)).collect(),
            generation,
            uid: metadata["uid"].as_str().unwrap_or_default().into(),
            requested: annotation(marks::DIGEST).and_then(Digest::parse),
            exempt: annotation(OPT_OUT) == Some("false")
                || metadata["deletionTimestamp"].is_string(),
            selector: Selector::deserialize(&spec["selector"]).ok(),
            stamps: stamps(&spec["template"]["metadata"]),
            template,
            inert: spec["paused"] == true
                || spec["updateStrategy"]["type"] == "OnDelete"
                || (to_update == 0 && (observed || key.kind().name() != "DaemonSet")),
            rolled: observed && !old_pods && updated >= to_update && available >= desired,
            desired,
            available,
        }
    }

    /// Its health, given the ailing `pods` of its namespace. Its new pods are those that have `stamp`,
    /// an annotation and its value, or without one, those created from `since` on.
    pub fn health<'a>(
        &self,
        pods: impl Iterator<Item = &'a AilingPod>,
        stamp: Option<(&str, &str)>,
        since: Timestamp,
        now: Timestamp,
    ) -> Health {
        let bears = |stamps: &Labels| {
            stamp.map(|(name, value)| stamps.get(name).is_some_and(|found| found == value))
        };
        let mut health = Health {
            stamped: bears(&self.stamps).unwrap_or_default(),
            inert: self.inert,
            rolled: self.rolled,
            template: format!("{:.8}", self.template.to_string()),
            desired: self.desired,
            available: self.available,
            ..Health::default()
        };
        let selects =
            |pod: &&AilingPod| self.selector.as_ref().is_some_and(|it| it.matches(&pod.labels));
        for pod in pods.filter(selects) {
            let lately = pod.crashed.is_some_and(|time| after(time, CONVALESCENCE) > now);
            health.ailing |= pod.looping || (pod.restarts >= 2 && lately);
            if bears(&pod.stamps).unwrap_or(pod.created.as_second() >= since.as_second()) {
                health.crashes = health.crashes.saturating_add(pod.restarts);
                if pod.looping {
                    health.crash_loop.get_or_insert_with(|| pod.name.clone());
                }
            }
        }
        health
    }
}

/// A pod in which a container has crashed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AilingPod {
    name: String,
    labels: Labels,
    stamps: Labels,
    created: Timestamp,
    restarts: u32,
    looping: bool,
    crashed: Option<Timestamp>,
}

impl AilingPod {
    /// Reduces `pod`. `None` if nothing in it has crashed, or it is on its way out.
    pub fn of(pod: &Value) -> Option<Self> {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let time = |value: &Value| value.as_str()?.parse::<Timestamp>().ok();
        let containers = ["initContainerStatuses", "containerStatuses"]
            .into_iter()
            .flat_map(|list| status[list].as_array().into_iter().flatten());
        let (mut restarts, mut looping, mut crashed) = (0_u32, false, None);
        for container in containers {
            let count = container["restartCount"].as_u64().unwrap_or_default();
            restarts = restarts.saturating_add(u32::try_from(count).unwrap_or(u32::MAX));
            // Between two backoffs, the kubelet shows the container as terminated.
            let failed =
                container["state"]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0);
            looping |= container["state"]["waiting"]["reason"] == "CrashLoopBackOff"
                || (count >= 2 && failed);
            crashed = crashed.max(time(&container["lastState"]["terminated"]["finishedAt"]));
        }
        let over = metadata["deletionTimestamp"].is_string()
            || matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"));
        ((restarts > 0 || looping) && !over).then(|| Self {
            name: metadata["name"].as_str().unwrap_or_default().into(),
            labels: Labels::deserialize(&metadata["labels"]).unwrap_or_default(),
            stamps: stamps(metadata),
            created: time(&metadata["creationTimestamp"]).unwrap_or_default(),
            restarts,
            looping,
            crashed,
        })
    }
}

fn stamps(metadata: &Value) -> Labels {
    let annotations = metadata["annotations"].as_object().into_iter().flatten();
    annotations
        .filter(|(name, _)| name.starts_with(STAMP_PREFIX))
        .filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into())))
        .collect()
}
