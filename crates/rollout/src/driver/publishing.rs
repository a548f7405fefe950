//! Handing releases to the reconciler.

use std::sync::Arc;

use confed_api::{Problem, Reason, RolloutPhase};
use confed_model::ObjectKey;
use confed_planner::{Assignment, Content, rollout::Progress};

use super::members::Members;
use crate::{MemberWrite, Release, Sources, metrics::Series, storage::StorageError};

pub(super) struct Publisher {
    pub(super) publish: Box<dyn Fn(Arc<Release>) + Send + Sync>,
    pub(super) series: Series,
    pub(super) last: Option<Arc<Release>>,
}

impl Publisher {
    /// Publishes that the state in the Secret `key` cannot be used.
    pub(super) fn publish_failure(
        &mut self,
        sources: &Arc<Sources>,
        members: &mut Members,
        key: &ObjectKey,
        error: &StorageError,
    ) {
        let remedy = match error {
            StorageError::Host(_) | StorageError::TooLarge | StorageError::OverBudget => "",
            _ => "; restore the Secret, or delete it to start again without a history",
        };
        let message =
            format!("the rollout is stopped, since its state cannot be used: {error}{remedy}");
        let problem = Problem::new(Reason::RolloutStateUnusable, message).about(key);
        let last = self.last.as_ref();
        let mut progress = last.map(|last| last.progress.clone()).unwrap_or_default();
        (progress.status.phase, progress.rollback) = (RolloutPhase::Paused, None);
        progress.status.message.clone_from(&problem.message);
        (progress.problems, progress.unfinished) = (vec![problem.clone()], Some((problem, true)));
        let keep = last.and_then(|last| last.assignment.keep.first()).cloned();
        let writes = last.map(|last| last.writes.clone()).unwrap_or_default();
        self.publish(sources, members, keep, writes, progress, false);
    }

    /// Publishes what `members` are due, unless nothing has changed. `keep` is the last known good.
    pub(super) fn publish(
        &mut self,
        sources: &Arc<Sources>,
        members: &mut Members,
        keep: Option<Arc<Content>>,
        writes: Vec<Arc<MemberWrite>>,
        progress: Progress,
        provisional: bool,
    ) {
        let unaltered = self.last.as_ref().filter(|last| {
            !members.altered
                && last.assignment.keep.first().map(Arc::as_ptr) == keep.as_ref().map(Arc::as_ptr)
        });
        let assignment = match unaltered {
            Some(last)
                if Arc::ptr_eq(&last.sources, sources)
                    && last.writes.iter().map(|it| it.id).eq(writes.iter().map(|it| it.id))
                    && (&last.progress, last.provisional) == (&progress, provisional) =>
            {
                return;
            }
            Some(last) => Arc::clone(&last.assignment),
            None => {
                (members.epoch, members.altered) = (members.epoch + 1, false);
                let due = members.cached.iter().map(|(name, it)| (name.clone(), it.due.clone()));
                Arc::new(Assignment { due: due.collect(), keep: Vec::from_iter(keep) })
            }
        };
        self.series.set_rollback(progress.rollback.as_ref());
        self.series.set_phase(progress.status.phase);
        let sources = Arc::clone(sources);
        let release =
            Release { epoch: members.epoch, assignment, writes, progress, sources, provisional };
        (self.publish)(Arc::clone(self.last.insert(Arc::new(release))));
    }
}
