//! Live settings, and the last known good.

use confed_testbed::{
    Fault, NAMESPACE, Operator, Proxy, QUIET, config_map, eventually, eventually_eq, holds_for,
};
use serde_json::{Value, json};

use crate::operator::setup::{Installation, Pair};

const STATUS: &str = "confed-settings-status";

impl Installation {
    async fn set(&self, file: &str) {
        let data = json!({"settings.yaml": file});
        self.host.apply(config_map(&self.namespace, "confed-settings", data)).await;
    }

    /// Waits until the status ConfigMap has `value` under `key`, and returns all its data.
    async fn wait_status(&self, key: &str, value: &str) -> Value {
        let wanted = |status: &Value| status["data"][key] == value;
        self.host.wait_for("ConfigMap", &self.namespace, STATUS, wanted).await["data"].take()
    }

    /// The messages of the events with `reason`.
    async fn events(&self, reason: &str) -> Vec<String> {
        let events = self.host.list("Event", &self.namespace).await;
        let matching = events.iter().filter(|event| event["reason"] == reason);
        matching.map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }

    async fn wait_event(&self, reason: &str) -> String {
        eventually(reason, async || self.events(reason).await.pop()).await
    }
}

/// Waits until the metrics of `operator` say what `status` does.
async fn wait_metrics(operator: &Operator, status: &Value) {
    let labels =
        [("assigned", "assigned"), ("active", "active"), ("last_known_good", "lastKnownGood")]
            .map(|(label, key)| (label, status[key].as_str().unwrap()));
    let failing = f64::from(status["error"] != "");
    eventually_eq("the settings' metrics", (1.0, 1.0, failing), async || {
        let metrics = operator.metrics().await;
        let info = |labels| metrics.sum("confed_settings_info", labels);
        (info(&labels), info(&[]), metrics.sum("confed_settings_error", &[]))
    })
    .await;
}

#[tokio::test]
async fn a_version_is_applied_proven_and_fallen_back_to_also_across_a_restart() {
    let installation = Installation::new().await;
    let (leader, standby) = (installation.leader().await, installation.standby().await);
    let unset =
        json!({"assigned": "none", "active": "defaults", "lastKnownGood": "defaults", "error": ""});
    wait_metrics(&leader, &unset).await;

    let good = "limits:\n  qps: 50\ntrialPeriod: 1s\n";
    installation.set(good).await;
    let proven = installation.wait_status("lastKnownGood.yaml", good).await;
    assert!(
        installation
            .wait_event("SettingsProven")
            .await
            .contains(proven["active"].as_str().unwrap())
    );
    installation.set("resync: 5m\n").await;
    let on_trial = installation.wait_status("active.yaml", "resync: 5m\n").await;
    assert_eq!(on_trial["lastKnownGood"], proven["active"]);
    wait_metrics(&standby, &on_trial).await;

    installation.set("resinc: 5m\n").await;
    let fallen = installation.wait_status("active.yaml", good).await;
    let error = installation.wait_event("SettingsRejected").await;
    assert!(error.contains("unknown key \"resinc\""), "{error}");
    assert_eq!(fallen["error"], error);
    wait_metrics(&standby, &fallen).await;
    standby.terminate().await;
    leader.restart().await;
    wait_metrics(&leader, &fallen).await;
    assert_eq!(installation.events("SettingsRejected").await.len(), 1);
    assert_eq!(installation.events("SettingsApplied").await.len(), 2);
}

#[tokio::test]
async fn deleting_keeps_the_settings_in_force_and_emptying_returns_to_the_defaults() {
    let installation = Installation::new().await;
    installation.set("resync: 5m\n").await;
    let operator = installation.leader().await;
    installation.host.delete("ConfigMap", &installation.namespace, "confed-settings").await;
    let deleted = installation.wait_status("assigned", "deleted").await;
    assert_eq!(deleted["active.yaml"], "resync: 5m\n");
    assert_eq!(deleted["error"], installation.wait_event("SettingsDeleted").await);
    let cli =
        confed_testbed::Cli::new(crate::operator::setup::CONFED, &installation.host.kubeconfig());
    let said = cli.run(&["doctor", "--confed-namespace", &installation.namespace]).await;
    assert!(said.stdout.contains("create configmap confed-settings"), "{said:?}");
    operator.restart().await;
    wait_metrics(&operator, &deleted).await;

    installation
        .host
        .apply(config_map(&installation.namespace, "confed-settings", json!({})))
        .await;
    let empty = installation.wait_status("active", "defaults").await;
    assert_eq!(empty["error"], "");
    wait_metrics(&operator, &empty).await;
}

#[tokio::test]
async fn saving_the_same_settings_another_way_changes_nothing_and_a_lost_checkpoint_returns() {
    let installation = Installation::new().await;
    let (host, namespace) = (&installation.host, &installation.namespace);
    installation.set("limits:\n  qps: 50\n").await;
    let _operator = installation.leader().await;
    let before = host.get("ConfigMap", namespace, STATUS).await;
    installation.set("\u{feff}# slower\r\nlimits:\r\n  qps: \"50\"\r\nresync: 600s\r\n").await;
    let unchanged = async || host.get("ConfigMap", namespace, STATUS).await == before;
    holds_for("the same checkpoint", QUIET, unchanged).await;

    host.delete("ConfigMap", namespace, STATUS).await;
    host.wait_data(namespace, STATUS, before["data"].clone()).await;
    assert_eq!(installation.events("SettingsApplied").await.len(), 1);
}

#[tokio::test]
async fn the_log_level_and_the_tuning_change_without_a_restart() {
    let pair = Pair::new().await;
    let proxy = Proxy::start(&pair.member);
    let operator = pair.leader().await;
    let set = async |file: &str| {
        pair.host
            .apply(config_map(NAMESPACE, "confed-settings", json!({"settings.yaml": file})))
            .await;
        let active = |status: &Value| status["data"]["active.yaml"] == file;
        pair.host.wait_for("ConfigMap", NAMESPACE, STATUS, active).await;
    };
    set("probeInterval: 10m\n").await;
    pair.join_as("eu-1", &proxy.kubeconfig(), &[]).await.success();
    let probes = || proxy.count(|request| request.path.ends_with("/kube-system"));
    let before = probes();
    set("probeInterval: 1s\nlogLevel: error\n").await;
    eventually("frequent probes", async || probes() >= before + 3).await;

    let output = operator.terminate().await;
    assert_eq!(output.stderr.matches("started").count(), 1, "{}", output.stderr);
    assert!(!output.stderr.contains("stopping"), "{}", output.stderr);
}

#[tokio::test]
async fn a_setting_that_needs_a_restart_is_announced_and_ends_the_standby_before_the_leader() {
    let installation = Installation::new().await;
    let (leader, standby) = (installation.leader().await, installation.standby().await);
    installation.set("logFormat: json\nworkerThreads: 1\ntrialPeriod: 2s\n").await;
    assert_eq!(standby.process().wait().await.code, 0);
    assert_eq!(leader.process().wait().await.code, 0);
    assert_eq!(
        installation.events("Restarting").await,
        ["b", "a"].map(|pod| format!("{pod} restarts to change logFormat and workerThreads")),
    );
    assert_eq!(installation.lease().await["spec"]["holderIdentity"], "");

    let status = installation.wait_status("lastKnownGood", "defaults").await;
    assert_eq!(status["trial.json"], r#"{"crashes":0,"running":[]}"#);

    standby.restart().await;
    installation.wait_event("SettingsProven").await;
    let log = standby.terminate().await.stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|it| it["message"] == "started" && it["federation"] == "default"));
}

#[tokio::test]
async fn the_third_crash_during_a_trial_falls_back_and_the_first_two_do_not() {
    let installation = Installation::new().await;
    installation.set("resync: 5m\n").await;
    let (leader, crashing) = (installation.leader().await, installation.standby().await);
    let crash = async || {
        crashing.kill();
        crashing.start().await;
        crashing.wait_ready().await;
        installation.host.get("ConfigMap", &installation.namespace, STATUS).await["data"].take()
    };
    for _ in 0..2 {
        assert_eq!(crash().await["active.yaml"], "resync: 5m\n");
    }
    let fallen = crash().await;
    assert_eq!(fallen["active"], "defaults");
    assert!(installation.wait_event("SettingsRolledBack").await.contains("crashed 3 times"));
    assert_eq!(crash().await, fallen);
    wait_metrics(&leader, &fallen).await;

    installation.set("resync: 6m\n").await;
    assert_eq!(installation.wait_status("active.yaml", "resync: 6m\n").await["error"], "");
}

#[tokio::test]
async fn a_version_that_cannot_be_checkpointed_is_not_applied_until_it_can() {
    let installation = Installation::new().await;
    let proxy = Proxy::start(&installation.host);
    proxy.inject(Fault::Status(403), |request| request.is_write() && request.is_for("configmaps"));
    installation.set("resync: 5m\n").await;
    let operator = installation.pod("a").kubeconfig(&proxy.kubeconfig()).start().await;
    operator.wait_leading().await;
    let stuck = json!({"assigned": "none", "active": "defaults", "lastKnownGood": "defaults", "error": "any"});
    wait_metrics(&operator, &stuck).await;
    proxy.heal();
    wait_metrics(&operator, &installation.wait_status("active.yaml", "resync: 5m\n").await).await;
}
