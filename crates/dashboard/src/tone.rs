//! How much attention a reported state calls for. It sets the order, the colour and the symbol.

use confed_api::{
    CheckState, MemberEntry, Reason, RolloutPhase,
    conditions::{self, RECONCILING, STALLED},
};
use confed_inspect::{MemberRow, PropagationRow, doctor::Grade};

/// Worst first. It is displayed as its class in the style sheet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Tone {
    Bad,
    Warning,
    Busy,
    Good,
    Neutral,
}

impl Tone {
    pub(crate) fn is_well(self) -> bool {
        self >= Self::Good
    }

    /// Of a state, a health or an outcome. A word that this build does not know is never good.
    pub(crate) fn of_word(word: &str) -> Self {
        match word {
            "Failed" | "Conflict" | "Unreachable" | "Unhealthy" | "RolledBack" => Self::Bad,
            "Progressing" => Self::Busy,
            "Synced" | "Healthy" | "Completed" => Self::Good,
            "" | "Superseded" => Self::Neutral,
            _ => Self::Warning,
        }
    }

    pub(crate) fn of_entry(entry: &MemberEntry) -> Self {
        Self::of_word(&entry.state).min(Self::of_word(&entry.health))
    }

    pub(crate) fn of_phase(phase: RolloutPhase) -> Self {
        match phase {
            RolloutPhase::Complete => Self::Good,
            RolloutPhase::Progressing => Self::Busy,
            RolloutPhase::RollingBack | RolloutPhase::RolledBack => Self::Bad,
            _ => Self::Warning,
        }
    }

    pub(crate) fn of_check(state: CheckState) -> Self {
        match state {
            CheckState::Breached => Self::Bad,
            CheckState::Pending => Self::Busy,
            CheckState::Passing => Self::Good,
            _ => Self::Warning,
        }
    }

    pub(crate) fn of_grade(grade: Grade) -> Self {
        match grade {
            Grade::Passed => Self::Good,
            Grade::Warning => Self::Warning,
            Grade::Failed => Self::Bad,
        }
    }

    /// The worst of all that its status reports.
    pub(crate) fn of_propagation(row: &PropagationRow) -> Self {
        let status = &row.status;
        let parts = status.members.iter().map(Self::of_entry);
        let phase = status.rollout.as_ref().map(|rollout| Self::of_phase(rollout.phase));
        let problem = (!status.problems.is_empty()).then_some(Self::Warning);
        let own = [readiness(row), health(row).unwrap_or((Self::Neutral, ""))].map(|it| it.0);
        parts.chain(phase).chain(problem).chain(own).fold(Self::Good, Self::min)
    }
}

/// The Ready condition of a Propagation, in a word.
pub(crate) fn readiness(row: &PropagationRow) -> (Tone, &str) {
    let holds =
        |name| conditions::find(&row.status.conditions, name).is_some_and(|it| it.is_true());
    let Some(ready) = row.ready() else { return (Tone::Warning, "Not reported yet") };
    if ready.is_true() {
        return (Tone::Good, "Ready");
    }
    let phase = row.status.rollout.as_ref().map(|rollout| rollout.phase);
    let tone = match phase.filter(|phase| ready.reason.as_str() == format!("{phase:?}")) {
        Some(phase) => Tone::of_phase(phase),
        None if ready.reason == Reason::Suspended => Tone::Warning,
        None if ready.reason == Reason::Progressing || !holds(STALLED) && holds(RECONCILING) => {
            row.status.members.iter().map(|it| Tone::of_word(&it.state)).fold(Tone::Busy, Tone::min)
        }
        None => Tone::Bad,
    };
    (tone, ready.reason.as_str())
}

/// The Healthy condition of a Propagation in a word, if it has one.
pub(crate) fn health(row: &PropagationRow) -> Option<(Tone, &'static str)> {
    let (healthy, counts) = (row.healthy()?, row.status.health_counts.unwrap_or_default());
    Some(match counts {
        _ if healthy.is_true() => (Tone::Good, "Healthy"),
        _ if counts.unhealthy > 0 => (Tone::Bad, "Unhealthy"),
        _ if counts.progressing > 0 && counts.unknown == 0 => (Tone::Busy, "Not healthy yet"),
        _ => (Tone::Warning, "Health unknown"),
    })
}

/// The state of a member, in a word.
pub(crate) fn member_state(row: &MemberRow) -> (Tone, &str) {
    match row.ready() {
        None => (Tone::Warning, "Not reported yet"),
        Some(ready) if !ready.is_true() && ready.reason != Reason::Suspended => {
            (Tone::Bad, ready.reason.as_str())
        }
        Some(ready) if row.suspended || !ready.is_true() => (Tone::Warning, "Suspended"),
        Some(_) => (Tone::Good, "Ready"),
    }
}
