//! A Propagation with its sources resolved.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use confed_api::{Labels, Problem, Reason, SourceRollout};
use confed_model::{Digest, Kind, MemberName, ObjectKey};

use crate::{
    Content, Item, Member, Placed, Policy, Usage,
    content::{ItemAt, TARGET_NAMESPACES},
    resolve::Unpacked,
};

/// Annotation on a Propagation: a request to read its sources anew. The status answers with the same
/// value. It is outside `confed.dev/`, whose annotations need rights over the sources.
pub const CHECK_REQUEST: &str = "check.confed.dev/requested";

/// A Propagation with its sources resolved.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The resource.
    pub policy: Arc<Policy>,
    /// What is part of no revision: the immediate and forward sources. Without a rollout, that is everything.
    pub immediate: Arc<Content>,
    /// What goes through the stages of a rollout as a revision.
    pub staged: Arc<Content>,
    /// What is wrong with the spec or the sources. While there is anything, nothing is pruned.
    pub problems: Vec<Problem>,
    /// Some source has not been read yet.
    pub loading: bool,
    /// The labels of a Propagation's namespace on the host, if they are known.
    pub namespace_labels: Option<Labels>,
    /// Under a rollout, what each member is due.
    pub(crate) assignment: Arc<Assignment>,
    pub(crate) unread: Vec<UnreadSource>,
    /// What its bundles hold, so that they are not parsed again while they stay the same.
    pub(crate) unpacked: Option<Arc<Unpacked>>,
    /// The positions in `spec.sources` of the entries that are known to match an object.
    pub(crate) matched_sources: BTreeSet<usize>,
    /// Sources and keys are not one to one, so a change to one source cannot be planned alone.
    pub(crate) overlaps: bool,
    /// The result of the placement for each member that it chooses.
    pub(crate) placed: HashMap<MemberName, Placed>,
    /// What it takes of its namespace's budget, or would take if it were not `over_budget`.
    pub(crate) usage: Usage,
    pub(crate) over_budget: bool,
}

/// What a rollout has released to the members.
#[derive(Clone, Debug, Default)]
pub struct Assignment {
    /// What each member is due. The copies in a member that is missing here are left as they are.
    pub due: HashMap<MemberName, MemberAssignment>,
    /// Content whose copies are not pruned from a placed member: the last known good.
    pub keep: Vec<Arc<Content>>,
}

/// What one member is due. Where a part is `None`, nothing is written for it and nothing is pruned.
#[derive(Clone, Debug, Default)]
pub struct MemberAssignment {
    /// The immediate sources, and the values of the forward ones that have reached it.
    pub immediate: Option<Arc<Content>>,
    /// The revision.
    pub staged: Option<Arc<Content>>,
    /// The copies whose removal has reached it. They are pruned, although the last known good has them.
    pub removed: Arc<BTreeSet<ObjectKey>>,
    /// The copies that were created for content which was rolled back. They are
    /// deleted whatever `prune` says, and although the sources have them.
    pub withdrawn: Arc<BTreeSet<ObjectKey>>,
}

/// A source that could not be read, as the keys that its copies might have. `None` is any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UnreadSource {
    pub(crate) kind: Kind,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) staged: bool,
}

/// What a plan intends for one key in one member.
pub(crate) enum Intent<'a> {
    /// The plan wants a copy of this item there.
    Wants(&'a Content, &'a Arc<Item>),
    /// The plan wants no copy there now, but an existing one must not be pruned or taken over.
    Holds,
    None,
}

impl Plan {
    /// How the placement treats `member`.
    pub fn placed(&self, member: &MemberName) -> Placed {
        self.placed.get(member).copied().unwrap_or(Placed::NotChosen)
    }

    /// The members that get the copies, in no order.
    pub fn placed_members(&self) -> impl Iterator<Item = &MemberName> {
        self.placed.iter().filter(|(_, placed)| placed.is_placed()).map(|(name, _)| name)
    }

    /// The items of the sources as they are now, in no order.
    pub(crate) fn items(&self) -> impl Iterator<Item = &Arc<Item>> {
        self.immediate.items.values().chain(self.staged.items.values())
    }

    pub(crate) fn item(&self, key: &ObjectKey) -> Option<&Arc<Item>> {
        self.immediate.items.get(key).or_else(|| self.staged.items.get(key))
    }

    /// What a rollout has released.
    pub fn assignment(&self) -> &Arc<Assignment> {
        &self.assignment
    }

    /// Whether [`staged`](Self::staged) can be a revision: every staged source was read and built, and no
    /// selector is malformed. A malformed selector matches nothing, and so would empty its stage.
    pub fn staged_is_whole(&self) -> bool {
        !self.unread.iter().any(|source| source.staged)
            && self.staged.items.values().all(|item| item.body.is_ok())
            && self.has_valid_selectors()
    }

    /// Whether every selector of members and of their namespaces is well formed.
    pub fn has_valid_selectors(&self) -> bool {
        self.problems.iter().all(|problem| problem.reason != Reason::InvalidSelector)
    }

    /// Whether every immediate and forward source was read, so that a missing one is known to be removed.
    pub fn unstaged_is_known(&self) -> bool {
        self.unread.iter().all(|source| source.staged)
    }

    /// The keys of the items in [`immediate`](Self::immediate) that go through the stages by themselves.
    pub fn forward_keys(&self) -> impl Iterator<Item = &ObjectKey> {
        let spec = &self.policy.spec;
        let items = self.immediate.items.values().filter(|item| {
            let choice = self.policy.source(item.rule()).and_then(|source| source.rollout);
            spec.rollout.is_some() && choice != Some(SourceRollout::Immediate)
        });
        items.map(|item| &item.key)
    }

    /// Whether a rollback is to delete the copy at `key` in `member`.
    pub fn withdraws(&self, member: &MemberName, key: &ObjectKey) -> bool {
        self.assignment.due.get(member).is_some_and(|due| due.withdrawn.contains(key))
    }

    /// The last known good, unless the removal of `key` has reached `member`.
    fn kept_for(&self, member: &MemberName, key: &ObjectKey) -> &[Arc<Content>] {
        let removed = self.assignment.due.get(member).is_some_and(|due| due.removed.contains(key));
        if removed { &[] } else { &self.assignment.keep }
    }

    /// Differs whenever a source has changed, come or gone. Anyone may see it: a ConfigMap or Secret
    /// goes in by its resource version, and never by its values.
    pub fn sources_digest(&self) -> String {
        let lines = self.items().flat_map(|item| item.each_source()).map(|item| match &item.body {
            Err(problem) => format!("{} {}\n", item.source, problem.reason),
            Ok(_) if item.host_object().kind().is_config() => {
                format!("{} {}\n", item.source, item.built_from.version)
            }
            // The version of any other kind also moves with its status.
            Ok(body) => format!("{} {}\n", item.source, body.digest()),
        });
        let mut lines: Vec<_> = lines.collect();
        lines.sort_unstable();
        Digest::of_bytes(lines.concat().as_bytes()).to_string()
    }

    /// Whether every source was read.
    pub fn is_complete(&self) -> bool {
        !self.loading && self.unread.is_empty()
    }

    /// Whether sources of `kind` may still be on their way from the host.
    pub fn is_loading(&self, kind: &Kind) -> bool {
        self.loading && self.unread.iter().any(|source| source.kind == *kind)
    }

    /// The immediate and the staged content that `member` is due.
    pub fn due(&self, member: &MemberName) -> [Option<&Arc<Content>>; 2] {
        if !self.placed(member).is_placed() {
            return [None, None];
        }
        if self.policy.spec.rollout.is_none() {
            return [Some(&self.immediate), None];
        }
        let due = self.assignment.due.get(member);
        due.map_or([None, None], |due| [due.immediate.as_ref(), due.staged.as_ref()])
    }

    /// The key of every copy that `member` is due.
    pub fn keys_in(&self, member: &Member) -> BTreeSet<ObjectKey> {
        let due = self.due(&member.name).into_iter().flatten();
        due.flat_map(|content| content.items.keys().flat_map(|key| content.keys_in(member, key)))
            .collect()
    }

    /// The kinds that the plan has, or had in a revision that is still due.
    pub fn kinds(&self) -> BTreeSet<Kind> {
        let items = self.contents().into_iter().flat_map(|content| content.items.keys());
        let sources = self.policy.spec.sources.iter();
        let mut kinds = BTreeSet::from_iter(sources.flat_map(|source| source.copied_kinds()));
        // Otherwise the items are of the sources' kinds, or ConfigMaps and Secrets.
        if self.policy.spec.rollout.is_some() || self.unpacked.is_some() {
            kinds.extend(items.map(|key| key.kind().clone()));
        }
        kinds
    }

    /// Whether the plan depends on the namespaces inside the members.
    pub fn selects_namespaces(&self) -> bool {
        let mut targets = self.contents().into_iter().flat_map(|content| content.targets());
        targets.any(|target| target.namespace_selector.is_some())
    }

    /// Every content that is current, last known good or assigned to a member, once each.
    pub(crate) fn contents(&self) -> Vec<&Arc<Content>> {
        let due =
            self.assignment.due.values().flat_map(|due| due.immediate.iter().chain(&due.staged));
        let mut contents = vec![&self.immediate, &self.staged];
        contents.extend(self.assignment.keep.iter().chain(due));
        contents.sort_unstable_by_key(|content| Arc::as_ptr(content));
        contents.dedup_by_key(|content| Arc::as_ptr(content));
        contents
    }

    pub(crate) fn intent(&self, member: &Member, key: &ObjectKey) -> Intent<'_> {
        match self.intent_of_spec(member, key) {
            Intent::None if self.policy.hold_on(&member.name, key).is_some() => Intent::Holds,
            intent => intent,
        }
    }

    fn intent_of_spec(&self, member: &Member, key: &ObjectKey) -> Intent<'_> {
        match self.placed(&member.name) {
            Placed::Unknown => return Intent::Holds,
            placed if !placed.is_placed() => return Intent::None,
            _ => {}
        }
        let due = self.due(&member.name);
        // Once a source is immediate or forward, no older revision may bring its past content back.
        let staged = due[1].filter(|_| !self.immediate.may_have(member, key));
        let mut unsure = self.policy.spec.rollout.is_some() && due.iter().any(Option::is_none);
        for content in [due[0], staged].into_iter().flatten() {
            match content.lookup(member, key) {
                ItemAt::Item(item) => return Intent::Wants(content, item),
                ItemAt::Unknown => unsure = true,
                ItemAt::Empty => {}
            }
        }
        let holds = unsure || self.may_want(member, key) || self.is_needed(member, due[1], key);
        if holds { Intent::Holds } else { Intent::None }
    }

    /// Whether a workload that is due, or in the last known good, still needs `key`.
    fn is_needed(&self, member: &Member, due: Option<&Arc<Content>>, key: &ObjectKey) -> bool {
        let brings_some = self.policy.spec.sources.iter().any(|source| source.with_dependencies);
        let unstaged = brings_some.then_some(&self.immediate);
        let contents = due.into_iter().chain(unstaged).chain(self.kept_for(&member.name, key));
        let items = contents.flat_map(|content| content.items.values());
        items.flat_map(|item| &item.needs).any(|need| {
            (need.kind(), need.name()) == (key.kind(), key.name())
                && [key.namespace(), TARGET_NAMESPACES].contains(&need.namespace())
        })
    }

    /// Whether `key` is, or may be, in content that `member` could yet be given. Sources that were
    /// rolled back count, unless the copy came with them: it may be older, and in use.
    pub(crate) fn may_want(&self, member: &Member, key: &ObjectKey) -> bool {
        let mut kept = self.kept_for(&member.name, key).iter();
        self.placed(&member.name).may_be_placed()
            && !self.withdraws(&member.name, key)
            && (kept.any(|content| content.may_have(member, key))
                || self.sources_may_have(member, key))
    }

    /// Whether the sources, as they are now, have a copy at `key` in `member`, or may have.
    pub(crate) fn sources_may_have(&self, member: &Member, key: &ObjectKey) -> bool {
        let mut contents = [&self.immediate, &self.staged].into_iter();
        contents.any(|content| content.may_have(member, key))
            || self.unread.iter().any(|source| {
                source.kind == *key.kind()
                    && source.namespace.as_ref().is_none_or(|it| it == key.namespace())
                    && source.name.as_ref().is_none_or(|it| it == key.name())
            })
    }
}
