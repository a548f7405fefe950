//! The stored record of one consumer, and its status. Its JSON is a stored format.

use std::{collections::BTreeSet, ops::Not, time::Duration};

use confed_api::{Problem, Reason};
use confed_model::ObjectKey;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{PodFailure, Reference, Revision, RolloutMember, WorkloadHealth, clock::Clock};

/// How often a stamp may be removed before confed gives up on that workload.
pub(super) const MAX_REVERTS: u8 = 3;
/// How often a workload may fall over in one soak before it counts as failed.
pub(super) const MAX_FLAPS: u8 = 3;
/// How long after a request a stamp that is not there counts as lost or removed.
pub(super) const STAMP_TIMEOUT: Duration = Duration::from_secs(4);

/// How long a new pod is given to start without something that it requires.
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a workload that is not restarted is given to stop requiring what was removed.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(60);

/// A workload that a change concerns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Consumer {
    pub(super) workload: ObjectKey,
    pub(super) baseline: Baseline,
    /// A revision concerns it, and not only an immediate or forward source.
    pub(super) judges: bool,
    /// When the latest change was released.
    pub(super) changed: Timestamp,
    /// When its deadline began.
    pub(super) since: Timestamp,
    pub(super) restart: Option<Restart>,
    pub(super) up: Option<Up>,
    /// How often it went down again before a soak was over.
    #[serde(rename = "falters")]
    pub(super) flaps: u8,
    /// The item keys of the forward sources that it judges, in the order in which they changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) values: Vec<ObjectKey>,
    /// It had come up with those values when a revision changed it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(super) changed_last_by_revision: bool,
    /// Its running pods take the change in by themselves, so their crashes count.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(super) reloads: bool,
    /// What the change removed, although its pods cannot start without it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) lost: BTreeSet<Reference>,
}

/// A workload's health before the first of the changes that are still being judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Baseline {
    Healthy,
    /// Serving, but rolling or scaling. Only a crash loop is attributed to the change.
    Unsettled,
    Unhealthy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Origin {
    Staged,
    /// Part of no revision: immediate or forward.
    Immediate,
}

/// Objects whose data changed.
pub(super) type Causes = BTreeSet<(ObjectKey, Origin)>;

/// The intent to restart a workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Restart {
    /// Goes on the pod template. Setting it again changes nothing, so a retry is no second restart.
    pub(super) stamp: String,
    pub(super) causes: Causes,
    /// The revision that its pods run. A return to that makes the restart needless.
    pub(super) runs: Option<Revision>,
    pub(super) phase: RestartPhase,
    /// How often it was requested, whatever came of that.
    pub(super) tries: u8,
    /// How often the stamp was written and then removed.
    pub(super) reverts: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum RestartPhase {
    #[serde(rename = "Owed")]
    Pending,
    /// Stored before the request goes.
    Sent,
    Landed,
    /// It has rolled with the stamp.
    Done,
}

/// A workload as it was when it had fully rolled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Up {
    since: Timestamp,
    template: String,
    replicas: u32,
    crashes: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ConsumerStatus {
    Pending,
    Rolling,
    Up(Timestamp),
    /// Its pods crash, or cannot start.
    Crashing(Problem),
    /// It has gone down too often.
    Flapping,
    /// It fails, and that is attributed to a forward value.
    BrokenByValue,
    Refused(Problem),
    /// It replaces no pods, so it shows nothing either way.
    Inert,
    /// Something keeps taking its stamp away.
    Reverted,
    Gone,
}

impl Baseline {
    pub(super) fn of(health: &WorkloadHealth) -> Self {
        match health {
            _ if health.failing || health.inert => Self::Unhealthy,
            WorkloadHealth { rolled: true, .. } => Self::Healthy,
            WorkloadHealth { available: 1.., .. } => Self::Unsettled,
            _ => Self::Unhealthy,
        }
    }
}

impl Restart {
    pub(super) fn new(stamp: String, causes: Causes, runs: Option<Revision>) -> Self {
        Self { stamp, causes, runs, phase: RestartPhase::Pending, tries: 0, reverts: 0 }
    }

    /// Whether nothing but a revision calls for it.
    pub(super) fn is_staged(&self) -> bool {
        self.causes.iter().all(|(_, origin)| *origin == Origin::Staged)
    }

    /// Its status until the stamp is on the workload. `overdue` says that it should be by now.
    fn unstamped(
        &mut self,
        health: &WorkloadHealth,
        overdue: impl FnOnce() -> bool,
    ) -> ConsumerStatus {
        if self.phase == RestartPhase::Pending {
            return ConsumerStatus::Pending;
        }
        if health.patching || health.lagging {
            return health.refusal.clone().map_or(ConsumerStatus::Rolling, ConsumerStatus::Refused);
        }
        if !overdue() {
            return ConsumerStatus::Rolling;
        }
        // A request that an outage or a change of leader swallowed does not count as a revert.
        self.reverts += u8::from(self.phase == RestartPhase::Landed || health.patched);
        self.phase = RestartPhase::Pending;
        if self.reverts >= MAX_REVERTS { ConsumerStatus::Reverted } else { ConsumerStatus::Pending }
    }
}

impl Consumer {
    pub(super) fn new(workload: ObjectKey, baseline: Baseline, now: Timestamp) -> Self {
        Self {
            workload,
            baseline,
            judges: false,
            changed: now,
            since: now,
            restart: None,
            up: None,
            flaps: 0,
            values: Vec::new(),
            changed_last_by_revision: false,
            reloads: false,
            lost: BTreeSet::new(),
        }
    }

    /// `problem`, as one of this workload in `member`.
    pub(super) fn locate(&self, member: &RolloutMember, problem: &Problem) -> Problem {
        problem.clone().in_member(&member.name).about(&self.workload)
    }

    /// `status`, unless its next pod cannot start for lack of something that was removed. Running
    /// pods do not show that, and neither does the status of one whose volume cannot be mounted.
    /// `elapsed` tells whether that has been so for some time. What is `leaving` is not missing yet.
    pub(super) fn with_losses(
        &mut self,
        status: ConsumerStatus,
        health: &WorkloadHealth,
        leaving: &[ObjectKey],
        elapsed: impl FnOnce(Duration) -> bool,
    ) -> ConsumerStatus {
        let phase = self.restart.as_ref().map(|restart| restart.phase);
        self.lost.retain(|it| health.required.contains(it) && phase != Some(RestartPhase::Done));
        let lost = self.lost.iter().find(|(object, _)| !leaving.contains(object));
        let (Some(lost), ConsumerStatus::Up(_) | ConsumerStatus::Rolling) = (lost, &status) else {
            return status;
        };
        let timeout = match phase {
            _ if health.lagging => return status,
            None => UPDATE_TIMEOUT,
            Some(RestartPhase::Landed) => START_TIMEOUT,
            Some(_) => return status,
        };
        self.up = None;
        if !elapsed(timeout) {
            return ConsumerStatus::Rolling;
        }
        let (object, key) = lost;
        let key = key.as_ref().map(|key| format!("the key {key} of ")).unwrap_or_default();
        let message = format!("its pods cannot start without {key}{object}, which was removed");
        ConsumerStatus::Crashing(Problem::new(Reason::MissingConfiguration, message))
    }

    /// Whether the revision is to blame if it does not come up.
    pub(super) fn is_decisive(&self) -> bool {
        self.judges && self.baseline == Baseline::Healthy
    }

    /// Takes in `health`. Going down after being up for `steady` is not held against it.
    pub(super) fn observe(
        &mut self,
        health: &WorkloadHealth,
        clock: &Clock,
        steady: Duration,
        deadline: Duration,
    ) -> ConsumerStatus {
        if let Some(restart) = self.restart.as_mut().filter(|it| it.phase != RestartPhase::Done) {
            if !health.stamped {
                if restart.tries == 0 && self.baseline == Baseline::Unsettled {
                    self.baseline = self.baseline.min(Baseline::of(health));
                }
                // A stamp that is missing is dealt with before the deadline could blame the revision.
                let timeout = STAMP_TIMEOUT.min(deadline);
                return restart.unstamped(health, || clock.elapsed(self.since, timeout));
            }
            let done = !health.lagging && (health.rolled || health.inert);
            restart.phase = if done { RestartPhase::Done } else { RestartPhase::Landed };
        }
        if health.lagging {
            return ConsumerStatus::Rolling;
        }
        if health.inert {
            return ConsumerStatus::Inert;
        }
        let (crashes, crash_loop) = match self.reloads {
            true => (health.all_crashes, &health.any_crash_loop),
            false => (health.crashes, &health.crash_loop),
        };
        if let Some(up) = &self.up {
            let same = up.template == health.template;
            // Pods that an autoscaler has just added are no sign of ill health.
            if same
                && health.available >= up.replicas.min(health.desired)
                && crashes <= up.crashes
                && crash_loop.is_none()
            {
                return ConsumerStatus::Up(up.since);
            }
            let earlier = if clock.elapsed(up.since, steady) { 0 } else { self.flaps };
            (self.flaps, self.since, self.up) = (earlier + u8::from(same), clock.now, None);
        }
        if let Some(PodFailure { pod, start_error }) = crash_loop {
            let pod = format!("its {}pod {pod}", if self.reloads { "" } else { "new " });
            let what =
                start_error.map_or("keeps crashing".into(), |it| format!("cannot start: {it}"));
            let problem = Problem::new(Reason::CrashLoop, format!("{pod} {what}"));
            return ConsumerStatus::Crashing(problem);
        }
        if self.flaps >= MAX_FLAPS {
            return ConsumerStatus::Flapping;
        }
        if !health.rolled {
            return ConsumerStatus::Rolling;
        }
        let (since, template) = (clock.now, health.template.clone());
        self.up = Some(Up { since, template, replicas: health.desired, crashes });
        ConsumerStatus::Up(since)
    }
}
