//! Finds out how a cluster serves a kind, and remembers it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use confed_model::{Kind, json::items};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{Cause, Cluster, Error, Resource, resource::group_path};

const HIT_LIFETIME: Duration = Duration::from_secs(600);
/// Long enough that a burst of requests shares one failure, short enough to notice a new CRD.
const MISS_LIFETIME: Duration = Duration::from_secs(1);

/// An answer and its expiry.
type Answer = Option<(Result<Resource, Error>, Instant)>;
/// The lock is held while asking, so concurrent callers ask once.
type Slot = Arc<tokio::sync::Mutex<Answer>>;

#[derive(Default)]
pub(crate) struct Discovery(Mutex<HashMap<(Kind, Option<String>), Slot>>);

impl Discovery {
    /// Forgets `kind` if `error` shows that it is no longer served as it was.
    pub(crate) fn note(&self, kind: &Kind, error: &Error) {
        if error.cause() == Cause::KindMissing {
            self.0.lock().retain(|(known, _), _| known != kind);
        }
    }
}

impl Cluster {
    /// How the cluster serves `kind`, in `version` or else in the most preferred one that has it.
    ///
    /// Answers are cached, failures for a second. The kinds that confed always uses need no request.
    pub async fn resource(&self, kind: &Kind, version: Option<&str>) -> Result<Resource, Error> {
        // Callers may hold a whole apiVersion.
        let version = version.map(|text| text.split_once('/').map_or(text, |(_, version)| version));
        if let Some(resource) = well_known(kind).filter(|_| matches!(version, None | Some("v1"))) {
            return Ok(resource);
        }
        let key = (kind.clone(), version.map(str::to_owned));
        let slot = self.discovery().0.lock().entry(key).or_default().clone();
        let cached = |slot: &Answer| {
            slot.as_ref().filter(|(_, expiry)| Instant::now() < *expiry).map(|(it, _)| it.clone())
        };
        if let Some(answer) = slot.try_lock().ok().and_then(|slot| cached(&slot)) {
            return answer;
        }
        let (cluster, kind, version) = (self.clone(), kind.clone(), version.map(str::to_owned));
        // In a task of its own, so that a caller who is not being polled cannot hold the lock.
        let asking = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut slot = slot.lock().await;
            if let Some(answer) = cached(&slot) {
                return answer;
            }
            let answer = cluster.discover(&kind, version.as_deref()).await;
            let lifetime = if answer.is_ok() { HIT_LIFETIME } else { MISS_LIFETIME };
            *slot = Some((answer.clone(), Instant::now() + lifetime));
            answer
        }));
        asking.await.map_err(|error| Error::transport("discovery failed", &error))?
    }

    async fn discover(&self, kind: &Kind, version: Option<&str>) -> Result<Resource, Error> {
        let versions = match version {
            Some(version) => vec![version.to_owned()],
            None if kind.group().is_empty() => vec!["v1".to_owned()],
            None => {
                let group = self.describe(kind.group(), None).await?;
                let all =
                    std::iter::once(&group["preferredVersion"]).chain(items(&group["versions"]));
                let mut all: Vec<_> = all.filter_map(|one| one["version"].as_str()).collect();
                all.dedup();
                all.into_iter().map(str::to_owned).collect()
            }
        };
        for version in versions {
            let served = self.describe(kind.group(), Some(&version)).await?;
            for entry in items(&served["resources"]) {
                let plural = entry["name"].as_str().filter(|name| !name.contains('/'));
                if let Some(plural) = plural.filter(|_| entry["kind"] == kind.name()) {
                    let (plural, namespaced) = (plural.into(), entry["namespaced"] == true);
                    return Ok(Resource { kind: kind.clone(), version, plural, namespaced });
                }
            }
        }
        let version = version.map(|version| format!(" in version {version}")).unwrap_or_default();
        let message = format!("the cluster does not serve the kind {kind}{version}");
        Err(Error::new(Cause::KindMissing, message))
    }

    /// A discovery document, or null if there is none.
    async fn describe(&self, group: &str, version: Option<&str>) -> Result<Value, Error> {
        match self.get_path(&group_path(group, version)?).await {
            Err(error) if matches!(error.cause(), Cause::KindMissing | Cause::NotFound) => {
                Ok(Value::Null)
            }
            answer => answer,
        }
    }
}

fn well_known(kind: &Kind) -> Option<Resource> {
    let (plural, namespaced) = match kind.as_str() {
        "ConfigMap" => ("configmaps", true),
        "Secret" => ("secrets", true),
        "Namespace" => ("namespaces", false),
        "Event" => ("events", true),
        "Lease.coordination.k8s.io" => ("leases", true),
        _ => return None,
    };
    Some(Resource { kind: kind.clone(), version: "v1".into(), plural: plural.into(), namespaced })
}
