//! What the process is doing, as the endpoints and the log tell it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus::Registry;

/// How long the reconciler's threads may fail to run a task before the process counts as wedged.
const STALL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Starting,
    /// Something that an administrator must mend is in the way.
    Blocked(String),
    Standby {
        leader: String,
    },
    /// Leading, and waiting for the host's lists.
    Loading,
    Leading,
    Stopping,
}

/// What exists only during a term as leader.
struct Term {
    registry: Registry,
    heartbeat: Instant,
}

/// A shared handle on the process's state.
#[derive(Clone)]
pub(crate) struct Status {
    phase: Arc<Mutex<Phase>>,
    term: Arc<Mutex<Option<Term>>>,
}

impl Status {
    pub(crate) fn new() -> Self {
        Self { phase: Arc::new(Mutex::new(Phase::Starting)), term: Arc::default() }
    }

    /// Moves to `next`, and logs it if that is a change. Stopping is final.
    pub(crate) fn enter(&self, next: Phase) {
        let mut phase = self.phase.lock();
        if *phase == next || *phase == Phase::Stopping {
            return;
        }
        *phase = next.clone();
        drop(phase);
        match next {
            Phase::Starting => {}
            Phase::Blocked(reason) => tracing::warn!("{reason}"),
            Phase::Standby { leader } => tracing::info!(leader, "standing by"),
            Phase::Loading => tracing::info!("reading the host"),
            Phase::Leading => tracing::info!("ready"),
            Phase::Stopping => tracing::info!("stopping"),
        }
    }

    /// The process's role if it is ready, or else why it is not. Members have no part in this.
    pub(crate) fn readiness(&self) -> Result<String, String> {
        match &*self.phase.lock() {
            Phase::Standby { .. } => Ok("standby".into()),
            Phase::Leading => Ok("leader".into()),
            Phase::Starting => Err("starting".into()),
            Phase::Blocked(reason) => Err(reason.clone()),
            Phase::Loading => Err("waiting for the host's lists".into()),
            Phase::Stopping => Err("stopping".into()),
        }
    }

    /// Fails only for what a restart would mend.
    pub(crate) fn liveness(&self) -> Result<String, String> {
        match &*self.term.lock() {
            Some(term) if term.heartbeat.elapsed() > STALL => Err("the workers are stuck".into()),
            _ => Ok("ok".into()),
        }
    }

    pub(crate) fn begin_term(&self, registry: Registry) {
        *self.term.lock() = Some(Term { registry, heartbeat: Instant::now() });
    }

    pub(crate) fn end_term(&self) {
        *self.term.lock() = None;
    }

    /// Notes that the reconciler's threads still run tasks.
    pub(crate) fn beat(&self) {
        if let Some(term) = &mut *self.term.lock() {
            term.heartbeat = Instant::now();
        }
    }

    /// The metrics of the present term. `None` on a standby.
    pub(crate) fn term_registry(&self) -> Option<Registry> {
        self.term.lock().as_ref().map(|term| term.registry.clone())
    }
}
