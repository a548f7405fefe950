//! Ctrl-C and SIGTERM, for the commands that have something to do before they end.

use anyhow::Context as _;
use tokio::signal::unix::{SignalKind, signal};

/// Listens from now on, after which neither signal ends the process. The future says which came.
pub(crate) fn listen() -> anyhow::Result<impl Future<Output = &'static str>> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => "interrupted",
            _ = terminate.recv() => "terminated",
        }
    })
}
