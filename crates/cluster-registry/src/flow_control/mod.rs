//! Keeps confed's traffic in its own priority level (API Priority and Fairness) in a member.
//!
//! The priority level goes first and the FlowSchema last. So a FlowSchema means that set-up is
//! complete, and a crash in between leaves a level that nothing uses until the next start.

mod objects;

use std::time::Duration;

use confed_api::conditions;
use confed_client::{Cause, Cluster, Error};
use k8s_openapi::api::{
    authentication::v1::SelfSubjectReview,
    flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration},
};
use tokio::time::sleep;

use crate::{
    MemberError, StoredMember,
    member::{Member, TaskInput},
    status::{FLOW_CONTROL, TaskState},
};

/// The longest time between two checks, whatever the probe interval is.
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);
const GRANT: &str = "grant the right, or join again with `confed join --flow-control`";

/// Deletes the FlowSchema and the priority level that confed made for `federation`, if any.
pub async fn remove_flow_control(member: &Cluster, federation: &str) -> Result<(), Error> {
    let name = object_name(federation);
    member.api::<FlowSchema>("").delete_if(&name, objects::is_ours).await?;
    member.api::<PriorityLevelConfiguration>("").delete_if(&name, objects::is_ours).await.map(drop)
}

fn object_name(federation: &str) -> String {
    format!("confed-{federation}")
}

/// Keeps the FlowSchema and the priority level, or removes them, as `input` says.
///
/// The FlowControl condition is stored before anything is made and goes after all is deleted. So
/// a member without it needs no request, even after a crash.
pub(crate) async fn run(member: &Member, input: TaskInput) {
    let Some(wanted) = input.flow_control else { return };
    let options = &member.context.options;
    let report = |state| member.report(|it| &mut it.flow_control, state);
    let noted =
        |it: &StoredMember| conditions::find(&it.status().conditions, FLOW_CONTROL).is_some();
    let reported = member.report.borrow().flow_control.clone();
    if !noted(&member.stored.borrow()) || reported == Some(TaskState::Absent) {
        if !wanted {
            return report(TaskState::Absent);
        }
        report(TaskState::Starting);
        member.stored.subscribe().wait_for(noted).await.ok();
    }
    let (cluster, name) = (&input.probed.client.cluster, object_name(&options.federation));
    let mut username = input.probed.client.identity.token.as_ref().map(|it| it.username.clone());
    loop {
        options.gate.opened().await;
        let outcome = if wanted {
            ensure(cluster, &name, &mut username).await
        } else {
            tear_down(cluster, member, &name).await
        };
        match outcome {
            Ok(()) if !wanted => return report(TaskState::Absent),
            Ok(()) => report(TaskState::Done(format!("requests use the priority level {name}"))),
            Err(error) => match error.cause() {
                Cause::Forbidden => {
                    report(TaskState::Failed(MemberError::from(error).remedy(GRANT)))
                }
                // An outage is the Ready condition's to report.
                cause if cause.is_race() || cause.is_unreachable() || cause == Cause::Withheld => {}
                _ => report(TaskState::Failed(error.into())),
            },
        }
        let interval = LONGEST_INTERVAL.min(options.tuning.borrow().probe_interval * 2);
        sleep(interval.mul_f64(0.8 + 0.2 * fastrand::f64())).await;
    }
}

/// `username` is who the credentials are thought to be. The member is asked before any write.
async fn ensure(cluster: &Cluster, name: &str, username: &mut Option<String>) -> Result<(), Error> {
    let (levels, schemas) = (cluster.api(""), cluster.api(""));
    if levels.get(name).await?.is_none() {
        levels.save(&objects::priority_level(name)).await?;
    }
    let found = schemas.get(name).await?;
    let change = |username: &str| {
        let wanted = objects::flow_schema(name, username);
        found.as_ref().map_or(Some(wanted.clone()), |found| objects::repair(found, &wanted))
    };
    if username.as_deref().is_none_or(|username| change(username).is_some())
        && let Some(schema) = change(username.insert(who_am_i(cluster).await?))
    {
        schemas.save(&schema).await?;
    }
    Ok(())
}

async fn who_am_i(cluster: &Cluster) -> Result<String, Error> {
    let review = cluster.api("").save(&SelfSubjectReview::default()).await?;
    let username = review.status.and_then(|it| it.user_info?.username);
    username.ok_or_else(|| Error::new(Cause::Server, "SelfSubjectReview names no user"))
}

/// Removes both objects, if the right to look for them was ever granted.
async fn tear_down(cluster: &Cluster, member: &Member, name: &str) -> Result<(), Error> {
    let level = cluster.api::<PriorityLevelConfiguration>("").get(name).await;
    if level.is_err_and(|error| error.cause() == Cause::Forbidden) {
        tracing::warn!(member = %member.name, name, "no right to look for flow-control objects");
        return Ok(());
    }
    remove_flow_control(cluster, &member.context.options.federation).await
}
