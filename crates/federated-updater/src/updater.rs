//! What the updaters of all members share.

use std::{sync::Arc, time::Duration};

use confed_client::{Cluster, Error, Gate, metrics::Rows};
use confed_model::{Limits, MemberName, Operation, Tuning};
use parking_lot::Mutex;
use prometheus::Registry;
use serde_json::Value;
use tower::{Service, service_fn};

use crate::{
    fleet_limit::FleetLimit,
    member::{Inner, MemberUpdater, Target},
    metrics::{OPERATIONS, Series},
    rate::Rate,
};

type Hook = Arc<dyn Fn(&MemberName, &Operation, &Error) + Send + Sync>;

/// Makes [`MemberUpdater`]s that share a concurrency limit, a timeout, a gate and an on-error hook.
///
/// A member can always have one request in flight, so no number of frozen members can stop another.
/// Up to half of `max_concurrency` is kept for those, and idle members take no more. Members whose last request took 2 s or more get
/// at most half of the other permits between them. It has no background task.
#[derive(Clone)]
pub struct Updater {
    limit: Arc<FleetLimit>,
    metrics: Rows<Series>,
    pub(crate) timeout: Arc<Mutex<Duration>>,
    pub(crate) gate: Gate,
    pub(crate) on_error: Hook,
}

impl Updater {
    /// An updater with its metrics on `registry`.
    ///
    /// `on_error` hears of every failure once, before the caller does. It must not block.
    pub fn new(
        tuning: &Tuning,
        gate: Gate,
        on_error: impl Fn(&MemberName, &Operation, &Error) + Send + Sync + 'static,
        registry: &Registry,
    ) -> Self {
        let (metrics, on_error) = (Rows::register(registry, OPERATIONS), Arc::new(on_error));
        let (limit, timeout) = Default::default();
        let updater = Self { limit, metrics, timeout, gate, on_error };
        updater.retune(tuning);
        updater
    }

    /// Applies `max_concurrency` and `operation_timeout` to requests that have not been sent yet.
    /// Each member's own limits change with [`MemberUpdater::set_limits`].
    pub fn retune(&self, tuning: &Tuning) {
        self.limit.set(tuning.max_concurrency as usize);
        *self.timeout.lock() = tuning.operation_timeout;
    }

    /// The updater of one member. Its permit and its metrics go with its last clone and call.
    pub fn member(&self, name: MemberName, cluster: Cluster, limits: Limits) -> MemberUpdater {
        let member = self.member_over(name, self.target(&cluster), limits);
        *member.0.cluster.lock() = Some(cluster);
        member
    }

    /// The same over any service. The gate is checked just before the service is called.
    pub fn member_over<S>(&self, name: MemberName, service: S, limits: Limits) -> MemberUpdater
    where
        S: Service<Operation, Response = Value, Error = Error, Future: Send + 'static>,
        S: Clone + Send + Sync + 'static,
    {
        let member = MemberUpdater(Arc::new(Inner {
            updater: self.clone(),
            target: Mutex::new(Target::new(service)),
            cluster: Mutex::default(),
            concurrency: Default::default(),
            rate: Rate::new(limits),
            share: self.limit.join(),
            series: self.metrics.get(&[name.as_str()]),
            name,
        }));
        member.set_limits(limits);
        member
    }

    /// Discovery and connecting can take seconds, so the client checks the gate again after them.
    /// It needs no timeout beside the updater's.
    pub(crate) fn target(&self, cluster: &Cluster) -> Target {
        let cluster = Arc::new(cluster.gated(&self.gate).with_timeout(Duration::MAX));
        Target::new(service_fn(move |operation: Operation| {
            let cluster = Arc::clone(&cluster);
            async move { cluster.execute(&operation).await }
        }))
    }
}
