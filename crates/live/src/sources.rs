//! Live reads of sources, within the budget of each namespace.

use std::{collections::HashMap, sync::Arc};

use confed_client::{Cause, Cluster, Error};
use confed_model::{
    Action, Kind, ObjectKey, Operation, SelectorIndex,
    budget::{MATCH_BYTES, SOURCE_BYTES, weight},
};
use confed_planner::{Found, Lookup};
use futures::{
    StreamExt,
    future::{AbortHandle, Abortable},
    stream,
};
use parking_lot::Mutex;
use serde_json::Value;

use crate::host::query;

const CONCURRENT_READS: usize = 16;
/// The server reads the whole namespace to answer a selector, so more than this many share one list.
const FEW_SELECTORS: usize = 4;

type Share = Box<dyn Fn(&Kind, &str, Value) -> Arc<Value> + Send + Sync>;

pub(crate) struct SourceReader {
    host: Cluster,
    pub(crate) share: Share,
    held: Mutex<Held>,
}

/// What the answers hold: each object once, and the bytes of each namespace.
#[derive(Default)]
struct Held {
    objects: HashMap<ObjectKey, Arc<Value>>,
    bytes: HashMap<String, usize>,
}

impl Held {
    /// Holds `object` for so many `matches`. `None` if its namespace has no room.
    fn admit(&mut self, key: ObjectKey, object: Arc<Value>, matches: usize) -> Option<Arc<Value>> {
        let known = self.objects.get(&key).filter(|known| **known == object).cloned();
        let needs = matches * MATCH_BYTES + if known.is_some() { 0 } else { weight(&object) };
        let used = self.bytes.entry(key.namespace().to_owned()).or_default();
        if *used + needs > SOURCE_BYTES && !key.namespace().is_empty() {
            return None;
        }
        *used += needs;
        let object = known.unwrap_or(object);
        self.objects.insert(key, Arc::clone(&object));
        Some(object)
    }

    /// Lets go of the objects that no answer has any more.
    fn release(&mut self) {
        for (key, object) in self.objects.extract_if(|_, object| Arc::strong_count(object) == 1) {
            let used = self.bytes.entry(key.namespace().to_owned()).or_default();
            *used = used.saturating_sub(weight(&object));
        }
    }
}

impl SourceReader {
    pub(crate) fn new(host: &Cluster) -> Self {
        let share = Box::new(|_: &Kind, _: &str, object| Arc::new(object));
        Self { host: host.clone(), share, held: Mutex::default() }
    }

    pub(crate) async fn read(&self, lookups: Vec<Lookup>) -> Vec<(Lookup, Found)> {
        let reads: Vec<_> = batches(lookups).into_iter().map(|it| self.read_batch(it)).collect();
        stream::iter(reads).buffer_unordered(CONCURRENT_READS).concat().await
    }

    async fn read_batch(&self, lookups: Vec<Lookup>) -> Vec<(Lookup, Found)> {
        let mut listed = lookups[0].clone();
        if lookups.len() > 1 {
            listed.labels = Default::default();
        }
        let selectors = SelectorIndex::new(lookups.iter().map(|lookup| &lookup.labels));
        let mut found: Vec<Option<Vec<Arc<Value>>>> = vec![Some(Vec::new()); lookups.len()];
        let (stop, stopped) = AbortHandle::new_pair();
        let mut add = |object: Value| {
            let mut takers = selectors.matching(&object);
            takers.retain(|at| found[*at].is_some());
            let key = ObjectKey::of(&listed.kind, &object).filter(|_| !takers.is_empty());
            let Some(key) = key else { return };
            let object = (self.share)(&listed.kind, &listed.version, object);
            let admitted = self.held.lock().admit(key, object, takers.len());
            if let Some(object) = admitted {
                return takers.iter().for_each(|at| {
                    found[*at].iter_mut().for_each(|objects| objects.push(Arc::clone(&object)))
                });
            }
            takers.iter().for_each(|at| found[*at] = None);
            self.held.lock().release();
            if found.iter().all(Option::is_none) {
                stop.abort();
            }
        };
        let query = query(&listed);
        let result = Abortable::new(self.host.list(&query, &mut add), stopped).await;
        let error = match (result.ok().and_then(Result::err), &listed.name) {
            // A tenant needs no right to list a source that has a name.
            (Some(refusal), Some(name)) if refusal.cause() == Cause::Forbidden => {
                let namespace = listed.namespace.as_deref().unwrap_or_default();
                let key = ObjectKey::new(listed.kind.clone(), namespace, name);
                let read = Operation::new(key, Action::Read).at_version(&listed.version);
                let object = Error::unless(Cause::NotFound, self.host.execute(&read).await);
                object.map(|object| object.into_iter().for_each(add)).err().map(|_| refusal)
            }
            (error, _) => error,
        };
        let answers = found.into_iter().map(|objects| match (objects, &error) {
            (None, _) => Found::OverBudget,
            (_, Some(error)) => Found::Failed(error.to_string()),
            (Some(objects), None) => Found::Objects(objects),
        });
        lookups.iter().cloned().zip(answers).collect()
    }
}

/// The `lookups` in groups that one request answers.
fn batches(lookups: Vec<Lookup>) -> Vec<Vec<Lookup>> {
    let (mut batches, mut by_scope) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for lookup in lookups {
        if lookup.name.is_some() {
            batches.push(vec![lookup]);
        } else {
            let scope = (lookup.kind.clone(), lookup.version.clone(), lookup.namespace.clone());
            by_scope.entry(scope).or_default().push(lookup);
        }
    }
    for selectors in by_scope.into_values() {
        if selectors.len() > FEW_SELECTORS {
            batches.push(selectors);
        } else {
            batches.extend(selectors.into_iter().map(|lookup| vec![lookup]));
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use confed_model::Selector;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_selectors_of_a_namespace_take_one_request_however_many_they_are() {
        let lookup = |namespace: &str, n: usize| Lookup {
            kind: Kind::config_map(),
            version: "v1".into(),
            namespace: Some(namespace.into()),
            name: None,
            labels: Selector::default().and("app", Some(&n.to_string())),
        };
        let lookups = (0..2000).map(|n| lookup("shop", n)).chain((0..2).map(|n| lookup("lab", n)));
        let mut sizes: Vec<_> = batches(lookups.collect()).iter().map(Vec::len).collect();
        sizes.sort_unstable();
        assert_eq!(sizes, [1, 1, 2000]);
    }

    #[test]
    fn a_full_namespace_refuses_new_objects_but_not_those_that_are_held_or_elsewhere() {
        let mut held = Held::default();
        held.bytes.insert("shop".into(), SOURCE_BYTES - 1500);
        let mut admit = |namespace, name| {
            let key = ObjectKey::new(Kind::secret(), namespace, name);
            held.admit(key, Arc::new(json!("x".repeat(1000))), 1)
        };
        let first = admit("shop", "a").unwrap();
        assert!(admit("shop", "b").is_none() && admit("lab", "b").is_some());
        assert!(Arc::ptr_eq(&admit("shop", "a").unwrap(), &first));
    }
}
