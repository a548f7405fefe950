//! Maps by key whose equal entries share one allocation.
//!
//! A fleet has millions of records, and those of one key are mostly alike in every member. Each then
//! costs its member one pointer.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use confed_model::ObjectKey;
use dashmap::DashMap;
use hashbrown::HashTable;

/// How many different values of one key can be shared at a time.
const VARIANTS: usize = 8;

/// The entries that some [`SharedMap`]s have in common. Clones are the same pool.
#[derive(Debug)]
pub struct Pool<V>(Arc<DashMap<ObjectKey, Vec<Arc<Entry<V>>>>>);

#[derive(Debug)]
struct Entry<V> {
    key: ObjectKey,
    value: V,
}

impl<V> Default for Pool<V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<V> Clone for Pool<V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<V> Pool<V> {
    /// An empty map that shares its entries with the pool's others.
    pub fn map<Own>(&self) -> SharedMap<V, Own> {
        let (entries, positions, hasher) = Default::default();
        SharedMap { entries, positions, hasher, pool: self.clone() }
    }

    fn share(&self, key: &ObjectKey, value: V) -> Arc<Entry<V>>
    where
        V: PartialEq,
    {
        let mut variants = self.0.entry(key.clone()).or_default();
        if let Some(known) = variants.iter().find(|known| known.value == value) {
            return Arc::clone(known);
        }
        variants.retain(is_used);
        if variants.len() == VARIANTS {
            variants.remove(0);
        }
        let entry = Arc::new(Entry { key: variants.key().clone(), value });
        variants.push(Arc::clone(&entry));
        entry
    }

    /// Drops `entry`, and with the last one of its key all that the pool has for that.
    fn release(&self, entry: Arc<Entry<V>>) {
        let key = entry.key.clone();
        drop(entry);
        self.0.remove_if_mut(&key, |_, variants| {
            variants.retain(is_used);
            variants.is_empty()
        });
    }
}

fn is_used<V>(entry: &Arc<Entry<V>>) -> bool {
    Arc::strong_count(entry) > 1
}

/// A map from keys to a shared `V`, and to an `Own` part that differs between maps.
#[derive(Debug)]
pub struct SharedMap<V, Own = ()> {
    entries: Vec<(Arc<Entry<V>>, Own)>,
    /// Where each key is in `entries`. A table can be more than half empty, so its slots are kept small.
    positions: HashTable<u32>,
    hasher: RandomState,
    pool: Pool<V>,
}

impl<V, Own> Default for SharedMap<V, Own> {
    fn default() -> Self {
        Pool::default().map()
    }
}

impl<V: PartialEq, Own> SharedMap<V, Own> {
    /// An empty map of the same pool.
    pub fn sibling(&self) -> Self {
        self.pool.map()
    }

    /// What is at `key`.
    pub fn get(&self, key: &ObjectKey) -> Option<(&V, &Own)> {
        let (entry, own) = &self.entries[self.position(key)?];
        Some((&entry.value, own))
    }

    fn position(&self, key: &ObjectKey) -> Option<usize> {
        let is_key = |at: &u32| self.entries[*at as usize].0.key == *key;
        self.positions.find(self.hasher.hash_one(key), is_key).map(|at| *at as usize)
    }

    /// Sets what is at `key`.
    pub fn insert(&mut self, key: &ObjectKey, value: V, own: Own) {
        let new = (self.pool.share(key, value), own);
        if let Some(at) = self.position(key) {
            return self.pool.release(std::mem::replace(&mut self.entries[at], new).0);
        }
        let Self { entries, positions, hasher, .. } = self;
        let rehash = |at: &u32| hasher.hash_one(&entries[*at as usize].0.key);
        positions.insert_unique(hasher.hash_one(key), entries.len() as u32, rehash);
        entries.push(new);
    }

    /// Returns whether there was anything at `key`.
    pub fn remove(&mut self, key: &ObjectKey) -> bool {
        let Self { entries, positions, hasher, pool } = self;
        let is_key = |at: &u32| entries[*at as usize].0.key == *key;
        let Ok(found) = positions.find_entry(hasher.hash_one(key), is_key) else { return false };
        let (at, _) = found.remove();
        pool.release(entries.swap_remove(at as usize).0);
        // The last entry has taken its place.
        if let Some((moved, _)) = entries.get(at as usize) {
            let was_last = |it: &u32| *it as usize == entries.len();
            *positions
                .find_mut(hasher.hash_one(&moved.key), was_last)
                .expect("it has a position") = at;
        }
        true
    }

    /// The entries, in any order.
    pub fn iter(&self) -> impl Iterator<Item = (&ObjectKey, &V, &Own)> {
        self.entries.iter().map(|(entry, own)| (&entry.key, &entry.value, own))
    }

    /// The keys, in any order.
    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.iter().map(|(key, ..)| key)
    }

    /// How many keys it has.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it has no key.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Frees its room if two thirds are unused, and returns whether it did.
    pub fn shrink_if_sparse(&mut self) -> bool {
        let is_sparse = self.entries.capacity() > 64.max(self.len() * 3);
        if is_sparse {
            let Self { entries, positions, hasher, .. } = self;
            entries.shrink_to_fit();
            positions.shrink_to_fit(|at| hasher.hash_one(&entries[*at as usize].0.key));
        }
        is_sparse
    }
}

impl<V, Own> Drop for SharedMap<V, Own> {
    fn drop(&mut self) {
        self.entries.drain(..).for_each(|(entry, _)| self.pool.release(entry));
    }
}

#[cfg(test)]
mod tests {
    use confed_model::Kind;

    use super::*;

    fn key() -> ObjectKey {
        ObjectKey::new(Kind::secret(), "shop", "app")
    }

    /// A hundred maps, each with `value` of its number at one key.
    fn fleet(pool: &Pool<usize>, value: fn(usize) -> usize) -> Vec<SharedMap<usize, usize>> {
        let mut maps: Vec<_> = (0..100).map(|_| pool.map()).collect();
        maps.iter_mut().enumerate().for_each(|(n, map)| map.insert(&key(), value(n), n));
        maps
    }

    #[test]
    fn equal_values_are_held_once_and_a_change_stays_in_its_map() {
        let mut maps = fleet(&Pool::default(), |n| n % 3);
        let held = |n: usize| maps[n].get(&key()).unwrap().0;
        assert!((0..100).all(|n| std::ptr::eq(held(n), held(n % 3))));
        maps[0].insert(&key(), 7, 70);
        assert_eq!([0, 3].map(|n| maps[n].get(&key())), [Some((&7, &70)), Some((&0, &3))]);
    }

    #[test]
    fn it_agrees_with_a_plain_map() {
        let (mut map, mut plain) = (SharedMap::default(), std::collections::HashMap::new());
        let key = |n: usize| ObjectKey::new(Kind::secret(), "shop", &(n % 301).to_string());
        for n in 0..6000 {
            // It fills, and then mostly drains.
            if n % 7 < if n < 3000 { 6 } else { 1 } {
                map.insert(&key(n * n + n / 5), n % 3, n);
                plain.insert(key(n * n + n / 5), (n % 3, n));
            } else {
                assert_eq!(map.remove(&key(n * 13)), plain.remove(&key(n * 13)).is_some());
            }
            map.shrink_if_sparse();
            assert_eq!(map.get(&key(n)), plain.get(&key(n)).map(|(value, own)| (value, own)));
        }
        assert_eq!(map.len(), plain.len());
        assert!(map.iter().all(|(key, value, own)| plain[key] == (*value, *own)));
    }

    #[test]
    fn the_pool_is_bounded_and_ends_empty() {
        let pool = Pool::default();
        let mut maps = fleet(&pool, |n| n);
        assert_eq!(pool.0.get(&key()).unwrap().len(), VARIANTS);
        assert!(maps.iter().enumerate().all(|(n, map)| map.get(&key()) == Some((&n, &n))));
        assert!(maps[99].remove(&key()) && !maps[99].remove(&key()));
        drop(maps);
        assert!(pool.0.is_empty());
    }
}
