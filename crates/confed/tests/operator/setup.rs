//! The two set-ups that these tests share.

use confed_testbed::{
    Api, ApiServer, Cli, Host, Kubeconfig, NAMESPACE, Operator, OperatorOptions, Output,
    secret_value, unique,
};
use serde_json::Value;
use tokio::sync::OnceCell;

pub(crate) const CONFED: &str = env!("CARGO_BIN_EXE_confed");

/// An operator's namespace of its own, on a shared host that has the CRDs and no members.
pub(crate) struct Installation {
    pub(crate) host: ApiServer,
    pub(crate) namespace: String,
}

impl Installation {
    pub(crate) async fn new() -> Self {
        static CRDS: OnceCell<()> = OnceCell::const_new();
        // Servers 0 to 2 are the fleets' members, which must not have the CRDs.
        let host = ApiServer::shared(3).await;
        CRDS.get_or_init(|| host.install_crds()).await;
        Self { namespace: host.namespace("operator").await, host }
    }

    /// The options for a replica that runs as the pod `pod`.
    pub(crate) fn pod(&self, pod: &str) -> OperatorOptions {
        Operator::options(CONFED, &self.host.kubeconfig(), "default")
            .argument(&format!("--confed-namespace={}", self.namespace))
            .env("POD_NAME", pod)
    }

    /// The pod `a`, leading.
    pub(crate) async fn leader(&self) -> Operator {
        let leader = self.pod("a").start().await;
        leader.wait_leading().await;
        leader
    }

    /// The pod `b`, standing by.
    pub(crate) async fn standby(&self) -> Operator {
        let standby = self.pod("b").start().await;
        standby.wait_ready().await;
        assert_eq!(standby.http("/readyz").await, Ok((200, "standby\n".into())));
        standby
    }

    pub(crate) async fn lease(&self) -> Value {
        self.host.get("Lease", &self.namespace, "confed").await
    }
}

/// A host of its own, and a shared cluster to join to it as `eu-1`.
pub(crate) struct Pair {
    pub(crate) host: Host,
    pub(crate) member: ApiServer,
    pub(crate) federation: String,
}

impl Pair {
    pub(crate) async fn new() -> Self {
        let (host, member) = tokio::join!(Host::take(), ApiServer::shared(0));
        Self { host, member, federation: unique("join") }
    }

    pub(crate) fn operator(&self) -> OperatorOptions {
        Operator::options(CONFED, &self.host.kubeconfig(), &self.federation)
    }

    pub(crate) async fn leader(&self) -> Operator {
        let operator = self.operator().start().await;
        operator.wait_leading().await;
        operator
    }

    pub(crate) async fn confed(&self, arguments: &[&str]) -> Output {
        Cli::new(CONFED, &self.host.kubeconfig()).run(arguments).await
    }

    pub(crate) async fn join(&self, flags: &[&str]) -> Output {
        self.join_as("eu-1", &self.member.kubeconfig(), flags).await
    }

    pub(crate) async fn join_as(&self, name: &str, way: &Kubeconfig, flags: &[&str]) -> Output {
        let file = format!("--member-kubeconfig={}", way.file().display());
        self.confed(&[&["join", name, &file, "--federation", &self.federation], flags].concat())
            .await
    }

    /// The name of the service account in the member.
    pub(crate) fn account(&self) -> String {
        format!("confed-{}", self.federation)
    }

    /// The kubeconfig that the operator was given.
    pub(crate) async fn stored(&self) -> Value {
        let secret = self.host.get("Secret", NAMESPACE, "eu-1").await;
        serde_json::from_str(&secret_value(&secret, "kubeconfig").unwrap()).unwrap()
    }

    /// A client for the member with the operator's token.
    pub(crate) async fn as_operator(&self) -> Api {
        let stored = self.stored().await;
        let token = stored["users"][0]["user"]["token"].as_str().unwrap();
        Api::new(self.member.kubeconfig().with_token(token))
    }
}

/// Asserts that a command failed with exit code 2, and a message that holds `cause`.
#[track_caller]
pub(crate) fn assert_refused(output: Output, cause: &str) {
    assert!(output.code == 2 && output.stderr.contains(cause), "wanted {cause:?} in {output:?}");
}
