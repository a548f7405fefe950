//! Carries out one step in one member. It decides nothing.

use std::{collections::HashSet, sync::Arc};

use confed_client::{Cause, Cluster, Error, Query};
use confed_cluster_registry::Connection;
use confed_federated_updater::Lane;
use confed_model::{
    Action, Digest, Kind, ObjectKey, Observed, Operation, Outcome, ResourceVersion, Trust, marks,
};
use confed_planner::{Live, Step, Write, copy::observe, source_namespace_lives};
use dashmap::DashMap;
use serde_json::{Map, Value, json};
use tokio::sync::OnceCell;

use crate::live::list;

/// What to do about one key.
pub(crate) enum Task {
    Step(Step),
    /// Delete the copy at this version, if it came from one of these host namespaces.
    Prune(ResourceVersion, Arc<HashSet<String>>),
}

/// What came of a task.
pub(crate) enum Done {
    Read(Live),
    /// `copy` is `None` if the member's admission took confed's marks off.
    Wrote {
        outcome: Outcome,
        copy: Option<Observed>,
        trust: Option<Trust>,
    },
    Deleted,
    /// The copy came from a host namespace that is gone or terminating.
    Spared,
}

/// The means to act in one member.
pub(crate) struct Executor {
    pub(crate) connection: Connection,
    pub(crate) lane: Lane,
    host: Cluster,
    federation: String,
    /// The namespaces that are known to exist, so that each is looked for once.
    namespaces: DashMap<String, Arc<OnceCell<()>>>,
}

impl Executor {
    pub(crate) fn new(connection: Connection, lane: Lane, host: Cluster, federation: &str) -> Self {
        Self {
            connection,
            lane,
            host,
            federation: federation.into(),
            namespaces: DashMap::with_shard_amount(2),
        }
    }

    pub(crate) fn forget_namespaces(&self) {
        self.namespaces.clear();
    }

    pub(crate) async fn run(&self, key: &ObjectKey, task: Task) -> Result<Done, Error> {
        match task {
            Task::Step(Step::Write(write)) => self.write(key, &write).await,
            Task::Step(Step::Inspect { version, autoscaler }) => {
                Box::pin(self.inspect(key, &version, autoscaler)).await
            }
            Task::Step(_) => {
                Err(Error::new(Cause::Invalid, "the planner asked for an unknown step"))
            }
            Task::Prune(version, namespaces) => {
                Box::pin(self.prune(key, version, &namespaces)).await
            }
        }
    }

    async fn write(&self, key: &ObjectKey, write: &Write) -> Result<Done, Error> {
        if write.create_namespace {
            self.ensure_namespace(key.namespace()).await?;
        }
        if let Some(content) = write.unless_dry_run_gives
            && let Some(done) = Box::pin(self.settle(key, write, content)).await
        {
            return Ok(done);
        }
        let reply = match self.send(write.operation.clone()).await {
            Err(error) if error.cause() == Cause::Immutable => {
                Box::pin(self.replace(write, error)).await?
            }
            Err(error) if error.cause() == Cause::NamespaceMissing && write.create_namespace => {
                self.namespaces.remove(key.namespace());
                self.ensure_namespace(key.namespace()).await?;
                self.send(write.operation.clone()).await?
            }
            reply => reply?,
        };
        Ok(self.wrote(key, write, write.operation.action.outcome(), reply))
    }

    /// Shows by a dry run that `write` would leave the copy's `content` as it is. If the dry run
    /// fails, the write itself will tell why.
    async fn settle(&self, key: &ObjectKey, write: &Write, mut content: Digest) -> Option<Done> {
        let reply = self.lane.run(write.operation.clone().dry_run()).await.ok()?;
        let watched = self.connection.cluster.resource(key.kind(), None).await.ok()?;
        if reply["apiVersion"] != *watched.api_version() {
            // Digests of two API versions cannot be compared.
            let mut read = write.operation.clone();
            read.action = Action::Read;
            content = observe(&self.federation, key, self.lane.run(read).await.ok()?)?.content;
        }
        let done = self.wrote(key, write, Outcome::Unchanged, reply);
        matches!(&done, Done::Wrote { copy: Some(copy), .. } if copy.content == content)
            .then_some(done)
    }

    fn wrote(&self, key: &ObjectKey, write: &Write, outcome: Outcome, reply: Value) -> Done {
        let kept = write.was_kept_in(&reply);
        let copy = observe(&self.federation, key, reply);
        Done::Wrote {
            outcome,
            trust: copy.as_ref().and_then(|copy| write.trust_in(copy, kept)),
            copy,
        }
    }

    /// Replaces a copy that cannot be updated, once a dry run has shown that the new one will be accepted.
    async fn replace(&self, write: &Write, refusal: Error) -> Result<Value, Error> {
        let replacement = write.replacement().ok_or(refusal)?;
        match self.lane.run(replacement.rehearsal).await {
            Err(error) if error.cause() != Cause::AlreadyExists => return Err(error),
            _ => {}
        }
        self.send(replacement.delete).await?;
        self.send(replacement.create).await
    }

    async fn inspect(
        &self,
        key: &ObjectKey,
        version: &str,
        autoscaler: bool,
    ) -> Result<Done, Error> {
        let object =
            self.read(Operation::new(key.clone(), Action::Read).at_version(version)).await?;
        let mut autoscalers = Vec::new();
        if autoscaler && object.is_some() && !key.namespace().is_empty() {
            let query = Query::new(Kind::new("autoscaling", "HorizontalPodAutoscaler"))
                .in_namespace(key.namespace());
            match list(&self.connection.cluster, &query).await {
                Ok(found) => autoscalers = found,
                // Without that right, the object's own record of who scaled it has to do.
                Err(error) if matches!(error.cause(), Cause::Forbidden | Cause::KindMissing) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Done::Read(Live::new(object, &autoscalers)))
    }

    async fn prune(
        &self,
        key: &ObjectKey,
        version: ResourceVersion,
        namespaces: &HashSet<String>,
    ) -> Result<Done, Error> {
        match self.read(Operation::new(key.clone(), Action::Read)).await? {
            None => Ok(Done::Read(Live::new(None, &[]))),
            Some(copy) if !source_namespace_lives(&copy, |name| namespaces.contains(name)) => {
                Ok(Done::Spared)
            }
            Some(_) => self
                .send(Operation::new(key.clone(), Action::Delete(version)))
                .await
                .map(|_| Done::Deleted),
        }
    }

    async fn ensure_namespace(&self, name: &str) -> Result<(), Error> {
        let known = self.namespaces.get(name).map(|known| Arc::clone(&known));
        let known =
            known.unwrap_or_else(|| Arc::clone(&self.namespaces.entry(name.into()).or_default()));
        known.get_or_try_init(|| Box::pin(self.create_namespace(name))).await.copied()
    }

    async fn create_namespace(&self, name: &str) -> Result<(), Error> {
        let key = ObjectKey::new(Kind::namespace(), "", name);
        match self.read(Operation::new(key.clone(), Action::Read)).await {
            Ok(None) => {}
            // Credentials that may not read namespaces may still write in one that exists.
            Err(error) if error.cause() != Cause::Forbidden => return Err(error),
            _ => return Ok(()),
        }
        let on_host = self.host.get(&key).await.map_err(|error| {
            Error::new(Cause::Server, format!("cannot read the host's namespace {name}: {error}"))
        })?;
        let labels = on_host
            .iter()
            .filter_map(|namespace| namespace["metadata"]["labels"].as_object())
            .flatten();
        let labels: Map<_, _> = labels
            .filter(|(key, _)| key.starts_with("pod-security.kubernetes.io/"))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let metadata = json!({"name": name, "labels": labels, "annotations": {marks::CREATED_BY: self.federation}});
        let body =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).to_string();
        match self.send(Operation::new(key, Action::Create(body.into()))).await {
            Err(error) if error.cause() != Cause::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    async fn read(&self, operation: Operation) -> Result<Option<Value>, Error> {
        match self.lane.run(operation).await {
            Err(error) if error.cause() == Cause::NotFound => Ok(None),
            reply => reply.map(Some),
        }
    }

    async fn send(&self, operation: Operation) -> Result<Value, Error> {
        let reply = self.lane.run(operation).await;
        if reply.is_ok() {
            self.connection.note_write();
        }
        reply
    }
}
