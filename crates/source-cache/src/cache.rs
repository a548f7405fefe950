//! The cache: who shares which query and which watch.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use confed_client::{Cluster, Query, WatchMetrics, registered};
use confed_model::{Kind, ObjectKey};
use prometheus::{IntGauge, Registry};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Change, Reference,
    budget::{Accounts, WeakMap},
    dispatcher::Followed,
    entry::{Entry, slim},
    fill::keep_filled,
    kind_watch::KindWatch,
};

const DEFAULT_TTL: Duration = Duration::from_secs(10);

/// A reference-counted cache of one cluster's objects. Clones share everything.
///
/// ConfigMaps, Secrets and confed's resources come without `managedFields` and the last-applied annotation. All background work belongs
/// to the [`Reference`]s, and ends with them.
#[derive(Clone)]
pub struct SourceCache {
    shared: Arc<Shared>,
    ttl: Duration,
}

struct Shared {
    host: Cluster,
    watch_metrics: WatchMetrics,
    held: IntGauge,
    accounts: Arc<Accounts>,
    guards: WeakMap<Query, QueryGuard>,
    /// By the query that each one watches.
    kind_watches: WeakMap<Query, KindWatch>,
}

/// What the references to one query own together.
pub(crate) struct QueryGuard {
    pub(crate) entry: Arc<Entry>,
    cache: SourceCache,
    loaded: OnceLock<(Followed, Arc<KindWatch>, AbortOnDropHandle<()>)>,
}

impl SourceCache {
    /// An empty cache of `host`. It adds `confed_source_cache_objects` to `registry`.
    pub fn new(host: Cluster, watch_metrics: WatchMetrics, registry: &Registry) -> Self {
        let help = "Host objects held, counted once for each distinct query that matches them";
        let held = registered(registry, IntGauge::new("confed_source_cache_objects", help));
        let (accounts, guards, kind_watches) = Default::default();
        let shared = Shared { host, watch_metrics, held, accounts, guards, kind_watches };
        Self { shared: Arc::new(shared), ttl: DEFAULT_TTL }
    }

    /// Sets how long a result lasts while its kind cannot be watched. The default is 10 s.
    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Refers to what `query` matches, without touching the network. Equal queries share storage.
    ///
    /// `listener` is called after each change is visible, with no lock held, from a background task
    /// and never from a method of the reference. It must not block. A call that is under way can
    /// outlast the reference.
    pub fn register(
        &self,
        mut query: Query,
        listener: impl Fn(Change) + Send + Sync + 'static,
    ) -> Reference {
        if query.kind.group().is_empty() {
            // The core group has one version, so naming it must not cost a second watch.
            query.version.get_or_insert_with(|| "v1".to_owned());
        }
        let Shared { guards, held, accounts, .. } = &*self.shared;
        let guard = guards.get_or_insert_with(query.clone(), || QueryGuard {
            entry: Arc::new(Entry::new(query, held.clone(), accounts)),
            cache: self.clone(),
            loaded: OnceLock::new(),
        });
        Reference::new(guard, Arc::new(listener))
    }

    /// `object`, which was read from the cluster, in the form that the cache holds it in. If the cache
    /// has an equal one, that is returned, so that a live read takes no memory for it.
    pub fn deduplicated(&self, kind: &Kind, version: &str, object: Value) -> Arc<Value> {
        let (whole_kind, object) = (Query::new(kind.clone()).at_version(version), slim(object));
        let watch = self.shared.kind_watches.get(&whole_kind);
        let held = watch.zip(ObjectKey::of(kind, &object));
        let held = held.and_then(|(watch, key)| watch.dispatcher.pool.find_equal(&key, &object));
        held.unwrap_or_else(|| Arc::new(object))
    }
}

impl QueryGuard {
    /// Starts the query's filler, and its kind's watch, unless they run already.
    pub(crate) fn load(&self) -> &KindWatch {
        let (_, kind_watch, _) = self.loaded.get_or_init(|| {
            let Shared { host, watch_metrics, kind_watches, accounts, .. } = &*self.cache.shared;
            let mut whole_kind = Query::new(self.entry.query.kind.clone());
            whole_kind.version.clone_from(&self.entry.query.version);
            let kind_watch = kind_watches.get_or_insert_with(whole_kind.clone(), || {
                let events = host.watch_from_now(whole_kind.clone(), watch_metrics.clone());
                KindWatch::start(whole_kind.kind, events, Arc::clone(accounts))
            });
            let followed = kind_watch.dispatcher.follow(self.entry.clone());
            let (entry, ttl) = (self.entry.clone(), self.cache.ttl);
            let filler = tokio::spawn(keep_filled(host.clone(), kind_watch.clone(), entry, ttl));
            (followed, kind_watch, AbortOnDropHandle::new(filler))
        });
        kind_watch
    }
}
