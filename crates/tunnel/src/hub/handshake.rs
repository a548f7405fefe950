//! From a TCP connection to a peer that has proved some key, and has said what it wants.

use std::{convert::Infallible, future::ready, io, sync::Arc};

use http::{HeaderValue, Request, Response, StatusCode};
use hyper::{body::Incoming, service::service_fn, upgrade::Parts};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, Join, Take},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tokio_rustls::server::TlsStream;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{handshake::server::create_response_with_body, protocol::Role},
};

use crate::{
    PublicKey,
    endpoints::{STATE_HEADER, http1, text},
    protocol::{self, Hello},
    tls::HostTls,
    websocket::{self, ByteStream},
};

/// A handshake takes about 1 KiB, besides the headers that proxies add.
const MOST_BYTES: u64 = 16 << 10;

/// A TCP stream that ends after [`MOST_BYTES`], unless its peer is admitted by then.
type Limited = Join<Take<OwnedReadHalf>, OwnedWriteHalf>;

pub(super) type PeerIo = Box<TlsStream<ByteStream<Limited>>>;

/// The other end of a finished handshake.
pub(super) struct Peer {
    pub(super) io: PeerIo,
    pub(super) hello: Hello,
    /// The key that it proved.
    pub(super) key: PublicKey,
    /// The host's key that it accepted.
    pub(super) pinned: PublicKey,
}

impl Peer {
    pub(super) fn lift_byte_limit(&mut self) {
        self.io.get_mut().0.socket.get_mut().reader_mut().set_limit(u64::MAX);
    }
}

/// `None` if the peer asked for no WebSocket, as a load balancer's health check does.
pub(super) async fn accept(stream: TcpStream, tls: &HostTls) -> io::Result<Option<Peer>> {
    let Some(Parts { io, read_buf, .. }) = upgrade(stream, None).await else { return Ok(None) };
    let (stream, read, config) = (io.into_inner(), read_buf.into(), Some(websocket::config()));
    let socket = WebSocketStream::from_partially_read(stream, read, Role::Server, config).await;
    let mut io = tls.acceptor.accept(ByteStream::new(socket)).await?;
    let connection = io.get_ref().1;
    let key = connection.peer_certificates().and_then(|it| PublicKey::from_spki(it.first()?));
    let key = key.ok_or_else(|| io::Error::other("the peer showed no key"))?;
    let pinned = tls.presented_for(connection.server_name());
    let hello = protocol::receive(&mut io).await?;
    Ok(Some(Peer { io: Box::new(io), hello, key, pinned }))
}

/// Answers a request for a tunnel with 503 and `state`.
pub(super) async fn turn_away(stream: TcpStream, state: &'static str) {
    upgrade(stream, Some(state)).await;
}

async fn upgrade(
    stream: TcpStream,
    state: Option<&'static str>,
) -> Option<Parts<TokioIo<Limited>>> {
    let (reader, writer) = stream.into_split();
    let stream: Limited = tokio::io::join(reader.take(MOST_BYTES), writer);
    let upgrading = Arc::new(Mutex::new(None));
    let slot = upgrading.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        let response = answer(&request, state);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            *slot.lock() = Some(hyper::upgrade::on(request));
        }
        ready(Ok::<_, Infallible>(response))
    });
    let connection = http1().serve_connection(TokioIo::new(stream), service).with_upgrades();
    connection.await.ok()?;
    let upgrading = upgrading.lock().take()?;
    upgrading.await.ok()?.downcast().ok()
}

/// Any path will do, so that an ingress may put the listener under one.
fn answer<B>(request: &Request<B>, unavailable: Option<&'static str>) -> Response<String> {
    match (create_response_with_body(request, String::new), unavailable) {
        (Ok(switching), None) => switching,
        (Ok(_), Some(state)) => {
            let mut response = text(StatusCode::SERVICE_UNAVAILABLE, state);
            response.headers_mut().insert(STATE_HEADER, HeaderValue::from_static(state));
            response
        }
        (Err(_), _) if request.uri().path().ends_with("/healthz") => text(StatusCode::OK, "ok"),
        (Err(_), _) => text(StatusCode::UPGRADE_REQUIRED, "this port takes only WebSockets"),
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncWriteExt, net::TcpListener};

    use super::*;
    use crate::{HostKeys, key::PrivateKey, tls};

    /// Whether the hub can read twice the limit from a peer that has finished its handshake.
    async fn reads_past_the_limit(is_admitted: bool) -> bool {
        const BYTES: usize = 2 * MOST_BYTES as usize;
        let (keys, listener) =
            (HostKeys::generate(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let peer = async {
            let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (socket, _) =
                tokio_tungstenite::client_async("ws://a.test/", stream).await.unwrap();
            let name = keys.current().server_name().try_into().unwrap();
            let connector = tls::connector(&PrivateKey::generate(), keys.current());
            let mut io = connector.connect(name, ByteStream::new(socket)).await.unwrap();
            protocol::send(&mut io, &Hello::Command { member: "a".into() }).await.unwrap();
            // The hub may hang up before it has read everything.
            io.write_all(&[0; BYTES]).await.ok();
            io.flush().await.ok();
            io
        };
        let hub = async {
            let (stream, _) = listener.accept().await.unwrap();
            let mut peer = accept(stream, &HostTls::new(&keys)).await.unwrap().unwrap();
            if is_admitted {
                peer.lift_byte_limit();
            }
            peer.io.read_exact(&mut [0; BYTES]).await.is_ok()
        };
        tokio::join!(peer, hub).1
    }

    #[tokio::test]
    async fn only_an_admitted_peer_may_send_more_than_the_limit() {
        assert!(reads_past_the_limit(true).await);
        assert!(!reads_past_the_limit(false).await);
    }
}
