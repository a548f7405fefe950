//! The life of the process: read the settings, stand by, lead, and stop cleanly.

use std::time::Duration;

use confed_client::{Cluster, Gate};
use confed_tunnel::Listener;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Level;

use crate::{
    Error, HOST_TIMEOUT, Options,
    election::Elector,
    endpoints, logging,
    settings::{Controls, LiveSettings, LogFormat, Process},
    status::{Phase, Status},
    term::{Term, TermConfig},
};

/// A backstop for the reconciler's own, shorter limit. What is cut off, the next leader repairs.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

/// How long the last writes to the host may take.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(3);

pub(crate) async fn run(options: Options) -> Result<(), Error> {
    // The log's format is a setting. Until it is known, only trouble is logged.
    let early_log =
        tracing::subscriber::set_default(logging::subscriber(LogFormat::Text, Level::WARN).0);
    let stop = CancellationToken::new();
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Runtime)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Runtime)?;
    let on_signal = stop.clone();
    let _signals = spawn(async move {
        tokio::select! {
            _ = terminate.recv() => on_signal.cancel(),
            _ = interrupt.recv() => on_signal.cancel(),
        }
    });
    let cannot_listen =
        |source| Error::Listen { flag: "--listen", address: options.listen, source };
    let listener = TcpListener::bind(options.listen).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    let bind = |address| {
        let flag = "--tunnel-listen";
        Listener::bind(address).map_err(|source| Error::Listen { flag, address, source })
    };
    let tunnels = options.tunnel_listen.map(bind).transpose()?;
    let status = Status::new();
    let _endpoints = spawn(endpoints::serve(listener, status.clone()));

    let host =
        Cluster::from_config(options.host.clone()).map_err(Error::Host)?.with_timeout(HOST_TIMEOUT);
    let identity = format!("{}_{:08x}", Process::current().host, fastrand::u32(..));
    let loading = LiveSettings::load(host.clone(), &options.installation.namespace, &status);
    let Some(mut live) = stop.run_until_cancelled(loading).await else { return Ok(()) };
    let settings = live.active().clone();
    let (subscriber, log_level) = logging::subscriber(settings.log_format, settings.log_level);
    tracing::subscriber::set_global_default(subscriber).map_err(Error::Logging)?;
    drop(early_log);
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        identity,
        federation = options.installation.federation,
        namespace = options.installation.namespace,
        listen = %address,
        tunnel_listen = tunnels.as_ref().map(|it| it.address().to_string()),
        "started",
    );

    let tuning = watch::Sender::new(settings.tuning.clone());
    let controls = Controls { tuning, log_level, leading: watch::Sender::new(false) };
    let mut elector = Elector::new(host, identity, options.installation.clone());
    let threads = settings.worker_threads as usize;
    let config = TermConfig { options, tunnels, threads, controls, status };
    let follow_settings = async {
        stop.run_until_cancelled(live.follow(&config.controls)).await;
        stop.cancel();
    };
    let run_election = async {
        let _stop_on_return = stop.drop_guard_ref();
        campaign(&mut elector, &config, &stop).await
    };
    let ((), result) = tokio::join!(follow_settings, run_election);

    config.status.enter(Phase::Stopping);
    let last_writes = async { tokio::join!(elector.release(), live.record_stop()) };
    match timeout(SHUTDOWN_LIMIT, last_writes).await {
        Ok((Ok(()), Ok(()))) => tracing::info!("stopped"),
        Ok((Err(error), _)) => tracing::warn!(%error, "stopped without releasing the Lease"),
        Ok((_, Err(error))) => tracing::warn!(%error, "stopped without recording a clean stop"),
        Err(_) => tracing::warn!("stopped without an answer from the host"),
    }
    result
}

/// Stands by and leads in turns, until `stop`. No term outlives this call.
async fn campaign(
    elector: &mut Elector,
    config: &TermConfig,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let TermConfig { controls, status, .. } = config;
    while let Some(until) = stop.run_until_cancelled(elector.acquire(status)).await {
        tracing::info!("became the leader");
        let gate = Gate::closed();
        gate.open_until(until);
        let mut term = Term::begin(config, gate.clone())?;
        controls.leading.send_replace(true);
        let drained = async {
            stop.cancelled().await;
            status.enter(Phase::Stopping);
            if timeout(DRAIN_LIMIT, term.drain()).await.is_err() {
                tracing::warn!("gave up on the requests that are still in flight");
            }
        };
        tokio::select! {
            reason = elector.renew(&gate, until) => {
                tracing::warn!(%reason, "no longer the leader");
                status.enter(Phase::Starting);
            }
            () = drained => {}
            // Its thread may never come back, so a new term in this process would not do.
            () = status.stalled() => return Err(Error::Stuck),
        }
        controls.leading.send_replace(false);
    }
    Ok(())
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}
