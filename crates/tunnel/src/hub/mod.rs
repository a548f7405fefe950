//! The operator's end: it admits agents and commands, and opens connections through the agents.

mod admission;
mod directory;
mod handshake;
mod listener;
mod metrics;
mod pending;
mod route;
mod secrets;
mod session;

use std::sync::Arc;

use confed_client::{Cluster, WatchMetrics};
use hyper::rt::Executor;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{directory::Directory, metrics::Metrics};
pub use self::{listener::Listener, route::Route};
use crate::executor::ScopedExecutor;

/// Serves the peers that reach a [`Listener`], for one term as leader. Dropping it cuts them all.
pub struct Hub {
    shared: Arc<Shared>,
    _running: DropGuard,
}

/// What the hub's tasks share.
struct Shared {
    host: Cluster,
    namespace: String,
    directory: Mutex<Directory>,
    metrics: Metrics,
    /// Handshakes and tunnels run here, not on the runtime that accepts, which holds the Lease.
    runtime: Handle,
    /// Cancelled when the hub is dropped.
    scope: CancellationToken,
}

impl Hub {
    /// Takes over `listener`, with the keys and enrolments in `namespace` of `host`.
    ///
    /// Its work runs on the current Tokio runtime.
    pub fn start(listener: &Listener, host: Cluster, namespace: &str, metrics: &Registry) -> Self {
        let shared = Arc::new(Shared {
            host,
            namespace: namespace.to_owned(),
            directory: Mutex::new(Directory::new()),
            metrics: Metrics::register(metrics),
            runtime: Handle::current(),
            scope: CancellationToken::new(),
        });
        // The watch metrics of `metrics` belong to the reconciler.
        let unexposed = WatchMetrics::register(&Registry::new());
        let tasks = ScopedExecutor(shared.scope.clone());
        tasks.execute(secrets::follow(shared.clone(), unexposed));
        tasks.execute(secrets::renew_command_keys(shared.clone()));
        listener.serve_with(&shared);
        Self { _running: tasks.0.drop_guard(), shared }
    }

    /// The way to the agent whose enrolment is in the Secret `name`.
    pub fn route(&self, name: &str) -> Route {
        Route::new(self.shared.clone(), name)
    }
}
