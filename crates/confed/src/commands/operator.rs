//! `confed operator`.

use std::{
    fs::File,
    io::Read,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, anyhow};
use confed_model::Kind;
use confed_operator::Options;
use confed_planner::Installation;

use crate::{context::Globals, exit::Exit, parse, print};

/// No ConfigMap holds more.
const LARGEST_FILE: u64 = 1 << 20;

/// Run the operator
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Run against the current context, with the endpoints on this machine only
  confed operator --listen 127.0.0.1:8080

  # Also federate Deployments and Services
  confed operator --allow-kind Deployment.apps --allow-kind Service

  # Check a file before it goes into the ConfigMap confed-settings
  confed operator --check-settings settings.yaml")]
pub(crate) struct Args {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR:PORT", default_value = "0.0.0.0:8080", value_parser = parse::address)]
    listen: SocketAddr,

    /// Where to accept the tunnels of agents, which may face the internet [default: nowhere]
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse::address)]
    tunnel_listen: Option<SocketAddr>,

    /// The installation's name, which marks its copies
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = parse::federation_name)]
    federation: String,

    /// A kind to allow besides ConfigMap and Secret, such as Deployment.apps; may be repeated
    #[arg(long = "allow-kind", value_name = "KIND.GROUP", value_delimiter = ',')]
    allowed_kinds: Vec<Kind>,

    /// Only check a settings file, and print its version and what it changes
    #[arg(long, value_name = "FILE")]
    check_settings: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        if let Some(file) = &self.check_settings {
            return check_settings(file);
        }
        globals.warn_of_namespace();
        let host = globals.host_config()?;
        let installation =
            Installation::new(&self.federation, &globals.confed_namespace, self.allowed_kinds);
        let options =
            Options { host, installation, listen: self.listen, tunnel_listen: self.tunnel_listen };
        confed_operator::run(options)?;
        Ok(Exit::Success)
    }
}

fn check_settings(file: &Path) -> anyhow::Result<Exit> {
    let mut content = Vec::new();
    File::open(file)
        .and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut content))
        .with_context(|| format!("cannot read {}", file.display()))?;
    let confed_operator::CheckedSettings { version, changes, .. } =
        confed_operator::check_settings(&content)
            .map_err(|cause| anyhow!("{}: {cause}", file.display()))?;
    print::line(format!("# version {version}\n{changes}").trim_end());
    Ok(Exit::Success)
}
