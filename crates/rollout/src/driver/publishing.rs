//! Handing releases to the reconciler.

use std::sync::Arc;

use confed_api::{Problem, RolloutPhase};
use confed_model::ObjectKey;
use confed_planner::{
    Content,
    rollout::{Progress, Reach},
};

use super::fleet::Fleet;
use crate::{Release, Sources, metrics::Series, storage::StorageError};

pub(super) struct Publisher {
    publish: Box<dyn Fn(Arc<Release>) + Send + Sync>,
    series: Series,
    last: Option<Arc<Release>>,
}

impl Publisher {
    pub(super) fn new(publish: Box<dyn Fn(Arc<Release>) + Send + Sync>, series: Series) -> Self {
        Self { publish, series, last: None }
    }

    pub(super) fn count(&self, outcome: Option<&str>) {
        outcome.into_iter().for_each(|outcome| self.series.count(outcome));
    }

    /// Publishes what `fleet` is due, unless nothing has changed. `keep` is the last known good.
    pub(super) fn publish(
        &mut self,
        sources: &Arc<Sources>,
        fleet: &mut Fleet,
        keep: Option<Arc<Content>>,
        progress: Progress,
    ) {
        let provisional = fleet.seats.values().any(|seat| seat.reach == Reach::Loading);
        self.send(sources, fleet, keep, progress, provisional);
    }

    /// Publishes that the state in the Secret `key` cannot be used.
    pub(super) fn publish_failure(
        &mut self,
        sources: &Arc<Sources>,
        fleet: &mut Fleet,
        key: &ObjectKey,
        error: &StorageError,
    ) {
        let remedy = match error {
            StorageError::Host(_) | StorageError::TooLarge => "",
            _ => "; restore the Secret, or delete it to start again without a history",
        };
        let message =
            format!("no revision moves, since the rollout's state cannot be used: {error}{remedy}");
        let problem = Problem::new("RolloutStateUnusable", message).about(key);
        let last = self.last.as_ref();
        let mut progress = last.map(|last| last.progress.clone()).unwrap_or_default();
        progress.status.phase = RolloutPhase::Paused;
        progress.status.message.clone_from(&problem.message);
        (progress.problems, progress.unfinished) = (vec![problem.clone()], Some((problem, true)));
        let keep = last.and_then(|last| last.assignment.keep.first()).cloned();
        self.send(sources, fleet, keep, progress, false);
    }

    fn send(
        &mut self,
        sources: &Arc<Sources>,
        fleet: &mut Fleet,
        keep: Option<Arc<Content>>,
        progress: Progress,
        provisional: bool,
    ) {
        let unaltered = self.last.as_ref().filter(|last| {
            !fleet.altered
                && last.assignment.keep.first().map(Arc::as_ptr) == keep.as_ref().map(Arc::as_ptr)
        });
        let assignment = match unaltered {
            Some(last)
                if Arc::ptr_eq(&last.sources, sources)
                    && (&last.progress, last.provisional) == (&progress, provisional) =>
            {
                return;
            }
            Some(last) => Arc::clone(&last.assignment),
            None => {
                (fleet.epoch, fleet.altered) = (fleet.epoch + 1, false);
                Arc::new(fleet.assignment(keep))
            }
        };
        self.series.set_phase(progress.status.phase);
        let sources = Arc::clone(sources);
        let release = Release { epoch: fleet.epoch, assignment, progress, sources, provisional };
        (self.publish)(Arc::clone(self.last.insert(Arc::new(release))));
    }
}
