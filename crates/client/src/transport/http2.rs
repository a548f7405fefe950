//! One HTTP/2 connection.
//!
//! It uses `h2` itself. hyper's client puts a queue before each connection and a task behind each
//! request, which counts when there are thousands of members.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use h2::{Ping, PingPong, RecvStream, client::SendRequest};
use http::{Request, Response, header::CONTENT_LENGTH};
use parking_lot::Mutex;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep_until, timeout},
};

use super::{Io, retry::Failure};
use crate::{Cause, Error};

/// A silent connection is pinged after this long, and closed after as long again.
const PING: Duration = Duration::from_secs(10);
/// API servers allow 100. A request beyond that would queue unseen, perhaps behind watches.
const MOST_STREAMS: usize = 90;
/// Bounds what one response can buffer, which counts when a thousand members list at once.
const STREAM_WINDOW: u32 = 256 * 1024;
const LARGEST_HEAD: u32 = 16 * 1024;

/// Each request holds a reference, so their number is its load. It closes with the last one.
pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    liveness: Arc<Mutex<Liveness>>,
    driver: JoinHandle<()>,
}

struct Liveness {
    last_heard: Instant,
    /// It was closed because a ping got no answer.
    timed_out: bool,
}

/// The body of a response.
pub(super) struct Body {
    stream: RecvStream,
    connection: Arc<Connection>,
}

impl Connection {
    pub(super) async fn handshake(io: Box<dyn Io>) -> Result<Arc<Self>, h2::Error> {
        let (sender, mut connection) = h2::client::Builder::new()
            .enable_push(false)
            .initial_max_send_streams(MOST_STREAMS)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MOST_STREAMS as u32)
            .max_header_list_size(LARGEST_HEAD)
            // A table would take 7 KiB, mostly for audit IDs that never come again.
            .header_table_size(0)
            .handshake(io)
            .await?;
        let pings = connection.ping_pong().expect("it is taken only here");
        let liveness =
            Arc::new(Mutex::new(Liveness { last_heard: Instant::now(), timed_out: false }));
        let shared = Arc::clone(&liveness);
        let driver = tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = &mut connection => {}
                () = until_dead(pings, &shared) => {}
            }
        });
        Ok(Arc::new(Self { sender, liveness, driver }))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }

    pub(super) fn has_room(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) <= MOST_STREAMS
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Failure> {
        let (mut head, body) = request.into_parts();
        if !body.is_empty() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let unsent = |error: h2::Error| Failure { may_repeat: true, error: error.into() };
        let mut sender = self.sender.clone().ready().await.map_err(unsent)?;
        let (response, mut stream) =
            sender.send_request(Request::from_parts(head, ()), body.is_empty()).map_err(unsent)?;
        if !body.is_empty() {
            // If the stream is closed already, the response tells why.
            _ = stream.send_data(body, true);
        }
        let response = response.await.map_err(|error| self.failure(error))?;
        self.liveness.lock().last_heard = Instant::now();
        Ok(response.map(|stream| Body { stream, connection: Arc::clone(self) }))
    }

    fn failure(&self, error: h2::Error) -> Failure {
        if self.liveness.lock().timed_out {
            let error = Error::new(
                Cause::Timeout,
                "the connection broke: the server does not answer pings",
            );
            return Failure { may_repeat: false, error: error.into() };
        }
        // By these the server promises that it did not act on the request (RFC 9113, section 8.7).
        let is_refused = error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM);
        Failure { may_repeat: error.is_remote() && is_refused, error: error.into() }
    }
}

impl Body {
    pub(super) fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, h2::Error>>> {
        let chunk = ready!(self.stream.poll_data(cx));
        if let Some(Ok(data)) = &chunk {
            self.connection.liveness.lock().last_heard = Instant::now();
            // It fails only for more than was received.
            _ = self.stream.flow_control().release_capacity(data.len());
        }
        Poll::Ready(chunk)
    }
}

/// Pings the server whenever it has been silent, and returns once it stays so.
async fn until_dead(mut pings: PingPong, liveness: &Mutex<Liveness>) {
    let silent_since = || liveness.lock().last_heard;
    loop {
        let since = silent_since();
        sleep_until(since + PING).await;
        if silent_since() > since {
            continue;
        }
        let mut pong = std::pin::pin!(pings.ping(Ping::opaque()));
        loop {
            // On a slow link the pong may be behind a large response.
            let since = silent_since();
            match timeout(PING, &mut pong).await {
                Ok(Ok(_)) => break,
                Err(_) if silent_since() > since => {}
                ended => return liveness.lock().timed_out = ended.is_err(),
            }
        }
        liveness.lock().last_heard = Instant::now();
    }
}
