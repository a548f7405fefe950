//! Keeps confed's traffic in its own API Priority and Fairness lane in a member.
//!
//! The priority level goes first and the FlowSchema last. So a FlowSchema means that set-up is
//! complete, and a crash in between leaves a level that nothing uses until the next start.

mod objects;

use std::{sync::Arc, time::Duration};

use confed_api::conditions;
use confed_client::{Cause, Cluster};
use confed_model::{Kind, MemberName, ObjectKey};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Fault,
    member::{Member, Permit},
    requests::{MayWrite, Remote},
    status::{Chore, FLOW_CONTROL, Stored},
};

/// The longest time between two checks, whatever the probe interval is.
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);

/// Deletes the FlowSchema and the priority level that confed made for `federation`, if any.
pub async fn remove_flow_control(member: &Cluster, federation: &str) -> Result<(), Fault> {
    let always: MayWrite = Arc::new(|| true);
    Lane::new(member, federation, &always).remove().await
}

/// Keeps the lane, or removes it, as the permit says.
///
/// The FlowControl condition is stored before anything is made and goes after all is deleted. So
/// a member without it needs no request, even after a crash.
pub(crate) async fn keep(member: &Member, permit: Permit) {
    let Some(wanted) = permit.flow_control else { return };
    let context = &member.context;
    let report = |state: Chore| {
        member.report.send_if_modified(|it| it.flow_control.replace(state.clone()) != Some(state));
    };
    let noted = |it: &Stored| conditions::find(&it.status.conditions, FLOW_CONTROL).is_some();
    let reported = member.report.borrow().flow_control.clone();
    if !noted(&member.stored.borrow()) || reported == Some(Chore::Absent) {
        if !wanted {
            return report(Chore::Absent);
        }
        report(Chore::Starting);
        member.stored.clone().wait_for(noted).await.ok();
    }
    let lane = Lane::new(&permit.login.cluster, &context.federation, &context.may_write);
    let mut username = permit.login.identity.token.as_ref().map(|it| it.username.clone());
    loop {
        context.writable().await;
        let outcome = if wanted {
            lane.ensure(&mut username).await
        } else {
            lane.tear_down(&member.name).await
        };
        match outcome {
            Ok(()) if !wanted => return report(Chore::Absent),
            Ok(()) => report(Chore::Done(format!("requests use the priority level {}", lane.name))),
            Err(fault) if fault.is(Cause::Forbidden) => report(Chore::Failed(
                fault.remedy("grant the right, or join again with `confed join --flow-control`"),
            )),
            Err(fault) if fault.is(Cause::Conflict) || fault.is(Cause::AlreadyExists) => {}
            // An outage is the Ready condition's to report.
            Err(fault) if fault.is(Cause::Withheld) || fault.is_unreachable() => {}
            Err(fault) => report(Chore::Failed(fault)),
        }
        let interval = LONGEST_INTERVAL.min(context.tuning.borrow().probe_interval * 2);
        sleep(interval.mul_f64(0.8 + 0.2 * fastrand::f64())).await;
    }
}

struct Lane<'a> {
    name: String,
    level: Remote<'a>,
    schema: Remote<'a>,
    review: Remote<'a>,
}

impl<'a> Lane<'a> {
    fn new(cluster: &'a Cluster, federation: &str, may_write: &MayWrite) -> Self {
        let name = format!("confed-{federation}");
        let remote = |group, kind| {
            let key = ObjectKey::new(Kind::new(group, kind), "", &name);
            Remote::new(cluster, &key).guarded(may_write)
        };
        Self {
            level: remote("flowcontrol.apiserver.k8s.io", "PriorityLevelConfiguration"),
            schema: remote("flowcontrol.apiserver.k8s.io", "FlowSchema"),
            review: remote("authentication.k8s.io", "SelfSubjectReview"),
            name,
        }
    }

    /// `username` is who the credentials are thought to be. The member is asked before any write.
    async fn ensure(&self, username: &mut Option<String>) -> Result<(), Fault> {
        if self.level.get().await?.is_none() {
            self.level.store(&objects::priority_level(&self.name)).await?;
        }
        let found = self.schema.get().await?;
        let change = |username: &str| {
            let wanted = objects::flow_schema(&self.name, username);
            found.as_ref().map_or(Some(wanted.clone()), |found| objects::repair(found, &wanted))
        };
        if username.as_deref().is_none_or(|username| change(username).is_some())
            && let Some(schema) = change(username.insert(self.who_am_i().await?))
        {
            self.schema.store(&schema).await?;
        }
        Ok(())
    }

    async fn who_am_i(&self) -> Result<String, Fault> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let reply = self.review.store(&review).await?;
        let username = reply["status"]["userInfo"]["username"].as_str().map(str::to_owned);
        username
            .ok_or_else(|| Fault::new(Cause::Server.reason(), "SelfSubjectReview names no user"))
    }

    /// Removes the lane, if the right to look for it was ever granted.
    async fn tear_down(&self, member: &MemberName) -> Result<(), Fault> {
        if self.level.get().await.is_err_and(|fault| fault.is(Cause::Forbidden)) {
            tracing::warn!(%member, name = self.name, "no right to look for flow-control objects");
            return Ok(());
        }
        self.remove().await
    }

    async fn remove(&self) -> Result<(), Fault> {
        for remote in [&self.schema, &self.level] {
            if let Some(found) = remote.get().await?.filter(objects::is_ours) {
                remote.delete(&found).await?;
            }
        }
        Ok(())
    }
}
