//! `confed unjoin`.

use std::path::PathBuf;

use anyhow::anyhow;
use confed_client::Cluster;
use confed_enroll::UnjoinOptions;
use confed_model::Kind;
use itertools::Itertools;

use crate::{
    confirm::{Answer, DeleteFlags, count_copies},
    context::{Globals, installation},
    exit::{self, Exit},
    inspecting::InspectFlags,
    interrupt, print,
};

/// Remove a member; its copies stay, unless --purge is given
///
/// Deletes the MemberCluster, the credentials that `confed join` stored, and confed's service
/// account and claim in the member. A member that does not answer is removed all the same, and the
/// commands that finish the job there are printed. The exit code is 1 if a token that join made may
/// still be valid.
///
/// With --purge, the member is first suspended and emptied of this federation's copies. That needs
/// a member that answers, is not suspended, and is not claimed by another host.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Remove a member
  confed unjoin eu-1

  # The same when its stored token has expired
  confed unjoin eu-1 --member-context eu-1

  # Also delete every copy in it
  confed unjoin eu-1 --purge")]
#[command(group(clap::ArgGroup::new("purging").multiple(true).requires("purge")
    .args(["yes", "dry_run", "include_protected", "timeout", "allowed_kinds"])))]
pub(crate) struct Args {
    /// The member's name
    name: String,

    /// Your kubeconfig for the member [default: the stored credentials]
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,

    /// The member's context in that kubeconfig, or in the host's
    #[arg(long, value_name = "NAME")]
    member_context: Option<String>,

    /// Delete every copy in the member first, after confirmation
    #[arg(long)]
    purge: bool,

    /// Also search this kind, which the operator no longer allows; may be repeated
    #[arg(long = "allow-kind", value_name = "KIND.GROUP", value_delimiter = ',')]
    allowed_kinds: Vec<Kind>,

    #[command(flatten)]
    delete: DeleteFlags,

    #[command(flatten)]
    inspect: InspectFlags,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let context = globals.connect_cluster_wide().await?;
        let namespace = &context.confed_namespace;
        let published = context.published().await?;
        let installation = installation(published, self.inspect.federation.as_ref(), namespace);
        let mut options = UnjoinOptions::new(&self.name, namespace, &installation.federation);
        let (file, name) = (self.member_kubeconfig.as_deref(), self.member_context.as_deref());
        if file.is_some() || name.is_some() {
            options.member = Some(globals.other_config(file, name)?);
        }
        let (unjoined, copies) = if self.purge {
            let through = match options.member.clone() {
                Some(config) => Some(Cluster::for_command(config).await?),
                None => None,
            };
            let inspector = self.inspect.for_deleting(&context).await?;
            let (name, protected) = (&self.name, self.delete.include_protected);
            let purge = inspector.purge(name, through, &self.allowed_kinds, protected).await?;
            let kinds = purge.kinds.iter().join(", ");
            print::note(format_args!("searching for {kinds}; --allow-kind adds a kind"));
            let list = purge.prune_list().await?;
            match self.delete.ask(&list, &format!(", and unjoin {name}"))? {
                Answer::DryRun => return Ok(Exit::Success),
                Answer::No => return Ok(Exit::Negative),
                Answer::Yes => {}
            }
            let recovery = format!(
                "run this again to finish, or have its copies put back with `kubectl patch membercluster {name} --type merge -p '{{\"spec\":{{\"suspend\":false}}}}'`"
            );
            // Printed first, in case the process is killed.
            print::note(format_args!("suspending {name}; it stays so if this is cut short"));
            let signal = interrupt::listen()?;
            let finish = async {
                let copies = format!("{} deleted", count_copies(purge.run().await?));
                Ok((confed_enroll::unjoin(&context.host, &options).await?, copies))
            };
            let finished = tokio::select! {
                finished = finish => finished,
                signal = signal => Err(anyhow!(signal)),
            };
            finished.map_err(|error| {
                let error = exit::describe(&error);
                anyhow!("{error}. {name} may be left suspended and partly emptied: {recovery}")
            })?
        } else {
            (confed_enroll::unjoin(&context.host, &options).await?, "its copies stay".to_owned())
        };
        print::line(format_args!("{} unjoined; {copies}", self.name));
        unjoined.notes.iter().for_each(print::note);
        unjoined.unfinished.iter().for_each(print::warning);
        Ok(if unjoined.token_may_be_valid { Exit::Negative } else { Exit::Success })
    }
}
