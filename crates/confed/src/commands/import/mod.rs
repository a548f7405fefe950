//! `confed import`.

mod flags;

use std::time::Duration;

use anyhow::Context as _;
use confed_client::Cluster;
use confed_enroll::Access;
use confed_import::{Inventory, Message, Severity};
use confed_manifest::{read_manifests, to_yaml};

use self::flags::{Common, Importer};
use crate::{
    context::{Context, Globals},
    exit::Exit,
    print,
};

/// How long a conversion of files waits for the host, which it can do without.
const HOST_TIMEOUT: Duration = Duration::from_secs(5);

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
    importer: Importer,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let (tool, common) = self.importer.parts();
        let manifests = match common.files.as_slice() {
            [] => None,
            files => Some(read_manifests(files, common.recursive)?),
        };
        let (context, access) = host(common, globals).await?;
        let namespace = context.as_ref().map(|it| it.namespace.as_str()).or(globals.namespace());
        let options = self.importer.options(globals, access, namespace.unwrap_or("default"))?;
        let inventory = match manifests {
            Some(manifests) => Inventory::from_manifests(tool, manifests, options)?,
            None => {
                let cluster = tool_cluster(common, globals).await?;
                Inventory::from_cluster(tool, &cluster, options).await?
            }
        };

        let mut left_out = 0;
        let tell = |message: Message| match message.severity {
            Severity::Done => print::line(message),
            Severity::LeftOut => {
                left_out += 1;
                print::warning(format_args!("left out {message}"));
            }
            Severity::Note => print::note(format_args!("note: {message}")),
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
        let done = if common.apply { "imported" } else { "printed" };
        print::note(format_args!("{left_out} left out; the rest is {done}"));
        Ok(Exit::Negative)
    }
}

/// The host, and what confed is to do in its members. Converting files can do without a host.
async fn host(common: &Common, globals: &Globals) -> anyhow::Result<(Option<Context>, Access)> {
    let flags = &common.installation;
    let reach = async {
        let context = globals.connect().await?;
        let access = match common.apply {
            true => flags.access_to_grant(&context).await?,
            false => flags.access(context.published().await?),
        };
        anyhow::Ok((Some(context), access))
    };
    if common.apply || common.files.is_empty() {
        return reach.await;
    }
    // A mistyped flag must not pass for a host that is down.
    if globals.names_host() {
        globals.host_config()?;
    }
    if let Ok(Ok(reached)) = tokio::time::timeout(HOST_TIMEOUT, reach).await {
        return Ok(reached);
    }
    print::note(
        "note: no host answers, so nothing is checked against what it holds; `kubectl create` \
         overwrites nothing, and `kubectl apply` may",
    );
    Ok((None, flags.access(None)))
}

/// The cluster that the tool runs in.
async fn tool_cluster(common: &Common, globals: &Globals) -> anyhow::Result<Cluster> {
    let config = match (common.from_kubeconfig.as_deref(), common.from_context.as_deref()) {
        (None, None) => globals.host_config()?,
        (file, context) => globals.other_config(file, context)?,
    };
    Cluster::for_command(config)
        .await
        .context("cannot use the kubeconfig of the cluster to import from")
}
