//! From a watch's events to the store, and to what its user has to know.

use std::{collections::BTreeMap, sync::Arc};

use confed_api::Labels;
use confed_client::{Cause, Error, WatchEvent};
use confed_cluster_registry::Stream;
use confed_model::{Kind, ObjectKey, ResourceVersion, json::text};
use confed_planner::{JobEnd, active_namespace_labels, copy::observe, job_end};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{kind_store::KindStore, store::Owners};

/// A change in one member that could change a decision.
#[derive(Debug)]
pub enum StoreEvent {
    /// The copy at this key appeared, changed or went.
    Changed(ObjectKey),
    /// A Job that expires was deleted.
    JobDeleted {
        /// The Job.
        job: ObjectKey,
        /// How far it had come.
        end: JobEnd,
    },
    /// The stream was listed, or its watch works again.
    Synced(Stream),
    /// The stream's watch failed.
    Failed(Stream, Error),
    /// The member's namespaces were listed. These are not terminating.
    Namespaces(BTreeMap<String, Labels>),
    /// A namespace changed. `None` is gone or terminating.
    Namespace(String, Option<Labels>),
}

/// Puts one watch into the store. It digests each copy in the watch's own task, and drops the body there.
#[derive(Debug)]
pub struct Writer {
    pub(crate) store: Arc<Mutex<KindStore>>,
    pub(crate) owners: Arc<Owners>,
    pub(crate) kind: Kind,
    pub(crate) federation: Arc<str>,
    pub(crate) failing: Option<Cause>,
}

impl Writer {
    /// Takes in the watch's next event.
    pub fn apply(&mut self, event: WatchEvent) -> Option<StoreEvent> {
        match event {
            WatchEvent::Listing => self.store.lock().start_list(),
            WatchEvent::Listed(object) => _ = self.record(object, true),
            WatchEvent::Applied(object) => return self.record(object, true),
            WatchEvent::Deleted(object) => return self.record(object, false),
            WatchEvent::Synced(version) => {
                self.store.lock().finish_list(version);
                self.failing = None;
                return Some(StoreEvent::Synced(self.stream()));
            }
            WatchEvent::Resumed => {
                self.store.lock().is_denied = false;
                return self.failing.take().map(|_| StoreEvent::Synced(self.stream()));
            }
            WatchEvent::Failed(error) => {
                // After any other failure the store is merely behind.
                self.store.lock().is_denied |=
                    matches!(error.cause(), Cause::Forbidden | Cause::KindMissing);
                let changed = self.failing.replace(error.cause()) != Some(error.cause());
                return changed.then(|| StoreEvent::Failed(self.stream(), error));
            }
        }
        None
    }

    fn stream(&self) -> Stream {
        Stream::Copies(self.kind.clone())
    }

    fn record(&self, object: Value, exists: bool) -> Option<StoreEvent> {
        let key = ObjectKey::of(&self.kind, &object)?;
        let version = ResourceVersion::of(&object);
        let end = job_end(&self.kind, &object).filter(|_| !exists);
        let mut copy = exists.then(|| observe(&self.federation, &key, object)).flatten();
        copy.iter_mut().for_each(|copy| copy.owner = self.owners.intern(&copy.owner));
        let changed = self.store.lock().apply_event(key.clone(), version, copy);
        // The delete's reply may have removed it already, but a kind's last copy ends its watch.
        let may_be_last = !exists && !self.kind.is_config();
        match end {
            Some(end) => Some(StoreEvent::JobDeleted { job: key, end }),
            None => (changed || may_be_last).then_some(StoreEvent::Changed(key)),
        }
    }
}

/// The sink for a watch of namespaces, which tells `notify` of their labels.
pub(crate) fn namespace_sink(notify: impl Fn(StoreEvent)) -> impl FnMut(WatchEvent) {
    let mut listed = BTreeMap::new();
    let name_of = |object: &Value| text(&object["metadata"]["name"]).to_owned();
    move |event| match event {
        WatchEvent::Listing => listed.clear(),
        WatchEvent::Listed(object) => {
            listed.extend(active_namespace_labels(&object).map(|labels| (name_of(&object), labels)))
        }
        WatchEvent::Synced(_) => {
            notify(StoreEvent::Synced(Stream::Namespaces));
            notify(StoreEvent::Namespaces(std::mem::take(&mut listed)));
        }
        WatchEvent::Applied(object) => {
            notify(StoreEvent::Namespace(name_of(&object), active_namespace_labels(&object)))
        }
        WatchEvent::Deleted(object) => notify(StoreEvent::Namespace(name_of(&object), None)),
        WatchEvent::Failed(error) => notify(StoreEvent::Failed(Stream::Namespaces, error)),
        WatchEvent::Resumed => notify(StoreEvent::Synced(Stream::Namespaces)),
    }
}
