//! Serving the connections that the operator opens through the tunnel.

use std::{convert::Infallible, future::ready};

use bytes::Bytes;
use confed_client::{Cluster, Io};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Empty;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::forward::forward;
use crate::{
    executor::ScopedExecutor,
    protocol::{MOST_STREAMS, PING, STREAM_WINDOW, TUNNEL_WINDOW},
};

/// As many as an API server allows on one connection.
const MOST_REQUESTS: u32 = 100;

/// What one response holds while the tunnel is slower than the API server.
const SEND_BUFFER: usize = 64 << 10;

/// The length of what an HTTP/2 client sends first.
const PREFACE: usize = 24;

const SILENT: &str = "the operator went silent";

/// Serves `tunnel` until it ends, and returns why. No request outlives it.
pub(super) async fn serve(tunnel: Box<dyn Io>, member: &Cluster) -> String {
    let (scope, member) = (CancellationToken::new(), member.clone());
    let _tasks = scope.clone().drop_guard();
    let mut http = server(&scope);
    http.keep_alive_interval(PING)
        .keep_alive_timeout(PING)
        .max_concurrent_streams(MOST_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(TUNNEL_WINDOW);
    // hyper starts to ping only after the client's preface, so the wait for that has its own limit.
    let mut tunnel = BufReader::with_capacity(PREFACE, tunnel);
    if timeout(PING, tunnel.fill_buf()).await.is_err() {
        return SILENT.into();
    }
    let service = service_fn(move |request: Request<Incoming>| {
        let mut response = Response::new(Empty::<Bytes>::new());
        // The target of the CONNECT is ignored: there is only one place to go.
        if request.method() == Method::CONNECT {
            let serving = serve_connection(request, member.clone(), scope.child_token());
            tokio::spawn(scope.clone().run_until_cancelled_owned(serving));
        } else {
            *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
        }
        ready(Ok::<_, Infallible>(response))
    });
    match http.serve_connection(TokioIo::new(tunnel), service).await {
        Err(error) if error.is_timeout() => SILENT.into(),
        Err(_) | Ok(()) => "the connection was closed".into(),
    }
}

async fn serve_connection(connect: Request<Incoming>, member: Cluster, scope: CancellationToken) {
    let _tasks = scope.clone().drop_guard();
    let Ok(connection) = hyper::upgrade::on(connect).await else { return };
    let service = service_fn(move |request| {
        let member = member.clone();
        async move { Ok::<_, Infallible>(forward(&member, request).await) }
    });
    let mut http = server(&scope);
    http.max_concurrent_streams(MOST_REQUESTS);
    http.serve_connection(connection, service).await.ok();
}

fn server(scope: &CancellationToken) -> http2::Builder<ScopedExecutor> {
    let mut http = http2::Builder::new(ScopedExecutor(scope.clone()));
    http.timer(TokioTimer::new()).auto_date_header(false).max_send_buf_size(SEND_BUFFER);
    http
}
