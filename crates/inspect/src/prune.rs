//! Which copies `confed prune` deletes.

use std::collections::{BTreeSet, HashMap, HashSet};

use confed_api::{Mode, Problem};
use confed_live::host::living_namespaces;
use confed_model::{MemberName, ObjectKey, Owner, Reason};
use confed_planner::SyncState;

use crate::{
    Error, FleetView, Inspector, PruneCandidate, PruneList, Scope, copy_view::CopyView,
    delete::delete,
};

pub(crate) const CHANGED: &str = "the copy or its Propagation has changed since it was listed";

/// A copy whose deletion was confirmed, and why it was not deleted, if so.
pub type Pruned = (PruneCandidate, Result<(), String>);

impl Inspector {
    /// Lists what [`prune`](Self::prune) would delete: by default orphans, and what the operator
    /// leaves to `confed prune`.
    pub async fn prune_list(&self, scope: &Scope) -> Result<PruneList, Error> {
        Ok(self.read_for_pruning(scope).await?.1)
    }

    /// Deletes those of `agreed` that a second read of the fleet still lists, at the same version.
    ///
    /// That read of the host comes after the copies were first seen, so the copy of a Propagation
    /// that was created in between cannot pass for an orphan.
    pub async fn prune(&self, scope: &Scope, agreed: &PruneList) -> Result<Vec<Pruned>, Error> {
        let mut scope = scope.clone();
        let members: BTreeSet<_> = agreed.deletable().map(|it| it.member.to_string()).collect();
        if members.is_empty() {
            return Ok(Vec::new());
        }
        // Skip the members with nothing to delete, which may be dead. Only the brake needs them all.
        if agreed.deletable().all(|it| it.reason != Reason::Braked) {
            scope.members = members.into_iter().collect();
        }
        let (fleet, again) = self.read_for_pruning(&scope).await?;
        let identity =
            |it: &PruneCandidate| (it.member.clone(), it.key.clone(), it.version.clone());
        let confirmed: HashSet<_> = again.deletable().map(identity).collect();
        let deletions = fleet.read().map(async |(member, client, _)| {
            let here = agreed.deletable().filter(|it| it.member == member.name);
            let deletable = here.filter(|it| confirmed.contains(&identity(it))).collect();
            (&member.name, delete(client, deletable).await)
        });
        let outcomes: HashMap<_, _> = self.for_each_member("Deleting", deletions).await;
        let pruned = agreed.deletable().map(|candidate| {
            let (name, key) = (&candidate.member, &candidate.key);
            let deleted = outcomes.get(name).and_then(|it| it.get(key));
            let outcome = match (deleted, fleet.members.get(name)) {
                (Some(outcome), _) => outcome.clone().map_err(|error| error.to_string()),
                (None, Some(Err(problem))) => Err(problem.message.clone()),
                (None, _) => Err(CHANGED.into()),
            };
            (candidate.clone(), outcome)
        });
        Ok(pruned.collect())
    }

    async fn read_for_pruning(&self, scope: &Scope) -> Result<(FleetView, PruneList), Error> {
        let fleet = self.read_fleet(scope.clone()).await?;
        let mut list = PruneList::default();
        let reasons = match scope.object {
            Some(_) => HashMap::new(),
            None => {
                let living = living_namespaces(&self.host).await;
                fleet.left_unpruned(
                    &living.map_err(|it| Error::host("list namespaces", it))?,
                    &mut list,
                )
            }
        };
        let mut recreating = BTreeSet::new();
        list.other_namespaces =
            fleet.read().flat_map(|(.., it)| it.other_namespaces.clone()).collect();
        for view @ CopyView { member, key, compared, .. } in fleet.copies() {
            let Some(copy) = compared.copy.as_ref().filter(|it| !it.terminating) else { continue };
            let is_orphan =
                compared.states.iter().any(|(_, it)| it.sync_state == SyncState::Orphaned);
            let unpruned = reasons.get(&(member.name.clone(), key.clone()));
            let (reason, kept) = match (&scope.object, unpruned) {
                (Some(source), _) if compared.source.as_ref() == Some(source) => {
                    recreating.extend(recreating_owners(view));
                    (Reason::Source, None)
                }
                (None, Some(verdict)) => verdict.clone(),
                (None, None) if is_orphan && fleet.covers(&copy.owner) => {
                    let claimant = fleet.snapshot.claimant(member, key);
                    (Reason::Orphaned, claimant.map(|it| format!("{} may want it", it.describe())))
                }
                _ => continue,
            };
            let mut it =
                PruneCandidate::new(&member.name, key, copy, reason, scope.include_protected);
            it.kept = member.why_read_only().map(|ban| ban.message).or(kept).or(it.kept);
            list.candidates.push(it);
        }
        list.warnings.extend(recreating.into_iter().map(|owner| {
            format!(
                "{} still wants these copies, so the operator would put them straight back; first delete the source, take it out of the Propagation, or set spec.suspend",
                owner.describe()
            )
        }));
        let unread =
            fleet.read_failures().map(|(name, it)| format!("{name} is unknown: {}", it.message));
        list.unknown.extend(unread);
        Ok((fleet, list))
    }
}

impl FleetView {
    /// The unwanted copies that the operator does not delete by itself: why each is listed, and
    /// why the planner keeps it, if it does.
    fn left_unpruned(
        &self,
        living: &HashSet<String>,
        list: &mut PruneList,
    ) -> HashMap<(MemberName, ObjectKey), (Reason, Option<String>)> {
        let mut reasons = HashMap::new();
        for (owner, copies) in self.by_owner(&[SyncState::Unwanted]) {
            let Some(plan) = self.snapshot.plan(owner) else { continue };
            let pruning = self.pruning(owner);
            let [due, braked] = [pruning.delete, pruning.braked].map(|list| {
                list.into_iter().map(|(name, key, _)| (name, key)).collect::<HashSet<_>>()
            });
            let error = plan.problems.first().map(Problem::one_line);
            let error = error.map(|it| format!("its owner has an error: {it}"));
            let hold = error.or(pruning.hold.map(|hold| hold.message));
            let mut unlisted = 0;
            for CopyView { member, key, compared, .. } in copies {
                let place = (member.name.clone(), key.clone());
                let origin = compared.source.as_ref().map_or("", ObjectKey::namespace);
                let namespace_is_gone = !origin.is_empty() && !living.contains(origin);
                let verdict = match (braked.contains(&place), due.contains(&place)) {
                    (true, _) | (_, true) if self.scope.always_prune => (Reason::Unwanted, None),
                    (true, _) => (Reason::Braked, None),
                    (_, true) if namespace_is_gone => (Reason::NamespaceGone, None),
                    (_, false) if plan.policy.spec.prune => {
                        let own = compared.states_of(owner).find_map(|it| it.problem.as_ref());
                        let why = own.map(|it| it.message.clone()).or_else(|| hold.clone());
                        let otherwise = "its owner is suspended, or only observes";
                        (Reason::Unwanted, why.or(Some(otherwise.into())))
                    }
                    _ => {
                        unlisted += 1;
                        continue;
                    }
                };
                reasons.insert(place, verdict);
            }
            if unlisted > 0 {
                let unlisted =
                    format!("{} no longer wants {unlisted} of its copies", owner.describe());
                list.warnings.push(format!("{unlisted}; --unwanted takes them in"));
            }
        }
        reasons
    }
}

/// The Propagations that would write the copy again once it is deleted.
fn recreating_owners(CopyView { fleet, member, compared, .. }: CopyView<'_>) -> Vec<&Owner> {
    let writes = |owner: &Owner| {
        let spec = fleet.snapshot.plan(owner).map(|plan| &plan.policy.spec);
        spec.is_some_and(|spec| !spec.suspend && spec.mode != Mode::Observe)
    };
    let wanting = compared.states.iter().filter(|(owner, state)| match state.sync_state {
        SyncState::Synced | SyncState::Pending | SyncState::Drifted => writes(owner),
        SyncState::Held => fleet.unresolved.contains_key(owner) && writes(owner),
        _ => false,
    });
    wanting.filter(|_| member.why_read_only().is_none()).map(|(owner, _)| owner).collect()
}
