//! The runtime that owns every connection and server, because each test's own runtime ends with it.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().thread_name("testbed").enable_all().build().expect("start tokio")
});

/// Runs `task` until it ends or the handle is dropped.
pub(crate) fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(RUNTIME.spawn(task))
}

/// Runs `task` in the background and waits for it.
pub(crate) async fn run<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> T {
    spawn(task).await.unwrap_or_else(|error| panic!("in the test bed: {error}"))
}
