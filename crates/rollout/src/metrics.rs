//! The metrics of rollouts.

use confed_api::RolloutPhase::{
    self, AwaitingApproval, Complete, Paused, Progressing, RolledBack, RollingBack,
};
use confed_client::registered;
use confed_model::{MemberName, Owner};
use confed_planner::rollout::Rollback;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

const PHASES: [RolloutPhase; 6] =
    [Complete, Progressing, AwaitingApproval, Paused, RollingBack, RolledBack];
const OUTCOMES: [&str; 3] = ["completed", "rolled_back", "paused"];

#[derive(Clone)]
pub(crate) struct Metrics {
    phase: IntGaugeVec,
    rollouts: IntCounterVec,
    restarts: IntCounterVec,
    rollback: IntGaugeVec,
}

/// One Propagation's series.
pub(crate) struct Series {
    phases: [IntGauge; 6],
    outcomes: [IntCounter; 3],
    rollback: IntGaugeVec,
    /// Those of its one series in `rollback`. They change with the rollback that they describe.
    labels: [String; 6],
}

impl Drop for Series {
    fn drop(&mut self) {
        _ = self.rollback.remove_label_values(&self.labels);
    }
}

impl Metrics {
    pub(crate) fn register(registry: &Registry) -> Self {
        let phase = Opts::new("confed_rollout_phase", "1 for a rollout's present phase, else 0");
        let rollouts = Opts::new("confed_rollouts_total", "Rollouts that came to rest, by outcome");
        let restarts =
            Opts::new("confed_workload_restarts_total", "Consumers that confed restarted");
        let rollback = Opts::new(
            "confed_rollout_rollback",
            "1 while a rollout is rolled back, with the cause",
        );
        let labels = ["propagation", "revision", "stage", "member", "object", "cause"];
        Self {
            rollback: registered(registry, IntGaugeVec::new(rollback, &labels)),
            phase: registered(registry, IntGaugeVec::new(phase, &["propagation", "phase"])),
            rollouts: registered(
                registry,
                IntCounterVec::new(rollouts, &["propagation", "outcome"]),
            ),
            restarts: registered(registry, IntCounterVec::new(restarts, &["member"])),
        }
    }

    pub(crate) fn add_owner(&self, owner: &Owner) -> Series {
        let owner = owner.to_string();
        Series {
            rollback: self.rollback.clone(),
            labels: [&*owner, "", "", "", "", ""].map(String::from),
            phases: PHASES
                .map(|phase| self.phase.with_label_values(&[&owner, &format!("{phase:?}")])),
            outcomes: OUTCOMES.map(|outcome| self.rollouts.with_label_values(&[&*owner, outcome])),
        }
    }

    pub(crate) fn remove_owner(&self, owner: &Owner) {
        let owner = owner.to_string();
        for phase in PHASES {
            _ = self.phase.remove_label_values(&[&owner, &format!("{phase:?}")]);
        }
        for outcome in OUTCOMES {
            _ = self.rollouts.remove_label_values(&[&*owner, outcome]);
        }
    }

    pub(crate) fn restarts(&self, member: &MemberName) -> IntCounter {
        self.restarts.with_label_values(&[member.as_str()])
    }

    pub(crate) fn remove_member(&self, member: &MemberName) {
        _ = self.restarts.remove_label_values(&[member.as_str()]);
    }
}

impl Series {
    pub(crate) fn set_phase(&self, present: RolloutPhase) {
        for (phase, gauge) in PHASES.into_iter().zip(&self.phases) {
            gauge.set((phase == present).into());
        }
    }

    pub(crate) fn set_rollback(&mut self, rollback: Option<&Rollback>) {
        let Self { rollback: family, labels, .. } = self;
        let Rollback { revision, stage, cause } = rollback.cloned().unwrap_or_default();
        let new =
            [labels[0].clone(), revision, stage, cause.member, cause.object, cause.reason.into()];
        family.with_label_values(&new).set(rollback.is_some().into());
        if *labels != new {
            _ = family.remove_label_values(&std::mem::replace(labels, new));
        }
    }

    pub(crate) fn count(&self, outcome: &str) {
        if let Some(at) = OUTCOMES.iter().position(|known| *known == outcome) {
            self.outcomes[at].inc();
        }
    }
}
