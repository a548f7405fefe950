//! The operator's side of a TenantRequest.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use confed_api::{TenantAction, TenantRequest, TenantRequestSpec, TenantRequestStatus};
use confed_client::{Cause, Gate, Query, Reflector, Typed, WatchMetrics};
use confed_model::{Action, Kind, ObjectKey, Operation, Owner};
use confed_planner::Policy;
use futures::{StreamExt, stream::FuturesUnordered};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{Diff, Error, Inspector, revision_diff::Disclosure};

/// How long one request may take.
pub(super) const MAX_WORK: Duration = Duration::from_secs(150);
/// Each request may connect to every member. One namespace has at most one of these slots.
const AT_ONCE: usize = 4;
/// How long a namespace keeps its slot after a request, which bounds the load that one tenant causes.
const COOLDOWN: Duration = Duration::from_millis(500);
/// A request that its author has not deleted goes after this long.
const LIFETIME: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(2);
const MAX_ANSWER: usize = 1 << 20;

/// Answers TenantRequests while `gate` is open, oldest first. It never returns.
pub async fn serve_tenants(inspector: Inspector, gate: Gate) {
    let kind = TenantRequest::key("", "").kind().clone();
    let query = Query::new(kind.clone()).at_version("v1alpha1").metadata_only();
    let mut events = inspector.host.watch(query, WatchMetrics::default());
    let mut first_seen =
        Reflector::new(kind, |_, _, held| Some(held.copied().unwrap_or_else(Instant::now)));
    // When each request that has been attended to is due again.
    let mut postponed = HashMap::<ObjectKey, Instant>::new();
    let (mut busy, mut running) = (HashSet::new(), FuturesUnordered::new());
    loop {
        postponed.retain(|key, _| first_seen.objects().contains_key(key));
        let now = Instant::now();
        let is_due = |key: &ObjectKey| postponed.get(key).is_none_or(|due| *due <= now);
        let mut due: Vec<_> = first_seen.objects().iter().filter(|it| is_due(it.0)).collect();
        due.sort_by_key(|(_, seen)| **seen);
        for (key, seen) in due {
            if running.len() < AT_ONCE && busy.insert(key.namespace().to_owned()) {
                running.push(attend(&inspector, &gate, key.clone(), *seen + LIFETIME));
            }
        }
        let wake = postponed.values().copied().filter(|due| *due > now).min();
        tokio::select! {
            Some(event) = events.next() => drop(first_seen.apply(event)),
            Some((key, again)) = running.next() => {
                busy.remove(key.namespace());
                postponed.insert(key, again);
            }
            () = sleep_until(wake.unwrap_or(now)), if wake.is_some() => {}
        }
    }
}

/// Answers the request at `key`, or from `expiry` on deletes it. Returns when to look at it again.
async fn attend(
    inspector: &Inspector,
    gate: &Gate,
    key: ObjectKey,
    expiry: Instant,
) -> (ObjectKey, Instant) {
    gate.opened().await;
    let host = inspector.host.gated(gate).with_timeout(inspector.timeout);
    let requests = host.api::<TenantRequest>(key.namespace());
    let attempt = async {
        let Some(mut request) = requests.get(key.name()).await? else { return Ok(()) };
        if Instant::now() >= expiry {
            return requests.delete(&request).await;
        }
        if request.status.is_some() {
            return Ok(());
        }
        request.status = Some(answer(inspector, key.namespace(), &request.spec).await);
        let write = Operation::new(key.clone(), Action::Replace(json!(request).to_string().into()));
        let written = host.execute_on_status(&write.at_version("v1alpha1")).await;
        confed_client::Error::unless(Cause::NotFound, written).map(drop)
    };
    let outcome = attempt.await;
    sleep(COOLDOWN).await;
    let soon = Instant::now() + RETRY;
    match outcome {
        Ok(()) => (key, expiry.max(soon)),
        Err(error) => {
            tracing::warn!(namespace = key.namespace(), %error, "cannot answer a TenantRequest");
            (key, soon)
        }
    }
}

async fn answer(
    inspector: &Inspector,
    namespace: &str,
    spec: &TenantRequestSpec,
) -> TenantRequestStatus {
    fn encode(result: impl Serialize) -> String {
        json!(result).to_string()
    }
    let work = async {
        match spec.action {
            TenantAction::DiffRevisions => diff(inspector, namespace, spec).await.map(encode),
            TenantAction::ListOrphans => inspector.list_orphans(namespace, spec).await.map(encode),
            TenantAction::DeleteOrphans => {
                inspector.delete_orphans(namespace, spec).await.map(encode)
            }
        }
    };
    let error = match timeout(MAX_WORK, work).await {
        Ok(Ok(result)) if json!(result).to_string().len() <= MAX_ANSWER => {
            return TenantRequestStatus { result: Some(result), error: None };
        }
        Ok(Ok(_)) => {
            "the answer is larger than 1 MiB; an administrator can run this command".into()
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => {
            format!("the operator did not finish within {MAX_WORK:?}; narrow it with --member")
        }
    };
    TenantRequestStatus { result: None, error: Some(error) }
}

async fn diff(
    Inspector { host, installation, .. }: &Inspector,
    namespace: &str,
    spec: &TenantRequestSpec,
) -> Result<Diff, Error> {
    let name =
        spec.propagation.as_ref().ok_or(Error::Refused("spec.propagation is missing".into()))?;
    let owner = Owner::new(Some(namespace), name);
    let object =
        host.get(&owner.key()).await.map_err(|it| Error::host("read the Propagation", it))?;
    let object =
        object.ok_or_else(|| Error::Refused(format!("there is no {}", owner.describe())))?;
    let policy = Policy::decode(&object).map_err(Error::Refused)?;
    // No admission policy checks a kind that is not allowed.
    let is_asked = |kind: &&Kind| spec.kinds.iter().any(|asked| asked == kind.as_str());
    let kinds: Vec<_> = installation.allowed_kinds.iter().filter(is_asked).cloned().collect();
    let disclosure = Disclosure { kinds: Some(&kinds), show_secrets: false };
    let revisions = (spec.from.as_deref(), spec.to.as_str());
    Diff::of_revisions(host, &installation.namespace, &policy, revisions, disclosure).await
}
