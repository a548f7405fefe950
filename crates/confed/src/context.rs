//! The flags that every command takes, and the host and installation that they lead to.

use std::path::PathBuf;

use anyhow::Context as _;
use confed_client::{Cause, Cluster};
use confed_model::Kind;
use confed_operator::Installation;

use crate::{kubeconfig, print};

/// Flags that are accepted anywhere on the command line.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Globals {
    /// The host's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The host's context in the kubeconfig [default: the current context]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,

    /// The namespace of a Propagation or a source [default: the context's]
    #[arg(short, long, global = true, value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,

    /// The operator's namespace on the host
    #[arg(long, global = true, value_name = "NAME", value_parser = dns_label)]
    #[arg(env = "CONFED_NAMESPACE", default_value = "confed-system")]
    confed_namespace: String,
}

impl Globals {
    /// The configuration of the host.
    pub(crate) async fn host_config(&self) -> anyhow::Result<kube::Config> {
        kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    /// The configuration of another cluster: `context` in `file`, or in the host's kubeconfig.
    pub(crate) async fn other_config(
        &self,
        file: Option<&std::path::Path>,
        context: Option<&str>,
    ) -> anyhow::Result<kube::Config> {
        kubeconfig::load(file.or(self.kubeconfig.as_deref()), context).await
    }

    /// The namespace from `-n`, if that was given.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The operator's namespace on the host.
    pub(crate) fn confed_namespace(&self) -> &str {
        &self.confed_namespace
    }

    /// For commands on which `-n` has no effect, and is likely meant as `--confed-namespace`.
    pub(crate) fn warn_of_namespace(&self) {
        let used = &self.confed_namespace;
        if self.namespace.as_ref().is_some_and(|given| given != used) {
            print::warning(format_args!("-n has no effect here; --confed-namespace is {used}"));
        }
    }

    /// Prepares to talk to the host. No request is made yet.
    pub(crate) async fn connect(&self) -> anyhow::Result<Context> {
        let config = self.host_config().await?;
        Ok(Context {
            namespace: self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone()),
            confed_namespace: self.confed_namespace.clone(),
            host: Cluster::from_config(config).context("cannot use the host's kubeconfig")?,
        })
    }
}

/// Flags that say which installation is meant, for commands that must know.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct InstallationFlags {
    /// The installation's name [default: the operator's, or "default"]
    #[arg(long, value_name = "NAME", value_parser = federation_name)]
    pub(crate) federation: Option<String>,

    /// A kind to allow besides ConfigMap and Secret, such as Deployment.apps; may be repeated
    /// [default: what the operator allows]
    #[arg(long = "allow-kind", value_name = "KIND.GROUP", value_delimiter = ',')]
    pub(crate) allowed_kinds: Vec<Kind>,
}

/// What a command works on.
pub(crate) struct Context {
    /// The host cluster.
    pub(crate) host: Cluster,
    /// The namespace from `-n`, or else the kubeconfig context's.
    pub(crate) namespace: String,
    /// The operator's namespace.
    pub(crate) confed_namespace: String,
}

impl Context {
    /// The installation as the operator publishes it on its Lease, with `flags` laid over it.
    ///
    /// Where no operator has run yet, or the caller may not read the Lease, it is the default one.
    pub(crate) async fn installation(
        &self,
        flags: &InstallationFlags,
    ) -> anyhow::Result<Installation> {
        Ok(flags.over(self.published().await?.unwrap_or_default()))
    }

    /// What the operator publishes, if one has run and the caller may read its Lease.
    pub(crate) async fn published(&self) -> anyhow::Result<Option<Installation>> {
        match Installation::read(&self.host, &self.confed_namespace).await {
            Err(error) if error.cause() == Cause::Forbidden => Ok(None),
            published => published.context("cannot reach the host"),
        }
    }
}

impl InstallationFlags {
    /// `published`, with these flags laid over it.
    pub(crate) fn over(&self, published: Installation) -> Installation {
        let kinds = match self.allowed_kinds.as_slice() {
            [] => &published.allowed_kinds,
            chosen => chosen,
        };
        Installation::new(self.federation.as_ref().unwrap_or(&published.federation), kinds)
    }
}

/// Parses a federation's name, which must leave room for the prefixes that confed gives it.
pub(crate) fn federation_name(text: &str) -> Result<String, String> {
    if text.len() > 50 {
        return Err("it may have at most 50 characters".to_owned());
    }
    dns_label(text)
}

fn dns_label(text: &str) -> Result<String, String> {
    let valid = (1..=63).contains(&text.len())
        && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
        && text.trim_matches('-') == text;
    valid.then(|| text.to_owned()).ok_or_else(|| {
        "use up to 63 lower-case letters, digits and '-', with no '-' at either end".to_owned()
    })
}
