//! `confed import`.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context as _, bail};
use confed_client::Cluster;
use confed_enroll::{
    Access,
    import::{Inventory, Options, Remark, Scope, Tool, Weight},
    read_manifests, to_yaml,
};
use confed_model::Kind;
use confed_operator::Installation;
use serde_json::Value;

use crate::{
    context::{Context, Globals, InstallationFlags},
    exit::Exit,
    print,
};

/// How long a host that is only consulted may take to answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// Move from another tool: register its clusters, and convert KubeFed's objects
///
/// It prints YAML, and changes nothing without --apply. It never overwrites an object on the host, so
/// running it again is harmless. What it cannot carry over is listed, and makes the exit code 1.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # See what KubeFed's objects become
  confed import kubefed

  # Join the clusters that Argo CD knows
  confed import argocd --apply")]
pub(crate) struct Args {
    #[command(subcommand)]
    origin: Origin,
}

#[derive(Debug, clap::Subcommand)]
enum Origin {
    /// KubeFedClusters become members, and Federated objects sources and Propagations
    ///
    /// The copies in the members are adopted in place. Stop KubeFed before --apply, and delete no
    /// Federated object while it runs: it would delete the copies. With -n, only that namespace's
    /// Federated objects are converted.
    #[command(after_help = "\
Examples:
  # Migrate the host that KubeFed ran on
  kubectl -n kube-federation-system scale deployment kubefed-controller-manager --replicas=0
  confed import kubefed --apply

  # Convert a GitOps repository
  confed import kubefed -R -f federation/ > confed.yaml")]
    Kubefed(KubeFed),

    /// Argo CD's cluster Secrets become members, with their labels
    #[command(after_help = "\
Examples:
  # Join the clusters of an Argo CD that runs in another cluster
  confed import argocd -n argocd --from-context tools --apply")]
    Argocd(Clusters),

    /// Cluster API's Clusters become members, with their labels
    #[command(after_help = "\
Examples:
  # Join the workload clusters of one namespace
  confed import capi -n clusters --apply")]
    Capi(Clusters),

    /// ClusterProfiles become members, with their labels and properties
    #[command(after_help = "\
Examples:
  # Join them with tokens from your own exec plugins
  confed import clusterprofile -n fleet --providers providers.json --apply")]
    Clusterprofile {
        /// Your exec plugins, by access provider: {"providers": [{"name": ..., "execConfig": ...}]}
        #[arg(long, value_name = "FILE")]
        providers: Option<PathBuf>,

        #[command(flatten)]
        clusters: Clusters,
    },
}

#[derive(Debug, clap::Args)]
struct Common {
    /// Join the clusters and create the objects, instead of printing YAML
    #[arg(long)]
    apply: bool,

    /// Read a file, a folder or - (standard input) instead of a cluster; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Also read the folders in a folder
    #[arg(short = 'R', long, requires = "files")]
    recursive: bool,

    /// The kubeconfig of the cluster that the tool runs in [default: the host's]
    #[arg(long, value_name = "FILE", conflicts_with = "files")]
    from_kubeconfig: Option<PathBuf>,

    /// The context of the cluster that the tool runs in [default: the host's]
    #[arg(long, value_name = "NAME", conflicts_with = "files")]
    from_context: Option<String>,

    /// Store the found credentials, instead of using them once to make a service account
    #[arg(long)]
    keep_credentials: bool,

    /// Print Secrets too; the members' credentials only with --keep-credentials
    #[arg(long, conflicts_with = "apply")]
    show_secrets: bool,

    /// Keep confed's traffic in a priority level of its own in each member
    #[arg(long, requires = "apply")]
    flow_control: bool,

    /// Grant the rights that rollouts need to restart workloads and watch their health
    #[arg(long, requires = "apply")]
    restart_workloads: bool,

    #[command(flatten)]
    installation: InstallationFlags,
}

#[derive(Debug, clap::Args)]
struct KubeFed {
    #[command(flatten)]
    common: Common,

    /// KubeFed's own namespace [default: the one with KubeFedClusters]
    #[arg(long, value_name = "NAME")]
    kubefed_namespace: Option<String>,

    /// End each source's name with this; the copies keep their names [default: -source if the host is
    /// a member, and else nothing]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = name_part)]
    source_suffix: Option<String>,

    /// Also take over ConfigMaps and Secrets whose content is not what KubeFed would write
    #[arg(long)]
    overwrite: bool,

    /// A kind whose sources may take effect on the host; may be repeated
    #[arg(long, value_name = "KIND.GROUP", value_delimiter = ',')]
    live_on_host: Vec<Kind>,
}

#[derive(Debug, clap::Args)]
struct Clusters {
    #[command(flatten)]
    common: Common,

    /// Take the clusters of all namespaces [default: those of -n, or of the only one that has any]
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Begin each member's name with this
    #[arg(long, value_name = "TEXT", value_parser = name_part)]
    prefix: Option<String>,

    /// Run the exec plugins, and read the files, that the found credentials name. Whoever can write
    /// to the inventory can then run any program as you
    #[arg(long)]
    trust_credentials: bool,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let (tool, common) = match &self.origin {
            Origin::Kubefed(flags) => (Tool::KubeFed, &flags.common),
            Origin::Argocd(flags) => (Tool::ArgoCd, &flags.common),
            Origin::Capi(flags) => (Tool::ClusterApi, &flags.common),
            Origin::Clusterprofile { clusters, .. } => (Tool::ClusterProfile, &clusters.common),
        };
        let manifests = match common.files.as_slice() {
            [] => None,
            files => Some(read_manifests(files, common.recursive)?),
        };
        let (context, installation) = common.host(globals).await?;
        let mut options = common.options(globals, context.as_ref(), &installation);
        self.origin.choose(globals.namespace(), &mut options)?;
        let inventory = match manifests {
            Some(manifests) => Inventory::from_manifests(tool, manifests, options)?,
            None => Inventory::from_cluster(tool, &common.origin(globals).await?, options).await?,
        };

        let mut left_out = 0;
        let tell = |remark: Remark| match remark.weight {
            Weight::Done => print::line(remark),
            Weight::LeftOut => {
                left_out += 1;
                print::warning(format_args!("left out {remark}"));
            }
            _ => print::note(format_args!("note: {remark}")),
        };
        match context.as_ref().map(|context| &context.host) {
            Some(host) if common.apply => inventory.apply(host, tell).await?,
            host => {
                for object in inventory.preview(host, tell).await? {
                    print::line(format_args!("---\n{}", to_yaml(&object).trim_end_matches('\n')));
                }
            }
        }
        if left_out == 0 {
            return Ok(Exit::Success);
        }
        print::note(format_args!(
            "{left_out} left out; the rest is {}",
            if common.apply { "imported" } else { "printed" }
        ));
        Ok(Exit::Negative)
    }
}

impl Common {
    /// The host. Converting files can do without one.
    async fn host(&self, globals: &Globals) -> anyhow::Result<(Option<Context>, Installation)> {
        let reach = async {
            let context = globals.connect().await?;
            let installation = context.installation(&self.installation).await?;
            anyhow::Ok((Some(context), installation))
        };
        if self.apply || self.files.is_empty() {
            return reach.await;
        }
        if let Ok(Ok(reached)) = tokio::time::timeout(PATIENCE, reach).await {
            return Ok(reached);
        }
        print::note(
            "note: no host answers, so nothing is checked against what it holds; `kubectl create` \
             overwrites nothing, and `kubectl apply` may",
        );
        let federation = Installation::default().federation;
        Ok((None, Installation::new(&federation, &self.installation.allowed_kinds)))
    }

    /// The cluster that the tool runs in.
    async fn origin(&self, globals: &Globals) -> anyhow::Result<Cluster> {
        let config = match (self.from_kubeconfig.as_deref(), self.from_context.as_deref()) {
            (None, None) => globals.host_config().await?,
            (file, context) => globals.other_config(file, context).await?,
        };
        Cluster::from_config(config)
            .context("cannot use the kubeconfig of the cluster to import from")
    }

    fn options(
        &self,
        globals: &Globals,
        context: Option<&Context>,
        installation: &Installation,
    ) -> Options {
        let mut access = Access::new(&installation.federation, &installation.allowed_kinds);
        access.flow_control = self.flow_control;
        access.restart_workloads = self.restart_workloads;
        let mut options = Options::new(globals.confed_namespace(), access);
        if let Some(namespace) =
            context.map(|context| context.namespace.as_str()).or(globals.namespace())
        {
            options.default_namespace = namespace.to_owned();
        }
        options.keep_credentials = self.keep_credentials;
        options.show_secrets = self.show_secrets;
        options
    }
}

impl Origin {
    /// Sets the options that depend on the tool. `namespace` is that of `-n`.
    fn choose(&self, namespace: Option<&str>, options: &mut Options) -> anyhow::Result<()> {
        let clusters = match self {
            Self::Kubefed(flags) => {
                options.scope =
                    flags.kubefed_namespace.clone().map_or(Scope::Sole, Scope::Namespace);
                options.only_namespace = namespace.map(str::to_owned);
                options.source_suffix = flags.source_suffix.clone();
                options.overwrite = flags.overwrite;
                options.live_on_host = flags.live_on_host.clone();
                return Ok(());
            }
            Self::Argocd(clusters) | Self::Capi(clusters) => clusters,
            Self::Clusterprofile { providers, clusters } => {
                options.providers =
                    providers.as_deref().map(read_providers).transpose()?.unwrap_or_default();
                clusters
            }
        };
        options.scope = match namespace {
            _ if clusters.all_namespaces => Scope::All,
            Some(namespace) => Scope::Namespace(namespace.to_owned()),
            None => Scope::Sole,
        };
        options.prefix = clusters.prefix.clone().unwrap_or_default();
        options.trust_credentials = clusters.trust_credentials;
        Ok(())
    }
}

fn read_providers(file: &std::path::Path) -> anyhow::Result<Value> {
    let name = file.display();
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {name}"))?;
    let providers: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{name} is not JSON"))?;
    let is_whole = |provider: &Value| {
        provider["name"].is_string() && provider["execConfig"]["command"].is_string()
    };
    if !providers["providers"].as_array().is_some_and(|list| list.iter().all(is_whole)) {
        bail!("{name} must have a list providers, each with a name and an execConfig.command");
    }
    Ok(providers)
}

fn name_part(text: &str) -> Result<String, &'static str> {
    let valid = text.len() <= 40 && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    valid.then(|| text.to_owned()).ok_or("use up to 40 lower-case letters, digits and '-'")
}
