//! HTTP to one server: credentials, deadlines and connections. Nothing here retries.

mod bridge;
mod dial;
mod pool;
mod reply;
mod token_file;

use std::{sync::Arc, time::Duration};

use http::{
    HeaderValue, Request, Response, StatusCode, Uri,
    header::{AUTHORIZATION, RETRY_AFTER, USER_AGENT},
    uri::PathAndQuery,
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tower::{BoxError, Layer, ServiceExt, service_fn, util::BoxCloneSyncService};

pub(crate) use self::reply::Reply;
use self::{dial::Dialer, pool::Pool, token_file::TokenFile};
use crate::{
    Cause, Error,
    kubeconfig::{invalid, unusable_credentials},
    refusal::{About, classify},
};

/// The deadline of a request that sets no other.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

const AGENT: HeaderValue = HeaderValue::from_static(concat!("confed/", env!("CARGO_PKG_VERSION")));

/// A request extension: asked once a connection is ready, and `false` stops the request.
#[derive(Clone)]
pub(crate) struct Permit(pub(crate) Arc<dyn Fn() -> bool + Send + Sync>);

type Stack = BoxCloneSyncService<Request<Body>, Response<Reply>, BoxError>;

pub(crate) struct Transport {
    server: Uri,
    pool: Arc<Pool>,
    stack: Stack,
    token_file: Option<TokenFile>,
}

impl Transport {
    pub(crate) fn new(mut config: Config) -> Result<Self, Error> {
        let server = config.cluster_url.clone();
        if !matches!(server.scheme_str(), Some("http" | "https")) {
            return Err(invalid("has a server that does not start with https://"));
        }
        if server.authority().is_none_or(|host| host.as_str().contains('@')) {
            return Err(invalid("has a server with a user name in its URL; use a token instead"));
        }
        let token = config.auth_info.token.take();
        let token = token.as_ref().map(|token| token.expose_secret().trim());
        if token.is_some_and(|token| HeaderValue::from_str(token).is_err()) {
            return Err(invalid("has a token with characters that HTTP does not allow"));
        }
        config.auth_info.token = token.filter(|token| !token.is_empty()).map(Into::into);
        let token_file = config.auth_info.token_file.take().filter(|path| !path.is_empty());
        let token_file = token_file.filter(|_| config.auth_info.token.is_none());
        let token_file = token_file.map(TokenFile::open).transpose()?;
        let auth = config.auth_layer().map_err(|error| unusable_credentials(&error))?;
        let headers = config.extra_headers_layer();
        let headers =
            headers.map_err(|_| invalid("impersonates a name that HTTP does not allow"))?;
        if auth.is_some() {
            // The plugin gives a token, so TLS need not run it again to look for a certificate.
            config.auth_info.exec = None;
        }
        let pool = Pool::new(Dialer::new(&config)?);
        let sender = pool.clone();
        let send = service_fn(move |request| sender.clone().send(request));
        let mut stack =
            Stack::new(headers.layer(send.map_err(|error| Box::new(error) as BoxError)));
        if let Some(auth) = auth {
            stack = Stack::new(auth.layer(stack));
        }
        Ok(Self { server, pool, stack, token_file })
    }

    pub(crate) fn server(&self) -> &Uri {
        &self.server
    }

    /// Makes later requests use new connections.
    pub(crate) fn reconnect(&self) {
        self.pool.retire();
    }

    /// Sends a request for `path`, and turns any answer but a success into an error.
    pub(crate) async fn request(
        &self,
        path: &str,
        request: Request<Body>,
        within: Duration,
        about: About<'_>,
    ) -> Result<Reply, Error> {
        let response = self.send(path, request, within).await?;
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        let (head, body) = response.into_parts();
        let status = body.object().await.unwrap_or(Value::Null);
        let error = classify(head.status.as_u16(), &status, about);
        let pause = head.headers.get(RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse().ok());
        Err(match pause {
            Some(seconds) => error.with_retry_after(Duration::from_secs(seconds)),
            None => error,
        })
    }

    /// The deadline covers the response's body as well.
    async fn send(
        &self,
        path: &str,
        mut request: Request<Body>,
        within: Duration,
    ) -> Result<Response<Reply>, Error> {
        let deadline = Instant::now().checked_add(within);
        *request.uri_mut() = self.uri(path).ok_or_else(|| {
            Error::new(Cause::Invalid, "a name or selector is too long for a request")
        })?;
        request.headers_mut().insert(USER_AGENT, AGENT);
        if let Some(file) = &self.token_file {
            request.headers_mut().insert(AUTHORIZATION, file.header());
        }
        let Ok(sent) = timeout(within, self.stack.clone().oneshot(request)).await else {
            let message = format!("no answer from {} in {within:?}", self.server);
            return Err(Error::new(Cause::Timeout, message));
        };
        let mut response = sent.map_err(|error| Error::transport("the request failed", &*error))?;
        if let (StatusCode::UNAUTHORIZED, Some(file)) = (response.status(), &self.token_file) {
            file.reread();
        }
        response.body_mut().set_deadline(deadline);
        Ok(response)
    }

    fn uri(&self, path: &str) -> Option<Uri> {
        let whole = [self.server.path().trim_end_matches('/'), path].concat();
        let mut parts = self.server.clone().into_parts();
        parts.path_and_query = Some(PathAndQuery::try_from(whole).ok()?);
        Uri::from_parts(parts).ok()
    }
}
