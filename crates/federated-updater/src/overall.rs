//! The bound over all members, shared so that slow ones cannot use it up.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;

use crate::slots::{Slot, Slots};

/// A member whose last request took this long is slow.
const SLOW: Duration = Duration::from_secs(2);

/// Each lane owns one slot, and the rest are common. Slow members together get half of those.
pub(crate) struct Overall {
    common: Slots,
    for_slow: Slots,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    bound: usize,
    lanes: usize,
}

impl Overall {
    pub(crate) fn new() -> Self {
        Self { common: Slots::new(0), for_slow: Slots::new(0), counts: Mutex::default() }
    }

    pub(crate) fn set_bound(&self, bound: usize) {
        self.recount(|counts| counts.bound = bound);
    }

    pub(crate) fn join(self: &Arc<Self>) -> Share {
        self.recount(|counts| counts.lanes += 1);
        Share { overall: self.clone(), own: Slots::new(1), is_slow: AtomicBool::new(false) }
    }

    fn recount(&self, change: impl FnOnce(&mut Counts)) {
        let mut counts = self.counts.lock();
        change(&mut counts);
        let common = counts.bound.saturating_sub(counts.lanes);
        self.common.resize(common);
        self.for_slow.resize(common / 2);
    }
}

/// One lane's part in the bound.
pub(crate) struct Share {
    overall: Arc<Overall>,
    own: Slots,
    is_slow: AtomicBool,
}

impl Share {
    /// The lane's own slot or a common one, whichever is free first.
    pub(crate) async fn take(&self) -> (Slot<'_>, Option<Slot<'_>>) {
        let common = async {
            let is_slow = self.is_slow.load(Ordering::Relaxed);
            let ration = if is_slow { Some(self.overall.for_slow.take().await) } else { None };
            (self.overall.common.take().await, ration)
        };
        tokio::select! {
            biased;
            own = self.own.take() => (own, None),
            common = common => common,
        }
    }

    pub(crate) fn note_duration(&self, duration: Duration) {
        self.is_slow.store(duration >= SLOW, Ordering::Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.overall.recount(|counts| counts.lanes -= 1);
    }
}
