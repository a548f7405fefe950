//! A client for one member, with the operator's credentials, that gives up when the member is silent.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use confed_api::Problem;
use confed_client::{Cause, Cluster, Error, Query};
use confed_cluster_registry::{
    ClaimState, MemberError, StoredMember, check_claim, cluster_id, connect, served_member,
};
use confed_live::{host::stored_members, member::MemberApi};
use confed_model::{Kind, MemberName, Operation, Reason};
use itertools::Itertools;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::Inspector;

/// The most requests that a command has under way in one member.
const CONCURRENCY: u32 = 16;

/// A member that answers.
pub(crate) struct MemberClient {
    pub(crate) cluster: Cluster,
    pub(crate) cluster_id: String,
    pub(crate) claim: Result<ClaimState, MemberError>,
    pub(crate) concurrency: usize,
    timeout: Duration,
}

impl MemberApi for MemberClient {
    async fn send(&self, operation: Operation) -> Result<Value, Error> {
        self.cluster.within(self.timeout, self.cluster.execute(&operation)).await
    }

    async fn collect(&self, query: &Query) -> Result<Vec<Value>, Error> {
        self.cluster.within(self.timeout, self.cluster.collect(query)).await
    }
}

impl MemberClient {
    /// Whether the member's `kind` is namespaced. It fails if the kind is not served.
    pub(crate) async fn is_namespaced(&self, kind: &Kind) -> Result<bool, Error> {
        Ok(self.cluster.within(self.timeout, self.cluster.resource(kind, None)).await?.namespaced)
    }

    /// A list may take any time, as long as objects keep coming.
    pub(crate) async fn list(
        &self,
        query: &Query,
        mut each: impl FnMut(Value),
    ) -> Result<(), Error> {
        let deadline = Cell::new(Instant::now() + self.timeout);
        let listing = self.cluster.list(query, |object| {
            each(object);
            deadline.set(Instant::now() + self.timeout);
        });
        let silent = async {
            while Instant::now() < deadline.get() {
                sleep_until(deadline.get()).await;
            }
            Error::new(Cause::Timeout, format!("no answer within {:?}", self.timeout))
        };
        tokio::select! {
            biased;
            listed = listing => listed.map(drop),
            error = silent => Err(error),
        }
    }
}

/// Whether nothing may be written, because the claim is another host's or cannot be read.
pub(crate) fn is_fenced(claim: &Result<ClaimState, MemberError>) -> bool {
    !matches!(claim, Ok(ClaimState::Held | ClaimState::Unclaimed))
}

impl Inspector {
    /// Every MemberCluster, also one that cannot be decoded.
    pub(crate) async fn members(&self) -> Result<Vec<StoredMember>, crate::Error> {
        stored_members(&self.host).await.map_err(|it| crate::Error::host("list MemberClusters", it))
    }

    /// Connects to each of the `chosen` members, which are among `all`.
    pub(crate) async fn connect_all(
        &self,
        chosen: &[StoredMember],
        all: &[StoredMember],
    ) -> BTreeMap<MemberName, Result<MemberClient, Problem>> {
        let connecting = chosen.iter().map(async |it| (it, self.connect(it, None).await));
        let clients: Vec<_> = self.for_each_member("Connecting", connecting).await;
        let reached = (clients.iter())
            .filter_map(|(it, client)| Some((client.as_ref().ok()?.cluster_id.clone(), *it)))
            .into_group_map();
        let checked = clients.into_iter().map(|(member, client)| {
            let client = client.and_then(|client| {
                let reached = reached[&client.cluster_id].iter().copied();
                check_unique(member, &client.cluster_id, all, reached).map(|()| client)
            });
            (member.name().into(), client)
        });
        checked.collect()
    }

    /// Connects `through` the caller's own client, or else with the member's stored credentials.
    pub(crate) async fn connect(
        &self,
        member: &StoredMember,
        through: Option<Cluster>,
    ) -> Result<MemberClient, Problem> {
        let (resource, timeout) = (member.valid().map_err(problem)?, self.timeout);
        let cluster = match through {
            Some(cluster) => cluster,
            None => connect(&self.host, &self.installation.namespace, resource)
                .await
                .map_err(problem)?,
        };
        let cluster_id = cluster.within(timeout, cluster_id(&cluster)).await.map_err(problem)?;
        let claim = match self.read_claim(&cluster).await {
            Err(error) if error.is(Cause::Timeout) => return Err(problem(error)),
            claim => claim,
        };
        let limit = resource.spec.limits.as_ref().and_then(|limits| limits.concurrency);
        let concurrency = limit.unwrap_or(CONCURRENCY).clamp(1, CONCURRENCY) as usize;
        Ok(MemberClient { cluster, cluster_id, claim, concurrency, timeout })
    }

    pub(crate) async fn read_claim(&self, member: &Cluster) -> Result<ClaimState, MemberError> {
        let (namespace, federation) = (&self.installation.namespace, &self.installation.federation);
        member.within(self.timeout, check_claim(&self.host, namespace, federation, member)).await
    }
}

/// Refuses `member` if it is a second name for the cluster `id`, under which every copy would look
/// unwanted. `reached` are the members, itself included, that have just answered with that ID.
pub(crate) fn check_unique<'a>(
    member: &StoredMember,
    id: &str,
    all: &'a [StoredMember],
    reached: impl IntoIterator<Item = &'a StoredMember>,
) -> Result<(), Problem> {
    let same = all.iter().filter(|it| it.served_cluster_id() == Some(id)).chain(reached);
    let served = served_member(id, same).filter(|served| served.name() != member.name());
    let Some(served) = served else { return Ok(()) };
    let message = format!("it is the same cluster as the member {}", served.name());
    Err(Problem::new(Reason::DuplicateCluster, message))
}

pub(crate) fn problem(error: impl Into<MemberError>) -> Problem {
    let MemberError { reason, message } = error.into();
    Problem::new(reason, message)
}
