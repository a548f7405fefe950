//! The commands that look into the fleet: status, diff, explain, prune and doctor.

mod diff;
mod doctor;
mod explain;
mod files;
mod gates;
mod habits;
mod outages;
mod prune;
mod purge;
mod status;

use confed_testbed::{Api, Fleet, FleetOptions, Output};
use serde_json::{Value, json};

const CONFED: &str = env!("CARGO_BIN_EXE_confed");

/// Compares a command's exit code and output with a snapshot, apart from what differs by run.
macro_rules! assert_output {
    ($name:expr, $output:expr) => {{
        let transcript = $crate::cli::incidents::transcript(&$output);
        insta::with_settings!({filters => vec![
            (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "[time]"),
            (r"127\.0\.0\.1:\d+", "[address]"),
            (r"fleet-\d+", "[federation]"),
            (r"v1\.\d+\.\d+ +", "[version] "),
            (r"VERSION +", "VERSION   "),
            (r"leader {8}\S+ leads", "leader        [process] leads"),
        ], omit_expression => true, prepend_module_to_snapshot => false}, {
            insta::assert_snapshot!($name, transcript);
        })
    }};
}
use assert_output;

fn transcript(output: &Output) -> String {
    format!("exit {}\n--- stdout\n{}--- stderr\n{}", output.code, output.stdout, output.stderr)
}

fn options() -> FleetOptions {
    Fleet::options(CONFED)
}

/// The shared fleet, with the namespace `name` on its host. Names are fixed, for the snapshots' sake.
async fn shared(name: &str) -> Fleet {
    let fleet = options().allow_kind("Deployment.apps").shared("cli").await;
    fleet.host.ensure_namespace(name).await;
    fleet
}

/// Runs the command line `line`, which has no quoted words.
async fn run(fleet: &Fleet, line: &str) -> Output {
    fleet.confed(&words(line)).await
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// The spec that sends the ConfigMap `name` to every member.
fn everywhere(name: &str) -> Value {
    json!({"sources": [{"kind": "ConfigMap", "name": name}], "placement": {"selector": {}}})
}

/// Patches a Propagation's spec, and waits until the operator has taken that in.
async fn amend(fleet: &Fleet, namespace: &str, name: &str, spec: Value) {
    fleet.host.patch("Propagation", namespace, name, json!({"spec": spec})).await;
    let is_seen = |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
    fleet.host.wait_for("Propagation", namespace, name, is_seen).await;
}

/// Changes a ConfigMap's data as the field manager `alice`.
async fn edit(cluster: &Api, namespace: &str, name: &str, data: Value) {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps/{name}?fieldManager=alice");
    cluster.request("PATCH", &path, &json!({"data": data})).await.unwrap();
}

/// A Deployment that reads the ConfigMap `app`, and leaves much to the server's defaults.
fn deployment(namespace: &str, name: &str) -> Value {
    let container =
        json!({"name": "main", "image": "web:1", "envFrom": [{"configMapRef": {"name": "app"}}]});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "replicas": 2, "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
        },
    })
}
