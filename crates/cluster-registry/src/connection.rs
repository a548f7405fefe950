//! The connection to an available member, and its watch streams.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use confed_client::{Backoff, Cluster, Query, Watch, WatchEvent, WatchMetrics};
use confed_model::{Kind, MemberName};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    claim::RecordHandle,
    credentials::ProbedClient,
    signals::Signals,
    watch_budget::{Admission, WatchBudget},
};

/// The pauses after lists that are past the member's budget.
const OVER_BUDGET: Backoff = Backoff::between(Duration::from_secs(2), Duration::from_secs(60));

/// A member that answers.
#[derive(Clone, derive_more::Debug)]
#[debug("Connection {{ member: {member:?}, claimed: {claimed}, .. }}")]
#[non_exhaustive]
pub struct Connection {
    /// The member's name.
    pub member: MemberName,
    /// A client with the credentials that were current when this was announced.
    pub cluster: Cluster,
    /// The UID of its `kube-system` namespace. It changes if the member is pointed elsewhere.
    pub cluster_id: Arc<str>,
    /// Whether the member is the host itself.
    pub is_host: bool,
    /// Whether this host holds the claim. If not, nothing may be written: only report.
    pub claimed: bool,
    pub(crate) handles: Arc<MemberHandles>,
}

/// The part of a [`Connection`] that stays the same for as long as the member is registered.
pub(crate) struct MemberHandles {
    /// The client for watches. `None` while the member has no credentials or is a duplicate.
    pub(crate) client: watch::Receiver<Option<ProbedClient>>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) record_handle: Arc<RecordHandle>,
    pub(crate) metrics: WatchMetrics,
    pub(crate) budget: WatchBudget,
    pub(crate) streams: Mutex<HashMap<Stream, Vec<WatchHandle>>>,
}

/// One of the watch streams that the registry keeps for a member.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    /// The copies of one kind.
    Copies(Kind),
    /// Its namespaces.
    Namespaces,
}

/// Keeps a watch running until it is dropped.
#[derive(Debug)]
#[must_use = "dropping it stops the watch"]
pub struct WatchHandle {
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    /// Feeds `sink` from a watch in the member, which outlives outages and this connection.
    ///
    /// When the credentials change, it goes on from its position with the new ones. It starts again
    /// with [`WatchEvent::Listing`] if they were withdrawn meanwhile or reach another cluster.
    pub fn watch(
        &self,
        query: Query,
        sink: impl FnMut(WatchEvent) + Send + 'static,
    ) -> WatchHandle {
        self.handles.watch(query, sink)
    }

    /// Keeps such [`watch`](Self::watch)es as `stream`, in the place of any earlier ones, until it is closed.
    pub fn open_stream(&self, stream: Stream, watches: Vec<WatchHandle>) {
        self.handles.streams.lock().insert(stream, watches);
    }

    /// Ends the streams that `pick` chooses.
    pub fn close_streams(&self, pick: impl Fn(&Stream) -> bool) {
        self.handles.streams.lock().retain(|stream, _| !pick(stream));
    }

    /// Reports a write to the member, so its progress mark moves soon. Cheap.
    pub fn note_write(&self) {
        self.handles.record_handle.note_write(&self.handles.signals);
    }

    /// Reports a failed request, so the member is probed now, or at most once a second. Cheap.
    pub fn suspect(&self) {
        if !self.handles.signals.suspected.swap(true, SeqCst) {
            self.handles.signals.wake.notify_one();
        }
    }
}

impl MemberHandles {
    pub(crate) fn watch(
        &self,
        query: Query,
        mut sink: impl FnMut(WatchEvent) + Send + 'static,
    ) -> WatchHandle {
        let (mut clients, metrics) = (self.client.clone(), self.metrics.clone());
        let (mut usage, mut backoff) = (self.budget.join(), OVER_BUDGET);
        let task = async move {
            let mut open: Option<(Watch, Arc<str>)> = None;
            loop {
                let client = clients.borrow_and_update().clone();
                open = client.map(|it| match open.filter(|(_, id)| *id == it.cluster_id) {
                    Some((mut events, id)) => {
                        events.move_to(&it.client.cluster);
                        (events, id)
                    }
                    None => {
                        (it.client.cluster.watch(query.clone(), metrics.clone()), it.cluster_id)
                    }
                });
                let follow = async {
                    while let Some((events, _)) = &mut open
                        && let Some(event) = events.next().await
                    {
                        match usage.admit(&event) {
                            Admission::Deliver => sink(event),
                            Admission::Relist => return open = None,
                            Admission::Refuse(error) => {
                                open = None;
                                sink(WatchEvent::Listing);
                                sink(WatchEvent::Failed(error));
                                return tokio::time::sleep(backoff.pause()).await;
                            }
                        }
                    }
                    std::future::pending::<()>().await;
                };
                tokio::select! {
                    biased;
                    changed = clients.changed() => if changed.is_err() { return },
                    () = follow => {}
                }
            }
        };
        WatchHandle { _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }
}
