//! What the process is doing, as the endpoints and the log tell it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus::Registry;
use tokio::time::{Instant, sleep};

use crate::metrics::Metrics;

/// How long the reconciler may go without a heartbeat before the process counts as stuck.
const STALL: Duration = Duration::from_secs(60);
const STALL_POLL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Starting,
    /// Something that an administrator must fix is in the way.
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
struct TermState {
    registry: Registry,
    heartbeat: Instant,
}

/// A shared handle on the process's state.
#[derive(Clone)]
pub(crate) struct Status {
    pub(crate) metrics: Metrics,
    phase: Arc<Mutex<Phase>>,
    term: Arc<Mutex<Option<TermState>>>,
}

impl Status {
    pub(crate) fn new() -> Self {
        Self { metrics: Metrics::new(), phase: Arc::default(), term: Arc::default() }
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

    /// Fails only for what a restart would fix.
    pub(crate) fn liveness(&self) -> Result<String, String> {
        match &*self.term.lock() {
            Some(term) if term.heartbeat.elapsed() > STALL => Err("the reconciler is stuck".into()),
            _ => Ok("ok".into()),
        }
    }

    /// Returns once the reconciler is stuck. It checks twice, because every thread seems stuck just
    /// after the whole process was paused.
    pub(crate) async fn stalled(&self) {
        let mut failures = 0;
        while failures < 2 {
            sleep(STALL_POLL).await;
            failures = if self.liveness().is_err() { failures + 1 } else { 0 };
        }
    }

    pub(crate) fn begin_term(&self, registry: Registry) {
        *self.term.lock() = Some(TermState { registry, heartbeat: Instant::now() });
    }

    pub(crate) fn end_term(&self) {
        *self.term.lock() = None;
    }

    /// Notes that the reconciler has made progress, or is still waiting for its CRDs.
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

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_leader_whose_reconciler_takes_no_turns_is_stalled() {
        let status = Status::new();
        assert!(timeout(STALL * 2, status.stalled()).await.is_err(), "a standby");
        status.begin_term(Registry::new());
        for _ in 0..3 {
            assert!(timeout(STALL / 2, status.stalled()).await.is_err());
            status.beat();
        }
        timeout(STALL + STALL_POLL * 3, status.stalled()).await.unwrap();
        assert_eq!(status.liveness(), Err("the reconciler is stuck".into()));
    }
}
