//! The bounds on peers that have not proved a known key: in number and in time.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::protocol::HANDSHAKE_TIMEOUT;

/// Enough for a thousand agents that dial at the same moment.
const MOST_PENDING: usize = 1024;

/// The connections in their handshake, oldest first.
#[derive(Default)]
pub(super) struct PendingPeers {
    next: u64,
    peers: BTreeMap<u64, DropGuard>,
}

/// One place among the [`PendingPeers`].
pub(super) struct Pending {
    all: Arc<Mutex<PendingPeers>>,
    id: u64,
    scope: CancellationToken,
    deadline: Instant,
}

impl Pending {
    /// If there is no room, the oldest peer is dropped. Turning away the newest would let idle
    /// connections lock every agent out.
    pub(super) fn enter(all: &Arc<Mutex<PendingPeers>>) -> Self {
        let (mut locked, scope) = (all.lock(), CancellationToken::new());
        if locked.peers.len() >= MOST_PENDING {
            locked.peers.pop_first();
        }
        let id = locked.next;
        locked.next += 1;
        locked.peers.insert(id, scope.clone().drop_guard());
        Self { all: all.clone(), id, scope, deadline: Instant::now() + HANDSHAKE_TIMEOUT }
    }

    /// `None` if `handshake` runs out of time, or loses its place.
    pub(super) async fn bound<F: Future>(self, handshake: F) -> Option<F::Output> {
        self.scope.run_until_cancelled(timeout_at(self.deadline, handshake)).await?.ok()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.all.lock().peers.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_oldest_peer_makes_room_and_the_others_run_out_of_time() {
        let (all, start) = (Arc::default(), Instant::now());
        let mut peers: Vec<_> = (0..=MOST_PENDING).map(|_| Pending::enter(&all)).collect();
        assert_eq!(all.lock().peers.len(), MOST_PENDING);
        assert_eq!(peers.remove(0).bound(pending::<()>()).await, None);
        assert_eq!(peers.pop().unwrap().bound(ready(1)).await, Some(1));
        assert!(start.elapsed().is_zero());
        assert_eq!(peers.remove(0).bound(pending::<()>()).await, None);
        assert_eq!(start.elapsed(), HANDSHAKE_TIMEOUT);
        drop(peers);
        assert!(all.lock().peers.is_empty());
    }
}
