//! Which copies may be deleted.

use std::collections::{BTreeSet, HashMap, HashSet};

use confed_api::{Mode, Problem, Reason};
use confed_model::{
    Kind, MemberName, ObjectKey, Observed, Owner, ResourceVersion, Verification, marks,
};
use serde_json::Value;

use crate::{Member, Plan, Snapshot, copy::dependencies, is_protected, plan::Intent};

/// This many copies or fewer never set off the brake.
const BRAKE_FLOOR: u64 = 20;

/// Whether the host namespace that `copy` came from still exists. Deleting a namespace never prunes its copies.
pub fn source_namespace_exists(copy: &Value, lives: impl Fn(&str) -> bool) -> bool {
    let source = copy["metadata"]["annotations"][marks::SOURCE].as_str();
    source
        .is_some_and(|source| source.split_once('/').is_none_or(|(namespace, _)| lives(namespace)))
}

/// A copy in a member, as its watch shows it.
pub(crate) type OwnedCopy = (MemberName, ObjectKey, Observed);
/// A copy to delete, if it is still at this version.
type Deletion = (MemberName, ObjectKey, ResourceVersion);

/// What one Propagation would prune.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrunePlan {
    /// The copies to delete, each at the version that was seen, once `pruneAfter` has passed
    /// and [`source_namespace_exists`].
    pub delete: Vec<Deletion>,
    /// The copies that only the brake keeps.
    pub braked: Vec<Deletion>,
    /// Why unwanted copies are not deleted, if something holds them all.
    pub hold: Option<Problem>,
}

impl PrunePlan {
    /// Leaves every copy to `confed prune`, because of the unproven selector at `path`.
    ///
    /// That includes copies of other kinds than the selector's, since its kind may be the typo.
    pub fn brake_for_selector(&mut self, path: &str) {
        self.braked.append(&mut self.delete);
        if !self.braked.is_empty() {
            let message = format!(
                "{path} has matched nothing since it was written, and in case it is mistyped, all unwanted copies stay ({}), whichever change made them unwanted; if it is right, run `confed prune` to delete them, or else correct or remove it",
                self.braked.len()
            );
            self.hold = Some(Problem::new(Reason::PruneBraked, message));
        }
    }

    /// Leaves the copies of other kinds than `checked` to `confed prune`. They come from an earlier
    /// Propagation of the same name, and this one's author may have no right over them.
    pub fn brake_for_kinds(&mut self, checked: &BTreeSet<Kind>) {
        let inherited: Vec<_> =
            self.delete.extract_if(.., |(_, key, _)| !checked.contains(key.kind())).collect();
        if let Some((_, key, _)) = inherited.first() {
            let message = format!(
                "copies of the kind {} are from an earlier Propagation of this name, so they stay; `confed prune` deletes them",
                key.kind()
            );
            self.hold = Some(Problem::new(Reason::PruneBraked, message));
        }
        self.braked.extend(inherited);
    }
}

impl Plan {
    /// Why this copy is never pruned, if so.
    pub fn keeps(&self, key: &ObjectKey, copy: &Observed) -> Option<Problem> {
        let changed = copy.content != copy.requested
            && !matches!(copy.verification, Verification::Settled | Verification::Altered);
        let why = match self.policy.spec.mode {
            _ if is_protected(key.kind()) => format!("a {} is never pruned", key.kind().name()),
            _ if copy.kept => "its manifest has helm.sh/resource-policy: keep".into(),
            Mode::CreateOnce if changed => {
                "the member changed this copy, so it is not pruned".into()
            }
            _ => return None,
        };
        let message = format!("{why}; delete it in the member if it should go");
        Some(Problem::new(Reason::NotPruned, message))
    }

    /// Whether `copy` is a workload that still has an earlier pod template, with whatever that names.
    fn is_outdated_workload(&self, member: &Member, key: &ObjectKey, copy: &Observed) -> bool {
        if key.kind().is_config() {
            return false;
        }
        let Intent::Wants(content, item) = self.intent(member, key) else { return false };
        let wanted = content.render(item, member, key);
        wanted.is_ok_and(|body| {
            !body.marks(key.kind()).any(|mark| mark == copy.requested)
                && dependencies(&body.to_value()).is_some()
        })
    }

    /// The closed windows that a delete waits for. That of a revision which is in the member does not.
    fn closure_against_pruning<'a>(
        &self,
        member: &'a Member,
        key: &ObjectKey,
    ) -> Option<&'a Problem> {
        let closed = member.closed.as_ref()?;
        let due = self.assignment.due.get(&member.name);
        let is_admitted = due.is_some_and(|due| due.removed.contains(key))
            && self.assignment.keep.iter().any(|good| good.may_have(member, key));
        (!is_admitted).then_some(closed)
    }

    fn renders_in(&self, member: &Member) -> bool {
        self.due(&member.name).into_iter().flatten().all(|content| {
            content.items.values().all(|item| {
                let keys = content.keys_in(member, &item.key);
                keys.iter().all(|key| content.render(item, member, key).is_ok())
            })
        })
    }
}

impl Snapshot {
    /// A Propagation that wants `key` in `member`, or might once it and its sources can be read.
    pub fn claimant(&self, member: &Member, key: &ObjectKey) -> Option<&Owner> {
        self.claimant_among(&self.plans_with_unread_sources(), member, key)
    }

    fn plans_with_unread_sources(&self) -> Vec<&Plan> {
        self.plans().filter(|plan| !plan.unread.is_empty()).collect()
    }

    fn claimant_among<'a>(
        &'a self,
        incomplete: &[&'a Plan],
        member: &Member,
        key: &ObjectKey,
    ) -> Option<&'a Owner> {
        let wanting =
            self.plans_for(key).into_iter().chain(incomplete.iter().copied()).filter(|plan| {
                plan.may_want(member, key) || matches!(plan.intent(member, key), Intent::Wants(..))
            });
        let unreadable = (self.undecodable.iter())
            .filter(|owner| owner.namespace().is_none_or(|own| own == key.namespace()));
        wanting.map(|plan| &plan.policy.owner).chain(unreadable).min()
    }

    /// The copies that a rollback deletes, since they came with what was rolled back. Neither
    /// `pruneAfter` nor the brake applies. `copies` are all that `owner` owns, in every member.
    pub fn rollback_deletions(&self, owner: &Owner, copies: &[OwnedCopy]) -> Vec<Deletion> {
        let Some(plan) = self.plan(owner).filter(|it| !it.policy.spec.suspend) else {
            return Vec::new();
        };
        let withdrawn = copies.iter().filter(|(name, key, copy)| {
            plan.withdraws(name, key)
                && copy.owner == *owner
                && !copy.terminating
                && plan.keeps(key, copy).is_none()
                && self.member(name.as_str()).is_some_and(|member| {
                    member.why_read_only().is_none()
                        && matches!(plan.intent(member, key), Intent::None)
                })
        });
        withdrawn.map(|(name, key, copy)| (name.clone(), key.clone(), copy.version)).collect()
    }

    /// What `owner` would prune. `copies` are all that it owns, in every member.
    pub fn pruning(&self, owner: &Owner, copies: &[OwnedCopy]) -> PrunePlan {
        self.pruning_given(owner, copies, Plan::renders_in)
    }

    /// The same, for a caller that knows whether all of a plan `renders` in a member. Finding that out takes long.
    pub fn pruning_given(
        &self,
        owner: &Owner,
        copies: &[OwnedCopy],
        renders: impl Fn(&Plan, &Member) -> bool,
    ) -> PrunePlan {
        let mut pruning = PrunePlan::default();
        let Some(plan) = self.plan(owner) else { return pruning };
        let spec = &plan.policy.spec;
        if !spec.prune || spec.suspend || spec.mode == Mode::Observe || plan.loading {
            return pruning;
        }
        let incomplete = self.plans_with_unread_sources();
        // A misspelt name looks just like a member that left the placement.
        let misspelt = spec.placement.named().any(|name| self.member(name).is_none());
        let owned = || {
            let owned =
                copies.iter().filter(|(_, _, copy)| copy.owner == *owner && !copy.terminating);
            owned.filter_map(|(name, key, copy)| Some((self.member(name.as_str())?, key, copy)))
        };
        let behind =
            owned().filter(|(member, key, copy)| plan.is_outdated_workload(member, key, copy));
        let behind: HashSet<_> = behind.map(|(member, ..)| &member.name).collect();
        let mut is_valid = HashMap::new();
        let (mut unwanted, mut later) = (0, 0);
        let held = |why: String| {
            Some(Problem::new(Reason::PruneHeld, format!("unwanted copies stay {why}")))
        };
        for (member, key, copy) in owned() {
            let name = &member.name;
            if plan.keeps(key, copy).is_some() || plan.withdraws(name, key) {
                continue;
            }
            if !matches!(plan.intent(member, key), Intent::None) {
                // A rollout removes stage by stage, which must not get each stage under the limit.
                later += u64::from(spec.rollout.is_some() && !plan.sources_may_have(member, key));
                continue;
            }
            if let Some(other) = self.claimant_among(&incomplete, member, key) {
                let hold = || held(format!("while {} may want them", other.describe()));
                pruning.hold = pruning.hold.or_else(hold);
                continue;
            }
            unwanted += 1;
            let is_valid = *is_valid.entry(name).or_insert_with(|| {
                plan.problems.is_empty()
                    && renders(plan, member)
                    && (plan.placed(name).is_placed() || !misspelt)
            });
            if !is_valid {
                pruning.hold = held("until the other problems are mended".into());
            } else if key.kind().is_config() && behind.contains(name) {
                pruning.hold = held("while a workload that may use them is not up to date".into());
            } else if let Some(closed) = plan.closure_against_pruning(member, key) {
                pruning.hold = held(format!("in {name}, since {}", closed.message));
            } else if member.why_read_only().is_none() {
                pruning.delete.push((name.clone(), key.clone(), copy.version));
            }
        }
        let unwanted = if unwanted > 0 { unwanted + later } else { 0 };
        // Members that were never seen probably hold what the others do.
        let seen =
            owned().map(|(member, ..)| &member.name).collect::<HashSet<_>>().len().max(1) as u64;
        let unseen =
            self.members().filter(|member| member.unseen && plan.placed(&member.name).is_placed());
        let in_fleet = unwanted + unwanted * unseen.count() as u64 / seen;
        if in_fleet > BRAKE_FLOOR && spec.prune_limit.is_exceeded(unwanted, copies.len() as u64) {
            let message = format!(
                "{unwanted} of {} copies are unwanted, which is more than pruneLimit; if that is meant, run `confed prune` to delete them",
                copies.len()
            );
            pruning.hold = Some(Problem::new(Reason::PruneBraked, message));
            pruning.braked = std::mem::take(&mut pruning.delete);
        }
        pruning
    }
}
