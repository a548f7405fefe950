//! Asking the operator to take a member's claim from whoever holds it.

use std::time::Duration;

use confed_api::{MemberCluster, conditions::Condition};
use confed_client::Cluster;
use confed_cluster_registry::{request_takeover, takeover_pending};

use crate::{Error, roster};

/// How far a takeover got.
#[derive(Clone, Debug)]
pub enum Takeover {
    /// This host holds the member, and it is Ready.
    Done,
    /// The request stands for an hour. This is the member's Ready condition, if it has one.
    Pending(Option<Condition>),
}

/// Requests the takeover of the member `name`, and waits for at most `patience` to see it done.
pub async fn takeover(host: &Cluster, name: &str, patience: Duration) -> Result<Takeover, Error> {
    request_takeover(host, name).await?;
    let done = |member: &MemberCluster| {
        !takeover_pending(member) && roster::readiness(member).is_some_and(Condition::is_true)
    };
    let member = roster::poll(host, name, patience, |it| done(it) || it.spec.suspend).await?;
    let ready = roster::readiness(&member).cloned();
    Ok(if done(&member) { Takeover::Done } else { Takeover::Pending(ready) })
}
