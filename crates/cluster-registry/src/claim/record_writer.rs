//! The task that keeps the host's [`ProgressRecord`]: one Lease, and one write for any number of members.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use confed_client::{Cause, Cluster, Error, Gate, Query, Typed, WatchEvent};
use confed_model::ResourceVersion;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::{Instant, sleep_until};

use super::{
    lease::new_lease,
    record::{Mark, MarkStatus, ProgressRecord, RECORD},
};
use crate::{Options, cluster_id, context::Context, error::is_refusal, signals::Signals};

/// How long after a write the mark moves, so that a burst of writes shares one.
const SETTLE: Duration = Duration::from_millis(250);
/// The least time between two marks.
const SPACING: Duration = Duration::from_secs(2);
/// Stretches [`SPACING`], so that a big fleet gets at most 50 marks a second in all.
const SPACING_PER_MEMBER: Duration = Duration::from_millis(20);
/// How often the record is read, because a watch on a restored etcd may just stay silent.
const RECHECK: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

const LEASE: &str = "confed-progress";

pub(super) async fn read(host: &Cluster, namespace: &str) -> Result<Option<Lease>, Error> {
    let step = || format!("cannot read {} on the host", Lease::key(namespace, LEASE));
    host.api(namespace).get(LEASE).await.map_err(|error| error.during(step()))
}

/// Runs until it is aborted.
pub(crate) async fn write_record(context: Arc<Context>) {
    let query = Query::object(&Lease::key(&context.options.namespace, LEASE)).at_version("v1");
    let mut events = context.options.host.watch(query, context.options.watch_metrics.clone());
    let now = Instant::now();
    let mut writer = RecordWriter {
        context: &context,
        run: fastrand::u64(..),
        lease: None,
        next_read: now,
        next_mark: now,
        not_before: now,
        settled: None,
        batch: Vec::new(),
    };
    loop {
        let next = writer.step().await;
        tokio::select! {
            () = sleep_until(next) => {}
            () = context.record_handle.wake.notified() => {}
            Some(event) = events.next() => writer.observe(&event),
        }
    }
}

struct RecordWriter<'a> {
    context: &'a Context,
    run: u64,
    /// The Lease as it was last read or written.
    lease: Option<Lease>,
    next_read: Instant,
    next_mark: Instant,
    not_before: Instant,
    /// When the writes that wait for a mark have settled.
    settled: Option<Instant>,
    /// The members that the next mark is for, each with its count of writes.
    batch: Vec<(Arc<Signals>, u64)>,
}

impl RecordWriter<'_> {
    fn observe(&mut self, event: &WatchEvent) {
        let known = self.lease.as_ref().map(Lease::stored_version);
        if !matches!(event, WatchEvent::Applied(it) if Some(ResourceVersion::of(it)) == known) {
            self.next_read = Instant::now();
        }
    }

    /// Does what is due, and returns when there is more.
    async fn step(&mut self) -> Instant {
        if Instant::now() < self.not_before {
            return self.not_before;
        }
        let outcome = self.work().await;
        self.context.record_handle.view.send_if_modified(|view| match &outcome {
            Ok(_) => view.refused.take().is_some(),
            Err(error) if is_refusal(error) => view.refused.replace(error.clone()).is_none(),
            // A busy host is still the same host. One that went away may come back restored.
            Err(error) => match error.cause() {
                Cause::Timeout | Cause::Throttled | Cause::Conflict | Cause::Withheld => false,
                _ => view.record.take().is_some(),
            },
        });
        outcome.unwrap_or_else(|error| {
            tracing::debug!(%error, "cannot read or write the host's progress record");
            (self.next_read, self.not_before) = (Instant::now(), Instant::now() + RETRY);
            self.not_before
        })
    }

    async fn work(&mut self) -> Result<Instant, Error> {
        let record_handle = &self.context.record_handle;
        if self.next_read <= Instant::now() || record_handle.view.borrow().record.is_none() {
            if !self.verify().await? {
                return Ok(Instant::now() + Gate::POLL);
            }
            self.next_read = Instant::now() + RECHECK;
        }
        let now = Instant::now();
        let first = record_handle.first_mark_wanted.load(SeqCst) && self.record().mark().is_none();
        if !first && self.batch.is_empty() && record_handle.queue.lock().is_empty() {
            return Ok(self.next_read);
        }
        let due = self.next_mark.max(*self.settled.get_or_insert(now + SETTLE));
        if now < due && !first && !record_handle.flushing.load(SeqCst) {
            return Ok(due.min(self.next_read));
        }
        if !self.context.options.gate.is_open() {
            return Ok(now + Gate::POLL);
        }
        self.advance().await?;
        Ok(Instant::now())
    }

    /// Reads the record, and voids its marks if it lacks one. False if that write has to wait.
    async fn verify(&mut self) -> Result<bool, Error> {
        let Context { options: Options { host, namespace, .. }, record_handle, .. } = self.context;
        let known = record_handle.view.borrow().host_id.clone();
        let host_id = match known {
            Some(id) => id,
            None => {
                cluster_id(host).await.map_err(|it| it.during("cannot read the host's ID"))?.into()
            }
        };
        let checked = record_handle.view.borrow().unknown_marks.len();
        let lease = read(host, namespace).await?;
        // This process's own last mark shows a restore that happens while it runs.
        let remembered = self.record().mark();
        self.lease = lease;
        let record = self.record();
        let lost = |mark: &Mark| record.status_of(*mark) == MarkStatus::Lost;
        let unknown_marks = record_handle.view.borrow().unknown_marks[..checked].to_vec();
        if let Some(lost_mark) = unknown_marks.into_iter().chain(remembered).find(lost) {
            record_handle.view.send_if_modified(|view| {
                if !view.unknown_marks.contains(&lost_mark) {
                    view.unknown_marks.push(lost_mark);
                }
                view.record.take().is_some()
            });
            if !self.context.options.gate.is_open() {
                return Ok(false);
            }
            let now = Timestamp::now().as_second().unsigned_abs();
            self.store(&record.restarted(lost_mark, self.run, now)).await?;
            tracing::warn!(
                "the host was restored from a backup; run `confed takeover` to write again"
            );
            return Box::pin(self.verify()).await;
        }
        record_handle.view.send_if_modified(|view| {
            view.unknown_marks.drain(..checked);
            view.host_id = Some(host_id);
            view.unknown_marks.is_empty() && view.record.replace(record.clone()) != Some(record)
        });
        Ok(true)
    }

    /// Records a mark, and hands it to the members that were written to.
    async fn advance(&mut self) -> Result<(), Error> {
        let record_handle = &self.context.record_handle;
        for member in record_handle.queue.lock().drain(..) {
            member.progress.queued.store(false, SeqCst);
            let writes = member.progress.noted.load(SeqCst);
            self.batch.push((member, writes));
        }
        let first = self.record().mark().is_none();
        self.store(&self.record().advanced(self.run)).await?;
        // Read back, because a new Lease has only now got the UID that signs its marks.
        let record = self.record();
        record_handle.view.send_if_modified(|view| {
            view.record.iter_mut().for_each(|known| known.clone_from(&record));
            first
        });
        if !self.batch.is_empty() {
            let members = u32::try_from(record_handle.fleet_size.load(SeqCst)).unwrap_or(u32::MAX);
            self.next_mark = Instant::now() + SPACING.max(SPACING_PER_MEMBER * members);
        }
        self.settled = None;
        for (member, writes) in self.batch.drain(..) {
            member.progress.recorded.store(writes, SeqCst);
            member.wake.notify_one();
        }
        Ok(())
    }

    fn record(&self) -> ProgressRecord {
        ProgressRecord::of(self.lease.as_ref())
    }

    async fn store(&mut self, record: &ProgressRecord) -> Result<(), Error> {
        let mut lease = self.lease.clone().unwrap_or_else(|| new_lease(LEASE, "progress"));
        lease.annotate(RECORD, serde_json::json!(record).to_string());
        let Options { host, namespace, .. } = &self.context.options;
        let step = || format!("cannot write {} on the host", Lease::key(namespace, LEASE));
        self.lease = Some(host.api(namespace).save(&lease).await.map_err(|it| it.during(step()))?);
        Ok(())
    }
}
