//! The sync states of copies, and their counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use confed_api::Problem;
use confed_model::{Health, HealthState, ObjectKey, ObservedHealth, Reason};

/// The sync state of one copy, for one Propagation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SyncState {
    /// It cannot be rendered, or writing it failed.
    Failed,
    /// Its name is taken by someone else.
    Conflict,
    /// It differs or is missing, and is not being repaired just now.
    Drifted,
    /// It is on its way, or not known yet.
    Pending,
    /// It is up to date.
    Synced,
    /// It exists, and its owner no longer wants it.
    Unwanted,
    /// It exists, and its owner cannot say yet whether it wants it.
    Held,
    /// It exists, and its owner is gone.
    Orphaned,
}

impl SyncState {
    /// Whether the Propagation wants the copy.
    pub fn is_wanted(self) -> bool {
        self <= Self::Synced
    }

    /// This state, with a reason for it.
    pub fn because(self, problem: Problem) -> CopyState {
        CopyState { sync_state: self, problem: Some(Arc::new(problem)), health: None }
    }
}

/// A sync state, with its reason if it has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyState {
    /// The sync state.
    pub sync_state: SyncState,
    /// Why. It names an object only if the fault is in a source, and so the same in every member.
    pub problem: Option<Arc<Problem>>,
    /// Whether what the member holds works, if that is a wanted copy of a kind that has a health.
    pub health: Option<Arc<ObservedHealth>>,
}

impl From<SyncState> for CopyState {
    fn from(sync_state: SyncState) -> Self {
        Self { sync_state, problem: None, health: None }
    }
}

/// The states of one Propagation's copies in one member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SyncCounts {
    counts: [u32; SyncState::Orphaned as usize + 1],
    problems: BTreeMap<(SyncState, ObjectKey), Arc<Problem>>,
    /// The wanted copies that have a health. For ConfigMaps and Secrets it stays empty.
    health: BTreeMap<ObjectKey, (SyncState, Option<Arc<ObservedHealth>>)>,
}

impl SyncCounts {
    /// Counts a copy.
    pub fn add(&mut self, key: &ObjectKey, state: &CopyState) {
        self.counts[state.sync_state as usize] += 1;
        if state.sync_state.is_wanted() && !key.kind().is_config() {
            self.health.insert(key.clone(), (state.sync_state, state.health.clone()));
        }
        if let Some(problem) = &state.problem {
            self.problems.insert((state.sync_state, key.clone()), Arc::clone(problem));
        }
    }

    /// Undoes [`add`](Self::add).
    pub fn remove(&mut self, key: &ObjectKey, state: &CopyState) {
        self.counts[state.sync_state as usize] -= 1;
        self.health.remove(key);
        if state.problem.is_some() {
            self.problems.remove(&(state.sync_state, key.clone()));
        }
    }

    /// How many copies are in this state.
    pub fn count(&self, sync_state: SyncState) -> u32 {
        self.counts[sync_state as usize]
    }

    /// How many copies the Propagation wants.
    pub fn wanted(&self) -> u32 {
        self.counts[..=SyncState::Synced as usize].iter().sum()
    }

    /// Whether every wanted copy is up to date.
    pub fn is_synced(&self) -> bool {
        self.count(SyncState::Synced) == self.wanted()
    }

    /// Whether a wanted copy is known not to work.
    pub fn has_unhealthy(&self) -> bool {
        self.health().any(|(_, it)| it.state == HealthState::Unhealthy)
    }

    /// The health of each copy. One that waits for a write is not healthy by its old content.
    pub(crate) fn health(&self) -> impl ExactSizeIterator<Item = (&ObjectKey, Health)> {
        self.health.iter().map(|(key, (sync_state, observed))| {
            let is_pending = *sync_state == SyncState::Pending;
            let health = match observed {
                Some(it) if !is_pending || !it.health.is_healthy() => it.health.clone(),
                _ if is_pending => Health::progressing("it is yet to be written"),
                _ => {
                    let message = "confed sees no copy of it in the member";
                    Health::new(HealthState::Unknown, Reason::NotSynced, message)
                }
            };
            (key, health)
        })
    }

    pub(crate) fn images(&self) -> BTreeSet<&str> {
        let observed = self.health.values().filter_map(|(_, observed)| observed.as_ref());
        observed.flat_map(|it| &it.images).map(|image| &**image).collect()
    }

    /// Whether nothing is counted.
    pub fn is_empty(&self) -> bool {
        self.counts.iter().all(|count| *count == 0)
    }

    /// The copies whose state has a reason, worst first.
    pub fn problems(&self) -> impl Iterator<Item = (SyncState, &ObjectKey, &Problem)> {
        self.problems.iter().map(|((state, key), problem)| (*state, key, problem.as_ref()))
    }
}
