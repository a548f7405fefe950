//! Supervised watches, which resume or list again after any failure.

mod merged;
mod metrics;
mod session;
mod supervisor;
#[cfg(test)]
mod tests;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use confed_model::ResourceVersion;
use futures::{Stream, StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use serde_json::Value;

pub use self::metrics::WatchMetrics;
use self::{metrics::Series, supervisor::WatchSupervisor};
use crate::{Cluster, Error, Query};

/// What a [`Watch`] reports. Its `Debug` leaves objects out, since they may be Secrets.
#[derive(Clone, derive_more::Debug)]
pub enum WatchEvent {
    /// A list starts. Discard what an unfinished one gave.
    Listing,
    /// An object in that list.
    #[debug("Listed({})", _0["metadata"]["name"])]
    Listed(Value),
    /// The list is complete at this version: an object that was not in it does not exist.
    #[debug("Synced({_0})")]
    Synced(ResourceVersion),
    /// An object was added or changed, or began to match.
    #[debug("Applied({})", _0["metadata"]["name"])]
    Applied(Value),
    /// An object was deleted, or stopped matching. This is its last matching state.
    #[debug("Deleted({})", _0["metadata"]["name"])]
    Deleted(Value),
    /// An attempt failed, and another follows. What is known is stale until `Resumed` or `Synced`.
    #[debug("Failed({_0})")]
    Failed(Error),
    /// The watch is open again at its position. Whatever it missed follows.
    Resumed,
}

/// A stream of [`WatchEvent`]s that never ends. It works only while it is polled.
///
/// The request behind it is renewed from its last version every 20 to 30 s, and one that went silent
/// is replaced within 40 s. It lists again only if that version is gone or is ahead of the
/// server's, or if the kind was not served. Cancelling `next()` loses nothing.
pub struct Watch {
    shared: Arc<WatchState>,
    events: BoxStream<'static, WatchEvent>,
}

/// What outlives a move to another [`Cluster`].
struct WatchState {
    query: Query,
    lists: bool,
    series: Series,
    metrics: WatchMetrics,
    position: Mutex<Option<ResourceVersion>>,
}

impl WatchState {
    fn position(&self) -> Option<ResourceVersion> {
        *self.position.lock()
    }

    fn set_position(&self, position: Option<ResourceVersion>) {
        *self.position.lock() = position;
    }
}

impl Cluster {
    /// Lists what `query` matches, then follows it. One that a [confined](Self::confined) cluster
    /// splits has no position, and lists again when it is moved.
    pub fn watch(&self, query: Query, metrics: WatchMetrics) -> Watch {
        Watch::new(self, query, metrics, true, None)
    }

    /// Follows `query` from `version`. It starts with `Resumed`, and lists only if it has to.
    pub fn watch_from(
        &self,
        query: Query,
        version: ResourceVersion,
        metrics: WatchMetrics,
    ) -> Watch {
        Watch::new(self, query, metrics, true, Some(version))
    }

    /// Follows `query` from now, and never lists.
    ///
    /// There is no `Listing` or `Listed`. `Synced` means that every change after that version will
    /// be reported, and that earlier ones may have been missed.
    pub fn watch_from_now(&self, query: Query, metrics: WatchMetrics) -> Watch {
        Watch::new(self, query, metrics, false, None)
    }
}

impl Watch {
    fn new(
        cluster: &Cluster,
        query: Query,
        metrics: WatchMetrics,
        lists: bool,
        position: Option<ResourceVersion>,
    ) -> Self {
        let series = metrics.series(query.kind.clone());
        let shared =
            Arc::new(WatchState { query, lists, series, metrics, position: Mutex::new(position) });
        Self { events: supervise(cluster, &shared), shared }
    }

    /// The version up to which everything has been reported. `None` until a list is complete.
    pub fn position(&self) -> Option<ResourceVersion> {
        self.shared.position()
    }

    /// Goes on from the same position through `cluster`, which must reach the same cluster, as with
    /// new credentials. `Resumed` follows, or a new list if there is no position.
    pub fn move_to(&mut self, cluster: &Cluster) {
        self.events = supervise(cluster, &self.shared);
    }
}

fn supervise(cluster: &Cluster, shared: &Arc<WatchState>) -> BoxStream<'static, WatchEvent> {
    if !cluster.takes_whole(&shared.query) {
        return merged::watch(cluster, &shared.query, &shared.metrics);
    }
    // Boxed, since it is moved in and out of the future for each event.
    let supervisor = Box::new(WatchSupervisor::new(cluster.clone(), shared.clone()));
    futures::stream::unfold(supervisor, |mut supervisor| async move {
        // One chunk holds many events, so reading alone would seldom yield to other tasks.
        tokio::task::coop::consume_budget().await;
        Some((supervisor.next().await, supervisor))
    })
    .boxed()
}

impl Stream for Watch {
    type Item = WatchEvent;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<WatchEvent>> {
        self.events.poll_next_unpin(cx)
    }
}
