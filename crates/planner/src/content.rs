//! What a Propagation copies, before it is rendered for any member.

use std::{collections::HashMap, sync::Arc};

use confed_api::{Override, Problem, Reason, Target};
use confed_model::{ObjectKey, ResourceVersion};

use crate::{
    Member, MemberParts,
    copy::{self, Body, Substitution},
    kinds::config::{takes_data_overrides, takes_file_patches},
    rollout::Profile,
};

/// Stands in an item's key for the namespaces of `spec.target`, which differ by member.
pub(crate) const TARGET_NAMESPACES: &str = "*";

/// One source, ready to be copied.
#[derive(Clone, Debug)]
pub struct Item {
    /// Where its copies go. Under `spec.target`, the namespace is `*`.
    pub key: ObjectKey,
    /// Where it is on the host. For an object from a bundle, where its manifest puts it.
    pub source: ObjectKey,
    /// The bundle that it is in, if it is not an object on the host.
    pub bundle: Option<ObjectKey>,
    /// Its API version, without the group.
    pub version: String,
    /// What its copies have in common, or why it cannot be copied.
    pub body: Result<Body, Problem>,
    /// Whether placeholders in the body are replaced.
    pub substitute: bool,
    /// The keys of the items that must be in a member before this one.
    pub needs: Vec<ObjectKey>,
    /// The source of each member, if that differs: see [`Item::with_parts`].
    pub(crate) parts: Option<Arc<MemberParts>>,
    /// The overrides and target that go with this value, if not those of the content that it is in.
    pub(crate) shape: Option<Arc<ItemSpec>>,
    /// What it is rendered with, if not the member's present labels and annotations.
    pub(crate) profile: Option<Arc<Profile>>,
    /// What the body was built from, so that it need not be built again.
    pub(crate) built_from: BuiltFrom,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ItemSpec {
    overrides: Vec<Override>,
    target: Option<Target>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BuiltFrom {
    /// The position in `spec.sources`; `None` for a dependency.
    pub(crate) rule: Option<usize>,
    pub(crate) version: ResourceVersion,
}

impl Item {
    /// An item with no substitution and no dependencies.
    pub fn new(
        key: ObjectKey,
        source: ObjectKey,
        version: &str,
        body: Result<Body, Problem>,
    ) -> Self {
        Self {
            key,
            source,
            bundle: None,
            version: version.into(),
            body,
            substitute: false,
            needs: Vec::new(),
            parts: None,
            shape: None,
            profile: None,
            built_from: BuiltFrom::default(),
        }
    }

    /// The object on the host that it comes from: its source, or its bundle.
    pub fn host_object(&self) -> &ObjectKey {
        self.bundle.as_ref().unwrap_or(&self.source)
    }

    /// The position in `spec.sources` of the entry that chose it. A dependency has none, nor has an
    /// item from a checkpoint.
    pub fn rule(&self) -> Option<usize> {
        self.built_from.rule
    }

    /// The item keys of the ConfigMaps and Secrets that its pods name, whether or not it brings them.
    pub fn references(&self) -> Vec<ObjectKey> {
        let body = self.body.as_ref().ok().filter(|_| !self.key.kind().is_config());
        let named = body.and_then(|body| copy::dependencies(&body.to_value())).unwrap_or_default();
        let namespace = self.key.namespace();
        named.into_iter().map(|it| ObjectKey::new(it.kind, namespace, &it.name)).collect()
    }

    /// Whether `rule` applies to this source, in the members that it chooses.
    pub(crate) fn is_changed_by(&self, rule: &Override) -> bool {
        self.takes(rule) && (self.fits(rule) || self.each_source().any(|part| part.fits(rule)))
    }

    /// Whether `rule` has anything for an object of this kind.
    fn takes(&self, rule: &Override) -> bool {
        let kind = self.key.kind();
        !rule.patch.is_empty()
            || (takes_data_overrides(kind) && (!rule.data.is_empty() || rule.images.is_empty()))
            || (!rule.files.is_empty() && takes_file_patches(kind, rule))
            || (!rule.images.is_empty() && !kind.is_config())
    }

    /// Whether `rule` picks this source.
    fn fits(&self, rule: &Override) -> bool {
        let fits = |given: &Option<String>, own| given.as_deref().is_none_or(|given| given == own);
        let (kind, name) = (self.source.kind().name(), self.source.name());
        rule.source.as_ref().is_none_or(|it| fits(&it.kind, kind) && fits(&it.name, name))
    }
}

/// Items are equal when they give the same copies.
impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, &self.source, &self.version) == (&other.key, &other.source, &other.version)
            && (&self.body, &self.needs) == (&other.body, &other.needs)
            && (self.substitute, &self.bundle) == (other.substitute, &other.bundle)
            && (&self.shape, &self.profile) == (&other.shape, &other.profile)
    }
}

/// Items, with the parts of the spec that affect their copies. A rollout's revision is one of these.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    /// The items, by their keys.
    pub items: HashMap<ObjectKey, Arc<Item>>,
    /// `spec.overrides`.
    pub overrides: Vec<Override>,
    /// `spec.target`.
    pub target: Option<Target>,
}

/// What some content has for one key in one member.
pub(crate) enum ItemAt<'a> {
    Item(&'a Arc<Item>),
    Empty,
    /// The answer depends on the member's namespaces, or on its own source, which are not known.
    Unknown,
}

impl Content {
    /// Content made of these parts.
    pub fn new(
        items: impl IntoIterator<Item = Arc<Item>>,
        overrides: Vec<Override>,
        target: Option<Target>,
    ) -> Self {
        let items = items.into_iter().map(|item| (item.key.clone(), item)).collect();
        Self { items, overrides, target }
    }

    /// The keys of an item's copies in `member`.
    pub fn keys_in(&self, member: &Member, item_key: &ObjectKey) -> Vec<ObjectKey> {
        if self.items.get(item_key).is_some_and(|item| item.for_member(member).is_none()) {
            return Vec::new();
        }
        match self.target_of(item_key) {
            Some(target) if item_key.namespace() == TARGET_NAMESPACES => {
                let namespaces = member.targeted(target);
                let mut keys: Vec<_> = namespaces.map(|it| item_key.in_namespace(it)).collect();
                keys.sort_unstable();
                keys.dedup();
                keys
            }
            _ => vec![item_key.clone()],
        }
    }

    /// The overrides that apply to `item` in `member`, with their positions in the spec.
    pub fn overrides_for<'a>(
        &'a self,
        item: &'a Item,
        member: &'a Member,
    ) -> impl Iterator<Item = (usize, &'a Override)> {
        let labels = item.profile.as_ref().map_or(&member.labels, |profile| &profile.labels);
        let own = item.for_member(member);
        self.overrides_with(item).iter().enumerate().filter(move |(_, rule)| {
            item.takes(rule)
                && (item.fits(rule) || own.is_some_and(|part| part.fits(rule)))
                && rule.placement.as_ref().is_none_or(|it| it.matches(member.name.as_str(), labels))
        })
    }

    /// The overrides that go with `item`, whether they pick it or not.
    fn overrides_with<'a>(&'a self, item: &'a Item) -> &'a [Override] {
        item.shape.as_ref().map_or(&self.overrides, |spec| &spec.overrides)
    }

    /// The body of `item`'s copy at `key` in `member`.
    pub fn render(&self, item: &Item, member: &Member, key: &ObjectKey) -> Result<Body, Problem> {
        let earlier = item.profile.as_ref().map(|profile| profile.apply_to(member));
        let mut substitution =
            Substitution::new(earlier.as_ref().unwrap_or(member), key.namespace());
        let no_part = || Problem::new(Reason::SourceMissing, "it has no source for this member");
        let own = item.for_member(member).ok_or_else(no_part)?;
        copy::render(own, self.overrides_for(item, member), &mut substitution, key)
    }

    /// Which label, annotation or default each placeholder in that copy takes its value from, up to
    /// the first that fails.
    pub fn value_origins(&self, item: &Item, member: &Member, key: &ObjectKey) -> Vec<String> {
        let earlier = item.profile.as_ref().map(|profile| profile.apply_to(member));
        let rendered_for = earlier.as_ref().unwrap_or(member);
        let mut substitution = Substitution::new(rendered_for, key.namespace()).traced();
        if let Some(own) = item.for_member(member) {
            _ = copy::render(own, self.overrides_for(item, member), &mut substitution, key);
        }
        substitution.origins()
    }

    /// The item that has a copy at `key` in `member`.
    pub fn item_at(&self, member: &Member, key: &ObjectKey) -> Option<&Arc<Item>> {
        match self.lookup(member, key) {
            ItemAt::Item(item) => Some(item),
            ItemAt::Empty | ItemAt::Unknown => None,
        }
    }

    /// Whether an item has a copy at `key` in `member`, or that is not known yet.
    pub(crate) fn may_have(&self, member: &Member, key: &ObjectKey) -> bool {
        !matches!(self.lookup(member, key), ItemAt::Empty)
    }

    pub(crate) fn lookup(&self, member: &Member, key: &ObjectKey) -> ItemAt<'_> {
        let target = self.target.as_ref().filter(|_| !key.namespace().is_empty());
        let item = match target {
            Some(_) => self.items.get(&key.in_namespace(TARGET_NAMESPACES)),
            None => self.items.get(key),
        };
        let Some(item) = item else { return ItemAt::Empty };
        let own_target = item.shape.as_ref().and_then(|spec| spec.target.as_ref());
        let is_targeted =
            |target| member.is_targeted(own_target.unwrap_or(target), key.namespace());
        match target.map_or(Some(true), is_targeted) {
            Some(true) if item.for_member(member).is_some() => ItemAt::Item(item),
            Some(true) if item.is_renamed() => ItemAt::Unknown,
            Some(_) => ItemAt::Empty,
            None => ItemAt::Unknown,
        }
    }

    fn target_of(&self, item_key: &ObjectKey) -> Option<&Target> {
        let target = self.target.as_ref()?;
        let spec = self.items.get(item_key).and_then(|item| item.shape.as_ref());
        Some(spec.and_then(|spec| spec.target.as_ref()).unwrap_or(target))
    }

    /// Its target, and those that its items have of their own.
    pub(crate) fn targets(&self) -> impl Iterator<Item = &Target> {
        let items = self.target.iter().flat_map(|_| self.items.values());
        self.target.iter().chain(items.filter_map(|item| item.shape.as_ref()?.target.as_ref()))
    }

    /// Whether an item at `key` could be part of it: under a target, keys have no namespace of their own.
    pub fn could_have(&self, key: &ObjectKey) -> bool {
        key.namespace().is_empty()
            || (key.namespace() == TARGET_NAMESPACES) == self.target.is_some()
    }

    /// `item` alone, with the overrides that concern it.
    pub fn only(&self, item: &Arc<Item>) -> Self {
        let overrides = self.overrides.iter().filter(|rule| item.is_changed_by(rule));
        Self::new([Arc::clone(item)], overrides.cloned().collect(), self.target.clone())
    }

    /// Its items, in a form that gives the same copies as part of other content.
    pub fn detached_items(&self) -> impl Iterator<Item = Item> {
        let spec =
            Arc::new(ItemSpec { overrides: self.overrides.clone(), target: self.target.clone() });
        self.items
            .values()
            .map(move |item| Item { shape: Some(Arc::clone(&spec)), ..Item::clone(item) })
    }

    /// Whether its copies can depend on a member's labels or annotations.
    pub fn depends_on_members(&self) -> bool {
        self.items.values().any(|item| self.varies_by_member(item))
    }

    fn varies_by_member(&self, item: &Item) -> bool {
        item.substitute || self.overrides_with(item).iter().any(|rule| item.is_changed_by(rule))
    }

    /// Makes the item at `key`, or every item, render with `profile` instead of the member's present metadata.
    pub fn set_profile(&mut self, key: Option<&ObjectKey>, profile: &Arc<Profile>) {
        let items: Vec<_> = match key {
            Some(key) => self.items.get(key).into_iter().collect(),
            None => self.items.values().collect(),
        };
        let varying = items.into_iter().filter(|item| self.varies_by_member(item));
        let changed: Vec<_> = varying
            .map(|item| Item { profile: Some(Arc::clone(profile)), ..Item::clone(item) })
            .collect();
        self.items.extend(changed.into_iter().map(|item| (item.key.clone(), Arc::new(item))));
    }

    /// Whether it gives `member` the copies that `newest` would.
    pub fn has_same_copies(&self, newest: &Self, member: &Member) -> bool {
        let mut keys = [self, newest]
            .into_iter()
            .flat_map(|content| content.items.keys().flat_map(|key| content.keys_in(member, key)));
        self == newest || keys.all(|key| self.has_same_copy_at(newest, member, &key))
    }

    /// The same for the copy at `key`, in whichever form a release has stored it.
    pub fn has_same_copy_at(&self, newest: &Self, member: &Member, key: &ObjectKey) -> bool {
        let body = |content: &Self| content.render(content.item_at(member, key)?, member, key).ok();
        match (body(self), body(newest)) {
            (Some(due), Some(newest)) => {
                newest == due || newest.as_first_released(key.kind()) == due
            }
            (due, newest) => due == newest,
        }
    }

    /// Whether `member` gets the same copies now as it would with `profile`.
    pub fn renders_alike(&self, member: &Member, profile: &Profile) -> bool {
        let earlier = profile.apply_to(member);
        self.items.values().filter(|item| self.varies_by_member(item)).all(|item| {
            self.render(item, member, &item.key) == self.render(item, &earlier, &item.key)
        })
    }

    /// The keys of the items whose copies may differ between `self` and `other`, as `self` has them.
    pub(crate) fn keys_changed_from<'a>(
        &'a self,
        other: Option<&'a Self>,
    ) -> impl Iterator<Item = &'a ObjectKey> {
        let other =
            other.filter(|other| other.overrides == self.overrides && other.target == self.target);
        let old = move |key| other?.items.get(key);
        let same = move |key, item| old(key).is_some_and(|it| Arc::ptr_eq(it, item) || it == item);
        self.items.iter().filter(move |(key, item)| !same(*key, *item)).map(|(key, _)| key)
    }
}
