//! Who gets a key that several Propagations want.

use std::collections::HashMap;

use confed_api::{Mode, Problem, SourceRollout};
use confed_model::{ObjectKey, Owner};
use smallvec::SmallVec;

use crate::{
    Item, Member, Plan, Snapshot,
    budget::{RENDERED_PER_KEY, override_cost, too_many_renders},
    copy::Body,
    plan::Intent,
};

/// The copy that one Propagation wants at one key in one member.
pub(crate) struct DesiredCopy<'a> {
    pub(crate) federation: &'a str,
    pub(crate) key: &'a ObjectKey,
    pub(crate) plan: &'a Plan,
    pub(crate) item: &'a Item,
    /// Where the source of this member's copy is.
    pub(crate) source: &'a ObjectKey,
    pub(crate) body: Result<Body, Problem>,
}

impl DesiredCopy<'_> {
    pub(crate) fn owner(&self) -> &Owner {
        &self.plan.policy.owner
    }

    pub(crate) fn only_observes(&self) -> bool {
        self.plan.policy.spec.mode == Mode::Observe
    }

    /// Whether the source has `replace: true` in the present spec, which also counts for an earlier revision.
    pub(crate) fn allows_replacement(&self) -> bool {
        let source =
            self.plan.item(&self.item.key).and_then(|item| self.plan.policy.source(item.rule()));
        source.is_some_and(|source| source.replace)
    }

    /// Whether a change to it waits while the windows of `member` are closed. A revision has waited
    /// already, and a rotated Secret must not be left to expire.
    pub(crate) fn waits_for_windows(&self, member: &Member) -> bool {
        let staged = self.plan.due(&member.name)[1].and_then(|it| it.items.get(&self.item.key));
        let choice = self.plan.policy.source(self.item.rule()).and_then(|source| source.rollout);
        !staged.is_some_and(|item| std::ptr::eq(&**item, self.item))
            && (!self.key.kind().is_secret() || choice == Some(SourceRollout::Staged))
    }

    /// Whether the copy of `winner` serves this want too. A rollout needs the copy for itself.
    pub(crate) fn agrees_with(&self, winner: &Self) -> bool {
        self.body.is_ok() && self.body == winner.body && self.plan.policy.spec.rollout.is_none()
    }
}

/// Who owns a key.
pub(crate) enum Ownership<'a, 'b> {
    /// This Propagation writes the copy, with this body.
    Won(&'b DesiredCopy<'a>, &'b Body),
    /// The key is reserved for its present owner or for a rollout, which has no body for it now.
    Reserved(&'b Owner),
    /// No Propagation would write the copy.
    Free,
}

impl Snapshot {
    pub(crate) fn wants<'a>(
        &'a self,
        member: &Member,
        key: &'a ObjectKey,
    ) -> SmallVec<[DesiredCopy<'a>; 1]> {
        let federation = &self.installation().federation;
        let (mut plans, mut rendered) = (self.plans_for(key), 0);
        let is_shared = plans.len() > 1;
        // Whoever is first to get the key is first to be rendered.
        plans.sort_unstable_by_key(|&plan| {
            let owner = &plan.policy.owner;
            (owner.namespace().is_some(), &plan.policy.created, owner)
        });
        let wanting = plans.into_iter().filter_map(|plan| {
            let Intent::Wants(content, item) = plan.intent(member, key) else { return None };
            let mut overrides = content.overrides_for(item, member).peekable();
            let is_costly = is_shared && (item.substitute || overrides.peek().is_some());
            let own = item.for_member(member).unwrap_or(item);
            let body = member.admit(key).and_then(|()| match &own.body {
                Ok(_) if is_costly && rendered > RENDERED_PER_KEY => Err(too_many_renders()),
                Ok(body) if is_costly => {
                    rendered += body.size();
                    rendered += overrides.map(|(_, rule)| override_cost(rule)).sum::<usize>();
                    content.render(item, member, key)
                }
                _ => content.render(item, member, key),
            });
            Some(DesiredCopy { federation, key, plan, item, source: &own.source, body })
        });
        wanting.collect()
    }

    /// A rollout beats whoever else copies the same source. Otherwise a ClusterPropagation beats a
    /// Propagation, then the present owner wins, then the older.
    pub(crate) fn ownership<'a, 'b>(
        &'b self,
        member: &Member,
        key: &ObjectKey,
        wants: &'b [DesiredCopy<'a>],
        present: Option<&'b Owner>,
    ) -> Ownership<'a, 'b> {
        let mut awaited = None;
        let plans =
            self.plans_for(key).into_iter().chain(present.and_then(|owner| self.plan(owner)));
        let staged: Vec<_> = plans.filter(|plan| plan.policy.spec.rollout.is_some()).collect();
        let mut by_source = HashMap::new();
        let writers = wants
            .iter()
            .filter(|want| !want.only_observes())
            .filter(|want| {
                let source = want.source;
                let find = || Self::rollout_of(&staged, member, key, source, present);
                let rollout = if staged.is_empty() {
                    None
                } else {
                    *by_source.entry(source).or_insert_with(find)
                };
                let rollout = rollout.filter(|owner| *owner != want.owner());
                awaited = awaited.or(rollout);
                rollout.is_none()
            })
            .filter_map(|want| Some((want, want.body.as_ref().ok()?)));
        let best = writers.min_by_key(|(want, _)| {
            let owner = want.owner();
            (owner.namespace().is_some(), Some(owner) != present, &want.plan.policy.created, owner)
        });
        let outranks = |want: &DesiredCopy, holder: &Owner| {
            want.owner().namespace().is_none() && holder.namespace().is_some()
        };
        let holder =
            present.filter(|owner| match wants.iter().find(|want| want.owner() == *owner) {
                Some(want) => want.body.is_err(),
                None => self.holds(owner, member, key),
            });
        match best.filter(|(want, _)| holder.is_none_or(|holder| outranks(want, holder))) {
            Some((want, body)) => Ownership::Won(want, body),
            None => holder.or(awaited).map_or(Ownership::Free, Ownership::Reserved),
        }
    }

    /// The one of the rollouts in `plans` that decides when `source` reaches `key` in `member`.
    /// Another Propagation that wrote it there would take it past the stages.
    fn rollout_of<'a>(
        plans: &[&'a Plan],
        member: &Member,
        key: &ObjectKey,
        source: &ObjectKey,
        present: Option<&Owner>,
    ) -> Option<&'a Owner> {
        let rollouts = plans.iter().copied().filter(|plan| {
            let policy = &plan.policy;
            if policy.spec.mode == Mode::Observe || !plan.placed(&member.name).may_be_placed() {
                return false;
            }
            let due = plan.due(&member.name).into_iter().flatten();
            let mut contents = due.chain([&plan.immediate, &plan.staged]);
            match contents.find_map(|content| content.item_at(member, key)) {
                Some(item) => item.source_in(member) == source,
                // While the operator starts and reads the rollout's sources, its copy must not change owner.
                None => {
                    plan.sources_may_have(member, key)
                        && policy.owner.namespace().is_none_or(|own| own == source.namespace())
                }
            }
        });
        let first = rollouts.map(|plan| &*plan.policy).min_by_key(|policy| {
            let owner = &policy.owner;
            (Some(owner) != present, owner.namespace().is_some(), &policy.created, owner)
        });
        first.map(|policy| &policy.owner)
    }

    /// Whether `owner` keeps `key` although it wants no copy there now. A suspended Propagation keeps all its keys.
    fn holds(&self, owner: &Owner, member: &Member, key: &ObjectKey) -> bool {
        self.is_undecodable(owner)
            || self.plan(owner).is_some_and(|plan| {
                plan.policy.spec.suspend || matches!(plan.intent(member, key), Intent::Holds)
            })
    }
}
