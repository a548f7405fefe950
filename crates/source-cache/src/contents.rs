//! What one query holds, and how fetches and watch events combine. No I/O.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use confed_client::{Cause, Error};
use confed_model::{ObjectKey, ResourceVersion};
use serde_json::Value;

use crate::budget::Held;

pub(crate) type Objects = BTreeMap<ObjectKey, Held>;

/// A hint to look again. By the time that a listener hears it, there may have been more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The objects became known, or the error changed. Anything may be different.
    Reloaded,
    /// An object appeared, or began to match.
    Added(ObjectKey),
    /// An object has a new version.
    Modified(ObjectKey),
    /// An object was deleted, or stopped matching.
    Removed(ObjectKey),
}

/// What is known about a query at one moment. It has no `Debug`, since the objects may be Secrets.
#[derive(Clone, Default)]
pub struct View {
    /// The objects, ordered by key. `None` is unknown, which is not the same as none.
    pub objects: Option<Vec<Arc<Value>>>,
    /// Why the last fetch failed. If there are objects too, they may be out of date.
    pub error: Option<Error>,
    /// The error is that the namespace has no room for the objects.
    pub over_budget: bool,
}

/// The state of each key at its latest event. `None` is gone.
pub(crate) type Latest = HashMap<ObjectKey, (ResourceVersion, Option<Held>)>;

#[derive(Default)]
pub(crate) struct Contents {
    objects: Option<Objects>,
    pub(crate) error: Option<Error>,
    pub(crate) is_refused: bool,
    /// The version of the last fetch. Events up to it are already in `objects`.
    fetched_at: ResourceVersion,
    /// The events since the fetch in flight began, which its reply may be too old to show.
    during_fetch: Option<Latest>,
}

impl Contents {
    pub(crate) fn view(&self) -> View {
        let objects =
            self.is_known().then(|| self.held().map(|(_, it)| it.value.clone()).collect());
        View { objects, error: self.error.clone(), over_budget: self.is_refused }
    }

    pub(crate) fn get(&self, key: &ObjectKey) -> Option<Arc<Value>> {
        self.find(key).map(|object| Arc::clone(&object.value))
    }

    fn find(&self, key: &ObjectKey) -> Option<&Held> {
        self.objects.as_ref()?.get(key)
    }

    pub(crate) fn held(&self) -> impl Iterator<Item = (&ObjectKey, &Held)> {
        self.objects.iter().flatten()
    }

    pub(crate) fn weight_of(&self, key: &ObjectKey) -> usize {
        self.find(key).map_or(0, |object| object.weight)
    }

    /// Whether it holds `key` in an older version or not at all, and has a use for hearing of that.
    pub(crate) fn is_behind(&self, key: &ObjectKey, version: ResourceVersion) -> bool {
        (self.during_fetch.is_some() || (self.is_known() && version > self.fetched_at))
            && self.find(key).is_none_or(|held| ResourceVersion::of(&held.value) < version)
    }

    /// Makes the objects unknown, since there is no room for them.
    pub(crate) fn refuse(&mut self) -> Option<Change> {
        let message = "the objects that are copied from its namespace take too much memory";
        (self.objects, self.error) = (None, Some(Error::new(Cause::Invalid, message)));
        (!std::mem::replace(&mut self.is_refused, true)).then_some(Change::Reloaded)
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.as_ref().map_or(0, Objects::len)
    }

    pub(crate) fn is_known(&self) -> bool {
        self.objects.is_some()
    }

    /// Takes in a watch event. No object means that it is gone or does not match.
    pub(crate) fn observe(
        &mut self,
        key: &ObjectKey,
        version: ResourceVersion,
        object: Option<Held>,
    ) -> Option<Change> {
        if let Some(latest) = &mut self.during_fetch {
            latest.insert(key.clone(), (version, object.clone()));
        }
        let objects = self.objects.as_mut().filter(|_| version > self.fetched_at)?;
        match object.map(|object| objects.insert(key.clone(), object)) {
            Some(None) => Some(Change::Added(key.clone())),
            Some(Some(_)) => Some(Change::Modified(key.clone())),
            None => objects.remove(key).map(|_| Change::Removed(key.clone())),
        }
    }

    pub(crate) fn begin_fetch(&mut self) {
        self.during_fetch = Some(Latest::new());
    }

    /// Ends the recording of events that [`begin_fetch`](Self::begin_fetch) began.
    pub(crate) fn take_events(&mut self) -> Latest {
        self.during_fetch.take().unwrap_or_default()
    }

    pub(crate) fn fetch_failed(&mut self, error: Error) -> Option<Change> {
        (self.during_fetch, self.is_refused) = (None, false);
        let changed = self.error.as_ref() != Some(&error);
        self.error = Some(error);
        changed.then_some(Change::Reloaded)
    }

    /// Takes in the reply of a fetch, and the `events` that came while it ran.
    pub(crate) fn fetched(
        &mut self,
        mut objects: Objects,
        version: ResourceVersion,
        events: impl IntoIterator<Item = (ObjectKey, (ResourceVersion, Option<Held>))>,
    ) -> Vec<Change> {
        for (key, (_, object)) in events.into_iter().filter(|(_, (at, _))| *at > version) {
            match object {
                Some(object) => objects.insert(key, object),
                None => objects.remove(&key),
            };
        }
        let changes = match (self.objects.take(), self.error.take()) {
            (Some(before), None) => differences(&before, &objects),
            _ => vec![Change::Reloaded],
        };
        (self.objects, self.fetched_at, self.is_refused) = (Some(objects), version, false);
        changes
    }
}

fn differences(before: &Objects, after: &Objects) -> Vec<Change> {
    let removed =
        before.keys().filter(|key| !after.contains_key(key)).cloned().map(Change::Removed);
    let others = after.iter().filter_map(|(key, new)| match before.get(key) {
        None => Some(Change::Added(key.clone())),
        Some(old) => (!Arc::ptr_eq(&old.value, &new.value) && old.value != new.value)
            .then(|| Change::Modified(key.clone())),
    });
    removed.chain(others).collect()
}

#[cfg(test)]
mod tests {
    use confed_model::Kind;

    use super::*;
    use crate::budget::Pool;

    fn key(name: &str) -> ObjectKey {
        ObjectKey::new(Kind::config_map(), "shop", name)
    }

    fn reply(objects: &[(&str, u64)]) -> Objects {
        objects.iter().map(|(name, version)| (key(name), held(name, *version))).collect()
    }

    fn held(name: &str, version: u64) -> Held {
        Pool::default().hold(&key(name), version.into())
    }

    fn fetched(contents: &mut Contents, objects: &[(&str, u64)], version: u64) -> Vec<Change> {
        let events = contents.take_events();
        contents.fetched(reply(objects), version.into(), events)
    }

    fn put(contents: &mut Contents, name: &str, version: u64) -> Option<Change> {
        contents.observe(&key(name), version.into(), Some(held(name, version)))
    }

    #[test]
    fn a_late_reply_neither_replaces_a_newer_version_nor_revives_the_deleted() {
        let mut contents = Contents::default();
        contents.begin_fetch();
        put(&mut contents, "older", 4);
        put(&mut contents, "edited", 11);
        put(&mut contents, "new", 12);
        contents.observe(&key("deleted"), 13.into(), None);
        assert!(contents.view().objects.is_none(), "events alone do not make a query known");
        fetched(&mut contents, &[("older", 5), ("edited", 6), ("deleted", 7)], 10);
        let held = contents.held().map(|(key, it)| (key.name(), it.value.as_u64().unwrap()));
        assert_eq!(Vec::from_iter(held), [("edited", 11), ("new", 12), ("older", 5)]);
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_fetch() {
        let mut contents = Contents::default();
        fetched(&mut contents, &[("a", 10)], 10);
        assert_eq!(contents.observe(&key("a"), 8.into(), None), None);
        assert_eq!(put(&mut contents, "since-deleted", 9), None);
        assert_eq!(put(&mut contents, "a", 10), None);
        assert_eq!(put(&mut contents, "a", 11), Some(Change::Modified(key("a"))));
    }

    #[test]
    fn a_refill_reports_only_what_differs_even_if_versions_went_backwards() {
        let mut contents = Contents::default();
        fetched(&mut contents, &[("same", 1), ("edited", 90), ("gone", 91)], 100);
        contents.begin_fetch();
        put(&mut contents, "new", 11);
        let changes = fetched(&mut contents, &[("same", 1), ("edited", 2)], 10);
        let expected = [
            Change::Removed(key("gone")),
            Change::Modified(key("edited")),
            Change::Added(key("new")),
        ];
        assert_eq!(changes, expected);
    }
}
