//! Pods, reduced to what a rollout asks of them.

use std::time::Duration;

use confed_api::Labels;
use confed_model::ResourceVersion;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodCondition};

use super::{
    clock::after,
    usage::weigh,
    workload::{stamps, weigh_labels},
};

/// The kubelet's reasons for a container that no retry will start.
const CANNOT_START: [&str; 3] =
    ["CreateContainerConfigError", "InvalidImageName", "ErrImageNeverPull"];
/// The kubelet first reports a pod as not ready within this time of its start.
const FIRST_REPORT: Duration = Duration::from_secs(5);

/// A pod that keeps failing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodFailure {
    /// Its name.
    pub pod: String,
    /// Why a container cannot be started. `None` if it starts, and crashes.
    pub start_error: Option<&'static str>,
}

/// A pod that has a failing container, or that holds up its StatefulSet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnhealthyPod {
    pub(super) name: String,
    pub(super) labels: Labels,
    pub(super) stamps: Labels,
    pub(super) created: Timestamp,
    pub(super) restarts: u32,
    pub(super) failure: Option<PodFailure>,
    pub(super) crashed: Option<Timestamp>,
    /// If it has never been ready: the UID of its StatefulSet, and its own version.
    pub(super) never_ready: Option<(String, ResourceVersion)>,
}

impl UnhealthyPod {
    /// Reduces `pod`. `None` if it is well, or on its way out. `was_ready` says that it has been
    /// seen to be ready.
    pub fn of(pod: &Pod, was_ready: bool) -> Option<Self> {
        let (metadata, no_status) = (&pod.metadata, Default::default());
        let status = pod.status.as_ref().unwrap_or(&no_status);
        let name = metadata.name.clone().unwrap_or_default();
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        let (mut restarts, mut looping, mut start_error, mut crashed) = (0_u32, false, None, None);
        for container in containers.flatten() {
            restarts = restarts.saturating_add(container.restart_count.try_into().unwrap_or(0));
            let state = container.state.clone().unwrap_or_default();
            let waiting = state.waiting.unwrap_or_default();
            let reason = waiting.reason.unwrap_or_default();
            // Between two backoffs, the kubelet shows the container as terminated.
            let failed = state.terminated.is_some_and(|it| it.exit_code != 0);
            looping |= reason == "CrashLoopBackOff" || (container.restart_count >= 2 && failed);
            // The kubelet gives the same reason while its own cache is slow to fill.
            if !waiting.message.is_some_and(|it| it.starts_with("failed to sync")) {
                start_error = start_error.or(CANNOT_START.into_iter().find(|it| reason == *it));
            }
            let last = container.last_state.as_ref().and_then(|it| it.terminated.as_ref());
            crashed = crashed.max(last.and_then(|it| Some(it.finished_at.as_ref()?.0)));
        }
        let failure = (looping || start_error.is_some())
            .then(|| PodFailure { pod: name.clone(), start_error });
        let created = metadata.creation_timestamp.as_ref().map(|it| it.0).unwrap_or_default();
        let reported = after(status.start_time.as_ref().map_or(created, |it| it.0), FIRST_REPORT);
        let never_ready = readiness(pod).is_none_or(|ready| {
            ready.status != "True"
                && ready.last_transition_time.as_ref().is_none_or(|since| since.0 <= reported)
        });
        let version = ResourceVersion::parse(metadata.resource_version.as_deref().unwrap_or(""));
        let never_ready = (stateful_set(pod).filter(|_| never_ready && !was_ready))
            .map(|uid| (uid.to_owned(), version));
        let over = metadata.deletion_timestamp.is_some()
            || matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        ((restarts > 0 || failure.is_some() || never_ready.is_some()) && !over).then(|| Self {
            name,
            labels: metadata.labels.clone().unwrap_or_default(),
            stamps: stamps(metadata.annotations.clone().unwrap_or_default()),
            created,
            restarts,
            failure,
            crashed,
            never_ready,
        })
    }

    /// About the bytes of memory that it takes.
    pub fn weight(&self) -> usize {
        let texts = self.failure.iter().map(|it| &it.pod).chain([&self.name]);
        let texts = weigh(texts.chain(self.never_ready.iter().map(|(set, _)| set)));
        size_of::<Self>() + texts + weigh_labels(&self.labels) + weigh_labels(&self.stamps)
    }

    /// Whether `pod` belongs to a StatefulSet and is ready, which is worth remembering for [`of`](Self::of).
    pub fn is_ready_in_a_set(pod: &Pod) -> bool {
        stateful_set(pod).is_some() && readiness(pod).is_some_and(|ready| ready.status == "True")
    }
}

/// The UID of the StatefulSet that controls `pod`.
fn stateful_set(pod: &Pod) -> Option<&str> {
    let mut owners = pod.metadata.owner_references.iter().flatten();
    Some(&owners.find(|it| it.kind == "StatefulSet" && it.controller == Some(true))?.uid)
}

fn readiness(pod: &Pod) -> Option<&PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|it| it.type_ == "Ready")
}
