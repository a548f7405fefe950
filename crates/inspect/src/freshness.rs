//! Whether a stored status reflects the current sources.
//!
//! A caller who may read the sources compares their digest with the one in the status. One who may
//! patch the Propagation asks the operator instead, which also shows that it runs.

use std::{collections::HashSet, sync::Arc, time::Duration};

use confed_client::{Cause, Cluster};
use confed_live::host::{self as live, LiveHost};
use confed_model::{Action, Operation, Owner};
use confed_planner::{CHECK_REQUEST, Installation, Policy};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{Error, Leader};

const POLL: Duration = Duration::from_millis(250);
const REQUESTS_AT_ONCE: usize = 16;

/// A Propagation whose status is waited for.
#[derive(Default)]
struct PendingStatus {
    object: Value,
    /// The digests that its sources have had since the wait began.
    digests: HashSet<String>,
    /// The operator was asked, so only its answer counts.
    asked: bool,
}

impl PendingStatus {
    fn owner(&self) -> Owner {
        Policy::owner_of(&self.object)
    }

    fn is_current(&self) -> bool {
        let (metadata, status) = (&self.object["metadata"], &self.object["status"]);
        let (answer, digest) = (&status["observedCheck"], status["sourcesDigest"].as_str());
        status["observedGeneration"] == metadata["generation"]
            && match self.asked {
                // Someone else's request can only have come after this one.
                true => answer.is_string() && *answer == metadata["annotations"][CHECK_REQUEST],
                false => digest.is_some_and(|it| self.digests.contains(it)),
            }
    }
}

/// Waits until each status is about the present spec and sources, or later ones. Returns the
/// `owners` of which that is not so after `timeout`. It fails if the caller has no way to tell.
pub async fn wait_for_statuses(
    host: &Cluster,
    namespace: &str,
    owners: &[Owner],
    timeout: Duration,
) -> Result<Vec<Owner>, Error> {
    let start = Instant::now();
    let leads = matches!(Leader::read(host, namespace).await?, Leader::Leading { .. });
    let reads = stream::iter(owners).map(async |owner| {
        read(host, owner).await.map(|object| PendingStatus { object, ..Default::default() })
    });
    let mut waiting: Vec<_> = reads.buffered(REQUESTS_AT_ONCE).try_collect().await?;
    read_sources(host, namespace, &mut waiting).await;
    let asking = stream::iter(&mut waiting).map(|it| ask_if_needed(host, it, leads));
    asking.buffered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
    loop {
        waiting.retain(|it| !it.is_current());
        if waiting.is_empty() || start.elapsed() >= timeout {
            return Ok(waiting.iter().map(PendingStatus::owner).collect());
        }
        sleep(POLL).await;
        let reads = stream::iter(&mut waiting)
            .map(async |it| read(host, &it.owner()).await.map(|object| it.object = object));
        reads.buffered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
        read_sources(host, namespace, &mut waiting).await;
    }
}

async fn read(host: &Cluster, owner: &Owner) -> Result<Value, Error> {
    let object = host.get(&owner.key()).await;
    let object = object.map_err(|it| Error::host(format!("read {}", owner.describe()), it))?;
    object.ok_or_else(|| Error::Refused(format!("{} was deleted", owner.describe())))
}

/// Notes the digest of each one's sources, where the caller can read them all.
async fn read_sources(host: &Cluster, namespace: &str, waiting: &mut [PendingStatus]) {
    let unasked = waiting.iter_mut().filter(|it| !it.asked);
    let (policies, waiting): (Vec<_>, Vec<_>) =
        unasked.filter_map(|it| Some((Arc::new(Policy::decode(&it.object).ok()?), it))).unzip();
    // Whether a kind is allowed is in the status. Only the operator's namespace has credentials to skip.
    let kinds = policies.iter().flat_map(|policy| policy.listed_kinds());
    let installation = Installation::new("", namespace, kinds);
    let reaches_credentials =
        |it: &Arc<Policy>| it.owner.namespace().is_none_or(|own| own == namespace);
    let members = match policies.iter().any(|it| reaches_credentials(it) || it.has_member_sources())
    {
        true => live::members(host).await.unwrap_or_default(),
        false => Vec::new(),
    };
    let plans = LiveHost::new(host, &members).plans(&installation, &policies).await;
    for (plan, waiting) in plans.iter().zip(waiting).filter(|(plan, _)| plan.is_complete()) {
        waiting.digests.insert(plan.sources_digest());
    }
}

async fn ask_if_needed(
    host: &Cluster,
    waiting: &mut PendingStatus,
    leads: bool,
) -> Result<(), Error> {
    let has_digest = waiting.object["status"]["sourcesDigest"].is_string();
    let can_compare = has_digest && !waiting.digests.is_empty();
    if can_compare && leads {
        return Ok(());
    }
    let owner = waiting.owner();
    let patch = json!({"metadata": {"annotations": {CHECK_REQUEST: Timestamp::now()}}});
    let request = Operation::new(owner.key(), Action::Patch(patch.to_string().into()));
    match host.execute(&request).await {
        Ok(object) => (waiting.object, waiting.asked) = (object, true),
        Err(error) if error.cause() != Cause::Forbidden => {
            return Err(Error::host(format!("annotate {}", owner.describe()), error));
        }
        Err(_) if can_compare => {}
        Err(_) => {
            let other_way = if has_digest { ", or to read its sources" } else { "" };
            return Err(Error::Forbidden(format!(
                "cannot tell whether the status of {} is up to date: that takes the right to patch it{other_way}",
                owner.describe()
            )));
        }
    }
    Ok(())
}
