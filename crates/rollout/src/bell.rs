//! Waking a driver.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;

/// Wakes one driver. A ring while it is busy is kept for later.
#[derive(Debug, Default)]
pub(crate) struct Bell {
    notify: Notify,
    attentive: AtomicBool,
}

impl Bell {
    pub(crate) fn ring(&self) {
        self.notify.notify_one();
    }

    /// Rings only while the driver follows workloads, so that an idle one ignores their churn.
    pub(crate) fn ring_softly(&self) {
        if self.attentive.load(SeqCst) {
            self.ring();
        }
    }

    pub(crate) fn set_attentive(&self, attentive: bool) {
        self.attentive.store(attentive, SeqCst);
    }

    pub(crate) async fn rung(&self) {
        self.notify.notified().await;
    }
}
