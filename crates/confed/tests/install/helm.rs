//! Running Helm on the chart.

use std::path::{Path, PathBuf};

use confed_testbed::{
    Api, Manifest, NAMESPACE, Output, Process, command, repository, scratch_file, scratch_folder,
    tool,
};
use serde_json::Value;

/// One major version of Helm.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Helm(&'static str);

pub(crate) const HELM_3: Helm = Helm("helm3");
pub(crate) const HELM_4: Helm = Helm("helm4");

pub(crate) fn chart() -> PathBuf {
    repository().join("charts/confed")
}

impl Helm {
    /// Runs Helm in confed's namespace, against `host` if there is one.
    pub(crate) async fn run(self, host: Option<&Api>, arguments: &[&str]) -> Output {
        let mut helm = command(tool(self.0));
        if let Some(host) = host {
            helm.env("KUBECONFIG", host.kubeconfig().file());
        }
        helm.env("KUBECACHEDIR", scratch_folder("helm"));
        Process::spawn(helm.args(["--namespace", NAMESPACE]).args(arguments)).wait().await
    }

    /// Runs `helm ARGUMENTS CHART` with these values.
    pub(crate) async fn on_chart(
        self,
        host: Option<&Api>,
        arguments: &[&str],
        chart: &Path,
        values: &Value,
    ) -> Output {
        let values = scratch_file("values.json", values.to_string());
        let rest = [chart.to_str().unwrap(), "--values", values.to_str().unwrap()];
        self.run(host, &[arguments, &rest].concat()).await
    }

    pub(crate) async fn template(self, values: &Value) -> Output {
        self.on_chart(None, &["template", "confed"], &chart(), values).await
    }

    /// The objects of the chart.
    pub(crate) async fn render(self, values: &Value) -> Vec<Value> {
        self.template(values).await.success().objects()
    }

    /// Installs or upgrades the chart, and returns what Helm printed.
    pub(crate) async fn deploy(self, host: &Api, values: &Value) -> String {
        let install = ["upgrade", "--install", "--create-namespace", "confed"];
        self.on_chart(Some(host), &install, &chart(), values).await.success()
    }
}

/// The object of that kind and name.
pub(crate) fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
}

/// A copy of these folders of the repository, under a new root.
pub(crate) async fn copy_of(folders: &[&str]) -> PathBuf {
    let root = scratch_folder("copy");
    let mut copy = command("cp");
    copy.current_dir(repository()).arg("-R").args(folders).arg(&root);
    Process::spawn(&mut copy).wait().await.success();
    root
}
