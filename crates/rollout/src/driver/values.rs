//! The values of forward sources that some member is due, in memory and on the host.

use std::{collections::HashSet, time::Duration};

use confed_api::{Problem, Reason};
use confed_planner::rollout::Revision;
use tokio::time::Instant;

use super::Context;
use crate::{
    catalog::ByName,
    naming::Namer,
    storage::{StorageError, Stored, StoredValues},
};

/// How soon values that could not be stored are tried again.
pub(super) const RETRY: Duration = Duration::from_secs(5);
/// The same if the namespace had no room, which only encoding them shows.
const RETRY_FOR_ROOM: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct ValueStore {
    pub(super) contents: ByName,
    /// `None` until it is read, and after a write that may have gone either way.
    pub(super) stored: Option<StoredValues>,
    failure: Option<Failure>,
}

struct Failure {
    names: HashSet<Revision>,
    problem: Problem,
    /// `None` if the same values would fail again.
    retry_at: Option<Instant>,
}

impl ValueStore {
    /// Loads the values that the state refers to, and those of the sources.
    pub(super) async fn load(
        &mut self,
        context: &Context,
        stored: &Stored,
        namer: &Namer,
    ) -> Result<(), StorageError> {
        if self.stored.is_none() {
            let found = context.store().load_values(&stored.salt).await?;
            self.contents.extend(found.contents.clone());
            self.stored = Some(found);
        }
        let kept = kept(stored);
        self.contents.retain(|name, _| kept.contains(name));
        self.contents.extend(namer.values.values().cloned());
        Ok(())
    }

    /// Stores the values that the state refers to, and no other. Returns whether that left Secrets
    /// behind. A rotation does not wait for this: the value is then kept in memory alone.
    pub(super) async fn save(&mut self, context: &Context, stored: &Stored) -> bool {
        let Some(previous) = &self.stored else { return false };
        let mut names = kept(stored);
        names.retain(|name| self.contents.contains_key(name));
        if !previous.damaged
            && names.len() == previous.contents.len()
            && names.iter().all(|name| previous.contents.contains_key(name))
        {
            self.failure = None;
            return false;
        }
        let is_backing_off =
            |it: &Failure| it.retry_at.map_or(it.names == names, |at| Instant::now() < at);
        if self.failure.as_ref().is_some_and(is_backing_off) {
            return false;
        }
        let mut contents = self.contents.clone();
        contents.retain(|name, _| names.contains(name));
        let store = context.store();
        let was_split = previous.damaged || !previous.further_names().is_empty();
        let saved = store.save_values(previous, contents).await;
        if matches!(saved, Err(StorageError::TooLarge | StorageError::OverBudget)) {
            // The values that have been replaced must go all the same.
            _ = store.save_values(previous, ByName::new()).await;
        }
        self.failure = saved.as_ref().err().map(|error| {
            let message = format!(
                "the values of forward sources cannot be stored, so after a restart of the \
                 operator a bad one could not be taken back: {error}"
            );
            let problem = Problem::new(Reason::CheckpointFailed, message).about(store.values_key());
            let retry_at = match error {
                StorageError::TooLarge => None,
                StorageError::OverBudget => Some(Instant::now() + RETRY_FOR_ROOM),
                _ => Some(Instant::now() + RETRY),
            };
            Failure { names, problem, retry_at }
        });
        self.stored = saved.ok();
        // A write that failed may have stored some of its parts.
        was_split || self.stored.is_none()
    }

    pub(super) fn problem(&self) -> Option<Problem> {
        self.failure.as_ref().map(|failure| failure.problem.clone())
    }
}

fn kept(stored: &Stored) -> HashSet<Revision> {
    stored.state.kept_values().map(Revision::base).collect()
}
