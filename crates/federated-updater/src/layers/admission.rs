//! The layers that make an operation wait its turn.

use std::sync::Arc;

use confed_client::Cause;
use confed_model::Operation;
use tokio::time::Instant;
use tower::ServiceExt;

use super::{Answer, Boxed, Policy};
use crate::{metrics::Series, overall::Share, rate::Rate, slots::Slots};

pub(crate) struct MemberBound(pub(crate) Slots);

impl Policy for MemberBound {
    async fn around(&self, operation: Operation, inner: Boxed) -> Answer {
        let _slot = self.0.take().await;
        inner.oneshot(operation).await
    }
}

/// It is outside the overall bound, so that a paused member holds none of that.
pub(crate) struct Throttle {
    pub(crate) rate: Rate,
    pub(crate) series: Arc<Series>,
}

impl Policy for Throttle {
    async fn around(&self, operation: Operation, inner: Boxed) -> Answer {
        if self.rate.admit().await {
            self.series.throttled_by_limit.inc();
        }
        inner.oneshot(operation).await.map_err(|failure| match failure.retry_after() {
            asked if failure.cause() == Cause::Throttled => {
                self.series.throttled_by_server.inc();
                failure.with_retry_after(self.rate.back_off(asked))
            }
            Some(asked) => failure.with_retry_after(asked.min(crate::rate::LONGEST_PAUSE)),
            None => failure,
        })
    }
}

pub(crate) struct OverallBound(pub(crate) Share);

impl Policy for OverallBound {
    async fn around(&self, operation: Operation, inner: Boxed) -> Answer {
        let _slots = self.0.take().await;
        let started = Instant::now();
        let answer = inner.oneshot(operation).await;
        self.0.note_duration(started.elapsed());
        answer
    }
}
