//! What the proxy does with one request.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use http::{HeaderMap, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;

use super::Exchange;
use crate::listener::{Body, json_reply};
use crate::transport::Transport;

/// What goes wrong with a request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fault {
    /// It waits this long, or until the proxy is healed, before it goes on.
    Delay(Duration),
    /// The server handles it at once, but the reply waits this long, or until the proxy is healed.
    DelayReply(Duration),
    /// It is never forwarded or answered.
    Hang,
    /// It is reset without being forwarded.
    Reset,
    /// The server handles it, and then it is reset.
    LoseReply,
    /// It is answered with this code and a Kubernetes Status; a 429 has `Retry-After: 1`.
    Status(u16),
    /// It is answered with this code and message.
    Message(u16, String),
    /// It is answered with 429 and a `Retry-After` of so many seconds.
    Throttle(u32),
}

pub(super) struct Rule {
    pub(super) fault: Fault,
    pub(super) applies: Box<dyn Fn(&Exchange) -> bool + Send + Sync>,
    pub(super) remaining: usize,
}

pub(super) struct State {
    pub(super) upstream: String,
    pub(super) prefix: String,
    pub(super) rules: Mutex<Vec<Rule>>,
    pub(super) record: Mutex<Vec<Exchange>>,
    pub(super) healed: watch::Sender<()>,
    pub(super) watches_silenced: watch::Sender<()>,
}

impl State {
    pub(super) async fn handle(
        self: Arc<Self>,
        transport: Transport,
        connection: usize,
        request: Request<Incoming>,
    ) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let Some(path) = head.uri.path().strip_prefix(&self.prefix) else {
            return Ok(refusal(404, "outside the proxy's path", 0));
        };
        let exchange = Exchange {
            at: Instant::now(),
            connection,
            version: head.version,
            method: head.method,
            path: path.to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            headers: head.headers,
            body: body.collect().await.map_err(io::Error::other)?.to_bytes(),
            status: None,
            response_headers: HeaderMap::new(),
        };
        let mut healed = self.healed.subscribe();
        let fault = self.fault_for(&exchange);
        let position = {
            let mut record = self.record.lock();
            record.push(exchange.clone());
            record.len() - 1
        };
        if let Some(Fault::Delay(delay)) = fault {
            tokio::time::timeout(delay, healed.changed()).await.ok();
        }
        let reply = match &fault {
            Some(Fault::Hang) => return std::future::pending().await,
            Some(Fault::Reset) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::Status(code)) => refusal(*code, "injected by the fault proxy", 1),
            Some(Fault::Message(code, message)) => refusal(*code, message, 1),
            Some(Fault::Throttle(seconds)) => refusal(429, "too many requests", *seconds),
            _ => self.forward(&transport, exchange).await?,
        };
        if let Some(recorded) = self.record.lock().get_mut(position) {
            recorded.status = Some(reply.status().as_u16());
            recorded.response_headers = reply.headers().clone();
        }
        match fault {
            Some(Fault::LoseReply) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::DelayReply(delay)) => {
                tokio::time::timeout(delay, healed.changed()).await.ok();
            }
            _ => {}
        }
        Ok(reply)
    }

    fn fault_for(&self, exchange: &Exchange) -> Option<Fault> {
        let mut rules = self.rules.lock();
        let rule = rules.iter_mut().find(|rule| rule.remaining > 0 && (rule.applies)(exchange))?;
        rule.remaining -= 1;
        Some(rule.fault.clone())
    }

    async fn forward(
        &self,
        transport: &Transport,
        exchange: Exchange,
    ) -> io::Result<Response<Body>> {
        let is_watch = exchange.is_watch();
        let mut silenced = self.watches_silenced.subscribe();
        let Exchange { method, path, query, mut headers, body, .. } = exchange;
        headers.remove(header::HOST);
        let uri = format!("{}{path}?{query}", self.upstream);
        let request = Request::builder().method(method).uri(uri.trim_end_matches('?')).body(body);
        let mut request = request.map_err(io::Error::other)?;
        *request.headers_mut() = headers;
        let (mut head, body) =
            transport.open(request).await.map_err(io::Error::other)?.into_parts();
        head.version = http::Version::default();
        if !is_watch {
            return Ok(Response::from_parts(head, body.map_err(io::Error::other).boxed_unsync()));
        }
        // A silenced watch must not even end, as it would when the server's timeout came.
        let after = silenced.clone();
        let end = stream::once(async move {
            if after.has_changed().unwrap_or(false) {
                std::future::pending::<()>().await;
            }
        });
        let frames = BodyStream::new(body.map_err(io::Error::other))
            .take_until(async move { silenced.changed().await })
            .chain(end.filter_map(|()| async { None }));
        Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
    }
}

fn refusal(code: u16, message: &str, retry_after: u32) -> Response<Body> {
    let reason = match code {
        422 => "Invalid".to_owned(),
        500 => "InternalError".to_owned(),
        _ => {
            let phrase = StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason());
            phrase.unwrap_or_default().replace(' ', "")
        }
    };
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": message,
    });
    let mut reply = json_reply(code, status);
    if code == 429 {
        reply.headers_mut().insert(header::RETRY_AFTER, retry_after.into());
    }
    reply
}
