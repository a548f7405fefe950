//! The planner's snapshot, from live reads of the host.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use confed_api::{Labels, MemberCluster, member_kind};
use confed_client::{Cluster, Error, Query};
use confed_cluster_registry::StoredMember;
use confed_model::{
    Kind, ObjectKey, Owner,
    budget::{SPEC_BYTES, spec_weight, stub},
    marks,
};
use confed_planner::{
    Found, Host, Installation, Lookup, Member, Plan, Policy, Snapshot, active_namespace_labels,
    resolve,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::sources::SourceReader;

/// The kinds Propagation and ClusterPropagation.
pub fn policy_kinds() -> [Kind; 2] {
    ["Propagation", "ClusterPropagation"].map(|name| Kind::new(marks::GROUP, name))
}

/// What `lookup` asks of the host.
pub fn query(lookup: &Lookup) -> Query {
    let mut query =
        Query::new(lookup.kind.clone()).at_version(&lookup.version).labelled(&lookup.labels);
    query.namespace.clone_from(&lookup.namespace);
    query.name.clone_from(&lookup.name);
    query
}

/// Every object that `query` matches.
pub async fn list(cluster: &Cluster, query: &Query) -> Result<Vec<Value>, Error> {
    let mut objects = Vec::new();
    cluster.list(query, |object| objects.push(object)).await?;
    Ok(objects)
}

/// Every MemberCluster. One that cannot be decoded is unknown, not absent, so it is included.
pub async fn stored_members(host: &Cluster) -> Result<Vec<StoredMember>, Error> {
    Ok(list(host, &Query::new(member_kind())).await?.iter().map(StoredMember::of).collect())
}

/// The same, as the planner takes them: one that cannot be decoded is suspended.
pub async fn members(host: &Cluster) -> Result<Vec<MemberCluster>, Error> {
    Ok(stored_members(host).await?.into_iter().map(|it| Arc::unwrap_or_clone(it.member)).collect())
}

/// Every ClusterPropagation, and every Propagation of `namespace` or else of all namespaces.
/// Those that are being deleted are left out, and those past their namespace's budget are stubs.
pub async fn policies(host: &Cluster, namespace: Option<&str>) -> Result<Vec<Value>, Error> {
    let [mut namespaced, cluster_wide] = policy_kinds().map(Query::new);
    namespaced.namespace = namespace.map(Into::into);
    let (mut objects, mut used) = (Vec::new(), HashMap::<String, usize>::new());
    let within_budget = host.list(&namespaced, |mut object| {
        object.pointer_mut("/metadata/managedFields").map(Value::take);
        let annotations =
            object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        annotations.map(|it| it.remove(marks::LAST_APPLIED));
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        let (used, needs) = (used.entry(namespace.to_owned()).or_default(), spec_weight(&object));
        let fits = *used + needs <= SPEC_BYTES;
        *used += if fits { needs } else { 0 };
        objects.push(if fits { object } else { stub(&object) });
    });
    let (_, more) = futures::try_join!(within_budget, list(host, &cluster_wide))?;
    objects.extend(more);
    objects.retain(|object| object["metadata"]["deletionTimestamp"].is_null());
    Ok(objects)
}

/// The namespaces in `cluster` that are not terminating.
pub async fn living_namespaces(cluster: &Cluster) -> Result<HashSet<String>, Error> {
    let namespaces = list(cluster, &Query::new(Kind::namespace()).metadata_only()).await?;
    let living = namespaces.iter().filter(|namespace| active_namespace_labels(namespace).is_some());
    Ok(living.filter_map(|it| it["metadata"]["name"].as_str().map(Into::into)).collect())
}

/// Resolves Propagations by reading the host. Each lookup is read once, and then remembered.
pub struct LiveHost {
    reader: SourceReader,
    credentials: HashSet<String>,
    members: Arc<[Member]>,
    answers: HashMap<Lookup, Found>,
    unanswered: HashSet<Lookup>,
    unapplied: HashMap<ObjectKey, Arc<Value>>,
}

impl LiveHost {
    /// A reader of `host`, on which `members` are registered.
    pub fn new(host: &Cluster, members: &[MemberCluster]) -> Self {
        let credentials =
            members.iter().map(|member| member.spec.credentials.secret_name.clone()).collect();
        Self {
            reader: SourceReader::new(host),
            credentials,
            members: members.iter().map(Member::new).collect(),
            answers: HashMap::new(),
            unanswered: HashSet::new(),
            unapplied: HashMap::new(),
        }
    }

    /// Passes each object that is read through `share`, with its kind and version. That may return an
    /// equal one which is in memory already.
    pub fn sharing(
        mut self,
        share: impl Fn(&Kind, &str, Value) -> Arc<Value> + Send + Sync + 'static,
    ) -> Self {
        self.reader.share = Box::new(share);
        self
    }

    /// From now on, plans are made as if the host had `object` at `key`.
    pub fn add_unapplied(&mut self, key: ObjectKey, object: Value) {
        self.unapplied.insert(key, Arc::new(object));
    }

    /// `objects`, which the host gave for `lookup`, as they would be with the unapplied ones.
    fn overlay(&self, lookup: &Lookup, mut objects: Vec<Arc<Value>>) -> Vec<Arc<Value>> {
        objects.retain(|object| {
            ObjectKey::of(&lookup.kind, object).is_none_or(|key| !self.unapplied.contains_key(&key))
        });
        let found = self.unapplied.iter().filter(|(key, object)| {
            let labels = || Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
            *key.kind() == lookup.kind
                && lookup.namespace.as_ref().is_none_or(|namespace| namespace == key.namespace())
                && lookup.name.as_ref().is_none_or(|name| name == key.name())
                && lookup.labels.matches(&labels())
        });
        objects.extend(found.map(|(_, object)| Arc::clone(object)));
        objects
    }

    /// The snapshot of `members` and the Propagations in `objects`, and why any cannot be decoded.
    ///
    /// `adjust` may change a Propagation before it is planned, or leave it out.
    pub async fn snapshot(
        &mut self,
        installation: &Installation,
        members: Vec<Member>,
        objects: &[Value],
        adjust: impl Fn(Policy) -> Option<Policy>,
    ) -> (Snapshot, BTreeMap<Owner, String>) {
        let (mut policies, mut undecodable) = (Vec::new(), BTreeMap::new());
        for object in objects {
            match Policy::decode(object) {
                Ok(policy) => policies.extend(adjust(policy.at(Timestamp::now())).map(Arc::new)),
                Err(error) => _ = undecodable.insert(Policy::owner_of(object), error),
            }
        }
        policies.sort_by(|a, b| (&a.created, &a.owner).cmp(&(&b.created, &b.owner)));
        let mut snapshot = Snapshot::new(installation.clone());
        members.into_iter().for_each(|member| _ = snapshot.set_member(member));
        self.resolve_all(installation, &policies, |_, plan| _ = snapshot.set_plan(plan)).await;
        // A plan that took more reads came later, and may have crowded out younger ones.
        let namespaces: HashMap<_, _> =
            policies.iter().map(|policy| (policy.owner.namespace(), &policy.owner)).collect();
        let misjudged: Vec<_> = namespaces.values().flat_map(|it| snapshot.misjudged(it)).collect();
        for owner in misjudged {
            let Some(policy) = snapshot.plan(&owner).map(|it| it.policy.clone()) else { continue };
            snapshot.set_plan(resolve(installation, policy, self, None));
        }
        undecodable.keys().for_each(|owner| _ = snapshot.set_undecodable(owner));
        (snapshot, undecodable)
    }

    /// The plans of `policies`. What cannot be read is a problem in the plan that needs it.
    pub async fn plans(
        &mut self,
        installation: &Installation,
        policies: &[Arc<Policy>],
    ) -> Vec<Plan> {
        let mut plans = BTreeMap::new();
        self.resolve_all(installation, policies, |at, plan| _ = plans.insert(at, plan)).await;
        plans.into_values().collect()
    }

    /// Passes each plan to `each` as soon as it is whole, with the position of its policy.
    async fn resolve_all(
        &mut self,
        installation: &Installation,
        policies: &[Arc<Policy>],
        mut each: impl FnMut(usize, Plan),
    ) {
        let mut open: Vec<_> = (0..policies.len()).collect();
        // An answer can raise more lookups: namespaces lead to sources, and those to dependencies.
        while !open.is_empty() {
            for at in std::mem::take(&mut open) {
                let plan = resolve(installation, Arc::clone(&policies[at]), self, None);
                if plan.loading {
                    open.push(at);
                } else {
                    each(at, plan);
                }
                // In the operator, other tasks share this thread.
                tokio::task::yield_now().await;
            }
            let lookups = self.unanswered.drain().collect();
            self.answers.extend(self.reader.read(lookups).await);
        }
    }
}

impl Host for LiveHost {
    fn look_up(&mut self, lookup: &Lookup) -> Found {
        match self.answers.get(lookup).cloned() {
            Some(Found::Objects(objects)) => Found::Objects(self.overlay(lookup, objects)),
            Some(answer) => answer,
            None => {
                self.unanswered.insert(lookup.clone());
                Found::Loading
            }
        }
    }

    fn holds_credentials(&self, secret: &str) -> bool {
        self.credentials.contains(secret)
    }

    /// A caller who may not list the members gives none.
    fn members(&self) -> Option<Arc<[Member]>> {
        (!self.members.is_empty()).then(|| Arc::clone(&self.members))
    }
}
