//! A host, its members and an operator.

mod options;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

pub use options::FleetOptions;
use serde_json::{Value, json};

use crate::NAMESPACE;
use crate::api::Api;
use crate::cli::Cli;
use crate::kubeconfig::Kubeconfig;
use crate::manifest::{propagation, secret};
use crate::operator::Operator;
use crate::process::Output;
use crate::proxy::Proxy;
use crate::server::{ApiServer, Host};

/// A host with confed's CRDs, an operator, and these members:
///
/// | Index | Name | `region` | `stage` |
/// |---|---|---|---|
/// | 0 | `eu-1` | `eu` | `canary` |
/// | 1 | `eu-2` | `eu` | `prod` |
/// | 2 | `us-1` | `us` | `prod` |
///
/// Even a private fleet's members are on the shared servers unless it asks otherwise, so use
/// [`namespace`](Self::namespace), and [`unique`](crate::unique) names for what is cluster-scoped.
#[derive(Clone)]
#[non_exhaustive]
pub struct Fleet {
    /// The operator. It comes first, so that it ends before the host is lent again.
    pub operator: Operator,
    /// The host, reached directly.
    pub host: Arc<Host>,
    /// The members.
    pub members: Vec<Member>,
    /// The installation's name, which is on every copy.
    pub federation: String,
    /// The command line, aimed directly at the host.
    pub cli: Cli,
    host_proxy: Option<Arc<Proxy>>,
}

/// One member. It derefs to its server, reached directly.
#[derive(Clone)]
#[non_exhaustive]
pub struct Member {
    /// The name of its MemberCluster and of its credentials Secret.
    pub name: String,
    /// The labels that it is registered with.
    pub labels: Value,
    /// Its server.
    pub server: ApiServer,
    proxy: Option<Arc<Proxy>>,
}

impl Member {
    /// The proxy through which the operator reaches it, in a [proxied](FleetOptions::proxied) fleet.
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the fleet is proxied")
    }

    /// The kubeconfig that the operator gets: an administrator's, through the proxy if there is one.
    pub fn credentials(&self) -> Kubeconfig {
        self.proxy.as_ref().map_or_else(|| self.kubeconfig(), |proxy| proxy.kubeconfig())
    }
}

impl Deref for Member {
    type Target = ApiServer;
    fn deref(&self) -> &ApiServer {
        &self.server
    }
}

impl Fleet {
    /// Tests pass `env!("CARGO_BIN_EXE_confed")`, and finish with `shared` or `private`.
    pub fn options(binary: impl Into<PathBuf>) -> FleetOptions {
        FleetOptions::new(binary.into())
    }

    /// The member of that name.
    pub fn member(&self, name: &str) -> &Member {
        let found = self.members.iter().find(|member| member.name == name);
        found.unwrap_or_else(|| panic!("the fleet has no member {name}"))
    }

    /// The proxy through which the operator reaches the host, in a proxied fleet.
    pub fn host_proxy(&self) -> &Proxy {
        self.host_proxy.as_ref().expect("the fleet is proxied")
    }

    /// Creates a namespace on the host whose name no other test has.
    pub async fn namespace(&self, prefix: &str) -> String {
        self.host.namespace(prefix).await
    }

    /// Registers the member by plain YAML.
    pub async fn register(&self, member: &Member) {
        self.host.register_member(&member.name, &member.credentials(), &member.labels).await;
    }

    /// Waits until every member is Ready.
    pub async fn wait_members_ready(&self) {
        for member in &self.members {
            self.host.wait_ready("MemberCluster", "", &member.name).await;
        }
    }

    /// Applies a Propagation, or a ClusterPropagation if `namespace` is empty, and waits until it
    /// is Ready.
    pub async fn propagate(&self, namespace: &str, name: &str, spec: Value) -> Value {
        let applied = self.host.apply(propagation(namespace, name, spec)).await;
        self.host.wait_ready(applied["kind"].as_str().expect("a kind"), namespace, name).await
    }

    /// Waits until the ConfigMap has exactly this `data` in every member.
    pub async fn wait_data(&self, namespace: &str, name: &str, data: Value) {
        for member in &self.members {
            member.wait_data(namespace, name, data.clone()).await;
        }
    }

    /// Runs a confed command against the host.
    pub async fn confed(&self, arguments: &[&str]) -> Output {
        self.cli.run(arguments).await
    }

    /// Kills the operator and frees its Lease, so that the next start need not wait it out.
    pub async fn crash_operator(&self) {
        self.operator.kill();
        let free = json!({"spec": {"holderIdentity": null}});
        self.host.patch("Lease", NAMESPACE, "confed", free).await;
    }
}

impl Api {
    /// Applies a MemberCluster, and its credentials in a Secret of the same name.
    pub async fn register_member(&self, name: &str, credentials: &Kubeconfig, labels: &Value) {
        self.apply(secret(NAMESPACE, name, json!({"kubeconfig": credentials.text()}))).await;
        self.apply(json!({
            "apiVersion": "confed.dev/v1alpha1",
            "kind": "MemberCluster",
            "metadata": {"name": name, "labels": labels},
            "spec": {"credentials": {"secretName": name}},
        }))
        .await;
    }
}
