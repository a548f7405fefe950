//! The metrics of rollouts.

use confed_api::RolloutPhase::{
    self, AwaitingApproval, Complete, Paused, Progressing, RolledBack, RollingBack,
};
use confed_client::registered;
use confed_model::{MemberName, Owner};
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

const PHASES: [RolloutPhase; 6] =
    [Complete, Progressing, AwaitingApproval, Paused, RollingBack, RolledBack];
const OUTCOMES: [&str; 3] = ["completed", "rolled_back", "paused"];

#[derive(Clone)]
pub(crate) struct Metrics {
    phase: IntGaugeVec,
    rollouts: IntCounterVec,
    restarts: IntCounterVec,
}

/// One Propagation's series.
pub(crate) struct Series {
    phases: [IntGauge; 6],
    outcomes: [IntCounter; 3],
}

impl Metrics {
    pub(crate) fn register(registry: &Registry) -> Self {
        let phase = Opts::new("confed_rollout_phase", "1 for a rollout's present phase, else 0");
        let rollouts = Opts::new("confed_rollouts_total", "Rollouts that came to rest, by outcome");
        let restarts =
            Opts::new("confed_workload_restarts_total", "Consumers that confed restarted");
        Self {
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

    pub(crate) fn count(&self, outcome: &str) {
        if let Some(at) = OUTCOMES.iter().position(|known| *known == outcome) {
            self.outcomes[at].inc();
        }
    }
}
