//! Reading and writing objects as one user of one API server.

mod discovery;
mod objects;
mod waiting;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::Value;

use crate::janitor::scratch_folder;
use crate::kubeconfig::Kubeconfig;
use crate::process::{Output, Process, command};
use crate::tools::tool;
use crate::transport::Transport;

/// A client for tests. Methods panic on failure, except those that return a `Result`.
///
/// A `kind` is written as for kubectl: `ConfigMap`, `configmaps` or `Widget.example.com`. An empty
/// `namespace` means a cluster-scoped object or, in a list, all namespaces.
#[derive(Clone)]
pub struct Api {
    kubeconfig: Arc<Kubeconfig>,
    transport: Transport,
    resources: Arc<Mutex<Vec<discovery::Resource>>>,
}

/// A refused or failed request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ApiError {
    /// The HTTP status, or 0 if no reply came.
    pub code: u16,
    /// The request and the server's message.
    pub message: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.message, self.code)
    }
}

impl std::error::Error for ApiError {}

impl Api {
    /// A client with a connection of its own. It authenticates by the kubeconfig's token.
    pub fn new(kubeconfig: Kubeconfig) -> Self {
        let transport = Transport::trusting(&kubeconfig.ca());
        Self { kubeconfig: Arc::new(kubeconfig), transport, resources: Arc::default() }
    }

    /// The kubeconfig that this client uses.
    pub fn kubeconfig(&self) -> Kubeconfig {
        Kubeconfig::clone(&self.kubeconfig)
    }

    /// The server's address.
    pub fn url(&self) -> &str {
        self.kubeconfig.server()
    }

    /// One request with a JSON body, or none if `body` is null. `PATCH` is a merge patch, or a
    /// JSON patch if `body` is an array.
    pub async fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value, ApiError> {
        let content_type = match (method, body) {
            ("PATCH", Value::Array(_)) => "application/json-patch+json",
            ("PATCH", _) => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(method, path, &[("content-type", content_type)], body).await.map(parse)
    }

    /// One request with any headers and body. Returns the reply's body.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Result<Bytes, ApiError> {
        let failed =
            |code, why: &str| ApiError { code, message: format!("{method} {path}: {why}") };
        let reply = self.transport.fetch(self.build(method, path, headers, body.into())).await;
        let (head, body) = reply.map_err(|why| failed(0, &why))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let status = parse(body);
        let why = status["message"].as_str().map_or_else(|| status.to_string(), str::to_owned);
        Err(failed(head.status.as_u16(), &why))
    }

    /// Starts a `GET` whose reply is a stream, such as a watch.
    pub async fn stream(
        &self,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Result<Response<Incoming>, ApiError> {
        let reply = self.transport.open(self.build("GET", path, headers, Bytes::new())).await;
        reply.map_err(|why| ApiError { code: 0, message: format!("GET {path}: {why}") })
    }

    /// Runs kubectl as this user.
    pub async fn kubectl(&self, arguments: &[&str]) -> Output {
        let mut kubectl = command(tool("kubectl"));
        kubectl.env("KUBECONFIG", self.kubeconfig.file());
        kubectl.env("KUBECACHEDIR", scratch_folder("kubectl"));
        Process::spawn(kubectl.args(arguments)).wait().await
    }

    fn build(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Request<Bytes> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url()))
            .header("authorization", format!("Bearer {}", self.kubeconfig.token()));
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let mut request = request.body(body).unwrap_or_else(|error| panic!("{path}: {error}"));
        request.headers_mut().entry("user-agent").or_insert(HeaderValue::from_static("testbed"));
        request
    }
}

fn parse(body: Bytes) -> Value {
    serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into())
}

fn must<T>(result: Result<T, ApiError>) -> T {
    result.unwrap_or_else(|error| panic!("{error}"))
}
