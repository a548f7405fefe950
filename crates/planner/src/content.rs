//! What a Propagation copies, before it is rendered for any member.

use std::{collections::HashMap, sync::Arc};

use confed_api::{Override, Problem, Target};
use confed_model::{ObjectKey, ResourceVersion};

use crate::{Member, copy, copy::Body};

/// Stands in an item's key for the namespaces of `spec.target`, which differ by member.
pub(crate) const TARGET_NAMESPACES: &str = "*";

/// One source, ready to be copied.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Item {
    /// Where its copies go. Under `spec.target`, the namespace is `*`.
    pub key: ObjectKey,
    /// Where it is on the host.
    pub source: ObjectKey,
    /// Its API version, without the group.
    pub version: String,
    /// What its copies have in common, or why it cannot be copied.
    pub body: Result<Body, Problem>,
    /// Whether placeholders in the body are replaced.
    pub substitute: bool,
    /// The keys of the items that must be in a member before this one.
    pub needs: Vec<ObjectKey>,
    /// What the body was built from, so that it need not be built again.
    pub(crate) origin: Origin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    /// The position in `spec.sources`; `None` for a dependency.
    pub(crate) rule: Option<usize>,
    pub(crate) version: ResourceVersion,
}

impl Item {
    /// An item with no substitution and no needs, such as a checkpoint gives back.
    pub fn new(
        key: ObjectKey,
        source: ObjectKey,
        version: &str,
        body: Result<Body, Problem>,
    ) -> Self {
        Self {
            key,
            source,
            version: version.into(),
            body,
            substitute: false,
            needs: Vec::new(),
            origin: Origin::default(),
        }
    }

    /// The position in `spec.sources` of the entry that chose it. A dependency has none, nor has an
    /// item from a checkpoint.
    pub fn rule(&self) -> Option<usize> {
        self.origin.rule
    }

    /// Whether `rule` applies to this source, in the members that it chooses.
    pub(crate) fn is_changed_by(&self, rule: &Override) -> bool {
        let filter = rule.source.as_ref();
        (!rule.patch.is_empty() || self.key.kind().as_str() == "ConfigMap")
            && filter
                .and_then(|filter| filter.kind.as_ref())
                .is_none_or(|kind| kind == self.source.kind().name())
            && filter
                .and_then(|filter| filter.name.as_ref())
                .is_none_or(|name| name == self.source.name())
    }
}

/// Items are equal when they give the same copies.
impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, &self.source, &self.version, &self.body, self.substitute, &self.needs)
            == (
                &other.key,
                &other.source,
                &other.version,
                &other.body,
                other.substitute,
                &other.needs,
            )
    }
}

/// Items, with the parts of the spec that shape their copies. A rollout's revision is one of these.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Content {
    /// The items, by their keys.
    pub items: HashMap<ObjectKey, Arc<Item>>,
    /// `spec.overrides`.
    pub overrides: Vec<Override>,
    /// `spec.target`.
    pub target: Option<Target>,
}

/// What some content has for one key in one member.
pub(crate) enum Slot<'a> {
    Item(&'a Arc<Item>),
    Empty,
    /// It hangs on the member's namespaces, which are not known.
    Unknown,
}

impl Content {
    /// Content made of these parts.
    pub fn new(
        items: impl IntoIterator<Item = Arc<Item>>,
        overrides: Vec<Override>,
        target: Option<Target>,
    ) -> Self {
        Self {
            items: items.into_iter().map(|item| (item.key.clone(), item)).collect(),
            overrides,
            target,
        }
    }

    /// The keys of an item's copies in `member`.
    pub fn keys_in(&self, member: &Member, item_key: &ObjectKey) -> Vec<ObjectKey> {
        match &self.target {
            Some(target) if item_key.namespace() == TARGET_NAMESPACES => {
                let mut keys: Vec<_> = member
                    .targeted(target)
                    .map(|namespace| item_key.in_namespace(namespace))
                    .collect();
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
        self.overrides.iter().enumerate().filter(move |(_, rule)| {
            item.is_changed_by(rule)
                && rule
                    .placement
                    .as_ref()
                    .is_none_or(|placement| placement.matches(member.name.as_str(), &member.labels))
        })
    }

    /// The body of `item`'s copy at `key` in `member`.
    pub fn render(&self, item: &Item, member: &Member, key: &ObjectKey) -> Result<Body, Problem> {
        copy::render(item, self.overrides_for(item, member), member, key)
    }

    /// The item that has a copy at `key` in `member`.
    pub fn item_at(&self, member: &Member, key: &ObjectKey) -> Option<&Arc<Item>> {
        match self.slot(member, key) {
            Slot::Item(item) => Some(item),
            Slot::Empty | Slot::Unknown => None,
        }
    }

    pub(crate) fn slot(&self, member: &Member, key: &ObjectKey) -> Slot<'_> {
        let Some(target) = self.target.as_ref().filter(|_| !key.namespace().is_empty()) else {
            return self.items.get(key).map_or(Slot::Empty, Slot::Item);
        };
        let Some(item) = self.items.get(&key.in_namespace(TARGET_NAMESPACES)) else {
            return Slot::Empty;
        };
        match member.is_targeted(target, key.namespace()) {
            Some(true) => Slot::Item(item),
            Some(false) => Slot::Empty,
            None => Slot::Unknown,
        }
    }

    /// The keys of the items whose copies may differ between `self` and `other`, as `self` has them.
    pub(crate) fn keys_changed_from<'a>(
        &'a self,
        other: Option<&'a Self>,
    ) -> impl Iterator<Item = &'a ObjectKey> {
        let other =
            other.filter(|other| other.overrides == self.overrides && other.target == self.target);
        let same = move |key, item| {
            other
                .and_then(|other| other.items.get(key))
                .is_some_and(|old| Arc::ptr_eq(old, item) || old == item)
        };
        self.items.iter().filter(move |(key, item)| !same(*key, *item)).map(|(key, _)| key)
    }
}
