//! A Propagation's uncapped status, from live reads.

use std::collections::BTreeMap;

use confed_api::{
    Problem, Reason, RolloutPhase,
    conditions::{self, READY, STALLED},
};
use confed_live::member::denies_kind;
use confed_model::{MemberName, ObjectKey, Observation, Owner};
use confed_planner::{
    CopyState, MemberReport, Plan, PrunePlan, Report, SyncCounts, not_granted,
    rollout::{stage_names, stages_of},
};
use jiff::Timestamp;

use crate::{FleetView, PropagationRow, copy_view::CopyView, plans::items};

impl FleetView {
    /// The status of `owner`, with every member and every problem. If its desired state is
    /// not known, that is the stored status. `None` if it does not exist.
    pub fn status(&self, owner: &Owner) -> Option<PropagationRow> {
        let stored = self.stored.get(owner)?;
        let plan = self.snapshot.plan(owner).filter(|_| !self.unresolved.contains_key(owner));
        let Some(plan) = plan else { return Some(stored.clone()) };
        let by_member = self.sync_counts(plan);
        let mut report = Report::default();
        report.problems.extend(self.pruning(owner).hold);
        let stages = stages_of(plan, &self.snapshot);
        for (name, sync_counts) in &by_member {
            let mut entry = MemberReport::new(name, sync_counts);
            entry.unreachable = self.members[*name].as_ref().err();
            let member = self.snapshot.member(name.as_str());
            if plan.selects_namespaces() && member.is_some_and(|it| it.namespaces.is_none()) {
                entry.waiting = Some(Reason::NamespacesUnknown);
            }
            if let Some(rollout) = plan.policy.spec.rollout.as_ref().filter(|_| member.is_some()) {
                entry.stage = stages.get(*name).map_or("", |at| stage_names(rollout)[*at]);
                let known = stored.status.members.iter().find(|it| it.name == name.as_str());
                entry.revision = known.map_or("", |known| &known.revision);
                entry.assigned_revision = known.map_or("", |known| &known.assigned_revision);
                // Only the operator knows what a member that holds its revision still waits for.
                let waits = known.filter(|known| known.state == "Progressing");
                let unreleased = plan.placed(name).is_placed() && plan.due(name)[0].is_none();
                entry.waiting = (entry.waiting.take())
                    .or(waits.map(|known| known.reason.clone()))
                    .or(unreleased.then_some(Reason::Planning));
            }
            report.members.push(entry);
        }
        // Only the operator knows how a rollout's workloads fared.
        let rollout = stored.status.rollout.as_ref().filter(|_| plan.policy.spec.rollout.is_some());
        report.rollout = rollout.cloned();
        let condition = |type_| conditions::find(&stored.status.conditions, type_);
        report.rollout_unfinished = rollout
            .filter(|rollout| rollout.phase != RolloutPhase::Complete)
            .and(condition(READY).filter(|ready| !ready.is_true()))
            .map(|ready| {
                (Problem::new(ready.reason.clone(), &ready.message), condition(STALLED).is_some())
            });
        report.uncapped = true;
        let mut status = report.status(&self.snapshot, plan, &stored.status, Timestamp::now());
        for problem in &stored.status.problems {
            // Only the operator sees a server's warnings and a failing watch.
            let is_unseen = matches!(problem.reason, Reason::ServerWarning | Reason::WatchFailed);
            let is_same = |it: &Problem| it.member == problem.member && it.object == problem.object;
            if (rollout.is_some() || is_unseen) && !status.problems.iter().any(is_same) {
                status.problems.push(problem.clone());
            }
        }
        Some(PropagationRow { live: true, status, ..stored.clone() })
    }

    /// What best explains the state of `owner` in `member`: its worst copy there, or any of its
    /// sources if no copy was seen.
    pub fn worst_object(&self, owner: &Owner, member: &str) -> Option<ObjectKey> {
        let there = self.copies().filter(|it| it.member.name.as_str() == member);
        let copies = there.flat_map(|view| {
            let states = view.compared.states_of(owner);
            states.map(move |it| (it.sync_state, view.refusal().is_none(), view.key))
        });
        if let Some((.., key)) = copies.min() {
            return Some(key.clone());
        }
        let (plan, member) = (self.snapshot.plan(owner)?, self.snapshot.member(member)?);
        items(plan).map(|item| item.source_in(member)).min().cloned()
    }

    /// The copies of `plan` in each member that it places or has a copy in.
    fn sync_counts(&self, plan: &Plan) -> BTreeMap<&MemberName, SyncCounts> {
        let owner = &plan.policy.owner;
        let mut by_member = BTreeMap::new();
        for (name, outcome) in &self.members {
            let Some(member) = self.snapshot.member(name.as_str()) else { continue };
            let mut sync_counts = SyncCounts::default();
            for view in self.copies_in(name) {
                for state in view.compared.states_of(owner) {
                    let mut state = view.detailed_state(owner, state);
                    if lacks_grant(view, &state) {
                        state.problem = Some(not_granted().into());
                    }
                    sync_counts.add(view.key, &state);
                }
            }
            if outcome.is_err() {
                for key in plan.keys_in(member) {
                    let unknown = self.snapshot.decide(member, &key, &Observation::Unknown, None);
                    let own = unknown.states.iter().filter(|(listed, _)| listed == owner);
                    own.for_each(|(_, state)| sync_counts.add(&key, state));
                }
            }
            if plan.placed(name).is_placed() || !sync_counts.is_empty() {
                by_member.insert(name, sync_counts);
            }
        }
        by_member
    }

    /// What the operator would prune for `owner`.
    pub(crate) fn pruning(&self, owner: &Owner) -> PrunePlan {
        let Some(plan) = self.snapshot.plan(owner).filter(|plan| plan.policy.spec.prune) else {
            return PrunePlan::default();
        };
        let copies = self.copies().filter_map(|view| {
            let copy = view.compared.copy.as_ref().filter(|copy| copy.owner == *owner)?;
            Some((view.member.name.clone(), view.key.clone(), copy.clone()))
        });
        let mut pruning = self.snapshot.pruning(owner, &Vec::from_iter(copies));
        let stored = self.stored.get(owner).map(|row| &row.status);
        if let Some(stored) = stored.filter(|it| owner.namespace().is_some() && !it.lacks_records())
        {
            let mut kinds = plan.policy.listed_kinds();
            kinds.extend(stored.kinds.iter().filter_map(|kind| kind.parse().ok()));
            pruning.brake_for_kinds(&kinds);
        }
        let proven = stored.map_or(&[][..], |it| &it.proven_selectors);
        if let Some(path) = self.snapshot.unproven_selector(plan, proven) {
            pruning.brake_for_selector(&path);
        }
        // The brake counts over the fleet, so where part of that was not seen, the operator's count stands.
        let partial = self.scope.object.is_some()
            || !self.scope.members.is_empty()
            || self.read_failures().next().is_some();
        let brake = self.stored_problems(owner).find(|it| it.reason == Reason::PruneBraked);
        if let Some(brake) = brake.filter(|_| partial) {
            pruning.braked.append(&mut pruning.delete);
            pruning.hold = Some(brake.clone());
        }
        pruning
    }
}

/// Whether the copy is in `state` because the member does not let confed read or write its kind.
fn lacks_grant(view: CopyView, state: &CopyState) -> bool {
    let is_denied = view.refusal().is_some_and(|it| denies_kind(it, view.key.kind()));
    state.problem.as_ref().is_some_and(|problem| problem.reason == Reason::Forbidden)
        && (view.compared.unknown || is_denied)
}
