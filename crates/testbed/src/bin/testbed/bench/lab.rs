//! The real servers, kept from one measurement to the next.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use confed_testbed::{ApiServer, Baseline, Kubeconfig, unique};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::Sizes;
use super::sources::{CONFIG_MAPS, NAMESPACE, Sources, create_all};
use super::usage::cpu_seconds;

pub(super) struct Lab {
    pub(super) confed: PathBuf,
    pub(super) sizes: Sizes,
    /// The host, then the members.
    clusters: Vec<Cluster>,
}

struct Cluster {
    server: ApiServer,
    baseline: Baseline,
}

impl Lab {
    pub(super) fn new(confed: PathBuf, sizes: Sizes) -> Self {
        Self { confed, sizes, clusters: Vec::new() }
    }

    /// A host and exactly so many members, all warm and empty.
    pub(super) async fn prepare(&mut self, members: usize) -> Result<(ApiServer, Vec<ApiServer>)> {
        self.clusters.truncate(members + 1);
        let new = stream::iter(self.clusters.len()..=members).map(|index| self.start(index == 0));
        let new: Vec<_> = new.buffered(4).try_collect().await?;
        self.clusters.extend(new);
        for Cluster { server, baseline } in &self.clusters {
            ensure!(server.wipe(baseline).await, "the server at {} cannot be reused", server.url());
        }
        let mut servers = self.clusters.iter().map(|cluster| cluster.server.clone());
        Ok((servers.next().expect("there is a host"), servers.collect()))
    }

    /// Stops the servers, after a case that leaves them bloated.
    pub(super) fn discard(&mut self) {
        self.clusters.clear();
    }

    async fn start(&self, is_host: bool) -> Result<Cluster> {
        let server = ApiServer::options().without_audit().start().await;
        if is_host {
            server.install_crds().await;
        }
        let baseline = server.baseline().await;
        server.ensure_namespace(NAMESPACE).await;
        let warm_up = Sources::new(self.sizes.objects.min(500)).first_versions();
        create_all(&server, CONFIG_MAPS, warm_up, 16).await?;
        Ok(Cluster { server, baseline })
    }
}

/// A service account in the member, so that confed and the floor both pass through RBAC and
/// priority and fairness, which an administrator would skip.
pub(super) async fn account(member: &ApiServer) -> Kubeconfig {
    member.ensure_namespace(confed_testbed::NAMESPACE).await;
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    member.user(&unique("bench"), rules).await.kubeconfig()
}

/// Waits, for ten seconds at most, until the processes have finished the work of the set-up.
pub(super) async fn settle(processes: &[u32]) -> Result<()> {
    const WINDOW: Duration = Duration::from_millis(250);
    let used = || cpu_seconds(processes.iter().copied());
    let idle_cores = 0.1 + 0.01 * processes.len() as f64;
    for _ in 0..40 {
        let before = used()?;
        tokio::time::sleep(WINDOW).await;
        if used()? - before <= idle_cores * WINDOW.as_secs_f64() {
            break;
        }
    }
    Ok(())
}
