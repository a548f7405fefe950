//! A proxy that makes an API server misbehave for one client only.

mod exchange;
mod forward;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use exchange::Exchange;
pub use forward::Fault;
use forward::{Rule, State};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::kubeconfig::Kubeconfig;
use crate::listener::{Handler, Listener};
use crate::server::ApiServer;
use crate::transport::Transport;

/// Speaks TLS, HTTP/2 and HTTP/1.1, with a certificate from the server's own authority. Bearer
/// tokens pass through it; client certificates cannot. It is cheap, so give each test its own.
pub struct Proxy {
    listener: Listener,
    state: Arc<State>,
    kubeconfig: Kubeconfig,
}

/// How to start a [`Proxy`].
#[derive(Clone, Debug, Default)]
pub struct ProxyOptions {
    http1_only: bool,
    server_name: Option<String>,
    prefix: String,
}

impl ProxyOptions {
    /// Offers no HTTP/2.
    pub fn http1_only(self) -> Self {
        Self { http1_only: true, ..self }
    }

    /// Has a certificate for this name alone, so that clients need `tls-server-name`.
    pub fn server_name(self, name: &str) -> Self {
        Self { server_name: Some(name.to_owned()), ..self }
    }

    /// Serves the API under a path such as `/clusters/a`.
    pub fn under_path(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self }
    }

    /// Starts the proxy in front of `server`.
    pub fn start(self, server: &ApiServer) -> Proxy {
        let state = Arc::new(State {
            upstream: server.url().to_owned(),
            prefix: self.prefix,
            rules: Mutex::default(),
            record: Mutex::default(),
            healed: watch::Sender::new(()),
            watches_silenced: watch::Sender::new(()),
        });
        let identity = match &self.server_name {
            Some(name) => server.authority().server(&[name]),
            None => server.authority().server(&["127.0.0.1", "localhost"]),
        };
        let (shared, ca, count) = (state.clone(), server.authority().pem(), AtomicUsize::new(0));
        let listener = Listener::start(&identity, !self.http1_only, move || -> Handler {
            let (state, transport) = (shared.clone(), Transport::trusting(&ca));
            let connection = count.fetch_add(1, Ordering::Relaxed);
            Arc::new(move |request| {
                Box::pin(state.clone().handle(transport.clone(), connection, request))
            })
        });
        let mut kubeconfig = server.kubeconfig().with_server(&(listener.url() + &state.prefix));
        if let Some(name) = self.server_name {
            kubeconfig = kubeconfig.with_cluster_field("tls-server-name", name);
        }
        Proxy { listener, state, kubeconfig }
    }
}

impl Proxy {
    /// Starts a healthy proxy in front of `server`.
    pub fn start(server: &ApiServer) -> Self {
        Self::options().start(server)
    }

    /// The default options, to change.
    pub fn options() -> ProxyOptions {
        ProxyOptions::default()
    }

    /// Its address.
    pub fn url(&self) -> &str {
        self.kubeconfig.server()
    }

    /// An administrator's kubeconfig that goes through the proxy.
    pub fn kubeconfig(&self) -> Kubeconfig {
        self.kubeconfig.clone()
    }

    /// Until [`heal`](Self::heal), new requests that `applies` accepts meet the fault. The
    /// earliest matching rule wins.
    pub fn inject(
        &self,
        fault: Fault,
        applies: impl Fn(&Exchange) -> bool + Send + Sync + 'static,
    ) {
        self.inject_times(usize::MAX, fault, applies);
    }

    /// Like [`inject`](Self::inject), for the next `times` matching requests only.
    pub fn inject_times(
        &self,
        times: usize,
        fault: Fault,
        applies: impl Fn(&Exchange) -> bool + Send + Sync + 'static,
    ) {
        self.state.rules.lock().push(Rule { fault, applies: Box::new(applies), remaining: times });
    }

    /// The open watches never deliver anything again, and never end. Their connections still
    /// answer pings and other requests, and new watches work.
    pub fn silence_watches(&self) {
        self.state.watches_silenced.send_replace(());
    }

    /// The open connections stay open but carry nothing more, as when a NAT forgets them. New
    /// connections work.
    pub fn silence_connections(&self) {
        self.listener.silence();
    }

    /// Closes the open connections abruptly. New ones work.
    pub async fn reset_connections(&self) {
        self.listener.reset().await;
    }

    /// Closes the open connections, and refuses new ones until [`heal`](Self::heal).
    pub async fn cut(&self) {
        self.listener.close().await;
    }

    /// Removes every fault, lets delayed requests go and accepts connections. What was silenced
    /// stays so.
    pub fn heal(&self) {
        self.state.rules.lock().clear();
        self.state.healed.send_replace(());
        self.listener.open();
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Exchange> {
        self.state.record.lock().clone()
    }

    /// How many requests so far `wanted` accepts.
    pub fn count(&self, wanted: impl Fn(&Exchange) -> bool) -> usize {
        self.state.record.lock().iter().filter(|exchange| wanted(exchange)).count()
    }
}
