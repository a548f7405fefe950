//! What the commands that join members share.

use anyhow::bail;
use confed_enroll::Access;
use confed_inspect::Leader;
use confed_model::Kind;
use confed_planner::Installation;

use crate::{
    context::{Context, installation},
    parse, print,
};

/// Flags that say which installation members are joined to.
#[derive(Debug, clap::Args)]
pub(crate) struct InstallationFlags {
    /// The installation's name [default: the operator's, or "default"]
    #[arg(long, value_name = "NAME", value_parser = parse::federation_name)]
    federation: Option<String>,

    /// A kind to allow besides ConfigMap and Secret, such as Deployment.apps; may be repeated
    /// [default: what the operator allows]
    #[arg(long = "allow-kind", value_name = "KIND.GROUP", value_delimiter = ',')]
    allowed_kinds: Vec<Kind>,
}

impl InstallationFlags {
    /// Access for the `published` installation, or else the default one, with these flags laid over it.
    pub(crate) fn access(&self, published: Option<Installation>) -> Access {
        let mut chosen = installation(published, self.federation.as_ref(), "");
        if !self.allowed_kinds.is_empty() {
            chosen = Installation::new(&chosen.federation, "", self.allowed_kinds.clone());
        }
        Access::new(&chosen.federation, &Vec::from_iter(chosen.allowed_kinds))
    }

    /// The access to grant in a member. It refuses a federation whose credentials the running
    /// operator could not use, and warns if the federation is a guess.
    pub(crate) async fn access_to_grant(&self, context: &Context) -> anyhow::Result<Access> {
        let (published, namespace) = (context.published().await?, &context.confed_namespace);
        if let Some((given, running)) = self.federation.as_ref().zip(published.as_ref())
            && *given != running.federation
            && !Leader::confirm(&context.host, namespace).await?.is_absent()
        {
            bail!(
                "the operator in {namespace} runs the federation {:?}, and could not use credentials for {given:?}; leave out --federation, or check --confed-namespace",
                running.federation
            );
        }
        let is_guess = published.is_none() && self.federation.is_none();
        let access = self.access(published);
        if is_guess {
            print::warning(format_args!(
                "found no operator's Lease in {namespace}, so the federation is taken to be {:?}; if it is not, unjoin, and join with --federation or --confed-namespace",
                access.federation
            ));
        }
        Ok(access)
    }
}
