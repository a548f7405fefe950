//! The alert rules, by promtool.

use std::{collections::BTreeSet, fs};

use confed_testbed::{Output, Process, command, repository, tool, yaml};
use serde_json::Value;

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

fn items<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    value[key].as_array().unwrap().iter()
}

/// The field `key` of every rule.
pub(crate) fn of_each_rule(key: &str) -> Vec<String> {
    let file = yaml(&read("config/alerts/rules.yaml"));
    let rules = items(&file, "groups").flat_map(|group| items(group, "rules"));
    rules.map(|rule| rule[key].as_str().unwrap().to_owned()).collect()
}

pub(crate) async fn promtool(arguments: &[&str], input: &str) -> Output {
    let mut promtool = command(tool("promtool"));
    Process::spawn_with_input(promtool.current_dir(repository()).args(arguments), input)
        .wait()
        .await
}

#[tokio::test]
async fn the_rules_pass_their_unit_tests() {
    promtool(&["check", "rules", "--lint-fatal", "config/alerts/rules.yaml"], "").await.success();
    promtool(&["test", "rules", "config/alerts/tests.yaml"], "").await.success();
}

#[test]
fn every_alert_has_a_test_in_which_it_fires_and_one_in_which_it_does_not() {
    let file = yaml(&read("config/alerts/tests.yaml"));
    let checks = items(&file, "tests").flat_map(|test| items(test, "alert_rule_test"));
    let tested: BTreeSet<_> = checks
        .map(|check| (check["alertname"].as_str().unwrap(), items(check, "exp_alerts").count() > 0))
        .collect();
    for alert in of_each_rule("alert") {
        assert!(tested.contains(&(&alert, true)) && tested.contains(&(&alert, false)), "{alert}");
    }
}

#[test]
fn every_alert_has_a_runbook() {
    let runbooks = read("docs/runbooks.md");
    let headings: Vec<_> = runbooks.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(headings, of_each_rule("alert"));
}
