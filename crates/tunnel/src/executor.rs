//! Tasks that end together.

use hyper::rt::Executor;
use tokio_util::sync::CancellationToken;

/// An executor whose tasks are dropped, with their sockets, as soon as its token is cancelled. hyper's
/// own way to close a connection waits for its streams, which would let a revoked peer stay.
#[derive(Clone)]
pub(crate) struct ScopedExecutor(pub(crate) CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for ScopedExecutor {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}
