//! One member's worker: from a key in its queue to a decision, and to a task if that calls for one.

mod decide;
mod delays;
mod executor;
mod message;
mod queue;
mod receive;
mod replies;
mod retries;
mod running;
mod sync_states;
mod task;
#[cfg(test)]
mod tests;
mod watches;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use confed_api::{MemberCluster, Problem};
use confed_federated_store::{FederatedStore, Pool};
use confed_model::{Limits, MemberName, ObjectKey, Owner, Tuning};
use confed_planner::{Invalidation, Snapshot, copy::Body};
use tokio::time::Instant;

pub(crate) use self::{
    executor::Executor,
    message::{MemberChange, Message, WriteReport},
    queue::{Priority, Trigger},
    task::{DeletePermit, MemberService},
};
use self::{
    queue::Queue,
    retries::RetryTracker,
    running::RunningTasks,
    sync_states::{States, SyncStates},
    watches::Watches,
};
use crate::{
    deadlines::earliest, inbox::Inbox, metrics::MemberMetrics, pruning::Unwanted, turns::Tenant,
};

/// How often the gauges of a queue that is not moving are updated.
const GAUGE_INTERVAL: Duration = Duration::from_millis(500);

/// What a worker decides by.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) tuning: &'a Tuning,
    /// No task starts while the process is stopping.
    pub(crate) may_start: bool,
}

/// What lets all workers hold their equal records once.
#[derive(Default)]
pub(crate) struct Pools {
    states: Pool<States>,
    triggers: Pool<Trigger>,
}

pub(crate) struct Worker<S = Executor> {
    name: MemberName,
    /// Distinguishes this worker from earlier ones for a member of the same name.
    pub(crate) registration: u64,
    pub(crate) resource: Arc<MemberCluster>,
    pub(crate) watches: Watches,
    /// It is in the scheduler's run queue.
    pub(crate) is_runnable: bool,
    /// `None` while the registry cannot tell.
    availability: Option<Result<(), Problem>>,
    /// Set from the first time that the member is available.
    service: Option<Arc<S>>,
    store: Arc<FederatedStore>,
    inbox: Inbox<Message>,
    metrics: Arc<MemberMetrics>,

    states: SyncStates,
    queue: Queue,
    running: RunningTasks,
    retries: RetryTracker,
    /// Keys that may not be as the watch shows them, and so are read before they are written.
    unwatched: HashSet<ObjectKey>,
    /// For a key, the keys that wait until it is in the member.
    waiters: HashMap<ObjectKey, HashSet<ObjectKey>>,
    permits: HashMap<ObjectKey, DeletePermit>,
    /// While the member's windows are closed, the content to which drift is repaired.
    admitted: HashMap<ObjectKey, Body>,
    last_resync: Instant,
    /// The factor on this round's resync interval, so that members do not resync together.
    resync_jitter: f64,
    orphans_reported: bool,
}

impl<S: MemberService> Worker<S> {
    /// What it sends to `inbox` must come back through [`receive`](Self::receive).
    pub(crate) fn new(
        resource: Arc<MemberCluster>,
        registration: u64,
        store: Arc<FederatedStore>,
        pools: &Pools,
        metrics: Arc<MemberMetrics>,
        inbox: Inbox<Message>,
    ) -> Self {
        let name = MemberName::from(resource.metadata.name.as_deref().unwrap_or_default());
        Self {
            watches: Watches::new(name.clone(), Arc::clone(&store), inbox.wrapping(Message::Store)),
            name,
            registration,
            resource,
            is_runnable: false,
            availability: None,
            service: None,
            store,
            inbox,
            metrics,
            states: SyncStates::new(&pools.states),
            queue: Queue::new(&pools.triggers),
            running: RunningTasks::default(),
            retries: RetryTracker::default(),
            unwatched: HashSet::new(),
            waiters: HashMap::new(),
            permits: HashMap::new(),
            admitted: HashMap::new(),
            last_resync: Instant::now(),
            resync_jitter: resync_jitter(),
            orphans_reported: false,
        }
    }

    pub(crate) fn name(&self) -> &MemberName {
        &self.name
    }

    pub(crate) fn limits(&self, tuning: &Tuning) -> Limits {
        self.resource.spec.limits_or(tuning.limits)
    }

    pub(crate) fn states(&self) -> &SyncStates {
        &self.states
    }

    /// The member's service, also while it is unavailable.
    pub(crate) fn service(&self) -> Option<&Arc<S>> {
        self.service.as_ref()
    }

    /// The member's service, while it is available.
    pub(crate) fn available(&self) -> Option<&Arc<S>> {
        self.service().filter(|_| matches!(self.availability, Some(Ok(()))))
    }

    pub(crate) fn unreachable(&self) -> Option<&Problem> {
        self.availability.as_ref()?.as_ref().err()
    }

    pub(crate) fn knows_all_copies(&self) -> bool {
        self.service.is_some() && self.watches.has_all_copies()
    }

    /// Whether the member is being connected to or listed, so that what it holds will soon be known.
    pub(crate) fn is_syncing(&self, snapshot: &Snapshot) -> bool {
        let member = snapshot.member(self.name.as_str());
        let has_namespaces = member.is_some_and(|it| it.namespaces.is_some());
        self.availability
            .as_ref()
            .is_none_or(|it| it.is_ok() && self.watches.is_listing(has_namespaces))
    }

    pub(crate) fn running(&self) -> usize {
        self.running.len()
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(crate) fn connect(&mut self, service: S) {
        if self.available().is_none() {
            self.watches.restart_grace(Instant::now());
        }
        (self.service, self.availability) = (Some(Arc::new(service)), Some(Ok(())));
        self.retries.forget_failures();
        self.enqueue_known(Trigger::now(Priority::Low), |_| true);
    }

    /// With no `problem`, it is not known whether the member can be used.
    pub(crate) fn disconnect(&mut self, problem: Option<Problem>) {
        self.availability = problem.map(Err);
        self.watches.restart_grace(Instant::now());
    }

    /// Queues `key`. If its task is running, it is decided again when that ends.
    fn enqueue(&mut self, key: &ObjectKey, trigger: Trigger) {
        if !self.running.defer(key, trigger) {
            let tenant = self.states.states(key).last().map(|(owner, _)| Tenant::of(owner));
            self.queue.push(key, tenant.unwrap_or_default(), trigger);
        }
    }

    /// Queues the known keys that `pick` chooses.
    fn enqueue_known(&mut self, trigger: Trigger, pick: impl Fn(&ObjectKey) -> bool) {
        let keys: Vec<_> = self.states.keys().filter(|key| pick(key)).cloned().collect();
        keys.iter().for_each(|key| self.enqueue(key, trigger));
    }

    /// Queues the keys that a change to a plan has touched.
    pub(crate) fn invalidation(
        &mut self,
        invalidation: &Invalidation,
        trigger: Trigger,
        now: Instant,
    ) {
        let unwanted: Vec<_> = self
            .states
            .unwanted(&invalidation.owner)
            .filter(|_| invalidation.unwanted)
            .cloned()
            .collect();
        for key in invalidation.keys.iter() {
            self.states.set_pending(key, &invalidation.owner, now);
            self.retries.reset_backoff(key, now);
            self.permits.remove(key);
            self.enqueue(key, trigger);
        }
        for key in &unwanted {
            self.permits.remove(key);
            self.enqueue(key, Trigger::new(Priority::Low, now));
        }
    }

    /// `None` while `owner` wants its copy at `key`, or the delete is in progress.
    pub(crate) fn unwanted(
        &self,
        key: &ObjectKey,
        owner: &Owner,
        now: Instant,
    ) -> Option<Unwanted> {
        let is_idle = !self.permits.contains_key(key) && self.running.get(key).is_none();
        let since = self.states.unwanted_since(key, owner).filter(|_| is_idle)?;
        Some(Unwanted { since, backoff: self.retries.backed_off(key, now) })
    }

    pub(crate) fn permit_delete(&mut self, key: &ObjectKey, permit: DeletePermit) {
        self.permits.insert(key.clone(), permit);
        self.enqueue(key, Trigger::now(Priority::Low));
    }

    pub(crate) fn next_deadline(&self, tuning: &Tuning, now: Instant) -> Instant {
        let resync = self.last_resync + tuning.resync.mul_f64(self.resync_jitter);
        let watches = self.available().and(self.watches.next_deadline());
        let gauges = self.has_work().then(|| now + GAUGE_INTERVAL);
        earliest([self.retries.next_deadline(now), watches, gauges]).unwrap_or(resync).min(resync)
    }

    /// Queues the retries and the resync that are due. Returns whether a watch has a new problem.
    pub(crate) fn run_timers(&mut self, tuning: &Tuning, now: Instant) -> bool {
        for (key, trigger) in self.retries.take_due(now) {
            self.enqueue(
                &key,
                Trigger { priority: trigger.priority.max(Priority::Normal), ..trigger },
            );
        }
        if now >= self.last_resync + tuning.resync.mul_f64(self.resync_jitter) {
            (self.last_resync, self.resync_jitter) = (now, resync_jitter());
            // A resync would only make a catch-up longer, and hold every key a second time.
            if !self.queue.is_catching_up() {
                self.enqueue_known(Trigger::new(Priority::Low, now), |_| true);
            }
            self.retries.forget_old(now);
            self.service.iter().for_each(|service| service.forget_namespaces());
        }
        let age = self.queue.oldest().map(|since| now - since).unwrap_or_default();
        self.metrics.set_queue(self.queue.len(), age);
        self.available().is_some() && self.watches.report_failures(now)
    }

    /// The owners whose copies changed state since the last call, and whether each has any left.
    pub(crate) fn take_changed(&mut self) -> Vec<(Owner, bool)> {
        let changed = self.states.take_changed();
        self.orphans_reported &= changed.is_empty();
        changed
    }

    /// How many copies have lost their owner, once after each change and when all keys are decided.
    pub(crate) fn take_orphan_count(&mut self, snapshot: &Snapshot) -> Option<u32> {
        let is_settled =
            !self.has_work() && self.available().is_some() && !self.is_syncing(snapshot);
        let is_due = is_settled && !std::mem::replace(&mut self.orphans_reported, true);
        is_due.then(|| self.states.orphans())
    }

    /// Decides about the next key, and returns whether there was one. While `most_tasks` are
    /// running, keys stay in the queue, so that an edit can still go ahead of them.
    pub(crate) fn decide_next(&mut self, context: Context, most_tasks: usize) -> bool {
        let has_room = self.running.has_room(most_tasks) || self.available().is_none();
        let next = has_room.then(|| self.queue.pop()).flatten();
        next.map(|(key, trigger)| self.decide(context, &key, trigger, None)).is_some()
    }
}

fn resync_jitter() -> f64 {
    0.75 + fastrand::f64() / 2.0
}
