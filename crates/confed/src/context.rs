//! The flags that every command takes, and the host and installation that they lead to.

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use confed_client::{Cause, Cluster};
use confed_inspect::{Error, HostResources};
use confed_live::installation::{Installation, published};
use confed_model::{Action, Operation};
use confed_planner::Policy;
use serde_json::{Value, json};

use crate::{kubeconfig, parse, print};

/// Flags that are accepted anywhere on the command line.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Globals {
    /// The host's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,

    /// The host's context in the kubeconfig [default: the current context]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,

    /// The namespace of a Propagation or a source [default: the context's]
    #[arg(short, long, global = true, value_name = "NAME", value_parser = parse::dns_label)]
    namespace: Option<String>,

    /// The operator's namespace on the host
    #[arg(long, global = true, value_name = "NAME", value_parser = parse::dns_label)]
    #[arg(env = "CONFED_NAMESPACE", default_value = "confed-system")]
    pub(crate) confed_namespace: String,
}

impl Globals {
    pub(crate) fn host_config(&self) -> anyhow::Result<kube::Config> {
        kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref())
    }

    /// Whether a flag says which cluster the host is.
    pub(crate) fn names_host(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    /// The configuration of another cluster: `context` in `file`, or in the host's kubeconfig.
    pub(crate) fn other_config(
        &self,
        file: Option<&Path>,
        context: Option<&str>,
    ) -> anyhow::Result<kube::Config> {
        kubeconfig::load(file.or(self.kubeconfig.as_deref()), context)
    }

    /// The namespace from `-n`, if that was given.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// For commands on which `-n` has no effect, and is likely meant as `--confed-namespace`.
    pub(crate) fn warn_of_namespace(&self) {
        let used = &self.confed_namespace;
        if self.namespace.as_ref().is_some_and(|given| given != used) {
            print::warning(format_args!("-n has no effect here; --confed-namespace is {used}"));
        }
    }

    /// [`connect`](Self::connect), for a command on which `-n` has no effect.
    pub(crate) async fn connect_cluster_wide(&self) -> anyhow::Result<Context> {
        self.warn_of_namespace();
        self.connect().await
    }

    /// Prepares to talk to the host. No request is made yet.
    pub(crate) async fn connect(&self) -> anyhow::Result<Context> {
        let config = self.host_config()?;
        Ok(Context {
            namespace: self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone()),
            namespace_flag: self.namespace.clone(),
            confed_namespace: self.confed_namespace.clone(),
            host: Cluster::for_command(config).await.context("cannot use the host's kubeconfig")?,
        })
    }
}

/// What a command works on.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) host: Cluster,
    /// The namespace from `-n`, or else the kubeconfig context's.
    pub(crate) namespace: String,
    /// The namespace from `-n`, if that was given.
    pub(crate) namespace_flag: Option<String>,
    pub(crate) confed_namespace: String,
}

impl Context {
    /// [`HostResources::read`], with a remedy for a refusal that fits the command line.
    pub(crate) async fn resources(&self, namespace: Option<&str>) -> Result<HostResources, Error> {
        let remedy = match self.namespace_flag {
            Some(_) => "ask an administrator of the host for that right",
            None => "name yours with -n",
        };
        match HostResources::read(&self.host, namespace, &self.namespace).await {
            Err(Error::Forbidden(why)) => Err(Error::Forbidden(format!("{why}; {remedy}"))),
            read => read,
        }
    }

    /// Merges `annotations` into the Propagation `seen`. Returns `None` if that has changed since.
    pub(crate) async fn annotate(
        &self,
        seen: &Value,
        annotations: &Value,
    ) -> anyhow::Result<Option<Value>> {
        let (owner, version) = (Policy::owner_of(seen), &seen["metadata"]["resourceVersion"]);
        let patch = json!({"metadata": {"annotations": annotations, "resourceVersion": version}});
        let patch = Operation::new(owner.key(), Action::Patch(patch.to_string().into()));
        confed_client::Error::unless(Cause::Conflict, self.host.execute(&patch).await)
            .with_context(|| format!("cannot annotate {}", owner.describe()))
    }

    /// What the operator publishes, if one has run and the caller may read its Lease.
    pub(crate) async fn published(&self) -> anyhow::Result<Option<Installation>> {
        match published(&self.host, &self.confed_namespace).await {
            Err(error) if error.cause() == Cause::Forbidden => Ok(None),
            published => published.context("cannot reach the host"),
        }
    }
}

/// The `published` installation, or else the default one, under the name from `--federation`.
pub(crate) fn installation(
    published: Option<Installation>,
    federation: Option<&String>,
    namespace: &str,
) -> Installation {
    let mut installation = published.unwrap_or_else(|| Installation::new("default", namespace, []));
    installation.federation = federation.cloned().unwrap_or(installation.federation);
    installation
}
