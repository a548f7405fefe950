//! Reusing servers, because starting one costs more than most tests.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::ApiServer;
use crate::wait::eventually;

/// Changes here cannot be undone by deleting what was added.
const FOUNDATIONS: [&str; 3] =
    ["/registry/apiextensions.k8s.io/", "/registry/namespaces/", "/registry/clusterrole"];

type Baseline = Arc<BTreeMap<String, u64>>;

static IDLE: Mutex<Vec<(ApiServer, Baseline)>> = Mutex::new(Vec::new());

impl ApiServer {
    /// The server of that number, which all tests in this process share; the fleets' members are
    /// 0, 1 and 2. Keep to a namespace of your own, and never stop or freeze it.
    pub async fn shared(index: usize) -> Self {
        static SHARED: Mutex<BTreeMap<usize, Arc<OnceCell<ApiServer>>>> =
            Mutex::new(BTreeMap::new());
        let cell = SHARED.lock().entry(index).or_default().clone();
        cell.get_or_init(Self::start).await.clone()
    }
}

/// A server that is yours alone, with confed's CRDs and namespace and nothing else. Do anything
/// to it. Once dropped, it is wiped and lent again, or discarded if wiping cannot undo the changes.
pub struct Host {
    server: ApiServer,
    baseline: Baseline,
}

impl Host {
    /// Takes an idle host, or starts one.
    pub async fn take() -> Self {
        loop {
            let Some((server, baseline)) = IDLE.lock().pop() else { break };
            if wipe(&server, &baseline).await {
                return Self { server, baseline };
            }
        }
        let server = ApiServer::start().await;
        server.install_crds().await;
        let baseline = Arc::new(server.inner.etcd.entries().await.into_iter().collect());
        Self { server, baseline }
    }
}

/// Deletes in etcd, which needs no controller manager and ignores finalizers.
async fn wipe(server: &ApiServer, baseline: &Baseline) -> bool {
    if Arc::strong_count(&server.inner) > 1 || !server.is_running() {
        return false;
    }
    server.thaw();
    let now: BTreeMap<_, _> = server.inner.etcd.entries().await.into_iter().collect();
    let is_foundation = |key: &str| FOUNDATIONS.iter().any(|prefix| key.starts_with(prefix));
    if baseline.iter().any(|(key, revision)| is_foundation(key) && now.get(key) != Some(revision)) {
        return false;
    }
    let added: Vec<_> = now.into_keys().filter(|key| !baseline.contains_key(key)).collect();
    // The server applies these from caches that lag, so they could act on the next test.
    let lingers = |key: &String| key.contains("admissionpolic") || key.contains("webhookconfig");
    if added.iter().any(|key| lingers(key) || key.starts_with(FOUNDATIONS[0])) {
        return false;
    }
    server.inner.etcd.delete(&added).await;
    eventually("a wiped host to be ready", || server.send("GET", "/readyz", &[], "")).await;
    true
}

impl Deref for Host {
    type Target = ApiServer;
    fn deref(&self) -> &ApiServer {
        &self.server
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        IDLE.lock().push((self.server.clone(), self.baseline.clone()));
    }
}
