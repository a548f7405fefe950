//! One list of the host, for one query or for many selectors of a namespace.
//!
//! The server reads the whole namespace to answer a selector. So where a namespace has many, they
//! wait for each other and share a list that has none.

use std::{sync::Arc, time::Duration};

use confed_client::{Cause, Cluster, Error};
use confed_model::{Action, ObjectKey, Operation, ResourceVersion, SelectorIndex};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    budget::Pool,
    contents::Objects,
    entry::{Entry, slim},
    kind_watch::KindWatch,
};

/// Fetches in flight for one kind in one namespace. It is less than the kind may have in all.
const CONCURRENT_FETCHES: usize = 16;
/// A namespace with more selectors than this has them share their lists.
const FEW_SELECTORS: usize = 16;
/// The shortest and the longest pause after a shared list, which is otherwise three times its length.
const PAUSE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(3));

/// How a fetch ended. The entries have its result by then.
#[derive(Clone)]
pub(crate) struct Fetched {
    /// The watch's epoch when it began.
    pub(crate) epoch: u64,
    pub(crate) error: Option<Error>,
}

/// The fetches of one kind in one namespace.
pub(crate) struct NamespaceFetches {
    turns: Semaphore,
    /// Each query with a selector holds a clone.
    selectors: Arc<()>,
    waiting: Mutex<Vec<(Arc<Entry>, oneshot::Sender<Fetched>)>>,
    /// When the next shared list may start. Whoever makes it holds the lock.
    next_list: tokio::sync::Mutex<Instant>,
}

impl Default for NamespaceFetches {
    fn default() -> Self {
        let (turns, next_list) = (Semaphore::new(CONCURRENT_FETCHES), Instant::now().into());
        Self { turns, selectors: Arc::default(), waiting: Mutex::default(), next_list }
    }
}

/// Fetches one query.
pub(crate) struct Fetcher {
    host: Cluster,
    kind_watch: Arc<KindWatch>,
    entry: Arc<Entry>,
    namespace: Arc<NamespaceFetches>,
    selectors: Option<Arc<()>>,
}

impl Fetcher {
    pub(crate) fn new(host: Cluster, kind_watch: Arc<KindWatch>, entry: Arc<Entry>) -> Self {
        let query = &entry.query;
        let namespace =
            kind_watch.namespaces.get_or_insert_with(query.namespace.clone(), Default::default);
        let may_share = query.name.is_none() && query.namespace.is_some() && !query.metadata_only;
        let selectors = may_share.then(|| Arc::clone(&namespace.selectors));
        Self { host, kind_watch, entry, namespace, selectors }
    }

    pub(crate) async fn fetch(&self) -> Fetched {
        if self.selectors.as_ref().is_none_or(|it| Arc::strong_count(it) <= FEW_SELECTORS + 1) {
            return self.fetch_all(std::slice::from_ref(&self.entry)).await;
        }
        loop {
            let (reply, mut result) = oneshot::channel();
            self.namespace.waiting.lock().push((Arc::clone(&self.entry), reply));
            let result = tokio::select! {
                biased;
                result = &mut result => result,
                mut next_list = self.namespace.next_list.lock() => {
                    sleep_until(*next_list).await;
                    let started = Instant::now();
                    self.fetch_waiting().await;
                    *next_list = Instant::now() + (started.elapsed() * 3).clamp(PAUSE.0, PAUSE.1);
                    drop(next_list);
                    result.await
                }
            };
            // An error means that the query which made the list was dropped.
            if let Ok(fetched) = result {
                return fetched;
            }
        }
    }

    async fn fetch_waiting(&self) {
        let waiting = std::mem::take(&mut *self.namespace.waiting.lock());
        let (entries, replies): (Vec<_>, Vec<_>) =
            waiting.into_iter().filter(|(_, reply)| !reply.is_closed()).unzip();
        if !entries.is_empty() {
            let fetched = self.fetch_all(&entries).await;
            replies.into_iter().for_each(|reply| _ = reply.send(fetched.clone()));
        }
    }

    async fn fetch_all(&self, entries: &[Arc<Entry>]) -> Fetched {
        let KindWatch { dispatcher, fetches, state, .. } = &*self.kind_watch;
        let _permits = (self.namespace.turns.acquire().await, fetches.acquire().await);
        let epoch = state.borrow().epoch;
        entries.iter().for_each(|entry| entry.state.lock().needs_fetch = false);
        // The query that is listed notes the events that come meanwhile.
        let whole = (entries.len() > 1).then(|| dispatcher.follow(entries[0].without_selector()));
        let listed = whole.as_ref().map_or(&entries[0], |whole| &whole.entry);
        listed.state.lock().contents.begin_fetch();
        let mut reply = Reply::new(entries, &dispatcher.pool);
        let result = self.list(listed, &mut reply).await;
        match &result {
            // The events noted meanwhile may have a gap, or be from before an etcd restore.
            Ok(_) if state.borrow().epoch != epoch => {}
            Ok(version) => dispatcher.fetched(listed, reply.accepted().collect(), *version),
            Err(error) => reply.accepted().for_each(|(entry, _)| {
                entry.update(|state| state.contents.fetch_failed(error.clone()))
            }),
        }
        Fetched { epoch, error: result.err() }
    }

    async fn list(&self, listed: &Entry, reply: &mut Reply<'_>) -> Result<ResourceVersion, Error> {
        let (query, all_refused) = (&listed.query, reply.all_refused.clone());
        let list = self.host.list(query, |object| reply.add(object));
        let result = all_refused.run_until_cancelled(list).await;
        match (result.unwrap_or(Ok(ResourceVersion::default())), &query.name) {
            // For an account that may get the object, but not list it.
            (Err(refusal), Some(name)) if refusal.cause() == Cause::Forbidden => {
                let namespace = query.namespace.as_deref().unwrap_or_default();
                let key = ObjectKey::new(query.kind.clone(), namespace, name);
                let mut read = Operation::new(key, Action::Read);
                read.version.clone_from(&query.version);
                let found = match Error::unless(Cause::NotFound, self.host.execute(&read).await) {
                    // A query over all namespaces has no GET.
                    Err(error) if error.cause() == Cause::Invalid => return Err(refusal),
                    found => found?,
                };
                let version = found.as_ref().map(ResourceVersion::of).unwrap_or_default();
                found.into_iter().for_each(|object| reply.add(object));
                Ok(version)
            }
            (result, _) => result,
        }
    }
}

/// Sorts the objects of a list by query, within the namespace's budget.
struct Reply<'a> {
    entries: &'a [Arc<Entry>],
    pool: &'a Pool,
    selectors: SelectorIndex<'a>,
    /// For each entry that is not refused, its objects and their weight.
    found: Vec<Option<(Objects, usize)>>,
    all_refused: CancellationToken,
}

impl<'a> Reply<'a> {
    fn new(entries: &'a [Arc<Entry>], pool: &'a Pool) -> Self {
        let selectors = entries.iter().map(|entry| &entry.query.labels);
        let (selectors, found) = (SelectorIndex::new(selectors), entries.iter());
        let found = found.map(|_| Some(Default::default())).collect();
        Self { entries, pool, selectors, found, all_refused: CancellationToken::new() }
    }

    fn add(&mut self, object: Value) {
        let (first, mut takers) = (&self.entries[0], self.selectors.matching(&object));
        takers.retain(|at| self.found[*at].is_some());
        let key = ObjectKey::of(&first.query.kind, &object).filter(|_| !takers.is_empty());
        let Some(key) = key else { return };
        let held = self.pool.hold(&key, slim(object));
        for at in takers {
            if let Some((objects, weight)) = &mut self.found[at] {
                objects.insert(key.clone(), self.entries[at].project(&held));
                *weight += held.weight;
            }
        }
        drop(held);
        while first.is_short_of_room() && !self.all_refused.is_cancelled() {
            self.refuse_heaviest();
        }
    }

    fn refuse_heaviest(&mut self) {
        let most = self.found.iter().flatten().map(|(_, weight)| *weight).max().unwrap_or(0);
        for (entry, found) in self.entries.iter().zip(&mut self.found) {
            if found.take_if(|(_, weight)| *weight >= most / 2).is_some() {
                entry.refuse(true);
            }
        }
        if self.found.iter().all(Option::is_none) {
            self.all_refused.cancel();
        }
    }

    fn accepted(self) -> impl Iterator<Item = (&'a Arc<Entry>, Objects)> {
        self.entries.iter().zip(self.found).filter_map(|(entry, found)| Some((entry, found?.0)))
    }
}

#[cfg(test)]
mod tests {
    use confed_client::Query;
    use confed_model::Kind;
    use prometheus::IntGauge;
    use serde_json::json;

    use super::*;
    use crate::budget::Accounts;

    #[test]
    fn a_list_past_the_budget_refuses_the_heavy_selector_and_serves_the_light_one() {
        let pool = Pool::new(Accounts::with_source_limit(1 << 20));
        let entries = ["heavy", "light"].map(|size| {
            let query = Query::new(Kind::secret()).in_namespace("shop").with_label(size, None);
            Arc::new(Entry::new(query, IntGauge::new("held", "held").unwrap(), &pool.accounts))
        });
        let mut reply = Reply::new(&entries, &pool);
        for (n, (label, size)) in [("heavy", 300_000), ("light", 10)].repeat(20).iter().enumerate()
        {
            let labels = json!({*label: ""});
            let metadata = json!({"namespace": "shop", "name": n.to_string(), "labels": labels});
            reply.add(json!({"metadata": metadata, "data": "x".repeat(*size)}));
            assert!(!entries[0].is_short_of_room());
        }
        let accepted: Vec<_> = reply.accepted().collect();
        assert!(matches!(&accepted[..], [(_, objects)] if objects.len() == 20));
        assert!(entries[0].state.lock().contents.view().over_budget);
    }
}
