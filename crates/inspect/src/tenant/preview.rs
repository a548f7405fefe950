//! What unapplied objects would change, as far as the host's objects show it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use confed_api::{MemberCluster, MemberClusterSpec, Problem};
use confed_client::Query;
use confed_live::host::{self as live, LiveHost, list, policy_kinds};
use confed_manifest::{Manifest, kind_of};
use confed_model::Reason;
use confed_planner::{Content, Installation, Plan, Policy};
use serde_json::{Value, json};

use super::Tenant;
use crate::{
    Diff, Error, Inspector, PropagationRow, plans::items, revision_diff::Disclosure,
    rollouts::broken_file_notes,
};

impl Tenant<'_> {
    /// Compares what the namespace's Propagations copy now with what they would after `manifests`.
    /// No member is read. `operator_namespace` is only named.
    pub async fn preview(
        self,
        manifests: Vec<Manifest>,
        operator_namespace: &str,
        show_secrets: bool,
    ) -> Result<Diff, Error> {
        let Self { host, namespace } = self;
        let [propagation, _] = policy_kinds();
        let stored = list(host, &Query::new(propagation.clone()).in_namespace(namespace)).await;
        let stored = stored
            .map_err(|it| Error::host(format!("list the Propagations in {namespace}"), it))?;
        let written = manifests.iter().map(|it| &it.object).filter(|it| kind_of(it) == propagation);
        // The caller cannot read which kinds are allowed. The host refuses a Propagation with another.
        let policies = stored.iter().chain(written).filter_map(|it| Policy::decode(it).ok());
        let installation =
            Installation::new("", operator_namespace, policies.flat_map(|it| it.listed_kinds()));
        let inspector = Inspector {
            host: host.clone(),
            installation,
            timeout: Default::default(),
            progress: |_| {},
        };
        let unapplied = inspector.check_unapplied(manifests, namespace, true).await?;
        if !unapplied.members.is_empty()
            || unapplied.propagations.iter().any(|it| Policy::owner_of(it).namespace().is_none())
        {
            return Err(Error::Forbidden(format!(
                "to preview a MemberCluster or ClusterPropagation, you need to read {operator_namespace}"
            )));
        }

        let members = match live::members(host).await {
            Ok(members) => members,
            Err(_) => members_by_name(&stored, &unapplied.propagations),
        };
        let mut sources = LiveHost::new(host, &members);
        let before = plans(&mut sources, &inspector.installation, stored.iter()).await;
        for (key, object) in &unapplied.sources {
            sources.add_unapplied(key.clone(), object.clone());
        }
        let objects = stored.iter().chain(&unapplied.propagations);
        let after = plans(&mut sources, &inspector.installation, objects).await;

        let mut diff = Diff { notes: unapplied.warnings.clone(), ..Diff::default() };
        let (disclosure, mut is_taken) = (Disclosure { kinds: None, show_secrets }, false);
        for (name, new) in &after {
            let (old, owner) = (before.get(name), &new.policy.owner);
            let contents = [old.map(merged).unwrap_or_default(), merged(new)];
            let specs = [old, Some(new)]
                .map(|it| it.map_or(Value::Null, |it| json!({"spec": it.policy.spec})));
            let may_take = |kind| !new.is_complete() && new.policy.listed_kinds().contains(kind);
            let takes = unapplied.has_source_of(new)
                || unapplied.sources.keys().any(|key| may_take(key.kind()))
                || unapplied.propagations.iter().any(|it| Policy::owner_of(it) == *owner);
            if !takes && contents[0] == contents[1] {
                continue;
            }
            is_taken = true;
            let listed = diff.changes.len();
            if specs[0] != specs[1] {
                diff.add_spec(owner, specs, contents.each_ref(), disclosure);
            }
            diff.add_objects(&contents[0], &contents[1], disclosure);
            // Only the placement needs the Namespace, which a tenant often may not read.
            let is_relevant =
                |it: &&Problem| it.reason != Reason::SourceUnreadable || !new.is_complete();
            for problem in new.problems.iter().filter(is_relevant) {
                diff.unknown.push(format!("{}: {}", owner.describe(), problem.one_line()));
            }
            if let Some(old) = old {
                diff.notes.extend(broken_file_notes(&old.staged, new, &[]));
            }
            let row = stored.iter().map(PropagationRow::of).find(|row| row.owner() == *owner);
            let placed = row.and_then(|it| it.status.member_counts).map(|it| it.placed);
            if let Some(placed) = placed.filter(|_| diff.changes.len() > listed) {
                diff.notes.push(format!("{} now reaches {placed} member(s)", owner.describe()));
            }
        }
        diff.notes.push(match is_taken {
            true => "this compares your files with the host, before overrides; the members were not read".into(),
            false => "no Propagation of this namespace takes these objects; check their labels".into(),
        });
        Ok(diff)
    }
}

/// The members that the `stored` statuses list, for a caller who may not read the MemberClusters.
/// There are none if a status is cut short, or if the name of a source takes more than a member's name.
fn members_by_name(stored: &[Value], unapplied: &[Value]) -> Vec<MemberCluster> {
    let sources = stored.iter().chain(unapplied).filter_map(|it| it["spec"]["sources"].as_array());
    let needs_more = (sources.flatten().filter_map(|it| it["name"].as_str()))
        .any(|name| name.replace("${member.name}", "").contains("${member."));
    let mut names = BTreeSet::new();
    for row in stored.iter().map(PropagationRow::of) {
        if needs_more || row.is_capped() {
            return Vec::new();
        }
        names.extend(row.status.members.into_iter().map(|member| member.name));
    }
    names.iter().map(|name| MemberCluster::new(name, MemberClusterSpec::with_secret(""))).collect()
}

/// The plans of `objects`, by name. Of two with one name, the later counts.
async fn plans(
    sources: &mut LiveHost,
    installation: &Installation,
    objects: impl Iterator<Item = &Value>,
) -> BTreeMap<String, Plan> {
    let policies: Vec<_> = objects.filter_map(|it| Policy::decode(it).ok()).map(Arc::new).collect();
    let plans = sources.plans(installation, &policies).await;
    plans.into_iter().map(|plan| (plan.policy.owner.name().into(), plan)).collect()
}

fn merged(plan: &Plan) -> Content {
    Content::new(items(plan).cloned(), Vec::new(), None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statuses_stand_in_for_the_members_only_where_names_suffice() {
        let names = |source: &str, placed: u32| {
            let stored = json!({
                "metadata": {"name": "p", "namespace": "shop"},
                "spec": {"sources": [{"kind": "Secret", "name": source}], "placement": {}},
                "status": {
                    "members": [{"name": "eu-1", "state": "Synced"}],
                    "memberCounts": {"placed": placed, "synced": 1, "unreachable": 0},
                },
            });
            Vec::from_iter(
                members_by_name(&[stored], &[]).into_iter().filter_map(|it| it.metadata.name),
            )
        };
        assert_eq!(names("db-${member.name}", 1), ["eu-1"]);
        assert!(names("db-${member.name}", 101).is_empty());
        assert!(names("db-${member.labels.site:-any}", 1).is_empty());
    }
}
