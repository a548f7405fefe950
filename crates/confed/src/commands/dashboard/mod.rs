//! `confed dashboard`.

mod backend;
mod browser;

use std::net::SocketAddr;

use anyhow::Context as _;
use confed_dashboard::{Server, Source};

use self::backend::Commands;
use crate::{context::Globals, exit::Exit, inspecting::InspectFlags, interrupt, print};

/// Show the fleet in a browser
///
/// It serves pages on loopback with your own kubeconfig, so they show what you may read, and
/// promote, pause, resume and undo with your rights. With -n they show one namespace.
///
/// It prints a link on standard output, and runs until Ctrl-C. The link holds a secret that is new
/// for each run: do not share it.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # The whole fleet
  confed dashboard

  # One namespace, on a machine that you reach with `ssh -L 8090:127.0.0.1:8090`
  confed dashboard -n shop --listen 127.0.0.1:8090 --no-browser")]
pub(crate) struct Args {
    /// A loopback address; port 0 takes any that is free
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,

    /// Only print the link
    #[arg(long)]
    no_browser: bool,

    #[command(flatten)]
    inspect: InspectFlags,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let server = Server::bind(self.listen).await;
        let server = server.with_context(|| format!("cannot listen on {}", self.listen))?;
        let context = globals.connect().await?;
        let asked = globals.namespace();
        let namespace = context.resources(asked).await?.namespace;
        if let Some(namespace) = namespace.as_ref().filter(|_| asked.is_none()) {
            print::note(format_args!(
                "you may not list all Propagations, so those of {namespace} are shown"
            ));
        }
        let (host, confed_namespace) = (context.host.clone(), context.confed_namespace.clone());
        let source = Source { host, confed_namespace, namespace };

        let signal = interrupt::listen()?;
        print::line(server.link());
        print::note(
            "the dashboard runs until Ctrl-C; its link acts with your rights, so do not share it",
        );
        let commands = Commands { context, inspect: self.inspect };
        let opening = async {
            if !self.no_browser
                && let Err(error) = browser::open(&server.launch_page()).await
            {
                print::note(format_args!("open the link yourself: {error:#}"));
            }
        };
        tokio::select! {
            _ = futures::future::join(server.run(source, &commands), opening) => {}
            _ = signal => {}
        }
        Ok(Exit::Success)
    }
}
