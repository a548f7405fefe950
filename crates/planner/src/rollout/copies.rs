//! Judging a member by the health of its staged copies. Consumers have their own, finer rules.

use std::{collections::BTreeSet, time::Duration};

use confed_api::Reason;
use confed_model::{Digest, Health, HealthState, ObjectKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    RolloutMember,
    analysis::{MIN_SOAK, MemberHealth},
    consumer::MAX_FLAPS,
    state::{Analysis, MemberRecord, Phase},
    step::Stepper,
    workload_kinds,
};

/// A failure counts once the member has held the revision this long. Until its controller has looked
/// again, a status that names no generation is still about the content from before.
const STALE_STATUS: Duration = MIN_SOAK;

/// A staged copy that has a health.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedCopy {
    /// Where it is.
    pub key: ObjectKey,
    /// Its health, under the Propagation's rules.
    pub health: Health,
    /// What confed last asked of it. A Job that has expired has none.
    pub requested: Option<Digest>,
    /// It is in the revision that the member is due.
    pub is_due: bool,
}

impl StagedCopy {
    /// Stands for its content, if its own status shows that this works. A workload proves a
    /// revision only as a consumer, by its new pods.
    fn proven_content(&self) -> Option<String> {
        let proves = self.health.is_confirmed() && !workload_kinds().contains(self.key.kind());
        self.requested.filter(|_| proves).map(|digest| format!("{:.8}", digest.to_string()))
    }
}

/// What is stored of a member's copies while it is judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CopyAnalysis {
    /// The copies that were not healthy before the revision. It is blamed only if they get worse.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unhealthy_before: Vec<(ObjectKey, HealthState)>,
    /// The content that worked before the revision, and so proves nothing about it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    proven_before: BTreeSet<String>,
    /// Since when all have been healthy, without falling over.
    #[serde(skip_serializing_if = "Option::is_none")]
    up: Option<Timestamp>,
    /// Since when one has not been healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    down: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_zero")]
    flaps: u8,
}

fn is_zero(count: &u8) -> bool {
    *count == 0
}

impl CopyAnalysis {
    fn is_excused(&self, copy: &StagedCopy) -> bool {
        let mut before = self.unhealthy_before.iter();
        before.any(|(key, state)| *key == copy.key && *state <= copy.health.state)
    }
}

impl Stepper<'_> {
    /// Records how the copies stand before `member` is given a revision. One that supersedes or
    /// undoes another keeps the baseline of that.
    pub(super) fn start_copy_analysis(&self, member: &RolloutMember, record: &mut MemberRecord) {
        let at_rest = record.analysis == Analysis::None && record.assigned == self.state.last_good;
        let baseline = record.copies.take().filter(|_| !at_rest).unwrap_or_else(|| {
            let unhealthy = member.copies.iter().filter(|copy| !copy.health.is_healthy());
            let unhealthy_before = unhealthy.map(|it| (it.key.clone(), it.health.state)).collect();
            let proven = member.copies.iter().filter_map(StagedCopy::proven_content);
            CopyAnalysis { unhealthy_before, proven_before: proven.collect(), ..Default::default() }
        });
        record.copies = Some(CopyAnalysis { up: None, down: None, flaps: 0, ..baseline });
    }

    /// `health`, which is what the consumers of a member show, with what its copies show.
    pub(super) fn judge_copies(
        &mut self,
        member: &RolloutMember,
        record: &mut MemberRecord,
        visible_since: Timestamp,
        health: MemberHealth,
    ) -> MemberHealth {
        let held = match record.analysis {
            Analysis::Running { held: Some(held), .. } => held,
            Analysis::Passed => Timestamp::MIN,
            Analysis::None if record.assigned == self.state.last_good => {
                record.copies = None;
                return health;
            }
            _ => return health,
        };
        let returning = matches!(self.state.phase, Phase::Returning(_) | Phase::Reverting);
        // A rollback has waited for its workloads already, as consumers.
        let is_judged = |copy: &&StagedCopy| {
            copy.is_due
                && record.find(&copy.key).is_err()
                && !(returning && workload_kinds().contains(copy.key.kind()))
        };
        let copies: Vec<_> = member.copies.iter().filter(is_judged).collect();
        let Some(analysis) = record.copies.as_mut().filter(|_| !copies.is_empty()) else {
            return health;
        };
        let unhealthy = copies.iter().copied().filter(|it| !it.health.is_healthy());
        let (excused, blamed): (Vec<_>, Vec<_>) = unhealthy.partition(|it| analysis.is_excused(it));
        for copy in excused {
            let message = "it was not healthy before the change, so it does not judge the revision";
            self.note(member.problem(&copy.key, Reason::UnhealthyBefore, message));
        }
        let now = self.clock.now;
        let worst = blamed.into_iter().min_by_key(|it| (!it.health.is_failure(), it.health.state));
        let Some(copy) = worst else {
            analysis.down = None;
            let MemberHealth::Healthy { since, proof } = health else { return health };
            let up = (*analysis.up.get_or_insert(now)).max(visible_since);
            let mut contents = copies.iter().filter_map(|copy| copy.proven_content());
            let proves = contents.any(|content| !analysis.proven_before.contains(&content));
            let proof = proof.into_iter().chain(proves.then_some(up)).min();
            return MemberHealth::Healthy { since: since.max(up), proof };
        };
        // Scaling and periodic reconciling only make a copy progress, and do not restart the soak.
        if copy.health.state == HealthState::Unhealthy && analysis.up.take().is_some() {
            analysis.flaps = analysis.flaps.saturating_add(1);
        }
        let down = (*analysis.down.get_or_insert(now)).max(visible_since).max(held);
        let Health { reason, message, .. } = &copy.health;
        let found =
            if copy.health.is_failure() && !returning && self.clock.elapsed(held, STALE_STATUS) {
                MemberHealth::Crashing(member.problem(&copy.key, reason.clone(), message))
            } else if analysis.flaps >= MAX_FLAPS {
                let message = format!("it went down {MAX_FLAPS} times while it soaked: {message}");
                MemberHealth::Overdue(member.problem(&copy.key, Reason::Flapping, &message))
            } else if self.clock.elapsed(down, self.input.deadline()) {
                let deadline = self.input.spec.progress_deadline;
                let message = format!("it was not healthy within {deadline}: {message}");
                MemberHealth::Overdue(member.problem(&copy.key, Reason::DeadlineExceeded, &message))
            } else {
                MemberHealth::Rolling(copy.key.clone())
            };
        if found.severity() > health.severity() { found } else { health }
    }
}
