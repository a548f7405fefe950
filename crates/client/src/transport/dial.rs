//! Opens a byte stream to the server: by TCP and perhaps a proxy, or by a [`Connector`]. Then TLS.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use http::Uri;
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            dns::Name,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Intercept,
    },
    rt::TokioIo,
};
use kube::Config;
use rustls::{ClientConfig, client::ResolvesClientCert, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::{Service, ServiceExt, service_fn};

use super::{proxy, tls};
use crate::{Cause, Error, kubeconfig::invalid};

const KEEPALIVE: Duration = Duration::from_secs(15);

/// A byte stream.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Another way than TCP to reach an API server, such as a tunnel.
pub trait Connector: Send + Sync {
    /// Opens one stream to the server.
    fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Io>, Error>>;

    /// Whether the server of an `http://` URL speaks HTTP/2, which only TLS could negotiate.
    fn speaks_http2(&self) -> bool {
        false
    }
}

/// Opens a stream for HTTP/1.1 to `url`, with TLS for `https`, through the environment's proxy.
pub async fn dial_http1(url: &Uri) -> Result<Box<dyn Io>, Error> {
    let mut dialer = Dialer::new(&Config::new(url.clone()), None, None)?;
    if let Some((tls, _)) = &mut dialer.tls {
        Arc::make_mut(tls).alpn_protocols = vec![b"http/1.1".to_vec()];
    }
    Ok(dialer.dial().await?.io)
}

pub(super) struct Dialed {
    pub(super) io: Box<dyn Io>,
    pub(super) http2: bool,
}

pub(super) struct Dialer {
    server: Uri,
    connector: Option<Arc<dyn Connector>>,
    proxy: Option<Intercept>,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Dialer {
    pub(super) fn new(
        config: &Config,
        certificates: Option<Arc<dyn ResolvesClientCert>>,
        connector: Option<Arc<dyn Connector>>,
    ) -> Result<Self, Error> {
        let (server, proxy) = (config.cluster_url.clone(), proxy::choose(config)?);
        if server.scheme_str() == Some("http") {
            return Ok(Self { server, connector, proxy, tls: None });
        }
        let name = config.tls_server_name.as_deref().filter(|name| !name.is_empty());
        let name = server_name(name.or(server.host()).unwrap_or_default())?;
        let mut tls = tls::client_config(config)?;
        if let Some(certificates) = certificates {
            tls.client_auth_cert_resolver = certificates;
        }
        Ok(Self { server, connector, proxy, tls: Some((Arc::new(tls), name)) })
    }

    /// The server's host and port, for messages.
    pub(super) fn address(&self) -> &str {
        address(&self.server)
    }

    pub(super) async fn dial(&self) -> Result<Dialed, Error> {
        let Some((tls, name)) = &self.tls else {
            let http2 = self.connector.as_ref().is_some_and(|it| it.speaks_http2());
            return Ok(Dialed { io: self.reach(None).await?, http2 });
        };
        let stream = self.reach(Some(tls)).await?;
        let stream = TlsConnector::from(tls.clone()).connect(name.clone(), stream).await;
        let stream = stream.map_err(|error| cannot_connect(&self.server, &error))?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Dialed { io: Box::new(stream), http2 })
    }

    async fn reach(&self, tls: Option<&ClientConfig>) -> Result<Box<dyn Io>, Error> {
        if let Some(connector) = &self.connector {
            return connector.connect().await;
        }
        let Some(proxy) = &self.proxy else { return tcp(self.server.clone()).await };
        let uri = proxy.uri().clone();
        let mut stream = tcp(uri.clone()).await?;
        if uri.scheme_str() == Some("https") {
            let mut config =
                tls.ok_or_else(|| invalid("has an https proxy for an http server"))?.clone();
            config.alpn_protocols.clear();
            let name = server_name(uri.host().unwrap_or_default())?;
            let secured = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
            stream = Box::new(secured.map_err(|error| cannot_connect(&uri, &error))?);
        }
        let mut stream = Some(TokioIo::new(stream));
        let opened = service_fn(move |_: Uri| {
            std::future::ready(stream.take().ok_or(std::io::Error::other("already used")))
        });
        let step = format!("the proxy {} did not connect to {}", address(&uri), self.address());
        // The proxy protocols have no default port.
        let port = self.server.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
        let target = format!("https://{}:{port}", self.server.host().unwrap_or_default());
        let target: Uri = target.parse().map_err(|error| Error::transport(&step, &error))?;
        let tunnel = if matches!(uri.scheme_str(), Some("http" | "https")) {
            let mut tunnel = Tunnel::new(uri, opened);
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            call(tunnel, target).await.map_err(|error| Error::transport(&step, &error))?
        } else {
            let mut socks = SocksV5::new(uri, opened);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            call(socks, target).await.map_err(|error| Error::transport(&step, &error))?
        };
        Ok(tunnel.into_inner())
    }
}

/// Boxed, because the compiler cannot prove `Send` for a connector's future inside an async fn.
fn call<S>(connector: S, uri: Uri) -> BoxFuture<'static, Result<S::Response, S::Error>>
where
    S: Service<Uri, Future: Send> + Send + 'static,
{
    Box::pin(connector.oneshot(uri))
}

async fn tcp(uri: Uri) -> Result<Box<dyn Io>, Error> {
    let mut connector = HttpConnector::new_with_resolver(service_fn(|name: Name| async move {
        let found = tokio::net::lookup_host((name.to_string(), 0)).await;
        found.map_err(|error| Error::new(Cause::Dns, format!("cannot resolve {name}: {error}")))
    }));
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    let stream = call(connector, uri.clone()).await;
    Ok(Box::new(stream.map_err(|error| cannot_connect(&uri, &error))?.into_inner()))
}

fn server_name(host: &str) -> Result<ServerName<'static>, Error> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| invalid("has a server, proxy or tls-server-name that is not a host name"))
}

fn address(uri: &Uri) -> &str {
    uri.authority().map_or("", |authority| authority.as_str())
}

fn cannot_connect(uri: &Uri, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::transport(&format!("cannot connect to {}", address(uri)), error)
}
