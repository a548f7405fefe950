//! The tower layers of a lane.
//!
//! Each is always ready and waits inside its call. Reserving in `poll_ready` would let an idle clone
//! of a lane sit on a slot, and would check the gate too early.

mod admission;
mod attempt;

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use confed_model::Operation;
use futures::future::BoxFuture;
use serde_json::Value;
use tower::{Layer, Service, layer::layer_fn, util::BoxCloneSyncService};

pub(crate) use self::{
    admission::{MemberBound, OverallBound, Throttle},
    attempt::{GateCheck, Hook, Measure, Report, Timeout},
};
use crate::Failure;

pub(crate) type Answer = Result<Value, Failure>;
pub(crate) type Boxed = BoxCloneSyncService<Operation, Value, Failure>;

/// What a layer does around the call that it wraps.
pub(crate) trait Policy: Send + Sync + 'static {
    fn around(&self, operation: Operation, inner: Boxed) -> impl Future<Output = Answer> + Send;
}

/// The layer that applies `policy`.
pub(crate) fn layer<P: Policy>(policy: Arc<P>) -> impl Layer<Boxed, Service = Boxed> {
    layer_fn(move |inner| Boxed::new(Wrapped(Arc::new((policy.clone(), inner)))))
}

struct Wrapped<P>(Arc<(Arc<P>, Boxed)>);

impl<P> Clone for Wrapped<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Policy> Service<Operation> for Wrapped<P> {
    type Response = Value;
    type Error = Failure;
    type Future = BoxFuture<'static, Answer>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, operation: Operation) -> Self::Future {
        let parts = self.0.clone();
        Box::pin(async move {
            let (policy, inner) = &*parts;
            policy.around(operation, inner.clone()).await
        })
    }
}
