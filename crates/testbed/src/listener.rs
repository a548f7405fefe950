//! A TLS server for HTTP/2 and HTTP/1.1, whose connections can be broken on purpose.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::background;
use crate::pki::Identity;
use crate::port::Port;

/// The body of a [`Listener`]'s reply.
pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Answers the requests of one connection. An error resets the request.
pub type Handler =
    Arc<dyn Fn(Request<Incoming>) -> BoxFuture<'static, io::Result<Response<Body>>> + Send + Sync>;

/// A reply with a JSON body.
pub fn json_reply(code: u16, body: impl ToString) -> Response<Body> {
    let body = Full::from(body.to_string()).map_err(|never| match never {}).boxed_unsync();
    let reply = Response::builder().status(code).header("content-type", "application/json");
    reply.body(body).expect("a valid status")
}

/// A server on loopback. It runs in the background until it is dropped.
pub struct Listener {
    port: Port,
    shared: Arc<Shared>,
    accepting: Mutex<Option<AbortOnDropHandle<()>>>,
}

struct Shared {
    tls: TlsAcceptor,
    handlers: Box<dyn Fn() -> Handler + Send + Sync>,
    connections: Mutex<Vec<AbortOnDropHandle<()>>>,
    silence: watch::Sender<()>,
}

impl Listener {
    /// Starts to listen. `handlers` is called once for each connection.
    pub fn start(
        identity: &Identity,
        http2: bool,
        handlers: impl Fn() -> Handler + Send + Sync + 'static,
    ) -> Self {
        let shared = Arc::new(Shared {
            tls: Arc::new(identity.server_config(http2)).into(),
            handlers: Box::new(handlers),
            connections: Mutex::default(),
            silence: watch::Sender::new(()),
        });
        let listener = Self { port: Port::reserve(), shared, accepting: Mutex::default() };
        listener.open();
        listener
    }

    /// Its address.
    pub fn url(&self) -> String {
        format!("https://{}", self.port.address())
    }

    /// Listens, unless it does already.
    pub(crate) fn open(&self) {
        self.accepting.lock().get_or_insert_with(|| {
            let socket = std::net::TcpListener::bind(self.port.address()).expect("bind its port");
            socket.set_nonblocking(true).expect("make a socket non-blocking");
            background::spawn(accept(socket, self.shared.clone()))
        });
    }

    /// Stops listening, so that new connections are refused, and resets the open ones.
    pub(crate) async fn close(&self) {
        let accepting = self.accepting.lock().take();
        end(accepting).await;
        self.reset().await;
    }

    pub(crate) async fn reset(&self) {
        let connections = std::mem::take(&mut *self.shared.connections.lock());
        end(connections).await;
    }

    /// The open connections stay open, but are never read or written again.
    pub(crate) fn silence(&self) {
        self.shared.silence.send_replace(());
    }
}

async fn end(tasks: impl IntoIterator<Item = AbortOnDropHandle<()>>) {
    for task in tasks {
        task.abort();
        task.await.ok();
    }
}

async fn accept(socket: std::net::TcpListener, shared: Arc<Shared>) {
    let socket = TcpListener::from_std(socket).expect("register a socket");
    loop {
        let Ok((stream, _)) = socket.accept().await else { continue };
        let mut silence = shared.silence.subscribe();
        let serving = serve(stream, shared.tls.clone(), (shared.handlers)());
        let task = background::spawn(async move {
            tokio::pin!(serving);
            tokio::select! {
                biased;
                _ = silence.changed() => std::future::pending().await,
                () = &mut serving => {}
            }
        });
        let mut connections = shared.connections.lock();
        connections.retain(|connection| !connection.is_finished());
        connections.push(task);
    }
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, handler: Handler) {
    stream.set_nodelay(true).ok();
    let Ok(stream) = tls.accept(stream).await else { return };
    let service = service_fn(move |request| handler(request));
    // A client that goes away is no concern of the server's.
    auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok();
}
