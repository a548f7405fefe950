//! Bounds the memory that one member's objects take while its tasks hold them.
//!
//! A parsed object can take eighty times its text, and a member chooses what it answers.

use std::{cell::RefCell, sync::Arc};

use confed_client::{Cause, Error};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// For the heaviest reply of each task together. A task holds only a few at a time.
const BUDGET_MIB: usize = 128;

tokio::task_local! {
    /// What the present task has taken from its member's budget.
    static TAKEN: RefCell<Vec<OwnedSemaphorePermit>>;
}

/// One member's budget, counted in KiB.
pub(super) struct ReplyBudget(Arc<Semaphore>);

impl Default for ReplyBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_MIB << 10)))
    }
}

impl ReplyBudget {
    /// Runs `task`, and then gives back what it has taken.
    pub(super) fn scope<F: Future>(task: F) -> impl Future<Output = F::Output> {
        TAKEN.scope(RefCell::default(), task)
    }

    /// Lets the present task hold a reply of so many `bytes`. It does not wait, since that is in memory already.
    pub(super) fn admit(&self, bytes: usize) -> Result<(), Error> {
        let take = |taken: &RefCell<Vec<OwnedSemaphorePermit>>| {
            let mut taken = taken.borrow_mut();
            let held = taken.iter().map(OwnedSemaphorePermit::num_permits).sum();
            let more = (bytes >> 10).saturating_sub(held).try_into().ok()?;
            if more > 0 {
                taken.push(Arc::clone(&self.0).try_acquire_many_owned(more).ok()?);
            }
            Some(())
        };
        TAKEN.try_with(take).unwrap_or(Some(())).ok_or_else(|| {
            let message = format!("the member's answers take more than {BUDGET_MIB} MiB at a time");
            Error::new(Cause::Server, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn tasks_past_the_budget_are_refused_until_others_end() {
        let (budget, heavy) = (ReplyBudget::default(), 50 << 20);
        let budget = &budget;
        let task = |bytes| {
            ReplyBudget::scope(async move {
                // To read the same again takes nothing more.
                let admitted = (0..5).try_for_each(|_| budget.admit(bytes));
                tokio::time::sleep(Duration::from_secs(1)).await;
                admitted.is_ok()
            })
        };
        let light = 1 << 20;
        let admitted = join_all([heavy, heavy, heavy, light].map(task)).await;
        assert_eq!(admitted, [true, true, false, true]);
        assert!(task(heavy).await);
    }
}
