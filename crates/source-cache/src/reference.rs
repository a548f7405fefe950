//! A reference to a query's objects.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use confed_client::Error;
use confed_model::ObjectKey;
use serde_json::Value;

use crate::{View, cache::QueryGuard, entry::Listener};

/// Keeps a query's objects in the cache. Dropping it unregisters, without touching the network.
///
/// Once loaded, a query stays so until its last reference goes. So register a new reference before
/// dropping the one that it replaces, and nothing is lost in between.
pub struct Reference {
    guard: Arc<QueryGuard>,
    listener: Listener,
    loaded: AtomicBool,
}

impl Reference {
    pub(crate) fn new(guard: Arc<QueryGuard>, listener: Listener) -> Self {
        Arc::make_mut(&mut guard.entry.state.lock().listeners).push(listener.clone());
        Self { guard, listener, loaded: AtomicBool::new(false) }
    }

    /// Starts filling and watching in the background, and retries until that works.
    ///
    /// The listener hears `Reloaded` once there are objects or an error, even if another reference
    /// had loaded them. A query that the watch keeps current is not fetched again. It is idempotent,
    /// and must be called inside a Tokio runtime.
    pub fn load(&self) {
        if self.loaded.swap(true, Ordering::Relaxed) {
            return;
        }
        let is_watched = self.guard.load().state.borrow().down_since.is_none();
        let entry = &self.guard.entry;
        let mut state = entry.state.lock();
        if state.contents.is_known() || state.contents.error.is_some() {
            state.new_listeners.push(self.listener.clone());
        }
        state.needs_fetch |= !is_watched;
        entry.demand.notify_one();
    }

    /// What is known now. It costs a pointer for each object.
    pub fn peek(&self) -> View {
        self.guard.entry.state.lock().contents.view()
    }

    /// One of the objects. `None` means absent only if [`is_known`](Self::is_known).
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Value>> {
        self.guard.entry.state.lock().contents.get(key)
    }

    /// Whether a fetch has ever succeeded.
    pub fn is_known(&self) -> bool {
        self.guard.entry.state.lock().contents.is_known()
    }

    /// Why the last fetch failed, if it did.
    pub fn error(&self) -> Option<Error> {
        self.guard.entry.state.lock().contents.error.clone()
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        let mut state = self.guard.entry.state.lock();
        let is_other = |listener: &Listener| !Arc::ptr_eq(listener, &self.listener);
        Arc::make_mut(&mut state.listeners).retain(is_other);
        state.new_listeners.retain(is_other);
    }
}
