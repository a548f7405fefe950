//! Checks of one member: reachability, claim, rights, credentials and windows.

use std::collections::HashMap;

use confed_api::{
    MemberCluster, Problem, Reason, Window,
    conditions::{self, Condition, READY},
};
use confed_cluster_registry::{ClaimState, Expiry, StoredMember, credentials_expiry};
use confed_enroll::{Access, missing_rights};
use confed_planner::Windows;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use tokio::time::timeout;

use super::{
    Check, Grade,
    remedy::{Fault, Remedies},
};
use crate::{Inspector, PropagationRow, client::MemberClient};

/// Credentials that nobody renews are warned of this long before they run out.
const NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);
const MOST_RIGHTS_NAMED: usize = 6;

/// The rights that a rollout waits for in a member.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RolloutRights {
    Watch,
    Restart,
}

/// The rights that rollouts report as missing, by member.
pub(super) fn rights_that_rollouts_lack(rows: &[PropagationRow]) -> HashMap<String, RolloutRights> {
    let lacking = rows.iter().flat_map(|row| &row.status.problems).filter_map(|problem| {
        let restarts = problem.message.contains("--restart-workloads");
        let rights = match problem.reason {
            Reason::MissingRights if !restarts => RolloutRights::Watch,
            Reason::MissingRights | Reason::RestartRefused => RolloutRights::Restart,
            _ => return None,
        };
        Some((problem.member.clone(), rights))
    });
    lacking.into_grouping_map().max()
}

pub(super) struct MemberDoctor<'a> {
    pub(super) inspector: &'a Inspector,
    pub(super) member: &'a StoredMember,
    pub(super) remedies: Remedies,
    /// The rights that rollouts lack count as required, however the member was joined.
    pub(super) lacking: Option<RolloutRights>,
}

impl MemberDoctor<'_> {
    pub(super) async fn run(&self, client: &Result<MemberClient, Problem>) -> Vec<Check> {
        let name = self.member.name();
        let mut checks = vec![match (client, &self.remedies) {
            (Ok(_), Remedies::Agent) => Check::passed("connection", "its agent answers"),
            (Ok(it), _) => Check::passed("connection", format!("{} answers", it.cluster.server())),
            (Err(it), remedies) => {
                Check::failed("connection", &it.message, remedies.for_reason(name, &it.reason))
            }
        }];
        if let Ok(resource) = self.member.valid() {
            self.check_valid(resource, client.as_ref().ok(), &mut checks).await;
        }
        checks.extend(check_windows(name, &self.member.member.spec.windows, Timestamp::now()));
        checks
    }

    async fn check_valid(
        &self,
        resource: &MemberCluster,
        client: Option<&MemberClient>,
        checks: &mut Vec<Check>,
    ) {
        let Inspector { host, installation, .. } = self.inspector;
        let (name, status) = (self.member.name(), resource.status.clone().unwrap_or_default());
        // If the credentials cannot be read, the check of the connection reports that.
        let expiry = credentials_expiry(host, &installation.namespace, resource).await;
        let is_renewed = matches!(expiry, Ok(Some(Expiry { renewed: true, .. })));
        checks.extend(expiry.ok().map(|expiry| self.check_expiry(expiry, &status.conditions)));
        let Some(client) = client else { return };
        checks.extend([self.check_claim(client), self.check_rights(client, is_renewed).await]);
        // The operator may be on another network than this command.
        let refused = conditions::find(&status.conditions, READY).filter(|it| !it.is_true());
        if let Some(ready) = refused.filter(|_| checks.iter().all(|it| it.grade < Grade::Failed)) {
            let message = format!("it answers from here, but the operator says: {}", ready.message);
            let remedy = self.remedies.for_reason(name, &ready.reason);
            checks.push(Check::failed("status", message, remedy));
        }
        checks.extend(check_flow_control(&status.conditions));
        if resource.spec.suspend {
            let remedy =
                "set spec.suspend of its MemberCluster to false when it should be written to";
            checks.push(Check::warning("suspension", "it is suspended", remedy));
        }
        if status.orphans > 0 {
            let message = format!("{} of its copies have no Propagation", status.orphans);
            let remedy = format!("`confed prune --member {name}` deletes them");
            checks.push(Check::warning("orphans", message, remedy));
        }
    }

    async fn check_rights(&self, client: &MemberClient, is_renewed: bool) -> Check {
        let Inspector { host, installation, .. } = self.inspector;
        let restarts = self.lacking == Some(RolloutRights::Restart);
        let kinds: Vec<_> = installation.allowed_kinds.iter().cloned().collect();
        let mut access = Access::of_member(&installation.federation, &kinds, &self.member.member);
        access.restart_workloads |= restarts;
        let review = async {
            let mut rights = access.rights(host, &client.cluster).await?;
            if is_renewed {
                rights.extend(access.account_rights());
            }
            missing_rights(&client.cluster, &rights).await
        };
        let failed =
            |message, fault| Check::failed("rights", message, self.remedies.for_access(fault));
        let missing = match timeout(self.inspector.timeout, review).await {
            Ok(Ok(missing)) => missing,
            Ok(Err(error)) => return failed(error.to_string(), Fault::Credentials),
            Err(_) => return failed("the member stopped answering".into(), Fault::Address),
        };
        if missing.is_empty() {
            return Check::passed("rights", "confed has all that it needs");
        }
        let mut named = missing.iter().take(MOST_RIGHTS_NAMED).join(", ");
        if missing.len() > MOST_RIGHTS_NAMED {
            named += &format!(", and {} more", missing.len() - MOST_RIGHTS_NAMED);
        }
        let remedy = self.remedies.for_access(Fault::Rights { is_renewed, restarts });
        if self.lacking.is_none() && missing.iter().all(|right| access.is_optional(right)) {
            let message = format!("a rollout or a delete may need these: {named}");
            return Check::warning("rights", message, remedy);
        }
        Check::failed("rights", format!("confed may not: {named}"), remedy)
    }

    fn check_expiry(&self, expiry: Option<Expiry>, conditions: &[Condition]) -> Check {
        let passed = |message: String| match self.remedies {
            Remedies::Agent => Check::passed("credentials", "the agent uses its own"),
            _ => Check::passed("credentials", message),
        };
        let Some(Expiry { at, renewed, .. }) = expiry else {
            return passed("they name no expiry".into());
        };
        let left = at.duration_since(Timestamp::now());
        let remedy = self.remedies.for_connection(Fault::Credentials);
        match conditions::find(conditions, "TokenRenewal").filter(|renewal| !renewal.is_true()) {
            _ if left <= SignedDuration::ZERO => {
                Check::failed("credentials", format!("they expired at {at}"), remedy)
            }
            Some(renewal) => Check::warning("credentials", &renewal.message, remedy),
            None if renewed => passed(format!("the operator renews them before {at}")),
            None if left < NOTICE => {
                let message = format!("they expire at {at}, and confed does not renew them");
                Check::warning("credentials", message, remedy)
            }
            None => passed(format!("they expire at {at}")),
        }
    }

    fn check_claim(&self, client: &MemberClient) -> Check {
        let name = self.member.name();
        let take =
            format!("check `confed diff --member {name}`, then run `confed takeover {name}`");
        let (message, remedy) = match &client.claim {
            Ok(ClaimState::Held) => return Check::passed("claim", "this host holds it"),
            Ok(ClaimState::Unclaimed) => {
                let remedy = "the operator does, once it runs and the member is not suspended";
                return Check::warning("claim", "no host has claimed it", remedy);
            }
            Ok(ClaimState::OtherHost(id)) => {
                (format!("the host {id} holds it"), format!("stop that host, {take}"))
            }
            Ok(_) => ("this host was restored from an older backup".into(), take),
            Err(error) => (error.message.clone(), self.remedies.for_access(Fault::Credentials)),
        };
        Check::failed("claim", message, remedy)
    }
}

/// A failure to set it up leaves the member Ready, so no other check shows it.
fn check_flow_control(conditions: &[Condition]) -> Option<Check> {
    let failed = conditions::find(conditions, "FlowControl")
        .filter(|it| !it.is_true() && it.reason != Reason::SettingUp)?;
    let remedy = "the operator keeps trying, and copies go on meanwhile; mend what it reports";
    Some(Check::warning("flow control", &failed.message, remedy))
}

fn check_windows(name: &str, windows: &[Window], now: Timestamp) -> Option<Check> {
    if windows.is_empty() {
        return None;
    }
    let windows = Windows::new(windows);
    let remedy = format!("correct spec.windows: `kubectl edit membercluster {name}`");
    if let Some(why) = windows.error() {
        return Some(Check::failed("windows", format!("no change goes to it: {why}"), remedy));
    }
    Some(match Windows::opening(&[&windows], now) {
        Some(time) if time > now => Check::passed("windows", format!("closed until {time:.0}")),
        Some(_) => Check::passed("windows", "open"),
        None => Check::warning("windows", "closed, with no opening in sight", remedy),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn windows_that_hold_every_change_do_not_pass() {
        let check = |windows: Value| {
            let windows: Vec<Window> = serde_json::from_value(windows).unwrap();
            let check = check_windows("eu-1", &windows, "2026-01-01T06:00:00Z".parse().unwrap());
            check.map(|it| (it.grade, it.message))
        };
        let window =
            |kind, schedule| json!({"kind": kind, "schedule": schedule, "duration": "12h"});
        let (allow, deny) = (window("Allow", "0 0 * * *"), window("Deny", "0 0 * * *"));
        assert_eq!(check(json!([])), None);
        assert_eq!(check(json!([allow])), Some((Grade::Passed, "open".into())));
        let closed = "closed until 2026-01-01T12:00:00Z";
        assert_eq!(check(json!([deny])), Some((Grade::Passed, closed.into())));
        assert_eq!(check(json!([allow, deny])).unwrap().0, Grade::Warning);
        let (grade, message) = check(json!([allow, window("Deny", "0 0 30 2 *")])).unwrap();
        assert!(grade == Grade::Failed && message.contains("windows[1]"), "{message}");
    }

    #[test]
    fn flow_control_that_failed_is_warned_of() {
        let check = |is_true, reason| {
            let it =
                Condition::new("FlowControl", is_true, reason, "why", None, Timestamp::UNIX_EPOCH);
            check_flow_control(&[it]).map(|it| (it.grade, it.message))
        };
        assert_eq!(check(false, Reason::Timeout), Some((Grade::Warning, "why".into())));
        assert_eq!(check(false, Reason::SettingUp), None);
        assert_eq!(check(true, Reason::Ready), None);
    }
}
