//! Which workloads in a member use which ConfigMaps and Secrets, whoever deployed them.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use confed_client::{Cause, Error, Query, WatchEvent};
use confed_model::{Kind, ObjectKey};
use confed_planner::{
    is_built_in,
    rollout::{KeyChange, UnhealthyPod, Workload, workload_kinds},
};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::{
    MemberClient,
    summaries::{Budget, RELIST_AFTER, Summaries},
};

/// A namespace, or `None` for all.
pub(crate) type Scope = Option<String>;

/// With more namespaces than this, one set of watches for the whole member is cheaper.
pub(crate) const MAX_SCOPES: usize = 4;

static ALWAYS_WATCHED: LazyLock<Vec<Kind>> =
    LazyLock::new(|| workload_kinds().into_iter().chain([Kind::new("", "Pod")]).collect());

/// Wakes a driver.
#[derive(Default)]
pub(crate) struct Wakeup {
    pub(crate) notify: Notify,
    /// False while the driver judges no consumer, so that it ignores the churn of workloads.
    pub(crate) follows_workloads: AtomicBool,
}

/// The indexes that some rollout refers to, by the member's registration.
#[derive(Default)]
pub(crate) struct ConsumerIndexes(Mutex<HashMap<u64, MemberIndexes>>);

#[derive(Default)]
struct MemberIndexes {
    budget: Budget,
    whole: Weak<ConsumerIndex>,
    by_namespace: HashMap<String, Weak<ConsumerIndex>>,
}

/// Keeps the watches that cover one scope going. They end with the last reference.
#[derive(Clone)]
pub(crate) struct IndexReference {
    pub(crate) scope: Scope,
    pub(crate) index: Arc<ConsumerIndex>,
    /// The whole member's index, which takes the place of `index` once it is synced. That may be
    /// never, if confed has rights in some namespaces only.
    whole: Option<Arc<ConsumerIndex>>,
}

impl ConsumerIndexes {
    /// A reference to the index to use for `scope` now, which notifies `wakeup` of changes.
    /// `previous` is the one that the same rollout has used so far.
    pub(crate) fn refer(
        &self,
        registration: u64,
        scope: &Scope,
        client: &dyn MemberClient,
        wakeup: &Arc<Wakeup>,
        previous: Option<&IndexReference>,
    ) -> IndexReference {
        let mut members = self.0.lock();
        if members.len() == members.capacity() {
            members.retain(|_, member| member.whole.strong_count() > 0 || member.namespaces() > 0);
        }
        let member = members.entry(registration).or_default();
        let budget = member.budget.clone();
        let start = |slot: &mut Weak<ConsumerIndex>, scope: &Scope| {
            let index =
                slot.upgrade().unwrap_or_else(|| ConsumerIndex::new(scope, &budget, client).into());
            *slot = Arc::downgrade(&index);
            index
        };
        let mut whole = member.whole.upgrade();
        let is_new = |namespace: &String| {
            member.by_namespace.get(namespace).is_none_or(|it| it.strong_count() == 0)
        };
        let needs_whole = scope.as_ref().is_none_or(is_new);
        if whole.is_none() && needs_whole && (scope.is_none() || member.namespaces() >= MAX_SCOPES)
        {
            let index = start(&mut member.whole, &None);
            // Their rollouts may be idle, and have to move when it is synced.
            for narrow in member.by_namespace.values().filter_map(Weak::upgrade) {
                let wakeups = narrow.lock().wakeups.clone();
                wakeups.iter().filter_map(Weak::upgrade).for_each(|it| index.subscribe(&it));
            }
            whole = Some(index);
        }
        let is_usable = |whole: &&Arc<ConsumerIndex>| {
            let is_in_use = previous.is_some_and(|it| Arc::ptr_eq(&it.index, whole));
            match whole.lock().is_synced(true) {
                _ if scope.is_none() => true,
                Err((_, error)) if error.cause() == Cause::Forbidden => false,
                synced => is_in_use || matches!(synced, Ok(true)),
            }
        };
        let index = whole.as_ref().filter(is_usable).cloned().unwrap_or_else(|| {
            start(member.by_namespace.entry(scope.clone().unwrap_or_default()).or_default(), scope)
        });
        let known = previous.into_iter().flat_map(|it| it.whole.iter().chain([&it.index]));
        for used in whole.iter().chain([&index]) {
            if !known.clone().any(|known| Arc::ptr_eq(known, used)) {
                used.subscribe(wakeup);
            }
        }
        IndexReference { scope: scope.clone(), index, whole }
    }
}

impl IndexReference {
    /// Has both its indexes [watch](ConsumerIndex::watch), so that one that is not in use recovers too.
    pub(crate) fn watch(&self, others: &BTreeSet<Kind>, client: &dyn MemberClient) {
        self.whole.iter().chain([&self.index]).for_each(|index| index.watch(others, client));
    }
}

impl MemberIndexes {
    /// How many namespaces have watches of their own.
    fn namespaces(&mut self) -> usize {
        self.by_namespace.retain(|_, index| index.strong_count() > 0);
        self.by_namespace.len()
    }
}

/// The workloads of one scope of one member.
pub(crate) struct ConsumerIndex {
    contents: Arc<Mutex<Contents>>,
    scope: Scope,
    budget: Budget,
    watches: Mutex<BTreeMap<Kind, Box<dyn Any + Send + Sync>>>,
}

impl ConsumerIndex {
    fn new(scope: &Scope, budget: &Budget, client: &dyn MemberClient) -> Self {
        let (contents, watches) = Default::default();
        let index = Self { contents, scope: scope.clone(), budget: budget.clone(), watches };
        index.watch(&BTreeSet::new(), client);
        index
    }

    /// Watches pods, the built-in workloads and `others`, and no more. A kind that did not fit in
    /// the budget is listed again after a while.
    pub(crate) fn watch(&self, others: &BTreeSet<Kind>, client: &dyn MemberClient) {
        let mut watches = self.watches.lock();
        let wanted = ALWAYS_WATCHED.iter().chain(others);
        for (kind, watch) in watches.extract_if(.., |kind, _| wanted.clone().all(|it| it != kind)) {
            drop(watch);
            let mut contents = self.lock();
            contents.clear(&kind);
            contents.kinds.remove(&kind);
        }
        let is_due =
            |it: &Summaries| it.overflowed.get().is_some_and(|at| at.elapsed() >= RELIST_AFTER);
        for kind in wanted.filter(|kind| self.lock().kinds.get(*kind).is_none_or(is_due)) {
            let summaries = Summaries::new(kind.clone(), self.budget.clone());
            let overflowed = Arc::clone(&summaries.overflowed);
            let mut contents = self.lock();
            contents.clear(kind);
            contents.kinds.insert(kind.clone(), summaries);
            drop(contents);
            let mut query = Query::new(kind.clone());
            if ALWAYS_WATCHED.contains(kind) {
                query = query.at_version("v1");
            }
            query.namespace.clone_from(&self.scope);
            let (contents, watched) = (Arc::clone(&self.contents), kind.clone());
            let sink = Box::new(move |event| {
                let mut contents = contents.lock();
                if overflowed.get().is_none() {
                    contents.apply(&watched, event);
                    // That frees a partial list. What is held stays: a step that is under way
                    // would take it for deleted.
                    overflowed.get().inspect(|_| contents.apply(&watched, WatchEvent::Listing));
                }
            });
            watches.insert(kind.clone(), client.watch(query, sink));
        }
    }

    fn subscribe(&self, wakeup: &Arc<Wakeup>) {
        let (mut contents, weak) = (self.lock(), Arc::downgrade(wakeup));
        contents.wakeups.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&weak));
        contents.wakeups.push(weak);
        // It may have been synced since the caller looked.
        wakeup.notify.notify_one();
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock()
    }
}

/// What `confed join` needs on its command line to grant the rights over `kind`.
pub(crate) fn consumer_kind_flag(kind: &Kind) -> String {
    if is_built_in(kind) { String::new() } else { format!(" --consumer-kind {kind}") }
}

#[derive(Default)]
pub(crate) struct Contents {
    kinds: BTreeMap<Kind, Summaries>,
    /// For each ConfigMap and Secret, the workloads that use it and have not opted out.
    users: HashMap<ObjectKey, BTreeSet<ObjectKey>>,
    wakeups: Vec<Weak<Wakeup>>,
}

impl Contents {
    /// Whether every watch is synced, or else the first that fails. Unless `all` is asked for, a
    /// kind that confed may not watch counts as having no objects.
    pub(crate) fn is_synced(&self, all: bool) -> Result<bool, (Kind, Error)> {
        let mut synced = true;
        for (kind, summaries) in &self.kinds {
            match summaries.error() {
                Some(error) if !all && error.cause() == Cause::Forbidden => {}
                // A member that does not serve a kind from the settings has no such workloads.
                Some(error) if error.cause() == Cause::KindMissing && !is_built_in(kind) => {}
                Some(error) => return Err((kind.clone(), error)),
                None => synced &= summaries.reflector.is_synced(),
            }
        }
        Ok(synced)
    }

    pub(crate) fn workload(&self, key: &ObjectKey) -> Option<&Workload> {
        self.kinds.get(key.kind())?.reflector.objects().get(key)?.workload()
    }

    /// The workloads that `change` to `object` affects, and that have not opted out.
    pub(crate) fn users(&self, object: &ObjectKey, change: &KeyChange) -> Vec<ObjectKey> {
        let users = self.users.get(object).into_iter().flatten();
        let is_affected = |workload: &Workload| workload.is_affected(object, change);
        users.filter(|user| self.workload(user).is_some_and(is_affected)).cloned().collect()
    }

    /// Whether a workload that has not opted out uses `object`.
    pub(crate) fn is_used(&self, object: &ObjectKey) -> bool {
        self.users.contains_key(object)
    }

    pub(crate) fn unhealthy_pods(&self, namespace: &str) -> impl Iterator<Item = &UnhealthyPod> {
        let pods = self.kinds[&Kind::new("", "Pod")].reflector.objects().iter();
        let pods = pods.filter(move |(key, _)| key.namespace() == namespace);
        pods.filter_map(|(_, entry)| entry.unhealthy_pod())
    }

    /// Takes the objects of `kind` out of the index, as an empty list does.
    fn clear(&mut self, kind: &Kind) {
        self.apply(kind, WatchEvent::Listing);
        self.apply(kind, WatchEvent::Synced(Default::default()));
    }

    fn apply(&mut self, kind: &Kind, event: WatchEvent) {
        let Some(Summaries { reflector, .. }) = self.kinds.get_mut(kind) else { return };
        let is_about_watch = !matches!(
            event,
            WatchEvent::Listed(_) | WatchEvent::Applied(_) | WatchEvent::Deleted(_)
        );
        let changes = reflector.apply(event);
        for (key, previous) in &changes {
            for used in previous.iter().filter_map(|it| it.workload()).flat_map(Workload::uses) {
                if self.users.get_mut(used).is_some_and(|it| it.remove(key) && it.is_empty()) {
                    self.users.remove(used);
                }
            }
            let present = reflector.objects().get(key).and_then(|it| it.workload());
            for used in present.filter(|it| !it.exempt).into_iter().flat_map(Workload::uses) {
                self.users.entry(used.clone()).or_default().insert(key.clone());
            }
        }
        for wakeup in self.wakeups.iter().filter_map(Weak::upgrade) {
            if is_about_watch || (!changes.is_empty() && wakeup.follows_workloads.load(SeqCst)) {
                wakeup.notify.notify_one();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::BoxFuture};
    use serde_json::{Value, json};

    use super::*;

    fn deployment(name: &str, config: &str) -> Value {
        let containers = json!([{"envFrom": [{"configMapRef": {"name": config}}]}]);
        let spec = json!({"template": {"spec": {"containers": containers}}});
        json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec})
    }

    type Sink = Box<dyn FnMut(WatchEvent) + Send>;

    /// Keeps each watch for as long as its caller does.
    #[derive(Default)]
    struct Watched(Mutex<Vec<(Query, Sink, Weak<()>)>>);

    impl MemberClient for Watched {
        fn get<'a>(&'a self, _: &'a ObjectKey) -> BoxFuture<'a, Result<Option<Value>, Error>> {
            Box::pin(std::future::pending())
        }

        fn version(&self) -> BoxFuture<'_, Result<Value, Error>> {
            Box::pin(std::future::pending())
        }

        fn get_raw<'a>(
            &'a self,
            _: &'a str,
            _: usize,
        ) -> BoxFuture<'a, Result<confed_client::RawReply, Error>> {
            Box::pin(std::future::pending())
        }

        fn watch(&self, query: Query, sink: Sink) -> Box<dyn Any + Send + Sync> {
            let handle = Arc::new(());
            self.0.lock().push((query, sink, Arc::downgrade(&handle)));
            Box::new(handle)
        }
    }

    /// The watches that rollouts in so many namespaces end up with.
    fn watches(rollouts: usize, may_watch_all: bool) -> usize {
        let (indexes, member) = (ConsumerIndexes::default(), Watched::default());
        let refer = |n: usize, wakeup: &Arc<Wakeup>, previous: Option<&IndexReference>| {
            indexes.refer(1, &Some(format!("team-{n}")), &member, wakeup, previous)
        };
        let wakeups: Vec<Arc<Wakeup>> = (0..rollouts).map(|_| Arc::default()).collect();
        let mut references: Vec<_> = (0..rollouts).map(|n| refer(n, &wakeups[n], None)).collect();
        let is_woken = |wakeup: &Wakeup| wakeup.notify.notified().now_or_never().is_some();
        wakeups.iter().for_each(|wakeup| _ = is_woken(wakeup));
        for (_, sink, _) in member.0.lock().iter_mut().filter(|it| it.0.namespace.is_none()) {
            sink(match may_watch_all {
                true => WatchEvent::Synced(1.into()),
                false => WatchEvent::Failed(Error::new(Cause::Forbidden, "")),
            });
        }
        for n in (0..rollouts).filter(|n| is_woken(&wakeups[*n])) {
            references[n] = refer(n, &wakeups[n], Some(&references[n]));
        }
        let watches = member.0.lock();
        watches.iter().filter(|(.., handle)| handle.strong_count() > 0).count()
    }

    #[test]
    fn rollouts_in_many_namespaces_keep_no_more_watches_than_one() {
        assert_eq!(watches(300, true), watches(1, true));
    }

    #[test]
    fn without_the_right_to_watch_the_whole_member_each_namespace_keeps_its_own() {
        assert_eq!(watches(10, false), 11 * watches(1, false));
    }

    #[test]
    fn an_object_is_indexed_for_as_long_as_some_workload_uses_it() {
        let index = ConsumerIndex::new(&None, &Budget::default(), &Watched::default());
        let (kind, mut contents) = (Kind::new("apps", "Deployment"), index.lock());
        let users = |contents: &Contents, name| {
            let users = contents
                .users(&ObjectKey::new(Kind::config_map(), "shop", name), &KeyChange::default());
            users.iter().map(|key| key.name().to_owned()).collect::<Vec<_>>()
        };
        for name in ["a", "b", "c"] {
            contents.apply(&kind, WatchEvent::Applied(deployment(name, "app")));
        }
        contents.apply(&kind, WatchEvent::Applied(deployment("a", "other")));
        contents.apply(&kind, WatchEvent::Deleted(deployment("b", "app")));
        assert_eq!([users(&contents, "app"), users(&contents, "other")], [["c"], ["a"]]);

        contents.apply(&kind, WatchEvent::Listing);
        contents.apply(&kind, WatchEvent::Listed(deployment("a", "other")));
        assert_eq!(contents.is_synced(true), Ok(false));
        for kind in contents.kinds.keys().cloned().collect::<Vec<_>>() {
            contents.apply(&kind, WatchEvent::Synced(1.into()));
        }
        assert_eq!((contents.is_synced(true), contents.users.len()), (Ok(true), 1));
    }

    /// Answers the list of each watch that has started since the last call.
    fn list(member: &Watched, kind: &str, objects: &[Value]) {
        for (query, mut sink, _) in member.0.lock().drain(..) {
            sink(WatchEvent::Listing);
            let own = objects.iter().filter(|_| query.kind.name() == kind);
            own.for_each(|object| sink(WatchEvent::Listed(object.clone())));
            sink(WatchEvent::Synced(1.into()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_member_whose_summaries_do_not_fit_is_unknown_alone_until_it_lists_less() {
        let (indexes, member, long) =
            (ConsumerIndexes::default(), Watched::default(), "x".repeat(1 << 20));
        let index = |registration, namespace: &str, kind, objects: &[Value]| {
            let scope = Some(namespace.to_owned());
            let index = indexes.refer(registration, &scope, &member, &Arc::default(), None).index;
            list(&member, kind, objects);
            index
        };
        let workloads: Vec<_> = (0..40).map(|n| deployment(&n.to_string(), &long)).collect();
        let pods = (0..40).map(|n| {
            let metadata = json!({"name": n.to_string(), "labels": {"a": long}});
            json!({"metadata": metadata, "status": {"containerStatuses": [{"restartCount": 1}]}})
        });
        let pods: Vec<_> = pods.collect();
        let first = index(1, "shop", "Deployment", &workloads);
        let second = index(1, "lab", "Pod", &pods);
        let elsewhere = index(2, "lab", "Pod", &pods);
        let error = second.lock().is_synced(false).unwrap_err().1;
        assert!(error.to_string().contains("64 MiB"), "{error}");
        assert_eq!(second.lock().unhealthy_pods("").count(), 0);
        assert_eq!([first, elsewhere].map(|it| it.lock().is_synced(true)), [Ok(true), Ok(true)]);

        second.watch(&BTreeSet::new(), &member);
        assert!(second.lock().is_synced(false).is_err());
        tokio::time::sleep(RELIST_AFTER).await;
        second.watch(&BTreeSet::new(), &member);
        assert_eq!(second.lock().is_synced(false), Ok(false));
        list(&member, "Pod", &pods);
        assert_eq!(second.lock().is_synced(true), Ok(true));
        assert_eq!(second.lock().unhealthy_pods("").count(), 40);
    }

    #[tokio::test(start_paused = true)]
    async fn an_update_that_does_not_fit_removes_no_workload() {
        let member = Watched::default();
        let index = ConsumerIndex::new(&None, &Budget::default(), &member);
        let mut watches = member.0.lock();
        let watch = watches.iter_mut().find(|(query, ..)| query.kind.name() == "Deployment");
        let (sink, heavy) = (&mut watch.unwrap().1, "x".repeat(65 << 20));
        sink(WatchEvent::Synced(1.into()));
        for (name, config) in [("web", "app"), ("api", "app"), ("web", &heavy)] {
            sink(WatchEvent::Applied(deployment(name, config)));
        }
        let contents = index.lock();
        assert!(contents.is_synced(false).is_err());
        let config = ObjectKey::new(Kind::config_map(), "shop", "app");
        assert_eq!(contents.users(&config, &KeyChange::default()).len(), 2);
    }

    #[test]
    fn twenty_thousand_ordinary_workloads_fit() {
        let member = Watched::default();
        let index = ConsumerIndex::new(&None, &Budget::default(), &member);
        let workloads = (0..20_000).map(|n| {
            let name = format!("checkout-service-{n}");
            let mut workload = deployment(&name, &name);
            let labels =
                json!({"app.kubernetes.io/name": name, "app.kubernetes.io/instance": name});
            workload["spec"]["selector"] = json!({"matchLabels": labels});
            let volumes = ["tls", "database"].map(|it| json!({"secret": {"secretName": it}}));
            workload["spec"]["template"]["spec"]["volumes"] = json!(volumes);
            workload
        });
        list(&member, "Deployment", &workloads.collect::<Vec<_>>());
        assert_eq!(index.lock().is_synced(true), Ok(true));
    }
}
