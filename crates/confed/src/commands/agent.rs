//! `confed agent`.

use std::{
    future::pending,
    io::{IsTerminal, stderr},
    net::SocketAddr,
    path::PathBuf,
};

use anyhow::Context as _;
use confed_client::Cluster;
use confed_tunnel::{Agent, AgentStatus, TunnelUrl};
use futures::FutureExt;
use tokio::net::TcpListener;
use tracing::Level;
use tracing_subscriber::{Registry, filter::Targets, fmt, layer::SubscriberExt};

use crate::{context::Globals, exit::Exit, interrupt, parse};

/// Run the agent, which connects a member to a host that cannot dial it
///
/// It runs in the member, so here --kubeconfig, --context and --confed-namespace mean the member's.
/// It forwards the operator's requests to its own API server, with its own credentials. It exits with
/// 2 if its token is refused, and otherwise keeps dialing.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Connect the cluster of a kubeconfig, with the token from `confed invite`
  confed agent --token-file token --kubeconfig edge-1.yaml")]
pub(crate) struct Args {
    /// The token from `confed invite`; once it is used, the file may be empty or gone
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,

    /// Where to serve /healthz and /readyz [default: nowhere]
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse::address)]
    listen: Option<SocketAddr>,

    /// Where to reach the operator [default: the token's URL]
    #[arg(long, value_name = "URL")]
    url: Option<TunnelUrl>,

    /// The Secret in the member in which the agent keeps its key
    #[arg(long, value_name = "NAME", default_value = "confed-agent")]
    state_secret: String,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        globals.warn_of_namespace();
        start_logging()?;
        let signal = interrupt::listen()?;
        let member = Cluster::from_config(globals.host_config()?);
        let agent = Agent {
            member: member.context("cannot use the member's kubeconfig")?,
            namespace: globals.confed_namespace.clone(),
            state_secret: self.state_secret,
            token_file: self.token_file,
            url: self.url,
            status: AgentStatus::default(),
        };
        let probes = match self.listen {
            Some(address) => {
                let listener = TcpListener::bind(address).await.with_context(|| {
                    format!("cannot listen on {address}; choose another address with --listen")
                })?;
                agent.status.serve(listener).left_future()
            }
            None => pending().right_future(),
        };
        let (version, server) = (env!("CARGO_PKG_VERSION"), agent.member.server());
        tracing::info!(version, %server, "started");
        tokio::select! {
            error = agent.run() => Err(error.into()),
            never = probes => match never {},
            _ = signal => Ok(Exit::Success),
        }
    }
}

/// Libraries stay quiet, because they log bodies and headers.
fn start_logging() -> anyhow::Result<()> {
    let lines = fmt::layer().with_writer(stderr).with_ansi(stderr().is_terminal());
    let own = Targets::new().with_target("confed", Level::INFO);
    let subscriber = Registry::default().with(own).with(lines.log_internal_errors(false));
    tracing::subscriber::set_global_default(subscriber).context("cannot set up logging")
}
