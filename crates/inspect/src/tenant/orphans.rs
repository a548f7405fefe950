//! Both sides of a tenant's `confed prune`.

use std::collections::{BTreeSet, HashMap};

use confed_api::{TenantAction, TenantRequestSpec};
use confed_cluster_registry::StoredMember;
use confed_model::{Digest, Kind, ObjectKey, Owner};
use confed_planner::{Member, active_namespace_labels};
use jiff::Timestamp;

use super::Tenant;
use crate::{Error, Inspector, PruneCandidate, PruneList, Pruned, Scope, prune::CHANGED};

/// Keeps an answer and the request that follows it within the size of one object.
const MAX_LISTED: usize = 2000;

/// The answer to `DeleteOrphans`: the IDs that were still listed, each with why it stays, if it does.
type Outcomes = HashMap<String, Option<String>>;

fn id(copy: &PruneCandidate) -> String {
    let text = format!("{} {} {}", copy.member, copy.key, copy.version);
    format!("{:.32}", Digest::of_bytes(text.as_bytes()).to_string())
}

fn request(action: TenantAction, scope: &Scope) -> TenantRequestSpec {
    TenantRequestSpec {
        action,
        propagation: scope.owner.as_ref().map(|owner| owner.name().into()),
        members: scope.members.clone(),
        unwanted: scope.always_prune,
        ..TenantRequestSpec::default()
    }
}

/// Keeps the copies in members whose windows are closed at `now`, which no tenant can lift.
fn keep_while_closed(list: &mut PruneList, members: impl Iterator<Item = Member>, now: Timestamp) {
    let closed: HashMap<_, _> =
        members.filter_map(|it| Some((it.name.clone(), it.closure(now)?.message))).collect();
    for copy in list.candidates.iter_mut().filter(|copy| copy.kept.is_none()) {
        copy.kept = closed.get(&copy.member).cloned();
    }
}

impl Tenant<'_> {
    /// Has the operator list what `confed prune` would delete of `scope`, in this namespace.
    pub async fn prune_list(self, scope: &Scope) -> Result<PruneList, Error> {
        let mut list: PruneList = self.ask(request(TenantAction::ListOrphans, scope)).await?;
        let delete = request(TenantAction::DeleteOrphans, scope);
        for kind in BTreeSet::from_iter(list.candidates.iter().map(|it| it.key.kind().clone())) {
            if !self.is_admitted(&delete, &kind).await? {
                let refusal = format!("you may not delete a {kind} in {}", self.namespace);
                for copy in list.candidates.iter_mut().filter(|it| *it.key.kind() == kind) {
                    copy.kept.get_or_insert(refusal.clone());
                }
            }
        }
        Ok(list)
    }

    /// Has the operator delete those of `agreed` that it still lists, at the same version.
    pub async fn prune(self, scope: &Scope, agreed: &PruneList) -> Result<Vec<Pruned>, Error> {
        let kinds: BTreeSet<_> = agreed.deletable().map(|it| it.key.kind().to_string()).collect();
        if kinds.is_empty() {
            return Ok(Vec::new());
        }
        let mut spec = request(TenantAction::DeleteOrphans, scope);
        (spec.kinds, spec.copies) = (Vec::from_iter(kinds), agreed.deletable().map(id).collect());
        let mut outcomes: Outcomes = self.ask(spec).await?;
        let pruned = agreed.deletable().map(|copy| {
            let failure = outcomes.remove(&id(copy)).unwrap_or_else(|| Some(CHANGED.into()));
            (copy.clone(), failure.map_or(Ok(()), Err))
        });
        Ok(pruned.collect())
    }
}

impl Inspector {
    pub(super) async fn list_orphans(
        &self,
        namespace: &str,
        spec: &TenantRequestSpec,
    ) -> Result<PruneList, Error> {
        let (_, mut list) = self.tenants_list(namespace, spec).await?;
        let all = list.candidates.len();
        if all > MAX_LISTED {
            let warning =
                format!("these are {MAX_LISTED} of {all} copies; run this again for more");
            list.warnings.push(warning);
            list.candidates.truncate(MAX_LISTED);
        }
        for why in list.candidates.iter_mut().flat_map(|copy| &mut copy.kept) {
            *why = why.replace("add --include-protected", "ask an administrator");
        }
        Ok(list)
    }

    pub(super) async fn delete_orphans(
        &self,
        namespace: &str,
        spec: &TenantRequestSpec,
    ) -> Result<Outcomes, Error> {
        let (scope, mut list) = self.tenants_list(namespace, spec).await?;
        let agreed: BTreeSet<_> = spec.copies.iter().collect();
        list.candidates.retain(|copy| {
            copy.key.namespace() == namespace
                && spec.kinds.iter().any(|kind| kind == copy.key.kind().as_str())
                && agreed.contains(&id(copy))
        });
        let pruned = self.prune(&scope, &list).await?;
        let deleted = pruned.iter().filter(|(_, outcome)| outcome.is_ok());
        for (PruneCandidate { member, key, owner, .. }, _) in deleted {
            tracing::info!(%member, copy = %key, propagation = %owner, "deleted at a tenant's request");
        }
        Ok(pruned.into_iter().map(|(copy, outcome)| (id(&copy), outcome.err())).collect())
    }

    /// The scope of `spec`, within the members that `namespace` may reach, and what may be pruned now.
    async fn tenants_list(
        &self,
        namespace: &str,
        spec: &TenantRequestSpec,
    ) -> Result<(Scope, PruneList), Error> {
        let object = self.host.get(&ObjectKey::new(Kind::namespace(), "", namespace)).await;
        let object = object.map_err(|error| Error::host("read the namespace", error))?;
        let labels = object.as_ref().and_then(active_namespace_labels);
        let mut allowed = self.members().await?;
        allowed.retain(|it| {
            self.installation.allows(&Member::new(&it.member), namespace, labels.as_ref())
                == Some(true)
        });
        let chosen = crate::select_members(&allowed, &spec.members, StoredMember::name)?;
        let scope = Scope {
            namespace: Some(namespace.into()),
            owner: spec.propagation.as_ref().map(|name| Owner::new(Some(namespace), name)),
            members: chosen.iter().map(|member| member.name().into()).collect(),
            always_prune: spec.unwanted,
            ..Scope::default()
        };
        // A scope that names no member would be about all.
        if chosen.is_empty() {
            return Ok((scope, PruneList::default()));
        }
        let mut list = self.prune_list(&scope).await?;
        let members = self.members().await?.into_iter().map(|it| Member::new(&it.member));
        keep_while_closed(&mut list, members, Timestamp::now());
        Ok((scope, list))
    }
}

#[cfg(test)]
mod tests {
    use confed_model::Reason;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_tenant_deletes_nothing_in_a_member_whose_windows_are_closed() {
        let night = json!([{"kind": "Deny", "schedule": "0 0 * * *", "duration": "1h"}]);
        let members = [("eu", night), ("us", json!([]))].map(|(name, windows)| {
            let spec = json!({"credentials": {"secretName": name}, "windows": windows});
            Member::new(&from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap())
        });
        let candidates = members.iter().map(|member| PruneCandidate {
            member: member.name.clone(),
            key: ObjectKey::new(Kind::config_map(), "shop", "app"),
            owner: "shop/p".into(),
            reason: Reason::Orphaned,
            kept: None,
            version: "1".into(),
            phase: None,
        });
        let mut list = PruneList { candidates: candidates.collect(), ..PruneList::default() };
        keep_while_closed(&mut list, members.into_iter(), Timestamp::UNIX_EPOCH);
        assert!(list.deletable().map(|it| it.member.as_str()).eq(["us"]));
        assert!(list.candidates[0].kept.as_ref().unwrap().contains("closed until"));
    }
}
