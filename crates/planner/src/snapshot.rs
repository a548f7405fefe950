//! The desired state of the fleet, indexed so that a change costs only as much as the copies it affects.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use confed_api::Labels;
use confed_model::{MemberName, ObjectKey, Owner};
use serde_json::Value;
use smallvec::SmallVec;

use crate::{
    Assignment, Installation, Invalidation, Member, Placed, Plan, Policy, Usage,
    budget::Ledger,
    content::TARGET_NAMESPACES,
    invalidation::{depends_on_change, invalidated},
    placement::place,
    resolve::rebuild,
};

/// The plans and the members. Each change returns the copies that have to be decided again.
///
/// Decide only once every Propagation is in it: an owner that it does not know counts as gone.
#[derive(Debug)]
pub struct Snapshot {
    installation: Installation,
    plans: HashMap<Owner, Plan>,
    /// The Propagations that exist, and cannot be decoded.
    pub(crate) undecodable: HashSet<Owner>,
    members: HashMap<MemberName, Member>,
    /// For an item's key, the plans that have it in any of their contents.
    index: HashMap<ObjectKey, SmallVec<[Owner; 1]>>,
    /// How many keys of the index stand for target namespaces.
    fanned_out: usize,
    ledger: Ledger,
}

impl Snapshot {
    /// A snapshot with no plans and no members.
    pub fn new(installation: Installation) -> Self {
        let (plans, undecodable, members, index, ledger) = Default::default();
        Self { installation, plans, undecodable, members, index, fanned_out: 0, ledger }
    }

    /// The installation.
    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    /// The plan of `owner`.
    pub fn plan(&self, owner: &Owner) -> Option<&Plan> {
        self.plans.get(owner)
    }

    /// Every plan, in no order.
    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.plans.values()
    }

    /// The member of that name.
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.get(name)
    }

    /// Every member, in no order.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    /// Whether `owner` exists, and cannot be read.
    pub fn is_undecodable(&self, owner: &Owner) -> bool {
        self.undecodable.contains(owner)
    }

    /// What the Propagations that go before `policy` take of its namespace's budget, if that is short.
    pub fn spent_before(&self, policy: &Policy) -> Usage {
        self.ledger.spent_before(policy)
    }

    /// The Propagations beside `owner` to resolve anew after a change to its plan, oldest first: those
    /// that it has crowded out of the namespace's budget, and those that it has made room for.
    pub fn misjudged(&self, owner: &Owner) -> Vec<Owner> {
        self.ledger.misjudged(owner)
    }

    /// Adds or replaces a plan. Under a rollout, what was released to the members stays so.
    /// A plan that does not fit in its namespace's budget goes in as a gap.
    pub fn set_plan(&mut self, mut plan: Plan) -> Vec<Invalidation> {
        let owner = plan.policy.owner.clone();
        let old = self.plans.get(&owner).filter(|old| old.policy.uid == plan.policy.uid);
        if let Some(old) = old.filter(|_| plan.policy.spec.rollout.is_some()) {
            plan.assignment = Arc::clone(&old.assignment);
        }
        let old = old.filter(|old| old.namespace_labels == plan.namespace_labels);
        plan.placed = match old.filter(|old| old.policy.same_spec(&plan.policy)) {
            Some(old) => old.placed.clone(),
            None => (self.members.values())
                .map(|member| (member.name.clone(), place(&self.installation, &plan, member)))
                .filter(|(_, placed)| *placed != Placed::NotChosen)
                .collect(),
        };
        plan.usage.copies = plan.usage.items * plan.placed_members().count();
        if let Some(namespace) = owner.namespace().filter(|_| !plan.over_budget)
            && let Some(excess) = self.ledger.excess(&plan.policy, plan.usage)
        {
            plan.refuse(namespace, excess);
        }
        self.undecodable.remove(&owner);
        self.replace(&owner, Some(plan))
    }

    /// Sets what the rollout of `owner` has released.
    pub fn assign(&mut self, owner: &Owner, assignment: Arc<Assignment>) -> Vec<Invalidation> {
        match self.plans.get(owner).filter(|plan| plan.policy.spec.rollout.is_some()) {
            Some(plan) => self.replace(owner, Some(Plan { assignment, ..plan.clone() })),
            None => Vec::new(),
        }
    }

    /// Notes that `owner` exists and cannot be read. Its copies stay its own, as they are.
    pub fn set_undecodable(&mut self, owner: &Owner) -> Vec<Invalidation> {
        self.undecodable.insert(owner.clone());
        self.replace(owner, None)
    }

    /// Notes that `owner` is gone.
    pub fn remove_plan(&mut self, owner: &Owner) -> Vec<Invalidation> {
        self.undecodable.remove(owner);
        self.replace(owner, None)
    }

    /// Takes in a source that changed in place, at a cost that does not grow with the plan.
    /// `None` if that is not enough, and the plan must be resolved anew.
    pub fn refresh_source(
        &mut self,
        owner: &Owner,
        source: &ObjectKey,
        object: &Arc<Value>,
    ) -> Option<Vec<Invalidation>> {
        let plan = self.plans.get_mut(owner)?;
        let rebuilt = rebuild(plan, source, object)?;
        let usage = rebuilt.iter().try_fold(plan.usage, |usage, new| {
            Some(usage.grown(plan.item(&new.key)?, new, &plan.policy.spec.overrides))
        });
        let usage = usage.filter(|usage| self.ledger.has_room_for(plan, *usage))?;
        if usage != plan.usage {
            self.ledger.remove(&plan.policy);
            plan.usage = usage;
            self.ledger.add(plan);
        }
        let mut changed = Vec::new();
        for item in rebuilt {
            let (key, item) = (item.key.clone(), Arc::new(item));
            let items = &mut Arc::make_mut(&mut plan.immediate).items;
            if items.insert(key.clone(), Arc::clone(&item)) != Some(item) {
                changed.push(key);
            }
        }
        let changed: Arc<[ObjectKey]> = changed.into();
        let names = plan.placed_members().filter(|_| !changed.is_empty());
        let members = names.filter_map(|name| self.members.get(name));
        let invalidate = |member| Invalidation::of_items(member, owner, &plan.immediate, &changed);
        Some(members.map(invalidate).collect())
    }

    /// Adds or replaces a member.
    pub fn set_member(&mut self, member: Member) -> Vec<Invalidation> {
        let old = self.members.remove(&member.name);
        let mut invalidations = Vec::new();
        for (owner, plan) in self.plans.iter_mut().filter(|_| old.as_ref() != Some(&member)) {
            let placed = place(&self.installation, plan, &member);
            if old.as_ref().is_some_and(|old| {
                placed == plan.placed(&member.name) && !depends_on_change(plan, old, &member)
            }) {
                continue;
            }
            let mut keys = old.as_ref().map(|old| plan.keys_in(old)).unwrap_or_default();
            let was_chosen = plan.placed.remove(&member.name).is_some();
            if placed != Placed::NotChosen {
                plan.placed.insert(member.name.clone(), placed);
            } else if !was_chosen {
                continue;
            }
            keys.extend(plan.keys_in(&member));
            invalidations.push(Invalidation::new(&member, owner, keys.into_iter().collect(), true));
        }
        self.members.insert(member.name.clone(), member);
        invalidations
    }

    /// Removes a member.
    pub fn remove_member(&mut self, name: &MemberName) {
        self.members.remove(name);
        self.plans.values_mut().for_each(|plan| _ = plan.placed.remove(name));
    }

    /// Notes one namespace in a member whose namespaces are known. `None` is gone or terminating.
    pub fn set_namespace(
        &mut self,
        name: &MemberName,
        namespace: &str,
        labels: Option<Labels>,
    ) -> Vec<Invalidation> {
        let Some(known) = self.members.get_mut(name).and_then(|member| member.namespaces.as_mut())
        else {
            return Vec::new();
        };
        let old = match labels.clone() {
            Some(labels) => known.insert(namespace.to_owned(), labels),
            None => known.remove(namespace),
        };
        let touched = self.plans.iter().filter_map(|(owner, plan)| {
            let moved = plan.due(name).into_iter().flatten().filter(|content| {
                let mut selectors = content.targets().flat_map(|target| &target.namespace_selector);
                selectors.any(|selector| {
                    old.iter().any(|it| selector.matches(it))
                        != labels.iter().any(|it| selector.matches(it))
                })
            });
            let keys = moved.flat_map(|content| content.items.keys());
            let keys = keys.filter(|key| key.namespace() == TARGET_NAMESPACES);
            let keys: Arc<[_]> = keys.map(|key| key.in_namespace(namespace)).collect();
            (!keys.is_empty()).then(|| Invalidation::new(&self.members[name], owner, keys, false))
        });
        touched.collect()
    }

    /// The plans that have an item for `key`, in some member.
    pub(crate) fn plans_for(&self, key: &ObjectKey) -> SmallVec<[&Plan; 2]> {
        let fanned = (self.fanned_out > 0)
            .then(|| self.index.get(&key.in_namespace(TARGET_NAMESPACES)))
            .flatten();
        let direct = self.index.get(key).map_or(&[][..], |owners| owners);
        let fanned = fanned.into_iter().flatten().filter(|owner| !direct.contains(owner));
        direct.iter().chain(fanned).filter_map(|owner| self.plans.get(owner)).collect()
    }

    fn replace(&mut self, owner: &Owner, new: Option<Plan>) -> Vec<Invalidation> {
        let old = self.plans.remove(owner);
        old.iter().for_each(|old| self.ledger.remove(&old.policy));
        new.iter().for_each(|new| self.ledger.add(new));
        let invalidations = invalidated(self.members.values(), owner, old.as_ref(), new.as_ref());
        let [before, after] = [&old, &new].map(|plan| {
            let contents = plan.iter().flat_map(Plan::contents);
            contents.flat_map(|content| content.items.keys()).collect::<HashSet<_>>()
        });
        for &key in before.difference(&after) {
            let Some(owners) = self.index.get_mut(key) else { continue };
            owners.retain(|listed| listed != owner);
            if owners.is_empty() {
                self.index.remove(key);
            }
            self.fanned_out -= usize::from(key.namespace() == TARGET_NAMESPACES);
        }
        for &key in after.difference(&before) {
            self.index.entry(key.clone()).or_default().push(owner.clone());
            self.fanned_out += usize::from(key.namespace() == TARGET_NAMESPACES);
        }
        self.plans.extend(new.map(|plan| (owner.clone(), plan)));
        invalidations
    }
}
