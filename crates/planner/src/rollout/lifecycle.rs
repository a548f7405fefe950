//! Which revision is assigned, and where it is heading.

use std::time::Duration;

use confed_api::{OnFailure, Problem, Reason};

use super::{
    Revision, RolloutMember,
    analysis::MemberHealth,
    commands::Command,
    consumer::Restart,
    delivery::stamp,
    gates::Wait,
    state::{Abort, Analysis, Outcome, PastRevision, Phase},
    step::Stepper,
};

/// How recent a member's freshness check must be for a missed deadline to count.
const MAX_STALENESS: Duration = Duration::from_secs(30);

impl Stepper<'_> {
    pub(super) fn run_command(&mut self) {
        let text = self.input.commands.order();
        if text.is_empty() || text == self.state.order {
            return;
        }
        self.state.order = text.into();
        let assigned = self.state.assigned.clone();
        let refusal = match Command::parse(text) {
            None => Some("it is not `undo REVISION TO` or `retry REVISION`".into()),
            Some(Command::Undo { revision, .. } | Command::Retry(revision))
                if Some(&revision) != assigned.as_ref() =>
            {
                Some(format!("{revision} is not the assigned revision"))
            }
            Some(Command::Undo { revision, to }) => self.undo(&revision, to).err(),
            Some(Command::Retry(revision)) => self.retry(revision).err(),
        };
        self.state.notes.retain(|note| note.reason != Reason::OrderRefused);
        if let Some(why) = refusal {
            let problem =
                Problem::new(Reason::OrderRefused, format!("{text:?} was ignored: {why}"));
            self.emit(true, problem.reason.clone(), problem.message.clone());
            self.state.notes.insert(0, problem);
        }
    }

    fn undo(&mut self, revision: &Revision, to: Revision) -> Result<(), String> {
        let good = self.state.last_good.as_ref() == Some(&to)
            || self.state.outcome(&to) == Some(Outcome::Completed);
        if to == *revision || !good {
            return Err(format!("{to} is not an earlier revision that passed every stage"));
        }
        if !self.stores.has(&to) {
            return Err(format!("the checkpoint of {to} cannot be read"));
        }
        let cause = Problem::new(Reason::Undone, "it was undone on request");
        let message = format!("returning from {revision} to {to} on request");
        self.emit(false, Reason::RolloutUndone, message);
        self.state.set_outcome(Outcome::Undone);
        self.state.go_back_to(to);
        self.return_all(Phase::Returning(Abort { stage: String::new(), cause }));
        Ok(())
    }

    fn retry(&mut self, revision: Revision) -> Result<(), String> {
        let values = self.retry_values();
        if matches!(self.state.phase, Phase::Advancing | Phase::Reverting | Phase::Complete) {
            return if values { Ok(()) } else { Err(format!("{revision} has not failed")) };
        }
        let stamp = stamp(Some(&revision), self.clock.now);
        let halted = matches!(self.state.phase, Phase::Halted(_));
        self.begin(revision.clone());
        for member in self.input.members.iter().filter(|_| halted) {
            if self.state.due(&member.name) != Some(&revision) {
                continue;
            }
            self.assign(member, &revision);
            // The pods that failed would fail it again at once, so it gets new ones.
            self.with_record(member, |_, record| {
                let down = record.consumers.iter_mut().filter(|consumer| consumer.up.is_none());
                for restart in down.flat_map(|consumer| &mut consumer.restart) {
                    *restart =
                        Restart::new(stamp.clone(), std::mem::take(&mut restart.causes), None);
                }
            });
        }
        Ok(())
    }

    pub(super) fn choose_revision(&mut self) {
        let pinned = self.input.pinned();
        let wanted = pinned.clone().or_else(|| self.input.newest.clone());
        let Some(wanted) = wanted.filter(|wanted| Some(wanted) != self.state.assigned.as_ref())
        else {
            return;
        };
        let outcome = self.state.outcome(&wanted);
        if !self.stores.has(&wanted)
            || (outcome.is_none() && self.input.newest.as_ref() != Some(&wanted))
        {
            return;
        }
        if pinned.is_some() && outcome == Some(Outcome::Completed) {
            self.state.go_back_to(wanted.clone());
        }
        self.begin(wanted);
    }

    fn begin(&mut self, revision: Revision) {
        match self.state.phase {
            Phase::Advancing => self.state.set_outcome(Outcome::Superseded),
            Phase::Reverting => self.state.set_outcome(Outcome::Completed),
            _ => {}
        }
        let state = &mut *self.state;
        state.history.retain(|past| past.revision != revision);
        let (time, outcome) = (self.clock.now, Outcome::Progressing);
        state.history.insert(0, PastRevision { revision: revision.clone(), time, outcome });
        state.assigned = Some(revision.clone());
        (state.phase, state.proven) = (Phase::Advancing, false);
        state.baking_since = None;
        state.passed.clear();
        state.notes.clear();
        state.announced.clear();
        if state.last_good == state.assigned {
            let message = format!("{revision} is known to be good, so it skips the stages");
            self.emit(false, Reason::RolloutStarted, message);
            return self.return_all(Phase::Reverting);
        }
        // A member that is still recovering stays in analysis, so that its baseline lasts.
        for record in state.members.values_mut().filter(|it| it.assigned != state.last_good) {
            record.analysis = Analysis::None;
        }
        self.emit(false, Reason::RolloutStarted, format!("rolling out {revision}"));
    }

    /// Sends every member that has left the last known good back to it, all at once.
    fn return_all(&mut self, phase: Phase) {
        (self.state.phase, self.state.baking_since) = (phase, None);
        self.state.passed.clear();
        self.state.announced.clear();
        let Some(good) = self.state.last_good.clone() else { return };
        for member in self.input.members {
            // A member that never had the last known good is not going back, so its windows apply.
            let is_behind = self.state.members.get(&member.name).is_some_and(|it| it.behind);
            if self.state.due(&member.name).is_some_and(|due| *due != good)
                && !(is_behind && self.is_outside_windows(member))
            {
                self.assign(member, &good);
            }
        }
    }

    /// Moves the assigned revision on as far as it can go now, and says what it waits for.
    pub(super) fn move_revision(&mut self) -> Option<Wait> {
        self.release_recovered();
        if self.state.phase == Phase::Advancing {
            match self.find_failure() {
                Some(abort) => self.fail(abort),
                None => return self.advance(),
            }
        }
        if let Phase::Halted(abort) = &self.state.phase
            && self.can_roll_back()
        {
            self.return_all(Phase::Returning(abort.clone()));
            self.state.set_outcome(Outcome::RolledBack);
        }
        let arrived = match &self.state.phase {
            Phase::Returning(abort) => Phase::Returned(abort.clone()),
            Phase::Reverting => Phase::Complete,
            _ => return None,
        };
        let mut members = self.input.members.iter().filter(|member| !self.is_skipped(member));
        if let Some(member) = members.find(|member| self.analysis(member) != Analysis::None) {
            return Some(Wait { stage: member.stage, on: self.wait_for(member) });
        }
        if arrived == Phase::Complete {
            self.state.set_outcome(Outcome::Completed);
        }
        self.state.phase = arrived;
        None
    }

    fn can_roll_back(&self) -> bool {
        self.input.spec.on_failure == OnFailure::Rollback
            && self.state.last_good.as_ref().is_some_and(|good| self.stores.has(good))
    }

    /// Ends the analysis of each member that is healthy again on the last known good, or never will be.
    fn release_recovered(&mut self) {
        for member in self.input.members {
            if self.analysis(member) == Analysis::None
                || self.state.due(&member.name) != self.state.last_good()
            {
                continue;
            }
            match self.health(member).clone() {
                _ if self.is_steady(member) => {}
                MemberHealth::Overdue(mut problem) if self.is_recently_confirmed(member) => {
                    problem.reason = Reason::NotRecovered;
                    self.note(problem);
                }
                _ => continue,
            }
            self.with_record(member, |_, record| record.analysis = Analysis::None);
            self.clock.step_again();
        }
    }

    pub(super) fn is_recently_confirmed(&mut self, member: &RolloutMember) -> bool {
        let now = self.clock.now;
        self.is_confirmed(member, now.checked_sub(MAX_STALENESS).unwrap_or(now))
    }

    /// The first failure of the assigned revision. A member that a superseded revision
    /// breaks is rolled back by itself.
    fn find_failure(&mut self) -> Option<Abort> {
        for member in self.input.members.iter().filter(|it| it.is_visible()) {
            let is_judged =
                self.analysis(member) != Analysis::Passed || self.state.baking_since.is_some();
            let cause = match self.health(member).clone() {
                MemberHealth::Crashing(cause) => cause,
                MemberHealth::Overdue(cause) if is_judged && self.is_recently_confirmed(member) => {
                    cause
                }
                _ => continue,
            };
            let (due, good) = (self.state.due(&member.name), self.state.last_good.clone());
            if due == self.state.assigned.as_ref() {
                if self.analysis(member) != Analysis::None && !self.is_skipped(member) {
                    let stage = super::stage_names(self.input.spec)[member.stage].into();
                    return Some(Abort { stage, cause });
                }
            } else if let Some(good) = good.filter(|good| due != Some(good) && self.can_roll_back())
            {
                self.note(cause);
                self.assign(member, &good);
            }
        }
        None
    }

    fn fail(&mut self, abort: Abort) {
        let revision = self.state.assigned.as_ref().map_or("", Revision::as_str);
        self.emit(true, Reason::RolloutFailed, abort.describe(revision));
        self.state.set_outcome(Outcome::Failed);
        self.state.announced.clear();
        self.state.phase = Phase::Halted(abort);
    }
}
