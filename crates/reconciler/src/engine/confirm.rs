//! The live read of the host that comes before every automatic delete.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use confed_client::{Cluster, Error, Query};
use confed_model::{Kind, MemberName, ObjectKey, Owner, ResourceVersion};
use confed_planner::{Assignment, Installation, Member, Policy, Snapshot, living_namespace};

use super::pruning::Copies;
use crate::live::{self, LiveHost};

/// A Propagation that the caches say has copies to prune.
pub(super) struct Case {
    pub(super) policy: Arc<Policy>,
    pub(super) assignment: Arc<Assignment>,
    /// All that it owns.
    pub(super) copies: Copies,
}

pub(super) struct Confirmation {
    pub(super) released: HashMap<Owner, HashSet<(MemberName, ObjectKey, ResourceVersion)>>,
    /// The host's namespaces that are not terminating.
    pub(super) living_namespaces: Arc<HashSet<String>>,
}

/// Plans again from the host itself. `known` gives what only the members can tell.
pub(super) async fn confirm(
    host: Cluster,
    installation: Installation,
    known: Vec<Member>,
    cases: Vec<Case>,
) -> Result<Confirmation, Error> {
    // Only these can want the same copies: ClusterPropagations, and the Propagations of the copies' namespaces.
    let namespaces: HashSet<_> =
        cases.iter().flat_map(|case| &case.copies).map(|(_, key, _)| key.namespace()).collect();
    let only = namespaces.iter().next().filter(|only| namespaces.len() == 1 && !only.is_empty());
    let (resources, objects) =
        futures::try_join!(live::members(&host), live::policies(&host, only.copied()))?;
    let policies: Vec<_> = (objects.iter())
        .filter(|object| object["metadata"]["deletionTimestamp"].is_null())
        .filter_map(|object| Policy::decode(object).ok().map(Arc::new))
        .filter(|policy| {
            policy.owner.namespace().is_none_or(|namespace| namespaces.contains(namespace))
        })
        .collect();
    let plans = LiveHost::new(&host, &resources).plans(&installation, &policies).await;

    // Read last: a namespace is terminating before the first of its sources goes.
    let mut living = HashSet::new();
    let query = Query::new(Kind::namespace()).metadata_only();
    let name_if_living = |namespace: serde_json::Value| {
        living_namespace(&namespace).and(namespace["metadata"]["name"].as_str().map(str::to_owned))
    };
    host.list(&query, |namespace| living.extend(name_if_living(namespace))).await?;

    let mut snapshot = Snapshot::new(installation);
    let known: HashMap<_, _> = known.iter().map(|member| (member.name.as_str(), member)).collect();
    for resource in &resources {
        let known = resource.metadata.name.as_deref().and_then(|name| known.get(name));
        snapshot.set_member(
            known.map_or_else(|| Member::new(resource), |known| known.updated(resource)),
        );
    }
    plans.into_iter().for_each(|plan| _ = snapshot.set_plan(plan));
    let mut released = HashMap::new();
    for Case { policy, assignment, copies } in &cases {
        let owner = &policy.owner;
        snapshot.assign(owner, Arc::clone(assignment));
        let unchanged = snapshot.plan(owner).is_some_and(|plan| plan.policy.same_spec(policy));
        if unchanged && owner.namespace().is_none_or(|namespace| living.contains(namespace)) {
            released.insert(
                owner.clone(),
                snapshot.pruning(owner, copies).delete.into_iter().collect(),
            );
        }
    }
    Ok(Confirmation { released, living_namespaces: Arc::new(living) })
}
