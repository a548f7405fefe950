//! A real Prometheus scrapes a working operator.

use std::{collections::BTreeSet, fs};

use confed_testbed::{
    Port, Process, command, eventually, repository, scratch_file, scratch_folder, tool,
};
use serde_json::{Value, json};

use crate::install::{
    alerts::{of_each_rule, promtool},
    dashboards::dashboards,
    rights::{Installation, consumer},
};

struct Prometheus {
    port: Port,
    _process: Process,
}

impl Prometheus {
    fn scraping(url: &str) -> Self {
        let target = url.trim_start_matches("http://");
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository().join("config/alerts/rules.yaml")],
            "scrape_configs": [{"job_name": "confed", "static_configs": [{"targets": [target]}]}],
        });
        let port = Port::reserve();
        let mut prometheus = command(tool("prometheus"));
        prometheus.arg("--config.file").arg(scratch_file("prometheus.yml", config.to_string()));
        prometheus.arg("--storage.tsdb.path").arg(scratch_folder("prometheus"));
        prometheus.arg(format!("--web.listen-address={}", port.address()));
        Self { _process: Process::spawn(&mut prometheus), port }
    }

    /// The series of an instant query that have a number for a value.
    async fn query(&self, expression: &str) -> Result<Vec<Value>, String> {
        let server = format!("http://{}", self.port.address());
        let reply = promtool(&["query", "instant", "-o", "json", &server, expression], "").await;
        let mut series: Vec<Value> =
            serde_json::from_str(&reply.stdout).map_err(|_| reply.stderr)?;
        series.retain(|series| series["value"][1] != "NaN");
        Ok(series)
    }

    /// Waits for the query to return data, with Grafana's variables filled in.
    async fn data(&self, what: &str, expression: &str) -> Vec<Value> {
        let expression = expression.replace("$job", "confed").replace("$member", "eu");
        let expression = expression.replace("$__rate_interval", "10m");
        eventually(&format!("data for {what}: {expression}"), || async {
            let series = self.query(&expression).await?;
            if series.is_empty() { Err("no series".to_owned()) } else { Ok(series) }
        })
        .await
    }
}

#[tokio::test]
async fn every_panel_has_data_and_every_metric_is_sound_and_documented() {
    let it = Installation::start().await;
    let prometheus = Prometheus::scraping(&it.operator.url());
    work(&it, &prometheus).await;

    for dashboard in dashboards() {
        for variable in dashboard["templating"]["list"].as_array().unwrap() {
            check_variable(&prometheus, variable).await;
        }
        for panel in dashboard["panels"].as_array().unwrap() {
            check_panel(&prometheus, panel).await;
        }
    }

    let metrics = it.operator.metrics().await;
    promtool(&["check", "metrics"], metrics.text()).await.success();
    let families = metrics.text().lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let served: BTreeSet<_> = families.filter_map(|line| line.split(' ').next()).collect();
    let manual = fs::read_to_string(repository().join("docs/metrics.md")).unwrap();
    let rows: String = manual.lines().filter(|line| line.starts_with("| `confed_")).collect();
    assert_eq!(metric_names(&rows), served, "docs/metrics.md (left) and /metrics (right)");
    for expression in of_each_rule("expr") {
        assert!(metric_names(&expression).is_subset(&served), "{expression}");
    }

    let firing = prometheus.query(r#"ALERTS{alertstate="firing"}"#).await.unwrap();
    assert_eq!(firing, [Value::Null; 0]);
}

/// Makes everything happen that a panel shows.
async fn work(it: &Installation, prometheus: &Prometheus) {
    it.edit("app", "1").await;
    let sources = json!([{"kind": "ConfigMap", "name": "app"}]);
    it.propagate("app", json!({"sources": sources, "rollout": {"restartWorkloads": true}})).await;
    it.member.apply(consumer(&it.namespace, "app")).await;
    let mut workload = consumer(&it.namespace, "other");
    workload["metadata"]["name"] = "federated".into();
    it.host.apply(workload).await;
    let workloads = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "selector": {}}]);
    it.propagate("workload", json!({"sources": workloads})).await;

    // A rate needs a sample from before the change.
    prometheus.data("the first copy", "confed_propagation_delay_seconds_count > 0").await;
    it.edit("app", "2").await;
    it.arrived("app", "2").await;
}

async fn check_variable(prometheus: &Prometheus, variable: &Value) {
    if variable["type"] == "datasource" {
        return;
    }
    let query = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
    let (selector, label) = query.trim_end_matches(')').rsplit_once(", ").unwrap();
    let series = prometheus.data(label, selector).await;
    assert!(series[0]["metric"][label].is_string(), "{query} gave {series:?}");
}

async fn check_panel(prometheus: &Prometheus, panel: &Value) {
    if panel["type"] == "row" {
        return;
    }
    let title = panel["title"].as_str().unwrap();
    for target in panel["targets"].as_array().unwrap() {
        let series = prometheus.data(title, target["expr"].as_str().unwrap()).await;
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        for (label, _) in legend.split("{{").filter_map(|part| part.split_once("}}")) {
            assert!(series[0]["metric"][label].is_string(), "{title} has no {label}: {series:?}");
        }
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|it| it.starts_with("confed_")).map(|it| it.trim_end_matches("_bucket")).collect()
}
