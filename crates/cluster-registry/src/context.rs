//! What the tasks of all members share.

use std::sync::Arc;

use confed_client::Error;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};

use crate::{
    MemberEvent, Options, claim::RecordHandle, duplicates::ClusterIdIndex, metrics::Metrics,
};

pub(crate) struct Context {
    /// Its `host` is behind the gate, as is the client of each member.
    pub(crate) options: Options,
    pub(crate) metrics: Metrics,
    pub(crate) events: mpsc::UnboundedSender<MemberEvent>,
    pub(crate) list_error: Arc<Mutex<Option<Error>>>,
    pub(crate) record_handle: Arc<RecordHandle>,
    pub(crate) cluster_ids: Mutex<ClusterIdIndex>,
    /// Changes when a cluster ID may have lost its member.
    pub(crate) freed_ids: watch::Sender<()>,
    /// Closed while no member holds a [`FirstProbe`].
    pub(crate) unprobed: watch::Sender<()>,
    /// Keeps a whole fleet's status writes from reaching the host at once.
    pub(crate) status_writes: Semaphore,
}

impl Context {
    pub(crate) fn announce(&self, event: MemberEvent) {
        // Nobody listens only while the owner is being dropped.
        self.events.send(event).ok();
    }
}

/// Held by a member until its first probe has ended.
pub(crate) type FirstProbe = watch::Receiver<()>;
