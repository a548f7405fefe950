//! One distinct query: its contents and its listeners.

use std::{sync::Arc, time::Duration};

use confed_client::Query;
use confed_model::{Kind, ObjectKey, ResourceVersion, json::text, marks};
use parking_lot::Mutex;
use prometheus::IntGauge;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use crate::{
    budget::{Account, Accounts, Held},
    contents::{Change, Contents},
};

/// How long a query that was refused waits if nothing suggests that it would fit.
const LONGEST_REFUSAL: Duration = Duration::from_secs(600);

pub(crate) type Listener = Arc<dyn Fn(Change) + Send + Sync>;

pub(crate) struct Entry {
    pub(crate) query: Query,
    pub(crate) state: Mutex<State>,
    /// Wakes the filler when a reference loads, or the query runs out of room.
    pub(crate) demand: Notify,
    held: IntGauge,
    /// That of its namespace, if it has one.
    account: Option<Arc<Account>>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) contents: Contents,
    /// Copied on write, so that calling them needs no lock.
    pub(crate) listeners: Arc<Vec<Listener>>,
    /// Listeners that came after the first fetch, and have yet to hear that there is a result.
    pub(crate) new_listeners: Vec<Listener>,
    /// A reference was loaded while the watch was not live, and no fetch has started since.
    pub(crate) needs_fetch: bool,
    /// When it was last refused and what its namespace then took, unless an object has changed since.
    refusal: Option<(Instant, usize)>,
}

impl Entry {
    pub(crate) fn new(query: Query, held: IntGauge, accounts: &Accounts) -> Self {
        let account = query.namespace.as_deref().map(|namespace| accounts.sources(namespace));
        Self { query, state: Mutex::default(), demand: Notify::new(), held, account }
    }

    /// An empty entry for all objects in its namespace.
    pub(crate) fn without_selector(&self) -> Arc<Self> {
        let query = self.query.clone().labelled(&Default::default());
        let (held, account) = (self.held.clone(), self.account.clone());
        Arc::new(Self { query, state: Mutex::default(), demand: Notify::new(), held, account })
    }

    /// What the query holds of `object`, whose namespace and name it is known to match.
    pub(crate) fn select(&self, object: &Held) -> Option<Held> {
        let labels = &object.value["metadata"]["labels"];
        self.query.labels.matches_with(|key| labels[key].as_str()).then(|| self.project(object))
    }

    /// What the query holds of an `object` that it matches.
    pub(crate) fn project(&self, object: &Held) -> Held {
        if !self.query.metadata_only {
            return object.clone();
        }
        let [version, kind, metadata] =
            ["apiVersion", "kind", "metadata"].map(|field| &object.value[field]);
        object.part(json!({"apiVersion": version, "kind": kind, "metadata": metadata}))
    }

    /// Takes in a watch event, and says whether the query has grown. No object means that it was deleted.
    pub(crate) fn observe(
        &self,
        key: &ObjectKey,
        version: ResourceVersion,
        object: Option<&Held>,
    ) -> bool {
        let (object, mut has_grown) = (object.and_then(|object| self.select(object)), false);
        if object.as_ref().is_some_and(|object| object.is_stub()) {
            self.demand.notify_one();
        }
        self.update(|state| {
            let before = state.contents.weight_of(key);
            let change = state.contents.observe(key, version, object);
            has_grown = state.contents.weight_of(key) > before;
            state.refusal = None;
            change
        });
        has_grown
    }

    /// Whether its namespace is past its budget.
    pub(crate) fn is_short_of_room(&self) -> bool {
        self.account.as_ref().is_some_and(|account| account.is_exceeded())
    }

    /// Drops its objects, for which the namespace has no room.
    pub(crate) fn refuse(&self, ends_fetch: bool) {
        self.update(|state| {
            let change = state.contents.refuse();
            if ends_fetch {
                state.contents.take_events();
            }
            state.refusal = self.account.as_ref().map(|account| (Instant::now(), account.used()));
            change
        });
        self.demand.notify_one();
    }

    /// Whether it is refused, or holds stubs.
    pub(crate) fn lacks_room(&self) -> bool {
        let contents = &self.state.lock().contents;
        let may_have_stubs = self.query.kind.group() == marks::GROUP;
        contents.is_refused || (may_have_stubs && contents.held().any(|(_, it)| it.is_stub()))
    }

    /// Whether another fetch may find room for what the last one did not.
    pub(crate) fn may_fit(&self) -> bool {
        let state = self.state.lock();
        if !state.contents.is_refused {
            return state.contents.held().any(|(_, object)| object.would_fit());
        }
        state.refusal.zip(self.account.as_ref()).is_none_or(|((at, used), account)| {
            account.used() < used || at.elapsed() >= LONGEST_REFUSAL
        })
    }

    /// Changes the state, and tells the listeners once that is visible and the lock is released.
    pub(crate) fn update<C: IntoIterator<Item = Change>>(
        &self,
        change: impl FnOnce(&mut State) -> C,
    ) {
        let mut state = self.state.lock();
        let before = state.contents.len();
        let changes = change(&mut state);
        self.held.add(state.contents.len() as i64 - before as i64);
        let listeners = state.listeners.clone();
        drop(state);
        for change in changes {
            listeners.iter().for_each(|listener| listener(change.clone()));
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.held.sub(self.state.get_mut().contents.len() as i64);
    }
}

/// Drops the bookkeeping that can outweigh an object, and repeats a Secret's values.
///
/// It stays where planning asks who wrote what: in a source that a server fills in, and for the one
/// label that may be Argo CD's.
pub(crate) fn slim(mut object: Value) -> Value {
    let kind = Kind::from_api_version(text(&object["apiVersion"]), text(&object["kind"]));
    let is_plain = kind.is_config() || kind.group() == marks::GROUP;
    let may_be_tracked = object["metadata"]["labels"].get("app.kubernetes.io/instance").is_some();
    if let Some(metadata) =
        object.get_mut("metadata").and_then(Value::as_object_mut).filter(|_| is_plain)
    {
        if !may_be_tracked {
            metadata.remove("managedFields");
        }
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.remove(marks::LAST_APPLIED);
            if annotations.is_empty() {
                metadata.remove("annotations");
            }
        }
    }
    object
}
