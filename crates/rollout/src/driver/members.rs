//! What a driver keeps in memory for each member.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use confed_api::{Problem, Reason, Rollout};
use confed_client::Cause;
use confed_model::MemberName;
use confed_planner::{
    MemberAssignment,
    rollout::{Revision, RolloutMember, State, Visibility},
};
use jiff::Timestamp;

use super::{
    Context,
    diff::{DigestCache, ReleaseDigests},
    reads::Reads,
};
use crate::{
    MemberClient, RolloutInput,
    catalog::{Catalog, ContentCache, DueContent},
    consumers::{ConsumerIndex, IndexReference, Scope},
};

#[derive(Default)]
pub(super) struct Members {
    pub(super) cached: HashMap<MemberName, MemberCache>,
    pub(super) digests: DigestCache,
    pub(super) contents: ContentCache,
    /// The epoch of the last release.
    pub(super) epoch: u64,
    /// Some member is due something else than in that release.
    pub(super) altered: bool,
}

/// What a driver knows of one member beyond its input and the stored state.
pub(super) struct MemberCache {
    /// The member as the last step saw it.
    pub(super) member: RolloutMember,
    pub(super) client: Option<Arc<dyn MemberClient>>,
    indexes: Vec<IndexReference>,
    /// What has been released to it, and the revision in that.
    pub(super) due: MemberAssignment,
    pub(super) revision: Option<Revision>,
    /// The first release that had this `due`.
    epoch: u64,
    /// The digests of its last delivery, if they are known.
    pub(super) delivered: Option<ReleaseDigests>,
    pub(super) reads: Reads,
}

impl Members {
    /// Adds the members that `input` places, and drops the others.
    pub(super) fn place(&mut self, input: &RolloutInput) {
        let mut before = std::mem::take(&mut self.cached);
        for member in &input.members {
            let known = before
                .remove(&member.name)
                .filter(|it| it.member.registration == member.registration);
            self.altered |= known.is_none();
            let mut cached = known.unwrap_or_else(|| MemberCache::new(member));
            cached.client = input.clients.get(&member.name).cloned();
            self.cached.insert(member.name.clone(), cached);
        }
        self.altered |= !before.is_empty();
        self.contents.start_step();
        self.digests.forget_unused();
    }

    /// Works out the digests of each last delivery that is not in memory, as after a restart of the
    /// operator. It is usually what would be released now, or was before a forward value changed.
    pub(super) fn recall_deliveries(&mut self, catalog: Catalog, state: &State) {
        let open = state.open_values(catalog.latest);
        for (name, cached) in &mut self.cached {
            let last = state.delivered(name);
            cached.delivered.take_if(|known| !known.is(last));
            let (Some(delivery), None) = (last, &cached.delivered) else { continue };
            let mut due = state.due_revisions(name, &open);
            due.revision.clone_from(&delivery.revision);
            let (mut passed, mut newest) = (due.clone(), due.clone());
            passed.values.iter_mut().for_each(|value| value.due.clone_from(&value.passed));
            newest.values.clear();
            cached.delivered = [due, passed, newest].iter().find_map(|guess| {
                let content = catalog.resolve(&mut self.contents, &cached.member.cluster, guess);
                self.digests.of_release(content, cached).filter(|guess| guess.is(last))
            });
        }
    }

    /// Whether the unstaged sources, as they are now, are what `state` last released to some member.
    pub(super) fn has_released_sources(&mut self, catalog: Catalog, state: &State) -> bool {
        self.cached.iter().any(|(name, cached)| {
            let (last, mut content) = (state.delivered(name), DueContent::default());
            content.due.immediate = Some(Arc::clone(&catalog.sources.immediate));
            content.due.staged =
                catalog.revision(last.and_then(|it| it.revision.as_ref())).cloned();
            self.digests.of_release(content, cached).is_some_and(|release| release.is(last))
        })
    }

    /// Makes the `released` members due their revisions, their values and the newest immediate sources.
    pub(super) fn release(
        &mut self,
        catalog: Catalog,
        state: &State,
        released: &HashSet<MemberName>,
    ) {
        let open = state.open_values(catalog.latest);
        for (name, cached) in &mut self.cached {
            let (mut due, mut revision) = (cached.due.clone(), cached.revision.clone());
            if released.contains(name) {
                let names = state.due_revisions(name, &open);
                let content = catalog.resolve(&mut self.contents, &cached.member.cluster, &names);
                due = content.due.clone();
                if !cached.delivered.as_ref().is_some_and(|it| it.is(state.delivered(name))) {
                    cached.reads.forget_copies();
                }
                cached.delivered = self.digests.of_release(content, cached);
                revision = names.revision.filter(|_| due.staged.is_some());
            } else {
                // A member that comes back must not be given what failed or was replaced meanwhile.
                if revision.as_ref() != state.due(name) {
                    (due.staged, revision) = (None, None);
                    (due.removed, due.withdrawn) = Default::default();
                }
                if state.is_stale(name) && cached.client.is_none() {
                    due.immediate = None;
                    (due.removed, due.withdrawn) = Default::default();
                }
            }
            self.altered |= cached.set_due(due, revision, self.epoch + 1);
        }
    }
}

impl MemberCache {
    fn new(member: &RolloutMember) -> Self {
        let (client, indexes, due, revision, epoch, delivered, reads) = Default::default();
        Self { member: member.clone(), client, indexes, due, revision, epoch, delivered, reads }
    }

    /// Takes in `member` from the input, and adds how visible its workloads are.
    pub(super) fn observe(&mut self, member: &RolloutMember, spec: &Rollout, now: Timestamp) {
        let visibility = match self.client {
            Some(_) => self.visibility(spec, now),
            None => member.visibility.clone(),
        };
        let is_delayed = |it: &RolloutMember| !it.leaving.is_empty() || it.unwatched.is_some();
        let was_delayed = is_delayed(&self.member);
        self.member = member.clone();
        (self.member.visibility, self.member.confirmed_at) = (visibility, self.reads.confirmed_at);
        let samples = &mut self.reads.samples;
        samples.retain(|name, _| spec.checks.iter().any(|check| check.name == *name));
        self.member.samples = samples.values().cloned().collect();
        // The time that pruning or a broken watch took is not counted against the change.
        if was_delayed && !is_delayed(member) {
            self.restart_deadlines(now);
        }
    }

    pub(super) fn restart_deadlines(&mut self, now: Timestamp) {
        if let Visibility::Full(since) = &mut self.member.visibility {
            *since = now;
        }
    }

    /// Whether the release that is in force at `epoch` gives the member `revision`.
    pub(super) fn is_released(&self, revision: Option<&Revision>, epoch: u64) -> bool {
        self.client.is_some()
            && self.due.immediate.is_some()
            && epoch >= self.epoch
            && self.revision.as_ref() == revision
    }

    /// The index that covers `namespace`.
    pub(super) fn index(&self, namespace: &str) -> Option<&Arc<ConsumerIndex>> {
        let covers = |scope: &Scope| scope.as_ref().is_none_or(|scope| scope == namespace);
        self.indexes.iter().find(|it| covers(&it.scope)).map(|it| &it.index)
    }

    /// Returns whether that is a change.
    pub(super) fn set_due(
        &mut self,
        due: MemberAssignment,
        revision: Option<Revision>,
        epoch: u64,
    ) -> bool {
        let addresses = |due: &MemberAssignment| {
            [&due.immediate, &due.staged].map(|it| it.as_ref().map(Arc::as_ptr))
        };
        let changed = addresses(&due) != addresses(&self.due)
            || (&due.removed, &due.withdrawn) != (&self.due.removed, &self.due.withdrawn);
        if changed {
            self.epoch = epoch;
            self.reads.forget_freshness();
        }
        (self.due, self.revision) = (due, revision);
        changed
    }

    /// Has the consumers in `scopes` watched.
    pub(super) fn watch(&mut self, context: &Context, scopes: &[Scope]) {
        let Some(client) = &self.client else {
            return self.indexes.retain(|it| scopes.contains(&it.scope));
        };
        if self.indexes.is_empty() && !scopes.is_empty() {
            // The series starts at 0, so that the first restart shows in a rate.
            context.shared.metrics.restarts(&self.member.name);
        }
        let refer = |scope: &Scope| {
            let previous = self.indexes.iter().find(|it| it.scope == *scope);
            let (indexes, registration) = (&context.shared.indexes, self.member.registration);
            indexes.refer(registration, scope, &**client, &context.wakeup, previous)
        };
        self.indexes = scopes.iter().map(refer).collect();
        let kinds = Arc::clone(&context.shared.tuning.borrow().consumer_kinds);
        self.indexes.iter().for_each(|reference| reference.watch(&kinds, &**client));
    }

    fn visibility(&self, spec: &Rollout, now: Timestamp) -> Visibility {
        let needs_rights = spec.restart_workloads || !spec.allow_no_consumers;
        let mut synced = true;
        for IndexReference { index, .. } in &self.indexes {
            match index.lock().is_synced(needs_rights) {
                Ok(known) => synced &= known,
                Err((kind, error)) if error.cause() == Cause::Forbidden => {
                    let (option, or) = match spec.restart_workloads {
                        true => (" --restart-workloads", ""),
                        false => ("", ", or set allowNoConsumers"),
                    };
                    let option = format!("{option}{}", crate::consumers::consumer_kind_flag(&kind));
                    let message = format!(
                        "confed may not watch {kind} there, so it cannot judge a revision; run \
                         `confed join {}{option} --member-context CONTEXT`{or}",
                        self.member.name
                    );
                    return Visibility::Partial(Problem::new(Reason::MissingRights, message));
                }
                Err((kind, error)) => {
                    let message = format!("cannot watch {kind}: {error}");
                    return Visibility::Partial(Problem::new(error.cause().reason(), message));
                }
            }
        }
        match self.member.visibility {
            _ if !synced => Visibility::Loading,
            Visibility::Full(since) => Visibility::Full(since),
            _ => Visibility::Full(now),
        }
    }
}
