//! The names of what the sources have now: the newest revision, and each forward value.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use confed_model::{MemberName, ObjectKey};
use confed_planner::{
    Content, Member,
    rollout::{LatestValue, LatestValues, Profile, Revision, State},
};

use crate::{Sources, catalog::ByName};

type Fits = HashMap<(Revision, MemberName), ([Arc<Profile>; 2], bool)>;

/// Names content, and remembers what is costly to find out again.
#[derive(Default)]
pub(crate) struct Namer {
    named: Option<(Arc<Sources>, Arc<str>)>,
    /// The forward sources that could be built, each as a content of its own.
    pub(crate) values: BTreeMap<ObjectKey, (Revision, Arc<Content>)>,
    /// Whether two profiles give a member the same copies, as found in this step and the last.
    fits: [Fits; 2],
}

impl Namer {
    /// Takes in `sources`, at the start of a step.
    pub(crate) fn update(&mut self, sources: &Arc<Sources>, salt: &Arc<str>) {
        self.fits[1] = std::mem::take(&mut self.fits[0]);
        if self.named.as_ref().is_some_and(|(it, used)| Arc::ptr_eq(it, sources) && used == salt) {
            return;
        }
        let items = sources.forward.iter().filter_map(|key| sources.immediate.items.get(key));
        let values = items.filter(|item| item.body.is_ok()).map(|item| {
            let content = Arc::new(sources.immediate.only(item));
            (item.key.clone(), (Revision::of(&content, salt), content))
        });
        self.values = values.collect();
        self.named = Some((Arc::clone(sources), Arc::clone(salt)));
    }

    /// What the host has for each forward source, and for each that `state` still follows.
    /// `revisions` are those in use.
    pub(crate) fn latest(
        &mut self,
        sources: &Sources,
        state: &State,
        revisions: &ByName,
        members: &[&Member],
    ) -> LatestValues {
        let mut latest = LatestValues::new();
        for key in &sources.forward {
            let value = self.values.get(key).cloned();
            let name =
                value.map(|(base, it)| self.name(&base, &it, state, state.values_of(key), members));
            latest.insert(key.clone(), name.map_or(LatestValue::Unknown, LatestValue::Value));
        }
        for (key, _) in state.passed_values() {
            if [&sources.immediate, &sources.staged].iter().any(|it| it.items.contains_key(key)) {
                continue;
            }
            let prunes = sources.prunes(key.kind()) && sources.immediate.could_have(key);
            let mut items = revisions.values().flat_map(|content| content.items.values());
            // A dependency leaves with the last revision that has the workload which needs it.
            if !sources.unstaged_whole || (prunes && items.any(|item| item.needs.contains(key))) {
                latest.insert(key.clone(), LatestValue::Unknown);
            } else if prunes {
                latest.insert(key.clone(), LatestValue::Removal);
            } else if sources.immediate.could_have(key) {
                latest.insert(key.clone(), LatestValue::Gone);
            }
        }
        latest
    }

    /// The name of `content`, which by itself is `base`, for `members` as they are now.
    pub(crate) fn name(
        &mut self,
        base: &Revision,
        content: &Content,
        state: &State,
        preferred: [Option<&Revision>; 2],
        members: &[&Member],
    ) -> Revision {
        if !content.depends_on_members() {
            return base.clone();
        }
        let [found, earlier] = &mut self.fits;
        let preferred = preferred.into_iter().flatten();
        state.profiles.name(base, members, preferred, |name, member, profile| {
            if profile.describes(member) {
                return true;
            }
            let key = (name.clone(), member.name.clone());
            let pair = [Arc::clone(profile), Arc::new(Profile::of(member))];
            let known = found.get(&key).or(earlier.get(&key)).filter(|(it, _)| *it == pair);
            let fits = known.map_or_else(|| content.renders_alike(member, profile), |it| it.1);
            found.insert(key, (pair, fits));
            fits
        })
    }
}
