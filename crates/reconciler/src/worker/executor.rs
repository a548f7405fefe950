//! Carries out one step in one member. It decides nothing.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use confed_client::{Backoff, Cause, Cluster, Error, Query, Typed};
use confed_cluster_registry::Connection;
use confed_federated_updater::MemberUpdater;
use confed_live::member::{
    self as requests, MemberApi, Rehearsed, Remedy, diagnose, get, rehearse,
};
use confed_model::{Action, Kind, ObjectKey, Operation, Outcome, WARNINGS, budget::weight, marks};
use confed_planner::{
    Inspection, JobEnd, Live, Step, Write, copy::observe, is_being_established, is_definition,
    source_namespace_exists,
};
use k8s_openapi::api::core::v1::Namespace;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::OnceCell,
    time::{sleep, timeout},
};

use super::{
    replies::ReplyBudget,
    task::{DeletePermit, Done, MemberService, Task},
};

const RECREATE_ATTEMPTS: usize = 10;
/// How long a new CRD holds back the rest of its bundle. A cluster with several API servers takes 5 s.
const ESTABLISHED_WITHIN: Duration = Duration::from_secs(15);

/// Sends the requests of one member's tasks.
pub(crate) struct Executor {
    pub(crate) connection: Connection,
    pub(crate) updater: MemberUpdater,
    host: Cluster,
    federation: String,
    replies: ReplyBudget,
    /// The namespaces that are known to exist, so that each is looked for once.
    namespaces: Mutex<HashMap<String, Arc<OnceCell<()>>>>,
    /// The workloads that a HorizontalPodAutoscaler was seen to have.
    autoscaled: Mutex<HashSet<ObjectKey>>,
    /// The deleted Jobs whose record does not tell that they were interrupted, or had failed.
    ended_jobs: Mutex<HashMap<ObjectKey, JobEnd>>,
}

impl MemberService for Executor {
    fn run(&self, key: &ObjectKey, task: Task) -> impl Future<Output = Result<Done, Error>> + Send {
        ReplyBudget::scope(async move {
            match task {
                Task::Step(Step::Write(write)) => self.write(key, write).await,
                Task::Step(Step::Inspect(it)) => Box::pin(self.inspect(key, &it)).await,
                Task::Step(_) => {
                    Err(Error::new(Cause::Invalid, "the planner asked for an unknown step"))
                }
                Task::Prune(permit) => Box::pin(self.prune(key, &permit)).await,
            }
        })
    }

    fn forget_namespaces(&self) {
        self.namespaces.lock().clear();
    }

    fn probe(&self) {
        self.connection.suspect();
    }

    fn note_deleted_job(&self, job: &ObjectKey, end: JobEnd) {
        if end == JobEnd::Complete {
            self.ended_jobs.lock().remove(job);
        } else {
            self.ended_jobs.lock().insert(job.clone(), end);
        }
    }
}

impl MemberApi for Executor {
    async fn send(&self, operation: Operation) -> Result<Value, Error> {
        let writes = operation.writes();
        let reply = self.updater.run(operation).await?;
        if writes {
            self.connection.note_write();
        }
        self.replies.admit(weight(&reply))?;
        Ok(reply)
    }

    async fn collect(&self, query: &Query) -> Result<Vec<Value>, Error> {
        self.connection.cluster.collect_within(query, |bytes| self.replies.admit(bytes)).await
    }
}

impl Executor {
    pub(crate) fn new(
        connection: Connection,
        updater: MemberUpdater,
        host: Cluster,
        federation: &str,
    ) -> Self {
        let (federation, (replies, namespaces, autoscaled, ended_jobs)) =
            (federation.into(), Default::default());
        Self { connection, updater, host, federation, replies, namespaces, autoscaled, ended_jobs }
    }

    async fn write(&self, key: &ObjectKey, mut write: Box<Write>) -> Result<Done, Error> {
        self.replies.admit(write.live().map_or(0, weight))?;
        if write.create_namespace {
            self.ensure_namespace(key.namespace()).await?;
        }
        // A Job that cannot be recorded would run again each time that it has expired.
        if let Some(entry) = write.job_record().filter(|_| write.starts_expiring_job()) {
            let record = Box::pin(get(self, entry.read())).await?;
            let dry_run = entry.write(record.as_ref(), &Value::Null).dry_run();
            Box::pin(self.send(dry_run)).await.map_err(|error| {
                let message =
                    format!("the Job is not created, since its run cannot be recorded: {error}");
                Error::new(error.cause(), message)
            })?;
        }
        if write.needs_dry_run() {
            write = match Box::pin(rehearse(self, write.clone())).await? {
                Rehearsed::Send(write) => write,
                Rehearsed::Needless(verification) => {
                    let (copy, verification) = (write.seen().cloned(), Some(verification));
                    let expires = copy.as_ref().is_some_and(|it| it.expires);
                    if let Some(job) = write.live().filter(|_| expires) {
                        Box::pin(self.record_job(key, &write, job)).await?;
                    }
                    return Ok(Done::Wrote { outcome: Outcome::Unchanged, copy, verification });
                }
            };
        }
        let reply = match self.attempt(&mut write).await {
            Err(error) if error.cause() == Cause::NamespaceMissing && write.create_namespace => {
                self.namespaces.lock().remove(key.namespace());
                self.ensure_namespace(key.namespace()).await?;
                self.send(write.operation.clone()).await?
            }
            Err(error) => return Box::pin(self.recover(key, write, error)).await,
            Ok(reply) => reply,
        };
        if write.is_unpacked() && is_definition(key.kind()) && is_being_established(&reply) {
            let _ = timeout(ESTABLISHED_WITHIN, Box::pin(self.established(key))).await;
        }
        self.wrote(key, &write, write.operation.action.outcome(), reply).await
    }

    /// Waits until the member serves the kind that the CRD at `key` defines, or it is clear that it will not.
    async fn established(&self, key: &ObjectKey) {
        let mut backoff = Backoff::between(Duration::from_millis(50), Duration::from_secs(1));
        loop {
            sleep(backoff.pause()).await;
            let read = get(self, Operation::new(key.clone(), Action::Read)).await;
            if !read.is_ok_and(|found| found.as_ref().is_some_and(is_being_established)) {
                return;
            }
        }
    }

    async fn attempt(&self, write: &mut Write) -> Result<Value, Error> {
        if let Some(refusal) = write.known_refusal() {
            return Err(Error::new(Cause::Immutable, refusal));
        }
        if let Some(preparation) = write.preparation() {
            *write = write.after(self.send(preparation).await?);
        }
        let reply = self.send(write.operation.clone()).await?;
        if !write.needs_second_apply(&reply) {
            return Ok(reply);
        }
        *write = write.after(reply);
        self.send(write.operation.clone()).await
    }

    /// Takes over fields or recreates the copy after a write was refused, where that is allowed.
    async fn recover(
        &self,
        key: &ObjectKey,
        write: Box<Write>,
        refusal: Error,
    ) -> Result<Done, Error> {
        let replacement = match diagnose(self, &write, refusal).await? {
            Remedy::Reclaim(mut write) => {
                let reply = self.attempt(&mut write).await?;
                return self.wrote(key, &write, Outcome::Updated, reply).await;
            }
            Remedy::Recreate(refusal) => write.replacement().ok_or(refusal)?,
        };
        let (mut delete, live) = (replacement.delete, write.live().unwrap_or(&Value::Null));
        delete.action = requests::sparing_claims(self, key, live, delete.action).await?;
        self.send(delete).await?;
        // An object whose dependents stay lasts until the garbage collector has released them.
        for _ in 0..RECREATE_ATTEMPTS {
            match self.send(replacement.create.clone()).await {
                Ok(reply) => return self.wrote(key, &write, Outcome::Replaced, reply).await,
                Err(error) if matches!(error.cause(), Cause::Conflict | Cause::AlreadyExists) => {
                    sleep(Duration::from_millis(500)).await;
                }
                Err(_) => break,
            }
        }
        // The next attempt finds the name free, or tells why the create fails.
        Ok(Done::DeletedToRecreate)
    }

    async fn wrote(
        &self,
        key: &ObjectKey,
        write: &Write,
        outcome: Outcome,
        mut reply: Value,
    ) -> Result<Done, Error> {
        let warning = reply.as_object_mut().and_then(|reply| reply.remove(WARNINGS));
        let Some(mut copy) = observe(&self.federation, key, reply.clone()) else {
            return Ok(Done::Wrote { outcome, copy: None, verification: None });
        };
        let verification = write.verification_in(&copy, &reply);
        if verification.is_some() && copy.expires {
            Box::pin(self.record_job(key, write, &reply)).await?;
        }
        if let Some(note) = verification
            .and_then(|_| write.record_warning(warning.as_ref().and_then(Value::as_str), &reply))
        {
            let noted = observe(&self.federation, key, self.send(note).await?);
            // Someone may have changed the copy in between, and the trust is not for that.
            copy = noted.filter(|noted| noted.content == copy.content).unwrap_or(copy);
        }
        Ok(Done::Wrote { outcome, copy: Some(copy), verification })
    }

    /// Records that `job` was started, since nothing else will show that once it has expired.
    async fn record_job(&self, key: &ObjectKey, write: &Write, job: &Value) -> Result<(), Error> {
        let Some(entry) = write.job_record() else { return Ok(()) };
        self.ended_jobs.lock().remove(key);
        let mut record = get(self, entry.read()).await?;
        if record.is_none() {
            let created = self.send(entry.write(None, job)).await;
            if Error::unless(Cause::AlreadyExists, created)?.is_some() {
                return Ok(());
            }
            // Another Job of the namespace created the record first.
            record = get(self, entry.read()).await?;
        }
        if !record.as_ref().is_some_and(|record| entry.is_in(record)) {
            self.send(entry.write(record.as_ref(), job)).await?;
        }
        Ok(())
    }

    async fn inspect(&self, key: &ObjectKey, inspection: &Inspection) -> Result<Done, Error> {
        let read = Operation::new(key.clone(), Action::Read).at_version(&inspection.version);
        let mut live = requests::inspect(self, key, get(self, read).await?, inspection).await?;
        let end = self.ended_jobs.lock().get(key).copied().filter(|_| live.object.is_none());
        match (end, &inspection.job_record) {
            (Some(JobEnd::Interrupted), _) => live.job_started = Some(false),
            (Some(JobEnd::Failed), Some(entry)) if live.job_started == Some(true) => {
                let record = get(self, entry.read()).await?;
                if let Some(record) = record.filter(|record| !entry.has_failed_in(record)) {
                    self.send(entry.write_failure(&record)).await?;
                }
                self.ended_jobs.lock().remove(key);
                live.job_failed = true;
            }
            _ => {}
        }
        // An autoscaler's `managedFields` entry outlasts it, under a name that varies by distribution.
        if live.has_horizontal_autoscaler {
            self.autoscaled.lock().insert(key.clone());
        } else if live.autoscaled && self.autoscaled.lock().contains(key) {
            live.autoscaled = false;
        } else {
            self.autoscaled.lock().remove(key);
        }
        Ok(Done::Read(live))
    }

    async fn prune(&self, key: &ObjectKey, permit: &DeletePermit) -> Result<Done, Error> {
        let (version, namespaces) = (permit.version, &permit.living_namespaces);
        match get(self, Operation::new(key.clone(), Action::Read)).await? {
            Some(copy) if !source_namespace_exists(&copy, |name| namespaces.contains(name)) => {
                Ok(Done::NotPruned)
            }
            Some(copy) if requests::delete(self, key, &copy, version).await? => Ok(Done::Deleted),
            // It is gone, or its pods are stopping and pruning comes back to it.
            copy => Ok(Done::Read(Live::new(copy, None))),
        }
    }

    async fn ensure_namespace(&self, name: &str) -> Result<(), Error> {
        let known = Arc::clone(self.namespaces.lock().entry(name.into()).or_default());
        known.get_or_try_init(|| Box::pin(self.create_namespace(name))).await.copied()
    }

    async fn create_namespace(&self, name: &str) -> Result<(), Error> {
        let key = ObjectKey::new(Kind::namespace(), "", name);
        match get(self, Operation::new(key.clone(), Action::Read)).await {
            Ok(None) => {}
            // Credentials that may not read namespaces may still write in one that exists.
            Err(error) if error.cause() != Cause::Forbidden => return Err(error),
            _ => return Ok(()),
        }
        let on_host = self.host.api::<Namespace>("").get(name).await.map_err(|error| {
            Error::new(Cause::Server, format!("cannot read the host's namespace {name}: {error}"))
        })?;
        let mut labels = on_host.and_then(|it| it.metadata.labels).unwrap_or_default();
        labels.retain(|key, _| key.starts_with("pod-security.kubernetes.io/"));
        let mut namespace = Namespace::named(name);
        namespace.metadata.labels = Some(labels);
        namespace.metadata.annotations =
            Some([(marks::CREATED_BY.into(), self.federation.clone())].into());
        let create = Operation::new(key, Action::Create(json!(namespace).to_string().into()));
        Error::unless(Cause::AlreadyExists, self.send(create).await).map(drop)
    }
}
