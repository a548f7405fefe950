//! `confed rotate-host-key`.

use crate::{context::Globals, exit::Exit, print};

/// Replace the key with which the host proves itself to agents
///
/// Agents that are connected pin the new key within seconds, and the others when they next connect.
/// The earlier key stays valid for them until it is retired.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Make a new key, and later delete the earlier ones
  confed rotate-host-key
  confed rotate-host-key --retire")]
pub(crate) struct Args {
    /// Make no key, but delete the earlier ones, unless an agent or a token still pins one
    #[arg(long)]
    retire: bool,

    /// Delete them even so; those members must be invited again
    #[arg(long, requires = "retire")]
    force: bool,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let context = globals.connect_cluster_wide().await?;
        let (host, namespace) = (&context.host, &context.confed_namespace);
        if self.retire {
            match confed_enroll::retire_host_keys(host, namespace, self.force).await? {
                0 => print::line("there is no earlier key"),
                1 => print::line("1 earlier key retired"),
                count => print::line(format_args!("{count} earlier keys retired")),
            }
        } else {
            let key = confed_enroll::rotate_host_key(host, namespace).await?;
            print::line(format_args!("the host's key is now {key}"));
            print::note("once every agent has connected, run this again with --retire");
        }
        Ok(Exit::Success)
    }
}
