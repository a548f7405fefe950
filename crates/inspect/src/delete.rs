//! Deleting copies after the user has confirmed the list.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use confed_client::{Cause, Error};
use confed_live::member as requests;
use confed_model::{Action, MemberName, ObjectKey, Observed, Operation, Reason, ResourceVersion};
use confed_planner::{WritePhase, is_protected};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::client::MemberClient;

const PODS_STOP_WITHIN: Duration = Duration::from_secs(120);

/// A copy that could be deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PruneCandidate {
    /// The member that has it.
    pub member: MemberName,
    /// The copy.
    pub key: ObjectKey,
    /// The owner that it names.
    pub owner: String,
    /// Why it is a candidate.
    pub reason: Reason,
    /// Why it stays all the same, if it does.
    pub kept: Option<String>,
    pub(crate) version: String,
    /// `None` unless it is from a bundle.
    #[serde(skip)]
    pub(crate) phase: Option<WritePhase>,
}

/// The copies that a command would delete. It is also the operator's answer to `ListOrphans`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PruneList {
    /// The candidates, by member and key.
    #[serde(rename = "copies")]
    pub candidates: Vec<PruneCandidate>,
    /// What to know before agreeing.
    pub warnings: Vec<String>,
    /// What could not be read, so that there may be more.
    pub unknown: Vec<String>,
    /// If a source was sought: the other namespaces whose object of that kind and name has copies.
    #[serde(skip)]
    pub other_namespaces: BTreeSet<String>,
}

impl PruneList {
    /// The candidates that nothing keeps.
    pub fn deletable(&self) -> impl Iterator<Item = &PruneCandidate> {
        self.candidates.iter().filter(|candidate| candidate.kept.is_none())
    }
}

impl PruneCandidate {
    /// The candidate for `copy`. It is kept if it names no owner, or is of a protected kind.
    pub(crate) fn new(
        member: &MemberName,
        key: &ObjectKey,
        copy: &Observed,
        reason: Reason,
        include_protected: bool,
    ) -> Self {
        let kept = if copy.owner.name().is_empty() {
            Some("it has confed's label but names no owner, so it may not be a copy".into())
        } else if copy.kept && !include_protected {
            Some("it has helm.sh/resource-policy: keep; add --include-protected".into())
        } else {
            let kind = key.kind().name();
            let why = || format!("deleting a {kind} takes data with it; add --include-protected");
            (is_protected(key.kind()) && !include_protected).then(why)
        };
        let (member, key, owner) = (member.clone(), key.clone(), copy.owner.to_string());
        let phase = copy.unpacked.then(|| WritePhase::of(key.kind()));
        Self { member, key, owner, reason, kept, version: copy.version.to_string(), phase }
    }
}

/// Deletes each of `deletable` if it is still as it was seen. One that is gone counts as deleted.
///
/// Objects from bundles go phase by phase, so that a controller outlasts what it has to finalize.
pub(crate) async fn delete<'a>(
    client: &MemberClient,
    deletable: Vec<&'a PruneCandidate>,
) -> BTreeMap<&'a ObjectKey, Result<(), Error>> {
    let mut phases: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for candidate in deletable {
        phases.entry(candidate.phase).or_default().push(candidate);
    }
    let mut outcomes = BTreeMap::new();
    // The owners whose remaining copies have to stay, and why.
    let mut stopped: BTreeMap<&String, Error> = BTreeMap::new();
    while let Some((phase, mut candidates)) = phases.pop_last() {
        candidates.retain(|it| {
            let error = stopped.get(&it.owner).filter(|_| phase.is_some());
            outcomes.extend(error.map(|error| (&it.key, Err(error.clone()))));
            error.is_none()
        });
        outcomes.extend(delete_together(client, candidates.clone()).await);
        let end = Instant::now() + PODS_STOP_WITHIN;
        for candidate in candidates {
            let PruneCandidate { key, owner, .. } = candidate;
            let has_more =
                phases.values().flatten().any(|it| it.phase.is_some() && it.owner == *owner);
            if has_more && (outcomes[key].is_err() || !goes(client, key, end).await) {
                let message = format!("{key} has to go first; run this again once it has");
                stopped.entry(owner).or_insert_with(|| Error::new(Cause::Conflict, message));
            }
        }
    }
    outcomes
}

/// Whether the finalizers of the deleted object at `key` are done by `end`.
async fn goes(client: &MemberClient, key: &ObjectKey, end: Instant) -> bool {
    loop {
        match requests::get(client, Operation::new(key.clone(), Action::Read)).await {
            Ok(Some(object)) if object["metadata"]["deletionTimestamp"].is_null() => return true,
            Ok(Some(_)) if Instant::now() < end => sleep(Duration::from_millis(500)).await,
            read => return matches!(read, Ok(None)),
        }
    }
}

async fn delete_together<'a>(
    client: &MemberClient,
    deletable: Vec<&'a PruneCandidate>,
) -> BTreeMap<&'a ObjectKey, Result<(), Error>> {
    // Once the member has fallen silent, the rest need not each wait out the deadline.
    let outage = RefCell::new(None);
    let deletions = stream::iter(deletable).map(async |candidate| {
        if let Some(error) = outage.borrow().clone() {
            return (&candidate.key, Err(error));
        }
        let outcome = match delete_one(client, candidate).await {
            Err(error) if error.cause() == Cause::Conflict => {
                Err(Error::new(Cause::Conflict, "it has changed since it was listed"))
            }
            Err(error) if error.cause() != Cause::NotFound => Err(error),
            _ => Ok(()),
        };
        if let Some(error) = outcome.as_ref().err().filter(|it| it.cause().is_unreachable()) {
            outage.replace(Some(error.clone()));
        }
        (&candidate.key, outcome)
    });
    deletions.buffer_unordered(client.concurrency).collect().await
}

/// A StatefulSet may have to stop its pods first, so that its claims can be left behind.
async fn delete_one(client: &MemberClient, candidate: &PruneCandidate) -> Result<(), Error> {
    let (key, end) = (&candidate.key, Instant::now() + PODS_STOP_WITHIN);
    let (listed, mut uid) = (ResourceVersion::parse(&candidate.version), None);
    while let Some(copy) = requests::get(client, Operation::new(key.clone(), Action::Read)).await? {
        // While its pods stop, status updates change its resourceVersion.
        let is_stopping =
            uid.replace(copy["metadata"]["uid"].clone()).as_ref() == Some(&copy["metadata"]["uid"]);
        let version = if is_stopping { ResourceVersion::of(&copy) } else { listed };
        match requests::delete(client, key, &copy, version).await {
            Ok(true) => break,
            Err(error) if !(is_stopping && error.cause() == Cause::Conflict) => return Err(error),
            _ if Instant::now() < end => sleep(Duration::from_secs(1)).await,
            _ => Err(Error::new(Cause::Server, "its pods are still stopping; run this again"))?,
        }
    }
    Ok(())
}
