//! Deleting what no Propagation can use any more.

use std::{collections::HashMap, sync::Arc, time::Duration};

use confed_client::Error;
use tokio::time::{Instant, timeout};

use crate::rollouts::{Shared, Tenancy};

const AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Sweeps the Secrets of Propagations that have no rollout, or have been gone for `grace`.
pub(crate) async fn run(shared: Arc<Shared>, grace: Duration) {
    let mut gone_since = HashMap::new();
    loop {
        let pause = match sweep(&shared, grace, &mut gone_since).await {
            Ok(()) => grace / 2,
            Err(error) => {
                tracing::warn!(%error, "cannot sweep old checkpoints");
                AFTER_FAILURE
            }
        };
        _ = timeout(pause, shared.sweep_now.notified()).await;
    }
}

async fn sweep(
    shared: &Shared,
    grace: Duration,
    gone_since: &mut HashMap<String, Instant>,
) -> Result<(), Error> {
    let (listed, now) = (shared.vault.list(None).await?, Instant::now());
    let before = std::mem::take(gone_since);
    for secret in listed {
        let tenancy = shared.tenants.lock().get(&secret.uid).copied();
        let due = match tenancy {
            Some(tenancy) => tenancy == Tenancy::Abandoned,
            None => {
                let since = before.get(&secret.uid).copied().unwrap_or(now);
                gone_since.insert(secret.uid.clone(), since);
                now >= since + grace
            }
        };
        if due {
            shared.vault.delete(&secret.name, secret.version).await?;
        }
    }
    Ok(())
}
