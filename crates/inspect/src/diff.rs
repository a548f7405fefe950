//! How the members differ from what is wanted.

use std::collections::{BTreeSet, HashMap, HashSet};

use confed_api::Problem;
use confed_client::Cause;
use confed_model::{Action, MemberName, ObjectKey, Owner, Verification};
use confed_planner::{CopyState, Member, Placed, Plan, SyncState};
use itertools::Itertools;

use crate::{
    Change, Diff, FleetView, Verb, compare::Comparison, content_diff::ContentDiff,
    copy_view::CopyView,
};

/// The members in which a change to a key, for an owner, reads the same.
type MembersByChange = HashMap<(ObjectKey, Owner, Change), BTreeSet<MemberName>>;

impl FleetView {
    /// Each change once, with all its members. A Secret's values are masked without `show_secrets`.
    pub fn diff(&self, show_secrets: bool) -> Diff {
        let (mut found, mut changes) = (Diff::default(), MembersByChange::new());
        for view @ CopyView { member, key, compared, .. } in self.copies() {
            let states = compared.states.iter().filter(|_| !compared.unknown);
            for (owner, state) in states.filter(|(owner, _)| self.covers(owner)) {
                if let (SyncState::Failed, Some(problem)) = (state.sync_state, &state.problem) {
                    // A problem with a source is among the plan's problems, which are reported once.
                    if problem.object.is_empty() {
                        let place = format!("{}: {key} in {}", owner.describe(), member.name);
                        found.unknown.push(format!("{place}: {}", problem.message));
                    }
                } else if let Some(change) = change(view, owner, state, show_secrets) {
                    let members = changes.entry((key.clone(), owner.clone(), change)).or_default();
                    members.insert(member.name.clone());
                }
            }
        }
        self.add_deletions(&mut changes, &mut found.notes);
        let changes = changes.into_iter().sorted_by_cached_key(|((key, owner, it), members)| {
            (key.clone(), members.first().cloned(), it.verb, owner.clone())
        });
        for ((key, owner, change), members) in changes {
            let object = format!("{key} in {} ({})", members.iter().join(", "), owner.describe());
            found.changes.push(Change { object, ..change });
        }
        if self.affected.as_ref().is_some_and(BTreeSet::is_empty) {
            found.notes.push(
                "no Propagation takes these objects; check their namespace and labels".into(),
            );
        }
        self.plans().for_each(|plan| self.add_plan_notes(plan, &mut found));
        let unresolved = self.unresolved.iter().filter(|(owner, _)| self.covers(owner));
        found.unknown.extend(unresolved.map(|(owner, why)| format!("{}: {why}", owner.describe())));
        for (name, problem) in self.read_failures() {
            let affects = |plan: &Plan| {
                plan.policy.spec.prune
                    || !matches!(plan.placed(name), Placed::NotChosen | Placed::NotAllowed)
            };
            let list = match self.plans().any(affects) {
                true => &mut found.unknown,
                false => &mut found.notes,
            };
            list.push(format!("{name} is unknown: {}", problem.message));
        }
        found
    }

    fn add_deletions(&self, changes: &mut MembersByChange, notes: &mut Vec<String>) {
        for (owner, copies) in self.by_owner(&[SyncState::Unwanted, SyncState::Orphaned]) {
            let (pruning, plan) = (self.pruning(owner), self.snapshot.plan(owner));
            let hold = pruning.hold.map(|hold| hold.message);
            let delay = plan.map(|plan| {
                format!("once it has been unwanted for {}", plan.policy.spec.prune_after)
            });
            let mut deletable = HashSet::new();
            for (deletions, note) in [(pruning.delete, delay), (pruning.braked, hold.clone())] {
                for (member, key, _) in deletions {
                    deletable.insert((member.clone(), key.clone()));
                    let mut change = Change::new(Verb::Delete, ContentDiff::default());
                    change.notes.extend(note.clone());
                    changes.entry((key, owner.clone(), change)).or_default().insert(member);
                }
            }
            let copies = copies.iter().map(|it| (it.member.name.clone(), it.key.clone()));
            let staying: BTreeSet<_> =
                copies.filter(|it| !deletable.contains(it)).map(|(_, key)| key).collect();
            let Some(first) = staying.first() else { continue };
            let what = match staying.len() {
                1 => first.to_string(),
                count => format!("{first} and {} more", count - 1),
            };
            let why = match plan {
                None => "it is gone; `confed prune` deletes them".into(),
                Some(plan) if !plan.policy.spec.prune => "prune is false".into(),
                Some(_) => hold.unwrap_or_else(|| "`confed explain` tells why".into()),
            };
            notes.push(format!("{}: unwanted copies of {what} stay: {why}", owner.describe()));
        }
    }

    /// What is wrong with `plan` as a whole, and what its rollout means for the comparison.
    fn add_plan_notes(&self, plan: &Plan, found: &mut Diff) {
        let (spec, owner) = (&plan.policy.spec, plan.policy.owner.describe());
        let problems = plan.problems.iter().map(Problem::one_line);
        found.unknown.extend(problems.map(|it| format!("{owner}: {it}")));
        let read = self.read().map(|(member, ..)| member);
        let placed = read.filter(|it| plan.placed(&it.name).is_placed()).collect_vec();
        for Member { name, namespaces, .. } in &placed {
            if namespaces.is_none() && plan.selects_namespaces() {
                found.unknown.push(format!("{owner}: the namespaces in {name} cannot be listed"));
            }
        }
        let is_staged = spec.rollout.is_some() && !self.unresolved.contains_key(&plan.policy.owner);
        let unreleased = placed.iter().filter(|it| is_staged && plan.due(&it.name)[1].is_none());
        let unreleased = unreleased.map(|it| &it.name).join(", ");
        let mut note = |text: String| found.notes.push(format!("{owner}: {text}"));
        for name in spec.placement.named().filter(|name| self.snapshot.member(name).is_none()) {
            note(format!("there is no member {name}"));
        }
        if plan.placed_members().next().is_none() {
            note("it reaches no member".into());
        }
        let is_behind = |name: &MemberName| {
            let Some(member) = self.snapshot.member(name.as_str()) else { return false };
            let mut parts = plan.due(name).into_iter().zip([&plan.immediate, &plan.staged]);
            parts.any(|(due, newest)| due.is_some_and(|due| !due.has_same_copies(newest, member)))
        };
        if !unreleased.is_empty() {
            note(format!(
                "no revision is assigned to {unreleased}, so its staged sources are not compared there"
            ));
        }
        if self.assumes_rollout_complete(plan) {
            note("this is the end of its rollout; the members get there stage by stage".into());
        } else if plan.placed_members().any(is_behind) {
            let (name, namespace) = (plan.policy.owner.name(), plan.policy.owner.namespace());
            let target = namespace
                .map_or(format!("clusterpropagation/{name}"), |it| format!("{name} -n {it}"));
            note(format!(
                "members are compared with what its rollout has released, which is not the newest \
                 content; `confed rollout diff {target}` shows what they lack"
            ));
        }
        let broken_files = self.broken_files.get(&plan.policy.owner);
        found.notes.extend(broken_files.cloned().unwrap_or_default());
    }
}

/// `None` if the copy is no difference for `owner`.
fn change(view: CopyView, owner: &Owner, state: &CopyState, show_secrets: bool) -> Option<Change> {
    let compared = view.compared;
    let (verb, mut diff) = (verb(compared, owner, state)?, view.diff(owner)?);
    // Only confed's marks would change.
    let previewed = compared.write.as_ref().is_some_and(|(_, reply)| reply.is_ok());
    if verb == Verb::Update && previewed && diff.before == diff.after {
        return None;
    }
    let mut notes = Vec::from_iter(state.problem.as_ref().map(|it| it.message.clone()));
    if verb == Verb::Differs && state.sync_state == SyncState::Synced {
        notes = vec!["the member's admission changes what confed writes".into()];
    } else if verb == Verb::Differs {
        notes.push("the mode is Observe, so it stays as it is".into());
    } else if diff.altered {
        notes.push("the member's admission changes what confed writes; this is the result".into());
    }
    if view.awaits_definition() {
        notes.push("its CRD is written first, so the member cannot check it yet".into());
    }
    notes.extend(view.refusal().map(|error| format!("the member refuses it: {error}")));
    if let Some(copy) = compared.copy.as_ref().filter(|_| verb == Verb::Adopt) {
        notes.push(format!("its owner until now is {}", copy.owner.describe()));
        diff = ContentDiff::default();
    }
    Some(Change { notes, ..Change::new(verb, diff.for_display(view.key.kind(), show_secrets)) })
}

fn verb(compared: &Comparison, owner: &Owner, state: &CopyState) -> Option<Verb> {
    let altered =
        compared.copy.as_ref().is_some_and(|copy| copy.verification == Verification::Altered);
    let terminating = compared.copy.as_ref().is_some_and(|copy| copy.terminating);
    match (&compared.write, state.sync_state) {
        (Some((write, reply)), _) if write.owner == *owner => Some(match write.operation.action {
            Action::Create(_) | Action::ApplyNew(_) => Verb::Create,
            Action::Patch(_) => Verb::Adopt,
            _ if write.replacement().is_some()
                && reply.as_ref().is_err_and(|error| error.cause() == Cause::Immutable) =>
            {
                Verb::Replace
            }
            _ => Verb::Update,
        }),
        (_, SyncState::Conflict) => Some(Verb::Conflict),
        (_, SyncState::Drifted) if terminating => Some(Verb::Replace),
        (None, SyncState::Drifted) => Some(Verb::Differs),
        (_, SyncState::Synced) if altered => Some(Verb::Differs),
        // Another Propagation writes the same content.
        (Some(_), SyncState::Pending | SyncState::Drifted) => {
            Some(if compared.object.is_some() { Verb::Update } else { Verb::Create })
        }
        _ => None,
    }
}
