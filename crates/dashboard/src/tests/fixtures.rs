//! Members and Propagations as the host stores them.

use std::sync::Arc;

use confed_inspect::Leader;
use confed_model::Owner;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::snapshot::{Member, Propagation, Snapshot};

pub(super) const MEMBERS: [&str; 6] = ["canary", "eu-1", "eu-2", "us-1", "us-2", "ap-1"];
pub(super) const OLD: &str = "4be19c07d2";
pub(super) const NEW: &str = "9f3a61c8e4";

pub(super) fn minutes(from_now: i64) -> String {
    format!("{:.0}", Timestamp::now() + SignedDuration::from_mins(from_now))
}

pub(super) fn condition(name: &str, holds: bool, reason: &str, message: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": minutes(-12)})
}

pub(super) fn member(name: &str, failure: Option<(&str, &str)>) -> Value {
    let (reason, message) = failure.unwrap_or(("Ready", ""));
    json!({
        "metadata": {"name": name, "labels": {"region": name.split('-').next()}},
        "spec": {"credentials": {"secretName": format!("member-{name}")}},
        "status": {"kubernetesVersion": "v1.34.1", "conditions": [condition("Ready", failure.is_none(), reason, message)]},
    })
}

pub(super) fn edges(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("edge-{number:03}")).collect()
}

/// A Propagation that is in sync in `members`.
pub(super) fn propagation(owner: &str, members: &[&str]) -> Value {
    let (owner, placed) = (Owner::parse(owner), members.len());
    let entries: Vec<_> =
        members.iter().take(100).map(|name| json!({"name": name, "state": "Synced"})).collect();
    json!({
        "kind": owner.kind_name(),
        "metadata": {"namespace": owner.namespace(), "name": owner.name(), "generation": 1},
        "spec": {"sources": [{"kind": "ConfigMap", "name": owner.name()}]},
        "status": {
            "observedGeneration": 1, "conditions": [condition("Ready", true, "Synced", "")], "members": entries,
            "memberCounts": {"placed": placed, "synced": placed, "unreachable": 0},
            "copyCounts": {"desired": placed, "synced": placed, "failed": 0, "conflicts": 0, "drifted": 0, "unwanted": 0},
        },
    })
}

/// Gives the member at `position` a problem with its copy.
pub(super) fn fail(mut object: Value, position: usize, state: &str, message: &str) -> Value {
    let copy = format!("ConfigMap {}", Propagation::of(&object).owner);
    let status = &mut object["status"];
    status["members"][position]["state"] = state.into();
    status["conditions"] = json!([
        condition("Ready", false, state, message),
        condition("Stalled", true, state, message)
    ]);
    status["problems"] = json!([{"member": status["members"][position]["name"], "object": copy, "reason": state, "message": message}]);
    for counts in ["memberCounts", "copyCounts"] {
        status[counts]["synced"] = (status[counts]["synced"].as_u64().unwrap() - 1).into();
    }
    status["copyCounts"][if state == "Conflict" { "conflicts" } else { "failed" }] = 1.into();
    object
}

/// A rollout that has passed its canary, and either soaks in `eu` or waits for approval after it.
pub(super) fn rollout(owner: &str, awaits: bool) -> Value {
    let mut object = propagation(owner, &MEMBERS[..5]);
    let anywhere = json!({"selector": {}});
    object["metadata"]["labels"] = json!({"team": "web"});
    object["spec"]["rollout"] = json!({
        "bake": "10m",
        "checks": [{"name": "errors", "provider": "prod", "query": "errors", "max": 0.01}],
        "stages": [
            {"name": "canary", "placement": anywhere, "soak": "2m"},
            {"name": "eu", "placement": anywhere, "soak": "5m"},
            {"name": "us", "placement": anywhere, "approval": "Manual"},
        ],
    });
    let status = &mut object["status"];
    for (position, stage) in ["canary", "eu", "eu", "us", "us"].into_iter().enumerate() {
        let revision = if stage == "us" { OLD } else { NEW };
        status["members"][position] = json!({
            "name": MEMBERS[position], "state": "Synced", "health": "Healthy", "stage": stage,
            "revision": revision, "assignedRevision": revision, "images": ["registry.example.com/web:1.8.2"],
        });
    }
    status["members"][4]["state"] = "Progressing".into();
    status["members"][4]["reason"] = "AwaitingStage".into();
    let (phase, stage, message) = match awaits {
        true => ("AwaitingApproval", "us", "stage us waits for approval"),
        false => ("Progressing", "eu", "stage eu is soaking"),
    };
    let check = |member: &str, value: &str| {
        let query = format!("job:errors:ratio{{cluster=\"{member}\"}}");
        json!({"name": "errors", "member": member, "state": "Passing", "value": value, "query": query})
    };
    let change = json!({"object": "ConfigMap shop/app", "change": "data.timeout", "by": "alice", "cause": "CHG-7"});
    status["conditions"] = json!([
        condition("Ready", false, phase, message),
        condition("Healthy", true, "Healthy", "")
    ]);
    status["rollout"] = json!({
        "phase": phase, "stage": stage, "message": message, "assignedRevision": NEW, "lastKnownGoodRevision": OLD,
        "waitingUntil": (!awaits).then(|| minutes(3)),
        "checks": [check("eu-1", "0.0042"), check("eu-2", "0.0017")],
        "stages": [
            {"name": "canary", "members": 1, "updated": 1, "passed": true},
            {"name": "eu", "members": 2, "updated": 2, "passed": awaits},
            {"name": "us", "members": 2, "updated": 0, "passed": false},
        ],
        "history": [
            {"revision": NEW, "time": minutes(-9), "outcome": "Progressing", "changes": [change]},
            {"revision": OLD, "time": minutes(-3000), "outcome": "Completed"},
        ],
    });
    object
}

pub(super) fn snapshot(members: &[Value], propagations: &[Value]) -> Snapshot {
    Snapshot {
        host: "host.example.com:6443".into(),
        namespace: None,
        propagations: propagations.iter().map(Propagation::of).map(Arc::new).collect(),
        members: Some(members.iter().map(Member::of).map(Arc::new).collect()),
        is_loading: false,
        outage: None,
        operator: Leader::Leading { holder: "operator".into() },
    }
}

/// A small fleet with one of each trouble. `text` stands for all that a cluster may say.
pub(super) fn fleet(text: &str) -> Snapshot {
    let members = MEMBERS.map(|name| member(name, (name == "ap-1").then_some(("Timeout", text))));
    snapshot(
        &members,
        &[
            propagation("baseline", &MEMBERS[..5]),
            fail(propagation("billing/rates", &MEMBERS[1..5]), 1, "Conflict", text),
            propagation("platform/ca-bundle", &MEMBERS[..5]),
            fail(propagation("platform/pull-secret", &MEMBERS), 5, "Unreachable", text),
            propagation("search/synonyms", &MEMBERS[3..5]),
            rollout("shop/checkout", true),
            rollout("shop/storefront", false),
        ],
    )
}

pub(super) const CONFLICT: &str =
    "an object of that name exists, and is not confed's; set `onConflict: Adopt` to take it over";

/// 1,000 members, and a Propagation that fails in more of them than its status has room for.
pub(super) fn overflowing(edit: impl FnOnce(&mut Value)) -> Snapshot {
    let names = edges(1000);
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let members: Vec<_> = names.iter().map(|name| member(name, None)).collect();
    let mut object = (0..100).fold(propagation("team/app", &names), |object, position| {
        fail(object, position, "Failed", "the quota is used up")
    });
    object["status"]["memberCounts"] = json!({"placed": 1000, "synced": 850, "unreachable": 20});
    edit(&mut object["status"]);
    snapshot(&members, &[object, propagation("team/base", &names)])
}
