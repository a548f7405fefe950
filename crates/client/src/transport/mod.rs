//! HTTP to one server: credentials, deadlines, connections and the retries that are safe.

mod credentials;
mod dial;
mod http1;
mod http2;
mod pool;
mod proxy;
mod reply;
mod retry;
mod tls;

use std::{
    convert::Infallible,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode, Uri,
    header::{AUTHORIZATION, USER_AGENT},
    uri::PathAndQuery,
};
use kube::{Config, client::ConfigExt};
use parking_lot::Mutex;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, Service, service_fn};

pub use self::{
    credentials::{Credential, CredentialProvider},
    dial::{Connector, Io, dial_http1},
};
use self::{dial::Dialer, pool::Pool, reply::ReplyBudget};
pub(crate) use self::{reply::Reply, tls::hint as tls_hint};
use crate::{
    Cause, Error,
    kubeconfig::invalid,
    refusal::{About, classify},
};

/// The deadline of a request that sets no other.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// At one second each, these end before a command gives up on a member, so it can name the cause.
const RETRY_AFTER_LIMIT: usize = 7;

/// After this long the quickest answer is forgotten, since the route may have changed.
const ROUND_TRIP_LIFETIME: Duration = Duration::from_secs(600);

const AGENT: HeaderValue = HeaderValue::from_static(concat!("confed/", env!("CARGO_PKG_VERSION")));

pub(crate) struct Transport {
    server: Uri,
    pool: Arc<Pool>,
    /// What every request carries.
    headers: HeaderMap,
    credentials: Arc<dyn CredentialProvider>,
    /// The plugin's certificate that the open connections were made with.
    certificate: Mutex<Option<Arc<CertifiedKey>>>,
    obeys_retry_after: AtomicBool,
    /// The quickest answer, and when it came.
    round_trip: Mutex<Option<(Duration, Instant)>>,
    buffers: ReplyBudget,
}

impl Transport {
    pub(crate) fn new(
        config: Config,
        credentials: Option<Arc<dyn CredentialProvider>>,
        connector: Option<Arc<dyn Connector>>,
    ) -> Result<Self, Error> {
        let server = config.cluster_url.clone();
        if !matches!(server.scheme_str(), Some("http" | "https")) {
            return Err(invalid("has a server that does not start with https://"));
        }
        if server.authority().is_none_or(|host| host.as_str().contains('@')) {
            return Err(invalid("has a server with a user name in its URL; use a token instead"));
        }
        let headers = common_headers(&config)?;
        let own_certificate = credentials::certificate::of_user(&config.auth_info)?;
        let of_user = || credentials::of_user(&config.auth_info, own_certificate.is_some());
        let credentials = credentials.map_or_else(of_user, Ok)?;
        let certificates = match own_certificate {
            Some(own) => Some(Arc::new(SingleCertAndKey::from(own)) as _),
            None => credentials.clone().certificates(),
        };
        let pool = Pool::new(Dialer::new(&config, certificates, connector)?);
        let (certificate, obeys_retry_after, round_trip, buffers) = Default::default();
        Ok(Self {
            server,
            pool,
            headers,
            credentials,
            certificate,
            obeys_retry_after,
            round_trip,
            buffers,
        })
    }

    pub(crate) fn obey_retry_after(&self) {
        self.obeys_retry_after.store(true, Ordering::Relaxed);
    }

    pub(crate) fn server(&self) -> &Uri {
        &self.server
    }

    pub(crate) fn round_trip(&self) -> Option<Duration> {
        self.round_trip.lock().map(|(quickest, _)| quickest)
    }

    fn note_answer(&self, took: Duration) {
        let mut known = self.round_trip.lock();
        if known.is_none_or(|(quickest, at)| took < quickest || at.elapsed() > ROUND_TRIP_LIFETIME)
        {
            *known = Some((took, Instant::now()));
        }
    }

    /// Makes later requests use new connections.
    pub(crate) fn reconnect(&self) {
        self.pool.retire();
    }

    /// Sends a request for `path`, and turns any answer but a success into an error.
    pub(crate) async fn request(
        &self,
        path: &str,
        request: Request<Bytes>,
        within: Duration,
        about: About<'_>,
    ) -> Result<Reply, Error> {
        let response = self.send(path, request, within).await?;
        if response.status().is_success() {
            return Ok(Reply::of(response));
        }
        let (head, body) = response.into_parts();
        let status = body.object().await.unwrap_or(Value::Null);
        let error = classify(head.status.as_u16(), &status, about);
        Err(match retry::retry_after(&head.headers) {
            Some(pause) => error.with_retry_after(pause),
            None => error,
        })
    }

    /// Each attempt has `within`, and so have all the pauses between attempts together.
    pub(crate) async fn send(
        &self,
        path: &str,
        mut request: Request<Bytes>,
        within: Duration,
    ) -> Result<Response<Reply>, Error> {
        *request.uri_mut() = self.uri(path).ok_or_else(|| {
            Error::new(Cause::Invalid, "a name or selector is too long for a request")
        })?;
        request.headers_mut().extend(self.headers.clone());
        let may_retry = self.obeys_retry_after.load(Ordering::Relaxed);
        let (mut retries, mut left) = (if may_retry { RETRY_AFTER_LIMIT } else { 0 }, within);
        loop {
            let response = self.attempt(&mut request, within).await?;
            let pause = retry::safe_pause(request.method(), &response);
            let Some(pause) = pause.filter(|pause| retries > 0 && *pause < left) else {
                return Ok(response);
            };
            drop(response);
            sleep(pause).await;
            (retries, left) = (retries - 1, left - pause);
        }
    }

    /// The deadline covers the response's body as well, but not the wait for a plugin.
    async fn attempt(
        &self,
        request: &mut Request<Bytes>,
        within: Duration,
    ) -> Result<Response<Reply>, Error> {
        let credential = self.credentials.clone().current().await?;
        if let Some(new) = &credential.certificate {
            let old = self.certificate.lock().replace(new.clone());
            if old.is_some_and(|old| !Arc::ptr_eq(&old, new)) {
                self.pool.retire();
            }
        }
        if let Some(header) = &credential.authorization {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        let started = Instant::now();
        let mut response = timeout(within, self.pool.send(request)).await.map_err(|_| {
            Error::new(Cause::Timeout, format!("no answer from {} in {within:?}", self.server))
        })??;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.credentials.refused(&credential);
        }
        self.note_answer(started.elapsed());
        response.body_mut().set_deadline(started.checked_add(within));
        response.body_mut().budget = Some(self.buffers.clone());
        Ok(response)
    }

    fn uri(&self, path: &str) -> Option<Uri> {
        let whole = [self.server.path().trim_end_matches('/'), path].concat();
        let mut parts = self.server.clone().into_parts();
        parts.path_and_query = Some(PathAndQuery::try_from(whole).ok()?);
        Uri::from_parts(parts).ok()
    }
}

/// The user agent, and the headers of impersonation. kube gives those only as a layer.
fn common_headers(config: &Config) -> Result<HeaderMap, Error> {
    let layer = config.extra_headers_layer();
    let layer = layer.map_err(|_| invalid("impersonates a name that HTTP does not allow"))?;
    let echo = service_fn(|request: Request<()>| ready(Ok::<_, Infallible>(request)));
    let Ok(request) = layer.layer(echo).call(Request::new(())).into_inner();
    let mut headers = request.into_parts().0.headers;
    headers.insert(USER_AGENT, AGENT);
    Ok(headers)
}
