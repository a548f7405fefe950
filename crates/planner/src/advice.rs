//! Parts of a spec that have no effect, and so are probably mistakes. They hold nothing up.

use confed_api::{Placement, Problem};

use crate::{Placed, Plan, Snapshot};

/// Members that the placement names in vain. One that only a selector matched is told of only if none is placed.
pub(crate) fn placement_problems(snapshot: &Snapshot, plan: &Plan) -> Vec<Problem> {
    let placement = &plan.policy.spec.placement;
    let unknown = unknown_members(snapshot, placement);
    let none_placed = plan.placed_members().next().is_none();
    let shut_out = (plan.placed.iter())
        .filter(|(name, placed)| {
            **placed == Placed::NotAllowed
                && (none_placed || placement.named().any(|named| named == name.as_str()))
        })
        .map(|(name, _)| {
            let namespace = plan.policy.owner.namespace().unwrap_or_default();
            Problem::new(
                "NamespaceNotAllowed",
                format!("the member's allowedNamespaces does not take in {namespace}"),
            )
            .in_member(name)
        });
    let mut problems: Vec<_> = unknown.chain(shut_out).collect();
    problems.sort();
    problems.dedup();
    problems
}

/// Members that a stage names in vain. The one that was meant goes in a later stage.
pub(crate) fn stage_problems<'a>(
    snapshot: &'a Snapshot,
    plan: &'a Plan,
) -> impl Iterator<Item = Problem> + 'a {
    let stages = plan.policy.spec.rollout.iter().flat_map(|rollout| &rollout.stages);
    stages.flat_map(|stage| {
        let about = format!("stage {}", stage.name);
        unknown_members(snapshot, &stage.placement).map(move |problem| problem.about(&about))
    })
}

fn unknown_members<'a>(
    snapshot: &'a Snapshot,
    placement: &'a Placement,
) -> impl Iterator<Item = Problem> + 'a {
    placement.named().filter(|name| snapshot.member(name).is_none()).map(|name| {
        let message = format!(
            "there is no MemberCluster {name}; check the name, or add it with `confed join`"
        );
        Problem::new("UnknownMember", message).in_member(name)
    })
}

/// Overrides that name a member that does not exist, or fit none of the sources.
pub(crate) fn idle_overrides<'a>(
    snapshot: &'a Snapshot,
    plan: &'a Plan,
) -> impl Iterator<Item = Problem> + 'a {
    let items = || plan.immediate.items.values().chain(plan.staged.items.values());
    let known = plan.gaps.is_empty() && items().next().is_some();
    plan.policy.spec.overrides.iter().enumerate().filter_map(move |(position, rule)| {
        let mut named = rule.placement.iter().flat_map(|placement| placement.named());
        let why = match named.find(|name| snapshot.member(name).is_none()) {
            Some(name) => format!("there is no MemberCluster {name}; check the name"),
            None if known && !items().any(|item| item.is_changed_by(rule)) => {
                "it fits no source; source takes the name on the host, and data is for ConfigMaps"
                    .into()
            }
            None => return None,
        };
        Some(Problem::new("OverrideUnused", why).about(format!("overrides[{position}]")))
    })
}
