//! Deciding what a peer's key allows, and serving it.

use std::time::Duration;

use confed_client::Error;
use jiff::Timestamp;
use tokio::{io::copy_bidirectional, net::TcpStream, time::timeout};

use super::{
    Shared,
    handshake::{self, Peer, PeerIo},
    pending::Pending,
    route, secrets,
    session::Session,
};
use crate::{
    PublicKey,
    key::Bytes32,
    protocol::{self, HANDSHAKE_TIMEOUT, Hello, Refusal, Verdict},
};

/// A command that runs for longer connects again, and so proves its right again.
const LONGEST_COMMAND: Duration = Duration::from_secs(3600);

/// Serves one connection to its end.
pub(super) async fn serve(hub: &Shared, stream: TcpStream, pending: Pending) {
    // Boxed, so that an open tunnel does not keep the handshake's memory.
    let Some(outcome) = Box::pin(pending.bound(authenticate(hub, stream))).await else {
        return hub.metrics.refused("TooSlow");
    };
    let Some((mut peer, host_key)) = outcome else { return };
    match &peer.hello {
        Hello::Agent { member, .. } => {
            if tell(&mut peer.io, &Verdict::Admitted { host_key }).await {
                Session::run(hub, member, peer.io, peer.key, host_key).await;
            }
        }
        Hello::Command { member } => {
            if let Err(error) = splice(hub, member, &mut peer.io, host_key).await {
                tell(&mut peer.io, &unavailable(error)).await;
            }
        }
    }
}

/// A peer whose key is known, and the host's current key. Any other is told why it is not let in.
///
/// Refusals are counted, but logged only at debug level, since anyone can cause them.
async fn authenticate(hub: &Shared, stream: TcpStream) -> Option<(Peer, PublicKey)> {
    let tls = hub.directory.lock().tls();
    let tls = match tls {
        Ok(tls) => tls,
        Err(state) => {
            handshake::turn_away(stream, state).await;
            return None;
        }
    };
    let peer = handshake::accept(stream, &tls).await.inspect_err(|error| {
        hub.metrics.refused("HandshakeFailed");
        tracing::debug!(%error, "a handshake on the tunnel's port failed");
    });
    let mut peer = peer.ok()??;
    let judged = match &peer.hello {
        Hello::Agent { member, secret } => {
            let up_to_date = Some(peer.pinned).filter(|pinned| *pinned == tls.current());
            judge_agent(hub, member, peer.key, secret.as_ref(), up_to_date).await
        }
        Hello::Command { member } => judge_command(hub, member, peer.key),
    };
    let Err(verdict) = judged else {
        peer.lift_byte_limit();
        return Some((peer, tls.current()));
    };
    if let Verdict::Refused { reason } = &verdict {
        hub.metrics.refused(&format!("{reason:?}"));
        tracing::debug!(key = %peer.key, ?reason, "a peer was refused");
    }
    tell(&mut peer.io, &verdict).await;
    None
}

/// `up_to_date` is the host's current key, if the agent pins it.
async fn judge_agent(
    hub: &Shared,
    member: &str,
    key: PublicKey,
    secret: Option<&Bytes32>,
    up_to_date: Option<PublicKey>,
) -> Result<(), Verdict> {
    let record = hub.directory.lock().record(member);
    let unknown = if secret.is_some() { Refusal::WrongToken } else { Refusal::Revoked };
    let record = record.ok_or_else(|| refused(unknown))?;
    let mut next = record.enrolment.admit_agent(key, secret, Timestamp::now()).map_err(refused)?;
    if !hub.directory.lock().is_routed(member) {
        return Err(unavailable(format!(
            "no MemberCluster uses the Secret {member} on the host: the operator is still starting, \
             or the member was deleted, which revokes this agent"
        )));
    }
    next.host_key = up_to_date.unwrap_or(next.host_key);
    if next == record.enrolment {
        return Ok(());
    }
    let is_new = next.agent_key != record.enrolment.agent_key;
    match secrets::store(hub, &record, &next).await {
        Ok(()) if is_new => tracing::info!(member, %key, "agent enrolled"),
        Ok(()) => tracing::info!(member, "the agent pins the host's current key"),
        Err(error) => {
            tracing::warn!(member, %error, "cannot update the member's Secret");
            return Err(unavailable("the operator cannot update the member's Secret"));
        }
    }
    Ok(())
}

fn judge_command(hub: &Shared, member: &str, key: PublicKey) -> Result<(), Verdict> {
    let record = hub.directory.lock().record(member);
    let is_known = record.is_some_and(|it| it.enrolment.command_key.public() == key);
    is_known.then_some(()).ok_or_else(|| refused(Refusal::WrongCommandKey))
}

/// Joins a command to one connection through the agent. An error comes before any verdict.
async fn splice(
    hub: &Shared,
    member: &str,
    command: &mut PeerIo,
    host_key: PublicKey,
) -> Result<(), Error> {
    let session = route::session(hub, member).await?;
    let _slot = session.command_slot()?;
    let relay = async {
        let mut agent = session.open().await?;
        if tell(command, &Verdict::Admitted { host_key }).await {
            tracing::debug!(member, "a command uses the tunnel");
            copy_bidirectional(command, &mut agent).await.ok();
        }
        Ok(())
    };
    let relayed = session.scope.run_until_cancelled(timeout(LONGEST_COMMAND, relay)).await;
    relayed.and_then(Result::ok).unwrap_or(Ok(()))
}

/// Whether the verdict was sent.
async fn tell(io: &mut PeerIo, verdict: &Verdict) -> bool {
    matches!(timeout(HANDSHAKE_TIMEOUT, protocol::send(io, verdict)).await, Ok(Ok(())))
}

fn refused(reason: Refusal) -> Verdict {
    Verdict::Refused { reason }
}

fn unavailable(message: impl ToString) -> Verdict {
    Verdict::Unavailable { message: message.to_string() }
}
