//! The rollout's part of the status.

use std::collections::HashMap;

use confed_api::{
    HistoryEntry, OnFailure, Problem, Reason,
    RolloutPhase::{
        self, AwaitingApproval, Complete, Paused, Progressing, RolledBack, RollingBack,
    },
    RolloutStatus, StageStatus,
};
use confed_model::MemberName;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    Revision, RolloutEvent, RolloutMember, Visibility,
    gates::{Wait, WaitOn},
    record_size::too_many_consumers,
    stage_names,
    state::{Abort, Analysis, Phase},
    step::Stepper,
};

/// A rollout's progress.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// `status.rollout`.
    pub status: RolloutStatus,
    /// Why the Propagation is not ready, and whether that takes a person.
    pub unfinished: Option<(Problem, bool)>,
    /// What else is wrong, or worth knowing.
    pub problems: Vec<Problem>,
    /// The placed members.
    pub members: HashMap<MemberName, MemberProgress>,
    /// Why the members return, or have returned.
    pub rollback: Option<Rollback>,
}

/// What was rolled back, and why.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollback {
    /// The revision, or the source of a forward value.
    pub revision: String,
    /// The stage that it failed in; empty after an undo.
    pub stage: String,
    /// The cause, with its member and object.
    pub cause: Problem,
}

/// A rollout's progress in one member.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberProgress {
    /// Its stage.
    pub stage: String,
    /// The revision that it is due.
    pub assigned: Option<Revision>,
    /// The revision that it last held in full.
    pub active: Option<Revision>,
    /// What it waits for, if it is on its way to other content.
    pub waiting: Option<Reason>,
}

/// The problem with where it is, as one line.
pub(super) fn describe(problem: &Problem) -> String {
    match (problem.object.as_str(), problem.member.as_str()) {
        ("", "") => problem.message.clone(),
        ("", member) => format!("member {member}: {}", problem.message),
        (object, "") => format!("{object}: {}", problem.message),
        (object, member) => format!("{object} in {member}: {}", problem.message),
    }
}

/// `message`, cut like that of a problem.
pub(super) fn shortened(message: String) -> String {
    Problem::new(Reason::Unspecified, message).message
}

fn text(revision: Option<&Revision>) -> String {
    revision.map(Revision::to_string).unwrap_or_default()
}

/// A variant's name as it is stored, which unlike its `Debug` form is fixed.
fn stored_name(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}

/// The reason of a Propagation that is not ready because its rollout is in `phase`.
pub(super) fn phase_reason(phase: RolloutPhase) -> Reason {
    stored_name(phase).into()
}

impl Stepper<'_> {
    pub(super) fn report(&mut self, wait: Option<Wait>) {
        let names = stage_names(self.input.spec);
        let late = wait.is_none().then(|| self.late_member()).flatten();
        let on = wait.as_ref().map(|wait| &wait.on).or(late.as_ref());
        let (hold, until) = match on {
            Some(WaitOn::Held(problem, until)) => (Some(Problem::clone(problem)), *until),
            Some(WaitOn::Fix(problem)) => (Some(problem.clone()), None),
            Some(WaitOn::Soak(end) | WaitOn::Bake(end)) => (None, Some(*end)),
            Some(WaitOn::Resume) => (None, self.input.commands.pause_end()),
            _ => (None, None),
        };
        let baking = matches!(on, Some(WaitOn::Bake(_))).then_some(Reason::Baking);
        let (phase, message) = self.phase(wait.as_ref(), &names);
        let mut status = RolloutStatus { phase, ..Default::default() };
        status.stage = match (self.abort(), &wait) {
            (Some(abort), _) => abort.stage.clone(),
            (_, Some(wait)) if self.state.phase == Phase::Advancing => names[wait.stage].into(),
            _ => String::new(),
        };
        status.message = shortened(message);
        status.checks = if wait.is_some() { self.check_statuses() } else { Vec::new() };
        status.reason = hold.as_ref().map(|it| it.reason.clone()).or(baking).unwrap_or_default();
        // The API stores whole seconds.
        status.waiting_until =
            until.and_then(|time| Timestamp::from_second(time.as_second()).ok()).map(Time);
        status.assigned_revision = text(self.state.assigned());
        status.last_known_good_revision = text(self.state.last_good());
        status.stages = self.stage_statuses(&names);
        status.observed_order.clone_from(&self.state.order);
        status.history = (self.state.history.iter())
            .map(|past| {
                let changes = self.state.changes.get(&past.revision).cloned().unwrap_or_default();
                let (revision, outcome) = (past.revision.to_string(), stored_name(past.outcome));
                HistoryEntry { changes, ..HistoryEntry::at(revision, past.time, outcome) }
            })
            .collect();
        self.announce(&status);

        let pin = self.input.pinned().filter(|pin| self.state.outcome(pin).is_none()).map(|pin| {
            let message = format!(
                "pinnedRevision {pin} is not in the history, so the rollout is stopped; \
                 `confed rollout history` lists those that are"
            );
            Problem::new(Reason::UnknownRevision, message)
        });
        let pin = pin.or_else(|| self.invalid.clone());
        let hold = hold.filter(|hold| Some(hold) != pin.as_ref());
        let blind = self.input.members.iter().filter_map(|member| match &member.visibility {
            Visibility::Partial(problem) => Some(problem.clone().in_member(&member.name)),
            _ => None,
        });
        let blind = blind.chain(self.oversized.iter().map(|it| too_many_consumers().in_member(it)));
        let mut cause = Vec::from_iter(self.abort().map(|abort| abort.cause.clone()));
        if let Some(WaitOn::BrokenFiles(files)) = wait.as_ref().map(|wait| &wait.on) {
            cause.clone_from(files);
        }
        let is_back = matches!(phase, RollingBack | RolledBack);
        let rollback = self.abort().filter(|_| is_back).cloned().map(|Abort { stage, cause }| {
            Rollback { revision: status.assigned_revision.clone(), stage, cause }
        });
        let mut problems = Vec::from_iter(pin.clone().into_iter().chain(cause).chain(hold.clone()));
        problems.extend(blind.take(10).chain(self.state.notes.iter().cloned()));
        problems.extend(self.not_restored().take(10));
        let unfinished = pin.map(|pin| (pin, true)).or_else(|| {
            let (reason, stalled) = match (phase, wait.map(|wait| wait.on)) {
                (Complete, _) => return hold.map(|problem| (problem, false)),
                (_, Some(WaitOn::Fix(problem))) => (problem.reason, true),
                (Progressing, Some(WaitOn::Held(problem, _))) => (problem.reason, false),
                (Progressing, Some(WaitOn::Member(problem))) => {
                    return Some((Problem::new(problem.reason, &status.message), false));
                }
                (_, Some(WaitOn::BrokenFiles(_))) => (Reason::BrokenFile, true),
                (Paused | RolledBack, _) => (phase_reason(phase), true),
                _ => (phase_reason(phase), false),
            };
            Some((Problem::new(reason, &status.message), stalled))
        });
        let members = (self.input.members.iter())
            .map(|member| (member.name.clone(), self.member_progress(member, &names)))
            .collect();
        self.output.progress = Progress { unfinished, problems, members, status, rollback };
    }

    /// What the first member waits for that its windows keep from a revision which is complete.
    fn late_member(&self) -> Option<WaitOn> {
        let members = self.input.members.iter().filter(|_| self.state.phase == Phase::Complete);
        let mut late = members.filter(|it| self.state.due(&it.name) != self.state.last_good());
        late.find(|it| self.is_outside_windows(it)).map(|it| self.wait_for_windows(it))
    }

    /// The members' own objects that keep the content of a revision which was rolled back.
    fn not_restored(&self) -> impl Iterator<Item = Problem> {
        let members = self.state.members.iter();
        let members = members.filter(|_| matches!(self.state.phase, Phase::Returned(_)));
        members.flat_map(|(name, record)| {
            record.overwritten.iter().map(move |object| {
                let message = "it was the member's own, and keeps what the revision wrote over \
                               it; restore it in the member";
                Problem::new(Reason::NotRestored, message).in_member(name).about(object)
            })
        })
    }

    /// Reports why a removal does not happen, since a stage waits for that with no deadline.
    pub(super) fn report_held_removal(&mut self) {
        let Progress { status, unfinished, .. } = &mut self.output.progress;
        let leaving =
            self.input.members.iter().find_map(|it| Some((&it.name, it.leaving.first()?)));
        if let Some((hold, (member, copy))) = self.input.prune_hold.zip(leaving)
            && status.phase == Progressing
            && !unfinished.as_ref().is_some_and(|(_, stalled)| *stalled)
        {
            let message = format!("waiting for {copy} to be pruned in {member}: {}", hold.message);
            let problem = Problem::new(hold.reason.clone(), message);
            status.message.clone_from(&problem.message);
            *unfinished = Some((problem, hold.reason == Reason::PruneBraked));
        }
    }

    fn abort(&self) -> Option<&Abort> {
        match &self.state.phase {
            Phase::Halted(abort) | Phase::Returning(abort) | Phase::Returned(abort) => Some(abort),
            Phase::Advancing | Phase::Reverting | Phase::Complete => None,
        }
    }

    fn phase(&self, wait: Option<&Wait>, names: &[&str]) -> (RolloutPhase, String) {
        let (revision, good) = (text(self.state.assigned()), text(self.state.last_good()));
        let stage = wait.map_or("", |wait| names[wait.stage]);
        let until = self.input.commands.pause_end().map(|end| format!(" until {end:.0}"));
        let until = until.unwrap_or_default();
        let on = wait.map(|wait| &wait.on);
        let phase = match on {
            Some(WaitOn::Fix(_) | WaitOn::Resume | WaitOn::BrokenFiles(_)) => Paused,
            Some(WaitOn::Recovery(_) | WaitOn::Approval | WaitOn::Proof(_)) => AwaitingApproval,
            _ => Progressing,
        };
        let first = || "waiting for the first revision".into();
        let waiting = on.map_or_else(first, |on| match on {
            WaitOn::Work(text) => text.clone(),
            WaitOn::Member(problem) => format!(
                "waiting for {}; `confed rollout skip` goes on without it",
                describe(problem)
            ),
            WaitOn::Soak(end) => format!("soaking until {end:.0}"),
            WaitOn::Bake(end) => format!("baking until {end:.0}"),
            WaitOn::Held(problem, _) => format!("held: {}", describe(problem)),
            WaitOn::Fix(problem) => format!("stopped: {}", describe(problem)),
            WaitOn::Resume => format!("paused on request{until}; `confed rollout resume` goes on"),
            WaitOn::BrokenFiles(files) => format!(
                "{revision} is stopped before stage {stage}: {}; correct the file, or run \
                 `confed rollout allow-broken-files`",
                files.first().map(describe).unwrap_or_default()
            ),
            WaitOn::Recovery(problem) => format!(
                "{revision} goes on after a recovery, or `confed rollout promote`: {}",
                describe(problem)
            ),
            WaitOn::Approval => format!(
                "{revision} needs an approval to enter stage {stage}; `confed rollout promote` \
                 gives it"
            ),
            WaitOn::Proof(unproven) => {
                let unproven = names[*unproven];
                let also = match unproven == stage {
                    true => "allowNoConsumers always does".into(),
                    false => format!("also approves it for stage {stage}"),
                };
                format!(
                    "no consumer in stage {unproven} proves {revision} healthy; `confed rollout \
                     promote` lets it go on, and {also}"
                )
            }
        });
        let stopped = |abort: &Abort| match abort.stage.as_str() {
            "" => format!("{revision} was undone"),
            _ => abort.describe(&revision),
        };
        match &self.state.phase {
            Phase::Advancing | Phase::Reverting => (phase, waiting),
            Phase::Complete if self.is_paused() => (
                Complete,
                format!("{revision} is rolled out; the next is paused on request{until}"),
            ),
            Phase::Complete => (Complete, format!("{revision} is rolled out")),
            Phase::Halted(abort) => {
                let why = match self.state.last_good() {
                    None => "there is no last known good to return to",
                    Some(_) if self.input.spec.on_failure == OnFailure::Pause => {
                        "onFailure is Pause"
                    }
                    Some(_) => "the checkpoint of the last known good cannot be read",
                };
                (Paused, format!("{}; members stay as they are, since {why}", stopped(abort)))
            }
            Phase::Returning(abort) => {
                (RollingBack, format!("{}; returning to {good}: {waiting}", stopped(abort)))
            }
            Phase::Returned(abort) => {
                let but = self.not_restored().next().map(|it| format!("; but {}", describe(&it)));
                let message = format!(
                    "{}; members are back on {good} until the sources change, or `confed rollout retry`{}",
                    stopped(abort),
                    but.unwrap_or_default()
                );
                (RolledBack, message)
            }
        }
    }

    /// Emits one event for each resting phase, also across restarts.
    fn announce(&mut self, status: &RolloutStatus) {
        let (warning, reason, outcome) = match status.phase {
            Complete => (false, Reason::RolloutCompleted, Some("completed")),
            AwaitingApproval => (false, Reason::AwaitingApproval, None),
            Paused => (self.abort().is_some(), Reason::RolloutPaused, Some("paused")),
            RolledBack => (true, Reason::RolledBack, Some("rolled_back")),
            _ => return,
        };
        let halt = format!("{reason} {}", status.stage);
        if self.state.announced != halt {
            self.state.announced = halt;
            let message = status.message.clone();
            self.output.events.push(RolloutEvent { warning, reason, message, outcome });
        }
    }

    fn stage_statuses(&self, names: &[&str]) -> Vec<StageStatus> {
        let mut stages = vec![StageStatus::default(); names.len()];
        for (stage, name) in stages.iter_mut().zip(names) {
            stage.name = (*name).into();
            stage.passed = self.state.phase == Phase::Complete || self.state.passed.contains(*name);
        }
        for member in self.input.members {
            let active = self.state.members.get(&member.name).and_then(|it| it.active.as_ref());
            stages[member.stage].members += 1;
            stages[member.stage].updated +=
                u32::from(active.is_some() && active == self.state.assigned());
        }
        stages.pop_if(|rest| rest.members == 0);
        stages
    }

    fn member_progress(&self, member: &RolloutMember, names: &[&str]) -> MemberProgress {
        let record = self.state.members.get(&member.name);
        let assigned = record.and_then(|record| record.assigned.clone());
        let waiting = match &self.state.phase {
            _ if assigned.as_ref().is_some_and(|due| !self.stores.has(due)) => {
                Some(Reason::CheckpointUnreadable)
            }
            Phase::Returning(_) if self.analysis(member) != Analysis::None => {
                Some(Reason::RollingBack)
            }
            // After a failure or an undo, no member is on its way to the assigned revision.
            _ if assigned.is_some()
                && (assigned == self.state.assigned || self.abort().is_some()) =>
            {
                let closed = matches!(member.visibility, Visibility::Unreachable(_));
                let why = if closed { Reason::Withheld } else { Reason::ReadingConsumers };
                (!self.output.released.contains(&member.name)).then_some(why)
            }
            _ if self.is_outside_windows(member) => Some(Reason::WindowClosed),
            _ if self.is_skipped(member) => Some(Reason::Skipped),
            _ => Some(Reason::AwaitingStage),
        };
        let active = record.and_then(|record| record.active.clone());
        MemberProgress { stage: names[member.stage].into(), assigned, active, waiting }
    }
}
