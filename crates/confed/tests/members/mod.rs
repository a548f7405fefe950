//! Members under the real operator: readiness, credentials, flow control and disaster recovery.

mod agents;
mod confined;
mod credentials;
mod flow_control;
mod isolation;
mod lifecycle;
mod readiness;
mod recovery;
mod tokens;

use confed_testbed::{Api, Fleet, FleetOptions, NAMESPACE, condition, config_map, propagation};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_confed");
const MEMBER: &str = "MemberCluster";

fn fleet(members: usize) -> FleetOptions {
    Fleet::options(BINARY).members(members)
}

/// Waits for the Ready reason, and returns the message.
async fn not_ready(host: &Api, name: &str, reason: &str) -> String {
    let member = host.wait_reason(MEMBER, "", name, reason).await;
    assert_eq!(condition(&member, "Ready")["status"], "False");
    condition(&member, "Ready")["message"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_says(message: &str, words: &[&str]) {
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

/// Sends the ConfigMaps of `ns` to the members that `selector` picks, and prunes at once.
async fn propagate(host: &Api, ns: &str, selector: Value) {
    let spec = json!({
        "sources": [{"kind": "ConfigMap", "selector": {}}],
        "placement": {"selector": selector},
        "prune": true,
        "pruneAfter": "0s",
    });
    host.apply(propagation(ns, "all", spec)).await;
}

/// Sets the one key of the ConfigMap `app`, and returns its data.
async fn edit(host: &Api, ns: &str, value: &str) -> Value {
    host.apply(config_map(ns, "app", json!({"key": value}))).await;
    json!({"key": value})
}

/// A new namespace whose ConfigMap `app` goes to every member.
async fn federated_namespace(fleet: &Fleet, prefix: &str) -> String {
    let ns = fleet.namespace(prefix).await;
    edit(&fleet.host, &ns, "first").await;
    propagate(&fleet.host, &ns, json!({})).await;
    ns
}

/// Joins the first member as `eu-1`.
async fn join(fleet: &Fleet, flags: &[&str]) {
    let file = fleet.members[0].credentials().file();
    let command = ["join", "eu-1", "--member-kubeconfig", file.to_str().unwrap()];
    fleet.confed(&[&command, flags].concat()).await.success();
}

/// Stores settings that make probes, and the checks that follow their pace, frequent.
async fn hasten(host: &Api) {
    let settings = json!({"settings.yaml": "probeInterval: 1s"});
    host.apply(config_map(NAMESPACE, "confed-settings", settings)).await;
}

/// The type and reason of each event about a member.
async fn events(host: &Api, name: &str) -> Vec<String> {
    let events = host.list("Event", "default").await;
    let about = |event: &&Value| event["involvedObject"]["name"] == name;
    let line = |event: &Value| format!("{} {}", event["type"], event["reason"]).replace('"', "");
    events.iter().filter(about).map(line).collect()
}

/// The rules that docs/members.md gives for registering by hand.
fn documented_rules() -> Vec<Value> {
    let page = std::fs::read_to_string(confed_testbed::repository().join("docs/members.md"));
    let page = page.unwrap();
    let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let objects = blocks.flat_map(confed_testbed::Manifest::objects);
    let rules: Vec<_> =
        objects.filter_map(|it| it["rules"].as_array().cloned()).flatten().collect();
    assert!(!rules.is_empty());
    rules
}
