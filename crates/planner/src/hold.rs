//! Holds, as the planner applies them.

use confed_api::{Hold, Problem, Reason};
use confed_model::{MemberName, ObjectKey};
use jiff::Timestamp;

use crate::{Plan, Policy};

impl Policy {
    /// The same resource, without the holds that have ended by `now`.
    pub fn at(mut self, now: Timestamp) -> Self {
        self.holds.retain(|hold| hold.until.0 > now);
        self
    }

    /// When the first of its holds ends.
    pub fn next_hold_end(&self) -> Option<Timestamp> {
        self.holds.iter().map(|hold| hold.until.0).min()
    }

    /// Why the copy at `key` in `member` is left alone, if it is held.
    pub(crate) fn hold_on(&self, member: &MemberName, key: &ObjectKey) -> Option<Problem> {
        let holds = self.holds.iter().filter(|hold| hold.covers(member.as_str(), key));
        let until = holds.map(|hold| hold.until.0).max()?;
        let message = format!("it is held until {until}; `confed hold --release` ends that sooner");
        Some(Problem::new(Reason::Held, message))
    }

    /// Why its holds have no effect, if they cannot be read.
    pub(crate) fn invalid_holds(&self) -> Option<Problem> {
        let cause = Hold::listed_in(&self.annotations).err()?;
        Some(Problem::new(Reason::InvalidHold, format!("no copy is held, because of {cause}")))
    }
}

/// The keys in `member` whose hold begins, ends or changes between `old` and `new`.
pub(crate) fn changed_holds(old: &Plan, new: &Plan, member: &MemberName) -> Vec<ObjectKey> {
    let (old, new) = (&old.policy.holds, &new.policy.holds);
    let holds = old.iter().chain(new).filter(|hold| hold.member == member.as_str());
    holds.filter(|hold| old.contains(hold) != new.contains(hold)).filter_map(Hold::key).collect()
}
