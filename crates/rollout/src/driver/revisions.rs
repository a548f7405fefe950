//! The content of the revisions that are in use.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use confed_api::{Problem, Reason, Rollout, RolloutPhase};
use confed_planner::{
    Content,
    rollout::{Progress, Revision, State, workload_kinds},
};
use tokio::time::Instant;

use super::Context;
use crate::{
    Sources,
    catalog::ByName,
    consumers::{MAX_SCOPES, Scope},
    storage::{StorageError, Stored},
};

/// How soon a checkpoint that could not be read or written is tried again.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct RevisionCache {
    /// Each has been written, or read and verified, by this process.
    pub(super) contents: ByName,
    /// Each with when to try again. A revision that is too large will always be.
    errors: HashMap<Revision, (Problem, Option<Instant>)>,
    /// The staged sources and the salt that were last named, with their name.
    named: Option<(Arc<Content>, Arc<str>, Revision)>,
}

/// The result of [`RevisionCache::load`].
#[derive(Default)]
pub(super) struct LoadedRevisions {
    /// The revision of the staged sources, if they are whole.
    pub(super) newest: Option<Revision>,
    /// The same, once it is checkpointed and may be rolled out.
    pub(super) offered: Option<Revision>,
    errors: Vec<Problem>,
    /// Damaged checkpoints that were written anew.
    pub(super) repairs: Vec<Problem>,
    pub(super) retry: Option<Duration>,
}

impl RevisionCache {
    pub(super) fn get(&self, revision: &Revision) -> Option<&Arc<Content>> {
        self.contents.get(&revision.base())
    }

    /// Loads the `needed` revisions, and checkpoints the staged sources once they are `settled`.
    pub(super) async fn load(
        &mut self,
        context: &Context,
        stored: &Stored,
        state: &State,
        sources: &Sources,
        needed: &BTreeSet<Revision>,
        settled: bool,
    ) -> Result<LoadedRevisions, StorageError> {
        let present = sources.whole.then(|| self.name(&sources.staged, &stored.salt));
        let earlier = present.as_ref().and_then(|name| state.earlier_name(name));
        // The sources cannot mend a checkpoint that has another name, so they then take their own.
        let earlier = earlier.filter(|name| !self.errors.contains_key(name));
        let newest = earlier.or(present.as_ref()).cloned();
        let pin = sources.policy.spec.rollout.as_ref().map_or("", |spec| &spec.pinned_revision);
        let offer = settled && (pin.is_empty() || newest == Some(Revision::from(pin).base()));
        let needed: BTreeSet<_> = needed.iter().map(Revision::base).collect();
        let mut wanted = needed.clone();
        wanted.extend(newest.clone().filter(|_| offer));
        self.contents.retain(|revision, _| needed.contains(revision));
        self.errors.retain(|revision, _| wanted.contains(revision));
        let mut loaded = LoadedRevisions::default();
        for revision in wanted {
            let retry_at = self.errors.get(&revision).map(|(_, at)| *at);
            let backing_off = retry_at.is_some_and(|at| at.is_none_or(|at| Instant::now() < at));
            if backing_off || self.contents.contains_key(&revision) {
                continue;
            }
            let source = Some(&sources.staged).filter(|_| present.as_ref() == Some(&revision));
            match fetch(context, stored, &revision, source, &mut loaded.repairs).await {
                Ok(content) => {
                    self.errors.remove(&revision);
                    self.contents.insert(revision, content);
                }
                // A host that does not answer says nothing of the checkpoint.
                Err(error @ StorageError::Host(_)) if source.is_none() => return Err(error),
                Err(error) => {
                    let key = context.store().checkpoint_key(&revision);
                    let problem = unusable(&revision, &error, source.is_some());
                    let retry_at =
                        (error != StorageError::TooLarge).then(|| Instant::now() + RETRY);
                    self.errors.insert(revision, (problem.about(key), retry_at));
                }
            }
        }
        loaded.errors = self.errors.values().map(|(problem, _)| problem.clone()).collect();
        loaded.errors.sort();
        loaded.retry = self.errors.values().any(|(_, at)| at.is_some()).then_some(RETRY);
        loaded.offered = newest.clone().filter(|it| offer && self.contents.contains_key(it));
        Ok(LoadedRevisions { newest, ..loaded })
    }

    fn name(&mut self, staged: &Arc<Content>, salt: &Arc<str>) -> Revision {
        self.named.take_if(|(content, used, _)| !Arc::ptr_eq(content, staged) || used != salt);
        let name = || (Arc::clone(staged), Arc::clone(salt), Revision::of(staged, salt));
        self.named.get_or_insert_with(name).2.clone()
    }

    /// The namespaces to watch for consumers of `sources` and of the revisions in use.
    pub(super) fn scopes(&self, sources: &Sources, values: &ByName) -> Vec<Scope> {
        let loaded = self.contents.values().chain(values.values());
        let contents = [&sources.immediate, &sources.staged].into_iter().chain(loaded);
        let workloads = workload_kinds();
        let mut kinds =
            contents.clone().flat_map(|content| content.items.keys()).map(|key| key.kind());
        if !kinds.any(|kind| kind.is_config() || workloads.contains(kind)) {
            return Vec::new();
        }
        if let Some(namespace) = sources.policy.owner.namespace() {
            return vec![Some(namespace.into())];
        }
        let mut namespaces = BTreeSet::new();
        for content in contents {
            match &content.target {
                Some(target) if target.namespace_selector.is_some() => return vec![None],
                Some(target) => namespaces.extend(target.namespaces.iter().map(String::as_str)),
                None => namespaces.extend(content.items.keys().map(|key| key.namespace())),
            }
        }
        namespaces.remove("");
        if namespaces.len() > MAX_SCOPES {
            return vec![None];
        }
        namespaces.into_iter().map(|namespace| Some(namespace.into())).collect()
    }
}

fn unusable(revision: &Revision, error: &StorageError, has_source: bool) -> Problem {
    if has_source {
        let message = format!("{revision} waits, since its checkpoint cannot be written: {error}");
        return Problem::new(Reason::CheckpointFailed, message);
    }
    let message = format!(
        "the checkpoint of {revision} is not applied, since {error}; restore the Secret, or give \
         the sources that content again"
    );
    Problem::new(Reason::CheckpointDamaged, message)
}

/// Reads the checkpoint of `revision`. Given its `source`, writes one that is missing or damaged.
async fn fetch(
    context: &Context,
    stored: &Stored,
    revision: &Revision,
    source: Option<&Arc<Content>>,
    repairs: &mut Vec<Problem>,
) -> Result<Arc<Content>, StorageError> {
    let store = context.store();
    match (store.load_checkpoint(revision, &stored.salt).await, source) {
        (Ok(Some(content)), _) => Ok(source.map_or_else(|| Arc::new(content), Arc::clone)),
        (Ok(None), None) => Err(StorageError::Damaged("its Secret is gone")),
        (Ok(None), Some(source)) => {
            store.save_checkpoint(revision, source, &stored.salt, false).await?;
            Ok(Arc::clone(source))
        }
        (Err(StorageError::Damaged(why)), Some(source)) => {
            store.save_checkpoint(revision, source, &stored.salt, true).await?;
            let message = format!(
                "the checkpoint of {revision} was written anew from the sources, since {why}"
            );
            repairs.push(Problem::new(Reason::CheckpointDamaged, message));
            Ok(Arc::clone(source))
        }
        (Err(error), _) => Err(error),
    }
}

impl LoadedRevisions {
    /// Adds to `progress` what the state machine does not know: newer content, and errors.
    pub(super) fn complete_status(
        &self,
        mut progress: Progress,
        spec: &Rollout,
        state: &State,
        refusals: Vec<Problem>,
    ) -> Progress {
        progress.problems.splice(..0, self.errors.iter().cloned().chain(refusals));
        let pinned = !spec.pinned_revision.is_empty();
        if self.newest.is_none() || self.newest.as_ref() != state.assigned() {
            // A member that holds the pinned revision is on its way to nothing.
            for member in progress.members.values_mut().filter(|_| !pinned) {
                member.waiting.get_or_insert(Reason::AwaitingStage);
            }
            if pinned {
                let message = format!(
                    "the members are held at {}; remove pinnedRevision to roll out the sources",
                    spec.pinned_revision
                );
                progress.unfinished.get_or_insert((Problem::new(Reason::Pinned, message), true));
            } else if let Some(newest) = &self.newest {
                let message = format!("{newest} is about to be rolled out");
                // An approval would be for a revision that is about to be superseded.
                if let RolloutPhase::Complete | RolloutPhase::AwaitingApproval =
                    progress.status.phase
                {
                    progress.status.phase = RolloutPhase::Progressing;
                    progress.status.message.clone_from(&message);
                }
                progress.unfinished = Some((Problem::new(Reason::Progressing, message), false));
            }
        }
        if let Some(error) = self.errors.first().filter(|_| progress.unfinished.is_some()) {
            progress.unfinished = Some((error.clone(), true));
        }
        progress
    }
}
