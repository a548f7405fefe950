//! Reading a rollout from outside the operator.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use confed_client::{Cluster, Gate};
use confed_model::Kind;
use confed_planner::{
    Assignment, Content, Member, Plan, Policy,
    rollout::{Revision, State},
};

use crate::{
    Sources,
    catalog::{ByName, Catalog, ContentCache},
    naming::Namer,
    storage::{CheckpointStore, SecretStorage, StorageError},
};

/// A rollout as it is stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// What each member is due. A revision whose checkpoint cannot be read is due nowhere.
    pub assignment: Assignment,
    /// The revisions behind that.
    pub state: Arc<State>,
    /// The revision of the plan's staged sources, if they are whole.
    pub newest: Option<Revision>,
}

/// Reads the rollout of `plan` from the Secrets in `namespace`, the operator's. It writes nothing.
/// `members` are those that it places. `None` if none is stored.
pub async fn inspect(
    host: &Cluster,
    namespace: &str,
    plan: &Plan,
    members: &[&Member],
) -> Result<Option<Inspection>, StorageError> {
    let secrets = SecretStorage::new(Arc::new(host.gated(&Gate::closed())), namespace.into());
    let store =
        CheckpointStore { secrets: &secrets, owner: &plan.policy.owner, uid: &plan.policy.uid };
    let stored = store.load_state().await?;
    if !stored.exists() {
        return Ok(None);
    }
    let state = &stored.state;
    let names = state.dues().filter_map(|(_, due)| due).chain(state.last_good());
    let mut revisions = ByName::new();
    for name in names.map(Revision::base).collect::<BTreeSet<_>>() {
        match store.load_checkpoint(&name, &stored.salt).await {
            Err(error @ StorageError::Host(_)) => return Err(error),
            content => revisions.extend(content.ok().flatten().map(|it| (name, Arc::new(it)))),
        }
    }
    let (sources, mut namer) = (Sources::of(plan, None), Namer::default());
    namer.update(&sources, &stored.salt);
    let mut values = store.load_values(&stored.salt).await?.contents;
    values.extend(namer.values.values().cloned());
    let latest = namer.latest(&sources, state, &revisions, members);
    let open = if state.follows_values { state.open_values(&latest) } else { Vec::new() };
    let (revisions, values, profiles) = (&revisions, &values, &state.profiles);
    let catalog = Catalog { sources: &sources, latest: &latest, revisions, values, profiles };

    let (mut assignment, mut cache) = (Assignment::default(), ContentCache::default());
    assignment.keep.extend(catalog.revision(state.last_good()).cloned());
    let known: HashSet<_> = state.dues().map(|(name, _)| name).collect();
    for member in members.iter().filter(|member| known.contains(&member.name)) {
        let content =
            catalog.resolve(&mut cache, member, &state.due_revisions(&member.name, &open));
        assignment.due.insert(member.name.clone(), content.due);
    }
    let newest = plan.staged_is_whole().then(|| {
        let (base, preferred) =
            (Revision::of(&plan.staged, &stored.salt), [state.assigned(), state.last_good()]);
        let base = state.earlier_name(&base).unwrap_or(&base);
        namer.name(base, &plan.staged, state, preferred, members)
    });
    Ok(Some(Inspection { assignment, state: Arc::clone(state), newest }))
}

/// Reads the content of `revision` from the Secrets in `namespace`, the operator's. `None` if it is
/// not in the history.
pub async fn read_revision(
    host: &Cluster,
    namespace: &str,
    policy: &Policy,
    revision: &Revision,
) -> Result<Option<Content>, StorageError> {
    let secrets = SecretStorage::new(Arc::new(host.gated(&Gate::closed())), namespace.into());
    let store = CheckpointStore { secrets: &secrets, owner: &policy.owner, uid: &policy.uid };
    let stored = store.load_state().await?;
    if stored.state.kept().all(|kept| kept != revision) {
        return Ok(None);
    }
    let content = store.load_checkpoint(revision, &stored.salt).await?;
    content.ok_or(StorageError::Damaged("its Secret is gone")).map(Some)
}

/// The kinds in each revision that is kept.
pub type RevisionKinds = HashMap<Revision, BTreeSet<Kind>>;

/// Reads the kinds that a rollout can return to from the Secrets in `namespace`, the operator's.
/// A revision in `known` is not read again.
pub async fn revision_kinds(
    host: &Cluster,
    namespace: &str,
    policy: &Policy,
    mut known: RevisionKinds,
) -> Result<RevisionKinds, StorageError> {
    let secrets = SecretStorage::new(Arc::new(host.gated(&Gate::closed())), namespace.into());
    let store = CheckpointStore { secrets: &secrets, owner: &policy.owner, uid: &policy.uid };
    let stored = store.load_state().await?;
    let mut kinds = RevisionKinds::new();
    for revision in stored.state.kept() {
        if let Some(known) = known.remove(revision) {
            kinds.insert(revision.clone(), known);
            continue;
        }
        match store.load_checkpoint(revision, &stored.salt).await {
            Ok(Some(content)) => {
                let held = content.items.keys().map(|key| key.kind().clone());
                kinds.insert(revision.clone(), held.collect());
            }
            Err(error @ StorageError::Host(_)) => return Err(error),
            // Nothing can return to a checkpoint that is missing or damaged.
            Ok(None) | Err(_) => {}
        }
    }
    Ok(kinds)
}
