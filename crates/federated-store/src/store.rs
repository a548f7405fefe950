//! The stores of all members and kinds, and the streams that fill them.

use std::{collections::HashMap, sync::Arc};

use confed_client::Query;
use confed_cluster_registry::{Connection, Stream};
use confed_model::{
    Kind, MemberName, ObjectKey, Observation, Observed, Owner, ResourceVersion, Verification, marks,
};
use dashmap::{DashMap, DashSet};
use parking_lot::Mutex;

use crate::{
    Pool, StoreEvent, Writer,
    kind_store::KindStore,
    partitions::{Failures, Partitions},
    writer::namespace_sink,
};

/// The copies in every member, by member and key.
#[derive(Debug)]
pub struct FederatedStore {
    federation: Arc<str>,
    members: DashMap<MemberName, HashMap<Kind, Partitions>>,
    copies: Pool<Observed>,
    owners: Arc<Owners>,
}

/// Many copies name the same owner, so one allocation of it serves them all.
#[derive(Debug, Default)]
pub(crate) struct Owners(DashSet<Owner>);

impl Owners {
    pub(crate) fn intern(&self, owner: &Owner) -> Owner {
        self.0.get(owner).map(|known| known.clone()).unwrap_or_else(|| {
            self.0.insert(owner.clone());
            owner.clone()
        })
    }
}

impl FederatedStore {
    /// An empty store, for the copies that `federation` made.
    pub fn new(federation: &str) -> Self {
        let (members, copies, owners) = Default::default();
        Self { federation: federation.into(), members, copies, owners }
    }

    /// Opens one of the member's streams, merges it in, and tells `notify` of each change.
    ///
    /// In a member that is confined to some namespaces, each has a watch of its own.
    pub fn watch(
        &self,
        member: &Connection,
        stream: Stream,
        notify: impl Fn(StoreEvent) + Clone + Send + 'static,
    ) {
        let Stream::Copies(kind) = &stream else {
            let query = Query::new(Kind::namespace()).metadata_only();
            return member.open_stream(stream, vec![member.watch(query, namespace_sink(notify))]);
        };
        let query = Query::new(kind.clone()).with_label(marks::FEDERATION, Some(&self.federation));
        let writers = self.writers(&member.member, kind, member.cluster.namespaces());
        let failures = Arc::<Mutex<Failures>>::default();
        let watches = writers.into_iter().enumerate().map(|(index, (namespace, mut writer))| {
            let (mut query, failures, notify) = (query.clone(), failures.clone(), notify.clone());
            query.namespace = namespace;
            member.watch(query, move |event| {
                if let Some(event) = writer.apply(event) {
                    failures.lock().relay(index, event, &notify);
                }
            })
        });
        member.open_stream(stream.clone(), watches.collect());
    }

    /// Ends one of the member's streams, and forgets its copies.
    pub fn unwatch(&self, member: &Connection, stream: &Stream) {
        member.close_streams(|open| open == stream);
        if let Stream::Copies(kind) = stream {
            self.members.get_mut(&member.member).map(|mut kinds| kinds.remove(kind));
        }
    }

    /// Ends all of the member's streams, and forgets it.
    pub fn remove_member(&self, member: &Connection) {
        member.close_streams(|_| true);
        self.members.remove(&member.member);
    }

    /// Starts `kind` in `member` afresh, as unknown, with a writer for each of `namespaces` or one for
    /// the whole cluster. An earlier writer of it no longer has any effect.
    pub fn writers(
        &self,
        member: &MemberName,
        kind: &Kind,
        namespaces: Option<&[String]>,
    ) -> Vec<(Option<String>, Writer)> {
        let partitions = Partitions::new(namespaces, &self.copies);
        let writers = partitions.0.iter().cloned().map(|(namespace, store)| {
            let (owners, federation) = (Arc::clone(&self.owners), Arc::clone(&self.federation));
            (namespace, Writer { store, owners, kind: kind.clone(), federation, failing: None })
        });
        let writers = writers.collect();
        self.members.entry(member.clone()).or_default().insert(kind.clone(), partitions);
        writers
    }

    /// Whether the store knows all copies of `kind` in `member`.
    pub fn is_synced(&self, member: &MemberName, kind: &Kind) -> bool {
        self.with_kind(member, kind, |it| it.all().all(|store| store.is_synced())).unwrap_or(false)
    }

    /// Whether `member` does not serve `kind`, or does not let confed list it, and no copy is in view.
    pub fn is_denied(&self, member: &MemberName, kind: &Kind) -> bool {
        let is_denied = |it: &Partitions| {
            it.all().any(|store| store.is_denied)
                && it.all().all(|store| store.is_denied || is_empty(&store))
        };
        self.with_kind(member, kind, is_denied).unwrap_or(false)
    }

    /// Whether `member` is known to hold no copy of `kind`.
    pub fn is_empty(&self, member: &MemberName, kind: &Kind) -> bool {
        self.with_kind(member, kind, |it| it.all().all(|store| is_empty(&store))).unwrap_or(false)
    }

    /// What `member` holds at `key`.
    pub fn get(&self, member: &MemberName, key: &ObjectKey) -> Observation {
        self.with(member, key, |store| store.get(key)).unwrap_or(Observation::Unknown)
    }

    /// The keys of the copies of `kind` that `member` was last known to hold.
    pub fn keys(&self, member: &MemberName, kind: &Kind) -> Vec<ObjectKey> {
        let mut keys = Vec::new();
        self.with_kind(member, kind, |it| {
            it.all().for_each(|store| keys.extend(store.copies.keys().cloned()));
        });
        keys
    }

    /// Visits every copy as it was last known. `visit` must not use the store.
    pub fn for_each(&self, mut visit: impl FnMut(&MemberName, &ObjectKey, &Observed)) {
        for member in self.members.iter() {
            for store in member.values().flat_map(Partitions::all) {
                store.copies.iter().for_each(|(key, copy)| visit(member.key(), key, &copy));
            }
        }
    }

    /// Takes in a copy from a reply, unless the watch already knows better.
    /// `verification` is what the reply proves about the content, if anything.
    pub fn record(
        &self,
        member: &MemberName,
        key: &ObjectKey,
        mut copy: Observed,
        verification: Option<Verification>,
    ) {
        copy.owner = self.owners.intern(&copy.owner);
        self.with(member, key, |store| store.apply_reply(key.clone(), copy, verification));
    }

    /// Takes in a reply that says that the copy, last seen at `version`, is gone.
    pub fn record_gone(&self, member: &MemberName, key: &ObjectKey, version: ResourceVersion) {
        self.with(member, key, |store| store.forget(key, version));
    }

    /// Frees the interned owners of copies that no longer exist. Call it now and then.
    pub fn trim(&self) {
        self.owners.0.retain(Owner::is_shared);
    }

    fn with<T>(
        &self,
        member: &MemberName,
        key: &ObjectKey,
        action: impl FnOnce(&mut KindStore) -> T,
    ) -> Option<T> {
        self.with_kind(member, key.kind(), |it| it.of(key).map(|mut store| action(&mut store)))?
    }

    fn with_kind<T>(
        &self,
        member: &MemberName,
        kind: &Kind,
        action: impl FnOnce(&Partitions) -> T,
    ) -> Option<T> {
        Some(action(self.members.get(member)?.get(kind)?))
    }
}

fn is_empty(store: &KindStore) -> bool {
    store.is_synced() && store.copies.is_empty()
}

#[cfg(test)]
mod tests {
    use confed_client::WatchEvent;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_namespace_of_a_confined_member_has_its_own_position_and_fails_alone() {
        let (store, kind, member) = (FederatedStore::new("test"), Kind::config_map(), "eu".into());
        let mut writers = store.writers(&member, &kind, Some(&["a".into(), "b".into()]));
        let key = |namespace| ObjectKey::new(kind.clone(), namespace, "app");
        writers[0].1.apply(WatchEvent::Synced(1.into()));
        let seen = ["a", "b", "c"].map(|namespace| store.get(&member, &key(namespace)));
        assert_eq!(seen, [Observation::Absent, Observation::Unknown, Observation::Unknown]);
        assert!(!store.is_synced(&member, &kind));

        // The other namespace's watch is past this reply, which says nothing about this one.
        writers[1].1.apply(WatchEvent::Synced(9.into()));
        let (labels, annotations) =
            (json!({marks::FEDERATION: "test"}), json!({marks::OWNER: "a"}));
        let reply = json!({"metadata": {"resourceVersion": "5", "labels": labels, "annotations": annotations}});
        let copy = confed_planner::copy::observe("test", &key("a"), reply).unwrap();
        store.record(&member, &key("a"), copy, None);
        let forbidden = confed_client::Error::new(confed_client::Cause::Forbidden, "no");
        writers[1].1.apply(WatchEvent::Failed(forbidden));
        assert!(matches!(store.get(&member, &key("a")), Observation::Present(_)));
        assert!(!store.is_denied(&member, &kind));
    }

    #[test]
    fn a_trim_keeps_the_owners_of_copies_that_exist() {
        let (store, kind) = (FederatedStore::new("test"), Kind::config_map());
        let mut writer = store.writers(&"eu".into(), &kind, None).remove(0).1;
        let copy = |name: &str| {
            let (labels, annotations) =
                (json!({marks::FEDERATION: "test"}), json!({marks::OWNER: name}));
            json!({"metadata": {"name": name, "namespace": "shop", "labels": labels, "annotations": annotations}})
        };
        for name in ["kept", "gone"] {
            writer.apply(WatchEvent::Applied(copy(name)));
        }
        writer.apply(WatchEvent::Deleted(copy("gone")));
        store.trim();
        assert_eq!(Vec::from_iter(store.owners.0.iter().map(|it| it.to_string())), ["kept"]);
    }
}
