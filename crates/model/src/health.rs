//! Whether a copy works in its member, reduced from its status.

use serde::{Deserialize, Serialize};

use crate::{Reason, text::shortened};

/// Whether a copy works, worst first. Statuses show the variant's name, and rollouts store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HealthState {
    /// It has failed, or says that it does not work.
    Unhealthy,
    /// confed cannot see it.
    Unknown,
    /// It is on its way.
    Progressing,
    /// It works.
    Healthy,
}

impl HealthState {
    /// The name that statuses show.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unhealthy => "Unhealthy",
            Self::Unknown => "Unknown",
            Self::Progressing => "Progressing",
            Self::Healthy => "Healthy",
        }
    }
}

/// A [`HealthState`], with its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// The state.
    pub state: HealthState,
    /// The cause. It is unspecified for a copy that counts as healthy because it reports nothing.
    pub reason: Reason,
    /// The cause, for people. It is empty for a healthy copy.
    pub message: Box<str>,
}

impl Health {
    /// A member writes these messages, and every copy may hold some.
    const LONGEST_MESSAGE: usize = 240;

    /// A long message is cut.
    pub fn new(state: HealthState, reason: Reason, message: &str) -> Self {
        Self { state, reason, message: shortened(message, Self::LONGEST_MESSAGE).into() }
    }

    /// The copy's status shows that it works.
    pub fn confirmed() -> Self {
        Self::new(HealthState::Healthy, Reason::Healthy, "")
    }

    /// The copy exists, and has no status that could show more.
    pub fn assumed() -> Self {
        Self::new(HealthState::Healthy, Reason::Unspecified, "")
    }

    /// The copy is on its way.
    pub fn progressing(message: &str) -> Self {
        Self::new(HealthState::Progressing, Reason::Progressing, message)
    }

    /// The copy does not work.
    pub fn unhealthy(reason: Reason, message: &str) -> Self {
        Self::new(HealthState::Unhealthy, reason, message)
    }

    /// Whether it works, or is assumed to.
    pub fn is_healthy(&self) -> bool {
        self.state == HealthState::Healthy
    }

    /// Whether the copy's own status shows that it works.
    pub fn is_confirmed(&self) -> bool {
        self.reason == Reason::Healthy
    }

    /// Whether its controller has given up. The other unhealthy states also occur in passing.
    pub fn is_failure(&self) -> bool {
        self.state == HealthState::Unhealthy
            && !matches!(self.reason, Reason::Unavailable | Reason::ConditionFalse)
    }
}

/// A condition's type, and the health of the object if that condition is the one that counts.
type ByCondition = (Box<str>, Health);

/// What is kept of an object's status and pod template. Its size is bounded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObservedHealth {
    /// Its health by the rules for its kind.
    pub health: Health,
    /// The health by each of its conditions, for a Propagation that names one. `None` if
    /// `health` holds whichever is named, as while the object is being deleted.
    pub conditions: Option<Box<[ByCondition]>>,
    /// The images of its pod template, sorted.
    pub images: Box<[Box<str>]>,
    /// It has opted out of being judged by rollouts.
    pub opted_out: bool,
}
