//! The floor: a client that knows every write beforehand and sends it straight to the members.

use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;
use confed_testbed::{Api, Kubeconfig};
use futures::future::try_join_all;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::arrivals::Arrivals;
use super::sources::{CONFIG_MAPS, NAMESPACE, Sources, create_all, write};
use super::watch::follow;

pub(super) struct Floor {
    members: Vec<Api>,
    bodies: Vec<Bytes>,
    arrivals: Arrivals,
    writes: JoinSet<()>,
    _watches: Vec<AbortOnDropHandle<()>>,
}

impl Floor {
    /// Connects to each member and opens a watch on it, as any controller must.
    pub(super) async fn connect(
        routes: &[Kubeconfig],
        sources: &Sources,
        arrivals: &Arrivals,
    ) -> Result<Self> {
        let members: Vec<_> = routes.iter().cloned().map(Api::new).collect();
        let watches = members.iter().map(|api| follow(api.clone(), arrivals.clone(), |_| Ok(())));
        let _watches = try_join_all(watches).await?;
        let (bodies, arrivals) = (sources.first_versions(), arrivals.clone());
        Ok(Self { members, bodies, arrivals, writes: JoinSet::new(), _watches })
    }

    /// Starts to create the namespace and every copy in these members.
    pub(super) fn fill(&mut self, members: Range<usize>, in_flight: usize) {
        for api in &self.members[members] {
            let api = api.clone();
            let (bodies, arrivals) = (self.bodies.clone(), self.arrivals.clone());
            self.writes.spawn(async move {
                api.ensure_namespace(NAMESPACE).await;
                if let Err(error) = create_all(&api, CONFIG_MAPS, bodies, in_flight).await {
                    arrivals.fail(&error);
                }
            });
        }
    }

    /// Starts to replace one copy in every member. Only the first `healthy` must accept it: another
    /// may be frozen, or may not have the object yet.
    pub(super) fn replace(&mut self, path: &str, body: &Bytes, healthy: usize) {
        for (member, api) in self.members.iter().cloned().enumerate() {
            let (path, body, arrivals) = (path.to_owned(), body.clone(), self.arrivals.clone());
            self.writes.spawn(async move {
                match write(&api, "PUT", &path, body).await {
                    Err(error) if member < healthy => arrivals.fail(&error),
                    _ => {}
                }
            });
        }
    }
}

/// Lists the objects in all of these clusters at once, and parses them.
pub(super) async fn list_all(clusters: &[Kubeconfig]) -> Result<()> {
    let list = |cluster: &Kubeconfig| {
        let api = Api::new(cluster.clone());
        tokio::spawn(async move {
            api.request("GET", &format!("{CONFIG_MAPS}?labelSelector=bench"), &Value::Null)
                .await
                .map(drop)
        })
    };
    for listed in try_join_all(clusters.iter().map(list)).await? {
        listed?;
    }
    Ok(())
}
