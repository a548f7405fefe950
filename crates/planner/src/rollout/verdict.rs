//! Judging a member by its consumers.

use std::time::Duration;

use confed_api::Problem;
use confed_model::ObjectKey;
use jiff::Timestamp;

use super::{
    Health, MemberFacts, Reach,
    restarts::{MOST_ATTEMPTS, pause_after},
    state::{Consumer, Course, Record, Trial, Up},
    step::Turn,
};

/// The shortest soak of a member with consumers. A container without a probe is ready for a moment
/// before it crashes.
pub(super) const SHORTEST_SOAK: Duration = Duration::from_secs(3);

/// How a member stands with the revision that it is due.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    /// It is not clear: see its [`Reach`].
    Unknown,
    /// It does not hold all that it is due.
    Writing,
    /// This consumer, and perhaps others, is not up yet.
    Rolling(ObjectKey),
    /// A consumer cannot be restarted, which is no fault of the revision.
    Refused(Problem),
    Healthy {
        since: Timestamp,
        /// Since when some consumer has been up with the revision.
        proof: Option<Timestamp>,
    },
    Crashing(Problem),
    Overdue(Problem),
}

/// What [`Turn::judge`] found in one member.
pub(super) struct Finding {
    pub(super) verdict: Verdict,
    /// The consumers that wait for their restart.
    pub(super) owed: Vec<ObjectKey>,
    /// How many are restarting now.
    pub(super) restarting: usize,
}

#[derive(Clone, Debug, PartialEq)]
enum Condition {
    Owed,
    Rolling,
    Up(Timestamp),
    Crashing(String),
    Refused(Problem),
    /// It replaces no pods, so it shows nothing either way.
    Inert,
    /// Something keeps taking its stamp away.
    Reverted,
    Gone,
}

impl Turn<'_> {
    pub(super) fn judge(&mut self, member: &MemberFacts) {
        let finding = self.with_record(member, |turn, record| turn.examine(member, record));
        self.findings.insert(member.name.clone(), finding);
    }

    fn examine(&mut self, member: &MemberFacts, record: &mut Record) -> Finding {
        let mut finding = Finding { verdict: Verdict::Unknown, owed: Vec::new(), restarting: 0 };
        if !self.facts.restarts {
            record.consumers.clear();
            record.unseen.clear();
            record.delivered = None;
        }
        let current = record.is_delivered();
        let intact = record.assigned.as_ref().is_none_or(|revision| self.world.has(revision));
        let holds = member.holds && current && intact;
        if holds {
            record.active.clone_from(&record.assigned);
        }
        let Reach::Clear(clear_since) = member.reach else {
            if let Trial::Running { held, .. } = &mut record.trial
                && member.reach != Reach::Loading
            {
                *held = None;
            }
            return finding;
        };
        let mut since = self.clock.now;
        if let Trial::Running { since: started, held } = &mut record.trial {
            match *held {
                Some(time) => since = time,
                None if holds => *held = Some(since),
                None if intact && self.is_overdue((*started).max(clear_since)) => {
                    let why = member
                        .obstacle
                        .as_ref()
                        .map(|it| format!(": {}: {}", it.object, it.message));
                    let message = format!(
                        "it did not take all of its copies within {}{}",
                        self.facts.spec.progress_deadline,
                        why.unwrap_or_default()
                    );
                    let problem = Problem::new("DeadlineExceeded", message);
                    finding.verdict = Verdict::Overdue(problem.in_member(&member.name));
                    return finding;
                }
                None => {}
            }
        }
        // A copy that drifts once the revision has arrived does not hide what its consumers show.
        if !current || record.active != record.assigned {
            finding.verdict = Verdict::Writing;
            return finding;
        }
        finding.verdict =
            if holds { Verdict::Healthy { since, proof: None } } else { Verdict::Writing };
        let on_trial = record.trial != Trial::None || record.assigned != self.state.last_good;
        record.consumers.retain_mut(|consumer| {
            self.weigh(member, consumer, on_trial, clear_since, &mut finding)
        });
        finding
    }

    /// Adds one consumer to `finding`. Returns whether it must still be remembered.
    fn weigh(
        &mut self,
        member: &MemberFacts,
        consumer: &mut Consumer,
        on_trial: bool,
        clear_since: Timestamp,
        finding: &mut Finding,
    ) -> bool {
        let stamp = consumer.restart.as_ref().map(|restart| restart.stamp.as_str());
        let health = self.world.health(&member.name, &consumer.workload, stamp, consumer.changed);
        let condition = health
            .map_or(Condition::Gone, |health| self.condition(consumer, &health, member.stage));
        let about = |reason, message: String| {
            Problem::new(reason, message).in_member(&member.name).about(&consumer.workload)
        };
        let (counts, vouches) = (on_trial && consumer.judges, on_trial && consumer.vouches());
        let setback = match &condition {
            Condition::Gone => return false,
            Condition::Inert => return counts,
            Condition::Reverted => {
                let message = format!(
                    "its restart stamp was removed {MOST_ATTEMPTS} times, so confed gave up and it may \
                     run the old configuration; have the tool that manages it ignore the pod \
                     template's restart.confed.dev/ annotations"
                );
                self.note(about("RestartReverted", message));
                return false;
            }
            Condition::Up(up) => {
                if let Verdict::Healthy { since, proof } = &mut finding.verdict
                    && counts
                {
                    *since = if vouches { *up.max(since) } else { *since };
                    *proof = Some(proof.map_or(*up, |proof| proof.min(*up)));
                }
                return counts;
            }
            Condition::Owed => {
                finding.owed.push(consumer.workload.clone());
                None
            }
            Condition::Refused(problem) => {
                finding.restarting += 1;
                Some(Verdict::Refused(problem.clone()))
            }
            Condition::Rolling | Condition::Crashing(_) => {
                finding.restarting += usize::from(self.takes_a_slot(consumer));
                let overdue = self.is_overdue(consumer.since.max(clear_since)).then(|| {
                    let deadline = self.facts.spec.progress_deadline;
                    about("DeadlineExceeded", format!("it was not healthy within {deadline}"))
                });
                let returning =
                    matches!(self.state.course, Course::Returning(_) | Course::Reverting);
                match (overdue, &condition) {
                    (Some(problem), _) if !vouches || returning => {
                        if consumer.was_healthy {
                            self.note(about("NotRecovered", problem.message));
                        }
                        return counts && !returning;
                    }
                    (_, Condition::Crashing(pod)) if !returning => Some(Verdict::Crashing(about(
                        "CrashLoop",
                        format!("its new pod {pod} keeps crashing"),
                    ))),
                    (overdue, _) => overdue.map(Verdict::Overdue),
                }
            }
        };
        match (&finding.verdict, setback) {
            _ if !vouches => {}
            (Verdict::Crashing(_), _) | (Verdict::Overdue(_), Some(Verdict::Refused(_))) => {}
            (_, Some(setback)) => finding.verdict = setback,
            (Verdict::Healthy { .. }, None) => {
                finding.verdict = Verdict::Rolling(consumer.workload.clone());
            }
            _ => {}
        }
        true
    }

    fn condition(&self, consumer: &mut Consumer, health: &Health, stage: usize) -> Condition {
        if let Some(restart) = consumer.restart.as_mut().filter(|restart| !restart.done) {
            if !health.stamped {
                return match restart.attempts {
                    0 => Condition::Owed,
                    _ if health.patching || health.lagging => {
                        health.refusal.clone().map_or(Condition::Rolling, Condition::Refused)
                    }
                    made if !self.clock.elapsed(consumer.since, self.patience(made)) => {
                        Condition::Rolling
                    }
                    MOST_ATTEMPTS.. => Condition::Reverted,
                    _ => Condition::Owed,
                };
            }
            restart.done = !health.lagging && (health.rolled || health.inert);
        }
        if health.lagging {
            return Condition::Rolling;
        }
        if health.inert {
            return Condition::Inert;
        }
        if let Some(up) = &consumer.up {
            // Pods that an autoscaler has just added are no sign of ill health.
            if up.template == health.template
                && health.available >= up.replicas.min(health.desired)
                && health.crashes <= up.crashes
                && health.crash_loop.is_none()
            {
                return Condition::Up(up.since);
            }
            // One that keeps faltering gets no new deadline, and so fails in the end.
            let steady = self.facts.soak(stage).max(SHORTEST_SOAK).min(self.facts.deadline());
            if self.clock.elapsed(up.since, steady) {
                consumer.since = self.clock.now;
            }
            consumer.up = None;
            self.clock.step_again();
        } else if health.rolled && health.crash_loop.is_none() {
            let (since, template) = (self.clock.now, health.template.clone());
            consumer.up =
                Some(Up { since, template, replicas: health.desired, crashes: health.crashes });
            return Condition::Up(since);
        }
        health.crash_loop.clone().map_or(Condition::Rolling, Condition::Crashing)
    }

    /// A stamp that was removed is dealt with before the deadline could blame the revision for it.
    fn patience(&self, attempts: u8) -> Duration {
        pause_after(attempts).min(self.facts.deadline())
    }

    fn is_overdue(&self, since: Timestamp) -> bool {
        self.clock.elapsed(since, self.facts.deadline())
    }
}
