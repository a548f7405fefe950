//! A plain HTTP client, which shares no code with the one under test.

use std::error::Error;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use crate::wait::PATIENCE;
use crate::{background, pki};

/// A pool of connections, HTTP/2 where the server offers it. It works from any runtime.
#[derive(Clone)]
pub(crate) struct Transport(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl Transport {
    /// For `https` addresses under the authority `ca` (PEM).
    pub(crate) fn trusting(ca: &str) -> Self {
        Self::new(ca, true)
    }

    /// For `http` addresses.
    pub(crate) fn plain() -> Self {
        Self::new("", false)
    }

    fn new(ca: &str, http2_only: bool) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(pki::client_config(ca))
            .https_or_http()
            .enable_all_versions()
            .wrap_connector(tcp);
        Self(Client::builder(TokioExecutor::new()).http2_only(http2_only).build(connector))
    }

    /// Sends a request, and returns once the reply's head has come.
    pub(crate) async fn open(&self, request: Request<Bytes>) -> Result<Response<Incoming>, String> {
        let reply = self.0.request(request.map(Full::new));
        background::run(reply).await.map_err(|error| describe(&error))
    }

    /// Sends a request and reads the whole reply.
    pub(crate) async fn fetch(&self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        let reply = self.0.request(request.map(Full::new));
        let whole = async {
            let (head, body) = reply.await.map_err(|error| describe(&error))?.into_parts();
            let body = body.collect().await.map_err(|error| describe(&error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        background::run(async { tokio::time::timeout(PATIENCE, whole).await })
            .await
            .unwrap_or_else(|_| Err(format!("no reply in {PATIENCE:?}")))
    }
}

fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
