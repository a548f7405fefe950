//! The time of one step.

use std::{cell::Cell, time::Duration};

use jiff::Timestamp;

/// The present moment, which remembers the earliest time that was asked for in vain.
pub(super) struct Clock {
    pub(super) now: Timestamp,
    alarm: Cell<Option<Timestamp>>,
}

impl Clock {
    pub(super) fn at(now: Timestamp) -> Self {
        Self { now, alarm: Cell::new(None) }
    }

    /// Whether `wait` has passed since `since`. If not, the next step is due when it has.
    pub(super) fn elapsed(&self, since: Timestamp, wait: Duration) -> bool {
        let due = after(since, wait);
        if due > self.now {
            self.alarm.set(Some(self.alarm.get().map_or(due, |alarm| alarm.min(due))));
        }
        due <= self.now
    }

    /// Asks for the next step at once, since this one has left something to look at.
    pub(super) fn step_again(&self) {
        self.alarm.set(Some(self.now));
    }

    pub(super) fn alarm(&self) -> Option<Timestamp> {
        self.alarm.get()
    }
}

pub(super) fn after(since: Timestamp, wait: Duration) -> Timestamp {
    since.checked_add(wait).unwrap_or(Timestamp::MAX)
}
