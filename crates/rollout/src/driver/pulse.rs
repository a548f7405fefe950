//! Making sure that a member is alive before a verdict rests on what its watches have not said.

use std::{sync::Arc, time::Duration};

use confed_planner::rollout::Reach;
use jiff::Timestamp;
use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::fleet::Seat;
use crate::bell::Bell;

/// A member that takes longer than this to answer was away.
const PROMPT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Pulse {
    /// When the last request that was answered was sent.
    answered: Option<Timestamp>,
    /// When the open one was sent, and whether it is answered promptly.
    asking: Option<(Timestamp, oneshot::Receiver<bool>, AbortOnDropHandle<()>)>,
}

impl Seat {
    /// Whether a request that was sent at `since` or later was answered. If not, one is sent.
    pub(super) fn answers(&mut self, since: Timestamp, now: Timestamp, bell: &Arc<Bell>) -> bool {
        let answered = self.pulse.answered.is_some_and(|sent| sent >= since);
        if let Some(link) = self.link.clone().filter(|_| !answered && self.pulse.asking.is_none()) {
            let ((sender, result), bell) = (oneshot::channel(), Arc::clone(bell));
            let task = tokio::spawn(async move {
                let limit = Instant::now() + PROMPT;
                let reply = timeout_at(limit, link.cluster().get_path("/version")).await;
                let prompt = matches!(reply, Ok(Ok(_)));
                if !prompt {
                    sleep_until(limit).await;
                }
                _ = sender.send(prompt);
                bell.ring();
            });
            self.pulse.asking = Some((now, result, AbortOnDropHandle::new(task)));
        }
        answered
    }

    /// Takes in the answer. With none, the member's deadlines start again.
    pub(super) fn review_pulse(&mut self, now: Timestamp) {
        let Some((sent, result, _)) = &mut self.pulse.asking else { return };
        match (result.try_recv(), &mut self.reach) {
            (Err(TryRecvError::Empty), _) => return,
            (Ok(true), _) => self.pulse.answered = Some(*sent),
            (_, Reach::Clear(since)) => *since = now,
            _ => {}
        }
        self.pulse.asking = None;
    }
}
