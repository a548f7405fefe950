//! The tunnel to one agent.

use std::sync::Arc;

use bytes::Bytes;
use confed_client::{Cause, Error, Io};
use http::{Method, Request, Uri};
use http_body_util::Empty;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::{Shared, handshake::PeerIo};
use crate::{
    PublicKey,
    executor::ScopedExecutor,
    protocol::{MOST_COMMANDS, PING, STREAM_WINDOW, TUNNEL_WINDOW},
};

pub(super) struct Session {
    pub(super) agent_key: PublicKey,
    /// The host key that the agent was told to pin.
    pub(super) announced: PublicKey,
    /// Cancelled when the tunnel ends. Cancelling it closes the tunnel, and every connection in it.
    pub(super) scope: CancellationToken,
    sender: SendRequest<Empty<Bytes>>,
    commands: Semaphore,
}

impl Session {
    /// Offers the admitted tunnel `io` to the hub, until it breaks or is cut.
    pub(super) async fn run(
        hub: &Shared,
        member: &str,
        io: PeerIo,
        agent_key: PublicKey,
        announced: PublicKey,
    ) {
        let scope = hub.scope.child_token();
        let _tasks = scope.clone().drop_guard();
        let mut http = http2::Builder::new(ScopedExecutor(scope.clone()));
        http.timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .keep_alive_timeout(PING)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(TUNNEL_WINDOW);
        let handshake = tokio::time::timeout(PING, http.handshake(TokioIo::new(io)));
        let Ok(Ok((sender, connection))) = handshake.await else { return };
        let commands = Semaphore::new(MOST_COMMANDS);
        let session = Arc::new(Self { agent_key, announced, scope, sender, commands });
        let _counted = hub.metrics.connected();
        tracing::info!(member, key = %agent_key, "agent connected");
        hub.directory.lock().connect(member, session.clone());
        let was_cut = session.scope.run_until_cancelled(connection).await.is_none();
        hub.directory.lock().disconnect(member, &session);
        tracing::info!(member, was_cut, "agent disconnected");
    }

    /// Opens one connection to the agent.
    pub(super) async fn open(&self) -> Result<Box<dyn Io>, Error> {
        let broken = || Error::new(Cause::Connect, "the tunnel to the agent broke");
        let mut request = Request::new(Empty::new());
        (*request.method_mut(), *request.uri_mut()) =
            (Method::CONNECT, Uri::from_static("agent:80"));
        let response = self.sender.clone().send_request(request).await.map_err(|_| broken())?;
        let upgraded = hyper::upgrade::on(response).await.map_err(|_| broken())?;
        Ok(Box::new(TokioIo::new(upgraded)))
    }

    /// Room for one command. They cannot take all of the tunnel's streams from the operator.
    pub(super) fn command_slot(&self) -> Result<SemaphorePermit<'_>, Error> {
        let full = |_| format!("{MOST_COMMANDS} commands are using this member's tunnel already");
        self.commands.try_acquire().map_err(|error| Error::new(Cause::Throttled, full(error)))
    }
}
