//! What all rollouts share, and the handle on each.

use std::{collections::HashMap, sync::Arc, time::Duration};

use confed_client::{Cluster, Gate};
use confed_model::{MemberName, Owner, Tuning};
use confed_planner::Installation;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Release, RolloutInput, clients::HostClient, consumers::ConsumerIndexes, driver::DriverTask,
    metrics::Metrics, providers::ProviderClients, storage::SecretStorage, sweeper,
};

/// What [`Rollouts`] works with.
#[non_exhaustive]
pub struct Options {
    /// How long the checkpoints of a Propagation that is gone are kept.
    pub sweep_after: Duration,
    /// The settings.
    pub tuning: watch::Receiver<Tuning>,
    pub(crate) host: Arc<dyn HostClient>,
    pub(crate) installation: Installation,
    pub(crate) clock: fn() -> Timestamp,
}

impl Options {
    /// No write starts while `gate` is closed.
    pub fn new(host: &Cluster, installation: Installation, gate: &Gate) -> Self {
        let host = Arc::new(host.gated(gate).with_timeout(Duration::from_secs(20)));
        let (_, tuning) = watch::channel(Tuning::default());
        Self { sweep_after: Duration::from_secs(600), tuning, host, installation, clock: now }
    }
}

/// To the millisecond, which keeps the stored state small.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

/// Whether the stored rollout of an existing Propagation is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retention {
    Keep,
    /// It has no rollout, so the members move on and whatever is stored goes stale.
    Discard,
}

pub(crate) struct Shared {
    pub(crate) host: Arc<dyn HostClient>,
    pub(crate) federation: String,
    pub(crate) clock: fn() -> Timestamp,
    pub(crate) secrets: SecretStorage,
    pub(crate) tuning: watch::Receiver<Tuning>,
    pub(crate) providers: ProviderClients,
    pub(crate) indexes: ConsumerIndexes,
    pub(crate) metrics: Metrics,
    /// Every Propagation, by its UID.
    pub(crate) retention: Mutex<HashMap<String, Retention>>,
    pub(crate) sweep_now: Notify,
}

/// All rollouts of one term as leader.
pub struct Rollouts {
    shared: Arc<Shared>,
    sweep_after: Duration,
    sweeper: Option<AbortOnDropHandle<()>>,
}

impl Rollouts {
    /// Does no I/O yet.
    pub fn new(options: Options, registry: &Registry) -> Self {
        let Options { sweep_after, tuning, host, installation, clock } = options;
        let shared = Shared {
            tuning,
            providers: ProviderClients::new(host.clone(), installation.namespace.clone()),
            secrets: SecretStorage::new(host.clone(), installation.namespace),
            host,
            federation: installation.federation,
            clock,
            indexes: ConsumerIndexes::default(),
            metrics: Metrics::register(registry),
            retention: Mutex::default(),
            sweep_now: Notify::new(),
        };
        Self { shared: Arc::new(shared), sweep_after, sweeper: None }
    }

    /// Starts or resumes the rollout of the Propagation in `input`. Each new release goes to `publish`.
    pub fn drive(
        &self,
        input: RolloutInput,
        publish: impl Fn(Arc<Release>) + Send + Sync + 'static,
    ) -> Driver {
        let policy = Arc::clone(&input.sources.policy);
        let before = self.shared.retention.lock().insert(policy.uid.clone(), Retention::Keep);
        let stale = before == Some(Retention::Discard);
        let task = DriverTask::new(Arc::clone(&self.shared), &policy, stale, Box::new(publish));
        let (inputs, receiver) = watch::channel(Arc::new(input));
        Driver {
            inputs,
            owner: policy.owner.clone(),
            metrics: self.shared.metrics.clone(),
            _task: AbortOnDropHandle::new(tokio::spawn(task.run(receiver))),
        }
    }

    /// Notes a Propagation that has no rollout. What an earlier one stored is deleted.
    pub fn note_plain(&self, uid: &str) {
        let before = self.shared.retention.lock().insert(uid.into(), Retention::Discard);
        if before == Some(Retention::Keep) {
            self.shared.sweep_now.notify_one();
        }
    }

    /// Notes a Propagation that cannot be read. What it stored is kept.
    pub fn note_unreadable(&self, uid: &str) {
        self.shared.retention.lock().entry(uid.into()).or_insert(Retention::Keep);
    }

    /// Notes that a Propagation is gone. What it stored is swept after a while.
    pub fn note_gone(&self, uid: &str) {
        self.shared.retention.lock().remove(uid);
    }

    /// Drops the series of a member that is gone.
    pub fn forget_member(&self, member: &MemberName) {
        self.shared.metrics.remove_member(member);
    }

    /// Starts sweeping, unless it has started. Call it only once every Propagation has been noted.
    pub fn start_sweeping(&mut self) {
        self.sweeper.get_or_insert_with(|| {
            let sweep = sweeper::run(Arc::clone(&self.shared), self.sweep_after);
            AbortOnDropHandle::new(tokio::spawn(sweep))
        });
    }
}

/// Keeps one Propagation's rollout going until it is dropped.
pub struct Driver {
    inputs: watch::Sender<Arc<RolloutInput>>,
    owner: Owner,
    metrics: Metrics,
    _task: AbortOnDropHandle<()>,
}

impl Driver {
    /// Replaces the input. The driver may skip those that it had no time for.
    pub fn update(&self, input: RolloutInput) {
        self.inputs.send_replace(Arc::new(input));
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.metrics.remove_owner(&self.owner);
    }
}
