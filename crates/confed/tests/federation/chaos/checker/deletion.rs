//! Whether the pruning rules allowed a delete.
//!
//! confed confirms a delete by reading the host, one object after another, at some time after it
//! last wrote the copy. Anything may change between those reads and the delete. So the delete is
//! excused if any mixture of the versions that those objects had in that time allows it.

use std::collections::BTreeSet;

use super::super::world::{Moment, Policy, Source, Timeline, World};
use super::{Change, Rule, Violation};

/// Each version, absence included, of all that bears on one copy during a period.
struct Period<'a> {
    change: &'a Change,
    worlds: Vec<&'a World>,
    sources: Vec<Option<&'a Source>>,
    regions: Vec<Option<&'static str>>,
}

/// What is wrong if no version of the owner passes a test, and that test.
type Guard<'a> = (&'a str, &'a dyn Fn(&Policy) -> bool);

/// `born` is a moment before confed last wrote the copy.
pub(super) fn judge(
    timeline: &Timeline,
    change: &Change,
    owner: &str,
    born: Moment,
) -> Result<(), Violation> {
    let period = Period::new(change, &timeline.between(born, change.seen));
    let mut policies: Vec<_> = period.versions_of(owner).into_iter().flatten().collect();
    let unwanted_for = change.seen.saturating_sub(unwanted_since(timeline, change, owner, born));
    let exists = |name: &String| period.worlds.iter().any(|world| world.sources.contains_key(name));
    let rivals: BTreeSet<_> = period.worlds.iter().flat_map(|w| w.policies.keys()).collect();
    let has_rival = rivals.into_iter().filter(|rival| *rival != owner).any(|rival| {
        let wants = |policy: &Policy| !period.may_let_go(policy);
        period.versions_of(rival).into_iter().all(|policy| policy.is_some_and(wants))
    });
    let guards: [Guard; 8] = [
        ("its owner was gone", &|_| true),
        ("its member was not registered", &|_| period.regions.iter().any(Option::is_some)),
        ("its owner does not prune", &|policy| policy.prune.is_some()),
        ("its owner was suspended", &|policy| !policy.suspended),
        ("a named source was missing", &|policy| policy.named.as_ref().is_none_or(exists)),
        ("its owner wanted it", &|policy| period.may_let_go(policy)),
        ("another Propagation wanted it", &|_| !has_rival),
        ("pruneAfter had not passed", &|policy| policy.prune <= Some(unwanted_for)),
    ];
    for (otherwise, passes) in guards {
        policies.retain(|policy| passes(policy));
        if policies.is_empty() {
            return Err(Violation(Rule::Pruning, format!("it was deleted, but {otherwise}")));
        }
    }
    Ok(())
}

/// The earliest moment at which confed's caches, however stale, can have shown the copy as unwanted.
fn unwanted_since(timeline: &Timeline, change: &Change, owner: &str, born: Moment) -> Moment {
    let worlds = timeline.between(timeline.calm_before(born), change.seen);
    let counts: Vec<_> = (1..=worlds.len()).collect();
    let wanted_throughout = counts.partition_point(|count| {
        let period = Period::new(change, &worlds[..*count]);
        !period.versions_of(owner).iter().flatten().any(|policy| period.may_let_go(policy))
    });
    worlds.get(wanted_throughout).map_or(change.seen, |(start, _)| born.max(*start))
}

impl<'a> Period<'a> {
    fn new(change: &'a Change, worlds: &[(Moment, &'a World)]) -> Self {
        let worlds: Vec<_> = worlds.iter().map(|(_, world)| *world).collect();
        Self {
            sources: distinct(worlds.iter().map(|world| world.sources.get(&change.name))),
            regions: distinct(worlds.iter().map(|w| w.members.get(&change.member).copied())),
            change,
            worlds,
        }
    }

    fn versions_of(&self, owner: &str) -> Vec<Option<&'a Policy>> {
        distinct(self.worlds.iter().map(|world| world.policies.get(owner)))
    }

    fn may_let_go(&self, policy: &Policy) -> bool {
        self.sources.iter().any(|source| !policy.takes(&self.change.name, *source))
            || self
                .regions
                .iter()
                .flatten()
                .any(|region| !policy.places(&self.change.member, region))
    }
}

fn distinct<T: PartialEq>(versions: impl Iterator<Item = T>) -> Vec<T> {
    let mut versions: Vec<_> = versions.collect();
    versions.dedup();
    versions
}
