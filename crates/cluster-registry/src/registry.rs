//! The registry's handle and its events.

use std::{sync::Arc, time::Duration};

use confed_api::MemberCluster;
use confed_client::{Cluster, Gate, WatchMetrics};
use confed_model::{MemberName, Reason, Tuning};
use confed_source_cache::SourceCache;
use confed_tunnel::Hub;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Connection, claim,
    context::Context,
    fleet::{self, MemberTasks},
    metrics::Metrics,
};

/// Status writes in flight on the host.
const STATUS_WRITES: usize = 16;

/// How long a shutdown waits for the last progress marks. A standby is waiting, and a member may be hung.
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

/// What a [`ClusterRegistry`] works with.
pub struct Options {
    /// The host cluster.
    pub host: Cluster,
    /// Where credentials Secrets are read.
    pub sources: SourceCache,
    /// The operator's namespace.
    pub namespace: String,
    /// The installation's name.
    pub federation: String,
    /// The settings in force.
    pub tuning: watch::Receiver<Tuning>,
    /// Asked before every write, to the host or to a member. While it is closed, none starts.
    pub gate: Gate,
    /// Where watches report.
    pub watch_metrics: WatchMetrics,
    /// Where agents connect, if the operator listens for them.
    pub hub: Option<Arc<Hub>>,
}

/// A change in the fleet. One member's events arrive in order, from `Registered` or `Undecodable`
/// to `Removed`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MemberEvent {
    /// A member is new, or its spec, labels or annotations changed. Never sent for status alone.
    Registered(Arc<MemberCluster>),
    /// A MemberCluster exists but cannot be read: it is unknown, not absent. This placeholder has its
    /// metadata and the name of its Secret, and is suspended.
    Undecodable(Arc<MemberCluster>),
    /// Every MemberCluster that exists has been announced. Sent once.
    Listed,
    /// The member answers. Sent again whenever its client or `claimed` changes.
    Available(Connection),
    /// It is not known just now whether the claim is still this host's, so nothing may be written.
    /// `Available` or `Unavailable` follows.
    Undecided(MemberName),
    /// The member cannot be used. Sent again whenever the cause changes.
    Unavailable {
        /// The member.
        member: MemberName,
        /// The reason of its Ready condition.
        reason: Reason,
        /// The message of its Ready condition.
        message: String,
    },
    /// The MemberCluster is gone.
    Removed(MemberName),
}

/// Supervises every member of one host. Dropping it ends all of its tasks.
pub struct ClusterRegistry {
    context: Arc<Context>,
    tasks: Arc<MemberTasks>,
    _background: [AbortOnDropHandle<()>; 2],
}

impl ClusterRegistry {
    /// Starts following the host's MemberClusters. It must be called inside a Tokio runtime.
    pub fn start(
        options: Options,
        metrics: &prometheus::Registry,
    ) -> (Self, mpsc::UnboundedReceiver<MemberEvent>) {
        let (events, receiver) = mpsc::unbounded_channel();
        let context = Arc::new(Context {
            options: Options { host: options.host.gated(&options.gate), ..options },
            metrics: Metrics::register(metrics),
            events,
            list_error: Arc::default(),
            record_handle: Arc::default(),
            cluster_ids: Default::default(),
            freed_ids: Default::default(),
            unprobed: Default::default(),
            status_writes: Semaphore::new(STATUS_WRITES),
        });
        let tasks = Arc::<MemberTasks>::default();
        let background = [
            tokio::spawn(claim::write_record(context.clone())),
            tokio::spawn(fleet::follow(context.clone(), tasks.clone())),
        ];
        (Self { context, tasks, _background: background.map(AbortOnDropHandle::new) }, receiver)
    }

    /// Tells, each time it is called, why the MemberClusters cannot be listed just now.
    pub fn list_error(&self) -> impl Fn() -> Option<confed_client::Error> + Send + Sync + use<> {
        let error = self.context.list_error.clone();
        move || error.lock().clone()
    }

    /// Sets a member's `status.orphans`. Until it is called, the stored count stays.
    pub fn set_orphans(&self, member: &MemberName, orphans: u32) {
        if let Some(task) = self.tasks.lock().get(member) {
            self.context.metrics.orphans.set(member, Some(orphans));
            task.member.report(|it| &mut it.orphans, orphans);
        }
    }

    /// Moves the progress marks that are behind, taking at most a second.
    ///
    /// Call it after the last write, while the gate is still open.
    pub async fn shutdown(&self) {
        self.context.record_handle.flush();
        let pending =
            || self.tasks.lock().values().any(|it| it.member.signals.progress.is_pending());
        let flushed = async {
            while pending() && self.context.options.gate.is_open() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        if tokio::time::timeout(FLUSH_DEADLINE, flushed).await.is_err() {
            tracing::warn!("some members' progress marks do not cover the last writes");
        }
    }
}

impl Drop for ClusterRegistry {
    fn drop(&mut self) {
        self.tasks.lock().clear();
    }
}
