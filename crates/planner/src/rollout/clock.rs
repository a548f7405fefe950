//! The time of one step.

use std::{cell::Cell, time::Duration};

use jiff::Timestamp;

/// The current time. It records the earliest deadline that has not passed, to schedule the next step.
pub(super) struct Clock {
    pub(super) now: Timestamp,
    pub(super) wake: Cell<Option<Timestamp>>,
}

impl Clock {
    /// Whether `due` has come. If not, the next step is due when it has.
    pub(super) fn has_come(&self, due: Timestamp) -> bool {
        if due > self.now {
            self.wake.set(Some(self.wake.get().map_or(due, |wake| wake.min(due))));
        }
        due <= self.now
    }

    /// Whether `wait` has passed since `since`, by [`has_come`](Self::has_come).
    pub(super) fn elapsed(&self, since: Timestamp, wait: Duration) -> bool {
        self.has_come(after(since, wait))
    }

    /// Asks for the next step at once, since this one has left something to look at.
    pub(super) fn step_again(&self) {
        self.wake.set(Some(self.now));
    }
}

pub(super) fn after(since: Timestamp, wait: Duration) -> Timestamp {
    since.checked_add(wait).unwrap_or(Timestamp::MAX)
}
