//! Reading a rollout from outside the operator.

use std::{collections::HashMap, sync::Arc};

use confed_client::Cluster;
use confed_planner::{
    Assignment, Due, Plan,
    rollout::{Revision, State},
};

use crate::storage::{Archive, StorageError, Vault};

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
/// `None` if none is stored.
pub async fn inspect(
    host: &Cluster,
    namespace: &str,
    plan: &Plan,
) -> Result<Option<Inspection>, StorageError> {
    let vault = Vault::new(host.clone(), namespace.into(), Arc::new(|| false));
    let archive = Archive { vault: &vault, owner: &plan.policy.owner, uid: &plan.policy.uid };
    let stored = archive.load_state().await?;
    if !stored.exists() {
        return Ok(None);
    }
    let state = &stored.state;
    let mut contents = HashMap::new();
    for revision in state.dues().filter_map(|(_, due)| due).chain(state.last_good()) {
        if !contents.contains_key(revision) {
            let content = match archive.load_checkpoint(revision, &stored.salt).await {
                Err(error @ StorageError::Host(_)) => return Err(error),
                content => content.ok().flatten(),
            };
            contents.insert(revision, content.map(Arc::new));
        }
    }
    let content = |revision: Option<&Revision>| contents.get(revision?)?.clone();
    let mut assignment = Assignment::default();
    assignment.keep.extend(content(state.last_good()));
    for (member, revision) in state.dues() {
        let mut due = Due::default();
        (due.immediate, due.staged) = (Some(Arc::clone(&plan.immediate)), content(revision));
        assignment.due.insert(member.clone(), due);
    }
    let newest = plan.staged_is_whole().then(|| Revision::of(&plan.staged, &stored.salt));
    Ok(Some(Inspection { assignment, state: Arc::clone(state), newest }))
}
