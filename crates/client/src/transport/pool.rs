//! The connections to one server.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Reply, dial::Dialer, http1, http2, reply::Source};
use crate::{Cause, Error, Gate};

/// Covers DNS, TCP, the proxy and TLS.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// HTTP/1.1 has no pings, so a connection that was idle for longer is not trusted.
const LONGEST_IDLE: Duration = Duration::from_secs(20);
/// Bounds the work for a server that refuses every stream.
const ATTEMPTS: usize = 10;

pub(super) struct Pool {
    dialer: Dialer,
    state: Mutex<State>,
    /// Held while dialing. It keeps the last failure, for those who waited on that attempt.
    dialing: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

#[derive(Default)]
struct State {
    shared: Vec<Arc<http2::Connection>>,
    idle: Vec<(Instant, http1::Connection)>,
    http1_only: bool,
}

/// The use of a connection for one request.
enum Checkout {
    Shared(Arc<http2::Connection>),
    Exclusive(http1::Connection),
}

impl Pool {
    pub(super) fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self { dialer, state: Mutex::default(), dialing: tokio::sync::Mutex::default() })
    }

    /// Makes later requests use new connections. Those in flight go on.
    pub(super) fn retire(&self) {
        *self.state.lock() = State::default();
    }

    /// Takes back a connection that has no response left to read.
    pub(super) fn release(&self, connection: http1::Connection) {
        self.state.lock().idle.push((Instant::now(), connection));
    }

    /// Sends `request`. It moves to another connection only if the server cannot have acted on it,
    /// and the gate is checked each time.
    pub(super) async fn send(
        self: &Arc<Self>,
        request: &Request<Bytes>,
    ) -> Result<Response<Reply>, Error> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let checkout = match self.reuse().await {
                Some(checkout) => checkout,
                // In a task of its own, so that a caller who is not being polled cannot hold the lock.
                None => AbortOnDropHandle::new(tokio::spawn(self.clone().connect()))
                    .await
                    .map_err(|error| Error::transport("cannot connect", &error))??,
            };
            if request.extensions().get::<Gate>().is_some_and(|gate| !gate.is_open()) {
                if let Checkout::Exclusive(connection) = checkout {
                    self.release(connection);
                }
                return Err(Error::new(Cause::Withheld, "the request was not sent"));
            }
            let sent = match checkout {
                Checkout::Shared(connection) => {
                    let sent = connection.send(request.clone()).await;
                    if sent.as_ref().is_err_and(|failure| failure.may_repeat) {
                        self.state.lock().shared.retain(|other| !Arc::ptr_eq(other, &connection));
                    }
                    sent.map(|response| response.map(Source::Http2))
                }
                Checkout::Exclusive(mut connection) => {
                    // Boxed, so that the far more usual requests by HTTP/2 stay small.
                    let sent = Box::pin(connection.send(request.clone())).await;
                    let lease = Some((connection, Arc::downgrade(self)));
                    sent.map(|response| response.map(|body| Source::Http1 { body, lease }))
                }
            };
            match sent {
                Ok(response) => return Ok(response.map(Reply::new)),
                Err(failure) if failure.may_repeat && attempts.next().is_some() => {}
                Err(failure) => {
                    let step = format!("the connection to {} broke", self.dialer.address());
                    return Err(Error::transport(&step, &*failure.error));
                }
            }
        }
    }

    async fn reuse(&self) -> Option<Checkout> {
        loop {
            let mut idle = {
                let mut state = self.state.lock();
                state.shared.retain(|connection| !connection.is_closed());
                if let Some(connection) = state.shared.iter().find(|it| it.has_room()) {
                    return Some(Checkout::Shared(connection.clone()));
                }
                state.idle.retain(|(since, _)| since.elapsed() < LONGEST_IDLE);
                state.idle.pop()?.1
            };
            if idle.is_usable().await {
                return Some(Checkout::Exclusive(idle));
            }
        }
    }

    /// One caller dials and the rest share what comes of it.
    async fn connect(self: Arc<Self>) -> Result<Checkout, Error> {
        let asked = Instant::now();
        let mut last_failure = self.dialing.lock().await;
        if let Some(checkout) = self.reuse().await {
            return Ok(checkout);
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        if self.state.lock().http1_only {
            drop(last_failure);
            return self.open().await;
        }
        let opened = self.open().await;
        *last_failure = opened.as_ref().err().map(|error| (Instant::now(), error.clone()));
        opened
    }

    async fn open(&self) -> Result<Checkout, Error> {
        let step = format!("cannot connect to {}", self.dialer.address());
        let late =
            |_| Error::new(Cause::Timeout, format!("{step}: no answer in {CONNECT_TIMEOUT:?}"));
        let dialed = timeout(CONNECT_TIMEOUT, self.dialer.dial()).await.map_err(late)??;
        self.state.lock().http1_only = !dialed.http2;
        if !dialed.http2 {
            let opened = http1::Connection::handshake(dialed.io).await;
            return opened.map(Checkout::Exclusive).map_err(|it| Error::transport(&step, &it));
        }
        let opened = http2::Connection::handshake(dialed.io).await;
        let connection = opened.map_err(|error| Error::transport(&step, &error))?;
        self.state.lock().shared.push(connection.clone());
        Ok(Checkout::Shared(connection))
    }
}
