//! The path of an operation to one member.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use confed_client::{Cause, Cluster, Error};
use confed_model::{Limits, MemberName, Operation, Outcome};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use crate::{
    Updater,
    concurrency::{Concurrency, Sample},
    fleet_limit::Share,
    metrics::Series,
    rate::{LONGEST_PAUSE, Rate},
};

pub(crate) type Target = BoxCloneSyncService<Operation, Value, Error>;

/// Runs operations against one member. Clones share its queue and its limits.
///
/// As a service it is always ready, and operations wait inside their calls, in order: reserving in
/// `poll_ready` would let an idle clone hold a permit. So the caller bounds how many it starts.
/// Dropping a call frees what it held, but a write that was sent may still take effect.
#[derive(Clone)]
pub struct MemberUpdater(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) updater: Updater,
    pub(crate) name: MemberName,
    /// Looked up as each operation leaves the queue.
    pub(crate) target: Mutex<Target>,
    /// The client behind `target`, which knows how far away the member is.
    pub(crate) cluster: Mutex<Option<Cluster>>,
    pub(crate) concurrency: Concurrency,
    pub(crate) rate: Rate,
    pub(crate) share: Share,
    pub(crate) series: Arc<Series>,
}

impl MemberUpdater {
    /// Makes one attempt at `operation`, and returns the member's answer.
    pub async fn run(&self, operation: Operation) -> Result<Value, Error> {
        // Boxed, so that the tasks which may call this stay small.
        Box::pin(self.0.run(&operation)).await.inspect_err(|error| {
            if !is_answer_to_dry_run(&operation, error) {
                (self.0.updater.on_error)(&self.0.name, &operation, error);
            }
        })
    }

    /// Changes the client and the limits, also for operations that are already waiting.
    pub fn reconfigure(&self, cluster: Cluster, limits: Limits) {
        *self.0.target.lock() = self.0.updater.target(&cluster);
        *self.0.cluster.lock() = Some(cluster);
        self.set_limits(limits);
    }

    /// How many operations it runs at a time just now. To start more only makes them queue.
    pub fn concurrency(&self) -> usize {
        self.0.concurrency.current()
    }

    /// Changes the limits, also for operations that are already waiting. A limit of 0 counts as 1.
    pub fn set_limits(&self, limits: Limits) {
        self.0.concurrency.set_ceiling(limits.concurrency as usize);
        self.0.rate.set_limits(limits);
    }
}

impl Inner {
    async fn run(&self, operation: &Operation) -> Result<Value, Error> {
        let _own = self.concurrency.acquire().await;
        // The rate comes before the fleet's limit, so that a paused member holds none of that.
        if self.rate.admit().await {
            self.series.throttled_by_limit.fetch_add(1, Relaxed);
        }
        let _shared = self.share.acquire().await;
        self.measure(operation).await.map_err(|error| match error.retry_after() {
            asked if error.cause() == Cause::Throttled => {
                self.series.throttled_by_server.fetch_add(1, Relaxed);
                error.with_retry_after(self.rate.back_off(asked))
            }
            Some(asked) => error.with_retry_after(asked.min(LONGEST_PAUSE)),
            None => error,
        })
    }

    /// Sends `operation` within the timeout, and records how that went.
    async fn measure(&self, operation: &Operation) -> Result<Value, Error> {
        let (started, _in_flight) = (Instant::now(), self.series.start_request());
        let limit = *self.updater.timeout.lock();
        let answer = timeout(limit, self.send(operation)).await.unwrap_or_else(|_| {
            Err(Error::new(Cause::Timeout, format!("the member did not answer in {limit:?}")))
        });
        self.share.note_duration(started.elapsed());
        let cause = answer.as_ref().err().map(Error::cause);
        if cause != Some(Cause::Withheld) {
            let round_trip = self.cluster.lock().as_ref().and_then(Cluster::round_trip);
            self.concurrency.record(Sample {
                in_flight: self.series.in_flight.load(Relaxed),
                latency: started.elapsed(),
                round_trip: round_trip.unwrap_or_default(),
                was_refused: matches!(cause, Some(Cause::Throttled | Cause::Timeout)),
            });
        }
        let error = answer.as_ref().err().filter(|it| !is_answer_to_dry_run(operation, it));
        let writes = operation.writes();
        let failed = match error.map(Error::cause) {
            Some(Cause::Withheld) => return answer,
            // To a read or a dry run, these are answers.
            Some(Cause::NotFound | Cause::AlreadyExists) => writes,
            cause => cause.is_some(),
        };
        let outcome = if writes { operation.action.outcome() } else { Outcome::Unchanged };
        self.series.record(outcome, failed, started.elapsed());
        answer
    }

    async fn send(&self, operation: &Operation) -> Result<Value, Error> {
        let mut target = self.target.lock().clone();
        target.ready().await?;
        if operation.writes() && !self.updater.gate.is_open() {
            let message = "the write was not sent, because this process is not the leader";
            return Err(Error::new(Cause::Withheld, message));
        }
        target.call(operation.clone()).await
    }
}

/// A dry run asks whether the member would refuse, so a refusal is no failure.
fn is_answer_to_dry_run(operation: &Operation, error: &Error) -> bool {
    operation.dry_run
        && matches!(error.cause(), Cause::Invalid | Cause::Immutable | Cause::Forbidden)
}

impl Service<Operation> for MemberUpdater {
    type Response = Value;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Value, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, operation: Operation) -> Self::Future {
        let member = self.clone();
        Box::pin(async move { member.run(operation).await })
    }
}
