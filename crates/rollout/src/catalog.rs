//! Resolves the names of the revision and values that a member is due into content.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use confed_api::Mode;
use confed_model::ObjectKey;
use confed_planner::{
    Content, Item, Member, MemberAssignment, holds_no_data,
    rollout::{DueRevisions, DueValue, LatestValues, Profile, Profiles, Revision},
};

use crate::Sources;

/// Contents, by the names of their checkpoints.
pub(crate) type ByName = HashMap<Revision, Arc<Content>>;

/// Copies, each with whether it belongs to a revision.
pub(crate) type Copies = BTreeMap<ObjectKey, bool>;

/// All the content that is loaded in one step.
#[derive(Clone, Copy)]
pub(crate) struct Catalog<'a> {
    pub(crate) sources: &'a Sources,
    pub(crate) latest: &'a LatestValues,
    pub(crate) revisions: &'a ByName,
    pub(crate) values: &'a ByName,
    pub(crate) profiles: &'a Profiles,
}

/// What one member is due, and how that differs from what has passed.
#[derive(Default)]
pub(crate) struct DueContent {
    pub(crate) due: MemberAssignment,
    /// The copies that are to be deleted.
    pub(crate) gone: Copies,
    /// The copies that are new, and of kinds that a rollback deletes.
    pub(crate) added: Copies,
}

/// How a content is made from another: with these forward values, and these items' profiles.
#[derive(PartialEq, Eq, Hash)]
struct Variant {
    base: usize,
    /// The key, and the value that takes the source's place, if any does.
    values: Vec<(ObjectKey, Option<Revision>)>,
    /// `None` stands for every item.
    profiles: Vec<(Option<ObjectKey>, Arc<Profile>)>,
}

/// The contents that were made, so that members share them and a change can be told by its address.
#[derive(Default)]
pub(crate) struct ContentCache {
    /// Each with its base, whose address must not be used again meanwhile.
    made: HashMap<Variant, [Arc<Content>; 2]>,
    /// For this step: the keys of the items of one revision that may have copies which another lacks.
    differences: HashMap<[usize; 2], Vec<ObjectKey>>,
    /// For this step: the forward sources, and the revisions, that depend on members.
    per_member: Option<(Vec<ObjectKey>, BTreeSet<Revision>)>,
    /// For this step: [`Catalog::unused_dependencies`], by revision.
    unused: HashMap<usize, Arc<BTreeSet<ObjectKey>>>,
}

impl ContentCache {
    pub(crate) fn start_step(&mut self) {
        self.made.retain(|_, [_, made]| Arc::strong_count(made) > 1);
        self.differences.clear();
        self.unused.clear();
        self.per_member = None;
    }

    /// The copies that `from` has for `member`, and `to` has not.
    fn difference(
        &mut self,
        from: &Arc<Content>,
        to: &Arc<Content>,
        member: &Member,
    ) -> Vec<ObjectKey> {
        if Arc::ptr_eq(from, to) {
            return Vec::new();
        }
        let items = self.differences.entry([from, to].map(address)).or_insert_with(|| {
            let may_differ =
                |key: &&ObjectKey| from.target != to.target || !to.items.contains_key(*key);
            from.items.keys().filter(may_differ).cloned().collect()
        });
        let copies = items.iter().flat_map(|key| from.keys_in(member, key));
        copies.filter(|copy| to.item_at(member, copy).is_none()).collect()
    }
}

fn address(content: &Arc<Content>) -> usize {
    Arc::as_ptr(content).addr()
}

impl<'a> Catalog<'a> {
    pub(crate) fn revision(self, name: Option<&Revision>) -> Option<&'a Arc<Content>> {
        self.revisions.get(&name?.base())
    }

    pub(crate) fn value(self, name: Option<&Revision>) -> Option<&'a Arc<Content>> {
        self.values.get(&name?.base())
    }

    /// The forward sources that only staged workloads bring, and that none in the revision `name` uses.
    /// They come with the revision that does, and leave with its rollback.
    pub(crate) fn unused_dependencies(
        self,
        cache: &mut ContentCache,
        name: Option<&Revision>,
    ) -> Arc<BTreeSet<ObjectKey>> {
        let Some(revision) = self.revision(name) else { return Arc::default() };
        let unused = cache.unused.entry(address(revision)).or_insert_with(|| {
            let unstaged = &self.sources.immediate.items;
            let is_brought =
                |key: &&ObjectKey| unstaged.get(*key).is_some_and(|it| it.rule().is_none());
            let mut unused: BTreeSet<_> =
                self.sources.forward.iter().filter(is_brought).cloned().collect();
            for need in unstaged.values().chain(revision.items.values()).flat_map(|it| &it.needs) {
                unused.remove(need);
            }
            if !unused.is_empty() {
                for named in revision.items.values().flat_map(|item| item.references()) {
                    unused.remove(&named);
                }
            }
            unused.into()
        });
        Arc::clone(unused)
    }

    /// Whether a workload uses `key` in one of the revisions, and no longer does in the sources.
    pub(crate) fn is_used_by_outgoing_revision(self, key: &ObjectKey) -> bool {
        let uses = |item: &Arc<Item>| item.references().contains(key);
        self.revisions.values().flat_map(|revision| revision.items.values()).any(|item| {
            let newest = self.sources.staged.items.get(&item.key);
            newest != Some(item) && uses(item) && !newest.is_some_and(uses)
        })
    }

    /// The content that `names` stand for in `member`.
    pub(crate) fn resolve(
        self,
        cache: &mut ContentCache,
        member: &Member,
        names: &DueRevisions,
    ) -> DueContent {
        let unused = self.unused_dependencies(cache, names.revision.as_ref());
        let (member_values, member_revisions) =
            cache.per_member.get_or_insert_with(|| self.per_member());
        let name = names.revision.as_ref();
        let profile = name.filter(|name| member_revisions.contains(&name.base()));
        let profile = profile.and_then(|name| self.profiles.get(&member.name, name));
        let mut variant = self.unstaged_variant(member, &names.values, member_values);
        variant.values.retain(|(key, _)| !unused.contains(key));
        variant.values.extend(unused.iter().map(|key| (key.clone(), None)));
        let immediate = Some(self.make(cache, &self.sources.immediate, variant));
        let staged = self.revision(name).map(|base| {
            let profiles = profile.map(|profile| (None, Arc::clone(profile))).into_iter().collect();
            self.make(cache, base, Variant { base: address(base), values: Vec::new(), profiles })
        });
        let due = MemberAssignment { immediate, staged, ..Default::default() };
        let mut content = DueContent { due, gone: Copies::new(), added: Copies::new() };
        if self.sources.policy.spec.mode != Mode::Observe {
            self.add_differences(cache, member, names, &mut content);
            let new = self.unused_dependencies(cache, names.last_good.as_ref());
            // The copies of new dependencies count as added by the revision, if the member has that.
            for copy in new.iter().flat_map(|key| self.sources.immediate.keys_in(member, key)) {
                match is_due(&content.due, member, &copy) {
                    true => content.added.insert(copy, true),
                    false => content.added.remove(&copy),
                };
            }
            self.add_withdrawn(member, names, &new, &mut content);
        }
        content
    }

    fn make(self, cache: &mut ContentCache, base: &Arc<Content>, variant: Variant) -> Arc<Content> {
        if variant.values.is_empty() && variant.profiles.is_empty() {
            return Arc::clone(base);
        }
        let [_, made] = cache.made.entry(variant).or_insert_with_key(|variant| {
            let mut content = Content::clone(base);
            for (key, value) in &variant.values {
                content.items.remove(key);
                let items =
                    self.value(value.as_ref()).into_iter().flat_map(|it| it.detached_items());
                content.items.extend(items.map(|item: Item| (key.clone(), Arc::new(item))));
            }
            for (key, profile) in &variant.profiles {
                content.set_profile(key.as_ref(), profile);
            }
            [Arc::clone(base), Arc::new(content)]
        });
        Arc::clone(made)
    }

    fn per_member(self) -> (Vec<ObjectKey>, BTreeSet<Revision>) {
        let varies = |name| self.value(name).is_some_and(|it| it.depends_on_members());
        let values = self.latest.iter().filter(|(_, it)| varies(it.value())).map(|(key, _)| key);
        let revisions = self.revisions.iter().filter(|(_, content)| content.depends_on_members());
        (values.cloned().collect(), revisions.map(|(name, _)| name.clone()).collect())
    }

    fn unstaged_variant(
        self,
        member: &Member,
        open: &[DueValue],
        per_member: &[ObjectKey],
    ) -> Variant {
        let offered = |key| self.latest.get(key)?.value();
        let replaced =
            open.iter().filter(|it| it.due.is_none() || it.due.as_ref() != offered(&it.key));
        let values = replaced.map(|it| {
            (it.key.clone(), it.due.clone().filter(|name| self.value(Some(name)).is_some()))
        });
        let mut names: BTreeMap<_, _> = per_member.iter().map(|key| (key, offered(key))).collect();
        names.extend(open.iter().map(|it| (&it.key, it.due.as_ref())));
        let profiles = names.into_iter().filter_map(|(key, name)| {
            Some((Some(key.clone()), Arc::clone(self.profiles.get(&member.name, name?)?)))
        });
        let base = address(&self.sources.immediate);
        Variant { base, values: values.collect(), profiles: profiles.collect() }
    }

    /// Notes what the member's revision and values add to those that have passed, and what they remove.
    fn add_differences(
        self,
        cache: &mut ContentCache,
        member: &Member,
        names: &DueRevisions,
        content: &mut DueContent,
    ) {
        let [revision, good] =
            [&names.revision, &names.last_good].map(|name| self.revision(name.as_ref()));
        let revisions = revision.zip(good).map(|(due, good)| (Some(due), Some(good), true));
        let values = names.values.iter().filter(|it| it.due != it.passed).filter_map(|it| {
            let [due, passed] = [&it.due, &it.passed].map(|name| self.value(name.as_ref()));
            let loaded =
                (due.is_some(), passed.is_some()) == (it.due.is_some(), it.passed.is_some());
            loaded.then_some((due, passed, false))
        });
        for (due, passed, staged) in revisions.into_iter().chain(values) {
            let mut difference = |from: Option<&Arc<Content>>, to| match (from, to) {
                (Some(from), Some(to)) => cache.difference(from, to, member),
                (Some(from), None) => {
                    from.items.keys().flat_map(|it| from.keys_in(member, it)).collect()
                }
                (None, _) => Vec::new(),
            };
            let added = difference(due, passed).into_iter().filter(|it| holds_no_data(it.kind()));
            content.added.extend(added.map(|copy| (copy, staged)));
            let sources = [&self.sources.immediate, &self.sources.staged];
            let removed = difference(passed, due).into_iter().filter(|copy| {
                self.sources.prunes(copy.kind())
                    && sources.iter().all(|it| it.item_at(member, copy).is_none())
                    && !is_due(&content.due, member, copy)
            });
            let removed: Vec<_> = removed.collect();
            Arc::make_mut(&mut content.due.removed).extend(removed.iter().cloned());
            content.gone.extend(removed.into_iter().map(|copy| (copy, staged)));
        }
    }

    /// Notes the copies that were created for content which the member has left before it passed.
    /// `new` are the dependencies that the last known good does not use.
    fn add_withdrawn(
        self,
        member: &Member,
        names: &DueRevisions,
        new: &BTreeSet<ObjectKey>,
        content: &mut DueContent,
    ) {
        let lacks = |it: &Content, copy| it.item_at(member, copy).is_none();
        let good = self.revision(names.last_good.as_ref());
        let of_revisions = names.created_by_revisions.iter().filter(|copy| {
            let unstaged = self.sources.immediate.item_at(member, copy);
            content.due.staged.is_some()
                && good.is_some_and(|good| lacks(good, *copy))
                && unstaged.is_none_or(|it| new.contains(&it.key))
        });
        let values_loaded = (names.values.iter())
            .all(|it| it.due.is_none() || self.value(it.due.as_ref()).is_some());
        let of_values = (names.created_by_values.iter())
            .filter(|copy| values_loaded && lacks(&self.sources.staged, *copy));
        let created =
            of_revisions.map(|copy| (copy, true)).chain(of_values.map(|copy| (copy, false)));
        let withdrawn: Vec<_> =
            created.filter(|(it, _)| !is_due(&content.due, member, it)).collect();
        for (copy, staged) in withdrawn {
            Arc::make_mut(&mut content.due.withdrawn).insert(copy.clone());
            content.gone.insert(copy.clone(), staged);
        }
    }
}

fn is_due(due: &MemberAssignment, member: &Member, copy: &ObjectKey) -> bool {
    due.immediate.iter().chain(&due.staged).any(|content| content.item_at(member, copy).is_some())
}
