//! `confed doctor`.

use confed_testbed::{ApiServer, Cli, NAMESPACE, config_map};
use serde_json::{Value, json};

use super::{CONFED, assert_output, options, run};

#[tokio::test]
async fn each_failure_comes_with_its_remedy() {
    let fleet = options().proxied().private().await;
    assert_output!("doctor_healthy", run(&fleet, "doctor --member eu-1").await);

    let settings =
        config_map(NAMESPACE, "confed-settings", json!({"settings.yaml": "nonsense: 1"}));
    fleet.host.apply(settings).await;
    let is_rejected = |it: &Value| it["data"].to_string().contains("nonsense");
    fleet.host.wait_for("ConfigMap", NAMESPACE, "confed-settings-status", is_rejected).await;
    fleet.crash_operator().await;
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "create", "update", "patch"]}]);
    let weak = fleet.members[0].user("doctor-weak", rules).await;
    fleet.host.register_member("eu-1", &weak.kubeconfig(), &fleet.members[0].labels).await;
    fleet.host.delete("Secret", NAMESPACE, "eu-2").await;
    fleet.members[2].proxy().cut().await;

    let mut output = run(&fleet, "doctor").await;
    // The operator's words for bad settings are its own tests' affair.
    let settings =
        output.stdout.lines().find(|line| line.contains("FAIL  settings")).unwrap().to_owned();
    assert!(settings.contains("nonsense"), "{settings}");
    output.stdout =
        output.stdout.replace(&settings, "  FAIL  settings      [the operator's error]");
    assert_output!("doctor_failures", output);
    let json: Value = serde_json::from_str(&run(&fleet, "doctor -o json").await.stdout).unwrap();
    let unwell = json["checks"].as_array().unwrap().iter().filter(|it| it["grade"] != "Passed");
    assert_eq!(unwell.filter(|it| it["remedy"].is_string()).count(), 7, "{json:#}");
}

#[tokio::test]
async fn a_cluster_that_is_no_host_is_told_apart() {
    let cli = Cli::new(CONFED, &ApiServer::shared(2).await.kubeconfig());
    assert_output!("doctor_no_host", cli.run(&["doctor"]).await);
    for (command, cause) in
        [("status", "does not have confed's CRDs"), ("prune", "give --federation")]
    {
        let output = cli.run(&[command]).await;
        assert!(output.code == 2 && output.stderr.contains(cause), "{output:?}");
    }
}
