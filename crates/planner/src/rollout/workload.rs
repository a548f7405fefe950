//! Workloads, reduced to what a rollout asks of them.

use std::time::Duration;

use confed_api::{Labels, Selector};
use confed_model::{Digest, Kind, ObjectKey, Owner, marks};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    KeyChange, UnhealthyPod, WorkloadHealth,
    clock::after,
    usage::{Usage, weigh},
};

/// Annotation on a workload: with `false`, confed neither restarts nor judges it.
const OPT_OUT: &str = "confed.dev/restart";

const STAMP_PREFIX: &str = "restart.confed.dev/";

/// How long after a crash a pod that has crashed repeatedly still counts as unhealthy.
const RECENT_CRASH: Duration = Duration::from_secs(60);

/// The kinds that are always judged and restarted. The settings may name more.
pub fn workload_kinds() -> [Kind; 3] {
    ["Deployment", "StatefulSet", "DaemonSet"].map(|name| Kind::new("apps", name))
}

/// Whether `object` asks rollouts to neither restart nor judge it.
pub(crate) fn opts_out(object: &Value) -> bool {
    object["metadata"]["annotations"][OPT_OUT] == "false"
}

/// The pod template annotation by which `owner` restarts a workload. Each Propagation has its own,
/// so that two never undo each other's.
pub fn stamp_annotation(federation: &str, owner: &Owner) -> String {
    let digest = Digest::of_bytes(format!("{federation} {owner}").as_bytes()).to_string();
    format!("{STAMP_PREFIX}{:.40}-{digest:.8}", owner.name().replace('.', "-"))
}

/// A Deployment, StatefulSet or DaemonSet, or an object of another kind with a pod template.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Workload {
    /// Its generation.
    pub generation: i64,
    /// Its UID.
    pub uid: String,
    /// What confed last asked for, if it is a copy.
    pub requested: Option<Digest>,
    /// It has opted out, or is being deleted.
    pub exempt: bool,
    usage: Usage,
    /// A StatefulSet's current and update revisions, once its controller has seen its template.
    pod_revisions: Option<[String; 2]>,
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
    pub fn of(key: &ObjectKey, object: Value) -> Self {
        let template = Digest::of(&object["spec"]["template"]);
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let count = |value: &Value| value.as_u64().and_then(|n| u32::try_from(n).ok());
        let has = |field: &str| count(&status[field]).unwrap_or_default();
        let replicas = count(&spec["replicas"]).unwrap_or(1);
        // Other projects use these names too, for kinds whose status differs.
        let built_in = if key.kind().group() == "apps" { key.kind().name() } else { "" };
        let (desired, to_update, updated, available) = match built_in {
            "" if status.get("replicas").is_none() => {
                (replicas, replicas, replicas, if is_ready(status) { replicas } else { 0 })
            }
            "" => {
                let first = |fields: [&str; 2]| fields.iter().find_map(|it| count(&status[it]));
                let available = first(["availableReplicas", "readyReplicas"]).unwrap_or_default();
                (replicas, replicas, has("updatedReplicas"), available)
            }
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
        // Argo's Rollout has it as text.
        let seen = &status["observedGeneration"];
        let seen = seen.as_i64().or_else(|| seen.as_str()?.parse().ok());
        let observed = seen.is_some_and(|seen| seen >= generation);
        // A Deployment's conditions stay true while an old pod covers for a crashing new one.
        let old_pods = matches!(built_in, "Deployment" | "") && has("replicas") > updated;
        let annotation = |name: &str| metadata["annotations"][name].as_str();
        let annotations = &spec["template"]["metadata"]["annotations"];
        let pod_revisions = ["currentRevision", "updateRevision"]
            .map(|field| status[field].as_str().unwrap_or_default().to_owned());
        Self {
            pod_revisions: observed.then_some(pod_revisions),
            generation,
            uid: metadata["uid"].as_str().unwrap_or_default().into(),
            requested: annotation(marks::DIGEST).and_then(Digest::parse),
            exempt: opts_out(&object) || metadata["deletionTimestamp"].is_string(),
            selector: selector(spec),
            stamps: stamps(Labels::deserialize(annotations).unwrap_or_default()),
            template,
            inert: spec["paused"] == true
                || spec["updateStrategy"]["type"] == "OnDelete"
                || (to_update == 0 && (observed || built_in != "DaemonSet")),
            rolled: observed && !old_pods && updated >= to_update && available >= desired,
            desired,
            available,
            usage: Usage::of(key.namespace(), object),
        }
    }

    /// About the bytes of memory that it takes.
    pub fn weight(&self) -> usize {
        let selector = self.selector.iter().map(|it| {
            let expressions = it.match_expressions.iter();
            weigh_labels(&it.match_labels)
                + weigh(expressions.flat_map(|it| it.values.iter().chain([&it.key])))
        });
        let texts = weigh(self.pod_revisions.iter().flatten().chain([&self.uid]));
        size_of::<Self>()
            + texts
            + selector.sum::<usize>()
            + weigh_labels(&self.stamps)
            + self.usage.weight()
    }

    /// The ConfigMaps and Secrets that its containers read.
    pub fn uses(&self) -> impl Iterator<Item = &ObjectKey> {
        self.usage.objects()
    }

    /// Whether `change` to `object` is to a key that its containers read.
    pub fn is_affected(&self, object: &ObjectKey, change: &KeyChange) -> bool {
        self.usage.is_affected(object, change)
    }

    /// Whether `pod` has never been ready, and is of a template that this StatefulSet tried and has
    /// left. The controller waits for such a pod for ever.
    fn is_held_up_by(&self, pod: &UnhealthyPod, stamp: Option<(&str, &str)>) -> bool {
        let Some([current, update]) = &self.pod_revisions else { return false };
        let left = match pod.labels.get("controller-revision-hash").filter(|_| !update.is_empty()) {
            Some(revision) => revision != current && revision != update,
            None => stamp
                .is_some_and(|(name, value)| pod.stamps.get(name).is_some_and(|it| it != value)),
        };
        left && !self.inert && pod.never_ready.as_ref().is_some_and(|(set, _)| *set == self.uid)
    }

    /// Its health, given the unhealthy `pods` of its namespace. Its new pods are those that have `stamp`,
    /// an annotation and its value, or without one, those created from `since` on.
    pub fn health<'a>(
        &self,
        pods: impl Iterator<Item = &'a UnhealthyPod>,
        stamp: Option<(&str, &str)>,
        since: Timestamp,
        now: Timestamp,
    ) -> WorkloadHealth {
        let bears = |stamps: &Labels| {
            stamp.map(|(name, value)| stamps.get(name).is_some_and(|found| found == value))
        };
        let mut health = WorkloadHealth {
            stamped: bears(&self.stamps).unwrap_or_default(),
            inert: self.inert,
            rolled: self.rolled,
            template: format!("{:.8}", self.template.to_string()),
            desired: self.desired,
            available: self.available,
            required: self.usage.required.clone(),
            ..WorkloadHealth::default()
        };
        let selects =
            |pod: &&UnhealthyPod| self.selector.as_ref().is_some_and(|it| it.matches(&pod.labels));
        for pod in pods.filter(selects) {
            let lately = pod.crashed.is_some_and(|time| after(time, RECENT_CRASH) > now);
            health.failing |= pod.failure.is_some() || (pod.restarts >= 2 && lately);
            health.all_crashes = health.all_crashes.saturating_add(pod.restarts);
            health.any_crash_loop = health.any_crash_loop.take().or_else(|| pod.failure.clone());
            if let Some((_, version)) = &pod.never_ready
                && self.is_held_up_by(pod, stamp)
            {
                health.stuck_pods.push((pod.name.clone(), *version));
            }
            if bears(&pod.stamps).unwrap_or(pod.created.as_second() >= since.as_second()) {
                health.crashes = health.crashes.saturating_add(pod.restarts);
                health.crash_loop = health.crash_loop.take().or_else(|| pod.failure.clone());
            }
        }
        health
    }
}

/// Its selector, or where a kind has none in the usual form, the labels of its template.
fn selector(spec: &Value) -> Option<Selector> {
    let labels = Labels::deserialize(&spec["template"]["metadata"]["labels"]).unwrap_or_default();
    let of_template = Selector { match_labels: labels, ..Selector::default() };
    let own = Selector::deserialize(&spec["selector"]).unwrap_or_default();
    [own, of_template].into_iter().find(|it| *it != Selector::default())
}

fn is_ready(status: &Value) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

pub(super) fn weigh_labels(labels: &Labels) -> usize {
    weigh(labels.keys().chain(labels.values()))
}

pub(super) fn stamps(mut annotations: Labels) -> Labels {
    annotations.retain(|name, _| name.starts_with(STAMP_PREFIX));
    annotations
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn has_rolled(status: Value) -> bool {
        let key = ObjectKey::new(Kind::new("argoproj.io", "Rollout"), "shop", "web");
        let object =
            json!({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status});
        Workload::of(&key, object).rolled
    }

    #[test]
    fn another_kind_has_rolled_by_its_counts_or_else_by_its_ready_condition() {
        let counts = |generation: &str, all: u32, updated: u32| json!({"observedGeneration": generation, "replicas": all, "updatedReplicas": updated, "availableReplicas": all});
        assert!(has_rolled(counts("2", 2, 2)));
        for unfinished in [counts("1", 2, 2), counts("2", 2, 1), counts("2", 4, 2), json!({})] {
            assert!(!has_rolled(unfinished.clone()), "{unfinished}");
        }
        let ready = |it: &str| json!({"observedGeneration": 2, "conditions": [{"type": "Ready", "status": it}]});
        assert!(has_rolled(ready("True")) && !has_rolled(ready("Unknown")));
    }
}
