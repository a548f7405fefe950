//! The Propagation that a `confed rollout` command is about.

use std::time::Duration;

use anyhow::{Context as _, bail};
use confed_api::{
    Labels, PropagationStatus, RolloutStatus,
    conditions::{self, Condition},
};
use confed_client::{Cause, Query, WatchEvent, WatchMetrics};
use confed_inspect::{find_propagation, wait_for_statuses};
use confed_model::{Action, Operation, Owner, ResourceVersion};
use confed_planner::Policy;
use futures::StreamExt;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    context::{Context, Globals},
    print,
};

pub(crate) struct Subject {
    pub(super) context: Context,
    pub(super) object: Value,
    pub(super) owner: Owner,
    /// Its status describes its present spec.
    pub(super) is_current: bool,
    pub(super) annotations: Labels,
    pub(super) status: PropagationStatus,
    pub(crate) rollout: RolloutStatus,
}

impl Subject {
    /// Reads the Propagation `name`, or where there is none and `-n` is not given, the ClusterPropagation.
    pub(super) async fn find(globals: &Globals, name: &str) -> anyhow::Result<Self> {
        let context = globals.connect().await?;
        // These commands write, so with -n a bare name must not fall back on a ClusterPropagation.
        let name = match globals.namespace().is_some() && !name.contains('/') {
            true => &format!("propagation/{name}"),
            false => name,
        };
        let object = find_propagation(&context.host, &context.namespace, name).await?;
        Self::new(context, object)
    }

    pub(crate) async fn read(context: &Context, owner: &Owner) -> anyhow::Result<Self> {
        let object = context.host.execute(&Operation::new(owner.key(), Action::Read)).await;
        let object = object.with_context(|| format!("cannot read {}", owner.describe()))?;
        Self::new(context.clone(), object)
    }

    fn new(context: Context, object: Value) -> anyhow::Result<Self> {
        let (owner, metadata) = (Policy::owner_of(&object), &object["metadata"]);
        if !object["spec"]["rollout"].is_object() {
            let owner = owner.describe();
            bail!("{owner} has no spec.rollout, so changes go to every member at once");
        }
        let status = PropagationStatus::deserialize(&object["status"]).unwrap_or_default();
        let is_current = status.observed_generation == metadata["generation"].as_i64();
        let annotations = Labels::deserialize(&metadata["annotations"]).unwrap_or_default();
        let rollout = status.rollout.clone().unwrap_or_default();
        Ok(Self { context, object, owner, is_current, annotations, status, rollout })
    }

    pub(super) fn ready(&self) -> Option<&Condition> {
        conditions::find(&self.status.conditions, conditions::READY)
    }

    /// Waits for a status about the sources as they are now, and says whether one came within `limit`.
    pub(super) async fn catch_up(&mut self, limit: Duration) -> anyhow::Result<bool> {
        let Context { host, confed_namespace, .. } = &self.context;
        let owners = std::slice::from_ref(&self.owner);
        let outdated = wait_for_statuses(host, confed_namespace, owners, limit).await?;
        *self = Self::read(&self.context, &self.owner).await?;
        Ok(outdated.is_empty())
    }

    /// Merges in `annotations`. If the resource has changed meanwhile, reloads it and returns `false`.
    pub(super) async fn annotate(&mut self, annotations: &Value) -> anyhow::Result<bool> {
        let Some(object) = self.context.annotate(&self.object, annotations).await? else {
            *self = Self::read(&self.context, &self.owner).await?;
            return Ok(false);
        };
        *self = Self::new(self.context.clone(), object)?;
        Ok(true)
    }

    /// Watches the Propagation until `is_over` holds. Returns `false` if `limit` passes first.
    pub(crate) async fn follow(
        &mut self,
        limit: Option<Duration>,
        mut is_over: impl FnMut(&Self) -> bool,
    ) -> anyhow::Result<bool> {
        let (query, version) =
            (Query::object(&self.owner.key()), ResourceVersion::of(&self.object));
        let mut events = self.context.host.watch_from(query, version, WatchMetrics::default());
        let follow = async {
            let mut warned = false;
            while !is_over(self) {
                match events.next().await {
                    Some(WatchEvent::Listed(object) | WatchEvent::Applied(object)) => {
                        *self = Self::new(self.context.clone(), object)?;
                    }
                    Some(WatchEvent::Deleted(_)) | None => {
                        bail!("{} was deleted", self.owner.describe())
                    }
                    Some(WatchEvent::Failed(error))
                        if matches!(error.cause(), Cause::Forbidden | Cause::Unauthorized) =>
                    {
                        bail!("cannot watch {}: {error}", self.owner.describe());
                    }
                    Some(WatchEvent::Failed(error)) if !std::mem::replace(&mut warned, true) => {
                        print::warning(format_args!("lost the host, and trying again: {error}"));
                    }
                    Some(_) => {}
                }
            }
            Ok(true)
        };
        tokio::time::timeout(limit.unwrap_or(Duration::MAX), follow).await.unwrap_or(Ok(false))
    }
}
