//! Who gets a key that several Propagations want.

use confed_api::{Mode, Problem};
use confed_model::{ObjectKey, Owner};
use smallvec::SmallVec;

use crate::{Item, Member, Plan, Snapshot, copy::Body, plan::Stake};

/// One Propagation's wish for one key in one member.
pub(crate) struct Want<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) item: &'a Item,
    pub(crate) body: Result<Body, Problem>,
}

impl Want<'_> {
    pub(crate) fn owner(&self) -> &Owner {
        &self.plan.policy.owner
    }

    pub(crate) fn only_observes(&self) -> bool {
        self.plan.policy.spec.mode == Mode::Observe
    }

    /// Whether one copy serves both.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        self.body.is_ok()
            && self.body == other.body
            && [self, other].iter().all(|want| want.plan.policy.spec.rollout.is_none())
    }
}

/// What becomes of a key.
pub(crate) enum Ruling<'a, 'b> {
    /// It goes to this want.
    To(&'b Want<'a>, &'b Body),
    /// It stays with its present owner, which cannot say what it should hold.
    Stays(&'b Owner),
    /// Nobody would write it.
    Free,
}

impl Snapshot {
    pub(crate) fn wants(&self, member: &Member, key: &ObjectKey) -> SmallVec<[Want<'_>; 1]> {
        let wanting =
            self.plans_for(key).into_iter().filter_map(|plan| match plan.stake(member, key) {
                Stake::Wants(content, item) => {
                    Some(Want { plan, item, body: content.render(item, member, key) })
                }
                Stake::Holds | Stake::None => None,
            });
        wanting.collect()
    }

    /// A ClusterPropagation beats a Propagation, then the present owner wins, then the older.
    pub(crate) fn rule<'a, 'b>(
        &self,
        member: &Member,
        key: &ObjectKey,
        wants: &'b [Want<'a>],
        present: Option<&'b Owner>,
    ) -> Ruling<'a, 'b> {
        let writers = wants
            .iter()
            .filter(|want| !want.only_observes())
            .filter_map(|want| Some((want, want.body.as_ref().ok()?)));
        let best = writers.min_by_key(|(want, _)| {
            let owner = want.owner();
            (owner.namespace().is_some(), Some(owner) != present, &want.plan.policy.created, owner)
        });
        let outranks = |want: &Want, holder: &Owner| {
            want.owner().namespace().is_none() && holder.namespace().is_some()
        };
        let holder =
            present.filter(|owner| match wants.iter().find(|want| want.owner() == *owner) {
                Some(want) => want.body.is_err(),
                None => self.holds(owner, member, key),
            });
        match (best, holder) {
            (Some((want, body)), None) => Ruling::To(want, body),
            (Some((want, body)), Some(holder)) if outranks(want, holder) => Ruling::To(want, body),
            (_, Some(holder)) => Ruling::Stays(holder),
            (None, None) => Ruling::Free,
        }
    }

    /// Whether `owner` asks for nothing at `key`, yet has not let go of it. A suspended one lets go of nothing.
    fn holds(&self, owner: &Owner, member: &Member, key: &ObjectKey) -> bool {
        self.is_undecodable(owner)
            || self.plan(owner).is_some_and(|plan| {
                plan.policy.spec.suspend || matches!(plan.stake(member, key), Stake::Holds)
            })
    }
}
