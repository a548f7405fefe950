//! Making sure of a member and its watches before a verdict rests on what they have not said.

use std::{sync::Arc, time::Duration};

use confed_client::{Cause, Error};
use confed_model::ObjectKey;
use confed_planner::rollout::{Reach, Workload};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::fleet::Seat;
use crate::{Link, bell::Bell, consumers::Index};

/// A member that takes longer than this to answer was away.
const PROMPT: Duration = Duration::from_secs(3);
const BEFORE_ASKING_AGAIN: Duration = Duration::from_secs(1);
const READS_IN_FLIGHT: usize = 8;

#[derive(Default)]
pub(super) struct Pulse {
    /// When the last check that came out well began.
    confirmed: Option<Timestamp>,
    /// The open check, and when it began.
    asking: Option<(Timestamp, oneshot::Receiver<Answer>, AbortOnDropHandle<()>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Confirmed,
    /// The member answers, and a watch is behind it.
    Stale,
    Away,
}

impl Seat {
    /// Whether a check of `workloads` that began at `since` or later came out well. If not, one begins.
    pub(super) fn answers(
        &mut self,
        workloads: Vec<ObjectKey>,
        since: Timestamp,
        now: Timestamp,
        bell: &Arc<Bell>,
    ) -> bool {
        let confirmed = self.pulse.confirmed.is_some_and(|began| began >= since);
        if let Some(link) = self.link.clone().filter(|_| !confirmed && self.pulse.asking.is_none())
        {
            let indexed = |key: ObjectKey| Some((Arc::clone(self.index(key.namespace())?), key));
            let workloads = workloads.into_iter().filter_map(indexed).collect();
            let ((sender, result), bell) = (oneshot::channel(), Arc::clone(bell));
            let task = tokio::spawn(async move {
                let answer = check(&*link, workloads).await;
                if answer != Answer::Confirmed {
                    sleep(BEFORE_ASKING_AGAIN).await;
                }
                _ = sender.send(answer);
                bell.ring();
            });
            self.pulse.asking = Some((now, result, AbortOnDropHandle::new(task)));
        }
        confirmed
    }

    /// Takes in the answer. The deadlines of a member that was away start again.
    pub(super) fn review_pulse(&mut self, now: Timestamp) {
        let Some((began, result, _)) = &mut self.pulse.asking else { return };
        match (result.try_recv(), &mut self.reach) {
            (Err(TryRecvError::Empty), _) => return,
            (Ok(Answer::Confirmed), _) => self.pulse.confirmed = Some(*began),
            (Ok(Answer::Away), Reach::Clear(since)) => *since = now,
            _ => {}
        }
        self.pulse.asking = None;
    }
}

async fn check(link: &dyn Link, workloads: Vec<(Arc<Index>, ObjectKey)>) -> Answer {
    match timeout(PROMPT, link.cluster().get_path("/version")).await {
        Ok(Ok(_)) => {}
        // A hardened cluster, or a proxy in front of it, may keep that path to itself.
        Ok(Err(error)) if matches!(error.cause(), Cause::Forbidden | Cause::NotFound) => {}
        _ => return Answer::Away,
    }
    let reads = futures::stream::iter(workloads).map(|workload| is_followed(link, workload));
    match reads.buffer_unordered(READS_IN_FLIGHT).try_all(std::future::ready).await {
        Ok(true) => Answer::Confirmed,
        Ok(false) => Answer::Stale,
        Err(_) => Answer::Away,
    }
}

/// Whether the index has the workload as it is, or at least hears of its changes.
async fn is_followed(
    link: &dyn Link,
    (index, key): (Arc<Index>, ObjectKey),
) -> Result<bool, Error> {
    let before = index.lock().workload(&key).cloned();
    let live = link.cluster().get(&key).await?.map(|object| Workload::of(&key, object));
    let after = index.lock().workload(&key).cloned();
    Ok(after == live || after != before)
}
