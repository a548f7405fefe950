//! The stores of one kind in one member: one in all, or one for each namespace that is watched alone.

use std::{collections::BTreeMap, sync::Arc};

use confed_client::Error;
use confed_model::{ObjectKey, Observed};
use parking_lot::{Mutex, MutexGuard};

use crate::{Pool, StoreEvent, copies::Copies, kind_store::KindStore};

/// Each has its own watch, and so its own position, and fails alone.
#[derive(Debug)]
pub(crate) struct Partitions(pub(crate) Vec<(Option<String>, Arc<Mutex<KindStore>>)>);

impl Partitions {
    pub(crate) fn new(namespaces: Option<&[String]>, pool: &Pool<Observed>) -> Self {
        let store = || Arc::new(Mutex::new(KindStore::new(Copies(pool.map()))));
        Self(match namespaces {
            Some(names) => names.iter().map(|it| (Some(it.clone()), store())).collect(),
            None => vec![(None, store())],
        })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = MutexGuard<'_, KindStore>> {
        self.0.iter().map(|(_, store)| store.lock())
    }

    /// `None` if no watch covers `key`.
    pub(crate) fn of(&self, key: &ObjectKey) -> Option<MutexGuard<'_, KindStore>> {
        let covers = |name: &Option<String>| name.as_ref().is_none_or(|it| it == key.namespace());
        self.0.iter().find(|(name, _)| covers(name)).map(|(_, store)| store.lock())
    }
}

/// The partitions whose watches fail. Their stream counts as failing until none does.
#[derive(Default)]
pub(crate) struct Failures(BTreeMap<usize, Error>);

impl Failures {
    /// Passes on the `event` of one partition, and then a failure that it would hide.
    pub(crate) fn relay(
        &mut self,
        partition: usize,
        event: StoreEvent,
        notify: impl Fn(StoreEvent),
    ) {
        let hidden = match &event {
            StoreEvent::Failed(_, error) => {
                self.0.insert(partition, error.clone());
                None
            }
            StoreEvent::Synced(stream) => {
                self.0.remove(&partition);
                self.0.values().next().map(|it| StoreEvent::Failed(stream.clone(), it.clone()))
            }
            _ => None,
        };
        std::iter::once(event).chain(hidden).for_each(notify);
    }
}
