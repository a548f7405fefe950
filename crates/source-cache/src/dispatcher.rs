//! Passes what the watch and the fetches learn on to every query of a kind.
//!
//! A fetch can be ahead of the watch. If only its own query knew, a copy that passed from one
//! Propagation to another could go back to older content.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use confed_model::{Kind, ObjectKey, ResourceVersion};
use parking_lot::{Mutex, RwLock};
use serde_json::Value;

use crate::{
    budget::{Accounts, Held, Pool},
    contents::Objects,
    entry::{Entry, slim},
    index::Index,
};

#[derive(Default)]
pub(crate) struct Dispatcher {
    index: Arc<RwLock<Index>>,
    pub(crate) pool: Pool,
    /// Held while anything is passed on, so that all queries hear it in one order.
    order: Mutex<Order>,
}

#[derive(Default)]
struct Order {
    /// How far the watch has come, once it has started.
    position: Option<ResourceVersion>,
    /// The versions that fetches saw and that the watch has yet to bring.
    ahead: HashMap<ObjectKey, ResourceVersion>,
}

/// Keeps an entry in the index until it is dropped.
pub(crate) struct Followed {
    index: Arc<RwLock<Index>>,
    pub(crate) entry: Arc<Entry>,
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.index.write().remove(&self.entry);
    }
}

impl Dispatcher {
    pub(crate) fn new(accounts: Arc<Accounts>) -> Self {
        Self { pool: Pool::new(accounts), ..Self::default() }
    }

    pub(crate) fn follow(&self, entry: Arc<Entry>) -> Followed {
        self.index.write().insert(&entry);
        Followed { index: self.index.clone(), entry }
    }

    /// The watch starts over from `position`, which after a restore may be an earlier one.
    pub(crate) fn restart(&self, position: ResourceVersion) {
        *self.order.lock() = Order { position: Some(position), ahead: HashMap::new() };
    }

    /// Passes a watch event on, unless a fetch has already delivered a newer version.
    pub(crate) fn event(&self, kind: &Kind, object: Value, exists: bool) {
        let Some(key) = ObjectKey::of(kind, &object) else { return };
        let version = ResourceVersion::of(&object);
        let mut order = self.order.lock();
        order.position = Some(version);
        if order.ahead.get(&key).is_some_and(|fetched| *fetched > version) {
            return;
        }
        if order.ahead.remove(&key).is_some() && order.ahead.is_empty() {
            order.ahead.shrink_to_fit();
        }
        let entries = self.index.read().candidates(key.namespace(), key.name());
        let object = (exists && !entries.is_empty()).then(|| self.pool.hold(&key, slim(object)));
        object.iter().for_each(|object| object.passed_on.store(true, Relaxed));
        deliver(entries, &key, version, object);
    }

    /// Ends a fetch of the query `listed`, which has a reply for each of some entries, and passes newer
    /// versions on to the other queries.
    pub(crate) fn fetched(
        &self,
        listed: &Entry,
        replies: Vec<(&Arc<Entry>, Objects)>,
        version: ResourceVersion,
    ) {
        let mut order = self.order.lock();
        let (events, mut news) = (listed.state.lock().contents.take_events(), Vec::new());
        for (entry, objects) in replies {
            let events = events.iter().map(|(key, (at, object))| {
                (key.clone(), (*at, object.as_ref().and_then(|object| entry.select(object))))
            });
            entry.update(|state| state.contents.fetched(objects, version, events));
            // The contents, unlike the reply, include the events that came during the fetch.
            let state = entry.state.lock();
            for (key, object) in state.contents.held().filter(|_| !entry.query.metadata_only) {
                let version = ResourceVersion::of(&object.value);
                if order.position.is_some_and(|position| position < version) {
                    order.ahead.insert(key.clone(), version);
                }
                if !object.passed_on.swap(true, Relaxed) {
                    news.push((key.clone(), version, object.clone()));
                }
            }
        }
        for (key, version, object) in news {
            let mut others = self.index.read().candidates(key.namespace(), key.name());
            others.retain(|other| other.state.lock().contents.is_behind(&key, version));
            deliver(others, &key, version, Some(object));
        }
    }
}

/// Tells `entries` of an object. If that takes the namespace past its budget, the largest of those that
/// have grown are refused.
fn deliver(
    mut entries: Vec<Arc<Entry>>,
    key: &ObjectKey,
    version: ResourceVersion,
    object: Option<Held>,
) {
    entries.retain(|entry| entry.observe(key, version, object.as_ref()));
    drop(object);
    entries.retain(|entry| entry.is_short_of_room());
    entries.sort_by_cached_key(|entry| Reverse(entry.state.lock().contents.len()));
    entries.iter().filter(|entry| entry.is_short_of_room()).for_each(|entry| entry.refuse(false));
}

#[cfg(test)]
mod tests {
    use confed_client::Query;
    use prometheus::IntGauge;
    use serde_json::json;

    use super::*;

    fn object(namespace: &str, name: &str, version: u64) -> Value {
        let version = version.to_string();
        json!({"metadata": {"namespace": namespace, "name": name, "resourceVersion": version}})
    }

    fn app(version: u64) -> Value {
        object("shop", "app", version)
    }

    fn entry(dispatcher: &Dispatcher, query: Query) -> Arc<Entry> {
        let gauge = IntGauge::new("held", "held").unwrap();
        let entry = Arc::new(Entry::new(query, gauge, &dispatcher.pool.accounts));
        dispatcher.index.write().insert(&entry);
        entry
    }

    fn reply(dispatcher: &Dispatcher, objects: &[Value]) -> Objects {
        let held = objects.iter().map(|object| {
            let key = ObjectKey::of(&Kind::config_map(), object).unwrap();
            (key.clone(), dispatcher.pool.hold(&key, object.clone()))
        });
        held.collect()
    }

    fn fetch(dispatcher: &Dispatcher, query: Query, objects: &[Value], version: u64) -> Arc<Entry> {
        let entry = entry(dispatcher, query);
        dispatcher.fetched(&entry, vec![(&entry, reply(dispatcher, objects))], version.into());
        entry
    }

    #[test]
    fn no_query_falls_behind_what_another_has_fetched() {
        let (dispatcher, kind) = (Dispatcher::default(), Kind::config_map());
        let key = ObjectKey::new(kind.clone(), "shop", "app");
        dispatcher.restart(1.into());
        let early = fetch(&dispatcher, Query::new(kind.clone()), &[app(1)], 1);
        let held = || early.state.lock().contents.get(&key).map(|held| ResourceVersion::of(&held));

        fetch(&dispatcher, Query::new(kind.clone()).named("app"), &[app(4)], 4);
        assert_eq!(held(), Some(4.into()));
        for (late, exists) in [(2, true), (3, false), (4, true)] {
            dispatcher.event(&kind, app(late), exists);
            assert_eq!(held(), Some(4.into()));
        }
        assert!(dispatcher.order.lock().ahead.is_empty());
        dispatcher.event(&kind, app(5), false);
        assert_eq!(held(), None);
    }

    #[test]
    fn selectors_that_share_a_list_get_the_events_that_came_during_it() {
        let (dispatcher, kind) = (Dispatcher::default(), Kind::config_map());
        let [old, new] = ["old", "new"].map(|label| {
            entry(
                &dispatcher,
                Query::new(kind.clone()).in_namespace("shop").with_label(label, None),
            )
        });
        let labelled = |version, label: &str| {
            let mut object = app(version);
            object["metadata"]["labels"] = json!({label: ""});
            object
        };
        let whole = dispatcher.follow(old.without_selector());
        whole.entry.state.lock().contents.begin_fetch();
        dispatcher.event(&kind, labelled(3, "new"), true);
        let replies =
            vec![(&old, reply(&dispatcher, &[labelled(1, "old")])), (&new, Objects::new())];
        dispatcher.fetched(&whole.entry, replies, 2.into());
        assert_eq!([old, new].map(|entry| entry.state.lock().contents.len()), [0, 1]);
    }

    #[test]
    fn a_query_that_grows_past_the_budget_is_refused_alone() {
        let (dispatcher, kind) =
            (Dispatcher::new(Accounts::with_source_limit(1 << 20)), Kind::config_map());
        let all = |namespace| Query::new(kind.clone()).in_namespace(namespace);
        let entries = [all("shop"), all("shop").named("c1"), all("lab")]
            .map(|query| fetch(&dispatcher, query, &[], 0));
        let add = |namespace, n: u64| {
            let mut object = object(namespace, &format!("c{n}"), n);
            object["data"] = "x".repeat(300_000).into();
            dispatcher.event(&kind, object, true);
        };
        (1..=4).for_each(|n| add("shop", n));
        add("lab", 5);
        let views = entries.each_ref().map(|entry| entry.state.lock().contents.view());
        let seen = views.map(|view| (view.objects.map(|it| it.len()), view.over_budget));
        assert_eq!(seen, [(None, true), (Some(1), false), (Some(1), false)]);
        assert!(!entries[0].may_fit() && !entries[0].is_short_of_room());
        dispatcher.event(&kind, object("shop", "c4", 6), false);
        assert!(entries[0].may_fit());
    }
}
