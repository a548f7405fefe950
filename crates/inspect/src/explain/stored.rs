//! An explanation from stored statuses, for a caller who may not look into the members.

use std::sync::Arc;

use confed_api::{MemberEntry, Problem};
use confed_client::Cluster;
use confed_live::host::LiveHost;
use confed_model::{ObjectKey, Reason};
use confed_planner::{Installation, Plan, Policy};

use super::{CopyExplanation, Explanation, MemberExplanation, PropagationExplanation, describe};
use crate::{HostResources, PropagationRow, plans::items};

/// Explains `key` by the Propagations in `resources`, in `members` or else in all that they list.
pub async fn from_status(
    host: &Cluster,
    installation: &Installation,
    resources: &HostResources,
    key: &ObjectKey,
    members: &[String],
) -> Explanation {
    let (rows, policies): (Vec<_>, Vec<_>) = (resources.propagations.iter())
        .filter_map(|it| Some((PropagationRow::of(it), Arc::new(Policy::decode(it).ok()?))))
        .unzip();
    let plans = LiveHost::new(host, &[]).plans(installation, &policies).await;
    let (on_host, object) = describe::on_host(host, key).await;
    let mut explanation =
        Explanation { object: key.to_string(), on_host, ..Explanation::default() };
    for (plan, row) in plans.iter().zip(&rows) {
        if let Some((via, names)) = take(plan, key, object.is_some()) {
            explanation.propagations.push(propagation(plan, row, via, &names, members));
        } else if object.is_some() {
            explanation.passed_over.extend(describe::passed_over(plan, key));
        }
    }
    explanation
}

/// One of the objects that `policy` takes, as far as the caller may read them on the host.
pub async fn any_source(
    host: &Cluster,
    installation: &Installation,
    policy: Policy,
) -> Option<ObjectKey> {
    let plans = LiveHost::new(host, &[]).plans(installation, &[Arc::new(policy)]).await;
    plans.iter().flat_map(items).map(|item| &item.source).min().cloned()
}

/// How `plan` takes `key`, and the keys of the copy and of its source.
fn take(plan: &Plan, key: &ObjectKey, is_readable: bool) -> Option<(String, [ObjectKey; 2])> {
    let (spec, owner) = (&plan.policy.spec, &plan.policy.owner);
    let found = items(plan).filter(|item| item.source == *key || item.key == *key);
    if let Some(item) = found.min_by_key(|item| &item.key) {
        return Some((describe::via(spec, item, key), [item.key.clone(), item.source.clone()]));
    }
    // The caller may be allowed to read the Propagation, and not its sources.
    let is_hidden =
        !is_readable && plan.problems.iter().any(|it| it.reason == Reason::SourceUnreadable);
    spec.sources.iter().enumerate().filter(|_| is_hidden).find_map(|(at, rule)| {
        if rule.unpack.is_some() {
            let via = format!("if it is in the bundle of sources[{at}], which you may not read");
            let may_hold = rule.copied_kinds().contains(key.kind());
            return may_hold.then(|| (via, [key.clone(), key.clone()]));
        }
        let namespace = owner.namespace().or(rule.namespace.as_deref());
        if rule.group_kind() != *key.kind() || namespace.is_some_and(|it| it != key.namespace()) {
            return None;
        }
        let Some(name) = &rule.name else {
            let via = format!("if sources[{at}] selects it, which you may not read");
            return Some((via, [key.clone(), key.clone()]));
        };
        let keys = [rule.rename.as_ref().unwrap_or(name), name]
            .map(|name| ObjectKey::new(key.kind().clone(), key.namespace(), name));
        keys.contains(key).then(|| (format!("sources[{at}] names it"), keys))
    })
}

fn propagation(
    plan: &Plan,
    row: &PropagationRow,
    via: String,
    keys: &[ObjectKey; 2],
    members: &[String],
) -> PropagationExplanation {
    let status = &row.status;
    let names = keys.each_ref().map(ObjectKey::to_string);
    let is_listed = |name: &String| status.members.iter().any(|entry| entry.name == *name);
    let concerns = |it: &&Problem| it.object.is_empty() || names.contains(&it.object);
    let mut blockers = describe::blockers(&plan.policy.spec, row);
    if row.ready().is_none() {
        blockers.push("the operator has not looked at its present spec".into());
    }
    let general = status.problems.iter().filter(concerns).filter(|it| !is_listed(&it.member));
    blockers.extend(general.map(Problem::one_line));

    let explained = |entry: &MemberEntry| {
        let mut own = status.problems.iter().filter(concerns).filter(|it| it.member == entry.name);
        let (reason, note) = match own.next() {
            Some(problem) => (problem.reason.clone(), Some(problem.message.clone())),
            None if entry.state == "Synced" => (Reason::default(), None),
            None => {
                let note =
                    "that is the member's state; the status has no problem with this copy there";
                (entry.reason.clone(), Some(note.into()))
            }
        };
        let (object, state, notes) = (names[0].clone(), entry.state.clone(), Vec::from_iter(note));
        let mut copy = CopyExplanation { object, state, reason, notes, ..Default::default() };
        if !entry.revision.is_empty() {
            copy.notes
                .push(format!("it holds revision {}, in stage {}", entry.revision, entry.stage));
        }
        let named = plan.policy.spec.placement.named().any(|name| name == entry.name);
        let why =
            if named { "the placement names it" } else { "the placement's selector matches it" };
        let (name, copies) = (entry.name.clone(), vec![copy]);
        MemberExplanation { name, chosen: true, why: why.into(), unknown: None, copies }
    };
    let asked = status.members.iter().filter(|it| members.is_empty() || members.contains(&it.name));
    let unlisted = members.iter().filter(|name| !is_listed(name)).map(|name| MemberExplanation {
        name: name.clone(),
        // A capped status does not tell whether the member is chosen.
        why: if row.is_capped() { "" } else { "the status does not list it" }.into(),
        unknown: row.is_capped().then(|| "the status lists only the worst members".into()),
        ..MemberExplanation::default()
    });
    let mut explanations: Vec<_> = asked.map(explained).chain(unlisted).collect();
    explanations.sort_by(|one, other| one.name.cmp(&other.name));
    let propagation = row.owner().describe();
    PropagationExplanation { propagation, via, blockers, notes: Vec::new(), members: explanations }
}
