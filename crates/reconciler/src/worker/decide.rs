//! From one key to its sync state, and to the task that it needs.

use std::{collections::HashMap, sync::Arc};

use confed_api::{Problem, Reason};
use confed_client::Cause;
use confed_cluster_registry::Stream;
use confed_model::{ObjectKey, Observation, Owner, ResourceVersion};
use confed_planner::{Live, Member, Snapshot, Step, SyncState, not_granted};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Context, MemberService, Message, Priority, Trigger, Worker,
    delays::{Delay, await_definition, delay, explain},
    running::Running,
    task::Task,
};

impl<S: MemberService> Worker<S> {
    /// The copy that `step` waits for, if it writes an object from a bundle.
    fn awaited_in_bundle(
        &self,
        snapshot: &Snapshot,
        member: &Member,
        key: &ObjectKey,
        step: Option<&Step>,
    ) -> Option<Delay> {
        let Step::Write(write) = step? else { return None };
        let state = |other: &ObjectKey| {
            let sync_state = self.states.state(other, &write.owner)?.sync_state;
            let exists = || matches!(self.store.get(&self.name, other), Observation::Present(_));
            Some((sync_state, sync_state == SyncState::Failed && exists()))
        };
        let plan = snapshot.plan(&write.owner).filter(|_| write.is_unpacked())?;
        plan.awaited_copy(member, key, state).map(Delay::For)
    }

    /// Decides about one key, records its sync state, and starts the task that it needs.
    pub(super) fn decide(
        &mut self,
        context: Context,
        key: &ObjectKey,
        trigger: Trigger,
        live: Option<Live>,
    ) {
        let Some(member) = context.snapshot.member(self.name.as_str()) else { return };
        let now = Instant::now();
        let observation = self.store.get(&self.name, key);
        if member.closed.is_none() {
            self.admitted = HashMap::new();
        }
        let admitted = self.admitted.get(key);
        let decision = context.snapshot.decide_with_admitted(
            member,
            key,
            &observation,
            live.as_ref(),
            admitted,
        );
        self.admitted.extend(decision.admitted.map(|body| (key.clone(), body)));
        let (mut step, mut states) = (decision.step, decision.states);
        let poll_at = now + context.tuning.poll_interval.mul_f64(0.75 + fastrand::f64() / 4.0);

        if decision.unwatched && step.is_none() {
            self.unwatched.insert(key.clone());
            self.retries.wake_at(key, poll_at, Trigger::new(Priority::Low, poll_at));
        } else if live.is_none() && self.unwatched.contains(key) && step.is_some() {
            step = step.map(Step::into_inspection);
        } else {
            self.unwatched.remove(key);
        }

        let is_available = self.available().is_some();
        let awaited = self.awaited_in_bundle(context.snapshot, member, key, step.as_ref());
        let Self { watches, states: known, retries, .. } = self;
        let delay = |step| delay(context.snapshot, watches, known, retries, key, step, trigger);
        let step_now = step.as_ref().filter(|_| is_available);
        let waiting = match awaited.filter(|_| is_available).or_else(|| step_now.and_then(delay)) {
            Some(Delay::Until(when, state)) => {
                self.retries.wake_at(key, when, trigger);
                Some(state)
            }
            Some(Delay::For(need)) => {
                let message = format!("the copy is written once {need} is in the member");
                self.waiters.entry(need).or_default().insert(key.clone());
                self.retries.wake_at(key, poll_at, trigger);
                Some(Some(
                    SyncState::Pending.because(Problem::new(Reason::WaitingForDependency, message)),
                ))
            }
            None => None,
        };
        let unwanted = states.iter().any(|(_, state)| state.sync_state == SyncState::Unwanted);
        if step.is_none() && !unwanted {
            self.retries.forget_failure(key);
        }
        let unknown = (observation == Observation::Unknown).then(|| key.kind().clone());
        let unwatchable = unknown.and_then(|kind| self.watches.error(&Stream::Copies(kind)));
        if unwatchable.is_some_and(|error| error.cause() == Cause::KindMissing) {
            await_definition(context.snapshot, &self.name, key, &mut states);
        }
        let unwatchable = unwatchable.map(|error| match error.cause() {
            Cause::Forbidden => not_granted(),
            cause => Problem::new(cause.reason(), format!("cannot watch {}: {error}", key.kind())),
        });
        // While new content is on its way, a status must not blame it for the old content's failure.
        let is_new_attempt =
            is_available && step.is_some() && waiting.is_none() && self.retries.is_outdated(key);
        let failure =
            unwatchable.as_ref().or_else(|| self.retries.problem(key).filter(|_| !is_new_attempt));
        let rereading = is_available && matches!(step, Some(Step::Inspect(_)));
        let last = if rereading { self.states.states(key) } else { &[] };
        explain(&mut states, waiting.clone().flatten(), failure, last);
        let has_failed = states.iter().any(|(_, state)| state.sync_state == SyncState::Failed);
        self.states.record(key, states, now);
        if step.is_none() || has_failed {
            for waiter in self.waiters.remove(key).into_iter().flatten() {
                self.enqueue(&waiter, Trigger::new(trigger.priority, now));
            }
        }

        let seen = match observation {
            Observation::Present(copy) => Some(copy),
            Observation::Absent | Observation::Unknown => None,
        };
        let permit =
            self.permits.remove(key).filter(|_| unwanted && member.why_read_only().is_none());
        let (task, owner) = match (step, permit.zip(seen.as_ref())) {
            (Some(_), _) if waiting.is_some() => return,
            (Some(Step::Write(write)), _) => {
                let owner = write.owner.clone();
                (Task::Step(Step::Write(write)), Some(owner))
            }
            (Some(step), _) => (Task::Step(step), None),
            (None, Some((permit, copy))) if permit.is_valid_for(copy, now) => {
                (Task::Prune(permit), Some(copy.owner.clone()))
            }
            (None, _) => return,
        };
        if context.may_start {
            self.start(key, task, trigger, owner, seen.map(|copy| copy.version));
        }
    }

    /// Runs `task`, if the member is available. Its end comes back as a message.
    fn start(
        &mut self,
        key: &ObjectKey,
        task: Task,
        trigger: Trigger,
        owner: Option<Owner>,
        seen: Option<ResourceVersion>,
    ) {
        let Some(service) = self.available().map(Arc::clone) else { return };
        let bytes = if let Task::Step(Step::Write(write)) = &task { write.body.size() } else { 0 };
        let (inbox, target) = (self.inbox.clone(), key.clone());
        let _task = AbortOnDropHandle::new(tokio::spawn(async move {
            let result = service.run(&target, task).await;
            inbox.send(Message::TaskEnded(target, result));
        }));
        self.running.insert(key, Running { _task, trigger, owner, seen, bytes, again: None });
    }
}
