//! The one watch that all loaded queries of a kind share.

use std::sync::Arc;

use confed_client::{Cause, Watch, WatchEvent};
use confed_model::{Kind, ObjectKey};
use futures::StreamExt;
use serde_json::Value;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{entry::Entry, relay::Relay};

/// Fetches in flight for one kind. Each kind has its own, so a slow one delays no other.
const CONCURRENT_FETCHES: usize = 16;

/// How far the watch can be relied on. The default is that of a watch that is still starting.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Coverage {
    /// Grows when events may have been missed, so what was fetched in an earlier epoch is stale.
    pub(crate) epoch: u64,
    /// Since when the watch has not been live.
    pub(crate) down_since: Option<Instant>,
}

pub(crate) struct Feed {
    pub(crate) coverage: watch::Receiver<Coverage>,
    pub(crate) fetches: Semaphore,
    pub(crate) relay: Arc<Relay>,
    _task: AbortOnDropHandle<()>,
}

impl Feed {
    pub(crate) fn start(kind: Kind, events: Watch) -> Self {
        let (sender, coverage) = watch::channel(Coverage::default());
        let relay = Arc::<Relay>::default();
        let _task =
            AbortOnDropHandle::new(tokio::spawn(follow(kind, events, relay.clone(), sender)));
        Self { coverage, fetches: Semaphore::new(CONCURRENT_FETCHES), relay, _task }
    }

    /// The storage of an equal object that one of the feed's queries holds.
    pub(crate) fn held(&self, key: &ObjectKey, object: &Value) -> Option<Arc<Value>> {
        let entries = self.relay.index.read().candidates(key.namespace(), key.name());
        let mut held = entries.iter().filter_map(|entry| entry.state.lock().contents.get(key));
        held.find(|held| **held == *object)
    }
}

/// Sends a feed's events to an entry, and keeps the feed running.
pub(crate) struct Subscription {
    pub(crate) feed: Arc<Feed>,
    pub(crate) entry: Arc<Entry>,
}

impl Subscription {
    pub(crate) fn new(feed: Arc<Feed>, entry: Arc<Entry>) -> Self {
        feed.relay.index.write().insert(&entry);
        Self { feed, entry }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.feed.relay.index.write().remove(&self.entry);
    }
}

async fn follow(kind: Kind, mut events: Watch, relay: Arc<Relay>, sender: watch::Sender<Coverage>) {
    let mut last_failure = None;
    while let Some(event) = events.next().await {
        let before = *sender.borrow();
        let mut coverage = before;
        match event {
            WatchEvent::Applied(object) => relay.event(&kind, object, true),
            WatchEvent::Deleted(object) => relay.event(&kind, object, false),
            WatchEvent::Synced(_) | WatchEvent::Resumed => {
                if let WatchEvent::Synced(position) = event {
                    relay.restart(position);
                    coverage.epoch += 1;
                }
                coverage.down_since = None;
                last_failure = None;
            }
            WatchEvent::Failed(error) => {
                coverage.down_since.get_or_insert_with(Instant::now);
                if last_failure.replace(error.cause()) != Some(error.cause()) {
                    tracing::warn!(%kind, %error, "cannot watch the host; polling until that works");
                    // Waiting for the TTL would leave "deleted with its CRD" looking like "deleted".
                    coverage.epoch += u64::from(error.cause() == Cause::KindMissing);
                }
            }
            WatchEvent::Listing | WatchEvent::Listed(_) => {}
        }
        if coverage != before {
            sender.send_replace(coverage);
        }
    }
}
