//! `confed unjoin`.

use std::path::PathBuf;

use confed_enroll::UnjoinOptions;

use crate::{
    context::{Globals, InstallationFlags, federation_name},
    exit::Exit,
    print,
};

/// Remove a member, and leave its copies in place
///
/// Deletes the MemberCluster, the credentials that `confed join` stored, and confed's service
/// account and claim in the member. A member that does not answer is removed all the same, and the
/// commands that finish the job there are printed.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Remove a member
  confed unjoin eu-1

  # The same when its stored token has expired
  confed unjoin eu-1 --member-context eu-1")]
pub(crate) struct Args {
    /// The member's name
    name: String,

    /// Your kubeconfig for the member [default: the stored credentials]
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,

    /// The member's context in that kubeconfig, or in the host's
    #[arg(long, value_name = "NAME")]
    member_context: Option<String>,

    /// The installation's name, for a member registered by YAML [default: the operator's]
    #[arg(long, value_name = "NAME", value_parser = federation_name)]
    federation: Option<String>,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let context = globals.connect().await?;
        let flags = InstallationFlags { federation: self.federation, ..Default::default() };
        let federation = context.installation(&flags).await?.federation;
        let mut options = UnjoinOptions::new(&self.name, &context.confed_namespace, &federation);
        let (file, name) = (self.member_kubeconfig.as_deref(), self.member_context.as_deref());
        if file.is_some() || name.is_some() {
            options.member = Some(globals.other_config(file, name).await?);
        }
        let unjoined = confed_enroll::unjoin(&context.host, &options).await?;
        print::line(format_args!("{} unjoined; its copies stay", self.name));
        unjoined.notes.iter().for_each(print::note);
        unjoined.unfinished.iter().for_each(print::warning);
        Ok(Exit::Success)
    }
}
