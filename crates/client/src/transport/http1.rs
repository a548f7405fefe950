//! One HTTP/1.1 connection, which serves one request at a time.

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, Uri, header::HOST};
use http_body_util::Full;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;

use super::{Io, retry::Failure};

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    is_new: bool,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub(super) async fn handshake(io: Box<dyn Io>) -> hyper::Result<Self> {
        let (sender, driver) = http1::handshake(TokioIo::new(io)).await?;
        Ok(Self { sender, is_new: true, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    pub(super) async fn is_usable(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    pub(super) async fn send(
        &mut self,
        mut request: Request<Bytes>,
    ) -> Result<Response<Incoming>, Failure> {
        use_origin_form(&mut request);
        let (is_get, is_new) = (request.method() == Method::GET, std::mem::take(&mut self.is_new));
        self.sender.try_send_request(request.map(Full::new)).await.map_err(|mut failure| {
            let is_unsent = failure.take_message().is_some();
            let error = failure.into_error();
            // A server may close an idle connection just as it is used again.
            let was_stale = !is_new && error.is_incomplete_message();
            Failure { may_repeat: is_unsent || was_stale && is_get, error: error.into() }
        })
    }
}

/// HTTP/1.1 has the host in a header, and only the path in the request line.
fn use_origin_form(request: &mut Request<Bytes>) {
    let uri = std::mem::take(request.uri_mut());
    if let Some(host) = uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        request.headers_mut().insert(HOST, host);
    }
    *request.uri_mut() = uri.into_parts().path_and_query.map(Uri::from).unwrap_or_default();
}
