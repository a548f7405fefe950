//! The dashboards' JSON. `monitoring` runs their queries.

use std::fs;

use confed_testbed::{Output, repository, scratch_file};
use serde_json::{Value, json};

use crate::install::helm::HELM_4;

pub(crate) fn dashboards() -> Vec<Value> {
    let files = fs::read_dir(repository().join("config/dashboards")).unwrap();
    let read = |path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let dashboards: Vec<_> = files.map(|file| read(file.unwrap().path())).collect();
    assert!(!dashboards.is_empty());
    dashboards
}

/// Helm is the JSON Schema validator at hand: the dashboard is the values of an empty chart.
async fn validate(dashboard: &Value) -> Output {
    let metadata = scratch_file("Chart.yaml", "{apiVersion: v2, name: empty, version: 1.0.0}");
    let chart = metadata.parent().unwrap();
    fs::write(chart.join("values.schema.json"), include_str!("grafana.schema.json")).unwrap();
    HELM_4.on_chart(None, &["template"], chart, dashboard).await
}

#[tokio::test]
async fn the_dashboards_match_grafanas_schema() {
    for dashboard in dashboards() {
        validate(&dashboard).await.success();
    }
}

#[tokio::test]
async fn grafanas_schema_catches_a_wrong_option_and_a_misspelt_field() {
    for (part, field) in [("options", "colorMode"), ("gridPos", "width")] {
        let mut dashboard = dashboards().remove(0);
        dashboard["panels"][0][part][field] = json!("wide");
        assert!(validate(&dashboard).await.failure().contains(field));
    }
}

#[test]
fn panels_fit_the_grid_without_overlapping_and_have_their_own_ids() {
    for dashboard in dashboards() {
        let panels = dashboard["panels"].as_array().unwrap();
        let place =
            |panel: &Value| ["x", "y", "w", "h"].map(|it| panel["gridPos"][it].as_u64().unwrap());
        for (index, panel) in panels.iter().enumerate() {
            let [x, y, w, h] = place(panel);
            assert!(x + w <= 24, "{} is off the grid", panel["title"]);
            for other in &panels[..index] {
                let [left, top, width, height] = place(other);
                let apart = x >= left + width || left >= x + w || y >= top + height || top >= y + h;
                assert!(apart, "{} overlaps {}", panel["title"], other["title"]);
                assert_ne!(panel["id"], other["id"]);
            }
        }
    }
}
