//! Emptying a server in etcd, which needs no controller manager and ignores finalizers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ApiServer;
use crate::wait::eventually;

const CRDS: &str = "/registry/apiextensions.k8s.io/";

/// Changes here cannot be undone by deleting what was added.
const FOUNDATIONS: [&str; 3] = [CRDS, "/registry/namespaces/", "/registry/clusterrole"];

/// The server makes these for itself, sometimes seconds after it is ready.
const ITS_OWN: [&str; 2] =
    ["/registry/services/specs/default/kubernetes", "/registry/ipaddresses/127.96.0.1"];

/// What a server held at one moment: each key, and when it last changed.
#[derive(Clone)]
pub struct Baseline(Arc<BTreeMap<String, u64>>);

impl ApiServer {
    /// What it holds now.
    pub async fn baseline(&self) -> Baseline {
        Baseline(Arc::new(self.inner.etcd.entries().await.into_iter().collect()))
    }

    /// Deletes every object added since the baseline. Returns false, and deletes nothing, if that
    /// would not bring the baseline back.
    pub async fn wipe(&self, Baseline(before): &Baseline) -> bool {
        if !self.is_running() {
            return false;
        }
        self.thaw();
        let Baseline(now) = self.baseline().await;
        let is_foundation = |key: &str| FOUNDATIONS.iter().any(|prefix| key.starts_with(prefix));
        if before.iter().any(|(key, revision)| is_foundation(key) && now.get(key) != Some(revision))
        {
            return false;
        }
        let is_added =
            |key: &&String| !before.contains_key(*key) && !ITS_OWN.contains(&key.as_str());
        let added: Vec<_> = now.keys().filter(is_added).cloned().collect();
        // The server applies these from caches that lag, so they could act on the next test.
        let lingers = |key: &String| {
            key.starts_with(CRDS) || key.contains("admissionpolic") || key.contains("webhookconfig")
        };
        if added.iter().any(lingers) {
            return false;
        }
        self.inner.etcd.delete(&added).await;
        eventually("a wiped server to be ready", || self.send("GET", "/readyz", &[], "")).await;
        true
    }
}
