//! Status conditions, after the kstatus conventions.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Reason;

/// The resource does all that it should.
pub const READY: &str = "Ready";
/// The copies work in every member. Absent if all are ConfigMaps and Secrets.
pub const HEALTHY: &str = "Healthy";
/// Work is under way. Present only while true.
pub const RECONCILING: &str = "Reconciling";
/// Nothing more will happen until someone acts. Present only while true.
pub const STALLED: &str = "Stalled";

/// One aspect of a resource's state.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, such as Ready.
    #[serde(rename = "type")]
    pub type_: String,
    /// True, False or Unknown.
    pub status: String,
    /// The cause, as one CamelCase word.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// The cause, for people.
    #[serde(default)]
    pub message: String,
    /// The generation of the resource that this describes.
    pub observed_generation: Option<i64>,
    /// When the status last changed.
    pub last_transition_time: Time,
}

impl Condition {
    /// A condition that took this state at `now`.
    pub fn new(
        type_: &str,
        status: bool,
        reason: impl Into<Reason>,
        message: &str,
        generation: Option<i64>,
        now: Timestamp,
    ) -> Self {
        Self {
            type_: type_.into(),
            status: if status { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: generation,
            // The API keeps whole seconds, and a status must equal what is read back.
            last_transition_time: Time(Timestamp::from_second(now.as_second()).unwrap_or(now)),
        }
    }

    /// Whether the status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// Adds or replaces the condition of that type. The transition time moves only with the status.
pub fn set(conditions: &mut Vec<Condition>, mut condition: Condition) {
    match conditions.iter_mut().find(|old| old.type_ == condition.type_) {
        Some(old) => {
            if old.status == condition.status {
                condition.last_transition_time = old.last_transition_time.clone();
            }
            *old = condition;
        }
        None => conditions.push(condition),
    }
}

/// The condition of that type.
pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut conditions = vec![Condition::new(READY, false, Reason::DNSFailed, "", None, at(1))];
        set(&mut conditions, Condition::new(READY, false, Reason::TLSFailed, "", None, at(2)));
        assert_eq!(
            (conditions[0].reason.clone(), conditions[0].last_transition_time.0),
            (Reason::TLSFailed, at(1))
        );
        set(&mut conditions, Condition::new(READY, true, Reason::Ready, "", None, at(3)));
        assert_eq!((conditions.len(), conditions[0].last_transition_time.0), (1, at(3)));
    }
}
