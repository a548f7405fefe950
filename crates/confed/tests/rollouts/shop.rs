//! The scene of every test: a namespace with the ConfigMap `app`, the Propagation `shop`, and a
//! Deployment `web` in each member.

use std::{sync::Mutex, time::Duration};

use confed_testbed::{
    Fleet, FleetOptions, Mark, NAMESPACE, Output, condition, config_map, eventually, eventually_eq,
    holds_for, propagation, secret, secret_value,
};
use serde_json::{Value, json};

use crate::rollouts::workloads::{Workloads, text, workload};

/// Longer than the 2 s in which an edit settles, so a copy or a restart that has not come by then was
/// held back. Statuses and events can take longer: rule those out with [`confed_testbed::QUIET`].
pub(crate) const A_WHILE: Duration = Duration::from_secs(3);

pub(crate) fn options() -> FleetOptions {
    Fleet::options(env!("CARGO_BIN_EXE_confed")).allow_kind("Deployment.apps")
}

/// `rollout` with a first stage, `canary`, which is the first member.
pub(crate) fn with_canary(mut rollout: Value) -> Value {
    let canary =
        json!({"name": "canary", "placement": {"selector": {"matchLabels": {"stage": "canary"}}}});
    let later = rollout["stages"].as_array().cloned().unwrap_or_default();
    rollout["stages"] = [canary].into_iter().chain(later).collect();
    rollout
}

/// Two stages, and consumers that are restarted.
pub(crate) fn judged() -> Value {
    with_canary(json!({"restartWorkloads": true}))
}

pub(crate) struct Shop {
    pub(crate) workloads: Vec<Workloads>,
    pub(crate) fleet: Fleet,
    pub(crate) namespace: String,
    /// The value and the revision of the last rollout that was seen to complete.
    completed: Mutex<(String, String)>,
}

impl Shop {
    /// In the shared fleet.
    pub(crate) async fn new() -> Self {
        Self::within(options().shared("rollouts").await).await
    }

    /// In a fleet of its own, with a proxy in front of each cluster.
    pub(crate) async fn private(members: usize) -> Self {
        Self::within(options().members(members).proxied().private().await).await
    }

    pub(crate) async fn within(fleet: Fleet) -> Self {
        let namespace = fleet.namespace("shop").await;
        let mut workloads = Vec::new();
        for member in &fleet.members {
            member.ensure_namespace(&namespace).await;
            workloads.push(Workloads::run(member, &namespace));
        }
        let shop = Self { workloads, fleet, namespace, completed: Mutex::default() };
        shop.edit("v1").await;
        shop
    }

    pub(crate) async fn with_consumers(self) -> Self {
        for workloads in &self.workloads {
            workloads.add(workload("Deployment", &self.namespace, "web")).await;
        }
        self
    }

    /// Applies the Propagation. Its sources are `app`, and every Secret. `rollout` may be null.
    pub(crate) async fn apply(&self, rollout: Value) {
        let sources =
            json!([{"kind": "ConfigMap", "name": "app"}, {"kind": "Secret", "selector": {}}]);
        let mut spec = json!({"sources": sources, "placement": {"selector": {}}});
        if !rollout.is_null() {
            spec["rollout"] = rollout;
        }
        self.fleet.host.apply(propagation(&self.namespace, "shop", spec)).await;
    }

    /// Applies the Propagation, with `v1` as the last known good, and returns that revision.
    pub(crate) async fn start(&self, rollout: Value) -> String {
        self.apply(json!({"restartWorkloads": rollout["restartWorkloads"] == true})).await;
        self.ready().await;
        self.apply(rollout).await;
        let revision = self.ready().await;
        *self.completed.lock().unwrap() = (self.source_value().await, revision.clone());
        revision
    }

    pub(crate) async fn patch(&self, spec: Value) {
        self.fleet.host.patch("Propagation", &self.namespace, "shop", json!({"spec": spec})).await;
    }

    pub(crate) async fn edit(&self, value: &str) {
        self.fleet.host.apply(config_map(&self.namespace, "app", json!({"v": value}))).await;
    }

    pub(crate) async fn rotate(&self, value: &str) {
        self.fleet.host.apply(secret(&self.namespace, "token", json!({"v": value}))).await;
    }

    pub(crate) async fn object(&self) -> Value {
        self.fleet.host.get("Propagation", &self.namespace, "shop").await
    }

    /// Waits until the Propagation is Ready, and returns the assigned revision.
    pub(crate) async fn ready(&self) -> String {
        let object = self.fleet.host.wait_ready("Propagation", &self.namespace, "shop").await;
        text(&object["status"]["rollout"]["assignedRevision"])
    }

    /// Waits until the status of the present spec is as `wanted`, and returns it.
    pub(crate) async fn status(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let current =
            |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
        let wanted = |it: &Value| current(it) && wanted(&it["status"]);
        self.fleet.host.wait_for("Propagation", &self.namespace, "shop", wanted).await["status"]
            .take()
    }

    /// Waits for this phase in this stage, and returns `status.rollout`.
    pub(crate) async fn phase(&self, phase: &str, stage: &str) -> Value {
        let at = |status: &Value| {
            status["rollout"]["phase"] == phase && text(&status["rollout"]["stage"]) == stage
        };
        self.status(at).await["rollout"].take()
    }

    /// Waits until the rollout's message has `words`.
    pub(crate) async fn says(&self, words: &str) {
        self.status(|status| text(&status["rollout"]["message"]).contains(words)).await;
    }

    /// Waits until the status has a problem with this reason, and returns it.
    pub(crate) async fn problem(&self, reason: &str) -> Value {
        let find = |status: &Value| {
            status["problems"].as_array()?.iter().find(|it| it["reason"] == reason).cloned()
        };
        find(&self.status(|status| find(status).is_some()).await).unwrap()
    }

    pub(crate) async fn is_ready(&self) -> bool {
        condition(&self.object().await, "Ready")["status"] == "True"
    }

    /// Waits until every member holds `value` and the Propagation is Ready. Returns the revision.
    pub(crate) async fn completes_with(&self, value: &str) -> String {
        self.hold(&vec![value; self.workloads.len()]).await;
        assert_eq!(self.source_value().await, value);
        // An edit of a source leaves the generation alone, so a Ready from before it looks current.
        let (earlier, stale) = self.completed.lock().unwrap().clone();
        if earlier != value && !stale.is_empty() {
            self.status(|status| status["rollout"]["assignedRevision"] != stale).await;
        }
        let revision = self.ready().await;
        *self.completed.lock().unwrap() = (value.into(), revision.clone());
        revision
    }

    async fn source_value(&self) -> String {
        text(&self.fleet.host.get("ConfigMap", &self.namespace, "app").await["data"]["v"])
    }

    /// What each member's copy of `app` holds.
    pub(crate) async fn values(&self) -> Vec<String> {
        let mut values = Vec::new();
        for member in &self.fleet.members {
            let copy = member.get_opt("ConfigMap", &self.namespace, "app").await;
            values.push(text(&copy.unwrap_or_default()["data"]["v"]));
        }
        values
    }

    pub(crate) async fn hold(&self, values: &[&str]) {
        eventually_eq("the members' values", values, || self.values()).await;
    }

    pub(crate) async fn keep_holding(&self, values: &[&str]) {
        self.keep_holding_for(A_WHILE, values).await;
    }

    pub(crate) async fn keep_holding_for(&self, period: Duration, values: &[&str]) {
        self.hold(values).await;
        holds_for("the members' values", period, || async {
            let found = self.values().await;
            if found == values { Ok(()) } else { Err(format!("{found:?}")) }
        })
        .await;
    }

    pub(crate) async fn token_arrives(&self, member: usize, value: &str) {
        let has = |copy: &Value| secret_value(copy, "v").as_deref() == Some(value);
        self.fleet.members[member].wait_for("Secret", &self.namespace, "token", has).await;
    }

    /// Waits until the pods of `web` in that member have read just these values, at their restarts.
    pub(crate) async fn restarted_with(&self, member: usize, values: &[&str]) {
        eventually_eq("the restarts", values, || async { self.workloads[member].restarts("web") })
            .await;
    }

    pub(crate) fn marks(&self) -> Vec<Mark> {
        self.fleet.members.iter().map(|member| member.mark()).collect()
    }

    /// What confed has written to the namespace in that member since `marks`, events aside.
    pub(crate) async fn writes(&self, member: usize, marks: &[Mark]) -> Vec<String> {
        let writes = self.fleet.members[member].writes_since(marks[member]).await;
        writes.in_namespace(&self.namespace).except("events").summary()
    }

    /// The Secrets on the host that have this role in the Propagation's rollout.
    pub(crate) async fn stored(&self, role: &str) -> Vec<Value> {
        let uid = text(&self.object().await["metadata"]["uid"]);
        let selector = format!("confed.dev/internal={role},confed.dev/propagation-uid={uid}");
        self.fleet.host.list_labelled("Secret", NAMESPACE, &selector).await
    }

    /// Waits for an event with this reason on the Propagation, and returns the messages of all such.
    pub(crate) async fn events(&self, reason: &str) -> Vec<String> {
        eventually(reason, || async {
            let events = self.fleet.host.list("Event", &self.namespace).await;
            let events = events.iter().filter(|event| event["reason"] == reason);
            Some(events.map(|event| text(&event["message"])).collect::<Vec<_>>())
                .filter(|it| !it.is_empty())
        })
        .await
    }

    /// Runs `confed rollout VERB shop` with the further words of `command`.
    pub(crate) async fn command(&self, command: &str) -> Output {
        self.fleet.confed(&self.arguments(command)).await
    }

    pub(crate) fn arguments<'a>(&'a self, command: &'a str) -> Vec<&'a str> {
        let mut words: Vec<_> = command.split(' ').collect();
        words.splice(1..1, ["shop", "-n", &self.namespace]);
        words.insert(0, "rollout");
        words
    }
}
