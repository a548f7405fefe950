//! What is kept of a member's workloads and pods, within that member's budget.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use confed_client::{Cause, Error, Reflector, Typed};
use confed_model::{Kind, ObjectKey};
use confed_planner::rollout::{UnhealthyPod, Workload};
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

const MEMBER_BYTES: usize = 64 << 20;
/// How long after it ran out of bytes a kind is listed again.
pub(crate) const RELIST_AFTER: Duration = Duration::from_secs(60);
const LONGEST_NAMESPACE: usize = 63;

/// The bytes that are left for the summaries of one member, which all of its indexes share.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Semaphore::new(MEMBER_BYTES).into())
    }
}

/// A healthy pod has a summary only if a StatefulSet controls it.
#[derive(PartialEq)]
enum Summary {
    Workload(Box<Workload>),
    Pod {
        /// Its UID, if it belongs to a StatefulSet and has been seen to be ready.
        once_ready: Option<String>,
        unhealthy: Option<Box<UnhealthyPod>>,
    },
}

impl Summary {
    fn of(key: &ObjectKey, object: Value, held: Option<&Self>) -> Option<Self> {
        // No copy can be there, and each of a workload's references would repeat the name.
        if key.namespace().len() > LONGEST_NAMESPACE {
            return None;
        }
        if key.kind().as_str() != "Pod" {
            return Some(Self::Workload(Workload::of(key, object).into()));
        }
        let pod = Pod::decode(&object).ok()?;
        let was_ready = UnhealthyPod::is_ready_in_a_set(&pod)
            || matches!(held, Some(Self::Pod { once_ready: uid @ Some(_), .. }) if *uid == pod.metadata.uid);
        let unhealthy = UnhealthyPod::of(&pod, was_ready).map(Box::new);
        let once_ready = pod.metadata.uid.filter(|_| was_ready);
        (was_ready || unhealthy.is_some()).then_some(Self::Pod { once_ready, unhealthy })
    }

    fn weight(&self) -> usize {
        match self {
            Self::Workload(workload) => workload.weight(),
            Self::Pod { once_ready, unhealthy } => {
                once_ready.as_ref().map_or(0, String::len)
                    + unhealthy.as_ref().map_or(0, |pod| pod.weight())
            }
        }
    }
}

/// A summary, which gives its bytes back to the budget when it is dropped.
pub(crate) struct Entry {
    summary: Summary,
    _bytes: OwnedSemaphorePermit,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.summary == other.summary
    }
}

impl Entry {
    pub(crate) fn workload(&self) -> Option<&Workload> {
        if let Summary::Workload(workload) = &self.summary { Some(workload) } else { None }
    }

    pub(crate) fn unhealthy_pod(&self) -> Option<&UnhealthyPod> {
        if let Summary::Pod { unhealthy, .. } = &self.summary { unhealthy.as_deref() } else { None }
    }
}

/// The summaries that one watch has brought.
pub(crate) struct Summaries {
    pub(crate) reflector: Reflector<Arc<Entry>>,
    /// When one did not fit. From then on they are incomplete, and only a new watch mends that.
    pub(crate) overflowed: Arc<OnceLock<Instant>>,
}

impl Summaries {
    pub(crate) fn new(kind: Kind, Budget(budget): Budget) -> Self {
        let overflowed = Arc::new(OnceLock::new());
        let overflow = Arc::clone(&overflowed);
        let reflector = Reflector::new(kind, move |key, object, held: Option<&Arc<Entry>>| {
            let summary = Summary::of(key, object, held.map(|it| &it.summary))?;
            // A list that repeats what is held takes no more room.
            if let Some(same) = held.filter(|it| it.summary == summary) {
                return Some(Arc::clone(same));
            }
            let weight = size_of::<Entry>() + key.name().len() + summary.weight();
            let bytes =
                budget.clone().try_acquire_many_owned(weight.try_into().unwrap_or(u32::MAX));
            let Ok(_bytes) = bytes else {
                _ = overflow.set(Instant::now());
                return held.cloned();
            };
            Some(Arc::new(Entry { summary, _bytes }))
        });
        Self { reflector, overflowed }
    }

    /// Why they cannot be relied on, if so.
    pub(crate) fn error(&self) -> Option<Error> {
        if self.overflowed.get().is_none() {
            return self.reflector.error().cloned();
        }
        let message = format!(
            "the member's workloads and pods need more than the {} MiB that confed keeps of them",
            MEMBER_BYTES >> 20
        );
        Some(Error::new(Cause::Server, message))
    }
}
