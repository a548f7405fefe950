//! The HTTP server: connections, the guard, and the headers of every reply.

use std::{convert::Infallible, io, net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::{
    Backend, Source, connections,
    guard::Guard,
    pages,
    route::{Parameters, Route},
    site::{self, Reply},
    store::Store,
};

type Response = http::Response<Full<Bytes>>;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_FORM: usize = 16 * 1024;
const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

const ASSETS: [(&str, &str, &str); 3] = [
    ("style.css", "text/css; charset=utf-8", include_str!("../assets/style.css")),
    ("live.js", "text/javascript; charset=utf-8", include_str!("../assets/live.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    // With `no-referrer`, a browser would send the dashboard's own forms with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

/// A dashboard that listens, with the secret of this run.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    guard: Guard,
}

impl Server {
    /// Listens on `address`, which must be on loopback: the secret travels in plain HTTP.
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        if !address.ip().is_loopback() {
            return Err(io::Error::other(
                "the dashboard acts with your rights, so it listens on loopback only; from another machine, use `ssh -L`",
            ));
        }
        let listener = TcpListener::bind(address).await?;
        Ok(Self { address: listener.local_addr()?, listener, guard: Guard::new()? })
    }

    /// The link to the fleet page. Whoever has it, on this machine, has the caller's rights.
    pub fn link(&self) -> String {
        format!("http://{}/{}/", self.address, self.guard.secret)
    }

    /// A page that sends a browser on to the link.
    pub fn launch_page(&self) -> String {
        pages::launch(&self.link()).into_string()
    }

    /// Serves for as long as it is polled.
    pub async fn run(&self, source: Source, backend: &impl Backend) {
        let store = &Store::new(source);
        let serving = connections::serve(&self.listener, async |socket, authenticated| {
            let service = service_fn(|request| async move {
                // The future is large, and would otherwise be part of every connection.
                let mut response =
                    Box::pin(self.respond(request, authenticated, store, backend)).await;
                for (name, value) in HEADERS {
                    response.headers_mut().insert(name, HeaderValue::from_static(value));
                }
                Ok::<_, Infallible>(response)
            });
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
            // A browser that goes away is no error of the dashboard's.
            _ = builder.serve_connection(TokioIo::new(socket), service).await;
        });
        futures::join!(store.run(), serving);
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        authenticated: &dyn Fn(),
        store: &Store,
        backend: &impl Backend,
    ) -> Response {
        let (request, body) = request.into_parts();
        let path = match self.guard.admit(&request) {
            Ok(path) => path,
            Err(refusal) => {
                let response = response(StatusCode::FORBIDDEN, TEXT, refusal.to_string());
                return with_header(response, header::CONNECTION, "close");
            }
        };
        authenticated();
        if let Some((_, media_type, content)) = ASSETS.iter().find(|(name, ..)| *name == path) {
            return response(StatusCode::OK, media_type, *content);
        }
        let route = Route::parse(path, request.uri.query().unwrap_or_default());
        let version = format!("\"{}\"", store.version());
        let is_known = request.headers.get(header::IF_NONE_MATCH).is_some_and(|it| *it == *version);
        let reply = match (&request.method, route) {
            // A page that does not update still asks whether the host and the dashboard are there.
            (&Method::GET, _) if path == "alerts" => {
                Reply::Page(StatusCode::OK, pages::alerts(&store.snapshot()))
            }
            (&Method::GET, Some(route)) if route.is_live() && is_known => {
                return response(StatusCode::NOT_MODIFIED, TEXT, "");
            }
            (&Method::GET | &Method::HEAD, route) => {
                site::show(route, &store.snapshot(), backend).await
            }
            (&Method::POST, Some(Route::Confirm(asked))) => {
                let Ok(form) = Limited::new(body, LONGEST_FORM).collect().await else {
                    return response(StatusCode::BAD_REQUEST, TEXT, "The form cannot be read.");
                };
                let effect = Parameters::parse(&form.to_bytes()).get("effect").unwrap_or_default();
                site::act(&asked, &effect, &store.snapshot(), backend).await
            }
            _ => return response(StatusCode::METHOD_NOT_ALLOWED, TEXT, "This page is only read."),
        };
        match reply {
            Reply::Page(status, page) => {
                with_header(response(status, HTML, page.into_string()), header::ETAG, &version)
            }
            Reply::Redirect(to) => with_header(
                response(StatusCode::SEE_OTHER, TEXT, ""),
                header::LOCATION,
                &to.to_string(),
            ),
        }
    }
}

fn response(status: StatusCode, media_type: &str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    with_header(response, header::CONTENT_TYPE, media_type)
}

fn with_header(mut response: Response, name: HeaderName, value: &str) -> Response {
    response.headers_mut().extend(HeaderValue::try_from(value).ok().map(|value| (name, value)));
    response
}
