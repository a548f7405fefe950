//! The memory that each namespace's objects take. An object counts for exactly as long as it is held.

use std::{
    collections::HashMap,
    hash::Hash,
    ops::Deref,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use confed_model::{
    ObjectKey,
    budget::{MATCH_BYTES, SOURCE_BYTES, SPEC_BYTES, spec_weight, stub, weight},
    marks,
};
use parking_lot::Mutex;
use serde_json::Value;

/// Values by key, each for as long as something else holds it.
pub(crate) struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()
    }

    fn insert(&self, key: K, value: &Arc<V>) {
        Self::with_room(&mut self.0.lock()).insert(key, Arc::downgrade(value));
    }

    pub(crate) fn get_or_insert_with(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock();
        let slot = Self::with_room(&mut values).entry(key).or_default();
        let value = slot.upgrade().unwrap_or_else(|| Arc::new(make()));
        *slot = Arc::downgrade(&value);
        value
    }

    fn with_room(values: &mut HashMap<K, Weak<V>>) -> &mut HashMap<K, Weak<V>> {
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            values.reserve(values.len());
        }
        values
    }
}

/// The bytes that the sources, or the Propagations, of one namespace take.
pub(crate) struct Account {
    used: AtomicUsize,
    limit: usize,
    per_match: usize,
}

impl Account {
    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn is_exceeded(&self) -> bool {
        self.used() > self.limit
    }
}

/// The accounts of all namespaces.
pub(crate) struct Accounts {
    sources: WeakMap<String, Account>,
    specs: WeakMap<String, Account>,
    source_limit: usize,
    spec_limit: usize,
}

impl Default for Accounts {
    fn default() -> Self {
        let (sources, specs) = Default::default();
        Self { sources, specs, source_limit: SOURCE_BYTES, spec_limit: SPEC_BYTES }
    }
}

impl Accounts {
    /// The cluster scope has no limit: only administrators write there.
    pub(crate) fn sources(&self, namespace: &str) -> Arc<Account> {
        let limit = if namespace.is_empty() { usize::MAX } else { self.source_limit };
        let account = || Account { used: 0.into(), limit, per_match: MATCH_BYTES };
        self.sources.get_or_insert_with(namespace.to_owned(), account)
    }

    fn specs(&self, namespace: &str) -> Arc<Account> {
        let account = || Account { used: 0.into(), limit: self.spec_limit, per_match: 0 };
        self.specs.get_or_insert_with(namespace.to_owned(), account)
    }
}

/// The objects of one kind that are held, so that each is held once.
#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) accounts: Arc<Accounts>,
    objects: WeakMap<ObjectKey, Object>,
}

impl Pool {
    pub(crate) fn new(accounts: Arc<Accounts>) -> Self {
        Self { accounts, objects: WeakMap::default() }
    }

    /// What is held at `key`, if that equals `value`.
    pub(crate) fn find_equal(&self, key: &ObjectKey, value: &Value) -> Option<Arc<Value>> {
        self.objects.get(key).map(|it| Arc::clone(&it.value)).filter(|held| **held == *value)
    }

    /// Holds `value`. A Propagation that its namespace has no room for is cut down to a stub, since
    /// all namespaces share the query for those.
    pub(crate) fn hold(&self, key: &ObjectKey, value: Value) -> Held {
        let previous = self.objects.get(key);
        if let Some(same) = previous.as_ref().filter(|it| *it.value == value) {
            return Held::of(Arc::clone(same));
        }
        let object = if key.kind().group() != marks::GROUP || key.namespace().is_empty() {
            Object::new(weight(&value), value, self.accounts.sources(key.namespace()), None)
        } else {
            let (account, needs) = (self.accounts.specs(key.namespace()), spec_weight(&value));
            let before = previous.map_or(0, |it| it.weight);
            if needs <= before || account.used().saturating_sub(before) + needs <= account.limit {
                Object::new(needs, value, account, None)
            } else {
                Object::new(0, stub(&value), account, Some(needs))
            }
        };
        self.objects.insert(key.clone(), &object);
        Held::of(object)
    }
}

/// One version of one object.
pub(crate) struct Object {
    pub(crate) value: Arc<Value>,
    pub(crate) weight: usize,
    /// Whether every query has been told of it.
    pub(crate) passed_on: AtomicBool,
    account: Arc<Account>,
    /// For a stub, the weight of the whole.
    needs: Option<usize>,
}

impl Object {
    fn new(weight: usize, value: Value, account: Arc<Account>, needs: Option<usize>) -> Arc<Self> {
        account.used.fetch_add(weight, Relaxed);
        Arc::new(Self { value: value.into(), weight, passed_on: false.into(), account, needs })
    }

    pub(crate) fn is_stub(&self) -> bool {
        self.needs.is_some()
    }

    /// Whether it is a stub, and the whole would fit by now.
    pub(crate) fn would_fit(&self) -> bool {
        self.needs.is_some_and(|needs| self.account.used() + needs <= self.account.limit)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        self.account.used.fetch_sub(self.weight, Relaxed);
    }
}

/// One query's hold on an object. It counts too, since thousands of selectors can match one object.
pub(crate) struct Held(Arc<Object>);

impl Held {
    fn of(object: Arc<Object>) -> Self {
        object.account.used.fetch_add(object.account.per_match, Relaxed);
        Self(object)
    }

    /// Holds `part` of this object, in the same account.
    pub(crate) fn part(&self, part: Value) -> Self {
        Self::of(Object::new(weight(&part), part, Arc::clone(&self.account), None))
    }
}

impl Clone for Held {
    fn clone(&self) -> Self {
        Self::of(Arc::clone(&self.0))
    }
}

impl Deref for Held {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.account.used.fetch_sub(self.account.per_match, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use confed_model::{Kind, budget::OVER_BUDGET};
    use serde_json::json;

    use super::*;

    impl Accounts {
        pub(crate) fn with_source_limit(source_limit: usize) -> Arc<Self> {
            Arc::new(Self { source_limit, ..Self::default() })
        }
    }

    #[test]
    fn an_object_counts_once_and_only_while_it_is_held() {
        let (pool, key) = (Pool::default(), ObjectKey::new(Kind::secret(), "shop", "a"));
        let (account, value) = (pool.accounts.sources("shop"), json!("x".repeat(1000)));
        let held = [(); 3].map(|()| pool.hold(&key, value.clone()));
        assert_eq!(account.used(), weight(&value) + 3 * MATCH_BYTES);
        assert_eq!(pool.accounts.sources("lab").used(), 0);
        drop(held);
        assert_eq!(account.used(), 0);
    }

    #[test]
    fn a_propagation_is_a_stub_while_its_namespace_has_no_room() {
        let pool = Pool::new(Accounts { spec_limit: 250_000, ..Accounts::default() }.into());
        let hold = |namespace, name, version: u32| {
            let key = ObjectKey::new(Kind::new(marks::GROUP, "Propagation"), namespace, name);
            pool.hold(&key, json!({"spec": "x".repeat(100_000), "status": version}))
        };
        let (a, b, c) = (hold("shop", "a", 1), hold("shop", "b", 1), hold("shop", "c", 1));
        assert!(c.value[OVER_BUDGET] == true && c.value["status"] == 1 && !c.would_fit());
        assert!(!b.is_stub() && !hold("shop", "b", 2).is_stub() && !hold("lab", "d", 1).is_stub());
        drop(a);
        assert!(c.would_fit() && !hold("shop", "c", 1).is_stub());
    }
}
