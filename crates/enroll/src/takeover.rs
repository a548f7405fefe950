//! Asking the operator to take a member's claim from whoever holds it.

use std::time::Duration;

use confed_api::{MemberCluster, conditions::Condition};
use confed_client::Cluster;
use confed_cluster_registry::{request_takeover, takeover_pending};
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::{Error, members};

const REQUESTS_AT_ONCE: usize = 16;
const POLL: Duration = Duration::from_millis(500);

/// How far a takeover got.
#[derive(Clone, Debug)]
pub enum Takeover {
    /// This host holds the member, and it is Ready.
    Done,
    /// The request stands for an hour. This is the member's Ready condition, if it has one.
    Pending(Option<Condition>),
}

/// Requests the takeover of the members `names`, and waits for at most `timeout` to see it done.
///
/// Each member is passed to `report` once, as soon as its outcome is known. One member's failure
/// does not stop the others; only a failure to list them does.
pub async fn takeover(
    host: &Cluster,
    names: &[String],
    timeout: Duration,
    mut report: impl FnMut(&str, Result<Takeover, Error>),
) -> Result<(), Error> {
    let requests = names.iter().map(async |name| (name, request_takeover(host, name).await));
    let mut requests = stream::iter(requests).buffer_unordered(REQUESTS_AT_ONCE);
    let mut waiting = Vec::new();
    while let Some((name, requested)) = requests.next().await {
        match requested {
            Ok(()) => waiting.push(name),
            Err(error) => report(name, Err(error.into())),
        }
    }
    let deadline = Instant::now() + timeout;
    while !waiting.is_empty() {
        let members = members::stored_members(host).await?;
        let is_late = Instant::now() >= deadline;
        waiting.retain(|&name| {
            let stored = members.iter().find(|member| member.name() == name);
            let stored = stored.ok_or_else(|| Error::NoSuchMember(name.clone()));
            let outcome = stored.and_then(|it| Ok(outcome(it.valid()?, is_late))).transpose();
            outcome.map(|outcome| report(name, outcome)).is_none()
        });
        if !waiting.is_empty() {
            sleep(POLL).await;
        }
    }
    Ok(())
}

/// `None` while it is worth waiting.
fn outcome(member: &MemberCluster, is_late: bool) -> Option<Takeover> {
    let ready = members::readiness(member);
    if !takeover_pending(member) && ready.is_some_and(Condition::is_true) {
        return Some(Takeover::Done);
    }
    (is_late || member.spec.suspend).then(|| Takeover::Pending(ready.cloned()))
}
