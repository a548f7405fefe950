//! Fetches one query at first, whenever the watch may have missed an event, and when there is room again.

use std::{sync::Arc, time::Duration};

use confed_client::{Backoff, Cluster};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    Change,
    entry::Entry,
    fetch::{Fetched, Fetcher},
    kind_watch::{KindWatch, WatchState},
};

/// The pauses after fetches that did not fit. One may cost the host as much as the whole budget.
const AFTER_REFUSAL: Backoff = Backoff::between(Duration::from_secs(4), Duration::from_secs(60));
/// How often a query that did not fit looks whether it might by now. That takes no request.
const ROOM_CHECK: Duration = Duration::from_secs(2);

pub(crate) async fn keep_filled(
    host: Cluster,
    kind_watch: Arc<KindWatch>,
    entry: Arc<Entry>,
    ttl: Duration,
) {
    let mut watch = kind_watch.state.clone();
    let fetcher = Fetcher::new(host, kind_watch, Arc::clone(&entry));
    // A fetch from before the watch's start would leave a gap between the two.
    if watch.wait_for(|state| *state != WatchState::default()).await.is_err() {
        return;
    }
    let (mut backoff, mut refusals) = (Backoff::default(), AFTER_REFUSAL);
    loop {
        let Fetched { epoch, error } = Box::pin(fetcher.fetch()).await;
        let ended = Instant::now();
        let retry_at = error.as_ref().map(|error| ended + backoff.after(error));
        if error.is_none() {
            if watch.borrow().epoch != epoch {
                continue;
            }
            backoff.reset();
        }
        if !entry.lacks_room() {
            refusals.reset();
        }
        let rested = ended + refusals.pause();
        loop {
            let new_listeners = std::mem::take(&mut entry.state.lock().new_listeners);
            new_listeners.into_iter().for_each(|listener| listener(Change::Reloaded));
            if entry.state.lock().needs_fetch {
                break;
            }
            let state = *watch.borrow_and_update();
            let expiry = state.down_since.map(|since| since.max(ended) + ttl);
            // `None` while the watch keeps the query current.
            let due = retry_at.or((state.epoch != epoch).then_some(ended)).or(expiry);
            tokio::select! {
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => break,
                () = sleep(ROOM_CHECK), if entry.lacks_room() => {
                    if Instant::now() >= rested && entry.may_fit() {
                        break;
                    }
                }
                () = entry.demand.notified() => {}
                changed = watch.changed() => if changed.is_err() { return },
            }
        }
    }
}
