//! What a rollout remembers. Its JSON is a stored format.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Not,
};

use confed_api::{Problem, RevisionChange, Rollout};
use confed_model::{MemberName, ObjectKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Commands, KeyChange, Profiles, Revision,
    checks::CheckRecord,
    commands::Command,
    consumer::{Causes, Consumer, Origin, Restart, RestartPhase},
    forward::ForwardSources,
};
use crate::Content;

/// All that is needed to resume the rollout of one Propagation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// The revision that is being rolled out, or last was.
    pub(super) assigned: Option<Revision>,
    pub(super) last_good: Option<Revision>,
    #[serde(rename = "course")]
    pub(super) phase: Phase,
    /// The stages that the assigned revision has passed.
    pub(super) passed: BTreeSet<String>,
    /// A consumer in one of them proved it healthy.
    pub(super) proven: bool,
    /// When it passed the last stage, if it bakes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) baking_since: Option<Timestamp>,
    pub(super) members: BTreeMap<MemberName, MemberRecord>,
    /// Newest first.
    pub(super) history: Vec<PastRevision>,
    /// What each revision in the history changed, where that is on record.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changes: BTreeMap<Revision, Vec<RevisionChange>>,
    /// What is worth knowing about workloads since the last change.
    pub(super) notes: Vec<Problem>,
    /// The last command that was run.
    pub(super) order: String,
    /// The last resting phase for which an event was emitted.
    pub(super) announced: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", with = "super::forward::pairs")]
    pub(super) forward: ForwardSources,
    /// If false, it was stored by version 0.1, in which Secrets went to every member at once.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub follows_values: bool,
    /// The name that the sources had at an upgrade, and the one that version 0.1 gave them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) renamed: Option<[Revision; 2]>,
    /// The last known good at an upgrade, while the sources have other content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) good_at_upgrade: Option<Revision>,
    /// What the revisions and forward values are rendered with.
    #[serde(default, skip_serializing_if = "Profiles::is_empty")]
    pub profiles: Profiles,
}

/// The phase of the assigned revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    /// Through the stages.
    #[default]
    Advancing,
    /// To every member at once, since it is known to be good.
    Reverting,
    Complete,
    /// It failed, and the members stay as they are.
    Halted(Abort),
    /// The members are on their way back to the last known good.
    Returning(Abort),
    Returned(Abort),
}

/// Why a revision was stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Abort {
    pub(super) stage: String,
    pub(super) cause: Problem,
}

impl Abort {
    pub(super) fn describe(&self, subject: &str) -> String {
        format!(
            "{subject} failed in stage {}: {}",
            self.stage,
            super::report::describe(&self.cause)
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PastRevision {
    pub(super) revision: Revision,
    pub(super) time: Timestamp,
    pub(super) outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Outcome {
    Progressing,
    Completed,
    Superseded,
    Failed,
    RolledBack,
    Undone,
}

/// One member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MemberRecord {
    /// The revision that it is due.
    pub(super) assigned: Option<Revision>,
    /// The revision that it last held in full.
    pub(super) active: Option<Revision>,
    #[serde(rename = "trial")]
    pub(super) analysis: Analysis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) delivered: Option<Delivery>,
    /// Changes that cannot restart anything yet: its consumers cannot be seen, or the copy is stuck
    /// or waits to be pruned.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) unseen: Causes,
    /// How those objects changed. One that is not here changed as a whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) unseen_keys: Vec<(ObjectKey, KeyChange)>,
    /// It is due another forward value than was last released to it.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) stale: bool,
    /// The copies that were created for a revision or value that has not passed. A rollback deletes them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) created: Causes,
    /// Those that the last known good created, for an undo of that.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) created_by_good: Causes,
    /// The member's own objects that a revision which has not passed wrote over.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) overwritten: BTreeSet<ObjectKey>,
    /// In the order of their keys.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) consumers: Vec<Consumer>,
    /// By the check's name. They outlast a rollback, and end when a revision completes there.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) checks: BTreeMap<String, CheckRecord>,
    /// A revision completed without it, so a return to the last known good would be a change there.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) behind: bool,
    /// How its staged copies have fared, until it is at rest on the last known good.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) copies: Option<super::copies::CopyAnalysis>,
}

/// Whether a member is being judged on the revision that it is due.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Analysis {
    #[default]
    None,
    Running {
        since: Timestamp,
        /// Since when it has held its revision, with no outage.
        held: Option<Timestamp>,
    },
    Passed,
}

/// What was last released to a member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delivery {
    /// The revision, if it had one.
    pub revision: Option<Revision>,
    /// [`ReleaseDiff::fingerprint`](super::ReleaseDiff::fingerprint).
    pub fingerprint: String,
}

impl State {
    /// The revision that is being rolled out, or last was.
    pub fn assigned(&self) -> Option<&Revision> {
        self.assigned.as_ref()
    }

    /// The newest revision that passed every stage and was not undone.
    pub fn last_good(&self) -> Option<&Revision> {
        self.last_good.as_ref()
    }

    /// The revision that `member` is due.
    pub fn due(&self, member: &MemberName) -> Option<&Revision> {
        self.members.get(member)?.assigned.as_ref()
    }

    /// Every placed member, with the revision that it is due.
    pub fn dues(&self) -> impl Iterator<Item = (&MemberName, Option<&Revision>)> {
        self.members.iter().map(|(name, record)| (name, record.assigned.as_ref()))
    }

    /// What was last released to `member`.
    pub fn delivered(&self, member: &MemberName) -> Option<&Delivery> {
        self.members.get(member)?.delivered.as_ref()
    }

    /// Takes the `staged` sources for the revision that version 0.1 made of them, if it made one.
    /// They are built otherwise now, which must not roll them out again, or retry a failure.
    pub fn note_upgrade(&mut self, staged: &Content, salt: &str) {
        let names = [Revision::of(staged, salt), Revision::as_first_released(staged, salt)];
        if names[0] != names[1] && self.outcome(&names[1]).is_some() {
            self.renamed = Some(names.clone());
        }
        self.good_at_upgrade = self.last_good.clone().filter(|good| !names.contains(good));
    }

    /// Takes the `staged` sources for the last known good of version 0.1, if they have returned to it.
    pub fn note_edit(&mut self, staged: &Content, salt: &str) {
        self.good_at_upgrade.take_if(|good| Some(&*good) != self.last_good.as_ref());
        let has_returned = |good: &mut Revision| *good == Revision::as_first_released(staged, salt);
        if let Some(good) = self.good_at_upgrade.take_if(has_returned) {
            self.renamed = Some([Revision::of(staged, salt), good]);
        }
    }

    /// The name under which the content `name` is in the history, if that is another.
    pub fn earlier_name(&self, name: &Revision) -> Option<&Revision> {
        let [present, earlier] = self.renamed.as_ref()?;
        (present == name && self.kept().any(|kept| kept.base() == *earlier)).then_some(earlier)
    }

    /// Whether `member` is due another forward value than was last released to it.
    pub fn is_stale(&self, member: &MemberName) -> bool {
        self.members.get(member).is_some_and(|record| record.stale)
    }

    /// Makes the assigned revision the last known good. What it created stays.
    pub(super) fn accept(&mut self) {
        self.last_good.clone_from(&self.assigned);
        self.baking_since = None;
        for record in self.members.values_mut() {
            record.behind = record.assigned != self.assigned;
            record.checks.retain(|_, _| record.behind);
            record.created_by_good =
                record.created.extract_if(.., |(_, by)| *by == Origin::Staged).collect();
        }
    }

    /// Makes the earlier `revision` the last known good. What the present one created goes.
    pub(super) fn go_back_to(&mut self, revision: Revision) {
        if self.last_good.replace(revision) != self.last_good {
            for record in self.members.values_mut() {
                record.created.append(&mut record.created_by_good);
            }
        }
    }

    /// The revisions whose checkpoints are to be kept.
    pub fn kept(&self) -> impl Iterator<Item = &Revision> {
        self.history.iter().map(|past| &past.revision)
    }

    /// The revisions whose content the next step may need.
    pub fn needed(&self, spec: &Rollout, commands: Commands) -> BTreeSet<Revision> {
        let undo = match Command::parse(commands.order()) {
            Some(Command::Undo { to, .. }) if commands.order() != self.order => Some(to),
            _ => None,
        };
        let is_pinned = |revision: &Revision| revision.as_str() == spec.pinned_revision;
        let asked = self.kept().filter(|it| is_pinned(it) || undo.as_ref() == Some(*it));
        let due = self.members.values().flat_map(|record| &record.assigned);
        due.chain(&self.assigned).chain(&self.last_good).chain(asked).cloned().collect()
    }

    /// Whether the health of some workload has a bearing on the next step.
    pub fn follows_workloads(&self) -> bool {
        self.members.values().any(|it| !it.consumers.is_empty() || it.expects_consumers())
    }

    /// Whether `workload` is still to be restarted with `stamp`.
    pub fn intends(&self, member: &MemberName, workload: &ObjectKey, stamp: &str) -> bool {
        let Some(record) = self.members.get(member) else { return false };
        let Ok(at) = record.find(workload) else { return false };
        let Some(restart) = &record.consumers[at].restart else { return false };
        let is_sent = restart.stamp == stamp && restart.phase != RestartPhase::Pending;
        is_sent && record.is_delivered() && !self.withholds(record, restart)
    }

    /// A revision that has failed is spread to no more pods, also once another is under way.
    pub(super) fn withholds(&self, record: &MemberRecord, restart: &Restart) -> bool {
        restart.is_staged()
            && record.assigned.as_ref().and_then(|it| self.outcome(it)) == Some(Outcome::Failed)
    }

    pub(super) fn outcome(&self, revision: &Revision) -> Option<Outcome> {
        self.history.iter().find(|past| past.revision == *revision).map(|past| past.outcome)
    }

    /// Records what came of the assigned revision.
    pub(super) fn set_outcome(&mut self, outcome: Outcome) {
        let assigned = self.assigned.as_ref();
        if let Some(past) = self.history.iter_mut().find(|past| Some(&past.revision) == assigned) {
            past.outcome = outcome;
        }
    }

    /// Drops the oldest revisions beyond the limit, but none that is in use.
    pub(super) fn trim(&mut self, spec: &Rollout) {
        let held = self.members.values().flat_map(|record| [&record.assigned, &record.active]);
        let used: BTreeSet<_> = held.chain([&self.assigned, &self.last_good]).flatten().collect();
        for at in (0..self.history.len()).rev() {
            let revision = &self.history[at].revision;
            if self.history.len() > spec.history_limit as usize
                && !used.contains(revision)
                && revision.as_str() != spec.pinned_revision
            {
                self.changes.remove(&self.history.remove(at).revision);
            }
        }
    }
}

impl MemberRecord {
    pub(super) fn find(&self, workload: &ObjectKey) -> Result<usize, usize> {
        self.consumers.binary_search_by(|consumer| consumer.workload.cmp(workload))
    }

    /// Whether a workload that is not on record could yet become a judge of its revision.
    pub(super) fn expects_consumers(&self) -> bool {
        self.analysis != Analysis::None && !self.created.is_empty()
    }

    /// Whether the consumers on record are those of the revision that it is due. A delivery without
    /// a revision is of the immediate sources alone.
    pub(super) fn is_delivered(&self) -> bool {
        let delivered = self.delivered.as_ref().and_then(|delivery| delivery.revision.as_ref());
        !self.stale && (delivered.is_none() || delivered == self.assigned.as_ref())
    }

    /// Takes the causes that `unfit` picks out of every restart that was not tried yet, and returns
    /// them. A restart with no cause left is off.
    pub(super) fn take_causes(&mut self, mut unfit: impl FnMut(&ObjectKey) -> bool) -> Causes {
        let mut taken = Causes::new();
        for consumer in &mut self.consumers {
            consumer.restart.take_if(|restart| {
                let untried = restart.tries == 0;
                taken.extend(restart.causes.extract_if(.., |(object, _)| untried && unfit(object)));
                restart.causes.is_empty()
            });
        }
        taken
    }

    /// Assigns `revision` and starts judging it, with fresh deadlines.
    pub(super) fn start_analysis(&mut self, revision: &Revision, now: Timestamp) {
        self.assigned = Some(revision.clone());
        self.analysis = Analysis::Running { since: now, held: None };
        self.behind = false;
        self.checks.values_mut().for_each(CheckRecord::restart);
        for consumer in &mut self.consumers {
            (consumer.since, consumer.flaps) = (now, 0);
        }
    }
}
