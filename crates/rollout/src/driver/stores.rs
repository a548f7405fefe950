//! The caches of a driver, as the read-only [`Stores`] of a step.

use std::{cell::RefCell, collections::HashMap, task::Poll};

use confed_api::{OnConflict, Problem};
use confed_model::{MemberName, ObjectKey};
use confed_planner::rollout::{
    Delivery, DueRevisions, KeyChange, ReleaseDiff, Revision, RolloutMember, Stores, WorkloadHealth,
};
use jiff::Timestamp;

use super::{diff::DigestCache, members::MemberCache, restarts::Restarts};
use crate::{
    broken_files,
    catalog::{Catalog, ContentCache},
};

/// The last result of [`broken_files`], with its revisions and members, since every step asks again.
pub(super) type BrokenFilesCache = Option<([Revision; 2], Vec<MemberName>, Vec<Problem>)>;

pub(super) struct DriverStores<'a> {
    pub(super) catalog: Catalog<'a>,
    pub(super) placed: &'a [RolloutMember],
    pub(super) members: &'a HashMap<MemberName, MemberCache>,
    pub(super) restarts: &'a Restarts,
    /// The pod template annotation that this Propagation stamps.
    pub(super) annotation: &'a str,
    pub(super) now: Timestamp,
    /// These only memoize: no answer depends on what was asked before.
    pub(super) contents: RefCell<&'a mut ContentCache>,
    pub(super) digests: RefCell<&'a mut DigestCache>,
    pub(super) broken_files: RefCell<&'a mut BrokenFilesCache>,
}

impl Stores for DriverStores<'_> {
    fn has(&self, name: &Revision) -> bool {
        self.catalog.revision(Some(name)).or(self.catalog.value(Some(name))).is_some()
    }

    fn broken_files(&self, good: &Revision, new: &Revision) -> Vec<Problem> {
        let contents = [good, new].map(|name| self.catalog.revision(Some(name)));
        let [Some(good_content), Some(new_content)] = contents else { return Vec::new() };
        let names: Vec<_> = self.placed.iter().map(|member| member.name.clone()).collect();
        let (asked, mut last) = ([good.clone(), new.clone()], self.broken_files.borrow_mut());
        last.take_if(|(revisions, members, _)| *revisions != asked || *members != names);
        let (.., problems) = last.get_or_insert_with(|| {
            let members: Vec<_> = self.placed.iter().map(|member| &*member.cluster).collect();
            (asked, names, broken_files(good_content, new_content, &members))
        });
        problems.clone()
    }

    fn have_same_source(&self, values: [&Revision; 2]) -> bool {
        let bodies = values
            .map(|name| self.catalog.value(Some(name))?.items.values().next()?.body.as_ref().ok());
        bodies[0].is_some() && bodies[0] == bodies[1]
    }

    fn held_value(&self, member: &RolloutMember, item: &ObjectKey) -> Poll<Option<Revision>> {
        match self.members[&member.name].reads.held_values.get(item) {
            None if self.catalog.sources.immediate.items.contains_key(item) => Poll::Pending,
            value => Poll::Ready(value.cloned().flatten()),
        }
    }

    fn is_unused_dependency(&self, item: &ObjectKey, revision: &Revision) -> bool {
        let mut cache = self.contents.borrow_mut();
        self.catalog.unused_dependencies(&mut cache, Some(revision)).contains(item)
    }

    fn is_used_by_outgoing_revision(&self, item: &ObjectKey) -> bool {
        self.catalog.is_used_by_outgoing_revision(item)
    }

    fn diff(
        &self,
        member: &RolloutMember,
        last: Option<&Delivery>,
        due: &DueRevisions,
    ) -> Result<ReleaseDiff, Vec<ObjectKey>> {
        let cached = &self.members[&member.name];
        let content = self.catalog.resolve(&mut self.contents.borrow_mut(), &member.cluster, due);
        let release = self.digests.borrow_mut().of_release(content, cached).ok_or(Vec::new())?;
        let mut diff = cached.diff(&release, due.revision.as_ref(), last)?;
        if self.catalog.sources.policy.spec.on_conflict != OnConflict::Overwrite {
            diff.overwritten.clear();
        }
        Ok(diff)
    }

    fn consumers(
        &self,
        member: &RolloutMember,
        object: &ObjectKey,
        change: &KeyChange,
    ) -> Vec<ObjectKey> {
        let index = self.members[&member.name].index(object.namespace());
        index.map(|index| index.lock().users(object, change)).unwrap_or_default()
    }

    fn is_read(&self, member: &RolloutMember, item: &ObjectKey) -> bool {
        let cached = &self.members[&member.name];
        let contents = cached.due.immediate.iter().chain([&self.catalog.sources.immediate]);
        let mut copies = contents.flat_map(|content| content.keys_in(&member.cluster, item));
        copies.any(|copy| cached.index(copy.namespace()).is_some_and(|it| it.lock().is_used(&copy)))
    }

    fn health(
        &self,
        member: &RolloutMember,
        key: &ObjectKey,
        stamp: Option<&str>,
        since: Timestamp,
    ) -> Option<WorkloadHealth> {
        let (cached, digests) = (&self.members[&member.name], self.digests.borrow());
        let digests = cached.due.staged.as_ref().and_then(|it| digests.known(it, &member.cluster));
        let written = digests.and_then(|digests| digests.entries.get(key));
        let index = cached.index(key.namespace())?.lock();
        let Some(workload) = index.workload(key) else {
            return written.map(|_| WorkloadHealth { lagging: true, ..Default::default() });
        };
        if workload.exempt {
            return None;
        }
        let stamp = stamp.map(|stamp| (self.annotation, stamp));
        let mut health =
            workload.health(index.unhealthy_pods(key.namespace()), stamp, since, self.now);
        health.federated = written.is_some();
        health.lagging =
            written.is_some_and(|it| !workload.requested.is_some_and(|mark| it.has_mark(mark)));
        if let Some(patch) = self.restarts.patch(&member.name, key) {
            (health.patching, health.patched) = (!patch.observed, patch.observed);
            health.refusal.clone_from(&patch.refusal);
            // The watch can show the stamp before the outcome arrives that restarts the deadline.
            health.stamped &= patch.refusal.is_none();
        }
        Some(health)
    }
}
