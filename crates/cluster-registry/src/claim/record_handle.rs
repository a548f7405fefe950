//! What members know of the host's [`ProgressRecord`], and ask of the task that keeps it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use confed_client::Error;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{
    Claim,
    record::{Mark, ProgressRecord},
};
use crate::signals::Signals;

/// What is known of the host. Receivers are woken for every change but a further mark.
#[derive(Default)]
pub(crate) struct HostView {
    pub(crate) host_id: Option<Arc<str>>,
    /// `None` until it is read, and while the host may have been restored.
    pub(crate) record: Option<ProgressRecord>,
    /// The host refuses to let the record be read or written.
    pub(crate) refused: Option<Error>,
    /// Marks that the record lacked, to be checked against the host.
    pub(super) unknown_marks: Vec<Mark>,
}

/// The handle on the task that keeps the record.
#[derive(Default)]
pub(crate) struct RecordHandle {
    pub(crate) view: watch::Sender<HostView>,
    /// The members that were written to since the last mark.
    pub(super) queue: Mutex<Vec<Arc<Signals>>>,
    pub(super) first_mark_wanted: AtomicBool,
    pub(super) flushing: AtomicBool,
    pub(super) fleet_size: AtomicUsize,
    pub(super) wake: Notify,
}

impl RecordHandle {
    pub(crate) fn note_write(&self, member: &Arc<Signals>) {
        member.progress.noted.fetch_add(1, SeqCst);
        if !member.progress.queued.swap(true, SeqCst) {
            self.queue.lock().push(member.clone());
            self.wake.notify_one();
        }
    }

    /// Asks for a record with a mark in it. A host that never claims anything writes none.
    pub(super) fn want_first_mark(&self) {
        self.first_mark_wanted.store(true, SeqCst);
        self.wake.notify_one();
    }

    /// Reports the mark in `claim` if the record lacks it. No member counts as held until that is explained.
    pub(crate) fn check_for_restore(&self, claim: &Claim) {
        let lost = |view: &HostView| claim.lost_mark(view.host_id.as_ref()?, view.record.as_ref()?);
        let Some(mark) = lost(&self.view.borrow()) else { return };
        self.view.send_modify(|view| {
            view.record = None;
            view.unknown_marks.push(mark);
        });
        self.wake.notify_one();
    }

    /// From now on, marks move without delay.
    pub(crate) fn flush(&self) {
        self.flushing.store(true, SeqCst);
        self.wake.notify_one();
    }

    pub(crate) fn set_fleet_size(&self, members: usize) {
        self.fleet_size.store(members, SeqCst);
    }
}
