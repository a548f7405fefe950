//! An explanation from live reads of the members.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use confed_api::{Mode, Problem};
use confed_model::{MemberName, ObjectKey, Observed, Reason, Verification};
use confed_planner::{CopyState, Item, Plan, SyncState};

use super::{
    CopyExplanation, Explanation, MemberExplanation, PropagationExplanation,
    consumers::{self, Consumers},
    describe,
};
use crate::{
    Error, FleetView, Inspector, Scope, compare::due_item, copy_view::CopyView,
    last_writer::last_writer,
};

impl Inspector {
    /// Explains `key`, a source or a copy, in `members` or else in all.
    pub async fn explain(&self, key: &ObjectKey, members: &[String]) -> Result<Explanation, Error> {
        let fleet = self.read_copies(key, members).await?;
        let searches = fleet.read().map(async |(member, client, held)| {
            let found = held.comparisons.iter();
            let keys = found.filter(|(_, it)| it.object.is_some() || !it.states.is_empty());
            (&member.name, consumers::find(client, keys.map(|(key, _)| key).collect()).await)
        });
        let consumers = self.for_each_member("Finding workloads", searches).await;
        let (on_host, object) = describe::on_host(&self.host, key).await;
        let explainer = Explainer { fleet: &fleet, key, consumers };
        let mut explanation =
            Explanation { object: key.to_string(), live: true, on_host, ..Explanation::default() };
        for plan in fleet.plans() {
            if let Some(item) = explainer.item_in(plan) {
                explanation.propagations.push(explainer.propagation(plan, item));
            } else if object.is_some() {
                explanation.passed_over.extend(describe::passed_over(plan, key));
            }
        }
        explanation.leftovers = explainer.leftovers(explanation.propagations.is_empty());
        if object.is_none() {
            let other_namespaces = fleet.read().flat_map(|(.., held)| &held.other_namespaces);
            explanation.other_namespaces = other_namespaces.cloned().collect();
        }
        Ok(explanation)
    }

    /// For named members, planning the whole fleet would be most of the work. The Propagations of
    /// other namespaces matter only if a copy is found there.
    async fn read_copies(&self, key: &ObjectKey, members: &[String]) -> Result<FleetView, Error> {
        let scope =
            Scope { object: Some(key.clone()), members: members.into(), ..Scope::default() };
        if !members.is_empty() && !key.namespace().is_empty() {
            let planned_namespace = Some(key.namespace().into());
            let fleet = self.read_fleet(Scope { planned_namespace, ..scope.clone() }).await?;
            if fleet.copies().all(|copy| copy.key.namespace() == key.namespace()) {
                return Ok(fleet);
            }
        }
        self.read_fleet(scope).await
    }
}

struct Explainer<'a> {
    fleet: &'a FleetView,
    key: &'a ObjectKey,
    consumers: HashMap<&'a MemberName, Consumers>,
}

impl Explainer<'_> {
    /// The item of `plan` that is the object or has a copy of that name.
    fn item_in<'p>(&self, plan: &'p Plan) -> Option<&'p Arc<Item>> {
        let due = plan.placed_members().flat_map(|name| plan.due(name)).flatten();
        // Members share their content, and each search of one goes through every member.
        let mut seen = HashSet::new();
        let contents = [&plan.immediate, &plan.staged].into_iter().chain(due);
        contents.filter(|content| seen.insert(Arc::as_ptr(content))).find_map(|content| {
            let source = content.items.values().filter(|item| item.has_source(self.key));
            let mut members = self.fleet.snapshot.members();
            (source.min_by_key(|item| &item.key))
                .or_else(|| members.find_map(|member| content.item_at(member, self.key)))
        })
    }

    fn propagation(&self, plan: &Plan, item: &Item) -> PropagationExplanation {
        let (fleet, owner, spec) = (self.fleet, &plan.policy.owner, &plan.policy.spec);
        let mut blockers = describe::blockers(spec, &fleet.stored[owner]);
        blockers.extend(item.body.as_ref().err().map(Problem::one_line));
        blockers.extend(fleet.unresolved.get(owner).cloned());
        let missing = spec.placement.named().filter(|name| fleet.snapshot.member(name).is_none());
        let notes = missing.map(|it| format!("it names the member {it}, which does not exist"));
        let members = fleet.members.iter().map(|(name, outcome)| {
            let mut explained = MemberExplanation { name: name.to_string(), ..Default::default() };
            explained.unknown = outcome.as_ref().err().map(|problem| problem.message.clone());
            let Some(member) = fleet.snapshot.member(name.as_str()) else { return explained };
            explained.chosen = plan.placed(name).is_placed();
            explained.why = describe::placement(plan, member);
            for view in fleet.copies_in(name) {
                let states = view.compared.states_of(owner);
                let states = states
                    .filter(|it| it.sync_state.is_wanted() || it.sync_state == SyncState::Held);
                explained.copies.extend(states.map(|state| self.wanted(plan, view, state)));
            }
            if explained.chosen && explained.copies.is_empty() && explained.unknown.is_none() {
                let has_another = item.has_source(self.key) && item.source_in(member) != self.key;
                explained.why += match spec.rollout {
                    _ if has_another => ", but this is not its source, so it never receives it",
                    Some(_) => ", but the rollout has not released the object to it",
                    None => ", but the target matches none of its namespaces",
                };
            }
            explained
        });
        let (notes, members) = (notes.collect(), members.collect());
        let via = describe::via(spec, item, self.key);
        PropagationExplanation { propagation: owner.describe(), via, blockers, notes, members }
    }

    fn wanted(&self, plan: &Plan, view: CopyView, state: &CopyState) -> CopyExplanation {
        let CopyView { member, key, compared, .. } = view;
        let state = view.detailed_state(&plan.policy.owner, state);
        let mut explained = self.explain_copy(view, &state);
        // Here the writer is in `changed_by`, not in the message.
        if explained.reason == Reason::Changed {
            explained.notes[0] = "it was changed in the member".into();
        }
        let Some((content, item)) = due_item(plan, member, key) else { return explained };
        let overrides = content.overrides_for(item, member);
        explained.overrides =
            overrides.map(|(at, rule)| describe::effect(at, rule, item)).collect();
        explained.values = content.value_origins(item, member, key);
        if item.parts().is_some() {
            let source = item.source_in(member);
            explained.notes.push(format!("its source in this member is {source}"));
        }
        let mut newest = [&plan.immediate, &plan.staged].into_iter();
        let newest = newest.find(|newest| newest.item_at(member, key).is_some());
        if newest.is_some_and(|newest| !content.has_same_copy_at(newest, member, key)) {
            let note =
                "the host has newer content, which the rollout has not released to this member";
            explained.notes.push(note.into());
        }
        let copy = compared.copy.as_ref();
        let is_right = state.sync_state == SyncState::Synced
            && plan.policy.spec.mode != Mode::CreateOnce
            && copy.is_none_or(|it| it.verification != Verification::Altered);
        let Some(object) = compared.object.as_ref().filter(|_| !is_right) else { return explained };
        explained.differs_in = view.diff(&plan.policy.owner).unwrap_or_default().paths();
        let was_changed = |copy: &Observed| {
            copy.content != copy.requested && copy.verification == Verification::Unverified
        };
        if copy.is_none_or(|copy| was_changed(copy) && !explained.differs_in.is_empty()) {
            explained.changed_by = last_writer(object);
        }
        explained
    }

    fn explain_copy(&self, view: CopyView, state: &CopyState) -> CopyExplanation {
        let (member, key, problem) = (view.member, view.key, state.problem.as_deref());
        let mut explained = CopyExplanation {
            object: key.to_string(),
            state: format!("{:?}", state.sync_state),
            reason: problem.map(|problem| problem.reason.clone()).unwrap_or_default(),
            notes: problem.map(|problem| problem.message.clone()).into_iter().collect(),
            ..CopyExplanation::default()
        };
        match self.consumers.get(&member.name) {
            Some(Ok(found)) => explained.used_by = found.get(key).cloned(),
            Some(Err(why)) => explained.notes.push(format!("its workloads are not known: {why}")),
            None => {}
        }
        explained
    }

    /// The copies that no Propagation wants. With `untaken` it adds the members that could not be
    /// read, which would otherwise go unmentioned.
    fn leftovers(&self, untaken: bool) -> Vec<MemberExplanation> {
        let explanations = self.fleet.members.iter().filter_map(|(name, outcome)| {
            let problem = match outcome {
                Ok((_, held)) => held.unread.first(),
                Err(problem) => untaken.then_some(problem),
            };
            let mut explained = MemberExplanation { name: name.to_string(), ..Default::default() };
            explained.unknown = problem.map(|it| it.message.clone());
            explained.copies.extend(self.fleet.copies_in(name).filter_map(|it| self.leftover(it)));
            (explained.unknown.is_some() || !explained.copies.is_empty()).then_some(explained)
        });
        explanations.collect()
    }

    fn leftover(&self, view: CopyView) -> Option<CopyExplanation> {
        let CopyView { member, key, compared, .. } = view;
        let object = compared.object.as_ref()?;
        if compared.states.is_empty() && !member.is_host {
            let mut explained = self.explain_copy(view, &SyncState::Held.into());
            explained.state = "Unmanaged".into();
            explained.notes.insert(0, "it is not this federation's copy".into());
            explained.changed_by = last_writer(object);
            return Some(explained);
        }
        let (owner, state) =
            compared.states.iter().find(|(_, state)| !state.sync_state.is_wanted())?;
        let plan = self.fleet.snapshot.plan(owner);
        if state.sync_state == SyncState::Held
            && plan.is_some_and(|plan| self.item_in(plan).is_some())
        {
            return None;
        }
        let pruning = self.fleet.pruning(owner);
        let is_due = pruning.delete.iter().any(|(name, it, _)| *name == member.name && it == key);
        let outcome = match plan.map(|plan| &plan.policy.spec) {
            _ if state.sync_state == SyncState::Held => "cannot say whether it wants it".into(),
            None => "is gone; `confed prune` deletes the copy".into(),
            Some(spec) if is_due => {
                format!("prunes it once it has been unwanted for {}", spec.prune_after)
            }
            Some(spec) if !spec.prune => {
                "no longer wants it, and prune is false; `confed prune --unwanted` deletes it"
                    .into()
            }
            Some(spec) => match pruning.hold.or_else(|| member.why_read_only()) {
                Some(hold) => format!("no longer wants it, but {}", hold.message),
                None if spec.suspend => "no longer wants it, but is suspended".into(),
                None => "no longer wants it, and does not prune it".into(),
            },
        };
        let mut explained = self.explain_copy(view, state);
        explained.notes.insert(0, format!("{} {outcome}", owner.describe()));
        Some(explained)
    }
}
