//! Clusters that run real pods, from `scripts/real-nodes.sh`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use confed_testbed::{
    Api, Cli, Kubeconfig, NAMESPACE, Output, Process, command, eventually_within, repository,
    scratch_file, scratch_folder, tool,
};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::image;

/// The file in `NODES_DIR`'s parent by which the inner process says that the test ran to its end.
const PASSED: &str = "passed";

/// Fresh one-node clusters. Each has confed's image, and `localhost/busybox:1` for workloads.
pub(crate) struct Nodes {
    /// The first cluster, on which nothing is installed yet.
    pub(crate) host: Api,
    folder: PathBuf,
}

/// Runs `test` beside new clusters of these names, the first of which is the host.
///
/// They exist only inside the script's namespaces. So this starts the calling test once more, in
/// there, and whatever the test does outside `test` is done twice.
pub(crate) async fn with_nodes(clusters: &[&str], test: impl AsyncFnOnce(&Nodes)) {
    let Some(folder) = env::var_os("NODES_DIR").map(PathBuf::from) else {
        return run_again_inside(clusters).await;
    };
    let passed = folder.with_file_name(PASSED);
    test(&Nodes { host: connect(&folder.join(clusters[0])), folder }).await;
    fs::write(passed, "").unwrap();
}

async fn run_again_inside(clusters: &[&str]) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let test = thread::current().name().expect("the harness names a test's thread").to_owned();
    let _turn = ONE_AT_A_TIME.lock().await;

    let scratch = scratch_folder("nodes");
    let tools = tool("kubelet").parent().unwrap().to_owned();
    let path = format!("{}:{}:/usr/sbin", tools.display(), env::var("PATH").unwrap());
    let mut script = command(repository().join("scripts/real-nodes.sh"));
    script.env("PATH", path).env("TMPDIR", &scratch);
    script.args(clusters.iter().flat_map(|name| ["--cluster", name]));
    script.arg("--image").arg(image::archive().await).arg("--");
    script.arg(env::current_exe().unwrap()).args(["--exact", &test, "--nocapture"]);

    let process = Process::spawn(&mut script);
    let ended = || async { process.status().ok_or_else(|| process.tail()) };
    eventually_within("the test to end", Duration::from_secs(1200), ended).await;
    print!("{}", process.wait().await.success());
    assert!(scratch.join(PASSED).exists(), "{test} did not run beside the nodes");
}

fn connect(folder: &Path) -> Api {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let kubeconfig = confed_testbed::yaml(&read("kubeconfig"));
    let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str().unwrap();
    Api::new(Kubeconfig::new(server, &read("ca.crt"), read("token").trim()))
}

impl Nodes {
    /// An administrator of that cluster. Its kubeconfig works from inside pods too.
    pub(crate) fn cluster(&self, name: &str) -> Api {
        connect(&self.folder.join(name))
    }

    /// Installs or upgrades the chart, under the restricted Pod Security level, and waits for it.
    pub(crate) async fn deploy(&self, mut values: Value) {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let metadata = json!({"name": NAMESPACE, "labels": labels});
        self.host
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .await;

        values["image"] = json!({"repository": image::REPOSITORY, "pullPolicy": "Never"});
        let values = scratch_file("values.json", values.to_string());
        let values = format!("--values={}", values.display());
        let install = ["upgrade", "--install", "confed", "charts/confed", "--wait", "--timeout=4m"];
        self.helm(&[&install[..], &[&values]].concat()).await.success();
    }

    /// Runs Helm against the host, in confed's namespace.
    pub(crate) async fn helm(&self, arguments: &[&str]) -> Output {
        let mut helm = command(tool("helm4"));
        helm.current_dir(repository()).env("KUBECONFIG", self.host.kubeconfig().file());
        helm.env("KUBECACHEDIR", scratch_folder("helm"));
        Process::spawn(helm.args(["--namespace", NAMESPACE]).args(arguments)).wait().await
    }

    /// Runs a confed command against the host.
    pub(crate) async fn confed(&self, arguments: &[&str]) -> Output {
        Cli::new(image::binary(), &self.host.kubeconfig()).run(arguments).await
    }
}
