//! The one writer of a MemberCluster's status, and of its events.

mod report;

use std::time::Duration;

use confed_api::{
    MemberClusterStatus,
    conditions::{self, Condition, READY},
    member_key,
};
use confed_client::{Backoff, Cause, Error, Event, Typed};
use confed_model::{Action, Operation, Reason, ResourceVersion};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use self::report::TOKEN_RENEWAL;
pub(crate) use self::report::{FLOW_CONTROL, Readiness, ServedCluster, StatusReport, TaskState};
use crate::{
    StoredMember,
    claim::{self, HandledTakeover},
    member::Member,
};

/// Changes this close together share one write.
const SETTLE: Duration = Duration::from_millis(50);
/// The least time between two writes of one member's status.
const SPACING: Duration = Duration::from_millis(500);
const EVENT_DEADLINE: Duration = Duration::from_secs(5);

/// Keeps the stored status equal to the member's report. Runs until it is dropped.
pub(crate) async fn write(member: &Member) {
    let (mut reports, mut stored) = (member.report.subscribe(), member.stored.subscribe());
    let mut writer = StatusWriter { member, superseded: None, withdrawn: None };
    let mut backoff = Backoff::between(Duration::from_secs(1), Duration::from_secs(16));
    loop {
        sleep(SETTLE).await;
        member.context.options.gate.opened().await;
        let (report, seen) =
            (reports.borrow_and_update().clone(), stored.borrow_and_update().clone());
        if let Err(error) = Box::pin(writer.sync(&report, &seen)).await {
            tracing::warn!(member = %member.name, %error, "cannot update the MemberCluster");
            sleep(backoff.pause()).await;
            continue;
        }
        backoff.reset();
        tokio::select! {
            _ = reports.changed() => {}
            _ = stored.changed() => {}
        }
    }
}

struct StatusWriter<'a> {
    member: &'a Member,
    /// A version that is known to be out of date, though the watch may still show it.
    superseded: Option<ResourceVersion>,
    /// The takeover request that was removed last. A tool that puts it back causes no loop.
    withdrawn: Option<String>,
}

impl StatusWriter<'_> {
    async fn sync(&mut self, report: &StatusReport, stored: &StoredMember) -> Result<(), Error> {
        let (version, old) = (stored.member.stored_version(), stored.status());
        self.superseded.take_if(|superseded| *superseded != version);
        if self.superseded.is_some() {
            return Ok(());
        }
        let new = report.apply(&old, Timestamp::now());
        if new != old {
            return self.patch(version, &old, &new).await;
        }
        if let Some(HandledTakeover { text, carried_out }) = &report.takeover
            && self.withdrawn.as_ref() != Some(text)
        {
            let Member { context, name, .. } = self.member;
            let removed = claim::withdraw(&context.options.host, name.as_str(), text).await?;
            self.withdrawn = Some(text.clone());
            if *carried_out {
                self.publish(false, Reason::TakenOver, "this host took the member's claim").await;
            } else if removed {
                let message = "the takeover request was already used, has lapsed or was made for \
                               another object; run `confed takeover` for a new one";
                self.publish(true, Reason::TakeoverIgnored, message).await;
            }
        }
        Ok(())
    }

    async fn patch(
        &mut self,
        version: ResourceVersion,
        old: &MemberClusterStatus,
        new: &MemberClusterStatus,
    ) -> Result<(), Error> {
        let Member { context, name, .. } = self.member;
        let mut patch =
            json!({"metadata": {"resourceVersion": version.to_string()}, "status": new});
        // A merge patch removes only what it sets to null.
        for field in json!(old).as_object().into_iter().flat_map(|it| it.keys()) {
            patch["status"][field] = patch["status"][field].take();
        }
        let permit = context.status_writes.acquire().await;
        context.options.gate.opened().await;
        let patch = Action::Patch(patch.to_string().into());
        let patch = Operation::new(member_key(name.as_str()), patch);
        match context.options.host.execute_on_status(&patch).await {
            Ok(written) if ResourceVersion::of(&written) == version => {}
            Ok(_) => {
                self.superseded = Some(version);
                self.announce(old, new).await;
            }
            Err(error) if matches!(error.cause(), Cause::Conflict | Cause::NotFound) => {
                self.superseded = Some(version);
                return Ok(());
            }
            Err(error) => return Err(error),
        }
        drop(permit);
        sleep(SPACING).await;
        Ok(())
    }

    /// Publishes an event for each condition whose reason changed.
    async fn announce(&self, old: &MemberClusterStatus, new: &MemberClusterStatus) {
        let changed = |type_| {
            let before = conditions::find(&old.conditions, type_);
            conditions::find(&new.conditions, type_)
                .filter(|now: &&Condition| before.is_none_or(|before| before.reason != now.reason))
        };
        if let Some(ready) = changed(READY) {
            self.publish(!ready.is_true(), ready.reason.clone(), &ready.message).await;
        }
        let tasks = [
            (FLOW_CONTROL, Reason::FlowControlFailed),
            (TOKEN_RENEWAL, Reason::TokenRenewalFailed),
        ];
        for (type_, reason) in tasks {
            if let Some(it) = changed(type_).filter(|it| !it.is_true() && !it.message.is_empty()) {
                self.publish(true, reason, &it.message).await;
            }
        }
    }

    /// Events are best effort: one that cannot be published now is dropped.
    async fn publish(&self, warning: bool, reason: Reason, message: &str) {
        let Member { context, name, stored, .. } = self.member;
        let event = Event {
            regarding: member_key(name.as_str()),
            api_version: confed_api::API_VERSION.into(),
            uid: stored.borrow().member.metadata.uid.clone().unwrap_or_default(),
            warning,
            reason,
            message: message.into(),
        };
        let host = context.options.host.with_timeout(EVENT_DEADLINE);
        if let Err(error) = host.publish_event(event).await {
            tracing::debug!(member = %name, %error, "an event was dropped");
        }
    }
}
