//! What all lanes share, and how a lane is put together.

use std::sync::Arc;

use confed_client::Cluster;
use confed_model::{Limits, MemberName, Operation, Tuning};
use parking_lot::Mutex;
use prometheus::Registry;
use serde_json::Value;
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};

use crate::{
    Failure, Gate, Lane,
    lane::{Parts, gated, sender},
    layers::{Boxed, Hook, Measure, MemberBound, OverallBound, Report, Throttle, Timeout, layer},
    metrics::Metrics,
    overall::Overall,
    rate::Rate,
    slots::Slots,
};

/// Makes [`Lane`]s that share an overall bound, a timeout, a gate and an on-error hook.
///
/// Each lane owns one slot of `max_concurrency`, so no number of frozen members can stop another.
/// With more lanes than that, each still has its one. Members whose last request took 2 s or more get
/// at most half of the other slots between them. It has no background task.
#[derive(Clone)]
pub struct Updater {
    overall: Arc<Overall>,
    timeout: Arc<Timeout>,
    gate: Gate,
    hook: Hook,
    metrics: Arc<Metrics>,
}

impl Updater {
    /// An updater with its metrics on `registry`.
    ///
    /// `on_error` hears of every failure once, before the caller does. It must not block.
    pub fn new(
        tuning: &Tuning,
        gate: Gate,
        on_error: impl Fn(&MemberName, &Operation, &Failure) + Send + Sync + 'static,
        registry: &Registry,
    ) -> Self {
        let updater = Self {
            overall: Arc::new(Overall::new()),
            timeout: Arc::default(),
            gate,
            hook: Arc::new(on_error),
            metrics: Arc::new(Metrics::register(registry)),
        };
        updater.retune(tuning);
        updater
    }

    /// Applies `max_concurrency` and `operation_timeout` to requests that have not been sent yet.
    /// Each lane's own limits change with [`Lane::set_limits`].
    pub fn retune(&self, tuning: &Tuning) {
        self.overall.set_bound(tuning.max_concurrency as usize);
        *self.timeout.0.lock() = tuning.operation_timeout;
    }

    /// A lane to `cluster`. Its slot and its metrics go with its last clone and call.
    pub fn lane(&self, member: MemberName, cluster: Cluster, limits: Limits) -> Lane {
        self.lane_over(member, sender(cluster, self.gate.clone()), limits)
    }

    /// A lane that ends in any service. The gate is checked just before the service is called.
    pub fn lane_over<S>(&self, member: MemberName, service: S, limits: Limits) -> Lane
    where
        S: Service<Operation, Response = Value, Error = Failure, Future: Send + 'static>,
        S: Clone + Send + Sync + 'static,
    {
        let series = Arc::new(self.metrics.series(&member));
        let bound = Arc::new(MemberBound(Slots::new(0)));
        let throttle = Arc::new(Throttle { rate: Rate::new(limits), series: series.clone() });
        let target = Arc::new(Mutex::new(gated(Boxed::new(service), &self.gate)));
        let current = target.clone();
        let stack = ServiceBuilder::new()
            .layer(layer(Arc::new(Report { member, hook: self.hook.clone() })))
            .layer(layer(bound.clone()))
            .layer(layer(throttle.clone()))
            .layer(layer(Arc::new(OverallBound(self.overall.join()))))
            .layer(layer(Arc::new(Measure(series))))
            .layer(layer(self.timeout.clone()))
            .service(Boxed::new(service_fn(move |operation| {
                current.lock().clone().oneshot(operation)
            })));
        let lane =
            Lane(Arc::new(Parts { stack, target, bound, throttle, gate: self.gate.clone() }));
        lane.set_limits(limits);
        lane
    }
}
