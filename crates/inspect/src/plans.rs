//! Reads the desired state from the host: the plan of every Propagation.

use std::{collections::BTreeSet, sync::Arc};

use confed_api::MemberCluster;
use confed_cluster_registry::StoredMember;
use confed_live::host::{self as live, LiveHost};
use confed_planner::{Member, Plan, Policy};

use crate::{Error, FleetView, Inspector, PropagationRow, Scope};

impl Inspector {
    /// A view with the plans, in which no member has been read yet.
    pub(crate) async fn plan(
        &self,
        scope: Scope,
        registered: &[StoredMember],
    ) -> Result<FleetView, Error> {
        let namespace = scope.only_namespace().or(scope.planned_namespace.as_deref());
        let listed = live::policies(&self.host, namespace).await;
        let mut objects = listed.map_err(|error| Error::host("list all Propagations", error))?;
        let resources: Vec<MemberCluster> =
            registered.iter().map(|member| MemberCluster::clone(&member.member)).collect();
        let now = jiff::Timestamp::now();
        let members: Vec<_> = resources.iter().map(|it| Member::new(it).at(now)).collect();
        let adjust = |mut policy: Policy| {
            policy.spec.prune |= scope.always_prune;
            Some(policy)
        };
        let (mut host, installation) = (LiveHost::new(&self.host, &resources), &self.installation);
        let (mut snapshot, mut undecodable) =
            host.snapshot(installation, members.clone(), &objects, adjust).await;

        let mut affected = None;
        if let Some(unapplied) = &scope.unapplied {
            let mut owners: BTreeSet<_> =
                unapplied.propagations.iter().map(Policy::owner_of).collect();
            objects.retain(|object| !owners.contains(&Policy::owner_of(object)));
            objects.extend(unapplied.propagations.clone());
            for (key, object) in &unapplied.sources {
                host.add_unapplied(key.clone(), object.clone());
            }
            let before = snapshot;
            (snapshot, undecodable) = host.snapshot(installation, members, &objects, adjust).await;
            let concerned = snapshot.plans().filter(|plan| {
                before.plan(&plan.policy.owner).is_none_or(|old| differ(old, plan))
                    || unapplied.has_source_of(plan)
            });
            owners.extend(concerned.map(|plan| plan.policy.owner.clone()));
            affected = Some(owners).filter(|_| unapplied.members.is_empty());
        }

        let unreadable =
            |(owner, error)| (owner, format!("the stored resource cannot be read: {error}"));
        let unresolved = undecodable.into_iter().map(unreadable).collect();
        let stored = objects.iter().map(PropagationRow::of).map(|row| (row.owner(), row)).collect();
        let (broken_files, members) = Default::default();
        Ok(FleetView { snapshot, scope, stored, affected, unresolved, broken_files, members })
    }
}

fn differ(old: &Plan, new: &Plan) -> bool {
    (&old.immediate, &old.staged, &old.namespace_labels)
        != (&new.immediate, &new.staged, &new.namespace_labels)
}

/// The items of the newest content of `plan`.
pub(crate) fn items(plan: &Plan) -> impl Iterator<Item = &Arc<confed_planner::Item>> {
    plan.immediate.items.values().chain(plan.staged.items.values())
}
