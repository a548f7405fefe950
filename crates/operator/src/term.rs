//! One term as leader: a reconciler, with its own threads, connection and metrics.
//!
//! The election runs elsewhere, so no amount of work here can delay a renewal.

use std::{sync::Arc, time::Duration};

use confed_client::{Cause, Cluster, Gate, registered};
use confed_model::{Kind, marks};
use confed_reconciler::Reconciler;
use confed_tunnel::{Hub, Listener};
use prometheus::{PullingGauge, Registry};
use tokio::{
    runtime::{self, Runtime},
    task::JoinHandle,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Error, HOST_TIMEOUT, Options,
    settings::Controls,
    status::{Phase, Status},
};

const READY_POLL: Duration = Duration::from_millis(50);
const SLOW_POLL: Duration = Duration::from_secs(1);

/// What each term of this process starts from.
pub(crate) struct TermConfig {
    pub(crate) options: Options,
    pub(crate) tunnels: Option<Listener>,
    pub(crate) threads: usize,
    pub(crate) controls: Controls,
    pub(crate) status: Status,
}

/// Dropping it closes the gate, ends every task and withdraws the term's metrics.
pub(crate) struct Term {
    workers: Option<Runtime>,
    work: JoinHandle<()>,
    stop: CancellationToken,
    gate: Gate,
    status: Status,
}

impl Term {
    pub(crate) fn begin(config: &TermConfig, gate: Gate) -> Result<Self, Error> {
        let (options, status) = (&config.options, config.status.clone());
        let host = Cluster::from_config(options.host.clone()).map_err(Error::Host)?;
        let workers = runtime::Builder::new_multi_thread()
            .worker_threads(config.threads)
            .thread_name("confed-worker")
            .enable_all()
            .build()
            .map_err(Error::Runtime)?;
        let (registry, stop) = (Registry::new(), CancellationToken::new());
        let hub = config.tunnels.as_ref().map(|listener| {
            let _on_workers = workers.enter();
            let namespace = &options.installation.namespace;
            Arc::new(Hub::start(listener, host.gated(&gate), namespace, &registry))
        });
        let reconciler = confed_reconciler::Options {
            hub,
            host,
            installation: options.installation.clone(),
            tuning: config.controls.tuning.subscribe(),
            gate: gate.clone(),
        };
        let tasks = workers.metrics();
        let count = Box::new(move || tasks.num_alive_tasks() as f64);
        let help = "The leader's asynchronous tasks.";
        registered(&registry, PullingGauge::new("confed_runtime_tasks", help, count));
        status.enter(Phase::Loading);
        status.begin_term(registry.clone());
        let work = workers.spawn(work(reconciler, registry, status.clone(), stop.clone()));
        let term = Self { workers: Some(workers), work, stop, gate, status };
        crate::tenants::start(options, term.gate.clone(), term.stop.clone())?;
        Ok(term)
    }

    /// Starts nothing new, and waits for what is in flight.
    pub(crate) async fn drain(&mut self) {
        self.stop.cancel();
        if let Err(error) = (&mut self.work).await {
            tracing::error!(%error, "the reconciler failed");
        }
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.gate.close();
        self.stop.cancel();
        self.work.abort();
        self.status.end_term();
        if let Some(workers) = self.workers.take() {
            workers.shutdown_background();
        }
    }
}

async fn work(
    options: confed_reconciler::Options,
    registry: Registry,
    status: Status,
    stop: CancellationToken,
) {
    if stop.run_until_cancelled(await_crds(&options.host, &status)).await.is_none() {
        return;
    }
    status.enter(Phase::Loading);
    let reconciler = Reconciler::start(options, &registry);
    let (mut pause, mut turns) = (READY_POLL, 0);
    while stop.run_until_cancelled(sleep(pause)).await.is_some() {
        if std::mem::replace(&mut turns, reconciler.turns()) != turns {
            status.beat();
        }
        let is_ready = reconciler.is_ready();
        status.enter(match reconciler.members_error() {
            Some(error) => Phase::Blocked(format!("cannot list the MemberClusters: {error}")),
            None if is_ready => Phase::Leading,
            None => Phase::Loading,
        });
        pause = if is_ready { SLOW_POLL } else { READY_POLL };
    }
    reconciler.drain().await;
}

async fn await_crds(host: &Cluster, status: &Status) {
    for name in ["MemberCluster", "Propagation", "ClusterPropagation"] {
        let kind = Kind::new(marks::GROUP, name);
        while let Err(error) = host.within(HOST_TIMEOUT, host.resource(&kind, None)).await {
            status.enter(Phase::Blocked(match error.cause() {
                Cause::KindMissing => format!(
                    "the host has no CRD for {kind}; waiting for it. Install the Helm chart, or \
                     run `kubectl apply --server-side -f config/crd`"
                ),
                _ => format!("cannot look up {kind} on the host: {error}"),
            }));
            status.beat();
            sleep(SLOW_POLL).await;
        }
    }
}
