//! The forward sources' part of the status. It names no value.

use confed_api::{ForwardStatus, Problem, Reason, RolloutPhase};
use confed_model::ObjectKey;

use super::{
    LatestValue, Waits,
    state::{Rotation, RotationPhase, is_copy_of},
};
use crate::rollout::{
    Revision,
    report::{Rollback, phase_reason, shortened},
    stage_names,
    step::Stepper,
};

const MAX_LISTED: usize = 20;

impl Stepper<'_> {
    /// Adds the forward sources to the status of the revision.
    pub(in crate::rollout) fn report_values(&mut self, waits: &Waits) {
        let mut listed: Vec<_> =
            self.open.iter().map(|key| self.value_status(key, waits)).collect();
        listed.sort_by_key(|(_, cause)| cause.is_none());
        listed.truncate(MAX_LISTED);
        let Some((first, cause)) = listed.first().cloned() else { return };
        let lagging: Vec<_> = (self.input.members.iter().map(|member| &member.name))
            .filter(|name| {
                self.open.iter().any(|key| match self.current_rotation(key) {
                    Some(rotation) if rotation.is_stopped() => rotation.members.contains_key(*name),
                    rotation => rotation.is_none_or(|rotation| !rotation.has_reached(name)),
                })
            })
            .collect();
        let progress = &mut self.output.progress;
        for name in lagging {
            let why = if cause.is_some() { Reason::RollingBack } else { Reason::AwaitingStage };
            progress.members.entry(name.clone()).and_modify(|it| _ = it.waiting.get_or_insert(why));
        }
        let is_stalled = progress.unfinished.as_ref().is_some_and(|(_, stalled)| *stalled);
        if progress.unfinished.is_none() || (cause.is_some() && !is_stalled) {
            let problem = Problem::new(phase_reason(first.phase), &first.message);
            progress.unfinished = Some((problem, first.phase == RolloutPhase::RolledBack));
        }
        let status = &mut progress.status;
        if status.phase == RolloutPhase::Complete {
            let (revision, stage) = (first.source, first.stage.clone());
            progress.rollback = cause.map(|cause| Rollback { revision, stage, cause });
            (status.phase, status.stage, status.message) =
                (first.phase, first.stage, first.message);
        }
        for (entry, cause) in listed {
            if entry.phase == RolloutPhase::RolledBack {
                let stopped = Problem::new(Reason::ForwardStopped, &entry.message);
                progress.problems.push(stopped.about(&entry.source));
            }
            progress.problems.extend(cause);
            status.forward.push(entry);
        }
    }

    /// The rotation of `key`, unless an edit is about to supersede it.
    fn current_rotation(&self, key: &ObjectKey) -> Option<&Rotation> {
        let rotation = self.state.rotation(key)?;
        let is_current = match self.input.latest.get(key)? {
            LatestValue::Value(value) => rotation.value.as_ref() == Some(value),
            LatestValue::Removal => rotation.value.is_none(),
            LatestValue::Gone | LatestValue::Unknown => true,
        };
        is_current.then_some(rotation)
    }

    fn value_status(&self, key: &ObjectKey, waits: &Waits) -> (ForwardStatus, Option<Problem>) {
        let mut status = ForwardStatus { source: key.to_string(), ..Default::default() };
        let Some(rotation) = self.current_rotation(key) else {
            status.message = format!("a change to {key} is about to be rolled out");
            return (status, None);
        };
        let subject = rotation.subject(key);
        let [passed, _] = self.state.values_of(key);
        let is_stored = |value: Option<&Revision>| value.is_some_and(|it| self.stores.has(it));
        let found = || rotation.found.values().map(Option::as_ref);
        let is_restored = is_stored(passed) || (found().len() > 0 && found().all(is_stored));
        let is_returning = rotation.members.iter().any(|(name, analysis)| {
            let mut created = self.state.members.get(name).into_iter().flat_map(|it| &it.created);
            is_stored(analysis.value.as_ref()) || created.any(|(copy, _)| is_copy_of(key, copy))
        });
        let (abort, phase, outlook) = match &rotation.phase {
            RotationPhase::Advancing => {
                let (stage, why) = waits.get(key).map_or((0, "starting"), |(at, why)| (*at, why));
                status.stage = stage_names(self.input.spec)[stage].into();
                status.message = shortened(format!("{subject}: {why}"));
                return (status, None);
            }
            RotationPhase::Withdrawn => {
                status.message = format!(
                    "{key} left the sources while a change was under way, so members are returning"
                );
                return (status, None);
            }
            RotationPhase::Suspected(suspicion) => (
                &suspicion.abort,
                RolloutPhase::RollingBack,
                "it is reverted in that member for now, to find out whether another change is the cause",
            ),
            RotationPhase::Stopped(abort) if is_returning => {
                (abort, RolloutPhase::RollingBack, "members are returning")
            }
            RotationPhase::Stopped(abort) if is_restored => (
                abort,
                RolloutPhase::RolledBack,
                "members hold the previous value until the source changes, or `confed rollout retry`",
            ),
            RotationPhase::Stopped(abort) => (
                abort,
                RolloutPhase::RolledBack,
                "no previous value is stored, so only copies that it created were taken back; it \
                 goes no further until the source changes, or `confed rollout retry`",
            ),
        };
        (status.phase, status.stage) = (phase, abort.stage.clone());
        status.message = shortened(format!("{}; {outlook}", abort.describe(&subject)));
        (status, Some(abort.cause.clone()))
    }
}
