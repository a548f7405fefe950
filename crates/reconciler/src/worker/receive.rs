//! What a worker does with a message: a change in the store, a failed request or the end of a task.

use std::time::Duration;

use confed_api::{Problem, Reason};
use confed_client::{Cause, Error};
use confed_cluster_registry::Stream;
use confed_federated_store::StoreEvent;
use confed_live::member::denies_kind;
use confed_model::{Kind, ObjectKey, Outcome, marks};
use confed_planner::{copy::observe, not_granted};
use tokio::time::Instant;

use super::{
    Context, MemberChange, MemberService, Message, Priority, Trigger, Worker, WriteReport,
    task::Done,
};

/// How long a copy whose host namespace is gone is left before that is checked again.
const NOT_PRUNED_RECHECK: Duration = Duration::from_secs(600);

impl<S: MemberService> Worker<S> {
    pub(crate) fn receive(&mut self, context: Context, message: Message) -> Option<MemberChange> {
        let write = match message {
            Message::Store(event) => return self.on_store_event(event),
            Message::RequestFailed(key, outcome, error) => self.on_failure(key, outcome, error),
            Message::TaskEnded(key, result) => self.on_done(context, key, result),
        };
        write.map(MemberChange::Write)
    }

    pub(super) fn on_store_event(&mut self, event: StoreEvent) -> Option<MemberChange> {
        let (stream, error) = match event {
            StoreEvent::Changed(key) => {
                self.enqueue(&key, Trigger { after_change: true, ..Trigger::now(Priority::High) });
                return None;
            }
            StoreEvent::JobDeleted { job, end } => {
                self.service().inspect(|service| service.note_deleted_job(&job, end));
                return self.on_store_event(StoreEvent::Changed(job));
            }
            StoreEvent::Namespace(name, labels) => {
                return Some(MemberChange::Namespace(name, labels));
            }
            StoreEvent::Namespaces(all) => {
                let is_current = self.watches.is_open(&Stream::Namespaces);
                return is_current.then_some(MemberChange::Namespaces(all));
            }
            StoreEvent::Synced(stream) => (stream, None),
            StoreEvent::Failed(stream, error) => (stream, Some(error)),
        };
        let catch_up = Trigger::now(Priority::Low);
        self.watches.set_error(&stream, error.clone(), catch_up.since);
        let Stream::Copies(kind) = stream else { return Some(MemberChange::Watches) };
        if error.is_none() || !self.watches.is_synced(&kind) {
            self.enqueue_known(catch_up, |key| *key.kind() == kind);
        }
        if let Some(error) = error {
            self.probe_after(&error);
            return Some(MemberChange::Watches);
        }
        self.store.keys(&self.name, &kind).iter().for_each(|key| self.enqueue(key, catch_up));
        let is_listed =
            [Kind::config_map(), Kind::secret()].iter().all(|it| self.watches.is_synced(it));
        Some(if is_listed { MemberChange::Listed } else { MemberChange::Watches })
    }

    /// Has the registry probe the member, if `error` suggests that it is gone.
    fn probe_after(&self, error: &Error) {
        if error.cause().is_unreachable() || error.cause() == Cause::Unauthorized {
            self.service().inspect(|service| service.probe());
        }
    }

    fn on_failure(&self, key: ObjectKey, outcome: Outcome, error: Error) -> Option<WriteReport> {
        self.probe_after(&error);
        // An immutable copy is replaced, which is no failure. If that cannot be done, the status says so.
        if was_stale(&error) || matches!(error.cause(), Cause::Withheld | Cause::Immutable) {
            return None;
        }
        // A rollout logs its own requests, once for all their retries.
        let is_own = self.running.get(&key).is_some() || key.kind().as_str() == "Namespace";
        if is_own && self.retries.should_log(&key) {
            tracing::warn!(member = %self.name, object = %key, operation = outcome.verb(), %error, "a request failed");
        }
        let owner = self.running.get(&key)?.owner.clone()?;
        Some(WriteReport { owner, key, outcome, error: Some(error) })
    }

    /// Records the result of the task for `key`, and decides again. Returns what it wrote, if anything.
    fn on_done(
        &mut self,
        context: Context,
        key: ObjectKey,
        result: Result<Done, Error>,
    ) -> Option<WriteReport> {
        let running = self.running.remove(&key)?;
        let (name, store, now) = (&self.name, &self.store, Instant::now());
        let forget_copy =
            || running.seen.into_iter().for_each(|version| store.record_gone(name, &key, version));
        let mut fail = |problem, at_least| _ = self.retries.fail(&key, problem, at_least, now);
        let (mut trigger, mut live, mut outcome) = (running.trigger, None, Outcome::Unchanged);
        match result {
            Ok(Done::Read(read)) => {
                let federation = &context.snapshot.installation().federation;
                match read.object.clone().and_then(|object| observe(federation, &key, object)) {
                    Some(copy) => store.record(name, &key, copy, None),
                    None => forget_copy(),
                }
                live = Some(read);
            }
            Ok(Done::Wrote { copy: None, .. }) => {
                forget_copy();
                let message =
                    format!("the member's admission removes the label {}", marks::FEDERATION);
                fail(Some(Problem::new(Reason::MarksRemoved, message)), Duration::ZERO);
                self.unwatched.insert(key.clone());
            }
            Ok(Done::Wrote { outcome: wrote, copy: Some(copy), verification }) => {
                store.record(name, &key, copy, verification);
                if trigger.from_host && wrote != Outcome::Unchanged {
                    self.metrics.observe_delay(now - trigger.since);
                }
                // If the same content has to be written yet again, something is undoing it.
                trigger = Trigger { after_change: true, ..Trigger::new(trigger.priority, now) };
                outcome = wrote;
            }
            Ok(Done::Deleted) => {
                forget_copy();
                outcome = Outcome::Deleted;
            }
            Ok(Done::DeletedToRecreate) => {
                self.unwatched.insert(key.clone());
                outcome = Outcome::Replaced;
            }
            Ok(Done::NotPruned) => {
                let message = "the source's namespace on the host is gone or terminating; `confed prune` deletes the copy";
                fail(Some(Problem::new(Reason::NotPruned, message)), NOT_PRUNED_RECHECK);
            }
            Err(error) if was_stale(&error) => {
                fail(None, Duration::ZERO);
                self.unwatched.insert(key.clone());
            }
            Err(error) if denies_kind(&error, key.kind()) => {
                fail(Some(not_granted()), Duration::ZERO)
            }
            Err(error) => {
                fail(Some(Problem::new(error.cause().reason(), error.to_string())), Duration::ZERO)
            }
        }
        let owner = running.owner.filter(|_| outcome != Outcome::Unchanged);
        if let Some(owner) = &owner {
            tracing::debug!(member = %name, object = %key, propagation = %owner, operation = outcome.verb(), "wrote");
            self.retries.forget_failure(&key);
            self.retries.end_streak();
        }
        if let Some(again) = running.again {
            trigger.merge(again);
            if again.from_host {
                self.retries.reset_backoff(&key, now);
            }
        }
        self.decide(context, &key, trigger, live);
        Some(WriteReport { owner: owner?, key, outcome, error: None })
    }
}

/// Whether a request failed only because the object was not as it had been seen.
fn was_stale(error: &Error) -> bool {
    error.cause().is_race() || error.cause() == Cause::NotFound
}
