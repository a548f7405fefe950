//! Reusing servers, because starting one costs more than most tests.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{ApiServer, Baseline};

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
            // An earlier test may still hold a clone.
            if Arc::strong_count(&server.inner) == 1 && server.wipe(&baseline).await {
                return Self { server, baseline };
            }
        }
        let server = ApiServer::start().await;
        server.install_crds().await;
        let baseline = server.baseline().await;
        Self { server, baseline }
    }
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
