//! The input of a step.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use confed_api::{Problem, Reason, Rollout};
use confed_model::{MemberName, MetricProviders, ObjectKey, ResourceVersion};
use jiff::Timestamp;

use super::{
    Commands, Delivery, DueRevisions, KeyChange, LatestValues, PodFailure, Reference, Revision,
    Sample,
};
use crate::Member;

/// A Propagation and its members at one moment.
#[derive(Clone, Debug)]
pub struct StepInput<'a> {
    /// `spec.rollout`.
    pub spec: &'a Rollout,
    /// Whether consumers are restarted. They are judged either way.
    pub restarts: bool,
    /// The Propagation's annotations.
    pub commands: Commands<'a>,
    /// The revision of the staged sources, once it is checkpointed.
    pub newest: Option<Revision>,
    /// The forward sources.
    pub latest: &'a LatestValues,
    /// The members were given the newest forward values outside the stages, so those have passed.
    pub values_are_out: bool,
    /// A selector is malformed, so the order of the members is unknown.
    pub stages_unknown: bool,
    /// A source was edited a moment ago, and more edits may follow.
    pub settling: bool,
    /// What keeps unwanted copies from being pruned, if anything does.
    pub prune_hold: Option<&'a Problem>,
    /// The Propagation's namespace; `None` for a ClusterPropagation.
    pub namespace: Option<&'a str>,
    /// The providers in the settings.
    pub providers: &'a MetricProviders,
    /// The placed members.
    pub members: &'a [RolloutMember],
    /// The time.
    pub now: Timestamp,
}

/// One placed member.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RolloutMember {
    /// Its name.
    pub name: MemberName,
    /// Its labels and namespaces. The address changes only when they do.
    pub cluster: Arc<Member>,
    /// Changes whenever its name comes to stand for another registration or cluster.
    pub registration: u64,
    /// The position of its stage: see [`stages_of`](super::stages_of).
    pub stage: usize,
    /// How much of it confed can see.
    pub visibility: Visibility,
    /// When its last successful [freshness check](super::MemberRead::Freshness) began.
    pub confirmed_at: Option<Timestamp>,
    /// The last answer to each check's [query](super::MemberRead::Metric).
    pub samples: Vec<Arc<Sample>>,
    /// It holds everything that was last released to it, `stuck` aside.
    pub holds: bool,
    /// The copies that cannot be written there, and are no part of any revision.
    pub stuck: Vec<ObjectKey>,
    /// Of those, the ones that a retry may mend. The others have their names taken.
    pub failed: Vec<ObjectKey>,
    /// The copies that have been removed from what it is due, and wait to be pruned.
    pub leaving: Vec<ObjectKey>,
    /// The problem of a copy that keeps `holds` false, if one has a problem.
    pub obstacle: Option<Problem>,
    /// Why its copies may have changed unseen, if so. It can then fail, but not pass.
    pub unwatched: Option<Problem>,
    /// Its staged copies that have a health, less those that opted out.
    pub copies: Vec<super::StagedCopy>,
}

/// How much of a member confed can see. Only a fully visible one can pass or fail.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Visibility {
    /// Its watches have not answered yet.
    Loading,
    /// It cannot be reached, or may not be written to.
    Unreachable(Problem),
    /// It takes copies, but its workloads cannot be read.
    Partial(Problem),
    /// Its copies and workloads have been watched without a gap since this time.
    Full(Timestamp),
}

/// What releasing some [`DueRevisions`] and the newest immediate sources would change in one member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReleaseDiff {
    /// A digest of all the data that the member would then hold.
    pub fingerprint: String,
    /// The ConfigMaps, Secrets and workloads that the release writes or removes, changed or not.
    pub covered: BTreeSet<ObjectKey>,
    /// The ConfigMaps and Secrets of its revision, changed or not.
    pub configuration: Vec<ObjectKey>,
    /// The staged ConfigMaps and Secrets whose data would change.
    pub staged: Vec<ObjectKey>,
    /// The immediate and forward ones whose data would change.
    pub immediate: Vec<ObjectKey>,
    /// How they would. One that is not here changes as a whole.
    pub keys: BTreeMap<ObjectKey, KeyChange>,
    /// The copies that it would add, and that a rollback may delete, with whether they are staged.
    pub created: Vec<(ObjectKey, bool)>,
    /// Those that it would add, if the member had no object of that name.
    pub taken: Vec<ObjectKey>,
    /// Of those, the ones that a revision would write over, whatever they hold.
    pub overwritten: Vec<ObjectKey>,
    /// The copies that were to be deleted, are still there, and would be wanted again.
    pub retained: Vec<ObjectKey>,
    /// The staged workloads whose pod template would change.
    pub rewritten: Vec<ObjectKey>,
    /// Of those, the ones that are written after their configuration, and so need no other restart.
    pub self_restarting: Vec<ObjectKey>,
}

/// The health of a workload and its pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkloadHealth {
    /// What is known of it is older than confed's own write.
    pub lagging: bool,
    /// A request to stamp it is on its way.
    pub patching: bool,
    /// The member has taken such a request, whatever its pod template has now.
    pub patched: bool,
    /// Why a request keeps failing, if it does.
    pub refusal: Option<Problem>,
    /// Its pod template has the stamp that was asked about.
    pub stamped: bool,
    /// It does not replace pods by itself: it is paused, has none, or updates on delete.
    pub inert: bool,
    /// All of its pods are of the present template, and available.
    pub rolled: bool,
    /// Some pod, old or new, is crashing.
    pub failing: bool,
    /// A digest of its pod template.
    pub template: String,
    /// How many pods it should have.
    pub desired: u32,
    /// How many are available.
    pub available: u32,
    /// How often containers of its new pods have been restarted.
    pub crashes: u32,
    /// A new pod that is in a crash loop, or cannot start.
    pub crash_loop: Option<PodFailure>,
    /// `crashes`, for old and new pods.
    pub all_crashes: u32,
    /// `crash_loop`, for old and new pods.
    pub any_crash_loop: Option<PodFailure>,
    /// What its pods cannot start without.
    pub required: Arc<BTreeSet<Reference>>,
    /// It is a copy in the member's revision.
    pub federated: bool,
    /// The pods that keep a StatefulSet from replacing them, with their versions.
    pub stuck_pods: Vec<(String, ResourceVersion)>,
}

impl WorkloadHealth {
    /// What `change` removes of `object`, although its pods cannot start without it.
    pub(super) fn losses(
        &self,
        object: &ObjectKey,
        change: &KeyChange,
    ) -> impl Iterator<Item = &Reference> {
        self.required.iter().filter(move |(it, key)| it == object && change.removed.contains(key))
    }
}

/// The cached content and workloads that a step reads. No method does I/O or starts any: where
/// something is missing, the step returns a [`MemberRead`](super::MemberRead).
pub trait Stores {
    /// Whether the content of a revision or forward value is loaded and verified.
    fn has(&self, revision: &Revision) -> bool;

    /// The files that parse in the revision `good` and not in `new`, as the members would get them.
    fn broken_files(&self, good: &Revision, new: &Revision) -> Vec<Problem>;

    /// Whether two forward values are known to differ in no more than their overrides and target.
    fn have_same_source(&self, values: [&Revision; 2]) -> bool;

    /// The value that the copies of the forward source at `item` have in `member`, if they have
    /// one. `Pending` if they have not been read.
    fn held_value(&self, member: &RolloutMember, item: &ObjectKey) -> Poll<Option<Revision>>;

    /// Whether the source at `item` is only a dependency of staged workloads, and `revision` has none of those.
    fn is_unused_dependency(&self, item: &ObjectKey, revision: &Revision) -> bool;

    /// Whether a workload uses `item` in a revision that is in use, and no longer does in the sources.
    fn is_used_by_outgoing_revision(&self, item: &ObjectKey) -> bool;

    /// What `due` would change in `member`, whose `last` delivery this is. If that is not known yet,
    /// the error lists the copies to read first.
    fn diff(
        &self,
        member: &RolloutMember,
        last: Option<&Delivery>,
        due: &DueRevisions,
    ) -> Result<ReleaseDiff, Vec<ObjectKey>>;

    /// The workloads in a visible member that `change` to `object` affects, less those that opted out.
    fn consumers(
        &self,
        member: &RolloutMember,
        object: &ObjectKey,
        change: &KeyChange,
    ) -> Vec<ObjectKey>;

    /// Whether a workload in a visible member uses a copy of the item at `item`.
    fn is_read(&self, member: &RolloutMember, item: &ObjectKey) -> bool;

    /// The health of a workload in a visible member; `None` if it is gone or opted out. Its new pods are
    /// those with `stamp`, or with no stamp given, those created from `since` on.
    fn health(
        &self,
        member: &RolloutMember,
        workload: &ObjectKey,
        stamp: Option<&str>,
        since: Timestamp,
    ) -> Option<WorkloadHealth>;
}

/// The names of the stages, ending with that of the members that match none.
pub fn stage_names(spec: &Rollout) -> Vec<&str> {
    let mut names: Vec<_> = spec.stages.iter().map(|stage| stage.name.as_str()).collect();
    // The schema allows no dot in a stage's name.
    names.push(if names.contains(&"rest") { "the.rest" } else { "rest" });
    names
}

impl RolloutMember {
    /// A member that is loading, and holds nothing yet.
    pub fn new(cluster: Arc<Member>, registration: u64, stage: usize) -> Self {
        Self {
            name: cluster.name.clone(),
            cluster,
            registration,
            stage,
            visibility: Visibility::Loading,
            confirmed_at: None,
            samples: Vec::new(),
            holds: false,
            stuck: Vec::new(),
            failed: Vec::new(),
            leaving: Vec::new(),
            obstacle: None,
            unwatched: None,
            copies: Vec::new(),
        }
    }

    /// A problem of `object` in this member.
    pub(super) fn problem(&self, object: &ObjectKey, reason: Reason, message: &str) -> Problem {
        Problem::new(reason, message).in_member(&self.name).about(object)
    }

    pub(super) fn is_visible(&self) -> bool {
        matches!(self.visibility, Visibility::Full(_))
    }

    pub(super) fn is_writable(&self) -> bool {
        matches!(self.visibility, Visibility::Full(_) | Visibility::Partial(_))
    }

    /// Whether it counts against `maxUnreachable`. A suspended Propagation is no member's outage.
    pub(super) fn is_unreachable(&self) -> bool {
        matches!(&self.visibility, Visibility::Unreachable(it) if it.reason != Reason::Suspended)
    }

    /// Whether its workloads stay hidden until a person grants rights, and not through an outage.
    pub(super) fn lacks_rights(&self) -> bool {
        matches!(&self.visibility, Visibility::Partial(it) if it.reason == Reason::MissingRights)
    }

    /// Whether a change to `object` has yet to happen there, so that a restart would not show it.
    pub(super) fn awaits(&self, object: &ObjectKey) -> bool {
        self.stuck.contains(object) || self.leaving.contains(object)
    }
}

impl StepInput<'_> {
    /// How many members of `stage` may change at once.
    pub(super) fn max_concurrent(&self, stage: usize) -> usize {
        let limit = self.spec.stages.get(stage).and_then(|stage| stage.max_concurrent);
        limit.map_or(usize::MAX, |limit| limit.max(1) as usize)
    }

    pub(super) fn deadline(&self) -> Duration {
        self.spec.progress_deadline.get()
    }

    pub(super) fn soak(&self, stage: usize) -> Duration {
        self.spec.stages.get(stage).map_or(Duration::ZERO, |stage| stage.soak.get())
    }

    pub(super) fn pinned(&self) -> Option<Revision> {
        Some(self.spec.pinned_revision.as_str()).filter(|name| !name.is_empty()).map(Into::into)
    }
}
