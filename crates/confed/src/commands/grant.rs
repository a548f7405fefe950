//! `confed grant`.

use std::path::PathBuf;

use anyhow::{Context as _, anyhow, bail};
use confed_enroll::{RBAC, Shortfall, stored_members};
use futures::{StreamExt, stream};
use itertools::Itertools;

use crate::{
    context::Globals,
    exit::{Exit, describe},
    kubeconfig,
    print::{self, Tone},
};

/// Enough that a few dead members do not hold up the rest.
const MEMBERS_AT_ONCE: usize = 16;

/// Give confed the rights to every allowed kind, in every member
///
/// Run it after adding a kind to the chart's allowedKinds. Where confed's account lacks a right, your
/// own credentials for that member add it. They come from the context that has the member's name or
/// address, or from a file that you pass. No token changes, and no right is taken away.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # With a context for each member in your kubeconfig
  confed grant

  # With a file for each member
  confed grant --member-kubeconfig clusters/*.yaml

  # See which members lack rights
  confed grant --dry-run")]
pub(crate) struct Args {
    /// Only this member; may be repeated
    #[arg(long = "member", value_name = "NAME", value_delimiter = ',')]
    members: Vec<String>,

    /// Files with your credentials for members; every context in them may be tried [default: the
    /// host's kubeconfig]
    #[arg(long = "member-kubeconfig", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,

    /// Only say what is lacking
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let context = globals.connect_cluster_wide().await?;
        let (host, namespace) = (&context.host, &context.confed_namespace);
        let installation = context.published().await?.with_context(|| {
            format!("cannot read the operator's Lease in {namespace}, which says what kinds are allowed; check --confed-namespace")
        })?;
        let kinds = Vec::from_iter(installation.allowed_kinds.iter().cloned());
        let mut members = stored_members(host).await?;
        if let Some(name) = self.members.iter().find(|it| members.iter().all(|m| m.name() != *it)) {
            return Err(confed_enroll::Error::NoSuchMember(name.clone()).into());
        }
        members.retain(|it| self.members.is_empty() || self.members.iter().any(|m| m == it.name()));
        let contexts: Vec<_> = match &self.files[..] {
            [] => kubeconfig::contexts(globals.kubeconfig.as_deref())?,
            files => {
                files.iter().map(|it| kubeconfig::contexts(Some(it))).flatten_ok().try_collect()?
            }
        };
        print::note(format_args!("the operator allows {}", kinds.iter().join(", ")));
        if kinds.iter().any(|kind| kind.group() == RBAC) {
            print::warning(
                "copying RBAC kinds takes the verbs bind and escalate, with which confed can give anyone any right in a member",
            );
        }

        let results = stream::iter(&members).map(async |member| {
            let result = async {
                let federation = &installation.federation;
                let shortfall = Shortfall::of(host, namespace, member, federation, &kinds).await?;
                self.grant(host, member.name(), &shortfall, &contexts).await
            };
            (member.name(), result.await)
        });
        let (mut results, mut failed, mut exit) =
            (results.buffered(MEMBERS_AT_ONCE), 0, Exit::Success);
        while let Some((name, result)) = results.next().await {
            let (tone, text) = result.unwrap_or_else(|error| (Tone::Bad, describe(&error)));
            match tone {
                Tone::Bad => failed += 1,
                Tone::Warning => exit = Exit::Negative,
                _ => {}
            }
            print::spans(&[(Tone::Plain, name), (Tone::Plain, ": "), (tone, &text)]);
        }
        if failed > 0 {
            bail!("{failed} of {} members may still lack rights", members.len());
        }
        Ok(exit)
    }

    /// Grants what the member `name` lacks, and says what was done.
    async fn grant(
        &self,
        host: &confed_client::Cluster,
        name: &str,
        shortfall: &Shortfall,
        contexts: &[(String, kube::Config)],
    ) -> anyhow::Result<(Tone, String)> {
        if shortfall.is_none() {
            return Ok((Tone::Plain, "unchanged".into()));
        }
        if self.dry_run {
            let first = shortfall.missing.first();
            let first = first.context("cannot ask it with the operator's credentials")?;
            let count = shortfall.missing.len();
            return Ok((Tone::Warning, format!("lacks {count} right(s), such as to {first}")));
        }
        shortfall.check_grantable()?;
        let address = shortfall.server.as_deref().map(|server| server.trim_end_matches('/'));
        let is_likely = |(context, config): &&(String, kube::Config)| {
            context == name || Some(config.cluster_url.to_string().trim_end_matches('/')) == address
        };
        let (likely, others): (Vec<_>, Vec<_>) = contexts.iter().partition(is_likely);
        // The default kubeconfig may hold unrelated clusters, which are left alone.
        let others = others.into_iter().filter(|_| !self.files.is_empty());
        let mut failure = None;
        for (context, config) in likely.into_iter().chain(others) {
            match shortfall.grant(host, config.clone()).await {
                Ok(()) => return Ok((Tone::Good, format!("granted, with the context {context}"))),
                Err(error) => _ = failure.get_or_insert(anyhow!("context {context}: {error}")),
            }
        }
        Err(failure.unwrap_or_else(|| {
            anyhow!("no context has its name or address; pass --member-kubeconfig FILE")
        }))
    }
}
